"""Collections, documents, chunks and embeddings in SQLite."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ragcore.errors import EmbedderMismatchError, InvalidInputError
from ragcore.store import turn_sources
from ragcore.store.database import Database
from ragcore.text.words import normalize_for_index

# Raise this when the readers or the chunker change what they make of a file.
READER_VERSION = 4

# A document's fields, each with its text or its list of texts.
Metadata = Mapping[str, str | list[str]]

_METADATA_COLUMNS = ("metadata", "own_metadata", "overridden_metadata")
_JOIN = "documents JOIN chunks ON chunks.document = documents.id"
_CHUNK = "chunks.id, source, position, text, headings, page, spans, edition"
_OF_COLLECTION = "collection = (SELECT id FROM collections WHERE name = ?)"
_LACKING = "NOT EXISTS (SELECT 1 FROM embeddings WHERE chunk = chunks.id AND embedder = ?)"


@dataclass(frozen=True, kw_only=True)
class Document:
    """A file in a collection, or one of the many records in a file."""

    source: str
    # The source of that file.
    file: str
    title: str
    chunks: int
    pages: int | None
    size_bytes: int
    # Seconds since the Unix epoch.
    updated: float
    # Its year, date or version, if it has one.
    edition: str = ""
    # What the file holds that was not read.
    warnings: tuple[str, ...] = ()
    # The file's absolute path, unless it was given as bytes.
    origin: str | None = None
    metadata: Metadata = field(default_factory=dict)
    # The metadata in its front matter or record, before given metadata was applied.
    own_metadata: Metadata = field(default_factory=dict)
    # The own value of each field that given metadata overrides. None if the version that stored it did not record them.
    overridden_metadata: Metadata | None = field(default_factory=dict)
    # How its file was read, and the options that the file was ingested with, as JSON.
    read_as: str = ""
    options: str = "{}"
    digest: str = ""
    reader: int = READER_VERSION

    @property
    def outdated(self) -> bool:
        """Whether an older reader stored it, so that the next ingest reads its file again."""
        return self.reader < READER_VERSION

    @property
    def is_article(self) -> bool:
        """Whether it is one of several records in its file."""
        return self.source != self.file


@dataclass(frozen=True, kw_only=True)
class NewChunk:
    """A chunk ready to be written, with its headings and spans as JSON."""

    text: str
    search_text: str
    headings: str
    page: int | None
    spans: str
    vector: bytes


@dataclass(frozen=True, kw_only=True)
class NewDocument:
    """A document ready to be written."""

    source: str
    file: str
    metadata: Metadata
    own_metadata: Metadata
    overridden_metadata: Metadata
    read_as: str
    options: str
    digest: str
    origin: str | None
    title: str
    edition: str
    outline: Sequence[str]
    warnings: Sequence[str]
    size_bytes: int
    chunks: Sequence[NewChunk]


@dataclass(frozen=True, kw_only=True)
class CollectionRow:
    """A collection's own row; the migration explains its columns."""

    id: int
    name: str
    # A mark of the bundled documents that went in, and of the readers that stored them.
    seeded: int
    embedder: str | None
    epoch: str
    generation: int
    size: int
    checksum: int

    @property
    def keywords(self) -> str:
        """The name of the collection's FTS5 table."""
        return f"keywords_{self.id}"

    def require(self, embedder: str) -> None:
        """Refuse an embedder whose vectors cannot be compared with those stored."""
        if self.size and embedder != self.embedder:
            raise EmbedderMismatchError(
                f'The collection "{self.name}" was embedded with {self.embedder}, but {embedder} is '
                "selected. Select that embedder again, or re-embed with `ragcore ingest --rebuild` or on "
                "the Documents page."
            )


def latest_collection(database: Database, *, besides: str) -> str | None:
    """Return the collection that last gained a document."""
    rows = database.query(
        """SELECT name FROM collections WHERE name != ? AND size > 0
           ORDER BY (SELECT max(id) FROM documents WHERE collection = collections.id) DESC LIMIT 1""",
        (besides,),
    )
    return rows[0]["name"] if rows else None


def collection_sizes(database: Database) -> dict[str, int]:
    """Return the number of chunks in each collection, by name."""
    return {row["name"]: row["size"] for row in database.query("SELECT name, size FROM collections")}


class DocumentStore:
    """The rows of one collection."""

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name

    def create(self) -> None:
        """Make the collection, unless it exists."""
        with self.database.transaction() as db:
            if db.execute("INSERT OR IGNORE INTO collections (name) VALUES (?)", [self.name]).rowcount:
                table = self.state().keywords
                db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, tokenize='porter unicode61')")

    def drop(self) -> None:
        """Remove the collection and everything that refers to it."""
        with self.database.erasing() as db:
            sources = self.sources()
            db.execute(f"DROP TABLE {self.state().keywords}")
            db.execute("DELETE FROM collections WHERE name = ?", [self.name])
            turn_sources.forget_documents(db, self.name, sources)

    def state(self) -> CollectionRow:
        """Read the collection's row."""
        return CollectionRow(**self._row(", ".join(field.name for field in fields(CollectionRow))))

    def profile(self) -> str | None:
        """Return the profile as JSON, if one was saved."""
        profile: str | None = self._row("profile")["profile"]
        return profile

    def save_profile(self, profile: str) -> None:
        """Replace the profile."""
        with self.database.transaction() as db:
            db.execute("UPDATE collections SET profile = ? WHERE id = ?", [profile, self.state().id])

    def mark_seeded(self, mark: int) -> None:
        """Record which bundled documents are in."""
        with self.database.transaction() as db:
            db.execute("UPDATE collections SET seeded = ? WHERE name = ?", [mark, self.name])

    def documents(self) -> list[Document]:
        """List the documents by source."""
        return self._documents("ORDER BY source")

    def sources(self) -> list[str]:
        """List the documents' sources, in order."""
        return [row[0] for row in self._select("source FROM documents", "ORDER BY source")]

    def outlines(self, sources: Sequence[str]) -> list[tuple[str, list[str]]]:
        """Return the titles and top headings of some documents."""
        among = "AND source IN (SELECT value FROM json_each(?)) ORDER BY source"
        rows = self._select("title, outline FROM documents", among, json.dumps(list(sources)))
        return [(title, json.loads(outline)) for title, outline in rows]

    def catalogue(self) -> list[sqlite3.Row]:
        """Return each document's source, its metadata as JSON, and its chunks' ids between commas."""
        return self._select(
            f"source, metadata, group_concat(chunks.id) FROM {_JOIN}", "GROUP BY source ORDER BY source"
        )

    def find(self, source: str) -> Document | None:
        """Return the document with this source."""
        return next(iter(self._documents("AND source = ?", source)), None)

    def in_file(self, file: str) -> list[Document]:
        """Return the documents that a file holds, in its order."""
        return self._documents("AND file = ? ORDER BY id", file)

    def find_all(self, source: str) -> list[Document]:
        """Return all the documents of the file with this source, or else the one article with it."""
        return self.in_file(source) or self._documents("AND source = ?", source)

    def file_from(self, origin: str) -> str | None:
        """Return the source of the file that was read from this path."""
        return next((row[0] for row in self._select("file FROM documents", "AND origin = ? LIMIT 1", origin)), None)

    def set_origin(self, file: str, origin: str) -> None:
        """Record where a file now is."""
        with self.database.transaction() as db:
            sql = f"UPDATE documents SET origin = ? WHERE {_OF_COLLECTION} AND file = ?"
            db.execute(sql, [origin, self.name, file])

    def chunk_ids(self) -> list[int]:
        """List every chunk's id, in document order."""
        return [row[0] for row in self._select(f"chunks.id FROM {_JOIN}", "ORDER BY source, position")]

    def chunks_of(self, source: str) -> list[sqlite3.Row]:
        """Return a document's chunks, in order."""
        return self._select(f"{_CHUNK} FROM {_JOIN}", "AND source = ? ORDER BY position", source)

    def chunks(self, ids: Sequence[int]) -> list[sqlite3.Row]:
        """Return the chunks that still exist, in the order asked for."""
        # CROSS JOIN keeps SQLite from walking the collection in place of the few ids.
        return self.database.query(
            f"SELECT {_CHUNK} FROM json_each(?) AS ids CROSS JOIN chunks ON chunks.id = ids.value "
            f"CROSS JOIN documents ON documents.id = document WHERE {_OF_COLLECTION} ORDER BY ids.key",
            [json.dumps(list(map(int, ids))), self.name],
        )

    def vectors(self, ids: Sequence[int], embedder: str) -> dict[int, bytes]:
        """Return the vectors that an embedder made for the chunks that still exist."""
        rows = self.database.query(
            "SELECT chunk, vector FROM embeddings WHERE chunk IN (SELECT value FROM json_each(?)) AND embedder = ?",
            [json.dumps(list(map(int, ids))), embedder],
        )
        return {row["chunk"]: row["vector"] for row in rows}

    def put(self, documents: Sequence[NewDocument], embedder: str, *, keep_siblings: bool = False) -> None:
        """Atomically replace all that these documents' files held, or with `keep_siblings` only the same sources."""
        with self._change() as (db, state):
            state.require(embedder)
            db.execute("UPDATE collections SET embedder = ? WHERE id = ?", [embedder, state.id])
            replaced = [old for file in {new.file for new in documents} for old in self.in_file(file)]
            if keep_siblings:
                new_sources = {new.source for new in documents}
                replaced = [old for old in replaced if old.source in new_sources]
            self._remove(db, state, replaced)
            for document in documents:
                self._insert(db, state, document, embedder)
            if replaced:
                turn_sources.forget_documents(db, self.name, [old.source for old in replaced])

    def delete(self, sources: Sequence[str]) -> int:
        """Remove documents, or all that files hold, and count them."""
        with self.database.batch_deletions(), self._change() as (db, state):
            found = [old for name in sources for old in self.find_all(name)]
            self._remove(db, state, list({old.source: old for old in found}.values()))
            if sources := [old.source for old in found]:
                turn_sources.forget_documents(db, self.name, sources)
        return len(found)

    def restore_metadata(self, source: str) -> list[Document]:
        """Undo the metadata overrides of a file or an article, and return the changed documents as they were."""
        with self._change() as (db, state):
            documents = [document for document in self.find_all(source) if document.overridden_metadata]
            for document in documents:
                overridden = document.overridden_metadata or {}
                metadata = {name: value for name, value in document.metadata.items() if name not in overridden}
                db.execute(
                    "UPDATE documents SET metadata = ?, overridden_metadata = '{}' WHERE collection = ? AND source = ?",
                    [json.dumps({**document.own_metadata, **metadata}), state.id, document.source],
                )
                self._tally(db, document, 0)
                self._tally(db, replace(document, overridden_metadata={}), 0)
        return documents

    def unembedded(self, embedder: str) -> list[int]:
        """List the chunks that have no vector from an embedder."""
        return [row[0] for row in self._select(f"chunks.id FROM {_JOIN}", f"AND {_LACKING}", embedder)]

    def stage(self, vectors: Mapping[int, bytes], embedder: str) -> None:
        """Keep a new embedder's vectors beside those in use."""
        with self.database.transaction() as db:
            db.executemany(
                "INSERT OR REPLACE INTO embeddings SELECT id, ?, ? FROM chunks WHERE id = ?",
                [(embedder, vector, chunk) for chunk, vector in vectors.items()],
            )

    def adopt(self, embedder: str) -> bool:
        """Switch to an embedder's staged vectors, unless a chunk still lacks one."""
        with self._change() as (db, state):
            if self.unembedded(embedder):
                return False
            db.execute(
                f"DELETE FROM embeddings WHERE embedder != ? AND chunk IN "
                f"(SELECT chunks.id FROM {_JOIN} WHERE collection = ?)",
                [embedder, state.id],
            )
            db.execute("UPDATE collections SET embedder = ? WHERE id = ?", [embedder, state.id])
            return True

    def _row(self, columns: str) -> sqlite3.Row:
        rows = self.database.query(f"SELECT {columns} FROM collections WHERE name = ?", [self.name])
        if not rows:
            raise InvalidInputError(f'The collection "{self.name}" has been deleted. Choose another.')
        return rows[0]

    def _documents(self, rest: str, *parameters: Any) -> list[Document]:
        rows = self._select(f"{', '.join(field.name for field in fields(Document))} FROM documents", rest, *parameters)
        documents = []
        for row in rows:
            decoded = {column: json.loads(row[column]) for column in _METADATA_COLUMNS}
            documents.append(Document(**{**row, **decoded, "warnings": tuple(json.loads(row["warnings"]))}))
        return documents

    def _select(self, what: str, rest: str, *parameters: Any) -> list[sqlite3.Row]:
        return self.database.query(f"SELECT {what} WHERE {_OF_COLLECTION} {rest}", [self.name, *parameters])

    @contextmanager
    def _change(self) -> Iterator[tuple[sqlite3.Connection, CollectionRow]]:
        with self.database.transaction() as db:
            db.execute("UPDATE collections SET generation = generation + 1 WHERE name = ?", [self.name])
            yield db, self.state()

    def _insert(self, db: sqlite3.Connection, state: CollectionRow, document: NewDocument, embedder: str) -> None:
        size = len(document.chunks)
        pages = max((chunk.page for chunk in document.chunks if chunk.page), default=None)
        values = vars(document) | {
            "collection": state.id,
            "outline": json.dumps(document.outline),
            "warnings": json.dumps(document.warnings),
            **{column: json.dumps(getattr(document, column)) for column in _METADATA_COLUMNS},
            "chunks": size,
            "pages": pages,
            "reader": READER_VERSION,
            "updated": time.time(),
        }
        parent = db.execute(
            f"INSERT INTO documents ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})", [*values.values()]
        ).lastrowid
        for position, chunk in enumerate(document.chunks):
            row = db.execute(
                "INSERT INTO chunks (document, position, text, headings, page, spans) VALUES (?, ?, ?, ?, ?, ?)",
                [parent, position, chunk.text, chunk.headings, chunk.page, chunk.spans],
            ).lastrowid
            db.execute("INSERT INTO embeddings VALUES (?, ?, ?)", [row, embedder, chunk.vector])
            db.execute(
                f"INSERT INTO {state.keywords} (rowid, text) VALUES (?, ?)",
                [row, normalize_for_index(chunk.search_text)],
            )
        self._tally(db, document, size)

    def _remove(self, db: sqlite3.Connection, state: CollectionRow, documents: Sequence[Document]) -> None:
        for old in documents:
            db.execute(
                f"DELETE FROM {state.keywords} WHERE rowid IN (SELECT id FROM chunks WHERE document = "
                "(SELECT id FROM documents WHERE collection = ? AND source = ?))",
                [state.id, old.source],
            )
            db.execute("DELETE FROM documents WHERE collection = ? AND source = ?", [state.id, old.source])
            self._tally(db, old, -old.chunks)
        if documents:
            # FTS5 only notes a deletion, and keeps the words until it merges its index.
            db.execute(f"INSERT INTO {state.keywords} ({state.keywords}) VALUES ('optimize')")

    def _tally(self, db: sqlite3.Connection, document: Document | NewDocument, chunks: int) -> None:
        # Overrides change what a filter matches, so they must change the version that filtered views are cached by.
        overrides = json.dumps(document.overridden_metadata) if document.overridden_metadata else ""
        mark = int.from_bytes(hashlib.sha256(f"{document.digest}{document.source}{overrides}".encode()).digest()[:6])
        db.execute(
            "UPDATE collections SET size = size + ?, checksum = ? WHERE name = ?",
            [chunks, self.state().checksum ^ mark, self.name],
        )
