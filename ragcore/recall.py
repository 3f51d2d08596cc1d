"""The scorer of old messages, shared by the assistant and by other apps' conversations."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragcore.budget.candidates import RecalledMessage
from ragcore.budget.grouping import Step
from ragcore.budget.tokens import CUT_MARK
from ragcore.errors import DownloadError
from ragcore.models.local import similarity
from ragcore.models.local.bert import Vectors
from ragcore.models.local.reranker import Reranker, load_message_reranker
from ragcore.text.words import extract_stems

# The fraction of its own match score that each preceding and following message adds to a message, nearest first.
# Preceding messages weigh more, because an answer follows its question.
_PRECEDING_WEIGHTS = (0.45, 0.3, 0.1, 0.1)
_FOLLOWING_WEIGHTS = (0.15, 0.25, 0.05, 0.1)
_KEYWORD_WEIGHT = 1.5
# A message that scores below this, both alone and with its neighbours, is unrelated to the question.
_MIN_MATCH_SCORE = 0.25
# The prior score falls if a message is similar to all others or is a question, and rises with its length.
_TYPICALITY_WEIGHT = -0.25
_QUESTION_WEIGHT = -0.035
_LENGTH_WEIGHT = 0.018
_RERANKED_COUNT = 30
# The reranker only raises scores, in proportion to how far its logit exceeds that of an unrelated text.
_RERANK_WEIGHT = 0.025
_UNRELATED_LOGIT = -8
# For this many of the best statements, also recall the user's next statement and the most similar later one.
_CORRECTED_STATEMENT_COUNT = 2
_MIN_CORRECTION_SIMILARITY = 0.25
_MAX_RECALLED_FROM_STEPS = 120

_MAX_EXCERPT_CHARS = 700
# Up to `_MAX_EXCERPT_CHARS` characters, ending at a line or a sentence, else at a space, else anywhere.
_EXCERPT = re.compile(r".{1,700}\Z|.{200,700}(?:\n|[.!?] |。)|.{200,700} |.{700}", re.DOTALL)


class Excerpt(NamedTuple):
    """A message, or a part of a long one, that can be recalled alone."""

    id: str
    turn: int
    role: str
    text: str


def recall_messages(
    question: str, excerpts: Sequence[Excerpt], *, limit: int, vectors: Vectors | None = None, rerank: bool = False
) -> tuple[RecalledMessage, ...]:
    """Return the excerpts that are relevant to `question`, with their scores, oldest first.

    Args:
        excerpts: The conversation, oldest first.
        limit: How many of the best to return. Statements that may correct them are added.
        vectors: An embedding for each excerpt, if the caller stores them.
        rerank: Whether to rescore the best excerpts with the reranker.
    """
    if not excerpts or not question.strip():
        return ()
    texts = [excerpt.text for excerpt in excerpts]
    vectors = similarity.embed_texts(texts) if vectors is None else vectors
    scores = _rank_texts(question, texts, vectors, _load_reranker() if rerank else None)
    # Of identical texts, keep only the one with the highest score.
    indexes_by_text = {texts[index]: index for index in reversed(scores) if texts[index] != question}
    best_indexes = sorted(indexes_by_text.values(), key=lambda index: -scores[index])[:limit]
    selected = {index: scores[index] for index in best_indexes}
    statement_indexes = (index for index in best_indexes if _is_statement(excerpts[index]))
    for index in islice(statement_indexes, _CORRECTED_STATEMENT_COUNT):
        for later_index in _find_possible_corrections(index, excerpts, vectors):
            selected[later_index] = max(selected.get(later_index, 0), math.nextafter(scores[index], 1))
    return tuple(RecalledMessage(**excerpts[index]._asdict(), score=score) for index, score in sorted(selected.items()))


def recall_from_steps(steps: Sequence[Step], *, rerank: bool) -> tuple[tuple[RecalledMessage, ...], dict[str, int]]:
    """Score the dialogue before the last question in `steps`. Also return the message index of each result, by id."""
    question, excerpts = _list_excerpts(steps)
    recalled = _recall_cached(question, excerpts, rerank)
    return recalled, {message.id: int(message.id.partition(".")[0]) for message in recalled}


def list_unembedded_texts(steps: Sequence[Step]) -> list[str]:
    """Return the texts that `recall_from_steps` would have to embed, which is its slow part."""
    _, excerpts = _list_excerpts(steps)
    return similarity.list_uncached_texts(excerpt.text for excerpt in excerpts)


def compute_match_scores(question: str, texts: Sequence[str], vectors: Vectors | None = None) -> NDArray[np.float64]:
    """Return the semantic plus the keyword similarity of each text to `question`, ignoring its neighbours."""
    vectors = similarity.embed_texts(texts) if vectors is None else vectors
    cosines: NDArray[np.float64] = np.maximum(vectors @ similarity.embed_text(question), 0)
    return cosines + _KEYWORD_WEIGHT * compute_keyword_scores(question, texts)


def compute_keyword_scores(question: str, texts: Sequence[str]) -> NDArray[np.float64]:
    """Return the fraction of the question's terms in each text, weighted by inverse document frequency."""
    question_stems = extract_stems(question)
    shared_stems = [question_stems & _extract_stems_cached(text) for text in texts]
    frequencies = Counter(chain.from_iterable(shared_stems))
    weights = {
        stem: math.log(1 + (len(texts) - frequencies[stem] + 0.5) / (frequencies[stem] + 0.5))
        for stem in question_stems
    }
    total_weight = math.fsum(weights.values()) or 1
    return np.array([math.fsum(map(weights.__getitem__, stems)) / total_weight for stems in shared_stems])


def split_excerpts(text: str) -> list[str]:
    """Split a long message into parts that can be recalled alone, with a marker where each was cut."""
    if len(text) <= _MAX_EXCERPT_CHARS:
        return [text] if text.strip() else []
    parts = [part.strip("\n").rstrip() for part in _EXCERPT.findall(text) if part.strip()]
    if len(parts) < 2:
        return [text] if parts else []
    first, *middle, last = parts
    return [first + CUT_MARK, *(f"… {part}{CUT_MARK}" for part in middle), f"… {last}"]


def _list_excerpts(steps: Sequence[Step]) -> tuple[str, tuple[Excerpt, ...]]:
    """Return the last question, and the dialogue before it. An id is a message's index and the number of its part."""
    question = next(step for step in reversed(steps) if step.kind == "question")
    excerpts = tuple(
        Excerpt(f"{index}.{part_number}", step.turn, message.role, text)
        for step in steps[: question.index]
        if step.kind in ("question", "reply")
        for index, message in enumerate(step.messages, step.start)
        for part_number, text in enumerate(split_excerpts(message.content))
    )
    return question.text, excerpts


# Consecutive requests of an agent have the same question and dialogue.
@lru_cache(maxsize=16)
def _recall_cached(question: str, excerpts: tuple[Excerpt, ...], rerank: bool) -> tuple[RecalledMessage, ...]:
    return recall_messages(question, excerpts, limit=_MAX_RECALLED_FROM_STEPS, rerank=rerank)


def _is_question(text: str) -> bool:
    return text.endswith(("?", "？"))


def _is_statement(excerpt: Excerpt) -> bool:
    return excerpt.role == "user" and not _is_question(excerpt.text)


def _find_possible_corrections(index: int, excerpts: Sequence[Excerpt], vectors: Vectors) -> list[int]:
    """Return the indexes of later statements that may correct the one at `index`.

    A correction seldom repeats the question's words, but it follows the statement directly or is similar to it.
    """
    turn = excerpts[index].turn
    later_indexes = [
        later_index
        for later_index in range(index + 1, len(excerpts))
        if excerpts[later_index].turn > turn and _is_statement(excerpts[later_index])
    ]
    if not later_indexes:
        return []
    correction_indexes = []
    if excerpts[later_indexes[0]].turn == turn + 1:
        correction_indexes.append(later_indexes[0])
    similarities = vectors[later_indexes] @ vectors[index]
    if similarities.max() >= _MIN_CORRECTION_SIMILARITY:
        correction_indexes.append(later_indexes[int(similarities.argmax())])
    return correction_indexes


def _load_reranker() -> Reranker | None:
    try:
        return load_message_reranker()
    except DownloadError as error:  # the reranker is optional here, so the request must not fail
        _warn_once(f"Recalling without the reranker. {error}")
        return None


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("ragcore").warning(text)


def _rank_texts(question: str, texts: Sequence[str], vectors: Vectors, reranker: Reranker | None) -> dict[int, float]:
    """Score `texts`, which are oldest first. Return the scores of those related to `question` by index, best first."""
    match_scores = compute_match_scores(question, texts, vectors)
    kernel = np.array([*reversed(_FOLLOWING_WEIGHTS), 1, *_PRECEDING_WEIGHTS])
    scores = np.convolve(match_scores, kernel / kernel.sum())[len(_FOLLOWING_WEIGHTS) :][: len(texts)]
    is_related = np.maximum(match_scores, scores) >= _MIN_MATCH_SCORE
    scores = np.maximum(scores + _compute_priors(texts, vectors), 0)
    ranking = np.argsort(-scores, kind="stable")
    ranking = ranking[is_related[ranking]]
    if reranker and len(ranking):
        top_indexes = ranking[:_RERANKED_COUNT]
        logits = reranker.score(question, [texts[index] for index in top_indexes.tolist()])
        scores[top_indexes] += _RERANK_WEIGHT * np.maximum(logits - _UNRELATED_LOGIT, 0)
    return {int(index): math.tanh(scores[index]) for index in sorted(ranking, key=lambda index: -scores[index])}


def _compute_priors(texts: Sequence[str], vectors: Vectors) -> NDArray[np.float64]:
    """Return how much more informative each text is than the conversation's average one."""
    priors: NDArray[np.float64] = (
        _TYPICALITY_WEIGHT * (vectors @ vectors.mean(0))
        + _QUESTION_WEIGHT * np.array([_is_question(text) for text in texts])
        + _LENGTH_WEIGHT * np.log1p([len(text) for text in texts])
    )
    return priors - float(priors.mean())


# Larger than the general cache, which a long conversation would flush on every turn.
_extract_stems_cached = lru_cache(maxsize=20_000)(extract_stems)
