"""The filter on the documents that the chat answers from.

A stored conversation has its own. The tab remembers the last one that it showed for each collection, and a new
conversation starts with that.
"""

from collections.abc import Sequence

import streamlit as st

from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import Where, format_choices, parse_choices
from ragcore.knowledge.library import Library
from ragcore.store.conversation_scopes import load_scope, save_filter
from ragcore.ui import notices, place, session
from ragcore.ui.pickers import pick_many
from ragcore.ui.text import literal

# A field with more values, such as an id, is typed and not picked.
_LISTED_VALUES = 50


def load_choices() -> list[str]:
    """Return the filter in use, as the sidebar shows it. It is read from the store, so every tab sees a change."""
    library = Library(session.settings())
    collection_name, conversation = library.collection().name, _get_conversation()
    tab_filters = _get_tab_filters()
    if conversation and (scope := load_scope(library.database, session.user(), conversation)):
        if scope.filter_json is None:
            tab_filters.pop(collection_name, None)
        else:
            tab_filters[collection_name] = format_choices(scope.filter_json)
    return tab_filters.get(collection_name, [])


def save_choices(choices: Sequence[str]) -> None:
    """Make `choices` the filter of this tab and of the open conversation."""
    where = parse_choices(choices)
    library = Library(session.settings())
    _get_tab_filters()[library.collection().name] = list(choices)
    if conversation := _get_conversation():
        save_filter(library.database, session.user(), conversation, where)


def clear_tab_filter(collection_name: str | None = None) -> None:
    """Clear this tab's filter on one collection, or on all. Stored conversations keep theirs."""
    tab_filters = _get_tab_filters()
    if collection_name is None:
        tab_filters.clear()
    else:
        tab_filters.pop(collection_name, None)


def resolve_filter(collection: Collection, choices: Sequence[str]) -> Where | None:
    """Return the filter that `choices` stand for, or raise InvalidInputError if it cannot be applied."""
    try:
        return collection.filtered(parse_choices(choices)).where
    except InvalidInputError as error:
        raise InvalidInputError(
            f"The chat's filter cannot be applied, so no question is answered. {error} "
            "You can change or clear the filter under “Answer only from” in the sidebar."
        ) from error


def draw(collection: Collection) -> None:
    """Offer the collection's metadata to filter by, if it has any, and say how much that leaves."""
    choices, fields = load_choices(), collection.metadata_fields()
    if not fields and not choices:
        return
    few = sorted((field for field in fields if len(fields[field]) <= _LISTED_VALUES), key=lambda f: len(fields[f]))
    pick_many(
        "Answer only from",
        [f"{field} = {value}" for field in few for value in fields[field]],
        choices,
        _change_filter,
        key="filter",
        accept_new_options=True,
        placeholder="All documents",
        help='Pick values, or type FIELD=VALUE or a filter such as `{"year": {"$gte": 2024}}`. '
        "The conversation keeps its filter.",
    )
    if not choices:
        return
    try:
        document_count = len(collection.filtered(parse_choices(choices)).documents())
    except InvalidInputError as error:
        st.markdown(f":small[:red[:material/error: This filter cannot be applied.]] :small[{literal(str(error))}]")
    else:
        st.caption(f"The chat sees {counted(document_count, 'document')} of {len(collection.documents()):,}.")


def _change_filter(choices: list[str]) -> None:
    try:
        save_choices(choices)
    except InvalidInputError as error:
        notices.notify(str(error))


def _get_conversation() -> str | None:
    """Return the open conversation, unless it is the demo, whose script has no filter."""
    return None if session.in_demo() else st.session_state.conversation


def _get_tab_filters() -> dict[str, list[str]]:
    return place.keep("filters", {})
