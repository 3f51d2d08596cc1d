"""Vectors of messages, facts and examples, always by the local embedder, which spends no quota."""

import hashlib
import json
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from ragcore.models.local.bert import Vectors
from ragcore.models.local.minilm import DIMENSIONS, load_minilm

PACKED_BYTES = 4 * DIMENSIONS
_MAX_CACHED_VECTORS = 20_000
# An LRU cache, keyed by each text's hash so that it holds no long texts.
_vector_cache: OrderedDict[int, Vectors] = OrderedDict()
_lock = threading.Lock()


def compute_similarities(question: str, texts: Sequence[str], *, cache: Path | None = None) -> list[float]:
    """Return each text's cosine similarity to `question`. `cache` is a directory for the texts' vectors."""
    if not texts:
        return []
    matrix = _embed_with_disk_cache(tuple(texts), cache) if cache else embed_texts(texts)
    return [float(cosine) for cosine in matrix @ embed_text(question)]


def embed_text(text: str) -> Vectors:
    """Return a text's vector."""
    vector: Vectors = embed_texts([text])[0]
    return vector


def embed_texts(texts: Iterable[str]) -> Vectors:
    """Return a row for each text, embedding only those that are not cached."""
    texts = list(texts)
    with _lock:
        rows = {text: _vector_cache[hash(text)] for text in texts if hash(text) in _vector_cache}
    if uncached_texts := [text for text in dict.fromkeys(texts) if text not in rows]:
        rows.update(
            (text, row.copy()) for text, row in zip(uncached_texts, load_minilm().embed(uncached_texts), strict=True)
        )
    with _lock:
        for text, row in rows.items():
            _vector_cache[hash(text)] = row
            _vector_cache.move_to_end(hash(text))
        while len(_vector_cache) > _MAX_CACHED_VECTORS:
            _vector_cache.popitem(last=False)
    return np.array([rows[text] for text in texts], dtype=np.float32).reshape(-1, DIMENSIONS)


def list_uncached_texts(texts: Iterable[str]) -> list[str]:
    """Return the distinct texts that `embed_texts` has not cached."""
    return [text for text in dict.fromkeys(texts) if hash(text) not in _vector_cache]


def pack_vectors(rows: Vectors) -> bytes:
    """Serialise vectors for the store."""
    return rows.astype("<f4").tobytes()


def unpack_vectors(packed: Iterable[bytes]) -> Vectors:
    """Return the rows of packed vectors as one matrix."""
    return np.frombuffer(b"".join(packed), dtype="<f4").reshape(-1, DIMENSIONS)


@lru_cache(maxsize=16)
def _embed_with_disk_cache(texts: tuple[str, ...], directory: Path) -> Vectors:
    embedder = load_minilm()
    path = directory / f"{hashlib.sha256(json.dumps([embedder.name, texts]).encode()).hexdigest()[:32]}.npy"
    with suppress(OSError, ValueError, EOFError):
        cached_matrix: Vectors = np.load(path)
        return cached_matrix
    matrix = embedder.embed(texts)
    with suppress(OSError):  # a cache that cannot be written only costs time
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path = directory / f"{uuid.uuid4().hex}.npy"
        np.save(temporary_path, matrix)
        temporary_path.replace(path)
    return matrix
