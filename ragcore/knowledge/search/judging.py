"""Judging whether a search found anything, by measures that are comparable across questions and collections."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from ragcore.knowledge.search.ranking import Ranking
from ragcore.knowledge.search.scoring import Candidate
from ragcore.knowledge.search.searcher import Searcher
from ragcore.text.languages import ENGLISH
from ragcore.text.words import extract_stems, split_words

# Below the first confidence an answer is doubted, and below the second it is declined.
STRONG, WEAK = 0.5, 0.25

_FIRST_PERSON = frozenset({"i", "im", "my", "we", "our"})
_COMPARED = 3
# The range of chance matches that the weights were fitted on.
_NARROWEST, _BROADEST = 0.13, 0.3


def measure(searcher: Searcher, ranking: Ranking, odds: Mapping[Candidate, float]) -> dict[str, float]:
    """Return the best that the search found by each measure, and what the collection gives by chance."""
    ask, vocabulary, calibration = ranking.ask, ranking.vocabulary, searcher.calibration
    hits = list(dict.fromkeys(candidate.hit for candidate in odds))
    coverage = max(
        (vocabulary.share(extract_stems(hit.chunk.search_text, searcher.language)) for hit in hits), default=0.0
    )
    leader = max(odds, key=odds.__getitem__, default=None)
    leading = searcher.compare(ask.in_full, [hit.chunk.search_text for hit in hits[:_COMPARED]])
    has_code = any(hit.signals["code"] for hit in hits)

    def highest(stage: str) -> float:
        return max((c.raw[stage] for c in odds if stage in c.raw), default=0.0)

    return {
        "bias": 1.0,
        "similarity": highest("similarity"),
        "rerank": highest("rerank"),
        "subject": (max(leading) + fmean(leading)) / 2 if leading else 0.0,
        "coverage": coverage,
        # The broader a collection, the likelier it is to have a near miss.
        "chance": min(max(calibration.chance, _NARROWEST), _BROADEST),
        "missing_words": ranking.missing_words,
        # The chance that the best sentence is the one: many equal rivals mean that none answers.
        "lead": 1 / sum(math.exp(own - odds[leader]) for own in odds.values()) if leader else 0.0,
        # These kinds of question often share few of their words with their answer.
        "length": math.log1p(len(split_words(ask.in_full))),
        "follow_up": float(ask.follows),
        "first_person": float(not _FIRST_PERSON.isdisjoint(split_words(ask.in_full))),
        "code_found": float(has_code),
        # Two digits make an identifier surely one, unlike "Q3" or "MP3".
        "code_missing": float(not has_code and any(sum(map(str.isdigit, code)) > 1 for code in ask.codes)),
    }


def related(searcher: Searcher, measures: Mapping[str, float]) -> float:
    """Return the log odds that the question is about the collection."""
    # To English models, any two texts in one other language look somewhat alike, so its words must agree too.
    foreign = searcher.comparer and searcher.language != ENGLISH
    judges = [searcher, replace(searcher, embedder=None)] if foreign else [searcher]
    return min(judge.weigh("related", measures) for judge in judges)
