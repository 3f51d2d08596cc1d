"""What one search has to work with: the chunks, and the models that can read their language."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.knowledge.search.weights import WEIGHTS
from ragcore.models.embedding import Embedder
from ragcore.models.local.bert import Vectors
from ragcore.models.local.reader import Reader
from ragcore.models.local.reranker import Reranker


class Corpus(Protocol):
    """Chunks that can be searched: a collection, or the passages that a caller supplies."""

    @property
    def size(self) -> int: ...
    def nearest(self, vector: Vectors, k: int) -> list[tuple[int, float]]: ...
    def matching(self, terms: Sequence[str], k: int, language: str) -> list[tuple[int, float]]: ...
    def frequencies(self, terms: Sequence[str], language: str) -> dict[str, int]: ...
    def chunks(self, ids: Sequence[int]) -> list[StoredChunk]: ...
    def vectors(self, ids: Sequence[int]) -> Vectors: ...


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """How well things match by chance in one collection, found without labels."""

    # The cosine of unrelated texts: about 0 for one embedder, and 0.75 for another.
    floor: float = 0.0
    # The best cosine, above that floor, that an unrelated question finds. It rises with size and breadth.
    chance: float = 0.15


@dataclass(frozen=True, kw_only=True)
class Searcher:
    """A corpus with the means of searching it for one question."""

    corpus: Corpus
    # The question's language, which is the corpus's unless `shares_words` is false.
    language: str
    shares_words: bool = True
    embedder: Embedder | None
    # MiniLM, where it can read the language: it is fast, and tells subjects apart better than E5 does.
    comparer: Embedder | None = None
    # These two come together.
    reranker: Reranker | None = None
    reader: Reader | None = None
    calibration: Calibration = Calibration()

    @property
    def mode(self) -> str:
        """The name of the weights that were fitted for these means."""
        if not self.embedder:
            return "keywords"
        return "full" if self.reranker else "no_reranker" if self.shares_words else "meaning"

    def weigh(self, table: str, signals: Mapping[str, float]) -> float:
        """Return the log odds that a table of weights gives the signals, of which any may be missing."""
        return sum(weight * signals.get(name, 0.0) for name, weight in WEIGHTS[self.mode][table].items())

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return a row for each text, which is empty if the embedder stands aside."""
        return self.embedder.embed(texts, query=query) if self.embedder else np.zeros((len(texts), 0), np.float32)

    def nearest(self, vector: Vectors, k: int) -> list[int]:
        """Return the chunks closest to a vector, best first."""
        return [chunk for chunk, _ in self.corpus.nearest(vector, k)] if self.embedder else []

    def vectors(self, ids: Sequence[int]) -> Vectors:
        """Return the chunks' stored vectors."""
        return self.corpus.vectors(ids) if self.embedder and ids else np.zeros((len(ids), 0), np.float32)

    def compare(self, question: str, texts: Sequence[str]) -> list[float]:
        """Return each text's closeness to a question, by the comparer or else by the embedder."""
        if not self.comparer:
            return self.closeness(self.embed(texts), self.embed([question], query=True)[0])
        asked, *rows = self.comparer.embed([question, *texts])
        return [float(asked @ row) for row in rows]

    def closeness(self, rows: Vectors, vector: Vectors) -> list[float]:
        """Return each row's cosine with the vector, on a scale from 0 for unrelated texts to 1."""
        if not rows.size:
            return [0.0] * len(rows)
        floor = self.calibration.floor
        return [(float(cosine) - floor) / (1 - floor) for cosine in rows @ vector]
