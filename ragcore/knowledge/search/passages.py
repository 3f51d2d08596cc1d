"""Turning scored sentences into the passages that compete for the budget."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ragcore.budget.candidates import Passage, Sentence
from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.knowledge.readers.tables import row_cells
from ragcore.knowledge.search.counting import needs_whole_table
from ragcore.knowledge.search.labels import labels
from ragcore.knowledge.search.lists import STEP
from ragcore.knowledge.search.query import Ask
from ragcore.knowledge.search.ranking import Ranking
from ragcore.knowledge.search.scoring import Candidate
from ragcore.text.words import extract_stems, split_words

MAX_PASSAGES = 14
# A sentence's score falls by a factor of e for each such gap in log odds behind the best.
_SOFTNESS = 3.0
# The least that an exception, a block of code or half a sentence scores, as a share of what it belongs with.
COMPANION_SHARE = 0.9
# A thought often runs over several sentences, so each is drawn this far towards its chunk's best.
_COHESION = 0.2
# Whether a rule applies to someone depends on all of its conditions.
_RULE_COHESION = 0.75
_LIST_COHESION = 0.75
# Shorter sentences, such as "Not offered.", mean something different in each place.
_MIN_DUPLICATE_WORDS = 5

# A pronoun near a sentence's start stands for something in the one before.
_LEANS = re.compile(r"(?:It|They|This|That|These|Those|Both)\b|(?:\w+ ){1,6}(?:it|them)\b")
_EXCEPTION = re.compile(
    r"(?i)^(?:however|but|unless|except|otherwise|only|note)\b|\bexceptions?\b|\bexempt|(?:not|n['’]t) apply\b"
)


@dataclass(frozen=True, kw_only=True)
class Scored:
    """The sentences scored for one ask, and the chance that they answer it."""

    ranking: Ranking
    odds: Mapping[Candidate, float]
    confidence: float
    relatedness: float
    # The chance of this reading of the ask, over that of the likeliest.
    likelihood: float = 1.0


def assemble(question: str, asks: Sequence[Scored], limit: int) -> tuple[Passage, ...]:
    """Merge the asks so that the best sentence of each scores 1, then number and label the passages, best first."""
    merged: dict[str, Passage] = {}
    for scored in asks:
        for passage in _passages(question, scored):
            merged[passage.id] = _merge(passage, merged.get(passage.id, passage))
    ranked = sorted(merged.values(), key=lambda passage: -passage.score)
    distinct = _without_duplicates(ranked)[:limit]
    chunks = {str(hit.chunk.id): hit.chunk for scored in asks for hit in scored.ranking.hits}
    named = labels([chunks[passage.id] for passage in distinct], [passage.score for passage in distinct])
    return tuple(
        replace(
            _with_addresses(passage, [scored.ranking.ask for scored in asks]),
            number=number,
            # Otherwise a language model would count the rows that it was shown.
            label=f"{label} (some rows only)".strip() if passage.partial else label,
        )
        for number, (passage, label) in enumerate(zip(distinct, named, strict=True), 1)
    )


def keep_sentences(passage: Passage, positions: Iterable[int]) -> Passage:
    """Reduce a passage to some of its sentences and those that they need."""
    wanted = {at for position in positions for at in (position, *passage.sentences[position].needs)}
    moved = {old: new for new, old in enumerate(sorted(wanted))}
    kept = (passage.sentences[at] for at in moved)
    return replace(
        passage, sentences=tuple(replace(s, needs=tuple(moved[n] for n in s.needs if n in moved)) for s in kept)
    )


def _passages(question: str, scored: Scored) -> Iterator[Passage]:
    best, quoted = max(scored.odds.values(), default=0.0) - math.log(scored.likelihood), " ".join(split_words(question))
    cohesion = _RULE_COHESION if scored.ranking.ask.wants_verdict else _COHESION
    is_partial = needs_whole_table(scored.ranking.ask.text, scored.odds)
    by_chunk: dict[int, list[Candidate]] = {}
    for candidate in scored.odds:
        by_chunk.setdefault(candidate.hit.chunk.id, []).append(candidate)
    for candidates in by_chunk.values():
        hit, logit = candidates[0].hit, candidates[0].raw.get("rerank")
        chunk = hit.chunk
        own = [math.exp((scored.odds[c] - best) / _SOFTNESS) for c in candidates]
        # Someone who pastes a passage is asking about all of it.
        scores = (
            [1.0] * len(own)
            if _is_pasted(chunk, quoted)
            else _with_companions(chunk, _with_lists(candidates, own), cohesion)
        )
        yield Passage(
            id=str(chunk.id),
            number=0,
            source=chunk.source,
            position=chunk.position,
            page=chunk.page,
            headings=chunk.headings,
            label="",
            score=max(scores),
            partial=is_partial and any(row_cells(candidate.text) for candidate in candidates),
            sentences=tuple(
                Sentence(
                    text=chunk.text[span.start : span.end],
                    score=score,
                    confidence=merit * scored.confidence,
                    needs=span.needs,
                    own_line=span.own_line,
                    code=span.code,
                    links=span.links,
                )
                for span, score, merit in zip(chunk.spans, scores, own, strict=True)
            ),
            signals={name: hit.signals[name] for name in ("semantic", "keyword")}
            | {
                "boost": max(
                    hit.signals["background"], *(c.signals["code"] + c.signals["personal"] for c in candidates)
                )
            }
            | ({} if logit is None else {"rerank": logit}),
        )


def _is_pasted(chunk: StoredChunk, quoted: str) -> bool:
    text = split_words(chunk.text)
    return len(text) >= _MIN_DUPLICATE_WORDS and " ".join(text) in quoted


def _with_lists(candidates: Sequence[Candidate], own: Sequence[float]) -> list[float]:
    """Draw each variant of a statement towards the best, since the question did not choose among them."""
    return [
        max(score, COMPANION_SHARE * max(own[at] for at in c.group.members))
        if c.group and not c.group.is_steps
        else score
        for c, score in zip(candidates, own, strict=True)
    ]


def _with_companions(chunk: StoredChunk, own: Sequence[float], cohesion: float) -> list[float]:
    """Lift an exception towards its rule, an item towards its list, and code towards the words about it."""
    best = max(own)
    scores = [score + cohesion * (best - score) for score in own]
    # Numbered steps straight under a heading have no lead-in to tie them together.
    items = {
        at: span.needs[0] if span.needs else -1
        for at, span in enumerate(chunk.spans)
        if (span.needs and span.own_line) or STEP.match(chunk.text, span.start)
    }
    lists = {lead: own[lead] if lead >= 0 else 0.0 for lead in items.values()}
    for at, lead in items.items():
        lists[lead] = max(lists[lead], own[at])
    for at, span in enumerate(chunk.spans):
        if at in items:
            scores[at] = max(scores[at], own[at] + _LIST_COHESION * (lists[items[at]] - own[at]))
        if span.code:
            scores[at] = max(scores[at], COMPANION_SHARE * best)
        elif at and _EXCEPTION.search(chunk.text[span.start : span.end]):
            # Its rule may be two sentences back, unless a list ended between them.
            back = 1 + (at > 1 and chunk.spans[at - 2].needs == chunk.spans[at - 1].needs)
            scores[at] = max(scores[at], COMPANION_SHARE * max(own[at - back : at]))
        for earlier in _leaned_on(chunk, at):
            scores[earlier] = max(scores[earlier], COMPANION_SHARE * own[at])
        if at and _continues(chunk, at):
            pair = scores[at - 1 : at + 1]
            scores[at - 1 : at + 1] = (max(score, COMPANION_SHARE * max(pair)) for score in pair)
    return scores


def _leaned_on(chunk: StoredChunk, at: int) -> Iterator[int]:
    """Yield the sentences of its paragraph that a sentence's pronoun goes back through, the nearest first."""
    while at and chunk.text[(span := chunk.spans[at]).start - 1] == " " and _LEANS.match(chunk.text, span.start):
        yield (at := at - 1)


def _continues(chunk: StoredChunk, at: int) -> bool:
    """Tell whether a span is the rest of a sentence that was cut for its length."""
    end = chunk.spans[at - 1].end
    return chunk.text[end : end + 1] == " " and (chunk.text[end - 1] in ",;" or chunk.text[end - 1].isalnum())


def _with_addresses(passage: Passage, asks: Sequence[Ask]) -> Passage:
    """Add a line for each link of a leading sentence that is what was asked for."""
    wanted = [ask for ask in asks if ask.wants_destination]
    named, outright = extract_stems(" ".join(ask.text for ask in wanted)), any(ask.wants_address for ask in wanted)
    lines = [
        replace(sentence, text=f"{link.text}: {link.url}", needs=(*sentence.needs, at), own_line=True, links=())
        for at, sentence in enumerate(passage.sentences)
        if wanted and sentence.score >= COMPANION_SHARE
        for link in sentence.links[:3]
        if link.url.removeprefix("mailto:") not in sentence.text
        and (outright or len(sentence.links) == 1 or extract_stems(link.text) & named)
    ]
    return replace(passage, sentences=(*passage.sentences, *lines))


def _merge(one: Passage, other: Passage) -> Passage:
    pairs = zip(one.sentences, other.sentences, strict=True)
    sentences = tuple(max(pair, key=lambda sentence: sentence.score) for pair in pairs)
    return replace(max(one, other, key=lambda passage: passage.score), sentences=sentences)


def _without_duplicates(passages: Sequence[Passage]) -> list[Passage]:
    """Keep a repeated sentence only in the best passage, and where a list needs it as a lead-in."""
    seen: set[tuple[str, ...]] = set()
    distinct = []
    for passage in passages:
        fresh = []
        for at, sentence in enumerate(passage.sentences):
            texts = [passage.sentences[n].text for n in (*sentence.needs, at)]
            # Code may differ only in its punctuation.
            key = tuple(part for text in texts for part in (text.split() if "`" in text else split_words(text)))
            if key not in seen or len(key) < _MIN_DUPLICATE_WORDS:
                fresh.append(at)
            seen.add(key)
        if fresh:
            kept = keep_sentences(passage, fresh)
            distinct.append(replace(kept, score=max(sentence.score for sentence in kept.sentences)))
    return sorted(distinct, key=lambda passage: -passage.score)
