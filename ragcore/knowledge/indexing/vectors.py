"""The vector index: a copy in Chroma of the embeddings in SQLite, caught up before each use.

All use of an index holds its file lock, since embedded Chroma is not safe between processes. A stamp
beside it names the generation of the collection that it holds. The stamp is removed while Chroma is
written, so an index without one may be half written and is built again.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from uuid import uuid4

from ragcore.errors import StoreError
from ragcore.knowledge.indexing.chroma import Chroma, ChromaError
from ragcore.knowledge.indexing.chunks import decode_vectors
from ragcore.models.local.bert import Vectors
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings
from ragcore.store import vector_files
from ragcore.store.documents import CollectionRow, DocumentStore

_BATCH = 1000
# Each open client keeps its vectors in memory, with a dozen file handles and some threads.
_OPEN_CLIENTS = 4
# New vectors that take the places of many deleted ones can end up where no search reaches them,
# so an index is built afresh once its deletions pass this share of its size.
_DELETED_SHARE = 0.05


@dataclass(frozen=True, kw_only=True)
class _Stamp:
    embedder: str | None
    generation: int
    checksum: int
    deleted: int
    # Differs for each write, so that a process can tell whether its open client has seen it.
    write: str


class VectorIndex:
    """One collection's vectors in Chroma; `open_index` shares it within a process."""

    def __init__(self, chroma: Chroma) -> None:
        self._chroma = chroma
        self._stamp_path = chroma.folder / "stamp.json"
        self._threads = threading.Lock()
        self._loaded: _Stamp | None = None

    def current(self, state: CollectionRow) -> bool:
        """Tell, without opening Chroma, whether the index holds this state of the collection."""
        stamp = self._stamp()
        return stamp is not None and stamp.generation == state.generation

    def sync(self, store: DocumentStore, progress: Progress) -> None:
        """Bring the index level with SQLite."""
        self._use(store, lambda: None, progress)

    def nearest(self, store: DocumentStore, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """Return the ids of the closest chunks, with their cosines."""
        return self._use(store, lambda: self._chroma.query(vector, k), ignore_progress)

    def erase(self) -> None:
        """Remove the index."""
        with self._locked():
            self._erase()

    def release(self) -> None:
        """Close the client, unless it is in use; the next use opens it again."""
        if self._loaded and self._threads.acquire(blocking=False):
            try:
                self._loaded = None
                self._chroma.close()
            finally:
                self._threads.release()

    def _use[T](self, store: DocumentStore, action: Callable[[], T], progress: Progress) -> T:
        with self._locked():
            with suppress(ChromaError):
                self._catch_up(store, progress)
                return action()
            # Whatever Chroma has lost, SQLite still has.
            self._erase()
            self._catch_up(store, progress)
            return action()

    def _catch_up(self, store: DocumentStore, progress: Progress) -> None:
        state, stamp = store.state(), self._stamp()
        if (
            stamp is None
            or stamp.embedder != state.embedder
            # The database was restored from a backup, so ids may have been given out twice.
            or stamp.generation > state.generation
        ):
            self._erase()
        elif stamp != self._loaded:
            self._chroma.close()
            if stamp.checksum != self._chroma.checksum():
                self._erase()
        elif stamp.generation == state.generation:
            return
        if not self.current(state) or self._chroma.count() != state.size:
            self._write(store, state, progress)
        # Merely opening a small index writes its graph again.
        vector_files.zero_unused_capacity(self._chroma.folder)
        self._loaded = self._stamp()

    def _write(self, store: DocumentStore, state: CollectionRow, progress: Progress) -> None:
        # An id is never reused, so comparing ids finds every difference.
        held, wanted = self._chroma.ids(), set(store.chunk_ids())
        stale, missing = sorted(held - wanted), sorted(wanted - held)
        deleted = len(stale) + (stamp.deleted if (stamp := self._stamp()) else 0)
        self._stamp_path.unlink(missing_ok=True)
        if deleted > _DELETED_SHARE * len(wanted):
            self._erase()
            stale, missing, deleted = [], sorted(wanted), 0
        for start in range(0, len(stale), _BATCH):
            self._chroma.delete(stale[start : start + _BATCH])
        for start in range(0, len(missing), _BATCH):
            try:
                progress(start, len(missing), "Indexing vectors")
            except BaseException:
                # A page stops work by raising here. The index is sound, only behind.
                self._seal(state, generation=0, deleted=deleted)
                raise
            if blobs := store.vectors(missing[start : start + _BATCH], state.embedder or ""):
                self._chroma.add(blobs, decode_vectors(list(blobs.values())))
        self._seal(state, generation=state.generation, deleted=deleted)
        if missing:
            progress(len(missing), len(missing), "Indexing vectors")

    def _seal(self, state: CollectionRow, *, generation: int, deleted: int) -> None:
        vector_files.zero_unused_capacity(self._chroma.folder)
        self._loaded = _Stamp(
            embedder=state.embedder,
            generation=generation,
            checksum=self._chroma.checksum(),
            deleted=deleted,
            write=uuid4().hex,
        )
        self._stamp_path.parent.mkdir(exist_ok=True)
        self._stamp_path.write_text(json.dumps(asdict(self._loaded)))

    def _erase(self) -> None:
        self._loaded = None
        self._chroma.erase()

    def _stamp(self) -> _Stamp | None:
        with suppress(OSError, ValueError, TypeError):
            return _Stamp(**json.loads(self._stamp_path.read_bytes()))
        return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        folder = self._chroma.folder
        try:
            with self._threads, vector_files.get_lock(folder).acquire(poll_interval=0.002):
                yield
        except OSError as error:
            raise StoreError(
                f"The vector index in {folder} cannot be written ({error.strerror}). The documents are "
                "safe. Check that the disk has free space and the folder is writable."
            ) from error


# In order of last use.
_indexes: dict[Path, VectorIndex] = {}
_registering = threading.Lock()


def open_index(settings: Settings, state: CollectionRow) -> VectorIndex:
    """Return this process's one handle on a collection's index."""
    home, url = settings.home.resolve(), settings.chroma_url
    folder = vector_files.get_directory(home) / (f"{state.epoch}-server-{_digest(url)}" if url else state.epoch)
    # Neither part is enough alone: one path may be a home on two machines, and a home may be copied.
    name = f"ragcore-{_digest(str(home))}-{state.epoch}"
    with _registering:
        index = _indexes.pop(folder, None) or VectorIndex(
            Chroma(
                folder=folder,
                url=url,
                name=name,
                token=settings.chroma_token,
                timeout_seconds=settings.chroma_timeout_seconds,
            )
        )
        _indexes[folder] = index
        for idle in list(_indexes.values())[:-_OPEN_CLIENTS]:
            idle.release()
    return index


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
