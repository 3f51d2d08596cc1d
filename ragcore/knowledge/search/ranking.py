"""Finding chunks by meaning and by keyword, and fusing the two."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.knowledge.search.query import DOTTED, Ask, clip, entities
from ragcore.knowledge.search.searcher import Searcher
from ragcore.knowledge.search.vocabulary import MAX_TERMS, Vocabulary
from ragcore.text.languages import get_stop_words
from ragcore.text.words import expand_terms, extract_terms, split_words, stem_word

POOL = 30
_MAX_FACTS = 8
_ANCHORS, _REACH = 3, 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Hit:
    """A chunk and how well it matches one ask."""

    chunk: StoredChunk
    signals: dict[str, float]
    # The signals as one number, in log odds.
    fused: float


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The chunks found for an ask, best first, with what later stages need of the ask."""

    ask: Ask
    hits: Sequence[Hit]
    vocabulary: Vocabulary
    # The telling words of the user's facts, such as the name of their office.
    personal: tuple[str, ...]
    # How much closer the best chunk would be without the words that the collection lacks.
    missing_words: float


def rank(searcher: Searcher, ask: Ask, facts: Sequence[str] = ()) -> Ranking:
    """Find the chunks that best match the ask, alone and with its background."""
    language = searcher.language
    vocabulary = Vocabulary.of(searcher.corpus, ask.text, language)
    known = " ".join(word for word in ask.in_full.split() if vocabulary.unknown.isdisjoint(split_words(word)))
    after = f"{ask.background} {clip(ask.answered)} {ask.text}" if ask.follows else ask.in_full
    texts = list(dict.fromkeys([ask.in_full, ask.text, after, known or ask.in_full]))
    vectors = dict(zip(texts, searcher.embed(texts, query=True), strict=True))
    own, background = keyword_scores(searcher, ask.text), keyword_scores(searcher, ask.background)
    together = keyword_scores(searcher, ask.in_full) if ask.background else own
    topic = keyword_scores(searcher, f"{ask.background} {clip(ask.answered)}") if ask.follows else {}
    others = " ".join(expand_terms(ask.text))
    reworded = keyword_scores(searcher, f"{ask.text} {others}") if others else own
    found = [chunk for text in {ask.in_full, ask.text, after} for chunk in searcher.nearest(vectors[text], POOL)]
    found += [chunk for scores in (own, together, reworded) for chunk in list(scores)[:POOL]]
    near = surroundings(searcher, topic)
    chunks = searcher.corpus.chunks(sorted({*found, *near}))
    stored = searcher.vectors([chunk.id for chunk in chunks])
    closeness = {text: searcher.closeness(stored, vector) for text, vector in vectors.items()}
    semantic, pairs = closeness[ask.in_full], _phrases(ask.text, language)
    editions = {chunk.edition for chunk in chunks}
    named = {edition for edition in editions if ask.numbers.intersection(DOTTED.findall(edition)[:1])}
    signals = [
        {
            "semantic": (semantic[at] + closeness[ask.text][at]) / 2 if ask.wants_verdict else semantic[at],
            "keyword": (together if ask.follows else own).get(chunk.id, 0.0),
            "synonym": reworded.get(chunk.id, 0.0) - own.get(chunk.id, 0.0),
            "background": background.get(chunk.id, 0.0) * (not ask.follows),
            "topic": topic.get(chunk.id, 0.0),
            "near": near.get(chunk.id, 0.0),
            "follow_semantic": (closeness[ask.text][at] - semantic[at]) * ask.follows,
            "follow_keyword": own.get(chunk.id, 0.0) * ask.follows,
            "follow_answer": closeness[after][at] - semantic[at],
            "phrase": len(pairs & _phrases(chunk.search_text, language)) / max(1, len(pairs)),
            "brevity": max(0.0, 1 - len(chunk.text) / 400),
            "other_edition": float(
                bool(chunk.edition) and (chunk.edition not in named if named else _outdated(chunk, chunks))
            ),
            "code": float(ask.has_code_in(chunk.search_text)),
        }
        for at, chunk in enumerate(chunks)
    ]
    _add_document_support(chunks, signals)
    hits = [
        Hit(chunk=chunk, signals=its, fused=searcher.weigh("chunk", its))
        for chunk, its in zip(chunks, signals, strict=True)
    ]
    best = max(range(len(hits)), key=lambda at: hits[at].fused, default=None)
    return Ranking(
        ask=ask,
        hits=sorted(hits, key=lambda hit: -hit.fused),
        vocabulary=vocabulary,
        personal=_telling_words(searcher, ask, facts),
        # A synonym pulls the question towards its answer. A subject that is not covered pulls it away.
        missing_words=0.0 if best is None else max(0.0, closeness[known or ask.in_full][best] - semantic[best]),
    )


def keyword_scores(searcher: Searcher, text: str) -> dict[int, float]:
    """Return BM25 scores as shares of the best, best first."""
    wanted = extract_terms(text, searcher.language)[-2 * MAX_TERMS :]
    scores = dict(searcher.corpus.matching(wanted, 5 * POOL, searcher.language)) if wanted else {}
    best = max(scores.values(), default=0) or 1
    return {chunk: score / best for chunk, score in scores.items()}


def surroundings(searcher: Searcher, topic: Mapping[int, float]) -> dict[int, float]:
    """Return the chunks around those that the last answer came from, each with its nearness from 0 to 1."""
    near: dict[int, float] = {}
    for anchor in searcher.corpus.chunks(list(topic)[:_ANCHORS]):
        # A document's chunks have consecutive ids.
        for chunk in searcher.corpus.chunks(range(anchor.id - _REACH, anchor.id + _REACH + 1)):
            if chunk.source == anchor.source:
                nearness = topic[anchor.id] ** 2 * (1 - abs(chunk.position - anchor.position) / (_REACH + 1))
                near[chunk.id] = max(near.get(chunk.id, 0.0), nearness)
    return near


def _outdated(chunk: StoredChunk, others: Sequence[StoredChunk]) -> bool:
    """Whether the same section of the same document was also found in a later edition."""

    def place(one: StoredChunk) -> list[str]:
        return [heading.replace(one.edition, "").strip(" ()") for heading in one.headings]

    def age(one: StoredChunk) -> list[int]:
        return [int(number) for number in re.findall(r"\d{1,9}", one.edition)]

    return any(other.edition and age(other) > age(chunk) and place(other) == place(chunk) for other in others)


def _add_document_support(chunks: Sequence[StoredChunk], signals: Sequence[dict[str, float]]) -> None:
    """Give each chunk the best that any chunk of its document scored."""
    for name in ("semantic", "keyword", "topic"):
        best: dict[str, float] = {}
        for chunk, its in zip(chunks, signals, strict=True):
            best[chunk.source] = max(best.get(chunk.source, 0.0), its[name])
        for chunk, its in zip(chunks, signals, strict=True):
            its[f"document_{name}"] = best[chunk.source]


def _telling_words(searcher: Searcher, ask: Ask, facts: Sequence[str]) -> tuple[str, ...]:
    # A question that names a place or plan is not about the user's own. German capitalises every noun.
    if searcher.language != "de" and any(name.istitle() for name in entities(ask.text)):
        return ()
    readings = (Vocabulary.of(searcher.corpus, fact, searcher.language) for fact in facts[:_MAX_FACTS])
    return tuple(word for reading in readings for word in reading.rarest(2))


@lru_cache(maxsize=4096)
def _phrases(text: str, language: str) -> frozenset[tuple[str, str]]:
    """Return each pair of neighbouring stems."""
    stops = get_stop_words(language)
    return frozenset(pairwise(stem_word(word, language) for word in split_words(text) if word not in stops))
