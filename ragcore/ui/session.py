"""One browser tab's settings, user, collection and conversation. No two tabs share a key or a slider."""

import uuid
from typing import Any

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.agent.inputs import DEFAULT_USER, DEMO_USER, MAX_NAME_CHARS
from ragcore.budget.limits import ZONES, Budget
from ragcore.knowledge import library
from ragcore.knowledge.library import Library
from ragcore.settings import Settings
from ragcore.store.conversation_scopes import load_scope
from ragcore.store.database import Database
from ragcore.store.documents import latest_collection
from ragcore.ui import connection, place
from ragcore.ui.notices import notify

# The guided demo's conversation, and the user that it is stored under, since it states facts about an invented person.
DEMO = DEMO_USER
# Settings with a widget whose key is the field's name.
_DIRECT = (
    "embedder",
    "rerank",
    "packing",
    "memory",
    "recall",
    "stable_prefix",
    "summary",
    "tools",
    "keep_tool_calls",
    "persona",
    "few_shot_k",
    "few_shot_min_similarity",
    "validator",
)
SLIDER_TOKENS = 3000


def start() -> None:
    """Begin a new session where its address says, and otherwise with the environment's settings."""
    state = st.session_state
    if "started" in state:
        if place.went_back():
            _follow_address()
        return
    state.startup = startup = Settings()
    place.restore(startup.home)
    own = {name: getattr(startup, name) for name in _DIRECT} | _sliders(startup.budget)
    own |= {"slider_tokens": max(SLIDER_TOKENS, startup.budget.total), "selected": None, "previewing": False}
    model = connection.defaults(startup)
    for key, default in (own | {key: model[key] for key in connection.KEPT}).items():
        place.keep(key, default)
    _follow_address()
    state.started = True


def _follow_address() -> None:
    state, address = st.session_state, st.query_params
    state.user = _user(address.get("user"), DEFAULT_USER)
    state.collection = address.get("collection") or state.startup.collection
    name = _name(address.get("conversation")) or None
    if name != state.get("conversation", name):
        select(None)
    state.update(conversation=name, shown_turns=None)
    _follow_conversation()


def save() -> None:
    """Note where this tab is, for a reload."""
    state = st.session_state
    address = {
        "user": None if state.user == DEFAULT_USER else state.user,
        "collection": None if state.collection == state.startup.collection else state.collection,
        "conversation": state.conversation,
    }
    place.save(state.startup.home, address, connection.plain_addresses())


def apply_budget(budget: Budget) -> None:
    """Move the sliders. Call it from a widget's callback, which runs before they are drawn."""
    state = st.session_state
    state.update(_sliders(budget), slider_tokens=max(state.slider_tokens, budget.total), previewing=True)


def budget() -> Budget:
    """Return the budget that the sliders show."""
    state = st.session_state
    return Budget(
        state.total,
        shares={zone: state[f"share_{zone}"] for zone in ZONES},
        caps={zone: cap for zone in ZONES if (cap := state[f"cap_{zone}"]) is not None},
        relevance_floor=state.relevance_floor,
        answer_reserve=state.answer_reserve,
    )


def settings() -> Settings:
    """Return the environment's settings with this tab's changes."""
    state = st.session_state
    startup: Settings = state.startup
    collection = state.collection or latest_collection(Database(startup.home), besides=library.DEMO)
    own = {name: state[name] for name in _DIRECT} | {"budget": budget(), "collection": collection}
    return startup.model_copy(update=own | connection.changes(startup))


def assistant() -> Assistant:
    """Return an assistant with this tab's settings."""
    return Assistant(settings())


def user() -> str:
    """Return whose conversations and memory are shown."""
    name: str = st.session_state.user
    return name


def in_demo() -> bool:
    """Whether the open conversation is the guided demo."""
    return bool(st.session_state.conversation == DEMO)


def owner() -> str:
    """Return the user under whom the open conversation is stored."""
    return DEMO if in_demo() else user()


def switch_user(name: str) -> None:
    """Show another user's conversations and memory."""
    if (name := _user(name, user())) != user():
        st.session_state.user = name
        open_conversation(None)


def switch_collection(name: str | None) -> None:
    """Answer from another collection, in a new conversation; None means the user's latest, or else the demo."""
    if name != st.session_state.collection:
        st.session_state.collection = name
        open_conversation(None)


def open_conversation(name: str | None) -> None:
    """Show a stored conversation with its collection, or with None an empty one."""
    st.session_state.update(conversation=name, shown_turns=None)
    select(None)
    _follow_conversation()


def begin_conversation(name: str | None = None) -> None:
    """Open a new conversation, which stays with the collection that is now in use."""
    collection = Library(settings()).collection().name
    open_conversation(name or uuid.uuid4().hex[:12])
    stay_with(collection)


def stay_with(collection: str | None) -> None:
    """Keep to this collection. Until then, a tab leaves the demo as soon as the user has documents of their own."""
    st.session_state.collection = collection


def select(position: int | None) -> None:
    """Inspect a turn, or with None the newest, as it was sent."""
    st.session_state.update(selected=position, previewing=False)


def _follow_conversation() -> None:
    if name := st.session_state.conversation:
        collections = Library(settings())
        scope = load_scope(collections.database, owner(), name)
        if scope and scope.collection in collections.names():
            st.session_state.collection = scope.collection


def _sliders(budget: Budget) -> dict[str, Any]:
    return (
        {"total": budget.total, "relevance_floor": budget.relevance_floor, "answer_reserve": budget.answer_reserve}
        | {f"share_{zone}": budget.shares[zone] for zone in ZONES}
        | {f"cap_{zone}": budget.caps.get(zone) for zone in ZONES}
    )


def _user(typed: str | None, otherwise: str) -> str:
    if _name(typed) == DEMO:
        notify(f"The name “{DEMO}” is kept for the demo, which erases that user on each run. Choose another.")
        return otherwise
    return _name(typed) or DEFAULT_USER


def _name(typed: str | None) -> str:
    return (typed or "").strip()[:MAX_NAME_CHARS]
