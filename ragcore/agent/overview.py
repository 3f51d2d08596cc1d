"""Answers to questions about the collection itself: the list of its documents, and the outline of one."""

from collections.abc import Sequence
from itertools import groupby, islice, takewhile
from pathlib import PurePosixPath

from ragcore.budget.candidates import Passage, PastTurn, Sentence
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.knowledge.search import search
from ragcore.store.documents import Document
from ragcore.store.turn_sources import LISTING_ID
from ragcore.text.words import extract_stems

_OVERVIEW_ID_PREFIX = "overview:"
# A longer overview would not fit in a typical budget.
_MAX_DOCUMENTS = 60
_MAX_SECTIONS = 30
_MIN_NAME_SIMILARITY = 0.5
# In a request for an outline, these words are not part of a document's name.
_REQUEST_STEMS = extract_stems(
    "document doc file source page article pdf summarise summarize summary outline overview tldr content give write "
    "brief briefly short quick whole table main point key takeaway gist rundown synopsis section heading cover sum up "
    "show need say overall topic structure walk through high level describe"
)


def has_document_name(request: str) -> bool:
    """Return whether an outline `request` names a document, which "summarise this document" does not."""
    return bool(extract_stems(request) - _REQUEST_STEMS)


def resolve_document(collection: Collection, request: str, history: Sequence[PastTurn]) -> str | None:
    """Return the source of the document that an outline `request` refers to, or None."""
    if not has_document_name(request):
        return _find_implied_source(collection, history)
    document = _find_document_by_name(collection.documents(), extract_stems(request) - _REQUEST_STEMS)
    return document.source if document else None


def format_overview(passages: Sequence[Passage]) -> str | None:
    """Format the `passages` of an overview as an answer. Return None if they are search results."""
    if not passages or not passages[0].id.startswith(_OVERVIEW_ID_PREFIX):
        return None
    if passages[0].id == LISTING_ID:
        return "\n".join(sentence.text for sentence in passages[0].sentences) + " [1]"
    sections = map(_format_section, sorted(passages, key=lambda passage: passage.position))
    return "\n\n".join([f"{passages[0].headings[0]}, by the opening of each section:", *sections])


def build_document_list(collection: Collection) -> tuple[Passage, ...]:
    """Return the list of documents, as one passage."""
    documents = collection.documents()
    lines = [f"- {document.title} ({document.source})" for document in documents[:_MAX_DOCUMENTS]]
    if len(documents) > len(lines):
        suffix = ", among them:"
    elif lines:
        suffix = ":"
    else:
        suffix = "."
    lead_in = f"This collection has {counted(len(documents), 'document')}{suffix}"
    sentences = (
        Sentence(text=lead_in, score=1, confidence=1),
        *(
            Sentence(text=line, score=1 - index / (2 * len(lines)), confidence=1, needs=(0,), own_line=True)
            for index, line in enumerate(lines)
        ),
    )
    return (Passage(id=LISTING_ID, number=1, source=collection.name, label="", score=1, sentences=sentences),)


def build_outline(collection: Collection, source: str) -> tuple[Passage, ...]:
    """Return the start of each section of `source`, scored so that the deepest and last are trimmed first."""
    chunks = collection.document(source)
    first_chunks = [next(section) for _, section in groupby(chunks, key=lambda chunk: chunk.headings)]
    if len(first_chunks) <= 1:  # a document without sections is sampled instead
        first_chunks = chunks[:: len(chunks) // _MAX_SECTIONS + 1]
    selected = islice(sorted(first_chunks, key=lambda chunk: len(chunk.headings)), _MAX_SECTIONS)
    return tuple(_build_section_passage(chunk, number) for number, chunk in enumerate(selected, 1))


def _format_section(passage: Passage) -> str:
    text = f"{passage.label}:" if passage.label else ""
    for sentence in passage.sentences:
        text += ("\n" if sentence.own_line or sentence.code else " ") + sentence.text
    return text.strip() + ("\n" if passage.sentences[-1].code else " ") + f"[{passage.number}]"


def _find_document_by_name(documents: Sequence[Document], name_stems: frozenset[str]) -> Document | None:
    """Find the document whose title or file name matches `name_stems`, allowing one extra stem such as "policy"."""

    def compute_similarity(document: Document) -> float:
        names = (document.title, PurePosixPath(document.source).stem, document.source)
        similarities = (
            len(name_stems & stems) / len(name_stems | stems)
            for stems in map(extract_stems, names)
            if stems and len(name_stems - stems) <= 1
        )
        return max(similarities, default=0)

    best_document = max(documents, key=compute_similarity, default=None)
    if best_document and compute_similarity(best_document) >= _MIN_NAME_SIMILARITY:
        return best_document
    return None


def _find_implied_source(collection: Collection, history: Sequence[PastTurn]) -> str | None:
    """Return the source that "this document" refers to: the only one, or the best match for the last question."""
    documents = collection.documents()
    if len(documents) == 1:
        return documents[0].source
    if not history:
        return None
    retrieval = search(collection, history[-1].user, history=history[-4:-1], rerank=False)
    return retrieval.passages[0].source if retrieval.in_scope else None


def _build_section_passage(chunk: StoredChunk, number: int) -> Passage:
    """Return the first span of `chunk`, and if that is a lead-in, the spans that depend on it."""
    score = 1 - number / (2 * _MAX_SECTIONS)
    spans = [chunk.spans[0], *takewhile(lambda span: 0 in span.needs, chunk.spans[1:])]
    sentences = tuple(
        Sentence(
            text=chunk.text[span.start : span.end],
            score=score / 2 if span.needs else score,
            confidence=1,
            needs=span.needs,
            own_line=span.own_line,
            code=span.code,
            links=span.links,
        )
        for span in spans
    )
    return Passage(
        id=f"{_OVERVIEW_ID_PREFIX}{chunk.id}",
        number=number,
        source=chunk.source,
        position=chunk.position,
        page=chunk.page,
        headings=chunk.headings,
        label=chunk.headings[-1] if len(chunk.headings) > 1 else "",
        score=score,
        sentences=sentences,
    )
