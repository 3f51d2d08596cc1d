"""The list of a collection's documents, beside the one that is picked."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath

import streamlit as st

from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import values_of
from ragcore.knowledge.indexing.metadata import describe_overrides
from ragcore.knowledge.library import collection_title
from ragcore.knowledge.readers.formats import may_hold_records
from ragcore.store.documents import Document
from ragcore.ui import jobs, notices, place, reader, readiness
from ragcore.ui.documents import fields, uploads
from ragcore.ui.pickers import pick_row
from ragcore.ui.text import literal, message
from ragcore.ui.widgets import reporting_errors

_PAGE_CHUNKS = 50
_METADATA_COLUMNS = 2


def draw(collection: Collection) -> None:
    """List the documents, and show the one that is picked."""
    documents = {document.source: document for document in collection.documents()}
    if not documents:
        st.info("No documents yet. Drop files above, or run `ragcore ingest FOLDER` in a terminal.")
        return
    chosen = documents.get(place.keep("document", "")) or next(iter(documents.values()))
    grouping = _grouping_fields(collection, len(documents))
    table: dict[str, Sequence[object]] = {
        "Title": [document.title for document in documents.values()],
        **{
            # The space keeps a field apart from a column of the same name.
            f"{field} ": [", ".join(values_of(document.metadata.get(field, ""))) for document in documents.values()]
            for field in grouping
        },
        "File": list(documents),
        "Chunks": [document.chunks for document in documents.values()],
    }
    # There is room for only so many columns.
    if not grouping:
        table["Added"] = [f"{datetime.fromtimestamp(document.updated):%d %b}" for document in documents.values()]
    if any(marks := list(map(_mark, documents.values()))):
        table["Note"] = marks
    listing, viewer = st.columns(2, gap="medium")
    with listing:
        pick_row(
            table,
            list(documents),
            chosen.source,
            lambda source: st.session_state.update(document=source),
            key="documents_table",
            height=min(470, 35 * len(documents) + 36),
        )
    with viewer, reporting_errors():
        _view(collection, chosen)


def _grouping_fields(collection: Collection, documents: int) -> list[str]:
    """Return the fields that sort documents into a few groups, which are the ones worth a column."""
    counts = {field: len(values) for field, values in collection.metadata_fields().items() if field.lower() != "title"}
    fields = [field for field, count in counts.items() if count <= max(2, documents / 2)]
    return sorted(fields, key=lambda field: (counts[field] == 1, counts[field]))[:_METADATA_COLUMNS]


def _mark(document: Document) -> str:
    if document.overridden_metadata:
        return "Overridden"
    return "Older reader" if document.outdated else "Read in part" if document.warnings else ""


def _delete(collection: Collection, source: str) -> None:
    jobs.dismiss(readiness.job_key(collection.name))  # it may say that this file is ready to search
    collection.delete(source)


def _view(collection: Collection, document: Document) -> None:
    source = document.source
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="xsmall"):
        edition = "" if document.edition in document.title else f" :gray[{literal(document.edition)}]"
        st.markdown(f"**{literal(document.title)}**{edition}", width="stretch")
        if st.button("Replace"):
            _replace(collection, document)
        if st.button("Delete", key=f"delete_{collection.name}_{source}"):
            notices.confirm(
                f"Delete “{source}”?",
                f"Its {counted(document.chunks, 'chunk')} will leave {collection_title(collection.name)}.",
                action=partial(_delete, collection, source),
                done=f"Deleted “{source}”.",
            )
    if may_hold_records(document.file):
        with st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="xsmall"):
            st.caption(literal(f"{document.file} was read as {document.read_as or 'a whole'}."), width="stretch")
            if st.button("Choose the fields", type="tertiary", icon=":material/tune:"):
                fields.choose(collection, document)
            if document.is_article and st.button(
                "Delete all", key=f"delete_{collection.name}_{document.file}", type="tertiary"
            ):
                notices.confirm(
                    f"Delete every article of “{document.file}”?",
                    f"They will leave {collection_title(collection.name)}.",
                    action=partial(_delete, collection, document.file),
                    done=f"Deleted “{document.file}”.",
                )
    if document.metadata:
        st.html(fields.metadata_html(document.metadata))
    if document.overridden_metadata:
        _offer_metadata_restore(collection, document)
    for warning in document.warnings:
        st.warning(message(warning), icon=":material/warning:")
    chunks, start = collection.document(source), 0
    if len(chunks) > _PAGE_CHUNKS:
        start = st.slider("From chunk", 1, len(chunks), key=f"from_{collection.name}_{source}_{len(chunks)}") - 1
    st.container(height=420).html(reader.chunks_html(chunks[start : start + _PAGE_CHUNKS]))


def _offer_metadata_restore(collection: Collection, document: Document) -> None:
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="xsmall"):
        st.caption(f":orange[:material/warning:] {literal(describe_overrides(document))}", width="stretch")
        key = f"restore_{collection.name}_{document.source}"
        if st.button("Restore own values", key=key, type="tertiary", icon=":material/undo:"):
            notices.confirm(
                f"Restore the own metadata of everything in “{document.file}”?",
                "Each overridden field goes back to the value in its front matter or record.",
                verb="Restore",
                action=partial(_restore_metadata, collection, document.file),
                done=f"Restored the own metadata of “{document.file}”.",
            )


def _restore_metadata(collection: Collection, file: str) -> None:
    jobs.dismiss(readiness.job_key(collection.name))  # its results may report the override
    collection.restore_metadata(file)


@st.dialog("Replace a document")
def _replace(collection: Collection, document: Document) -> None:
    if document.is_article:
        st.caption(
            literal(
                f"Only this article changes. Choose a file with its record alone, or a new {document.file} that "
                "includes it. To replace every article, add the file on the page instead."
            )
        )
    file = st.file_uploader(
        literal(f"The new version of {document.source}"),
        type=PurePosixPath(document.file).suffix or None,
        max_upload_size=uploads.MAX_MEGABYTES,
        key=uploads.widget_key("replace"),
    )
    if file:
        uploads.replace_document(collection, document.source, file.getvalue())
        st.rerun()
