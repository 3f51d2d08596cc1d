"""The pieces of the Memory page."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from html import escape

import streamlit as st

from ragcore import tracing
from ragcore.formatting import counted
from ragcore.store.conversations import Conversations
from ragcore.store.database import Database
from ragcore.store.facts import MAX_FACT_CHARS, Facts, StoredFact
from ragcore.store.forgetting import FORGOTTEN
from ragcore.store.tabs import FACT_FILTER
from ragcore.store.users import erase_user, export_user, holdings
from ragcore.ui import editor, filtering, place, session
from ragcore.ui.chat import asking
from ragcore.ui.notices import confirm, notify
from ragcore.ui.text import heading_html, literal
from ragcore.ui.widgets import kept, reporting_errors

_SHOWN = 20
_SAID_CHARS = 160


def adder(facts: Facts) -> None:
    """Add a fact directly."""
    with st.form("new_fact", clear_on_submit=True, border=False):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            text = st.text_input("Add a fact", placeholder="I work in the London office.", max_chars=MAX_FACT_CHARS)
            pinned = st.checkbox("Pin it")
            submitted = st.form_submit_button("Add", type="primary")
        if submitted:
            with reporting_errors():
                facts.add(text, pinned=pinned)
                notify(f"Remembered “{text.strip()}”")


def listing(facts: Facts, conversations: Conversations) -> None:
    """List the facts, pinned ones first, each with where it came from and what it replaced."""
    known = sorted(facts.all(), key=lambda fact: not fact.pinned)
    if not known:
        st.info("Nothing is remembered about this user yet. Add a fact above, or state one in the chat.")
        return
    st.html(heading_html(counted(len(known), "fact"), f"{sum(fact.pinned for fact in known):,} pinned"))
    earlier: dict[int | None, list[StoredFact]] = {}
    for old in facts.superseded():
        earlier.setdefault(old.replaced_by, []).append(old)
    if len(known) > _SHOWN:
        place.keep(FACT_FILTER, "")
        wanted = st.text_input("Find a fact", icon=":material/search:", **kept(FACT_FILTER)).strip().casefold()
        known = [f for f in known if any(wanted in one.text.casefold() for one in (f, *earlier.get(f.id, ())))]
        st.caption(f"Showing {min(len(known), _SHOWN)} of {len(known):,}.")
    for fact in known[:_SHOWN]:
        with st.container(border=True, key=f"fact_{fact.id}", gap="xsmall"):
            _current(facts, fact, earlier.get(fact.id, []), conversations)
            if place.keep("edited_fact", 0) == fact.id or editor.unsaved(f"fact_{fact.id}"):
                _editor(facts, fact)
            for old in earlier.get(fact.id, [])[:_SHOWN]:
                _superseded(facts, old)


def everything(database: Database, user: str) -> None:
    """Offer to export or erase all that is stored about a user."""
    if not (held := holdings(database, user)):
        return
    replaced = len(Facts(database, user).superseded())
    amount = f"{counted(held.conversations, 'conversation')} and {counted(held.facts - replaced, 'fact')}"
    amount += f", with {counted(replaced, 'replaced one')}" * bool(replaced)
    if held.cases:
        amount += f", and {counted(held.cases, 'eval case')} saved from their chats"
    st.html(heading_html("Everything stored about this user", amount))
    with st.container(horizontal=True):
        st.download_button(
            "Export",
            partial(export_user, database, user),
            "ragcore-user.json",
            "application/json",
            on_click="ignore",
            icon=":material/download:",
        )
        if st.button("Erase everything", icon=":material/delete:"):
            remaining = tracing.describe_remaining_traces(session.settings())
            confirm(
                f"Erase everything about “{user}”?",
                f"This deletes {amount} for good. {remaining or 'Their traces in Phoenix go too.'}",
                verb="Erase",
                action=partial(_erase, database, user),
                done=f"Erased everything about “{user}”. {remaining}".strip(),
            )


def _current(facts: Facts, fact: StoredFact, earlier: Sequence[StoredFact], conversations: Conversations) -> None:
    with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
        st.html(f'<div class="rc-text">{escape(fact.text)}</div><div class="rc-muted">{escape(_origin(fact))}</div>')
        has_chat = fact.conversation and conversations.turn_ids(fact.conversation, 1)
        if has_chat and st.button("Open chat", type="tertiary", key=f"open_{fact.id}"):
            session.open_conversation(fact.conversation)
            st.switch_page("pages/chat.py")
        st.button(
            "Pinned" if fact.pinned else "Pin",
            icon=":material/keep:",
            type="primary" if fact.pinned else "secondary",
            # A click made in a tab that is out of date does what its label said, or nothing.
            key=f"pin_{fact.id}_{fact.pinned}",
            on_click=facts.pin,
            args=(fact.id, not fact.pinned),
        )
        st.button("Edit", key=f"edit_{fact.id}", on_click=_toggle_editor, args=(fact.id,))
        if st.button("Forget", key=f"forget_{fact.id}"):
            also = f" What it replaced goes too: {' '.join(f'“{old.text}”' for old in earlier[:3])}" if earlier else ""
            confirm(
                f"Forget “{fact.text}”?",
                f"This is for good, and cannot be undone. It is also blanked out of this user's chats.{also}",
                verb="Forget",
                action=partial(_forget, facts, fact.id),
                done=f"Forgot “{fact.text}”",
            )


def _superseded(facts: Facts, old: StoredFact) -> None:
    with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
        st.caption(f"Replaced: {literal(old.text)}", width="content")
        if st.button("Restore", type="tertiary", icon=":material/undo:", key=f"restore_{old.id}"):
            facts.restore(old.id)
            notify(f"Restored “{old.text}” The fact that replaced it is kept too.")
            st.rerun()


def _editor(facts: Facts, fact: StoredFact) -> None:
    def load() -> editor.Values:
        return {"text": next((one.text for one in facts.all() if one.id == fact.id), "")}

    def save(values: editor.Values) -> editor.Values:
        facts.edit(fact.id, values["text"])
        st.session_state.edited_fact = 0
        return {"text": " ".join(values["text"].split())}

    form = editor.Editor(f"fact_{fact.id}", load)
    form.field(st.text_input, "text", "Fact", max_chars=MAX_FACT_CHARS)
    form.buttons(save)


def _toggle_editor(id: int) -> None:
    st.session_state.edited_fact = 0 if st.session_state.get("edited_fact") == id else id


def _forget(facts: Facts, id: int) -> None:
    facts.delete(id)
    editor.discard(f"fact_{id}")


def _erase(database: Database, user: str) -> None:
    st.session_state.pop(FACT_FILTER, None)
    for conversation in Conversations(database, user).newest(limit=-1):
        asking.stop_questions(user, conversation.id)
    filtering.clear_tab_filter()
    erase_user(database, user)
    session.open_conversation(None)


def _origin(fact: StoredFact) -> str:
    when = datetime.fromtimestamp(fact.updated).strftime("%d %b %Y, %H:%M")
    if fact.said is None:
        return f"Said in a chat that was deleted · {when}" if fact.conversation else f"Entered directly · {when}"
    said = fact.said if len(fact.said) <= _SAID_CHARS else f"{fact.said[:_SAID_CHARS]}…"
    return f"Said in a chat · {when}" if said in (fact.text, FORGOTTEN) else f"From the message “{said}” · {when}"
