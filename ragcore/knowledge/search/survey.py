"""What a collection is like, read from a sample of its chunks and kept until it changes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search.searcher import Calibration
from ragcore.models.downloads import MULTILINGUAL
from ragcore.models.embedding import Embedder
from ragcore.models.local.minilm import VARIANTS
from ragcore.text.languages import ENGLISH, ENGLISH_LIKE_LANGUAGES, LANGUAGE_NAMES, detect_language

_SAMPLE = 64
_MEASURED = (ENGLISH, "de", "zh")
_ENGLISH_EMBEDDERS = {variant.name for variant in VARIANTS.values() if not variant.multilingual}
# A collection may cover a few of these, so only their median counts.
_UNRELATED = (
    "Why do cats purr?",
    "How long should bread dough rise?",
    "Who composed the Moonlight Sonata?",
    "What is the offside rule?",
    "When should roses be pruned?",
    "How far away is Saturn?",
    "Which knot holds a boat best?",
    "What rhymes with orange?",
    "How do I castle in chess?",
)

_KEPT = 1_000
_known: dict[object, Any] = {}
_keeping = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A collection's language, and what follows from it."""

    language: str
    # Whether the embedder that built the collection reads more than English.
    multilingual: bool

    @property
    def tokenizer(self) -> str:
        """The tokenizer to count with, unless the user has chosen one."""
        # The default vocabulary spends more tokens on other languages than the models that people use for them.
        return DEFAULT_TOKENIZER if self.language == ENGLISH else MULTILINGUAL

    @property
    def unmeasured(self) -> str:
        """A warning, if nobody has measured the search in this language."""
        if self.language in _MEASURED:
            return ""
        return f"Search quality has not been measured in this collection's language ({LANGUAGE_NAMES[self.language]})."

    @property
    def warning(self) -> str:
        """All that the collection's owner should know about its language, if anything."""
        if self.language in ENGLISH_LIKE_LANGUAGES or self.multilingual:
            return self.unmeasured
        return (
            f"{self.unmeasured} The embedder cannot read this language, so this collection is searched by keyword. "
            "To search by meaning too, choose the multilingual embedder and re-embed."
        ).strip()


def survey(collection: Collection) -> Survey:
    """Return the collection's language, as set in its profile or else as detected. No model is loaded."""

    def detect() -> str:
        return detect_language("\n".join(chunk.text for chunk in collection.sample(_SAMPLE)))

    return Survey(
        language=collection.profile().language or _kept(collection, "language", None, detect),
        multilingual=collection.embedded_with not in _ENGLISH_EMBEDDERS,
    )


def calibrate(collection: Collection, embedder: Embedder) -> Calibration:
    """Measure how well unrelated questions match the collection by chance."""

    def measure() -> Calibration:
        chunks = collection.sample(_SAMPLE)
        probes = embedder.embed(_UNRELATED, query=True)
        floor = float(np.median(collection.vectors([chunk.id for chunk in chunks]) @ probes.T))
        best = median(cosine for probe in probes for _, cosine in collection.nearest(probe, 1))
        return Calibration(floor=floor, chance=(best - floor) / (1 - floor))

    return _kept(collection, "calibration", embedder.name, measure)


def _kept[Value](collection: Collection, what: str, given: object, find: Callable[[], Value]) -> Value:
    # Each filter gives a collection another version.
    key = (collection.name, collection.version, collection.size, what, given)
    value: Value = _known.get(key) or find()
    with _keeping:
        _known[key] = value
        for old in list(_known)[:-_KEPT]:
            _known.pop(old)
    return value
