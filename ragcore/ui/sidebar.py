"""The controls that every page shares."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import streamlit as st

from ragcore.agent.inputs import DEFAULT_USER
from ragcore.budget.limits import DEFAULT_SHARES, ZONES
from ragcore.knowledge.library import Library, collection_title
from ragcore.models.providers import get_provider_capabilities
from ragcore.store.users import users
from ragcore.ui import connection, filtering, session
from ragcore.ui.notices import notify
from ragcore.ui.pickers import pick, slide
from ragcore.ui.widgets import kept, number

_SHARE_HELP = {
    "system": "Rules, persona, tool schemas and few-shot examples. It always gets at least its fixed part.",
    "retrieval": "Sentences from the documents.",
    "memory": "Facts about the user.",
    "history": "The newest turns, recalled messages and tool exchanges.",
}


def draw() -> None:
    """Draw the sidebar."""
    with st.sidebar, st.container(gap="xsmall"):
        _budget()
        library = Library(session.settings())
        collection_picker(library, key="sidebar_collection")
        filtering.draw(Library(session.settings()).collection())
        user_picker(library, key="sidebar_user")
        st.space("xsmall")
        for key, label, icon, contents in (
            ("model", "Model and key", "smart_toy", _model),
            ("features", "Features", "toggle_on", _features),
            ("advanced", "Advanced settings", "tune", _advanced),
        ):
            # A closed section draws nothing, which speeds up the first page and every slider move.
            section = st.expander(label, icon=f":material/{icon}:", key=f"{key}_open", on_change="rerun")
            if section.open:
                with section:
                    contents()


def collection_picker(library: Library, *, key: str) -> None:
    """Choose the documents that questions are answered from."""
    names = library.names()
    if st.session_state.collection not in (None, *names):  # deleted, perhaps in another tab
        notify(f"There is no collection “{collection_title(st.session_state.collection)}” any more.")
        st.session_state.collection = None
        library = Library(session.settings())
    options = {name: collection_title(name) for name in names}
    pick("Collection", options, library.collection().name, session.switch_collection, key=key)


def user_picker(library: Library, *, key: str) -> None:
    """Choose or name the user."""
    names = {DEFAULT_USER, session.user(), *users(library.database)} - {session.DEMO}
    pick(
        "User",
        {name: name for name in sorted(names)},
        session.user(),
        session.switch_user,
        key=key,
        accept_new_options=True,
        help="Each user has their own conversations and memory. Type a name to add one.",
    )


def rebalance(shares: dict[str, int], moved: str) -> dict[str, int]:
    """Keep one share and scale the others, in proportion, so that they sum to 100."""
    others = [zone for zone in shares if zone != moved]
    weights = shares if any(shares[zone] for zone in others) else DEFAULT_SHARES
    balanced, room, weight = {moved: shares[moved]}, 100 - shares[moved], sum(weights[zone] for zone in others)
    for zone in others:
        balanced[zone] = round(room * weights[zone] / weight) if weight else 0
        room, weight = room - balanced[zone], weight - weights[zone]
    return balanced


def _moved() -> None:
    st.session_state.previewing = True


def _share_moved(moved: str, share: int) -> None:
    """Scale the others from where they stood when this one began to move, so that moving it back restores them."""
    state = st.session_state
    shares = _shares()
    last, start, result = state.get("share_move", (None, shares, shares))
    if last != moved or result != shares:
        start = shares
    result = rebalance(start | {moved: share}, moved)
    state.share_move = (moved, start, result)
    _set_shares(result)


def _shares() -> dict[str, int]:
    return {zone: st.session_state[f"share_{zone}"] for zone in ZONES}


def _set_shares(shares: Mapping[Any, int]) -> None:
    st.session_state.update({f"share_{zone}": share for zone, share in shares.items()}, previewing=True)


def _range_changed() -> None:
    st.session_state.update(total=min(st.session_state.total, st.session_state.slider_tokens), previewing=True)


def _budget() -> None:
    st.slider(
        "**Token budget**",
        min(100, st.session_state.total),
        st.session_state.slider_tokens,
        step=10,
        **kept("total"),
        on_change=_moved,
        help="The cap on each whole request. The four shares below divide it under pressure; unused room is lent.",
    )
    for zone in ZONES:
        slide(
            f"{zone.title()} share",
            st.session_state[f"share_{zone}"],
            partial(_share_moved, zone),
            key=f"share_{zone}",
            min_value=0,
            max_value=100,
            format="%d%%",
            help=_SHARE_HELP[zone],
        )
    usual = st.session_state.startup.budget.shares
    with st.container():
        if _shares() != usual:
            st.button("Reset the shares", icon=":material/undo:", type="tertiary", on_click=_set_shares, args=(usual,))


def _model() -> None:
    connection.draw(session.settings())


def _features() -> None:
    st.toggle("Memory", **kept("memory"), help="Remember facts that the user states, across conversations.")
    st.toggle("Recall", **kept("recall"), help="Bring back older messages that bear on the question, word for word.")
    st.toggle(
        "Stable prefix",
        **kept("stable_prefix"),
        help="Move the start of history in occasional large steps, so that a provider's prompt cache keeps working.",
    )
    st.toggle(
        "Running summary",
        **kept("summary"),
        disabled=not get_provider_capabilities(session.settings().provider).can_generate,
        help="Have the model summarise the turns that no longer fit. It needs a language model, and makes extra calls.",
    )
    st.toggle(
        "Senior support persona", **kept("persona"), help="Answer under Summary, Steps, Validation, Rollback, Notes."
    )
    st.toggle("Validator", **kept("validator"), help="Check each answer, and revise it once if it fails.")
    st.toggle("Calculator tool", **kept("tools"))
    st.slider(
        "Tool exchanges kept",
        1,
        max(10, st.session_state.keep_tool_calls),
        **kept("keep_tool_calls"),
        on_change=_moved,
    )
    st.slider("Few-shot examples", 0, max(8, st.session_state.few_shot_k), **kept("few_shot_k"))
    st.toggle("Rerank with the cross-encoder", **kept("rerank"))
    packing = {"sentences": "Best sentences", "chunks": "Whole chunks"}
    st.radio("Pack retrieval as", packing, format_func=packing.__getitem__, **kept("packing"))
    st.caption("Features apply from the next question.")


def _advanced() -> None:
    st.slider(
        "Relevance floor",
        0.0,
        1.0,
        step=0.01,
        **kept("relevance_floor"),
        on_change=_moved,
        help="Sentences that score lower are left out even when there is room, so easy questions stay cheap.",
    )
    for zone in ZONES:
        label = f"{zone.title()} cap (tokens)"
        st.number_input(label, 0, value=None, step=32, **kept(f"cap_{zone}"), placeholder="No cap", on_change=_moved)
    number(
        "Answer reserve (tokens)",
        "answer_reserve",
        st.session_state.startup.budget.answer_reserve,
        min_value=1,
        step=128,
        on_change=_moved,
        help="The model's output limit, on top of the budget. A thinking model spends part of it on thinking.",
    )
    number(
        "Budget slider's maximum",
        "slider_tokens",
        session.SLIDER_TOKENS,
        min_value=200,
        step=1000,
        on_change=_range_changed,
    )
    st.slider("Examples' minimum similarity", -1.0, 1.0, step=0.05, **kept("few_shot_min_similarity"))
    embedders = {
        "e5": "E5",
        "minilm": "MiniLM, which is faster",
        "multilingual": "Multilingual MiniLM",
        "gemini": "Gemini",
    }
    st.radio(
        "Embeddings",
        embedders,
        format_func=embedders.__getitem__,
        **kept("embedder"),
        help="All but Gemini run on this machine.",
    )
