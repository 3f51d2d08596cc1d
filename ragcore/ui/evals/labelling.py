"""Gathering real questions, and ticking the sentences that answer each."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from ragcore.evals import questions
from ragcore.evals.cases import Case
from ragcore.evals.questions import TAKEN_AT_ONCE, Offer, Quote
from ragcore.evals.suites import add_cases, remove_case
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.settings import Settings
from ragcore.store.database import Database
from ragcore.store.traffic import Logs
from ragcore.traffic.runs import from_store
from ragcore.ui import notices, readiness, session
from ragcore.ui.text import heading_html, literal
from ragcore.ui.widgets import progress_bar, reporting_errors

_HISTORY_SHOWN = 2
_QUOTE_CHARS = 600


def gather(settings: Settings, *, primary: bool = False) -> None:
    """Offer the three sources of real questions."""
    pasting, taking = st.columns([3, 2], gap="medium")
    with pasting.form("paste_questions", border=False, clear_on_submit=True):
        text = st.text_area(
            "Questions that your users ask, one on each line",
            placeholder="How long do refunds take?\ncan i change my delivery address",
            height=124,
        )
        if st.form_submit_button("Add these questions", type="primary" if primary else "secondary"):
            with reporting_errors():
                _add(settings, questions.pasted(text))
    with taking:
        st.markdown(f":small[Or take up to {TAKEN_AT_ONCE} at a time, with their conversations]")
        if st.button("From the chat's history", icon=":material/forum:", width="stretch"):
            with reporting_errors():
                _add(settings, questions.from_chats(session.assistant(), session.user()), TAKEN_AT_ONCE)
        _from_log(settings)


def _from_log(settings: Settings) -> None:
    logs = Logs(Database(settings.home))
    stored = logs.all()
    hint = None if stored else "Record or upload one on the Traffic page first."
    with st.popover(
        "From a traffic log", icon=":material/swap_horiz:", width="stretch", disabled=not stored, help=hint
    ):
        for log in stored:
            if st.button(literal(log.title), key=f"questions_of_{log.id}", type="tertiary"):
                with reporting_errors(), progress_bar() as progress:
                    found = questions.from_log(from_store(logs, log.id, progress).questions())
                    _add(settings, found, TAKEN_AT_ONCE)


def _add(settings: Settings, found: Iterable[Case], limit: int | None = None) -> None:
    if added := questions.add_questions(settings, found, limit):
        notices.notify(f"Added {counted(added, 'question')}.")
        st.rerun()
    st.info("There are no questions there that the cases lack.")


def waiting(cases: Sequence[Case]) -> list[Case]:
    """Return the cases that have no labels yet, with those that were skipped last."""
    skipped = st.session_state.setdefault("skipped_cases", {})
    return sorted((case for case in cases if not case.is_labelled), key=lambda case: skipped.get(case.question, 0))


def draw(settings: Settings, collection: Collection, cases: Sequence[Case]) -> None:
    """Show the next question without labels, beside the sentences that the search finds for it."""
    if not (queue := waiting(cases)):
        return
    case, state = queue[0], st.session_state
    name = f"{collection.name}_{case.id}_{case.question}"
    if state.get("labelling") != name:
        state.update(labelling=name, ticked_quotes={}, offers={})
    with st.container(border=True, key="labelling_card"):
        asking, offered = st.columns([2, 3], gap="medium")
        with asking:
            st.caption(f"Tick the sentences that answer it. {counted(len(queue), 'question')} to go.")
            for message in case.history[-_HISTORY_SHOWN:]:
                st.caption(literal(f"{message['role'].title()}: {message['content'][:200]}"))
            st.subheader(literal(case.question[:_QUOTE_CHARS]), anchor=False)
            words = st.text_input(
                "Not there? Search for it", placeholder="Words that the answer would use", key=f"words_{name}"
            )
            _buttons(settings, case)
        with offered.container(height=380, border=False, gap="xxsmall"), reporting_errors():
            if words not in state.offers:
                with progress_bar() as progress:
                    readiness.preparation(collection)(progress)
                state.offers[words] = questions.offers(collection, case, words, rerank=settings.rerank)
            _ticks(name, state.offers[words])


def _ticks(name: str, offers: Sequence[Offer]) -> None:
    ticked: dict[Quote, None] = st.session_state.ticked_quotes
    seen = {quote for offer in offers for quote in offer.quotes}
    if earlier := tuple(quote for quote in ticked if quote not in seen):
        offers = [Offer(heading="Ticked in another search", quotes=earlier), *offers]
    if not offers:
        st.info("The search found nothing. Add documents, or try other words.")

    def toggled(quote: Quote, key: str) -> None:
        if st.session_state[key]:
            ticked[quote] = None
        else:
            ticked.pop(quote, None)

    for at, offer in enumerate(offers):
        st.html(heading_html(offer.heading))
        for quote in offer.quotes:
            key = f"tick_{name}_{at}_{hash(quote)}"
            st.session_state[key] = quote in ticked
            st.checkbox(
                literal(quote.text.removeprefix("- ")[:_QUOTE_CHARS]), key=key, on_change=toggled, args=(quote, key)
            )


def _buttons(settings: Settings, case: Case) -> None:
    ticked, skipped = st.session_state.ticked_quotes, st.session_state.skipped_cases

    def button(label: str, action: Callable[[], object], **options: Any) -> None:
        # Keyed by the case, so that a second click cannot land on the next question.
        if st.button(label, key=f"{label}_{st.session_state.labelling}", **options):
            with reporting_errors():
                action()
                st.rerun()

    def save(quotes: Sequence[Quote]) -> None:
        add_cases(settings, [questions.labelled(case, quotes)])

    with st.container(horizontal=True):
        button("Save and go on", partial(save, list(ticked)), type="primary", disabled=not ticked)
        button("Unanswerable", partial(save, []), help="The documents do not answer it, so it should be declined.")
    with st.container(horizontal=True):
        last = max(skipped.values(), default=0) + 1
        button("Skip for now", partial(skipped.update, {case.question: last}), type="tertiary")
        button("Remove the question", partial(remove_case, settings, case), type="tertiary")
