"""First-run work: downloading models, indexing, and loading what the first question needs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import streamlit as st

from ragcore.errors import DownloadError, EmbedderMismatchError, RagcoreError
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import collection_title
from ragcore.models.downloads import Download, list_missing_models
from ragcore.progress import Progress
from ragcore.ui import jobs, session
from ragcore.ui.text import message
from ragcore.ui.widgets import progress_bar, show_error

_WARM_UP_DELAY_SECONDS = 2


def get_ready(collection: Collection) -> bool:
    """Download missing models and index the collection, with progress; return whether it can be searched."""
    try:
        with progress_bar() as progress:
            preparation(collection)(progress)
    except EmbedderMismatchError as error:
        show_error(error)
        offer_rebuild(collection)
        return False
    except RagcoreError as error:
        show_error(error)
        return False
    for label, reason in _skipped().items():
        st.warning(message(f"Going on without the {label.lower()}. {reason}"))
    return True


def job_key(collection: str) -> str:
    """Name a collection's uploads and rebuilds, which the Documents page shows under it."""
    return f"documents_{collection}"


def offer_rebuild(collection: Collection) -> None:
    """Draw a button that starts embedding a collection again, and leads to its progress."""
    if not st.button("Rebuild with the selected embeddings", type="primary"):
        return
    if not jobs.running(key := job_key(collection.name)):  # a second click, or another tab's
        jobs.dismiss(key)
        jobs.start(key, f"Rebuilding {collection_title(collection.name)}", lambda job: collection.rebuild(job.progress))
    st.switch_page("pages/documents.py")


def preparation(collection: Collection) -> Callable[[Progress], None]:
    """Return the work of getting a collection ready, which a job can do too."""
    settings, skipped = session.settings(), _skipped()

    def prepare(progress: Progress) -> None:
        for download in list_missing_models(settings):
            try:
                if download.label not in skipped:
                    _fetch(download, progress)
            except DownloadError as error:
                if not download.optional:
                    raise
                skipped[download.label] = str(error)
        collection.prepare(progress)

    return prepare


def _skipped() -> dict[str, str]:
    """Return why optional downloads failed; they are not tried again until a reload."""
    skipped: dict[str, str] = st.session_state.setdefault("skipped_downloads", {})
    return skipped


def _fetch(download: Download, progress: Progress) -> None:
    def report(share: float) -> None:
        label = f"First run: downloading the {download.label.lower()} ({download.megabytes} MB)"
        progress(int(share * 100), 100, label)

    report(0)
    download.fetch(report)


@cache
def warm_up(embedder: str, rerank: bool) -> None:
    """Load what the first question needs while the user is still reading the page."""

    def load() -> None:
        import plotly.graph_objects as go

        import ragcore.agent.graph  # noqa: F401
        from ragcore.knowledge.indexing.chroma import load_chromadb
        from ragcore.models.local.minilm import VARIANTS, load_minilm
        from ragcore.models.local.reader import load_reader
        from ragcore.models.local.reranker import load_reranker

        load_chromadb()
        go.Figure(go.Pie())
        with suppress(RagcoreError):  # the question itself will report it
            load_minilm()
            if embedder in VARIANTS:
                load_minilm(embedder)
            if rerank:
                load_reranker()
                load_reader()

    # The wait leaves the processor to the browser while it draws the first page.
    timer = threading.Timer(_WARM_UP_DELAY_SECONDS, load)
    timer.daemon = True
    timer.start()
