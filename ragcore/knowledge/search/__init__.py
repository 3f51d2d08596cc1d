"""From a question to passages whose sentences are scored for packing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

from ragcore.budget.candidates import Passage, PastTurn, Sentence
from ragcore.errors import RagcoreError
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search.followups import follow_chance, later_readings, readings, thread
from ragcore.knowledge.search.judging import measure, related
from ragcore.knowledge.search.passages import MAX_PASSAGES, Scored, assemble
from ragcore.knowledge.search.query import Ask, entities, read_asks
from ragcore.knowledge.search.ranking import rank
from ragcore.knowledge.search.retrieval import Analysis, Retrieval
from ragcore.knowledge.search.scoring import pooled, score
from ragcore.knowledge.search.searcher import Calibration, Searcher
from ragcore.knowledge.search.survey import calibrate, survey
from ragcore.knowledge.search.vocabulary import corrected, corrections
from ragcore.knowledge.search.weights import chance
from ragcore.models.local.minilm import load_minilm
from ragcore.models.local.reader import load_reader
from ragcore.models.local.reranker import load_reranker
from ragcore.text.languages import ENGLISH, ENGLISH_LIKE_LANGUAGES, detect_language
from ragcore.text.words import expand_terms, extract_terms

_TOPIC_WORDS_SHOWN = 8
# An off-topic request can always be read as a follow-up, so a less likely reading does not put it in scope.
_PLAUSIBLE = 0.3


def search(
    collection: Collection,
    question: str,
    *,
    history: Sequence[PastTurn] = (),
    facts: Sequence[str] = (),
    rewritten: str | None = None,
    rerank: bool = True,
) -> Retrieval:
    """Find the passages for a question, best first."""
    query = rewritten or question
    if not collection.size or not question.strip():
        return Retrieval(analysis=Analysis(query=query))
    searcher, notices = searcher_for(collection, query, rerank=rerank)
    found = retrieve(searcher, query, history=() if rewritten else history, facts=facts)
    follow_up = found.analysis.follow_up
    if rewritten and history:
        follow_up = follow_chance(searcher, question, thread(searcher, history), history[-1].assistant) > 0.5
    return replace(found, analysis=replace(found.analysis, follow_up=follow_up), notices=notices)


def searcher_for(collection: Collection, question: str, *, rerank: bool) -> tuple[Searcher, tuple[str, ...]]:
    """Choose the models that can read both the collection and the question, and say what the user should know."""
    about = survey(collection)
    # Only a multilingual embedder can do anything for a question in another language.
    language = detect_language(question, about.language) if about.multilingual else about.language
    embedder = collection.embedder if about.multilingual or language in ENGLISH_LIKE_LANGUAGES else None
    compares = embedder and language == about.language and (language == ENGLISH or not about.multilingual)
    searcher = Searcher(
        corpus=collection,
        language=language,
        shares_words=language == about.language,
        embedder=embedder,
        comparer=load_minilm() if compares else None,
        calibration=calibrate(collection, embedder) if embedder else Calibration(),
    )
    searcher, notices = with_reranking(searcher) if rerank else (searcher, ())
    return searcher, (*notices, *filter(None, [about.unmeasured]))


def with_reranking(searcher: Searcher) -> tuple[Searcher, tuple[str, ...]]:
    """Add the reranker and the reader where they can read the language; if they cannot be loaded, return a notice."""
    if searcher.language not in ENGLISH_LIKE_LANGUAGES or not searcher.shares_words:
        return searcher, ()
    try:
        return replace(searcher, reranker=load_reranker(), reader=load_reader()), ()
    except RagcoreError as error:
        return searcher, (f"Searched without the reranker, which could not be loaded. {error}",)


def retrieve(
    searcher: Searcher,
    question: str,
    *,
    history: Sequence[PastTurn] = (),
    facts: Sequence[str] = (),
    limit: int = MAX_PASSAGES,
) -> Retrieval:
    """Read the question, then rank, score and judge each thing that it asks."""
    spellings = corrections(searcher, question)
    text = corrected(question, spellings)
    asks, earlier = read_asks(text, searcher.language), thread(searcher, history)
    context, answered = earlier, history[-1].assistant if history else ""
    searched: list[list[Scored]] = []
    for ask in asks:
        if searched:
            options = later_readings(searcher, ask, context, answered)
        else:
            options = readings(ask, context, answered, follow_chance(searcher, text, context, answered))
        searched.append(_search_readings(searcher, options, facts, len(asks)))
        # The next question may continue this one, as it would a turn.
        best = searched[-1][0]
        context = [*(context if best.ranking.ask.follows else ()), ask.text]
        answered = max(best.odds, key=best.odds.__getitem__).text if best.odds else ""
    scored, first = list(chain(*searched)), searched[0][0].ranking
    topic = extract_terms(" ".join(earlier), searcher.language)[:_TOPIC_WORDS_SHOWN] if first.ask.follows else []
    analysis = Analysis(
        query=" ".join([first.ask.in_full, *(ask.text for ask in asks[1:])]),
        follow_up=first.ask.follows,
        entities=entities(question),
        expansions=(*spellings.values(), *expand_terms(text)),
        topic=tuple(dict.fromkeys([*topic, *first.personal])),
    )
    relatedness = max(reading.relatedness for reading in scored)
    return Retrieval(analysis=analysis, passages=assemble(question, scored, limit), relatedness=relatedness)


def _search_readings(
    searcher: Searcher, options: Sequence[tuple[Ask, float]], facts: Sequence[str], asks: int
) -> list[Scored]:
    """Search each reading of one of so many asks, and return them likeliest first."""
    found = []
    for ask, prior in options:
        ranking = rank(searcher, ask, facts)
        odds = score(searcher, ranking, portion=(asks * len(options)) ** -0.5)
        measures = measure(searcher, ranking, odds)
        confidence = chance(searcher.weigh("answered", measures))
        # A reading that finds a sure answer is likelier. Here follow-ups get no benefit of the doubt.
        support = math.exp(searcher.weigh("answered", measures | {"follow_up": 0.0}))
        reading = Scored(
            ranking=ranking,
            odds=pooled(odds),
            confidence=confidence,
            relatedness=chance(related(searcher, measures)) if odds and prior >= _PLAUSIBLE else 0.0,
            likelihood=prior * support,
        )
        found.append(reading)
    found.sort(key=lambda reading: -reading.likelihood)
    return [replace(reading, likelihood=reading.likelihood / found[0].likelihood) for reading in found]


def whole_chunks(passages: Sequence[Passage]) -> tuple[Passage, ...]:
    """Make each passage one sentence, kept or dropped whole, to compare with sentence packing."""
    return tuple(replace(passage, sentences=(_joined(passage),)) for passage in passages)


def _joined(passage: Passage) -> Sentence:
    # A fence must start and end its line.
    gaps = ["\n" if one.code or other.code else " " for one, other in pairwise(passage.sentences)]
    return Sentence(
        text="".join(gap + sentence.text for gap, sentence in zip(["", *gaps], passage.sentences, strict=True)),
        own_line=passage.sentences[0].code,
        score=passage.score,
        confidence=max(sentence.confidence for sentence in passage.sentences),
    )
