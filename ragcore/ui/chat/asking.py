"""Questions in progress. Each is a job of its conversation, so a slider or a reload neither loses nor repeats it."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.agent.turn import Event, Restart, ToolRun, Turn
from ragcore.errors import InvalidInputError, ModelError, QuotaError
from ragcore.knowledge.filters import parse_choices
from ragcore.models.chat import Wait
from ragcore.models.providers import get_provider_capabilities
from ragcore.store.database import Database
from ragcore.store.questions import OpenQuestions
from ragcore.store.secrets import hide_secrets
from ragcore.ui import connection, filtering, jobs, readiness, session
from ragcore.ui.jobs import Job
from ragcore.ui.text import answer_html, literal
from ragcore.ui.widgets import show_error

USER_AVATAR, ASSISTANT_AVATAR = ":material/person:", ":material/support_agent:"
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Unanswered:
    """A question that failed or was stopped. It stays in its place in the transcript until it is dismissed."""

    text: str
    position: int
    # None if the app has restarted since.
    job: Job | None

    @property
    def id(self) -> int:
        """A number for its widgets' keys."""
        return abs(hash(self.text))


def ask(question: str) -> None:
    """Ask in the open conversation, after any question that is under way. The demo is left for one's own."""
    if not st.session_state.conversation or session.in_demo():
        session.begin_conversation()
    # A submission that crosses a poll can be reported twice.
    if question not in (job.title for job in under_way()):
        _send(question)


def _send(question: str) -> None:
    assistant, choices = session.assistant(), filtering.load_choices()
    collection = assistant.library.collection()
    ask_in_conversation = partial(
        assistant.ask, question, conversation=st.session_state.conversation, user=session.user()
    )

    def ask_filtered(**options: Any) -> Turn:
        # Resolved in the job, so that a filter that cannot be applied fails the question without losing it.
        return ask_in_conversation(where=filtering.resolve_filter(collection, choices), **options)

    _start_question(assistant, question, ask_filtered, choices)


def ask_again(turn: Turn) -> None:
    """Answer a turn again at the sliders' budget. If the filter has changed since, search again under the new one."""
    if session.in_demo() or _has_current_filter(turn):
        assistant = session.assistant()
        _start_question(assistant, turn.question, partial(assistant.answer_again, turn, session.budget()))
    else:
        _send(turn.question)


def _has_current_filter(turn: Turn) -> bool:
    with suppress(InvalidInputError):
        return turn.where == parse_choices(filtering.load_choices())
    return False


def _start_question(
    assistant: Assistant, question: str, call: Callable[..., Turn], choices: Sequence[str] = ()
) -> None:
    question = hide_secrets(question)
    _stop_job(question)
    store, conversation = assistant.conversations(session.owner()), st.session_state.conversation
    is_new_conversation = not store.exists(conversation)
    position = max(store.turn_ids(conversation, 1), default=-1) + 1
    _open_questions().add(question, position, collection=assistant.library.collection().name)
    if is_new_conversation and choices:
        with suppress(InvalidInputError):  # the job reports it
            filtering.save_choices(choices)

    def answer_unless_deleted(job: Job) -> Turn:
        # Another process may have deleted the conversation while this question was queued.
        if not store.exists(conversation):
            raise CancelledError
        return answer(job, question, call)

    start(assistant, question, answer_unless_deleted)


def start(assistant: Assistant, title: str, work: Callable[[Job], object]) -> None:
    """Start work that adds turns to the open conversation."""
    store, name = assistant.conversations(session.owner()), st.session_state.conversation
    questions = _open_questions()
    prepare = readiness.preparation(assistant.library.collection())

    def run(job: Job) -> object:
        prepare(job.progress)
        before = store.turn_ids(name, 1)
        try:
            work(job)
        except ModelError:
            # A broken answer is stored as far as it came, and the transcript says why it ends there.
            if store.turn_ids(name, 1) == before or name == session.DEMO:
                raise
        questions.remove(title)
        return True

    jobs.start(_key(), title, run)
    session.select(None)


def answer(job: Job, question: str, call: Callable[..., Turn]) -> Turn:
    """Make one turn within a job, which shows its question and its events."""
    job.progress(0, 1, "Working")
    job.title, job.output = question, []
    return call(listener=lambda event: job.output.append((time.time(), event)), stop=job.stop)


def clear() -> None:
    """Stop showing how the conversation's jobs ended."""
    jobs.dismiss(_key())


def stop_questions(user: str, conversation: str) -> None:
    """Stop a conversation's running and queued questions. Call it before deleting the conversation."""
    jobs.abandon(_build_job_key(user, conversation))


def under_way() -> list[Job]:
    """Return the open conversation's questions that are being answered or waiting."""
    return jobs.running(_key())


def collect() -> tuple[list[Unanswered], list[Job]]:
    """Return the questions that got no answer, and those under way. Call it before reading the stored turns."""
    active = under_way()
    if answered := [job for job in jobs.listed(_key()) if job.result and job not in active]:
        jobs.dismiss(_key(), *answered)
    ended = {job.title: job for job in jobs.listed(_key()) if job not in active}
    # The demo's questions are not stored, since it can be run again.
    positions = dict.fromkeys(ended, sys.maxsize) if session.in_demo() else _open_questions().all()
    waiting = {job.title for job in active}
    return [Unanswered(text, at, ended.get(text)) for text, at in positions.items() if text not in waiting], active


def draw(unanswered: Sequence[Unanswered], active: Sequence[Job] = (), *, newest: bool = True) -> None:
    """Show questions that have no stored turn. The transcript scrolls to the `newest`."""
    for question in unanswered:
        with st.container(key=f"turn_{question.id}", gap="xsmall"):
            _question(question.id, question.text, followed=newest and not active)
            _failure(question)
    if active:
        _follow(active, active[0].title)


def _key() -> str:
    return _build_job_key(session.owner(), st.session_state.conversation)


def _build_job_key(user: str, conversation: str | None) -> str:
    return f"chat/{(user, conversation)!r}"


def _open_questions() -> OpenQuestions:
    state = st.session_state
    return OpenQuestions(Database(state.startup.home), session.owner(), state.conversation or "")


def _question(name: int, text: str, *, followed: bool = True) -> None:
    with st.chat_message("user", avatar=USER_AVATAR):
        mark = "rc-pending" if followed and st.session_state.selected is None else ""
        st.html(f'<div id="job-{name}" class="rc-text {mark}">{escape(text)}</div>')


def _failure(question: Unanswered) -> None:
    job, text = question.job, question.text
    error = job.error if job and not job.stop.is_set() else None
    if error:
        show_error(error)
    else:
        st.caption("Stopped before an answer came." if job else "The app closed before an answer came.")
    with st.container(horizontal=True, gap="xsmall"):
        if not session.in_demo():
            st.button("Ask again", key=f"again_{question.id}", on_click=_retry, args=(text,))
            if isinstance(error, QuotaError):
                label = "Switch to Local and ask again"
                st.button(label, key=f"local_{question.id}", type="primary", on_click=_retry, args=(text, True))
        st.button("Dismiss", key=f"dismiss_{question.id}", type="tertiary", on_click=_withdraw, args=(text,))


def _retry(question: str, locally: bool = False) -> None:
    if locally:
        connection.use_local()
    ask(question)


def _withdraw(question: str) -> None:
    _stop_job(question)
    _open_questions().remove(question)


def _stop_job(question: str) -> None:
    for job in jobs.listed(_key()):
        if job.title == question:
            job.stop.set()
            jobs.dismiss(_key(), job)


@st.fragment(run_every=_POLL_SECONDS)
def _follow(active: Sequence[Job], question: str) -> None:
    job, *waiting = active
    if job.title != question or any(other.ended.is_set() for other in active):
        session.select(None)
        st.rerun()
    with st.container(key="turn_pending", gap="xsmall"):
        _question(id(job), job.title)
        with st.chat_message("assistant", avatar=ASSISTANT_AVATAR), st.container(gap="xxsmall"):
            text, note = _progress(job.output[:])
            st.html(answer_html(text, quoted=not get_provider_capabilities(session.settings().provider).can_generate))
            st.caption(literal(f"{note or job.step}…"))
        for other in waiting:
            _question(id(other), other.title)
            with st.container(horizontal=True, vertical_alignment="center"):
                st.caption("Waiting for the answer above.", width="stretch")
                st.button(
                    "Withdraw", type="tertiary", key=f"stop_{id(other)}", on_click=partial(_withdraw, other.title)
                )


def _progress(events: list[tuple[float, Event]]) -> tuple[str, str]:
    """Return the answer so far, and a note on what is happening."""
    text, note = "", ""
    for at, event in events:
        match event:
            case str():
                text, note = text + event, "Writing"
            case Restart():
                text, note = "", event.reason
            case ToolRun():
                note = f"Called {event.call.name}"
            case Wait():
                left = at + event.seconds - time.time()
                note = f"Waiting {left:.0f} s: {event.reason}" if left > 0 else ""
    return text, note.rstrip(".")
