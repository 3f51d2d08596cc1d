"""The Cost, Timeline and Presets tabs."""

import re
from functools import partial

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.budget.limits import ZONES, Budget
from ragcore.evals.lab import cost, figures
from ragcore.evals.lab.figures import timeline, timeline_finding
from ragcore.formatting import counted, table_html
from ragcore.store.presets import MAX_NAME_CHARS, Presets, preset_name, settings_file
from ragcore.ui import notices, pickers, place, session
from ragcore.ui.lab.bench import Bench
from ragcore.ui.prices import price_fields
from ragcore.ui.text import heading_html, literal
from ragcore.ui.widgets import chart, number, reporting_errors

_MAX_TURNS = 200


def savings(bench: Bench) -> None:
    """Draw the comparison with a plain app, and under it the modelled cost of longer chats."""
    if not bench.findings:
        st.info("Costs come from a sweep. Start one under Recommendation.")
        return
    costs, headline = bench.findings.costs, bench.findings.headline
    with st.container(gap="xxsmall"):
        st.subheader(literal(headline.text), anchor=False)
        st.caption(literal(f"{headline.detail} {bench.findings.sweep.basis}"))
    st.markdown(f"**{literal(costs.finding)}** {literal(costs.detail)}")
    prices, length = st.columns([5, 1])
    with prices:
        price_fields(cost.priced_model(bench.settings))
    with length:
        number("Turns in a chat", "lab_turns", cost.DEFAULT_TURNS, min_value=1, max_value=cost.MAX_TURNS)
    left, right = st.columns(2, gap="medium")
    with left:
        chart(figures.growth(costs, height=270), key="lab_growth")
    with right:
        chart(figures.bills(costs, height=270), key="lab_bills")
    st.html(table_html(cost.COST_COLUMNS, [bill.cells for bill in costs.scenarios]))
    st.caption(literal(costs.method))


def conversations(assistant: Assistant) -> None:
    """Draw a conversation's tokens by turn, starting with the one that is open in the chat."""
    stored = {found.id: found for found in assistant.conversations(session.owner()).newest()}
    if not stored:
        st.subheader("See how a conversation fills its budget", anchor=False)
        st.markdown("Once you have asked a few questions, this shows each turn's tokens and where trimming began.")
        st.page_link("pages/chat.py", label="Start a conversation", icon=":material/forum:")
        return
    wanted = (place.keep("lab_conversation", None), st.session_state.conversation, *stored)
    finding, name = st.empty(), next(name for name in wanted if name in stored)
    labels = {found.id: f"{found.title} ({counted(found.turns, 'turn')})" for found in stored.values()}
    remember = partial(st.session_state.__setitem__, "lab_conversation")
    pickers.pick("Conversation", labels, name, remember, key="lab_conversation_box", label_visibility="collapsed")
    turns = assistant.turns(name, user=session.owner(), last=_MAX_TURNS)
    finding.subheader(literal(timeline_finding(turns)), anchor=False)
    chart(timeline(turns, first=max(1, stored[name].turns - len(turns) + 1)), key="lab_timeline")
    part = f" These are the newest {_MAX_TURNS} turns." if stored[name].turns > _MAX_TURNS else ""
    st.caption(f"Point at a turn for its question and what was trimmed.{part}")


def presets(saved: Presets) -> None:
    """Offer to save the sliders' budget, and list those that are saved."""
    current = session.budget()
    with st.form("lab_preset"):
        st.html(heading_html("Save the sliders' budget", _described(current)))
        with st.container(horizontal=True):
            name = st.text_input("Name", max_chars=MAX_NAME_CHARS, placeholder="Name", label_visibility="collapsed")
            saving = st.form_submit_button("Save preset", type="primary", key="lab_save")
    if saving:
        with reporting_errors():
            _save(saved, preset_name(name), current)
    for name, budget in saved.all().items():
        with st.container(horizontal=True, vertical_alignment="center", border=True):
            st.html(heading_html(name, _described(budget)))
            label, applied = "Applied" if budget == current else "Apply", budget == current
            st.button(label, key=f"lab_apply_{name}", disabled=applied, on_click=_apply, args=(name, budget))
            file = re.sub(r"\W+", "-", name.lower()).strip("-") or "ragcore"
            st.download_button("Settings file", settings_file(budget), f"{file}.toml", key=f"lab_export_{name}")
            if st.button("Delete", key=f"lab_delete_{name}", type="tertiary"):
                question, done = f"Delete the preset “{name}”?", f"Deleted the preset “{name}”."
                notices.confirm(question, f"{_described(budget)}.", action=partial(saved.delete, name), done=done)
    st.caption(
        "Load a settings file with `ragcore --settings FILE`, with `RAGCORE_SETTINGS=FILE` for the dashboard and "
        "the API, or with `Settings.load(FILE)` in Python."
    )


def _save(saved: Presets, name: str, budget: Budget) -> None:
    save, done = partial(saved.save, name, budget), f"Saved the preset “{name}”."
    if (known := saved.all().get(name, budget)) != budget:
        detail = f"It holds {_described(known)}, and would hold {_described(budget)}."
        notices.confirm(f"Replace the preset “{name}”?", detail, verb="Replace", action=save, done=done)
    else:
        save()
        notices.notify(done)


def _apply(name: str, budget: Budget) -> None:
    caps = session.budget().caps
    lifted = "".join(f" Your {zone} cap of {caps[zone]:,} is lifted." for zone in caps if zone not in budget.caps)
    session.apply_budget(budget)
    notices.notify(f"Applied “{name}”: {_described(budget)}.{lifted}")


def _described(budget: Budget) -> str:
    shares = ", ".join(f"{zone} {budget.shares[zone]}%" for zone in ZONES)
    caps = "".join(f"; {zone} cap {tokens:,}" for zone, tokens in budget.caps.items())
    return f"{budget.total:,} tokens; {shares}{caps}; floor {budget.relevance_floor:g}"
