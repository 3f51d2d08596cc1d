"""How likely a question is to continue the conversation, found by searching it alone and with its context."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ragcore.budget.candidates import PastTurn
from ragcore.knowledge.search.query import Ask, clip, has_cue
from ragcore.knowledge.search.ranking import keyword_scores, surroundings
from ragcore.knowledge.search.searcher import Searcher
from ragcore.knowledge.search.vocabulary import Vocabulary
from ragcore.knowledge.search.weights import chance
from ragcore.models.local.bert import Vectors
from ragcore.text.languages import ENGLISH
from ragcore.text.words import extract_stems

_MAX_TURNS_CARRIED = 3
_LEADERS = 4
# A reading that is less likely than this is not worth a search.
_UNLIKELY = 0.05
# In log odds. Two questions that are asked at once often share a subject, and still each stand alone.
_IN_ONE_MESSAGE = -1.4


def thread(searcher: Searcher, history: Sequence[PastTurn]) -> list[str]:
    """Return the last question and those that it continues, back to the one that opened the topic."""
    carried: list[str] = []
    answered = ""
    for turn in history[-_MAX_TURNS_CARRIED:]:
        goes_on = follow_chance(searcher, turn.user, carried, answered) > 0.5
        carried, answered = [*carried, clip(turn.user)] if goes_on else [clip(turn.user)], turn.assistant
    return carried


def follow_chance(searcher: Searcher, question: str, earlier: Sequence[str], answered: str) -> float:
    """Return the chance that a question continues some earlier ones, the last of which was so answered."""
    return chance(searcher.weigh("follows", evidence(searcher, question, earlier, answered))) if earlier else 0.0


def readings(ask: Ask, earlier: Sequence[str], answered: str, follows: float) -> list[tuple[Ask, float]]:
    """Return the ask as a follow-up, on its own, or both if that is in doubt, each with its chance."""
    following = replace(ask, follows=True, answered=answered, background=clip(" ".join([*earlier, ask.background])))
    return [(reading, odds) for reading, odds in ((following, follows), (ask, 1 - follows)) if odds >= _UNLIKELY]


def later_readings(searcher: Searcher, ask: Ask, earlier: Sequence[str], answered: str) -> list[tuple[Ask, float]]:
    """Read a later question of a message as following the story and the questions before it, or as free of both."""
    earlier = [*filter(None, [ask.background]), *earlier]
    odds = searcher.weigh("follows", evidence(searcher, ask.text, earlier, answered)) + _IN_ONE_MESSAGE
    return readings(replace(ask, background=""), earlier, answered, chance(odds))


def evidence(searcher: Searcher, question: str, earlier: Sequence[str], answered: str) -> dict[str, float]:
    """Compare what the question finds alone, what the earlier ones found, and what they find together."""
    text, topic, language = clip(question), clip(" ".join(earlier)), searcher.language
    alone, before, together = searcher.embed([text, topic, f"{topic} {text}"], query=True)
    own, old = _leaders(searcher, text, alone), _leaders(searcher, topic, before)
    both = _leaders(searcher, f"{topic} {text}", together)
    near = list(surroundings(searcher, keyword_scores(searcher, f"{topic} {clip(answered)}")))
    vocabulary = Vocabulary.of(searcher.corpus, text, language)

    def best(chunks: Sequence[int], vector: Vectors) -> float:
        return max(searcher.closeness(searcher.vectors(chunks), vector), default=0.0)

    def covered(texts: Iterable[str]) -> float:
        return (
            max((vocabulary.share(extract_stems(text, language)) for text in texts), default=0.0)
            if vocabulary.rarity
            else 1
        )

    overlap, anywhere = (covered(chunk.search_text for chunk in searcher.corpus.chunks(ids)) for ids in (old, own))
    cue = language == ENGLISH and has_cue(text)
    return {
        "bias": 1.0,
        "alone": best(own, alone),
        "gain": best(both, together) - best(old, before),
        "leads_to_topic": best(own, before),
        # How much better the question does in the whole collection than around the last answer.
        "elsewhere": best(own, alone) - best([*near, *old], alone),
        "topic_has_terms": overlap,
        "terms_anywhere": anywhere,
        "cue": float(cue),
        "unconnected": float(not overlap and not cue),
        # Pairs of characters overlap, so there are about two to a word.
        "terms": math.log1p(len(vocabulary.rarity) / (2 if language in ("zh", "ja", "ko") else 1)),
        "unknown": len(vocabulary.unknown) / max(1, len(vocabulary.rarity)),
    }


def _leaders(searcher: Searcher, text: str, vector: Vectors) -> list[int]:
    return [*searcher.nearest(vector, _LEADERS), *list(keyword_scores(searcher, text))[:_LEADERS]]
