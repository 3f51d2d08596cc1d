"""Adding files in the background, and what became of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import streamlit as st

from ragcore.formatting import counted, table_html
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import as_metadata, parse_metadata
from ragcore.knowledge.indexing.ingest import Ingested
from ragcore.knowledge.indexing.metadata import describe_conflicts, format_list
from ragcore.knowledge.library import DEFAULT, DEMO, Library, collection_title
from ragcore.knowledge.readers.formats import may_hold_records
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES, MEGABYTE
from ragcore.progress import Progress
from ragcore.store.documents import Metadata
from ragcore.ui import jobs, readiness, session
from ragcore.ui.text import commands_as_code, literal
from ragcore.ui.widgets import reporting_errors

MAX_MEGABYTES = MAX_FILE_BYTES // MEGABYTE
_FORMATS = (
    "PDF, Word, PowerPoint, Excel, CSV, HTML, Markdown, MDX, reStructuredText, text, JSON, YAML, e-mail and source code"
)


@dataclass(frozen=True, kw_only=True)
class _PendingUpload:
    """Files that are not added until the user has confirmed what they replace or override."""

    collection: str
    files: Sequence[tuple[str, bytes]]
    metadata: Metadata | None
    # None until the user has chosen between replacing stored files of the same names and keeping both.
    replaces: bool | None
    # What adding the files would remove or override. Until that choice, it assumes that they replace.
    previews: Sequence[Ingested] = ()


def draw(library: Library, collection: Collection) -> None:
    """Take files as soon as they are dropped. Those dropped on the demo go to the user's own collection."""
    target, state = DEFAULT if collection.name == DEMO else collection.name, st.session_state
    key, metadata_key = widget_key("upload"), f"upload_metadata_{target}"

    def dropped() -> None:
        # Streamlit may report one upload twice; by then the key has moved on.
        if key != widget_key("upload") or not state[key]:
            return
        files, own = [(file.name, file.getvalue()) for file in state[key]], library.create(target)
        session.switch_collection(target)
        # The box's value may have arrived with the files, after the page was last drawn.
        with reporting_errors():
            metadata = _parse_metadata_box(state[metadata_key])
            state[metadata_key] = ""
            upload = _PendingUpload(collection=target, files=files, metadata=metadata, replaces=None)
            if any(own.would_replace(*file) for file in files):
                _request_confirmation(_add_previews(own, upload))
            else:
                _add_or_confirm_overrides(own, replace(upload, replaces=False))

    dropping, labelling = st.columns([3, 1], gap="medium")
    is_valid = False
    with labelling, reporting_errors():
        typed = st.text_input(
            "Metadata for the next files",
            placeholder="e.g. audience=public; year=2025",
            key=metadata_key,
            help="Optional, and for one upload only. The sidebar can filter by it. You are asked before it overrides "
            "a value in a file's front matter or records.",
        )
        _parse_metadata_box(typed)
        is_valid = True
    dropping.file_uploader(
        literal(f"Add files to {collection_title(target)}"),
        accept_multiple_files=True,
        max_upload_size=MAX_MEGABYTES,
        help=_FORMATS,
        key=key,
        disabled=not is_valid,
        on_change=dropped,
    )
    with st.container():
        if (upload := state.get("pending_upload")) and upload.collection == collection.name:
            if upload.replaces is None:
                _confirm_replacement(collection, upload)
            else:
                _confirm_overrides(collection, upload)
    queue = readiness.job_key(collection.name)
    ended = jobs.draw(queue)
    with st.container():
        for job in ended:
            _report(queue, job)


def widget_key(name: str) -> str:
    """Return a key that changes after each upload, which empties the uploader."""
    return f"{name}_{st.session_state.setdefault('uploads', 0)}"


def replace_document(collection: Collection, source: str, data: bytes) -> None:
    """Replace a file or one article, asking first if that removes articles or overrides their metadata."""
    upload = _PendingUpload(collection=collection.name, files=[(source, data)], metadata=None, replaces=None)
    upload = _add_previews(collection, upload)
    if any(preview.removed_articles for preview in upload.previews):
        _request_confirmation(upload)
    else:
        _add_or_confirm_overrides(collection, replace(upload, replaces=True))


def add(collection: Collection, files: Sequence[tuple[str, bytes]], **options: Any) -> None:
    """Start adding files with the options of `Collection.add_all`, in place of the results that are shown."""
    start(collection, files, partial(collection.add_all, files, **options))


def start(
    collection: Collection, files: Sequence[tuple[str, bytes]], ingest: Callable[[Progress], Iterable[Ingested]]
) -> None:
    """Run an ingest of these files as a job, whose result is the bytes of those that hold records."""
    prepare = readiness.preparation(collection)

    def work(job: jobs.Job) -> dict[str, bytes]:
        prepare(job.progress)
        for index, result in enumerate(ingest(job.progress)):
            job.output[index] = result
        stored = zip(job.output, files, strict=True)
        return {result.source: data for result, (name, data) in stored if may_hold_records(name) and not result.reason}

    st.session_state.uploads += 1
    jobs.dismiss(queue := readiness.job_key(collection.name))
    title = f"Adding {counted(len(files), 'file')} to {collection_title(collection.name)}"
    not_reached = [Ingested(source=name, status="refused", reason="Not reached. Add it again.") for name, _ in files]
    jobs.start(queue, title, work, not_reached)


def just_uploaded(collection: Collection, file: str) -> bytes | None:
    """Return the bytes of a file of records, for as long as its upload's results are shown."""
    results = (job.result for job in jobs.listed(readiness.job_key(collection.name)) if isinstance(job.result, dict))
    return next((uploaded[file] for uploaded in results if file in uploaded), None)


def _parse_metadata_box(text: str) -> Metadata | None:
    return as_metadata(parse_metadata([*filter(str.strip, text.split(";"))])) or None


def _add_or_confirm_overrides(collection: Collection, upload: _PendingUpload) -> None:
    upload = _add_previews(collection, upload)
    if any(preview.has_overrides for preview in upload.previews):
        _request_confirmation(upload)
    else:
        add(collection, upload.files, replaces=upload.replaces, metadata=upload.metadata)


def _add_previews(collection: Collection, upload: _PendingUpload) -> _PendingUpload:
    previews = collection.preview_add_all(upload.files, replaces=upload.replaces is not False, metadata=upload.metadata)
    return replace(upload, previews=previews)


def _request_confirmation(upload: _PendingUpload) -> None:
    st.session_state.uploads += 1
    st.session_state.pending_upload = upload


def _take_pending_upload(upload: _PendingUpload) -> bool:
    """Clear `upload` if it is still pending, and return whether it was. After a first click, it is not."""
    if st.session_state.get("pending_upload") is not upload:
        return False
    del st.session_state["pending_upload"]
    return True


def _cancel_pending_upload() -> None:
    st.session_state.pop("pending_upload", None)


def _confirm_replacement(collection: Collection, upload: _PendingUpload) -> None:
    def submit(replaces: bool) -> None:
        if _take_pending_upload(upload):
            _add_or_confirm_overrides(collection, replace(upload, replaces=replaces))

    names = format_list([f"“{name}”" for name, data in upload.files if collection.would_replace(name, data)])
    removed_sources = {source for preview in upload.previews for source in preview.removed_articles}
    with st.container(border=True):
        st.markdown(f"**{literal(f'This collection already has {names}, with other contents.')}**")
        if removed_sources:
            titles = [f"“{item.title}”" for item in collection.documents() if item.source in removed_sources]
            text = f"Replacing removes {counted(len(titles), 'article')} that the upload lacks: {format_list(titles)}."
            st.warning(literal(text), icon=":material/warning:")
        st.caption("Replacing deletes what is stored under that name, for good. Nothing has been added yet.")
        with st.container(horizontal=True):
            st.button("Keep both", type="primary", on_click=submit, args=(False,))
            st.button("Replace with the new", on_click=submit, args=(True,))
            st.button("Cancel", type="tertiary", on_click=_cancel_pending_upload)


def _confirm_overrides(collection: Collection, upload: _PendingUpload) -> None:
    def submit(keep_own_metadata: bool) -> None:
        if _take_pending_upload(upload):
            options = {"replaces": upload.replaces, "metadata": upload.metadata}
            add(collection, upload.files, keep_own_metadata=keep_own_metadata, **options)

    overrides = [conflict for preview in upload.previews for conflict in preview.conflicts if conflict.is_overridden]
    origin = "you typed" if upload.metadata else "an earlier upload was given"
    with st.container(border=True):
        st.markdown(f"**The metadata that {origin} differs from these documents' own.**")
        for sentence in describe_conflicts(overrides):
            st.warning(literal(sentence), icon=":material/warning:")
        st.caption("Overriding changes which filters match them. Nothing has been added yet.")
        with st.container(horizontal=True):
            st.button("Keep their own values", type="primary", on_click=submit, args=(True,))
            st.button("Override them", on_click=submit, args=(False,))
            st.button("Cancel", type="tertiary", on_click=_cancel_pending_upload)


def _report(queue: str, job: jobs.Job) -> None:
    results: list[Ingested] = job.output
    refused, partly = sum(bool(result.reason) for result in results), sum(bool(result.warnings) for result in results)
    counts = [f"{counted(len(results) - refused, 'file')} ready to search"]
    counts += [f"{partly} of them read only in part"] * bool(partly) + [f"{refused} not added"] * bool(refused)
    is_whole = not (refused or partly or job.error or job.stop.is_set())
    outcome = ", ".join(counts) if results else f"{job.title}: {'done' if is_whole else 'not finished'}"
    icon = ":material/check_circle:" if is_whole else ":material/warning:"
    with st.expander(literal(outcome), expanded=True, icon=icon):
        # What needs attention comes first.
        ordered = sorted(results, key=lambda result: (not result.reason, not result.warnings, not result.notes))
        rows = [(r.source, "Not added" if r.reason else r.status.title(), _detail(r)) for r in ordered]
        if rows:
            table = commands_as_code(table_html(("File", "Result", "Detail"), rows))
            st.container(height=220 if len(rows) > 6 else "content", border=False).html(table)
        with st.container(horizontal=True, vertical_alignment="center"):
            if refused < len(results):
                st.page_link("pages/chat.py", label="Ask about them", icon=":material/forum:")
            st.button("Dismiss", key=f"dismiss_{id(job)}", type="tertiary", on_click=jobs.dismiss, args=(queue, job))


def _detail(result: Ingested) -> str:
    sentences = [*result.warnings, *result.notes]
    return f"{result.detail}. {' '.join(sentences)}" if sentences else result.detail
