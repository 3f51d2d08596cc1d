"""The open collection's name and condition, and making or deleting a collection."""

from functools import partial

import streamlit as st

from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.indexing.files import source_name
from ragcore.knowledge.library import DEFAULT, DEMO, Library, collection_title
from ragcore.knowledge.search.survey import survey
from ragcore.text.languages import LANGUAGE_NAMES
from ragcore.ui import editor, filtering, jobs, notices, readiness, session
from ragcore.ui.documents import profile
from ragcore.ui.text import literal, message
from ragcore.ui.widgets import reporting_errors


def draw(library: Library, collection: Collection) -> None:
    """Draw the title with its buttons, then whatever the collection's owner should know."""
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.title(literal(collection_title(collection.name)), anchor=False)
        if st.button("New collection", icon=":material/add:"):
            _create(library)
        if st.button("Restore the demo" if collection.name == DEMO else "Delete collection", key="delete_collection"):
            _confirm_deletion(library, collection)
    # One slot, so that the tabs below keep their place in the page.
    with st.container():
        if not jobs.running(readiness.job_key(collection.name)):
            readiness.get_ready(collection)
        _condition(collection)


@st.dialog("New collection")
def _create(library: Library) -> None:
    with st.form("new_collection", border=False):
        name = source_name(st.text_input("Name", placeholder="Product manuals"))
        if not st.form_submit_button("Create", type="primary"):
            return
    with reporting_errors():
        taken = {label.casefold() for own in (DEFAULT, *library.names()) for label in (own, collection_title(own))}
        if " ".join(name.split()).casefold() in taken:
            raise InvalidInputError(f"The name “{name}” is in use. Choose another.")
        session.switch_collection(library.create(" ".join(name.split())).name)
        notices.notify(f"Created “{name}”.")
        st.rerun()


def _confirm_deletion(library: Library, collection: Collection) -> None:
    name, action = collection_title(collection.name), partial(_delete, library, collection.name)
    if collection.name == DEMO:
        detail = "Your changes to its documents, rules and cases are lost."
        notices.confirm(f"Restore “{name}”?", detail, verb="Restore", action=action, done=f"Restored “{name}”.")
    else:
        detail = f"Its {counted(len(collection.documents()), 'document')}, rules and cases are deleted for good."
        notices.confirm(f"Delete “{name}”?", detail, action=action, done=f"Deleted “{name}”.")


def _delete(library: Library, name: str) -> None:
    jobs.abandon(readiness.job_key(name))
    library.delete(name)
    filtering.clear_tab_filter(name)
    for key in (profile.editor_key(name), f"cases_{name}"):
        editor.discard(key)
    session.switch_collection(DEMO if name == DEMO else None)


def _condition(collection: Collection) -> None:
    documents = collection.documents()
    if not documents:
        return
    found = survey(collection)
    st.caption(
        f"{counted(len(documents), 'document')} in {counted(collection.size, 'chunk')}, "
        f"in {LANGUAGE_NAMES[found.language]}. "
        "Switch collections in the sidebar."
    )
    if found.warning:
        st.info(message(found.warning), icon=":material/translate:")
    if outdated := sum(document.outdated for document in documents):
        st.info(
            f"{counted(outdated, 'document')} stored by an older reader. Add the files again to read their "
            "metadata, records and tables better.",
            icon=":material/update:",
        )
    if collection.awaits_rebuild and not jobs.running(readiness.job_key(collection.name)):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(literal(f"This collection keeps the embeddings that built it ({collection.embedded_with})."))
            readiness.offer_rebuild(collection)
