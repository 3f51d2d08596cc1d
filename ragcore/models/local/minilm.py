"""The local embedders, which are all quantised MiniLM networks."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ragcore.models.downloads import EMBEDDERS
from ragcore.models.local.bert import Bert, Vectors, map_in_parallel

DIMENSIONS = 384


@dataclass(frozen=True)
class Variant:
    """The configuration of one local embedder."""

    name: str
    # The input limit, excluding special tokens.
    max_tokens: int = 510
    multilingual: bool = False
    # The prefixes that it was trained with.
    query_prefix: str = ""
    passage_prefix: str = ""


# By the value of the `embedder` setting.
VARIANTS = {
    "minilm": Variant("all-MiniLM-L6-v2", max_tokens=254),
    "multilingual": Variant("paraphrase-multilingual-MiniLM-L12-v2", multilingual=True),
    "e5": Variant("e5-small-v2", query_prefix="query: ", passage_prefix="passage: "),
}


class MiniLM:
    """Mean-pooled sentence vectors; a text's vector does not depend on the other texts in its batch."""

    def __init__(self, choice: str = "minilm") -> None:
        self._variant = VARIANTS[choice]
        self.name = self._variant.name
        self.multilingual = self._variant.multilingual
        self._bert = Bert(*EMBEDDERS[choice].fetch())

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return one unit vector for each text, truncated to the model's input limit."""
        prefix = self._variant.query_prefix if query else self._variant.passage_prefix
        vectors = map_in_parallel(lambda text: self._embed_text(prefix + text), texts)
        return np.array(vectors, dtype=np.float32).reshape(-1, DIMENSIONS)

    def _embed_text(self, text: str) -> Vectors:
        mean: Vectors = self._bert.run_inference(self._bert.tokenize(text)[: self._variant.max_tokens]).mean(axis=0)
        return mean / np.linalg.norm(mean)


_load_cached_minilm = cache(MiniLM)
# One lock per embedder, so that one download does not block another.
_load_locks = {choice: threading.Lock() for choice in VARIANTS}


def load_minilm(choice: str = "minilm") -> MiniLM:
    """Return the process's shared instance of a local embedder, downloading it on first use."""
    with _load_locks[choice]:
        return _load_cached_minilm(choice)
