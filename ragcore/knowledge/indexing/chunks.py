"""The unit that is embedded, indexed and retrieved."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from ragcore.budget.candidates import Link
from ragcore.models.local.bert import Vectors
from ragcore.store.documents import NewChunk


@dataclass(frozen=True, kw_only=True)
class Span:
    """A sentence, list item, table row, question with its answer or block of code, as a slice of its chunk's text."""

    start: int
    end: int
    # Positions in the chunk of spans that this one makes no sense without.
    needs: tuple[int, ...] = ()
    own_line: bool = False
    # One whole block, with its fences.
    code: bool = False
    links: tuple[Link, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Consecutive text under one heading."""

    text: str
    # The document's title, then the headings above the text.
    headings: tuple[str, ...]
    page: int | None
    spans: tuple[Span, ...]
    # The document's year, date or version, if it has one.
    edition: str = ""

    @property
    def search_text(self) -> str:
        """What is embedded and indexed: the text under its edition and heading path."""
        path = " > ".join(self.headings)
        return f"{path}\n{self.text}" if self.edition in path else f"{self.edition} {path}\n{self.text}"


@dataclass(frozen=True, kw_only=True)
class StoredChunk(Chunk):
    """A chunk in a collection, with its document's path and its place in that document."""

    id: int
    source: str
    position: int


_FLOAT = "<f4"


def encode_chunk(chunk: Chunk, vector: bytes) -> NewChunk:
    """Prepare a chunk for writing."""
    return NewChunk(
        text=chunk.text,
        search_text=chunk.search_text,
        headings=json.dumps(chunk.headings),
        page=chunk.page,
        spans=json.dumps([astuple(span) for span in chunk.spans]),
        vector=vector,
    )


def decode_chunk(row: sqlite3.Row) -> StoredChunk:
    """Rebuild a chunk from its row."""
    return StoredChunk(
        id=row["id"],
        source=row["source"],
        position=row["position"],
        text=row["text"],
        headings=tuple(json.loads(row["headings"])),
        page=row["page"],
        spans=tuple(_span(*fields) for fields in json.loads(row["spans"])),
        edition=row["edition"],
    )


def _span(
    start: int, end: int, needs: list[int], own_line: bool, code: bool = False, links: Sequence[list[str]] = ()
) -> Span:
    """Rebuild a span; the first readers stored only four fields."""
    linked = tuple(Link(text=text, url=url) for text, url in links)
    return Span(start=start, end=end, needs=tuple(needs), own_line=own_line, code=code, links=linked)


def encode_vectors(vectors: Vectors) -> list[bytes]:
    """Return the bytes of each row."""
    return [row.tobytes() for row in vectors.astype(_FLOAT, copy=False)]


def decode_vectors(blobs: Sequence[bytes]) -> Vectors:
    """Stack stored vectors into a matrix; an empty blob gives a row of zeros."""
    width = max(map(len, blobs), default=0)
    flat = np.frombuffer(b"".join(blob.ljust(width, b"\0") for blob in blobs), _FLOAT)
    return flat.reshape(len(blobs), width // flat.itemsize).astype(np.float32)
