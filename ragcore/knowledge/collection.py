"""A set of documents that is searched as one."""

import hashlib
import random
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from textwrap import shorten
from typing import Any

from filelock import FileLock

from ragcore.errors import InvalidInputError, StoreError
from ragcore.knowledge.filters import Where, as_metadata, check
from ragcore.knowledge.indexing.catalogue import Selection, open_catalogue
from ragcore.knowledge.indexing.chunks import StoredChunk, decode_chunk, decode_vectors
from ragcore.knowledge.indexing.files import Incoming, find_files, source_name, vanished
from ragcore.knowledge.indexing.ingest import Ingested, Options, ingest, is_same_file, preview_ingest, reembed
from ragcore.knowledge.indexing.vectors import VectorIndex, open_index
from ragcore.knowledge.profile import Profile
from ragcore.knowledge.readers.blocks import Fields
from ragcore.models.embedding import EMBEDDER_NAMES, Embedder, load_embedder
from ragcore.models.local.bert import Vectors
from ragcore.models.local.minilm import VARIANTS
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings
from ragcore.store import keywords
from ragcore.store.documents import READER_VERSION, Document, DocumentStore
from ragcore.text.languages import ENGLISH

_SUMMARY_DOCUMENTS = 100
_SUMMARY_CHARACTERS = 240


class Collection:
    """Documents with their indexes and profile; `Library` opens one."""

    # The filter of a view that `filtered` made.
    where: Where | None = None

    def __init__(
        self, settings: Settings, store: DocumentStore, *, embedder: Embedder | None, bundle: Path | None
    ) -> None:
        self.name = store.name
        self._settings = settings
        self._store = store
        self._embedder = embedder
        self._bundle = bundle

    @property
    def embedder(self) -> Embedder:
        """The embedder that built the collection, or else the selected one; loaded on first use."""
        return load_embedder(self._settings, self.embedded_with) if self.awaits_rebuild else self._selected_embedder

    @property
    def awaits_rebuild(self) -> bool:
        """Whether it keeps a local embedder although another is selected. Gemini is never used unless selected."""
        names = {self.embedded_with, EMBEDDER_NAMES[self._settings.embedder]}
        return not self._embedder and len(names) == 2 and names <= {variant.name for variant in VARIANTS.values()}

    @property
    def embedded_with(self) -> str | None:
        """The name of the embedder that made the stored vectors, if there are any."""
        state = self._store.state()
        return state.embedder if state.size else None

    @property
    def version(self) -> str:
        """A short hash of the documents' names and bytes."""
        return f"{self._store.state().checksum:012x}"

    @property
    def size(self) -> int:
        """The number of chunks."""
        return self._store.state().size

    @property
    def ready(self) -> bool:
        """Whether `prepare` has nothing slow to do."""
        state = self._store.state()
        return self._is_seeded and (not state.size or self._index.current(state))

    def prepare(self, progress: Progress | None = None) -> None:
        """Make the collection searchable: ingest the demo if it is new or changed, and catch the index up."""
        self._seed(progress or ignore_progress)
        if self.embedded_with:
            self._store.state().require(self.embedder.name)
        self._sync(progress or ignore_progress)

    def ingest(
        self,
        paths: Iterable[str | Path],
        progress: Progress | None = None,
        *,
        sync: bool = False,
        metadata: Mapping[str, Any] | None = None,
        fields: Fields | None = None,
    ) -> Iterator[Ingested]:
        """Add or replace files and folders, yielding each result once it is stored; `sync` removes what is missing."""
        paths = [paths] if isinstance(paths, str | Path) else list(paths)
        self._seed(progress or ignore_progress)
        files = find_files(paths, home=self._settings.home)
        yield from self._ingest(files, progress or ignore_progress, _build_options(metadata, fields))
        if gone := self.missing(paths) if sync else []:
            self._store.delete(gone)
            yield from (Ingested(source=file, status="removed") for file in gone)
        self._sync(progress or ignore_progress)

    def preview_ingest(
        self,
        paths: Iterable[str | Path],
        *,
        metadata: Mapping[str, Any] | None = None,
        fields: Fields | None = None,
    ) -> list[Ingested]:
        """Return the results of `ingest` that would have `removed_articles` or `conflicts`. Nothing is stored."""
        files = find_files([paths] if isinstance(paths, str | Path) else paths, home=self._settings.home)
        return preview_ingest(self._store, files, _build_options(metadata, fields))

    def missing(self, folders: Sequence[str | Path]) -> list[str]:
        """List the files that were read from these folders and are no longer there."""
        origins = {found.file: found.origin for found in self.documents()}
        return [file for file, origin in origins.items() if origin and vanished(origin, folders)]

    def add(
        self, name: str, data: bytes, *, metadata: Mapping[str, Any] | None = None, fields: Fields | None = None
    ) -> Ingested:
        """Add or replace one file, given its name and bytes. If `name` is an article's source, replace only that."""
        [result] = self.add_all([(name, data)], replaces=True, metadata=metadata, fields=fields)
        return result

    def add_all(
        self,
        files: Iterable[tuple[str, bytes]],
        progress: Progress | None = None,
        *,
        replaces: bool = False,
        metadata: Mapping[str, Any] | None = None,
        fields: Fields | None = None,
        keep_own_metadata: bool = False,
    ) -> Iterator[Ingested]:
        """Add uploads. One whose name is taken gets a number, unless it `replaces` the file or article of that name.

        With `keep_own_metadata`, the values in front matter and records win over given and remembered metadata.
        """
        self._seed(progress or ignore_progress)
        options = _build_options(metadata, fields, keep_own_metadata=keep_own_metadata)
        yield from self._ingest(_wrap_uploads(files, replaces), progress or ignore_progress, options)
        self._sync(progress or ignore_progress)

    def preview_add_all(
        self,
        files: Iterable[tuple[str, bytes]],
        *,
        replaces: bool = False,
        metadata: Mapping[str, Any] | None = None,
        fields: Fields | None = None,
    ) -> list[Ingested]:
        """Return the results of `add_all` that would have `removed_articles` or `conflicts`. Nothing is stored."""
        return preview_ingest(self._store, _wrap_uploads(files, replaces), _build_options(metadata, fields))

    def would_replace(self, name: str, data: bytes) -> bool:
        """Tell whether a file of this name is stored, with other contents."""
        return not is_same_file(self._store.in_file(source_name(name)), hashlib.sha256(data).hexdigest())

    def restore_metadata(self, source: str) -> list[str]:
        """Give a document, or all the articles of a file, the own values that given metadata overrides.

        Returns:
            The sources of the documents that changed.

        Raises:
            InvalidInputError: There is no such document, or its own values were not recorded.
        """
        documents = self._store.find_all(source_name(source))
        if not documents:
            raise self._unknown(source)
        if any(document.overridden_metadata is None for document in documents):
            raise InvalidInputError(
                f'"{source}" was stored by an earlier version, which did not record its own metadata. '
                "Ingest its file again, and then restore the metadata."
            )
        restored_documents = self._store.restore_metadata(source_name(source))
        self._sync(ignore_progress)
        return [document.source for document in restored_documents]

    def delete(self, source: str) -> None:
        """Remove a document, or all the records of a file."""
        if not self._store.delete([source_name(source)]):
            raise self._unknown(source)
        if self._store.state().size:
            self._sync(ignore_progress)
        else:
            self._index.erase()

    def filtered(self, where: Where | None) -> Collection:
        """Return a view in which only the documents whose metadata matches can be listed, read or found."""
        return self if where is None else _Filtered(self, where)

    def shows(self, source: str) -> bool:
        """Tell whether a document is there, and is not filtered out."""
        return self._store.find(source) is not None

    def metadata_fields(self) -> dict[str, list[str]]:
        """Return each field that a filter can name, with the values that it has in the whole collection."""
        return open_catalogue(self._store).fields

    def rebuild(self, progress: Progress | None = None) -> None:
        """Switch to the selected embedder and build the vector index afresh; resumes if interrupted."""
        reembed(self._store, self._selected_embedder, progress or ignore_progress)
        self._index.erase()
        self.prepare(progress)

    def documents(self) -> list[Document]:
        """List the documents by source."""
        return self._store.documents()

    def document(self, source: str) -> list[StoredChunk]:
        """Return a document's chunks, in order."""
        if not (rows := self._store.chunks_of(source_name(source))) or not self.shows(source_name(source)):
            raise self._unknown(source)
        return [decode_chunk(row) for row in rows]

    def summary(self) -> list[str]:
        """Describe up to 100 documents, each in a short line of its title and top headings."""
        sources = self._sources()
        count = min(len(sources), _SUMMARY_DOCUMENTS)
        outlines = self._store.outlines([sources[n * len(sources) // count] for n in range(count)])
        lines = (f"{title}: {'; '.join(outline)}" if outline else title for title, outline in outlines)
        return list(dict.fromkeys(shorten(line, _SUMMARY_CHARACTERS, placeholder="…") for line in lines))

    def sample(self, n: int, seed: int = 0) -> list[StoredChunk]:
        """Draw up to n chunks; the same documents and seed give the same draw."""
        ids = self._chunk_ids()
        return self.chunks(random.Random(seed).sample(ids, max(0, min(n, len(ids)))))

    def profile(self) -> Profile:
        """Return the collection's rules, suggestions and examples."""
        if saved := self._store.profile():
            return Profile.from_json(saved)
        return Profile.from_folder(self._bundle) if self._bundle else Profile()

    def save_profile(self, profile: Profile) -> None:
        """Check and replace the profile."""
        self._store.save_profile(Profile.from_json(profile.to_json()).to_json())

    def nearest(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """Return the ids and cosines of the k chunks closest to a vector, best first."""
        state = self._store.state()
        if not state.size or k < 1:
            return []
        state.require(self.embedder.name)
        return open_index(self._settings, state).nearest(self._store, vector, min(k, state.size))

    def matching(self, terms: Sequence[str], k: int, language: str = ENGLISH) -> list[tuple[int, float]]:
        """Return the ids and BM25 scores of the k best chunks with any of the terms, best first."""
        return keywords.matching(self._store.database, self._store.state(), terms, k, language)

    def frequencies(self, terms: Sequence[str], language: str = ENGLISH) -> dict[str, int]:
        """Count the chunks that hold each term."""
        return keywords.frequencies(self._store.database, self._store.state(), terms, language)

    def chunks(self, ids: Sequence[int]) -> list[StoredChunk]:
        """Return chunks in the order asked for, leaving out any that have been deleted."""
        return [decode_chunk(row) for row in self._store.chunks(ids)]

    def vectors(self, ids: Sequence[int]) -> Vectors:
        """Return one row for each id; that of a deleted chunk is zero."""
        blobs = self._store.vectors(ids, self.embedded_with or "")
        return decode_vectors([blobs.get(chunk, b"") for chunk in ids])

    @cached_property
    def _selected_embedder(self) -> Embedder:
        return self._embedder or load_embedder(self._settings)

    @property
    def _index(self) -> VectorIndex:
        return open_index(self._settings, self._store.state())

    def _sync(self, progress: Progress) -> None:
        state = self._store.state()
        if state.size and not self._index.current(state):
            self._index.sync(self._store, progress)

    def _sources(self) -> list[str]:
        return self._store.sources()

    def _chunk_ids(self) -> list[int]:
        return self._store.chunk_ids()

    def _ingest(self, files: Sequence[Incoming], progress: Progress, options: Options) -> Iterator[Ingested]:
        with self._store.database.batch_deletions():  # replacing a file deletes what it no longer says
            yield from ingest(self._store, self.embedder, files, options, self.profile().language, progress)

    @property
    def _is_seeded(self) -> bool:
        return not self._bundle or self._store.state().seeded == _bundle_mark(self._bundle)

    def _seed(self, progress: Progress) -> None:
        if not self._bundle or self._is_seeded:
            return
        # Whoever waited for the lock finds the files unchanged, as does a run after an interrupted one.
        with FileLock(self._settings.home / "demo.lock"):
            found = find_files([self._bundle / "documents"], home=self._settings.home)
            # They are known by name alone, since each installation keeps them somewhere else.
            files = [replace(file, origin=None, replaces=True) for file in found]
            for result in self._ingest(files, progress, Options()):
                if result.reason:
                    raise StoreError(f"The demo's {result.source} was refused: {result.reason} Reinstall ragcore.")
            self._store.mark_seeded(_bundle_mark(self._bundle))

    def _unknown(self, source: str) -> InvalidInputError:
        return InvalidInputError(
            f'The collection "{self.name}" has no document "{source}". '
            "See the Documents page or `ragcore documents list`."
        )


class _Filtered(Collection):
    """The documents of a collection that match a filter, now and as the collection changes."""

    def __init__(self, whole: Collection, where: Where) -> None:
        super().__init__(whole._settings, whole._store, embedder=whole._embedder, bundle=whole._bundle)
        open_catalogue(self._store).require(check(where))
        self.where = where if whole.where is None else {"$and": [whole.where, where]}
        self._filter = check(self.where)

    @property
    def version(self) -> str:
        return hashlib.sha256(ascii((super().version, self._filter)).encode()).hexdigest()[:12]

    @property
    def size(self) -> int:
        return len(self._selection.ids)

    def shows(self, source: str) -> bool:
        return source in self._selection.sources

    def documents(self) -> list[Document]:
        # Listing comes first, so that a document which is replaced meanwhile is judged as it now is.
        documents, shown = super().documents(), self._selection.sources
        return [document for document in documents if document.source in shown]

    def nearest(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        catalogue = open_catalogue(self._store)
        catalogue.state.require(self.embedder.name)
        return catalogue.nearest(catalogue.select(self._filter), vector, max(0, k))

    def matching(self, terms: Sequence[str], k: int, language: str = ENGLISH) -> list[tuple[int, float]]:
        return keywords.matching(self._store.database, self._store.state(), terms, k, language, self._selection.among)

    def frequencies(self, terms: Sequence[str], language: str = ENGLISH) -> dict[str, int]:
        return keywords.frequencies(self._store.database, self._store.state(), terms, language, self._selection.among)

    def chunks(self, ids: Sequence[int]) -> list[StoredChunk]:
        among = self._selection.among
        return super().chunks([chunk for chunk in ids if chunk in among])

    @property
    def _selection(self) -> Selection:
        return open_catalogue(self._store).select(self._filter)

    def _sources(self) -> list[str]:
        return sorted(self._selection.sources)

    def _chunk_ids(self) -> list[int]:
        return list(self._selection.ids.tolist())


def _build_options(
    metadata: Mapping[str, Any] | None, fields: Fields | None, *, keep_own_metadata: bool = False
) -> Options:
    checked_metadata = None if metadata is None else as_metadata(metadata)
    return Options(metadata=checked_metadata, fields=fields, keep_own_metadata=keep_own_metadata)


def _wrap_uploads(files: Iterable[tuple[str, bytes]], replaces: bool) -> list[Incoming]:
    return [Incoming(name=source_name(name), load=partial(bytes, data), replaces=replaces) for name, data in files]


@cache
def _bundle_mark(bundle: Path) -> int:
    """A number that changes with the bundled documents and with the readers."""
    files = sorted((bundle / "documents").rglob("*.*"))
    return zlib.crc32(b"".join(map(Path.read_bytes, files)), READER_VERSION)
