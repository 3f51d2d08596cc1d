"""Items and rows that answer together, such as an allowance for each office or the steps of a procedure."""

import re
from collections.abc import Set
from dataclasses import dataclass
from statistics import fmean

from ragcore.knowledge.indexing.chunks import Chunk
from ragcore.text.words import extract_stems

STEP = re.compile(r"\d{1,3}[.)] ")
# Items that share this much of their words are variants of one statement.
_ALIKE = 0.25


@dataclass(frozen=True, kw_only=True)
class Group:
    """Spans of a chunk, by position, of which a question wants all or none."""

    members: tuple[int, ...]
    is_steps: bool


def groups(chunk: Chunk, asked: Set[str], language: str) -> list[Group]:
    """Return the chunk's steps, and its variants of one statement unless an asked stem tells them apart."""
    lists: dict[tuple[int, ...], list[int]] = {}
    for at, span in enumerate(chunk.spans):
        if span.own_line and not span.code:
            lists.setdefault(span.needs, []).append(at)
    found = []
    for members in (members for members in lists.values() if len(members) > 1):
        texts = [chunk.text[chunk.spans[at].start : chunk.spans[at].end] for at in members]
        own = [extract_stems(text, language) for text in texts]
        shared = frozenset.intersection(*own)
        are_variants = len(shared) >= _ALIKE * fmean(map(len, own)) and asked.isdisjoint(set().union(*own) - shared)
        if (is_steps := all(map(STEP.match, texts))) or are_variants:
            found.append(Group(members=tuple(members), is_steps=is_steps))
    return found
