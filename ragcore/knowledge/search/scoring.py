"""Scoring sentences: cheap signals for all, and the models for as many as an allowance pays for."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from ragcore.knowledge.search.lists import STEP, Group, groups
from ragcore.knowledge.search.query import wants_steps
from ragcore.knowledge.search.ranking import Hit, Ranking
from ragcore.knowledge.search.searcher import Searcher
from ragcore.models.local.reader import Reader
from ragcore.text.sentences import estimate_word_pieces
from ragcore.text.words import extract_stems, stem_word

MAX_HITS = 20
# Word pieces that each model may read in one turn, whatever the size of the collection.
ALLOWANCE = {"similarity": 1100, "rerank": 900, "answer": 480}
# A candidate this far behind the leader, in log odds, is not worth a model's time.
_HOPELESS = 7.0
# A model's signal is the gap to the best it saw: what is assumed unread, and the widest gap that counts.
_UNREAD = {"rerank": (-3.0, -5.0), "answer": (-8.0, -12.0), "similarity": (-0.15, -0.25)}
# The opening of a long block of code says what it is about.
_READ_CHARACTERS = 1200

_WANTS_NUMBER = re.compile(
    r"(?i)\bhow (?:many|much|long|often|far|soon|early|quickly|old)\b|(?:^|by )when\b"
    r"|\b(?:what|which) (?:year|day|date|time|percent\w*|rate)\b"
)
_WANTS_CODE = re.compile(r"(?i)\b(?:command|example|sample|snippet|syntax)s?\b")
_CONDITION = re.compile(r"(?i)\b(?:if|when|once|after|before|unless|until|while)\b([^,.;:]+)")
_NUMBER = re.compile(
    r"(?i)\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|half|hundred|thousand|million)\b"
    # "None" answers a question about an amount as well as a number does.
    r"|\b(?:none|unlimited|(?:not|n['’]t|never) (?:get|receive|earn|accrue|pay|eligible|entitled))\b"
)


@dataclass(kw_only=True, eq=False)
class Candidate:
    """A sentence of a hit, whose signals grow as the stages read it."""

    hit: Hit
    position: int
    signals: dict[str, float]
    # The list that it answers together with, if any.
    group: Group | None = None
    # The models' own outputs, for the stages that read it.
    raw: dict[str, float] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The sentence itself."""
        span = self.hit.chunk.spans[self.position]
        return self.hit.chunk.text[span.start : span.end]

    @property
    def in_context(self) -> str:
        """The sentence after its heading and its lead-in, if it has them."""
        chunk = self.hit.chunk
        spans = [chunk.spans[at] for at in (*chunk.spans[self.position].needs[-1:], self.position)]
        texts = [*(f"{heading}:" for heading in chunk.headings[-1:]), *(chunk.text[s.start : s.end] for s in spans)]
        return " ".join(texts)[:_READ_CHARACTERS]


def score(searcher: Searcher, ranking: Ranking, *, portion: float = 1.0) -> dict[Candidate, float]:
    """Return the log odds of each sentence of the leading hits, using a portion of the turn's allowance."""
    hits = ranking.hits[:MAX_HITS]
    candidates = [candidate for hit in hits for candidate in _candidates(searcher, ranking, hit)]
    allowance = {stage: round(size * portion) for stage, size in ALLOWANCE.items()}
    query = ranking.ask.for_models

    def odds() -> dict[Candidate, float]:
        return {candidate: searcher.weigh("sentence", candidate.signals) for candidate in candidates}

    def cost(hit: Hit) -> int:
        return estimate_word_pieces(f"{query} {hit.chunk.search_text[:_READ_CHARACTERS]}")

    def best_hits(stage: str) -> list[Hit]:
        return _afford(dict.fromkeys(c.hit for c in _contenders(odds())), cost, allowance[stage])

    if searcher.embedder:
        close = _afford(_contenders(odds()), lambda c: estimate_word_pieces(c.in_context) + 2, allowance["similarity"])
        cosines = searcher.compare(ranking.ask.in_full, [c.in_context for c in close])
        _record("similarity", candidates, dict(zip(close, cosines, strict=True)))
    if searcher.reranker and searcher.reader:
        # The reader marks a span, which a verdict is not, so the reranker has its share instead.
        if ranking.ask.wants_verdict:
            allowance |= {"rerank": allowance["rerank"] + allowance["answer"], "answer": 0}
        judged = best_hits("rerank")
        logits = searcher.reranker.score(query, [hit.chunk.search_text[:_READ_CHARACTERS] for hit in judged])
        relevance = dict(zip(judged, logits, strict=True))
        _record("rerank", candidates, {c: relevance[c.hit] for c in candidates if c.hit in relevance})
        _read(searcher.reader, query, best_hits("answer"), candidates)
        for candidate in candidates:
            # For any yes or no it is less sure a guide, which a weight of its own allows for.
            candidate.signals["answer_yes_or_no"] = candidate.signals["answer"] * ranking.ask.is_yes_or_no
    return odds()


def pooled(odds: Mapping[Candidate, float]) -> dict[Candidate, float]:
    """Lift each list to the odds that any of its items answers. Apart, each would lose to a lone sentence."""
    lists: dict[tuple[Hit, Group], list[float]] = {}
    for candidate, own in odds.items():
        if candidate.group:
            lists.setdefault((candidate.hit, candidate.group), []).append(own)
    lifts = {key: math.log(sum(math.exp(own - max(all_odds)) for own in all_odds)) for key, all_odds in lists.items()}
    return {c: own + (lifts[c.hit, c.group] if c.group else 0.0) for c, own in odds.items()}


def _read(reader: Reader, query: str, hits: Sequence[Hit], candidates: Sequence[Candidate]) -> None:
    """Record how well each sentence of the hits answers."""
    passages = [[f"{' > '.join(hit.chunk.headings)}:", *(c.text for c in candidates if c.hit is hit)] for hit in hits]
    logits = {hit: found[1:] for hit, found in zip(hits, reader.read(query, passages), strict=True)}
    _record("answer", candidates, {c: logits[c.hit][c.position] for c in candidates if c.hit in logits})


def _candidates(searcher: Searcher, ranking: Ranking, hit: Hit) -> Iterable[Candidate]:
    ask, chunk, language = ranking.ask, hit.chunk, searcher.language
    texts = [chunk.text[span.start : span.end] for span in chunk.spans]
    above = extract_stems(" ".join([chunk.edition, *chunk.headings]), language)
    own = [extract_stems(text, language) for text in texts]
    personal = {stem_word(word, language) for word in ranking.personal}
    wants_number, wants_code = bool(_WANTS_NUMBER.search(ask.text)), bool(_WANTS_CODE.search(ask.text))
    clauses = tuple(f"{number}{end} " for number in ask.numbers if "." in number for end in ("", "."))
    whole = ranking.vocabulary.share(above.union(*own))
    asked = extract_stems(ask.in_full, language)
    together = {at: group for group in groups(chunk, asked | personal, language) for at in group.members}
    for at, span in enumerate(chunk.spans):
        group, has_number = together.get(at), bool(_NUMBER.search(texts[at], 3 if span.own_line else 0))
        special = 0.0 if span.own_line or not ask.is_brief else _unasked_condition(texts[at], asked)
        said = own[at].union(*(own[need] for need in span.needs))
        coverage = ranking.vocabulary.share(said | above)
        signals = {
            "chunk": hit.fused,
            "coverage": coverage,
            "chunk_coverage": whole,
            # The models favour what answered the earlier question, so what is new must count for more.
            "only_subject": coverage * (ask.follows and len(ranking.vocabulary.rarity) <= 2),
            "repeated": (1 - coverage) * (texts[at] in ask.answered),
            "lead_in": float(texts[at].endswith(":")),
            "number_wanted": float(wants_number and has_number),
            "variants": float(bool(group and not group.is_steps) and ask.is_brief and wants_number and has_number),
            "step_wanted": float(bool(STEP.match(texts[at])) and wants_steps(ask.text)),
            # The amount in a special case is not the amount.
            "special_case": special * wants_number,
            "code_wanted": float(wants_code and span.code),
            # A clause that is asked for by its number beats a mention of it.
            "clause": float(any(texts[n].startswith(clauses) for n in (at, *span.needs))),
            "code": float(ask.has_code_in(texts[at])),
            "personal": coverage * (not personal.isdisjoint(said | above)),
            "address": coverage * (ask.wants_address and bool(span.links)),
        }
        yield Candidate(hit=hit, position=at, signals=signals, group=group)


def _unasked_condition(sentence: str, asked: Set[str]) -> float:
    """Return how far a sentence holds only under a condition that the question does not mention."""
    clauses = list(filter(None, map(extract_stems, _CONDITION.findall(sentence))))
    # "Two days before payday" has the subject of "When is payday?" only as its condition.
    if any(clause & asked for clause in clauses) and asked.isdisjoint(extract_stems(_CONDITION.sub("", sentence))):
        return 1.0
    return max((len(clause - asked) / len(clause) for clause in clauses), default=0.0)


def _contenders[Item](odds: Mapping[Item, float]) -> list[Item]:
    """Return the items that could still win, best first."""
    best = max(odds.values(), default=0.0)
    return sorted((item for item in odds if odds[item] > best - _HOPELESS), key=lambda item: -odds[item])


def _afford[Item](items: Iterable[Item], cost: Callable[[Item], int], allowance: int) -> list[Item]:
    """Take items in order until the allowance runs out."""
    taken = []
    for item in items:
        if allowance <= 0:
            break
        allowance -= cost(item)
        taken.append(item)
    return taken


def _record(stage: str, candidates: Sequence[Candidate], outputs: Mapping[Candidate, float]) -> None:
    best = max(outputs.values(), default=0.0)
    unread, widest = _UNREAD[stage]
    for candidate in candidates:
        if candidate in outputs:
            candidate.raw[stage] = float(outputs[candidate])
            candidate.signals[stage] = max(widest, float(outputs[candidate] - best))
        else:
            candidate.signals[stage] = unread
