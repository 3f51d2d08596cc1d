"""Cutting a document into chunks that follow its headings."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ragcore.knowledge.indexing.chunks import Chunk, Span
from ragcore.knowledge.indexing.units import DraftSpan, Paragraph, paragraphs, size
from ragcore.knowledge.readers.blocks import Block
from ragcore.text.languages import ENGLISH
from ragcore.text.sentences import estimate_word_pieces, split_by_word_pieces

# MiniLM reads 256 word pieces. The rest is a margin, since sizes here are estimates.
MAX_PIECES = 230
# Neighbouring paragraphs share a chunk up to this size.
MERGE_PIECES = 130
MAX_HEADINGS_PIECES = 48

_YEAR = r"(?:199|20[0-4])\d"
_EDITION_IN_PATH = re.compile(rf"(?<![^\W_])(?:{_YEAR}(?:-[01]\d-[0-3]\d)?|v\d{{1,3}}(?:\.\d{{1,3}}){{0,2}})(?![^\W_])")
_EDITION_IN_TEXT = re.compile(
    rf"(?i)(?:effective|valid|in force|(?:last )?(?:updated|revised|reviewed)|issued|published|dated?)\b.{{0,30}}?"
    rf"\b({_YEAR})\b|(version \d[\d.]{{0,8}})\b"
)


def chunk(
    blocks: Sequence[Block], *, name: str, title: str = "", edition: str = "", language: str = ENGLISH
) -> list[Chunk]:
    """Cut a document into chunks. A title or edition that it does not state comes from its opening or its path."""
    blocks = [block for block in blocks if block.text.strip()]
    title = title or _title(blocks, name)
    edition = _edition(edition, blocks, name)
    chunks = []
    for headings, page, section in _sections(blocks, title):
        room = MAX_PIECES - estimate_word_pieces(" > ".join(headings)) - estimate_word_pieces(edition)
        chunks += [_assemble(units, headings, edition, page) for units in _pack(paragraphs(section, language), room)]
    return chunks


def _file_words(name: str) -> tuple[str, bool]:
    """A file's name with spaces for its separators, and whether it is made of words and not a hash or a number."""
    stem = re.sub(r"[-_\s]+", " ", PurePosixPath(name).stem).strip()
    return stem, sum(len(word) for word in stem.split() if word.isalpha()) > len(stem) / 2


def _title(blocks: Sequence[Block], name: str) -> str:
    """Prefer a heading that stands over the whole document, then a file name of words, then a short first line."""
    first = blocks[0] if blocks else Block(kind="paragraph", text="")
    stem, wordy = _file_words(name)
    if first.kind == "heading":
        peers = [at for at, block in enumerate(blocks) if block.kind == "heading" and block.level <= first.level]
        # With nothing under it, the first heading is a title whatever its level.
        return first.text if peers[1:2] in ([], [1]) or not wordy else stem
    is_title = first.kind == "paragraph" and 0 < len(first.text) <= 80 and first.text[-1] not in ".:"
    return first.text if is_title and not wordy else stem


def _edition(stated: str, blocks: Sequence[Block], name: str) -> str:
    """The year, date or version that tells a document from others of its title."""
    if stated:
        return date[0] if (date := re.match(r"\d{4}-\d\d-\d\d", stated)) else stated[:24]
    # The digits in a name such as 7f3a-2014-2290 are no year.
    is_code = not _file_words(_EDITION_IN_PATH.sub("year", name))[1]
    if named := _EDITION_IN_PATH.findall(str(PurePosixPath(name).parent) if is_code else name):
        return str(named[-1])
    dated = (found for block in blocks[:3] if (found := _EDITION_IN_TEXT.match(block.text)))
    return next((found[1] or found[2] for found in dated), "")


def _sections(blocks: Sequence[Block], title: str) -> Iterator[tuple[tuple[str, ...], int | None, list[Block]]]:
    """Yield each run of blocks on one page under one heading, with its heading path."""
    above: list[Block] = []
    fresh: list[Block] = []
    run: list[Block] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        at_heading = following is None or following.kind == "heading"
        if block.kind == "heading":
            above = [heading for heading in above if heading.level < block.level]
        # A heading with nothing under it is the only place where its words can be found.
        childless = at_heading and (following is None or following.level <= block.level)
        if block.kind == "heading" and not childless and estimate_word_pieces(block.text) <= MAX_HEADINGS_PIECES:
            above.append(block)
            fresh.append(block)
            continue
        run.append(block)
        if following is None or at_heading or following.page != block.page:
            path = _shorten(list(dict.fromkeys([title, *(heading.text for heading in above)])))
            # A heading that was cut from the path, or has a footnote, is written out once above its text.
            yield path, block.page, [heading for heading in fresh if heading.text not in path or heading.notes] + run
            fresh, run = [], []


def _shorten(path: Sequence[str]) -> tuple[str, ...]:
    """Keep a heading path within its share of a chunk, by cutting every heading alike."""
    if estimate_word_pieces(" > ".join(heading[:1000] for heading in path)) <= MAX_HEADINGS_PIECES:
        return tuple(path)
    path = [path[0], *path[1:][-3:]]
    return tuple(next(split_by_word_pieces(heading, MAX_HEADINGS_PIECES // len(path)), "") for heading in path)


def _pack(section: Sequence[Paragraph], room: int) -> list[list[DraftSpan]]:
    """Join short paragraphs and divide long ones."""
    packed: list[list[DraftSpan]] = []
    is_open = False
    for paragraph in section:
        total = size(paragraph.units)
        if is_open and not paragraph.alone and size(packed[-1]) + total <= MERGE_PIECES:
            packed[-1] += paragraph.units
        else:
            packed += _divide(paragraph.units, total / math.ceil(max(total, 1) / room), room)
        is_open = not paragraph.alone
    return packed


def _divide(units: Sequence[DraftSpan], target: float, room: int) -> list[list[DraftSpan]]:
    """Divide a paragraph into parts near the target size, repeating in each what its units need."""
    parts: list[list[DraftSpan]] = [[]]
    for unit in units:
        part = parts[-1]
        is_full = size(part) >= target or size(part) + unit.size > room
        if is_full and not set(part) <= set(unit.needs):
            # A lead-in moves with what it introduces.
            if unit.own_line and part[-1] in unit.needs and part[-1].text.endswith(":"):
                part.pop()
            context = list(unit.needs)
            while len(context) > 1 and size(context) + unit.size * (not unit.code) > room:
                context.pop(0)
            parts.append(context)
        parts[-1].append(unit)
    return parts


def _assemble(units: Sequence[DraftSpan], headings: tuple[str, ...], edition: str, page: int | None) -> Chunk:
    text, spans = "", []
    positions = {unit: position for position, unit in enumerate(units)}
    for unit in units:
        if text:
            text += "\n" if unit.opens_block else " "
        needs = tuple(positions[needed] for needed in unit.needs if needed in positions)
        start, text = len(text), text + unit.text
        spans.append(
            Span(start=start, end=len(text), needs=needs, own_line=unit.own_line, code=unit.code, links=unit.links)
        )
    return Chunk(text=text, headings=headings, edition=edition, page=page, spans=tuple(spans))
