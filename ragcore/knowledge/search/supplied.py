"""Passages that the user's own retriever found, scored as a collection's would be."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ragcore.budget.candidates import Passage, Sentence
from ragcore.errors import InvalidInputError, RagcoreError
from ragcore.knowledge.indexing.chunking import MERGE_PIECES
from ragcore.knowledge.indexing.chunks import Span, StoredChunk
from ragcore.knowledge.search import retrieve, with_reranking
from ragcore.knowledge.search.retrieval import Analysis, Retrieval
from ragcore.knowledge.search.searcher import Searcher
from ragcore.models.embedding import Embedder
from ragcore.models.local.bert import Vectors
from ragcore.models.local.minilm import DIMENSIONS, load_minilm
from ragcore.text.languages import ENGLISH_LIKE_LANGUAGES, detect_language
from ragcore.text.sentences import estimate_word_pieces, split_sentences
from ragcore.text.words import split_words, stem_word

_LIST_MARK = r"[ \t]{0,12}(?:[-*+|#]|\d{1,3}[.)] )"
# A fenced block, or else the lines up to a blank one, a list item, a row or a fence.
_BLOCK = re.compile(
    r"(?P<code>(?P<fence>`{3,}+|~{3,}+)(?s:.*?)(?:\n[ \t]*+(?P=fence)|\Z))"
    rf"|\S.*+(?:\n(?!{_LIST_MARK}|[ \t]*+(?:\n|```|~~~)).++)*+"
)
# BM25's usual constants.
_SATURATION, _LENGTH_SHARE = 1.2, 0.75


def score_supplied(question: str, items: Iterable[Any], *, rerank: bool = True) -> Retrieval:
    """Split the passages into sentences, to the letter, and score them. Any that the search passed over score 0."""
    read = list(map(_read, items))
    language = detect_language("\n".join(item.text for item in read))
    chunks: list[StoredChunk] = []
    origins: list[_Item] = []
    for number, item in enumerate(read, 1):
        text, source = item.text, item.source
        for spans in _runs(text, language):
            start = spans[0].start
            chunk = StoredChunk(
                id=len(chunks),
                source=source or item.url or item.id or f"passage {number}",
                position=len(chunks),
                text=text[start : spans[-1].end],
                headings=(source,),
                page=None,
                spans=tuple(replace(span, start=span.start - start, end=span.end - start) for span in spans),
            )
            chunks.append(chunk)
            origins.append(item)
    if not chunks:
        return Retrieval(analysis=Analysis(query=question))
    notices: tuple[str, ...] = ()
    try:
        # No vector is stored for these, so the faster embedder reads them.
        embedder = load_minilm() if language in ENGLISH_LIKE_LANGUAGES else None
    except RagcoreError as error:
        embedder, notices = None, (f"The passages were scored by their words alone. {error}",)
    searcher = Searcher(corpus=_Supplied(chunks, language, embedder), language=language, embedder=embedder)
    if rerank and embedder:
        searcher, notices = with_reranking(searcher)
    found = retrieve(searcher, question, limit=len(chunks))
    scored = {passage.id for passage in found.passages}
    rest = [chunk for chunk in chunks if str(chunk.id) not in scored]
    passed_over = (_unscored(chunk, number) for number, chunk in enumerate(rest, len(scored) + 1))
    passages = tuple(
        replace(passage, url=origins[passage.position].url, document_id=origins[passage.position].id)
        for passage in (*found.passages, *passed_over)
    )
    return replace(found, passages=passages, notices=notices)


@dataclass(frozen=True)
class _Item:
    text: str
    source: str
    url: str | None
    id: str | None


class _Supplied:
    """Chunks in memory, of which only those that a search asks about are embedded."""

    def __init__(self, chunks: Sequence[StoredChunk], language: str, embedder: Embedder | None) -> None:
        self.size = len(chunks)
        self._chunks, self._embedder = chunks, embedder
        self._counts = [
            Counter(stem_word(word, language) for word in split_words(chunk.search_text)) for chunk in chunks
        ]
        self._holders = Counter(word for counts in self._counts for word in counts)
        self._vectors: dict[int, Vectors] = {}

    def nearest(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        # The retriever has ranked them by meaning already.
        return [(chunk.id, 0.0) for chunk in self._chunks[:k]]

    def matching(self, terms: Sequence[str], k: int, language: str) -> list[tuple[int, float]]:
        held = {stem_word(term, language): n for term, n in self.frequencies(terms, language).items() if n}
        rarity = {word: math.log(1 + (self.size - n + 0.5) / (n + 0.5)) for word, n in held.items()}
        usual = sum(counts.total() for counts in self._counts) / self.size or 1
        scores = []
        for at, counts in enumerate(self._counts):
            damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * counts.total() / usual)
            scores.append((at, sum(rarity[word] * counts[word] / (counts[word] + damping) for word in rarity)))
        return sorted((hit for hit in scores if hit[1]), key=lambda hit: -hit[1])[:k]

    def frequencies(self, terms: Sequence[str], language: str) -> dict[str, int]:
        return {term: self._holders[stem_word(term, language)] for term in terms}

    def chunks(self, ids: Sequence[int]) -> list[StoredChunk]:
        return [self._chunks[at] for at in ids]

    def vectors(self, ids: Sequence[int]) -> Vectors:
        assert self._embedder
        new = [at for at in ids if at not in self._vectors]
        self._vectors.update(zip(new, self._embedder.embed([self._chunks[at].search_text for at in new]), strict=True))
        return np.array([self._vectors[at] for at in ids], np.float32).reshape(-1, DIMENSIONS)


def _runs(text: str, language: str) -> Iterator[list[Span]]:
    """Yield runs of sentences about as long as a chunk. A list or a block of code stays with its lead-in."""
    run: list[Span] = []
    lead_in: tuple[int, ...] = ()
    size = 0
    for block in _BLOCK.finditer(text):
        is_code, end = bool(block["code"]), block.start()
        own_line = is_code or bool(re.match(_LIST_MARK, block[0]))
        for sentence in [block[0]] if is_code else split_sentences(block[0], language):
            start = text.index(sentence, end)
            end, lead_in = start + len(sentence), lead_in if own_line else ()
            if size > MERGE_PIECES and not lead_in:
                yield run
                run, size = [], 0
            run.append(
                Span(start=start, end=end, needs=lead_in, own_line=own_line and start == block.start(), code=is_code)
            )
            size += estimate_word_pieces(sentence)
        if not own_line and sentence.endswith(":"):
            lead_in = (len(run) - 1,)
    if run:
        yield run


def _unscored(chunk: StoredChunk, number: int) -> Passage:
    sentences = tuple(
        Sentence(
            text=chunk.text[span.start : span.end], score=0, needs=span.needs, own_line=span.own_line, code=span.code
        )
        for span in chunk.spans
    )
    return Passage(
        id=str(chunk.id),
        number=number,
        source=chunk.source,
        position=chunk.position,
        label=chunk.headings[-1],
        score=0,
        sentences=sentences,
    )


def _read(item: Any) -> _Item:
    if hasattr(item, "page_content"):
        item = {"id": getattr(item, "id", None), **item.metadata, "text": item.page_content}
    fields = item if isinstance(item, Mapping) else {"text": item}
    if not isinstance(fields.get("text"), str):
        raise InvalidInputError(
            f"A passage cannot be a {type(item).__name__} with no text. Give strings, dicts with text and source, "
            "or LangChain Documents."
        )
    url, id = (None if fields.get(name) is None else str(fields[name]) for name in ("url", "id"))
    return _Item(fields["text"], str(fields.get("source") or ""), url, id)
