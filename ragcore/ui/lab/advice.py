"""The curve and the budget that it recommends or, before the first sweep, the way to one."""

from dataclasses import replace
from functools import partial

import streamlit as st

from ragcore import charts
from ragcore.budget.limits import ZONES, Budget
from ragcore.evals.lab import figures
from ragcore.evals.lab.answers import answers_at, answers_text, as_swept, stored_runs
from ragcore.evals.lab.drafting import MAX_DRAFTS, draft_cases
from ragcore.evals.lab.recommendation import MIN_CASES, Recommendation
from ragcore.evals.lab.report import METHOD
from ragcore.evals.lab.sweep import usable_cases
from ragcore.evals.runner import estimate_calls
from ragcore.evals.runs import Run
from ragcore.evals.suites import Suite
from ragcore.formatting import counted
from ragcore.models.providers import get_provider_capabilities
from ragcore.progress import Progress
from ragcore.settings import Settings
from ragcore.ui import notices, session
from ragcore.ui.evals import labelling
from ragcore.ui.lab.bench import Bench, Findings
from ragcore.ui.text import literal
from ragcore.ui.widgets import chart, number

_DRAFTS = 30
_OUTCOMES = {
    ":material/show_chart: A curve": "Quality at each budget, beside whole chunks and a plain app.",
    ":material/target: A budget": "The smallest that keeps the quality you ask for, applied with one click.",
    ":material/description: A report": "The finding, the charts and the cost, in one file to pass on.",
}


def draw(bench: Bench, found: Findings) -> None:
    """Draw the finding, the curve and the recommended budget."""
    advice, runs = found.advice, _answered(bench, found)
    with st.container(gap="xxsmall"):
        st.subheader(literal(advice.finding), anchor=False)
        st.caption(f"{literal(' '.join(advice.details))} **{literal(found.headline.text)}** See Cost.")
    left, right = st.columns([11, 4], gap="medium")
    with left:
        chart(figures.curve(found.sweep, advice, runs), key="lab_curve")
    with right, st.container(border=True, gap="xsmall"):
        _card(advice)
    # Under the slider and always one slot, so that a caution moves neither it nor the open sections.
    with st.container():
        if advice.cautions:
            st.warning(literal(" ".join(advice.cautions)))
    with st.expander("Check the answers at chosen budgets", icon=":material/fact_check:"):
        _answers(bench, found, runs)
    with st.expander("How this is measured", icon=":material/help:"):
        for paragraph in METHOD:
            st.markdown(literal(paragraph))


def _card(advice: Recommendation) -> None:
    # The sweep chooses only these; the floor, the caps and the answer reserve are the user's.
    state, budget = st.session_state, replace(session.budget(), total=advice.budget.total, shares=advice.budget.shares)
    state.lab_target = round(100 * advice.target)
    st.slider(
        "Quality to keep",
        min(50, state.lab_target),
        100,
        format="%d%%",
        key="lab_target",
        on_change=lambda: state.update(lab_chosen_target=state.lab_target / 100),
        help=METHOD[0],
    )
    st.metric("Recommended budget" if advice.reached else "Most that helps", f"{budget.total:,} tokens")
    st.caption(f"Likely range: {advice.range_text}")
    st.html(
        "".join(
            f'<div class="rc-row"><span class="rc-dot" style="background:{charts.ZONE_COLOURS[zone]}"></span>'
            f'<span class="rc-grow">{charts.ZONE_NAMES[zone]}</span><b>{budget.shares[zone]}%</b></div>'
            for zone in ZONES
        )
    )
    applied = session.budget() == budget and state.packing == "sentences"
    st.space("xxsmall")
    st.button(
        "Applied" if applied else "Apply this budget",
        icon=":material/check:",
        type="primary",
        width="stretch",
        key="lab_apply",
        disabled=applied,
        on_click=_apply,
        args=(budget,),
    )
    st.download_button(
        "Settings file", advice.settings_file, "ragcore.toml", icon=":material/download:", width="stretch"
    )


def _apply(budget: Budget) -> None:
    state = st.session_state
    caps = "".join(f" Your {zone} cap of {tokens:,} stays." for zone, tokens in budget.caps.items())
    packing = "" if state.packing == "sentences" else " Packing is now by sentences, as on the curve."
    session.apply_budget(budget)
    state.packing = "sentences"
    notices.notify(f"The budget is now {budget.total:,} tokens, with the sweep's shares.{caps}{packing}")


def _answered(bench: Bench, found: Findings) -> list[Run]:
    """Return the finished runs on the sweep's curve, one for each budget, smallest first."""
    runs: dict[int, Run] = {}
    for run in stored_runs(found.suite, as_swept(bench.settings, found.advice.budget), bench.assistant):
        total = run.setup.budget.total
        if run.status == "finished" and run.setup.budget == found.sweep.budget(total):
            runs.setdefault(total, run)
    return [runs[total] for total in sorted(runs)]


def _answers(bench: Bench, found: Findings, runs: list[Run]) -> None:
    st.caption("The curve shows what reaches the model. This runs the cases in full and adds their answers to it.")
    for run in runs:
        st.markdown(literal(answers_text(run)))
    chosen = found.advice.budget.total
    waiting = sorted({chosen, *found.sweep.totals} - {run.setup.budget.total for run in runs})
    with st.container(horizontal=True, vertical_alignment="bottom"):
        totals = st.multiselect("Budgets", waiting, [total for total in waiting if total == chosen])
        calls = len(totals) * estimate_calls(len(found.suite.cases), bench.settings)
        each = [as_swept(bench.settings, found.sweep.budget(total)) for total in totals]
        st.button(
            f"Answer, with about {calls:,} model calls" if calls else "Answer, with no model calls",
            key="lab_answer",
            disabled=bench.busy or not totals,
            on_click=bench.start,
            args=("Checking the answers", partial(_answer_each, found.suite, each)),
        )


def _answer_each(suite: Suite, each: list[Settings], *, progress: Progress) -> None:
    def report(earlier_runs: int, done: int, total: int, label: str) -> None:
        progress(earlier_runs * total + done, len(each) * total, label)

    for earlier_runs, settings in enumerate(each):
        answers_at(suite, settings, progress=partial(report, earlier_runs))


def welcome(bench: Bench) -> None:
    """Say what the lab does, and offer the next step."""
    every = bench.suite.cases if bench.suite else ()
    cases, waiting = usable_cases(every), labelling.waiting(every)
    st.subheader("How much context do your questions need?", anchor=False)
    labelling.draw(bench.settings, bench.assistant.library.collection(), every)
    if cases:
        st.markdown(
            f"A sweep searches once for each case ({len(cases):,} in all), then fits each request into "
            "every budget and checks whether what it needs is still there. It calls no language model."
        )
        if generated := sum(case.generated for case in cases):
            st.info(f"Drafted by a model, and likely to flatter: {generated:,} of the cases. Edit them under Cases.")
        st.button(
            "Find the smallest budget",
            type="secondary" if waiting else "primary",
            icon=":material/play_arrow:",
            key="lab_sweep",
            disabled=bench.busy,
            on_click=bench.start_sweep,
        )
    elif not waiting:
        st.markdown(
            f"The lab needs about {MIN_CASES} real questions. Add them here, then tick the sentences that answer each."
        )
        if any(case.is_rule_draft for case in every):
            st.info("The cases that were drafted by rule flatter the search too much, and no longer count.")
        labelling.gather(bench.settings, primary=True)
        drafting(bench, key="lab_draft")
    st.space("small")
    for column, (title, text) in zip(st.columns(len(_OUTCOMES), border=True), _OUTCOMES.items(), strict=True):
        column.markdown(f"**{title}**\n\n{text}")


def drafting(bench: Bench, *, key: str) -> None:
    """If there is a language model, offer to have it draft cases, saying first how many calls that takes."""
    if not get_provider_capabilities(bench.settings.provider).can_generate:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        count = number(
            "Cases to draft",
            "lab_drafts",
            _DRAFTS,
            min_value=1,
            max_value=MAX_DRAFTS,
            step=10,
            width=130,
            label_visibility="collapsed",
        )
        st.button(
            f"Draft {counted(count, 'case')}",
            icon=":material/edit_note:",
            key=key,
            disabled=bench.busy,
            on_click=bench.start,
            args=("Drafting cases", partial(_draft, bench.settings, count)),
        )
        calls = counted(count, "model call")
        st.caption(f"From sampled passages, with up to {calls}. They share the documents' words, so they flatter.")


def _draft(settings: Settings, count: int, *, progress: Progress) -> str:
    return draft_cases(settings, count, progress=progress).add_to(settings)
