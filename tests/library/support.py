"""A cheap embedder, and a way to run the library in another process."""

import hashlib
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from ragcore.knowledge.library import Library
from ragcore.settings import Settings


class WordEmbedder:
    """Sums a fixed random vector for each word, and records what it was asked to embed."""

    def __init__(self, name="words"):
        self.name = name
        self.texts = []
        self.calls = 0

    def embed(self, texts, *, query=False):
        self.texts += texts
        self.calls += 1
        rows = np.array([self._sum(text) for text in texts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def _sum(self, text):
        words = re.findall(r"\w+", text.lower())
        noise = b"".join(hashlib.sha384(f"{self.name} {word}".encode()).digest() for word in words)
        return np.frombuffer(noise, np.int8).reshape(-1, 48).sum(axis=0, dtype=np.float32)


def open_collection(name="default", *, embedder="words", **settings):
    return Library(Settings(**settings), embedder=WordEmbedder(embedder)).create(name)


def sections(name, count):
    """A Markdown document that makes exactly `count` chunks."""
    parts = (f"## Part {n}\n\nThe code is {name}x{n} or {name}y{n} or {name}z{n}.\n" for n in range(count))
    return f"# {name}\n\n{chr(10).join(parts)}".encode()


def write_folder(folder, *, files, chunks):
    folder.mkdir()
    for n in range(files):
        (folder / f"doc{n:03}.md").write_bytes(sections(f"doc{n:03}", chunks))
    return folder


def closest(collection, text, k=1):
    hits = collection.nearest(collection.embedder.embed([text])[0], k)
    return collection.chunks([chunk for chunk, _ in hits])


def assert_consistent(collection):
    """Documents, chunks, embeddings, keywords and the vector index all hold the same chunks."""
    chunks = [chunk for document in collection.documents() for chunk in collection.document(document.source)]
    ids = [chunk.id for chunk in chunks]
    assert len(ids) == collection.size == sum(document.chunks for document in collection.documents())
    assert {chunk for chunk, _ in collection.matching(["code"], len(ids) + 1)} == set(ids)
    assert np.allclose(collection.vectors(ids), collection.embedder.embed([c.search_text for c in chunks]))
    for chunk in chunks[:: len(chunks) // 20 + 1] + chunks[-1:]:
        assert closest(collection, chunk.search_text) == [chunk]
    assert collection.ready


def spawn(code):
    """Start Python on some code that can use this module's names."""
    script = f"import os, signal\nfrom tests.library.support import *\n{textwrap.dedent(code)}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2], **pipes)


def finish(process, *, status=0):
    out, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return out
