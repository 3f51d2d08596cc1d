"""The inspector beside the chat."""

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.agent.turn import Call, Turn
from ragcore.budget.receipt import Receipt
from ragcore.formatting import counted
from ragcore.models.cost import compute_prefix_share
from ragcore.models.counters import load_counter
from ragcore.ui import inspector, session
from ragcore.ui.chat import comparison, details
from ragcore.ui.chat.preview import Inspection, banner
from ragcore.ui.chat.slide import slide_html
from ragcore.ui.notices import notify
from ragcore.ui.pickers import pick
from ragcore.ui.widgets import reporting_errors

_NO_PLAN = (
    "No request fits this budget, so there is nothing to draw. Raise the budget, or show the turn as it was sent."
)


def draw(assistant: Assistant, turns: dict[int, Turn], view: Inspection, *, busy: bool) -> None:
    """Draw the inspected turn as it was sent, or as the sliders would have it."""
    turn = view.turn
    wants_slide = _header(assistant, turns, view)
    # The slot is always there, so the pie keeps its place in the page's tree and is updated, not rebuilt.
    with st.container():
        if view.previewing:
            banner(view, busy=busy)
    budget, search, request, steps = st.tabs(["Budget", "Search", "Request", "Steps"], key="view", on_change="rerun")
    if search.open:
        with search:
            details.search(turn)
    elif steps.open:
        with steps:
            details.steps(turn, assistant.settings)
    elif view.receipt is None:
        (request if request.open else budget).info(_NO_PLAN)
    elif request.open:
        with request:
            _request(view)
    elif turn.candidates is None:
        budget.info("This needed no answer call, so no budget was spent on one and there is nothing to trim.")
    else:
        with budget, st.container(gap="xsmall"):
            title = "Where the tokens would go" if view.plan else "Where the tokens went"
            inspector.draw(view.receipt, turn.candidates.passages, key="turn", title=title)
            st.caption(_counts(view, view.receipt, turns.get(view.position - 1)))
    if wants_slide and view.receipt:
        st.html(_slide(view, view.receipt))


def _header(assistant: Assistant, turns: dict[int, Turn], view: Inspection) -> bool:
    turn = view.turn
    with st.container(horizontal=True, wrap=False, gap="xsmall", vertical_alignment="center"):
        labels = {at: f"Turn {at + 1}: {turns[at].question[:100]}" for at in reversed(turns)}
        pick("Turn to inspect", labels, view.position, session.select, key="turn_picker", label_visibility="collapsed")
        wants_slide = st.button(
            "Slide",
            icon=":material/download:",
            disabled=not (view.receipt and turn.candidates),
            help="Download this turn as one picture: question, answer, pie, trims and scores.",
        )
        if st.button("Compare", help="Answer this with and without the guards."):
            comparison.show_turn(assistant, turn)
        if st.button("Save", help="Save this turn as an eval case."):
            _save_case(assistant, turn)
    return wants_slide


def _slide(view: Inspection, receipt: Receipt) -> str:
    turn = view.turn
    note = "Quoted from the documents, with no language model" if turn.quoted else f"Answered by {turn.model}"
    if view.plan:
        note = "A preview, not sent" + ("" if view.reply else f"; the answer was given at {turn.receipt.budget:,}")
    return slide_html(turn, receipt, view.reply.text if view.reply else turn.answer, note)


@st.dialog("Save as an eval case")
def _save_case(assistant: Assistant, turn: Turn) -> None:
    from ragcore.evals.suites import add_turn

    with st.form("case", border=False):
        words = st.text_input(
            "Words that a correct answer must contain",
            placeholder="Leave empty to expect this turn's route and sources",
        )
        if st.form_submit_button("Save the case", type="primary"):
            with reporting_errors():
                add_turn(assistant, turn, answers=[words.strip()] if words.strip() else [])
                notify(f"Saved turn {turn.position + 1}. It is among the cases on the Evals page.")
                st.rerun()


def _request(view: Inspection) -> None:
    if view.plan:
        details.request(view.plan.request, view.plan.receipt)
        return
    sent = [(call.purpose, call.request, call.receipt) for call in view.turn.calls if call.request and call.receipt]
    if not sent:
        st.caption("No request was sent.")
        return
    at = max((at for at, (_, _, receipt) in enumerate(sent) if receipt == view.receipt), default=0)
    if len(sent) > 1:
        names = [f"{number}. {purpose.title()}" for number, (purpose, _, _) in enumerate(sent, start=1)]
        at = names.index(st.segmented_control("Model call", names, default=names[at], required=True) or names[at])
    details.request(*sent[at][1:])


def _answer_call(turn: Turn) -> Call | None:
    return next((call for call in turn.calls if call.receipt == turn.receipt), None)


def _counts(view: Inspection, receipt: Receipt, previous: Turn | None) -> str:
    turn, call = view.turn, _answer_call(view.turn)
    notes = [
        f"Counted exactly with the {receipt.tokenizer} tokenizer."
        if turn.quoted
        else f"Our estimate is {receipt.total:,} tokens, plus a margin of {receipt.margin:,}."
    ]
    if view.plan or not call:
        return notes[0]
    if call.usage.input_tokens:
        cached = f", {call.usage.cache_read_tokens:,} of them from its cache" if call.usage.cache_read_tokens else ""
        notes.append(f"The provider counted {call.usage.input_tokens:,}{cached}.")
        notes += [":red[That is over the budget.]"] * call.over_budget
    if previous and (before := _answer_call(previous)) and before.request and call.request:
        share = compute_prefix_share(before.request, call.request, load_counter(receipt.tokenizer))
        notes.append(f"**{share:.0%}** of this request repeats the start of the one before.")
    notes.append(f"The whole turn took **{turn.tokens:,} tokens**, in and out, in {counted(len(turn.calls), 'call')}.")
    return " ".join(notes)
