"""Selection of the sentences to quote as an answer, without a language model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ragcore.budget.candidates import Passage, Sentence
from ragcore.knowledge.readers.tables import row_cells
from ragcore.knowledge.search.judging import STRONG, WEAK
from ragcore.knowledge.search.lists import STEP
from ragcore.knowledge.search.passages import COMPANION_SHARE, keep_sentences
from ragcore.knowledge.search.query import Ask, wants_steps
from ragcore.text.words import extract_stems

# The fraction of the best confidence that another sentence must exceed to be quoted, if its passage has a top-scoring
# sentence and if it has none, and to be listed as also relevant.
_SAME_PASSAGE_RATIO = 0.55
_OTHER_PASSAGE_RATIO = 0.66
_RUNNER_UP_RATIO = 0.5
# A second section with this fraction of the best score makes the answer ambiguous. A brief question is less selective.
_AMBIGUITY_RATIO = 0.9
_BRIEF_QUESTION_AMBIGUITY_RATIO = 0.8
# With a tolerance for floating-point error.
_MIN_COMPANION_RATIO = COMPANION_SHARE - 1e-9
_MAX_RUNNERS_UP = 3
# A partial procedure is useless, so a list may exceed the word limit by this factor.
_LIST_LENGTH_FACTOR = 1.75

_EXAMPLE_CUE = re.compile(r"(?i)for (?:example|instance)\b")

# Close: another section matches about as well. Partial: the rows are too few for the question.
# Weak: only the closest passage was found. None: decline, though `passages` holds the closest.
Strength = Literal["strong", "close", "partial", "weak", "none"]
# The index of a passage, and the index of a sentence in it.
_SentenceKey = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Quotes:
    """Passages reduced to the sentences to quote, in the order to present them."""

    passages: tuple[Passage, ...]
    strength: Strength
    runners_up: tuple[Passage, ...] = ()


def select_quotes(question: str, passages: Sequence[Passage], *, max_words: int = 100) -> Quotes:
    """Select the sentences of `passages` that answer `question`.

    Args:
        max_words: The target length. Each part of the question has a top-scoring sentence, which may exceed it.
    """
    sentences = {
        (passage_index, sentence_index): sentence
        for passage_index, passage in enumerate(passages)
        for sentence_index, sentence in enumerate(passage.sentences)
    }
    if not sentences:
        return Quotes(passages=(), strength="none")
    top_score = max(sentence.score for sentence in sentences.values())
    top_confidence = max(sentence.confidence for sentence in sentences.values())
    ranked_keys = sorted(sentences, key=lambda key: (sentences[key].score < top_score, -sentences[key].confidence))
    # An example is not an answer without its rule, so the threshold for other sentences is lower.
    is_example = _EXAMPLE_CUE.match(sentences[ranked_keys[0]].text)
    other_passage_ratio = _RUNNER_UP_RATIO if is_example else _OTHER_PASSAGE_RATIO

    def count_words(keys: Iterable[_SentenceKey]) -> int:
        return sum(len(sentences[key].text.split()) for key in keys)

    selected: dict[_SentenceKey, None] = {}  # an ordered set
    runner_up_keys: list[_SentenceKey] = []
    # By passage index: the confidence of its first top-scoring sentence.
    lead_confidences: dict[int, float] = {}
    for passage_index, sentence_index in ranked_keys:
        passage = passages[passage_index]
        sentence = passage.sentences[sentence_index]
        if any(
            _is_less_relevant_row(question, sentence, sentences[key]) for key in selected if key[0] == passage_index
        ):
            continue
        with_context = selected | {(passage_index, index): None for index in _find_context(passage, sentence_index)}
        with_list = with_context | {
            (passage_index, index): None for index in _find_list_items(question, passage, sentence_index)
        }
        if passage_index in lead_confidences:
            min_confidence = _SAME_PASSAGE_RATIO * lead_confidences[passage_index]
        else:
            min_confidence = other_passage_ratio * top_confidence

        if sentence.score == top_score and count_words(selected) < max_words:
            selected = with_list if count_words(with_list) <= max_words * _LIST_LENGTH_FACTOR else with_context
            lead_confidences.setdefault(passage_index, sentence.confidence)
        elif sentence.confidence > min_confidence and count_words(with_context) <= max_words:
            selected = with_list if count_words(with_list) <= max_words else with_context
        elif sentence.confidence > _RUNNER_UP_RATIO * top_confidence:
            runner_up_keys.append((passage_index, sentence_index))

    quoted = _reduce_passages(passages, list(selected))
    strength = _classify_strength(question, quoted, top_confidence)
    if strength == "partial":
        return Quotes(passages=quoted[:1], strength=strength)
    runner_up_keys = [key for key in runner_up_keys if key not in selected][:_MAX_RUNNERS_UP]
    return Quotes(passages=quoted, strength=strength, runners_up=_reduce_passages(passages, runner_up_keys))


def _is_less_relevant_row(question: str, row: Sentence, quoted_row: Sentence) -> bool:
    """Return whether both are table rows, and `row` matches a proper subset of the terms that `quoted_row` matches."""
    if not (row_cells(row.text) and row_cells(quoted_row.text)) or row.score >= quoted_row.score:
        return False
    question_stems = extract_stems(question)
    return extract_stems(row.text) & question_stems < extract_stems(quoted_row.text) & question_stems


def _classify_strength(question: str, quoted: Sequence[Passage], top_confidence: float) -> Strength:
    if any(passage.partial for passage in quoted[:1]) and top_confidence >= WEAK / 2:
        return "partial"
    if top_confidence < STRONG:
        return "weak" if top_confidence >= WEAK else "none"
    section_scores: dict[object, float] = {}
    for passage in quoted:
        section = passage.source, passage.headings
        section_scores[section] = max(
            [section_scores.get(section, 0.0), *(sentence.score for sentence in passage.sentences)]
        )
    best_score, second_score, *_ = [*sorted(section_scores.values(), reverse=True), 0.0, 0.0]
    ambiguity_ratio = _BRIEF_QUESTION_AMBIGUITY_RATIO if Ask(text=question).is_brief else _AMBIGUITY_RATIO
    # Equal scores belong to different parts of a compound question, so they are not ambiguous.
    return "close" if ambiguity_ratio * best_score < second_score < best_score else "strong"


def _reduce_passages(passages: Sequence[Passage], keys: Sequence[_SentenceKey]) -> tuple[Passage, ...]:
    """Reduce `passages` to the sentences in `keys`, which are best first.

    Prose that precedes a passage's best sentence forms a separate, later group, so that the best sentence stays first.
    """
    lead_in_keys = {
        (passage_index, lead_in_index)
        for passage_index, sentence_index in keys
        for lead_in_index in passages[passage_index].sentences[sentence_index].needs
    }
    # Sentence indexes, by passage index and by whether they precede the best sentence.
    groups: dict[tuple[int, bool], list[int]] = {}
    for passage_index, sentence_index in keys:
        if (passage_index, sentence_index) in lead_in_keys:
            continue
        best_index = groups.get((passage_index, False), [sentence_index])[0]
        precedes_best = sentence_index < best_index and not passages[passage_index].sentences[sentence_index].own_line
        groups.setdefault((passage_index, precedes_best), []).append(sentence_index)
    return tuple(keep_sentences(passages[passage_index], indexes) for (passage_index, _), indexes in groups.items())


def _find_context(passage: Passage, sentence_index: int) -> list[int]:
    """Return the indexes of a sentence, its lead-in, the sentences that it continues, and those that qualify it."""
    sentence = passage.sentences[sentence_index]
    preceding_indexes: list[int] = []
    if not sentence.own_line:
        for index in reversed(range(sentence_index)):
            previous = passage.sentences[index]
            if previous.own_line or previous.score < _MIN_COMPANION_RATIO * sentence.score:
                break
            preceding_indexes = [*previous.needs, index, *preceding_indexes]

    following_indexes = []
    for index, following in enumerate(passage.sentences[sentence_index + 1 :], sentence_index + 1):
        is_dependent = sentence_index in following.needs[-1:]
        is_qualifier = index <= sentence_index + 2 and not following.own_line and following.score < sentence.score
        if following.score >= COMPANION_SHARE * sentence.score and (is_dependent or is_qualifier):
            following_indexes.append(index)
    return [*sentence.needs, *preceding_indexes, sentence_index, *following_indexes]


def _find_list_items(question: str, passage: Passage, sentence_index: int) -> list[int]:
    """Return the indexes of the list that a sentence introduces or, if `question` asks for steps, is part of."""
    sentence = passage.sentences[sentence_index]
    asks_for_steps = wants_steps(question)
    if (
        sentence.own_line
        and not sentence.code
        and not STEP.match(sentence.text)
        and not (asks_for_steps and sentence.needs)
    ):
        # The search gives variants of one statement almost the same score.
        peers = ((index, item) for index, item in enumerate(passage.sentences) if item.own_line and not item.code)
        return [
            index
            for index, item in peers
            if item.needs == sentence.needs and item.score >= _MIN_COMPANION_RATIO * sentence.score
        ]
    if sentence.needs and not (asks_for_steps or STEP.match(sentence.text)):
        return []
    standalone_steps = [
        index for index, item in enumerate(passage.sentences) if not item.needs and STEP.match(item.text)
    ]
    if standalone_steps and asks_for_steps:
        return standalone_steps
    if not (sentence.needs or asks_for_steps or sentence.text.endswith((":", "："))):
        return []
    lead_in_index = sentence.needs[0] if sentence.needs else sentence_index
    return [index for index, item in enumerate(passage.sentences) if lead_in_index in item.needs and item.own_line]
