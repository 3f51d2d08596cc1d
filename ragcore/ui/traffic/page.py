"""An open log: the advice for the user's choices, and the view that they are on."""

from dataclasses import replace

import streamlit as st

from ragcore.traffic.advice import Advice
from ragcore.traffic.replay import Replay
from ragcore.traffic.report import Report
from ragcore.ui import place
from ragcore.ui.traffic import checking, choices, losses, overview, requests
from ragcore.ui.traffic.study import ReplayStage, Study

_VIEWS = ("Overview", "Where the money goes", "Policies", "Replies at risk", "Requests", "Check with your model")


def draw(study: Study, replay: Replay) -> None:
    """Draw the page. Until the user chooses a budget or a policy, both follow the advice."""
    rates, budget, policy, ladder = choices.rates(), choices.get("budget"), choices.get("policy"), replay.budgets()
    wanted = replay.policies(**choices.pins(), only=policy)
    policies = replay.policies(**choices.pins())
    bill, spending = study.priced(rates)
    # Where no round budget would trim anything, one that fits every request stands in.
    asked = [budget] if budget else ladder or replay.stops()[-1:]
    top = st.container(gap="xsmall")
    with st.container():
        # First something to show, then what the user asked for, and then the rest of the chart.
        stages = (
            ReplayStage("Replaying", dict([*wanted.items()][:1]), asked),
            ReplayStage("Comparing policies", wanted, asked),
            ReplayStage("Comparing budgets", policies, sorted({*ladder, *asked})),
        )
        study.replay_stages(rates, stages)

    advice = Advice(replay, bill, study.options(rates, wanted, asked), choices.max_risk())
    middle = asked[len(asked) // 2]
    option = advice.best or next((one for one in advice.options if one.budget == middle), None)
    report = Report(advice, option, spending)

    choices.draw(replay, bill, option.budget if option else middle, option.name if option else policy or "default")
    with top:
        overview.headline(report, is_ready=option is not None, is_final=len(advice.options) == len(wanted) * len(asked))
    place.keep("traffic_view", _VIEWS[0])
    tabs = st.tabs(_VIEWS, key="traffic_view", on_change="rerun")
    view, tab = next(((name, tab) for name, tab in zip(_VIEWS, tabs, strict=True) if tab.open), (_VIEWS[0], tabs[0]))
    with tab:
        if view == "Overview":
            overview.overview(report)
        elif view == "Where the money goes":
            overview.money(report)
        elif option is None:
            st.caption("This needs a replay, which has not finished.")
        elif view == "Policies":
            sweep = study.options(rates, policies | wanted, sorted({*ladder, option.budget}))
            beside = replace(advice, options=[one for one in sweep if one.budget == option.budget])
            overview.policies(report, sweep, replace(report, advice=beside))
        elif view == "Replies at risk":
            losses.draw(report, option)
        elif view == "Requests":
            requests.draw(report, option)
        else:
            checking.draw(study, report, option)
