"""The conversation itself, and the bar above it."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache, partial
from html import escape

import streamlit as st

from ragcore import tracing
from ragcore.agent.assistant import Assistant
from ragcore.agent.records import load_turn
from ragcore.agent.turn import Turn
from ragcore.budget.receipt import get_sentence_id
from ragcore.formatting import counted
from ragcore.knowledge.library import collection_title
from ragcore.store.conversations import Conversation
from ragcore.store.users import reset_user
from ragcore.ui import filtering, session
from ragcore.ui.chat import asking
from ragcore.ui.chat.asking import ASSISTANT_AVATAR, USER_AVATAR, Unanswered
from ragcore.ui.chat.preview import Inspection
from ragcore.ui.inspector import cited_in
from ragcore.ui.notices import confirm
from ragcore.ui.pickers import distinct, pick
from ragcore.ui.reader import open_citation
from ragcore.ui.text import answer_html, links_html, literal, message

_PLACE_CHARS = 52
# Only the newest turns are drawn, so that a long conversation is as quick as a short one.
_PAGE_TURNS = 10

_load = lru_cache(maxsize=200)(load_turn)


def shown_turns(assistant: Assistant) -> dict[int, Turn]:
    """Return the turns to draw, by position: the newest, and back to the inspected one."""
    state, store = st.session_state, assistant.conversations(session.owner())
    if not state.conversation:
        return {}
    ids = store.turn_ids(state.conversation, None if session.in_demo() else state.shown_turns or _PAGE_TURNS)
    if ids and state.selected is not None and state.selected < min(ids):
        ids = store.turn_ids(state.conversation, max(ids) - state.selected + 1)
    return {position: _load(record) for position, id in ids.items() if (record := store.record(id))}


def toolbar(assistant: Assistant) -> None:
    """Reopen, start or delete a conversation."""
    current = st.session_state.conversation
    stored = assistant.conversations(session.user()).newest(limit=-1) + assistant.conversations(session.DEMO).newest()
    labels = {conversation.id: _label(conversation) for conversation in stored}
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        pick(
            "Conversation",
            labels,
            current,
            session.open_conversation,
            key="conversation_picker",
            placeholder="Reopen a conversation" if labels else "New conversation",
            label_visibility="collapsed",
            disabled=not labels,
        )
        st.button("New", icon=":material/add:", disabled=not current, on_click=session.open_conversation, args=(None,))
        if st.button("Delete", disabled=current not in labels):
            name = distinct(labels)[current]
            confirm(
                f"Delete “{name}”?",
                _describe_deletion(assistant, current),
                action=partial(_delete, assistant, session.owner(), current),
                done=f"Deleted “{name}”.",
            )


def _label(conversation: Conversation) -> str:
    if conversation.id == session.DEMO:
        return "Guided demo"
    updated = datetime.fromtimestamp(conversation.updated)
    turn_count = counted(conversation.turns, "turn") if conversation.turns else "no answer"
    return f"{conversation.title} ({turn_count}, {updated:%d %b %H:%M})"


def _describe_deletion(assistant: Assistant, name: str) -> str:
    if session.in_demo():
        return "Your own conversations and memory are not touched."
    case_count = assistant.conversations(session.owner()).count_saved_cases(name)
    saved_cases = f", with the {counted(case_count, 'eval case')} saved from it" if case_count else ""
    return (
        f"Its questions and answers are deleted for good{saved_cases}. Facts that were remembered from it stay. "
        f"{tracing.describe_remaining_traces(assistant.settings)}"
    )


def _delete(assistant: Assistant, user: str, name: str) -> None:
    asking.stop_questions(user, name)
    if name == session.DEMO:
        reset_user(assistant.library.database, session.DEMO)
    else:
        assistant.conversations(user).delete(name)
        filtering.clear_tab_filter(assistant.library.collection().name)
    session.open_conversation(None)


def draw(turns: dict[int, Turn], view: Inspection, collection: str, unanswered: Sequence[Unanswered]) -> None:
    """Draw the turns, each marked by its part in the inspected request, and the questions that failed between them."""
    if first := min(turns):
        more = {"shown_turns": len(turns) + _PAGE_TURNS}
        label = f"Show earlier turns ({first:,} more)"
        st.button(label, type="tertiary", key="earlier", on_click=st.session_state.update, args=(more,))
    marks = _marks(turns, view)
    for position, turn in turns.items():
        asking.draw([question for question in unanswered if max(question.position, first) == position], newest=False)
        with st.container(key=f"turn_{turn.id}", gap="xxsmall"):
            mark = marks.get(position, "")
            # page.js brings the inspected turn into view whenever this id changes.
            name = f"turn-{turn.id}-{max(turns)}-{view.previewing}" if position == view.position else f"turn-{turn.id}"
            st.chat_message("user", avatar=USER_AVATAR).html(
                f'<span id="{name}" class="rc-turn rc-{mark.replace(" ", "-")}">Turn {position + 1}'
                f'{mark and " · "}{mark}</span><div class="rc-text">{escape(turn.question)}</div>'
            )
            with st.chat_message("assistant", avatar=ASSISTANT_AVATAR), st.container(gap="xxsmall"):
                _answer(turn, view if position == view.position else None)
    if (used := turns[max(turns)].collection) != collection:
        note = (
            f"These answers came from “{collection_title(used)}”, which is gone. New ones come from another collection."
        )
        st.warning(literal(note))


def _marks(turns: dict[int, Turn], view: Inspection) -> dict[int, str]:
    marks = {view.position: "inspected"}
    if view.receipt and view.turn.candidates:
        sent = {item.id for item in view.receipt.items if item.kept_tokens}
        recalled = {item.turn for item in view.receipt.items if item.kind == "recalled" and item.kept_tokens}
        quoted = {item.turn for item in view.receipt.items if item.kind == "quote"}
        for position in range(min(turns), view.turn.position):
            if position in turns and f"turn:{turns[position].id}" in sent:
                marks[position] = "in the request"
            elif position + 1 in recalled:
                marks[position] = "recalled"
            else:
                marks[position] = "question only" if position + 1 in quoted else "left out"
    return marks


def _answer(turn: Turn, view: Inspection | None) -> None:
    st.html(_reply_html(turn.answer, quoted=turn.quoted, doubted=turn.weak_evidence))
    _sources(turn, turn.answer, "cite")
    if turn.also_relevant:
        with st.expander("Also relevant", type="compact"), st.container(gap="xxsmall"):
            st.html(answer_html(turn.also_relevant, quoted=True))
            _sources(turn, turn.also_relevant, "cite_also")
    if view and view.reply:
        changed = view.reply.text != turn.answer
        body = _reply_html(view.reply.text, quoted=True, doubted=view.reply.weak_evidence)
        tag = f'<span class="rc-tag">Preview at {st.session_state.total:,}.</span>'
        st.html(f'<div class="rc-preview">{tag}{body if changed else " The answer would be the same."}</div>')
    if turn.interrupted:
        st.badge("Interrupted: this answer is incomplete", color="orange")
    for notice in dict.fromkeys(turn.notices):
        st.caption(f":orange[:material/warning:] {message(notice)}")


def _reply_html(text: str, *, quoted: bool, doubted: bool) -> str:
    html = answer_html(text, quoted=quoted)
    return f'<div class="rc-doubt"><span class="rc-tag">Not sure</span>{html}</div>' if doubted else html


def _sources(turn: Turn, text: str, key: str) -> None:
    """Offer each cited passage, and the links in what was quoted or sent of it."""
    sent = {item.id for item in turn.receipt.items if item.kept_tokens}
    for passage, place in cited_in(turn, text):
        label = f"[{passage.number}] {place if len(place) <= _PLACE_CHARS else place[:_PLACE_CHARS] + '…'}"
        if st.button(f":small[:green[{literal(label)}]]", type="tertiary", key=f"{key}_{turn.id}_{passage.number}"):
            open_citation(turn, passage)
        used = [
            sentence
            for at, sentence in enumerate(passage.sentences)
            if (sentence.text in text if turn.quoted else get_sentence_id(passage.id, at) in sent)
        ]
        if links := links_html(link for sentence in used for link in sentence.links):
            st.html(links)
