"""A small classifier that assigns a kind to a clause, without a language model.

It is a logistic regression over the clause's embedding and its n-grams. To teach it a new wording, add a line to
`examples/` and run `scripts/fit_classifier.py`. The examples are model-written and model-labelled.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ragcore.models.local.bert import Vectors
from ragcore.models.local.similarity import embed_text
from ragcore.text.languages import get_stop_words
from ragcore.text.words import extract_terms

Kind = Literal[
    "question",
    "remark",
    "fact",
    "secret",
    "correction",
    "forget",
    "forget_all",
    "look_back",
    "own_answer",
    "about_me",
    "last_question",
    "recap",
    "last_answer",
    "source",
    "list_documents",
    "outline",
    "person",
    "greeting",
    "thanks",
    "yes",
    "no",
    "aside",
    "paste",
    "foreign",
]
EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
FIRST_PERSON = re.compile(r"\b(?:I|im|ive|my|me|we|our)\b", re.IGNORECASE)
_QUESTION_WORDS = ("what", "which", "who", "when", "where", "why", "how")
# Each question word with two adjacent letters transposed.
_MISTYPED_QUESTION_WORDS = [
    word[:index] + word[index + 1] + word[index] + word[index + 2 :]
    for word in _QUESTION_WORDS
    for index in range(len(word) - 1)
]
# The text starts with a question word or an auxiliary verb, or has an auxiliary verb before its subject.
_QUESTION_SYNTAX = re.compile(
    rf"^(?:(?:{'|'.join([*_QUESTION_WORDS, *_MISTYPED_QUESTION_WORDS])})s?"
    r"|am|is|are|was|were|do|does|did|can|could|will|would|should"
    r"|ha(?:ve|s) (?:I|we|you))\b(?!'t)|\b(?:am|do|did|can|could|may|must|will|would|should) (?:I|we)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+|\?")
_SYNTAX_FEATURE_WEIGHT = 0.4


@dataclass(frozen=True)
class Clause:
    """A part of a message, with the probability of each kind."""

    text: str
    probabilities: Mapping[Kind, float]
    # The single-valued attributes of the user that it states or asks about, such as "home".
    subjects: frozenset[str]

    @property
    def kind(self) -> Kind:
        """The most probable kind."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def is_question(self) -> bool:
        """Whether it has the form of a question."""
        return is_question(self.text)

    def get_probability(self, *kinds: Kind) -> float:
        """Return the probability that the clause has one of `kinds`."""
        return sum(self.probabilities[kind] for kind in kinds)


@lru_cache(maxsize=20_000)
def classify_clause(text: str) -> Clause:
    """Classify a clause, or a short message."""
    model, columns = _load_model()
    features = extract_features(text, columns)
    odds = np.exp(model["kind_weights"] @ features)
    probabilities = dict(zip(model["kinds"].tolist(), (odds / odds.sum()).tolist(), strict=True))
    subjects = model["subjects"][model["subject_weights"] @ features > 0]
    return Clause(text, probabilities, frozenset(subjects.tolist()))


def extract_features(text: str, columns: Mapping[str, int]) -> Vectors:
    """Return the embedding of `text`, a feature for each known n-gram, and the syntax features.

    Args:
        columns: The index of each known n-gram among the n-gram features.
    """
    ngram_features = np.zeros(len(columns), np.float32)
    ngrams = extract_ngrams(text)
    ngram_features[[columns[ngram] for ngram in ngrams if ngram in columns]] = len(ngrams) ** -0.5
    # Small talk has a small vocabulary, so each unknown term is evidence of a topic to search for.
    unknown_count = sum(term not in columns for term in extract_terms(text))
    syntax_features = [is_question(text), bool(FIRST_PERSON.search(text)), np.log1p(unknown_count), 1]
    return np.concatenate(
        [embed_text(text), ngram_features, _SYNTAX_FEATURE_WEIGHT * np.array(syntax_features)], dtype=np.float32
    )


def is_question(text: str) -> bool:
    """Return whether `text` ends with a question mark, or has English question syntax and no final punctuation."""
    return text.endswith(("?", "？", "؟")) or (bool(_QUESTION_SYNTAX.search(text)) and not text.endswith((".", "!")))


def extract_ngrams(text: str) -> Sequence[str]:
    """Return the unigrams and bigrams of `text`. They encode tense and person, which an embedding blurs."""
    words = [_normalize_word(word, position) for position, word in enumerate(_WORD.findall(text.replace("'", "")))]
    return sorted({*words, *map(" ".join, pairwise(["^", *words, "$"]))})


def _normalize_word(word: str, position: int) -> str:
    """Map all numbers to one placeholder and all names to another, and lower-case other words."""
    if any(map(str.isdigit, word)):
        return "0"
    if position > 0 and word.istitle() and word.lower() not in get_stop_words():
        return "Name"
    return word.lower()


@cache
def _load_model() -> tuple[dict[str, Any], dict[str, int]]:
    """Return the arrays of the model by name, and the column of each n-gram."""
    with np.load(WEIGHTS_PATH) as archive:
        model = dict(archive)
    return model, {term: column for column, term in enumerate(model["terms"].tolist())}
