"""Labels for passages: what tells each from the others, in as few tokens as will do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ragcore.budget.limits import Budget
from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.text.languages import get_stop_words

_MAX_WORDS, _MAX_CHARACTERS = 4, 48
# A file name such as a hash costs many tokens and says nothing.
_HASH = re.compile(r"(?=[a-f]*\d)[\da-f]{8,}\b")


def labels(chunks: Sequence[StoredChunk], scores: Sequence[float]) -> list[str]:
    """Label each chunk by its heading, and by as much of its place as sets it apart from its rivals."""
    found = []
    for chunk, score in zip(chunks, scores, strict=True):
        # A passage that is seldom sent must not lengthen the label of one that always is.
        least = min(score, Budget.relevance_floor)
        alike = [
            other
            for other, its_score in zip(chunks, scores, strict=True)
            if its_score >= least and _short(other.headings[-1]) == _short(chunk.headings[-1])
        ]
        found.append(_label(chunk, alike))
    return found


def _label(chunk: StoredChunk, alike: Sequence[StoredChunk]) -> str:
    heading = chunk.headings[-1]
    if not heading or _HASH.match(heading):
        return ""
    is_ambiguous = any(other.headings[-1] != heading for other in alike)
    marks = [next(_differences(chunk, other), "") for other in alike if other.headings[-1] == heading]
    return " > ".join(filter(None, dict.fromkeys([*marks, heading if is_ambiguous else _short(heading)])))


def _differences(chunk: StoredChunk, other: StoredChunk) -> Iterator[str]:
    """Yield what a chunk has that another with its heading lacks, the most telling first."""
    theirs = set(map(_short, other.headings))
    for heading in reversed(chunk.headings[:-1]):
        if heading not in other.headings:
            yield heading if _short(heading) in theirs else _short(heading)
    if chunk.edition and chunk.edition != other.edition:
        yield chunk.edition
    if chunk.source != other.source and chunk.headings == other.headings:
        path, other_path = (PurePosixPath(each.source).with_suffix("").parts for each in (chunk, other))
        yield from (part for part in reversed(path) if part not in other_path and not _HASH.match(part))


def _short(heading: str) -> str:
    # Only the label carries a question that is a heading, and its answer may be just "No."
    if heading.endswith(("?", "？")):
        return heading
    kept = heading.split()[:_MAX_WORDS]
    while len(kept) > 1 and (kept[-1].lower() in get_stop_words() or len(" ".join(kept)) > _MAX_CHARACTERS):
        kept.pop()
    return " ".join(kept)[:_MAX_CHARACTERS].rstrip(" :,;|-–—")
