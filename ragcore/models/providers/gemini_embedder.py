"""Embeddings from Google's Gemini API."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from google.genai import types

from ragcore.errors import ModelError
from ragcore.models.chat import Wait
from ragcore.models.local.bert import Vectors
from ragcore.models.providers.endpoint import get_gemini_endpoint
from ragcore.models.providers.gemini import use_client
from ragcore.models.providers.retries import stream_with_retries
from ragcore.settings import Settings

MODEL = "gemini-embedding-2"
DIMENSIONS = 768
BATCH_SIZE = 100
# Embedding a large file can take several days of a free key's quota.
_CACHE_TTL_SECONDS = 14 * 24 * 3600
_LOCAL_REMEDY = "embed on this machine (RAGCORE_EMBEDDER=minilm, then rebuild)"


class GeminiEmbedder:
    """Embeds texts in batches. Each text counts as a request against the quota, so its vector is cached on arrival."""

    name = f"{MODEL}@{DIMENSIONS}"
    multilingual = True

    def __init__(self, settings: Settings) -> None:
        self._endpoint = replace(
            get_gemini_endpoint(settings, MODEL),
            model_remedy="Set RAGCORE_EMBEDDER=minilm and rebuild.",
            quota_remedy=f"{_LOCAL_REMEDY}. The texts embedded so far are kept, and will not be sent again",
            rate_remedy=f"Try again, which resumes from here, or {_LOCAL_REMEDY}.",
        )
        self._cache_directory = settings.home / "gemini-vectors"
        _delete_expired_vectors(self._cache_directory)

    def embed(
        self, texts: Sequence[str], *, query: bool = False, on_wait: Callable[[Wait], None] = lambda wait: None
    ) -> Vectors:
        """Return one unit vector for each text, calling `on_wait` before each delay."""
        # This model reads its task from a prefix, where the earlier one had a parameter.
        prefix = "task: search result | query: " if query else "title: none | text: "
        texts = [prefix + text for text in texts]
        rows = {text: row for text in texts if (row := self._load_vector(text)) is not None}
        uncached_texts = [text for text in dict.fromkeys(texts) if text not in rows]
        # Vertex AI takes one text a request.
        batch_size = 1 if self._endpoint.vertex else BATCH_SIZE
        for batch in (
            uncached_texts[start : start + batch_size] for start in range(0, len(uncached_texts), batch_size)
        ):
            for event in stream_with_retries(self._endpoint, partial(self._request_vectors, batch)):
                if isinstance(event, Wait):
                    on_wait(event)
                    continue
                for text, row in zip(batch, event, strict=True):
                    rows[text] = row
                    self._save_vector(text, row)
        vectors = np.array([rows[text] for text in texts], dtype=np.float32).reshape(-1, DIMENSIONS)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors

    def _get_cache_path(self, text: str) -> Path:
        return self._cache_directory / hashlib.sha256(f"{self.name} {text}".encode(errors="replace")).hexdigest()

    def _load_vector(self, text: str) -> Vectors | None:
        with suppress(OSError, ValueError):  # missing or truncated
            return np.fromfile(self._get_cache_path(text), np.float32).reshape(DIMENSIONS)
        return None

    def _save_vector(self, text: str, vector: Vectors) -> None:
        with suppress(OSError):  # the cache is optional
            self._cache_directory.mkdir(parents=True, exist_ok=True)
            vector.tofile(self._get_cache_path(text))

    def _request_vectors(self, texts: list[str]) -> Iterator[Vectors]:
        with use_client(self._endpoint) as client:
            response = client.models.embed_content(
                model=MODEL,
                # Plain strings would be merged into one input.
                contents=[types.Content(parts=[types.Part(text=text)]) for text in texts],
                config=types.EmbedContentConfig(output_dimensionality=DIMENSIONS),
            )
        # Any prefix of these vectors is also an embedding, in case a server ignores `output_dimensionality`.
        rows = [(embedding.values or [])[:DIMENSIONS] for embedding in response.embeddings or []]
        if [len(row) for row in rows] != [DIMENSIONS] * len(texts):
            raise ModelError(
                f"{MODEL} did not return one vector of {DIMENSIONS} numbers for each of {len(texts)} texts. "
                "Try again, or set RAGCORE_EMBEDDER=minilm."
            )
        yield np.array(rows, dtype=np.float32)


@cache
def _delete_expired_vectors(directory: Path) -> None:
    for path in directory.glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _CACHE_TTL_SECONDS:
                path.unlink()
