"""Previewing a file of records, and choosing the fields that it is read by."""

from contextlib import suppress
from functools import partial
from html import escape
from pathlib import Path, PurePosixPath

import streamlit as st

from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import values_of
from ragcore.knowledge.indexing.ingest import Options, chunks_of
from ragcore.knowledge.readers.articles import field_names
from ragcore.knowledge.readers.blocks import Contents, Fields
from ragcore.knowledge.readers.formats import read_file, read_records
from ragcore.store.documents import Document, Metadata
from ragcore.ui import reader
from ragcore.ui.documents import uploads
from ragcore.ui.text import literal
from ragcore.ui.widgets import reporting_errors

_PREVIEW_CHUNKS = 6
_FIELDS_OFFERED = 200


def metadata_html(metadata: Metadata) -> str:
    """Format metadata as a line of names and values."""
    pairs = (
        f'<span><span class="rc-muted">{escape(name)}</span> {escape(", ".join(values_of(value))[:120])}</span>'
        for name, value in metadata.items()
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:0 1rem;font-size:0.85rem">{"".join(pairs)}</div>'


@st.dialog("Choose the fields", width="large")
def choose(collection: Collection, document: Document) -> None:
    """Show how a document's file would be read by other fields, and read it so when told to."""
    name = document.file
    on_disk = _on_disk(document)
    data = on_disk or uploads.just_uploaded(collection, name) or _asked_for(name)
    if not data:
        return
    with reporting_errors():
        if not (names := field_names(read_records(name, data))[:_FIELDS_OFFERED]):
            st.info("This file has no records with named fields.")
            return
        current = read_file(name, data, Options.from_json(document.options).fields).fields or Fields(text=())
        names = list(dict.fromkeys([*names, *(current.text or ()), *filter(None, [current.title])]))
        left, right = st.columns(2)
        titles = ["", *names]
        title = left.selectbox("Title", titles, titles.index(current.title or ""), lambda name: name or "None")
        text = right.multiselect("Text", names, current.text, placeholder="None: read it as a table")
        chosen = Fields(title=title, text=tuple(text))
        _preview(name, read_file(name, data, chosen))
        if collection.would_replace(name, data):
            st.warning("This file differs from what is stored, and replaces all of it.", icon=":material/warning:")
        for preview in collection.preview_add_all([(name, data)], replaces=True, fields=chosen):
            st.warning(literal(" ".join(preview.notes)), icon=":material/warning:")
        if st.button("Read it this way", type="primary"):
            if on_disk and document.origin:
                uploads.start(collection, [(name, data)], partial(collection.ingest, [document.origin], fields=chosen))
            else:
                uploads.add(collection, [(name, data)], replaces=True, fields=chosen)
            st.rerun()


def _on_disk(document: Document) -> bytes | None:
    with suppress(OSError):
        return Path(document.origin).read_bytes() if document.origin else None
    return None


def _asked_for(name: str) -> bytes | None:
    file = st.file_uploader(
        literal(f"Uploaded files are not kept. Choose {name} again."),
        type=PurePosixPath(name).suffix,
        max_upload_size=uploads.MAX_MEGABYTES,
        key=uploads.widget_key("fields"),
    )
    return file.getvalue() if file else None


def _preview(name: str, contents: Contents) -> None:
    first = next(iter(contents.documents.values()))
    chunks = chunks_of(first, name)
    st.caption(literal(f"{name} would be read as {contents.read_as}. It begins:"))
    with st.container(height=320):
        st.markdown(f"**{literal(chunks[0].headings[0])}**")
        st.html(metadata_html(first.metadata))
        st.html(reader.chunks_html(chunks[:_PREVIEW_CHUNKS]))
