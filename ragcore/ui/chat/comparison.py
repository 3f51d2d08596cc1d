"""One question, answered with and without the guards. It is a job, and stores nothing."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st

from ragcore import charts
from ragcore.agent.assistant import Assistant
from ragcore.agent.inputs import to_messages
from ragcore.agent.turn import Turn
from ragcore.errors import InvalidInputError, RagcoreError, Stopped
from ragcore.formatting import counted
from ragcore.progress import Progress
from ragcore.ui import filtering, jobs, readiness, session
from ragcore.ui.jobs import Job
from ragcore.ui.text import answer_html, heading_html
from ragcore.ui.widgets import chart, kept, show_error

_SIDES = {
    False: ("Unguarded", "No router, grounding rules, declining or enforcer."),
    True: ("With ragcore", "Routed, grounded, and held to the budget."),
}

_Messages = Sequence[Mapping[str, str]]


def show(question: str, history: _Messages = ()) -> None:
    """Open the comparison of a question that follows some messages."""
    # The field is new each time, so that it holds this question and not one that was typed over it earlier.
    st.session_state.comparing = (question, history, f"compared_{uuid.uuid4().hex}")


def show_turn(assistant: Assistant, turn: Turn) -> None:
    """Open the comparison of a stored turn, without whatever has been forgotten since."""
    dialogue = assistant.conversations(turn.user).dialogue(turn.conversation or "", 0, turn.position + 1)
    if dialogue:  # or it was deleted in another tab
        *history, question, _ = to_messages(dialogue)
        show(question["content"], history)


def draw() -> None:
    """Show the open comparison. It is drawn on every run, since the end of its job starts one."""
    if comparing := st.session_state.get("comparing"):
        _dialog(*comparing)


def _close() -> None:
    st.session_state.comparing = None


@st.dialog("Before and after", width="large", on_dismiss=_close)
def _dialog(question: str, history: _Messages, field: str) -> None:
    question = st.text_input("Question", question, help="Change it and press Enter.", **kept(field))
    if history:
        st.caption(f"Both sides get the {counted(len(history) // 2, 'turn')} before this question.")
    if not question.strip():
        return
    try:
        key = _started(session.assistant(), question, history)
    except InvalidInputError as error:
        show_error(error)
        return
    for job in jobs.draw(key):
        if job.output:
            for column, side in zip(st.columns(len(job.output), border=True), job.output, strict=True):
                with column:
                    _side(*side)
        if job.stop.is_set() and len(job.output) < len(_SIDES):
            st.caption("Stopped before both sides had answered.")
        st.button("Compare again", on_click=jobs.dismiss, args=(key,))


def _started(assistant: Assistant, question: str, history: _Messages) -> str:
    """Return the key of the job that compares just this, starting it unless it is under way or kept."""
    collection = assistant.library.collection()
    where = filtering.resolve_filter(collection, filtering.load_choices())
    inputs = (
        where,
        question,
        history,
        assistant.settings,
        collection.name,
        collection.version,
        collection.profile().version,
    )
    key = f"compare/{hash(repr(inputs))}"
    if (last := st.session_state.get("compared", key)) != key:
        jobs.abandon(last)
    st.session_state.compared = key
    if not jobs.listed(key):
        # A trace would copy the conversation's history to where deleting the conversation does not look for it.
        untraced = assistant.with_settings(assistant.settings.model_copy(update={"phoenix": "off"}))
        rehearse = partial(untraced.rehearse, question, history=history, where=where)
        jobs.start(key, "Comparing", partial(_answer, rehearse, readiness.preparation(collection)))
    return key


def _answer(rehearse: Callable[..., Turn], prepare: Callable[[Progress], None], job: Job) -> None:
    prepare(job.progress)
    for done, (guarded, (title, _)) in enumerate(_SIDES.items()):
        job.progress(done, len(_SIDES), title)
        try:
            job.output.append((guarded, rehearse(guarded=guarded, stop=job.stop)))
        except Stopped:
            return
        except RagcoreError as error:  # that one side fails is itself a result
            job.output.append((guarded, error))


def _side(guarded: bool, outcome: Turn | RagcoreError) -> None:
    title, note = _SIDES[guarded]
    st.html(heading_html(title, note))
    if isinstance(outcome, RagcoreError):
        show_error(outcome)
        return
    chart(charts.pie(outcome.receipt, title=f"{title}: tokens by zone", height=290), key=f"compare_{guarded}")
    st.html(answer_html(outcome.answer, quoted=outcome.quoted))
    if outcome.declined:
        st.badge("Declined", color="blue", icon=":material/block:")
