"""Reading, chunking, embedding and storing documents, in batches."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePath
from typing import Any, Literal

from ragcore.errors import DocumentError
from ragcore.formatting import counted
from ragcore.knowledge.indexing import chunking
from ragcore.knowledge.indexing.chunks import Chunk, decode_chunk, encode_chunk, encode_vectors
from ragcore.knowledge.indexing.files import Incoming, is_gone
from ragcore.knowledge.indexing.metadata import (
    MetadataConflict,
    describe_conflicts,
    find_conflicts,
    format_list,
    list_overrides,
    merge_metadata,
)
from ragcore.knowledge.indexing.replacement import build_source, find_removed_articles, read_replacement
from ragcore.knowledge.readers import formats
from ragcore.knowledge.readers.blocks import Contents, Fields, Reading
from ragcore.models.embedding import Embedder, embed_documents
from ragcore.progress import Progress
from ragcore.store.documents import READER_VERSION, Document, DocumentStore, Metadata, NewDocument
from ragcore.text.languages import detect_language

# Small files are embedded and committed together until they make this many chunks.
BATCH_CHUNKS = 256
_OUTLINE_HEADINGS = 12


@dataclass(frozen=True, kw_only=True)
class Ingested:
    """What became of one file."""

    source: str
    status: Literal["added", "replaced", "unchanged", "refused", "removed"]
    chunks: int = 0
    reason: str | None = None
    # What the file holds that was not read.
    warnings: tuple[str, ...] = ()
    # Such as "a table of 12 rows".
    read_as: str = ""
    # The sources of the file's stored articles that this version lacks.
    removed_articles: tuple[str, ...] = ()
    conflicts: tuple[MetadataConflict, ...] = ()

    @property
    def has_overrides(self) -> bool:
        """Whether given metadata overrides a document's own value."""
        return any(conflict.is_overridden for conflict in self.conflicts)

    @property
    def notes(self) -> list[str]:
        """Sentences that describe `removed_articles` and `conflicts`."""
        notes = describe_conflicts(self.conflicts)
        if self.removed_articles:
            article_count = counted(len(self.removed_articles), "stored article")
            notes.insert(0, f"This version removes {article_count}: {format_list(self.removed_articles)}.")
        return notes

    @property
    def detail(self) -> str:
        """A few words to show beside the status."""
        if self.reason or self.status == "removed":
            return self.reason or "its file is gone"
        return counted(self.chunks, "chunk") + (f", read as {self.read_as}" if self.read_as else "")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a file is ingested with. Whatever is None stays as it was when the file was last ingested."""

    metadata: Metadata | None = None
    fields: Fields | None = None
    # Whether a document's own values win over `metadata`. It applies to one ingest, and is not stored.
    keep_own_metadata: bool = False

    @classmethod
    def from_json(cls, text: str) -> Options:
        """Read what `to_json` wrote."""
        saved = json.loads(text)
        fields = Fields(title=saved.get("title"), text=tuple(saved["text"]) if "text" in saved else None)
        return cls(metadata=saved.get("metadata"), fields=fields)

    def to_json(self) -> str:
        """Serialise the options that are set."""
        every = {"metadata": self.metadata or None, **vars(self.fields or Fields())}
        return json.dumps({name: value for name, value in every.items() if value is not None}, sort_keys=True)

    def over(self, earlier: Options) -> Options:
        """Fill in what is not set from earlier options."""
        return replace(earlier, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class _PreparedDocument:
    source: str
    reading: Reading
    conflicts: Sequence[MetadataConflict]
    chunks: Sequence[Chunk] = ()


@dataclass(frozen=True, kw_only=True)
class _Prepared:
    result: Ingested
    digest: str = ""
    size_bytes: int = 0
    origin: str | None = None
    options: Options = Options()
    # Empty when there is nothing to write.
    documents: Sequence[_PreparedDocument] = ()
    # The stored article to replace, if the rest of its file stays.
    article: Document | None = None

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for document in self.documents for chunk in document.chunks]


def ingest(
    store: DocumentStore,
    embedder: Embedder,
    files: Sequence[Incoming],
    options: Options,
    language: str,
    progress: Progress,
) -> Iterator[Ingested]:
    """Store files, yielding each result once it is committed. Without a language, each file's own is detected."""
    store.state().require(embedder.name)
    taken: set[str] = set()
    batch: list[_Prepared] = []
    waiting = done = 0

    def report(embedded: int, total: int, label: str) -> None:
        progress(done + len(batch) * embedded // total, len(files), f"{label}: {embedded:,} of {total:,}")

    for number, file in enumerate(files, start=1):
        progress(done, len(files), f"Reading {file.name}")
        prepared = _prepare(store, file, options, taken)
        if prepared.result.status == "unchanged" and prepared.origin:
            store.set_origin(prepared.result.source, prepared.origin)
        batch.append(_add_chunks(prepared, file.name, language))
        waiting += len(batch[-1].chunks)
        if not 0 < waiting < BATCH_CHUNKS or number == len(files):
            _commit(store, embedder, [prepared for prepared in batch if prepared.chunks], report)
            yield from (prepared.result for prepared in batch)
            batch, waiting, done = [], 0, number
    if files:
        progress(done, len(files), "Documents stored")


def preview_ingest(store: DocumentStore, files: Sequence[Incoming], options: Options) -> list[Ingested]:
    """Return the results that `ingest` would give with `notes`, without their chunk counts. Nothing is stored."""
    taken: set[str] = set()
    results = []
    for file in files:
        stored = store.find_all(file.name)
        is_stored = stored or (file.origin and store.file_from(file.origin))
        # No other file can have notes, and some take minutes to read.
        if (options.metadata or is_stored) and formats.may_have_metadata(stored[0].file if stored else file.name):
            results.append(_prepare(store, file, options, taken).result)
    return [result for result in results if result.notes]


def is_same_file(stored: Sequence[Document], checksum: str) -> bool:
    """Return whether all of a file's stored documents were read from the bytes with this SHA-256 checksum."""
    return all(document.digest.endswith(checksum) for document in stored)


def reembed(store: DocumentStore, embedder: Embedder, progress: Progress) -> None:
    """Embed every chunk beside its old vector, then switch over in one transaction."""
    # Another process may add chunks meanwhile, so go round until none is left.
    while not store.adopt(embedder.name):
        ids = store.unembedded(embedder.name)
        for start in range(0, len(ids), BATCH_CHUNKS):
            if chunks := [decode_chunk(row) for row in store.chunks(ids[start : start + BATCH_CHUNKS])]:
                vectors = _embed(embedder, [chunk.search_text for chunk in chunks], partial(progress, start, len(ids)))
                store.stage(dict(zip((chunk.id for chunk in chunks), vectors, strict=True)), embedder.name)


def _prepare(store: DocumentStore, file: Incoming, given: Options, taken: set[str]) -> _Prepared:
    """Read a file and work out what storing it changes, without writing to the store."""
    try:
        if file.replaces and (stored := store.find(file.name)) and stored.is_article:
            return _prepare_article(store, stored, file.load(), given)
        return _prepare_file(store, file, given, taken)
    except DocumentError as error:
        return _Prepared(result=Ingested(source=file.name, status="refused", reason=str(error)))


def _prepare_file(store: DocumentStore, file: Incoming, given: Options, taken: set[str]) -> _Prepared:
    data = file.load()
    checksum = hashlib.sha256(data).hexdigest()
    read = cache(partial(formats.read_file, file.name, data))
    source, old = _place(store, file, checksum, taken, lambda: _headings(read(given.fields), file.name))
    options = given.over(Options.from_json(old[0].options)) if old else given
    digest = _compute_digest(options, checksum)
    is_current = all(document.digest == digest and _has_current_metadata(document, given) for document in old)
    if old and is_current and _is_whole(old, lambda: read(options.fields)):
        taken.add(source)
        result = Ingested(
            source=source,
            status="unchanged",
            chunks=sum(document.chunks for document in old),
            warnings=old[0].warnings,
            read_as=old[0].read_as,
            conflicts=tuple(conflict for document in old for conflict in list_overrides(document)),
        )
        has_moved = file.origin and (old[0].origin is None or is_gone(old[0].origin))
        return _Prepared(result=result, origin=file.origin if has_moved else None)
    contents = read(options.fields)
    # A table has no metadata, but its rows may have a field that is given too.
    rows = formats.read_records(file.name, data) if options.metadata and contents.fields is None else []
    taken.add(source)
    old_by_source = {document.source: document for document in old}
    documents = []
    for key, reading in contents.documents.items():
        document_source = build_source(source, key)
        overridable = _get_overridable_values(old_by_source.get(document_source), given)
        conflicts = find_conflicts(document_source, [reading.metadata, *rows], options.metadata or {}, overridable)
        documents.append(_PreparedDocument(source=document_source, reading=reading, conflicts=conflicts))
    result = Ingested(
        source=source,
        status="replaced" if old else "added",
        warnings=contents.warnings,
        read_as=contents.read_as,
        # The same bytes, read by other fields, have the same records under other sources.
        removed_articles=() if is_same_file(old, checksum) else find_removed_articles(source, old, contents),
        conflicts=tuple(conflict for document in documents for conflict in document.conflicts),
    )
    return _Prepared(
        result=result, digest=digest, size_bytes=len(data), origin=file.origin, options=options, documents=documents
    )


def _prepare_article(store: DocumentStore, article: Document, data: bytes, given: Options) -> _Prepared:
    if given.metadata is not None or given.fields is not None:
        raise DocumentError(
            f'`metadata` and `fields` apply to all of "{article.file}", not to one article. '
            "Leave them out, and put the values in the record."
        )
    options = Options.from_json(article.options)
    reading = read_replacement(article, data, options.fields, store.in_file(article.file))
    overridable = _get_overridable_values(article, given)
    conflicts = find_conflicts(article.source, [reading.metadata], options.metadata or {}, overridable)
    return _Prepared(
        result=Ingested(source=article.source, status="replaced", conflicts=tuple(conflicts)),
        digest=_compute_digest(options, hashlib.sha256(data).hexdigest()),
        size_bytes=article.size_bytes,
        origin=article.origin,
        options=options,
        documents=[_PreparedDocument(source=article.source, reading=reading, conflicts=conflicts)],
        article=article,
    )


def _compute_digest(options: Options, checksum: str) -> str:
    """The digest differs for each reader version and each choice of options, so the same bytes are read again."""
    return f"{READER_VERSION}:{hashlib.sha256(options.to_json().encode()).hexdigest()[:12]}:{checksum}"


def _get_overridable_values(stored: Document | None, given: Options) -> Metadata | None:
    """Return the own values that may be overridden, or None for any.

    Metadata that is given now overrides any. Remembered metadata overrides only the values that it already did.
    """
    if given.keep_own_metadata:
        return {}
    if given.metadata is not None:
        return None
    return stored.overridden_metadata if stored else {}


def _has_current_metadata(stored: Document, given: Options) -> bool:
    """Return whether reading the same file again with `given` would leave the document's metadata as it is."""
    if stored.overridden_metadata is None:
        return False
    if given.keep_own_metadata:
        return not stored.overridden_metadata
    return all(stored.metadata.get(field) == value for field, value in (given.metadata or {}).items())


def _add_chunks(prepared: _Prepared, name: str, language: str) -> _Prepared:
    if not prepared.documents:
        return prepared
    name = prepared.article.file if prepared.article else name
    documents = [replace(item, chunks=chunks_of(item.reading, name, language)) for item in prepared.documents]
    chunk_count = sum(len(document.chunks) for document in documents)
    return replace(prepared, documents=documents, result=replace(prepared.result, chunks=chunk_count))


def chunks_of(reading: Reading, name: str, language: str = "") -> list[Chunk]:
    """Cut one document of the named file into chunks."""
    language = language or detect_language("\n".join(block.text for block in reading.blocks if block.kind != "code"))
    return chunking.chunk(reading.blocks, name=name, title=reading.title, edition=reading.edition, language=language)


def _headings(contents: Contents, name: str) -> Sequence[str]:
    return chunks_of(next(iter(contents.documents.values())), name)[0].headings


def _is_whole(stored: Sequence[Document], read: Callable[[], Contents]) -> bool:
    """Whether nothing of a file is missing. OCR may have been installed since, or one of its records deleted."""
    if not stored[0].warnings and stored[0].source == stored[0].file:
        return True
    return stored[0].warnings == read().warnings and len(stored) == len(read().documents)


def _place(
    store: DocumentStore, file: Incoming, checksum: str, taken: set[str], headings: Callable[[], Sequence[str]]
) -> tuple[str, list[Document]]:
    """Choose a file's source, and find the documents of its earlier version. Another file's are never those."""
    if file.origin and (own := store.file_from(file.origin)) and own not in taken:
        return own, store.in_file(own)
    for source in (name for name in file.names() if name not in taken):
        old = store.in_file(source)
        if not old and store.find(source):  # an article of another file has this source
            continue
        if is_same_file(old, checksum) or file.replaces or _succeeds(file, old[0], headings):
            return source, old
    raise DocumentError("Too many documents have this name. Rename the file.")


def _succeeds(file: Incoming, old: Document, headings: Callable[[], Sequence[str]]) -> bool:
    """Whether a file is a later version of the document that has its name."""
    if file.origin is None:
        # Only its owner can say that an upload is a new version, and not another file of the same name.
        return False
    if old.origin is None:
        # An upload, or a document of the first readers, which took the opening heading for the title.
        return old.title in headings()
    # Its folder was moved, and kept its name.
    depth = old.file.count("/") + 2
    return PurePath(old.origin).parts[-depth:] == PurePath(file.origin).parts[-depth:] and is_gone(old.origin)


def _commit(store: DocumentStore, embedder: Embedder, files: Sequence[_Prepared], progress: Progress) -> None:
    if not files:
        return
    vectors: dict[str, bytes] = {}
    for file in files:
        if file.result.status == "replaced":
            vectors |= _stored_vectors(store, file.result.source, embedder.name)
    wanted = {chunk.search_text for file in files for chunk in file.chunks}
    texts = sorted(wanted - vectors.keys())
    for start in range(0, len(texts), BATCH_CHUNKS):
        part = texts[start : start + BATCH_CHUNKS]
        vectors.update(zip(part, _embed(embedder, part, partial(progress, start, len(texts))), strict=True))
    if documents := [document for file in files if not file.article for document in _documents(file, vectors)]:
        store.put(documents, embedder.name)
    if articles := [document for file in files if file.article for document in _documents(file, vectors)]:
        store.put(articles, embedder.name, keep_siblings=True)


def _embed(embedder: Embedder, texts: Sequence[str], announce: Callable[[str], Any]) -> list[bytes]:
    announce("Embedding chunks")
    return encode_vectors(embed_documents(embedder, texts, announce))


def _stored_vectors(store: DocumentStore, source: str, embedder: str) -> dict[str, bytes]:
    rows = (row for document in store.find_all(source) for row in store.chunks_of(document.source))
    texts = {row["id"]: decode_chunk(row).search_text for row in rows}
    return {texts[chunk]: vector for chunk, vector in store.vectors(list(texts), embedder).items()}


def _documents(file: _Prepared, vectors: dict[str, bytes]) -> Iterator[NewDocument]:
    # An article keeps what describes its file, as its siblings do.
    file_description = file.article or file.result
    for document in file.documents:
        chunks = document.chunks
        outline = dict.fromkeys(heading for chunk in chunks for heading in chunk.headings[1:2])
        yield NewDocument(
            source=document.source,
            file=file.article.file if file.article else file.result.source,
            metadata=merge_metadata(document.reading.metadata, file.options.metadata or {}, document.conflicts),
            own_metadata=document.reading.metadata,
            overridden_metadata={item.field: item.own_value for item in document.conflicts if item.is_overridden},
            read_as=file_description.read_as,
            options=file.options.to_json(),
            digest=file.digest,
            origin=file.origin,
            title=chunks[0].headings[0],
            edition=chunks[0].edition,
            outline=list(outline)[:_OUTLINE_HEADINGS],
            warnings=file_description.warnings,
            size_bytes=file.size_bytes,
            chunks=[encode_chunk(chunk, vectors[chunk.search_text]) for chunk in chunks],
        )
