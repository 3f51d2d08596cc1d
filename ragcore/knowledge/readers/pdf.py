"""Read PDF files: make blocks of their pages' lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median_low

from ragcore.budget.candidates import Link
from ragcore.knowledge.readers.blocks import NOTE_CHARS, Block, Reading
from ragcore.knowledge.readers.pdf_layout import Line
from ragcore.knowledge.readers.pdf_pages import read_pages
from ragcore.knowledge.readers.tables import header_index, table_blocks
from ragcore.knowledge.readers.text import breaks_sentence, item_text, line_gap, reads_as_heading

_PAGE_NUMBER = re.compile(r"\W*(page )?\d{1,4}( ?(of|/) ?\d+)?\W*", re.IGNORECASE)
_WORD = re.compile(r"\w+(?:-\w+)*")
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z])")
_HEADING_SCALE = 1.08
_MAX_HEADING_CHARS = 140
_FULL_LINE_CHARS = 80
_NOTE = re.compile(r"\^?(\d{1,3})(?: |(?=[A-Z]))(?=\S)")
_NOTE_MARK = re.compile(r"(?<!\d) ?\^(\d{1,3})\b")

# By page and number.
_Notes = dict[tuple[int, str], str]


def read(data: bytes) -> Reading:
    """A PDF, with the page of each block."""
    pages = read_pages(data)
    sizes: Counter[float] = Counter()
    for line in pages.lines:
        sizes[line.size] += len(line.text)
    body_size = max(sizes, key=sizes.__getitem__, default=0)
    lines = _without_furniture(pages.lines, body_size)
    lines = _with_code(lines)
    paragraphs, notes = _without_notes(_paragraphs(lines) if lines else [], body_size)
    blocks = _blocks(paragraphs, body_size, _vocabulary(lines)) if paragraphs else []
    annotated = [_annotated(block, notes, pages.links[block.page or 0]) for block in blocks]
    return Reading(annotated, warnings=tuple(pages.warnings()))


def _without_notes(paragraphs: list[list[Line]], body_size: float) -> tuple[list[list[Line]], _Notes]:
    """Take out the footnotes: small paragraphs that open with a number which is raised earlier on their page."""
    kept, notes = [], {}
    for page, group in groupby(paragraphs, key=lambda paragraph: paragraph[0].page):
        marks: list[str] = []
        for paragraph in group:
            text = " ".join(line.text for line in paragraph)
            note = _NOTE.match(text) if paragraph[0].size < body_size and len(text) <= NOTE_CHARS else None
            if note and note[1] in marks:
                notes[page, note[1]] = text[note.end() :]
            else:
                marks += _NOTE_MARK.findall(text)
                kept.append(paragraph)
    return kept, notes


def _annotated(block: Block, notes: _Notes, links: Sequence[Link]) -> Block:
    """Put a block's footnotes in place of their marks, and find the words of the page's links in it."""
    text, own, end = "", [], 0
    for mark in _NOTE_MARK.finditer(block.text):
        # A sentence may have run on into the next page.
        if note := notes.get((block.page or 0, mark[1])) or notes.get(((block.page or 0) + 1, mark[1])):
            text, end = text + block.text[end : mark.start()], mark.end()
            own.append((len(text) - 1, note))
    text += block.text[end:]
    places = (
        (re.search(rf"(?<!\w){' ?'.join(map(re.escape, link.text.replace(' ', '')))}(?!\w)", text), link)
        for link in links
    )
    linked = tuple((place.start(), replace(link, text=place[0])) for place, link in places if place)
    return replace(block, text=text, notes=tuple(own), links=linked)


def _without_furniture(lines: list[Line], body_size: float) -> list[Line]:
    """Drop page numbers, and the headers and footers that recur in the margins."""

    def forms(line: Line) -> set[tuple[object, ...]]:
        """The line's text, and its text with each number counted from the page's."""
        numbers = re.finditer(r"\d{1,4}", line.text)
        paged = {(line.text[: n.start()], int(n[0]) - line.page, line.text[n.end() :]) for n in numbers}
        # A large "Chapter 2" on page 2 is a heading.
        return {(line.text,)} | (paged if line.size <= body_size else set())

    margins = {line for line in lines if line.in_margin and 0 < len(line.text) < 300}
    seen = Counter(form for form, _ in {(form, line.page) for line in margins for form in forms(line)})
    least = max(2, 0.4 * len({line.page for line in lines}))
    furniture = {
        line
        for line in margins
        if _PAGE_NUMBER.fullmatch(line.text) or any(seen[form] >= least for form in forms(line))
    }
    kept = [line for line in lines if line not in furniture]
    return kept or [line for line in lines if not _PAGE_NUMBER.fullmatch(line.text)]


def _with_code(lines: list[Line]) -> list[Line]:
    """Make each run of lines in a typewriter font one line of code, unless the whole document is typed so."""
    if sum(bool(line.pitch) for line in lines) > 0.9 * len(lines):
        return lines
    result: list[Line] = []
    for (is_code, _), group in groupby(lines, key=lambda line: (bool(line.pitch), line.page)):
        run = list(group)
        # A single line may be only the end of a sentence.
        if not is_code or (len(run) == 1 and not (result and result[-1].text.endswith(":"))):
            result += run
            continue
        margin, code = min(line.left for line in run), ""
        for above, line in zip([run[0], *run], run, strict=False):
            indent = " " * min(200, round((line.left - margin) / line.pitch))
            code += "\n" * (2 if line.top - above.top > 1.9 * line.size else 1) + indent + line.typed
        result.append(replace(run[0], bottom=run[-1].bottom, alone=True, code=code.lstrip("\n")))
    return result


def _paragraphs(lines: list[Line]) -> list[list[Line]]:
    steps = [(b.top - a.top) / a.size for a, b in pairwise(lines) if a.size and breaks_sentence(a.text, b.text)]
    leading = median_low([step for step in steps if 0.8 < step < 2.6] or [1.25])
    paragraphs = [lines[:1]]
    for line, below in pairwise(lines):
        if _continues(line, below, leading):
            paragraphs[-1].append(below)
        else:
            paragraphs.append([below])
    return paragraphs


def _continues(line: Line, below: Line, leading: float) -> bool:
    if line.table or below.table or line.page != below.page or abs(line.size - below.size) > 0.5:
        return False
    if line.alone or below.alone or (_NOTE.match(below.text) and line.text.endswith(".")):
        return False
    if not 0 < below.top - line.top < 1.2 * leading * line.size or item_text(below.text):
        return False
    if breaks_sentence(line.text, below.text):
        return True
    indented = below.left - line.left > line.size / 2 and line.text[-1] in ".!?" and not item_text(line.text)
    next_word = (below.right - below.left) * (len(below.text.split()[0]) + 2) / len(below.text)
    had_no_room = line.room < next_word + 3 * line.size * (line.text[-1] not in ".!?:")
    return had_no_room and not indented and line.bold == below.bold


def _vocabulary(lines: list[Line]) -> set[str]:
    """The words that appear whole somewhere in the document."""
    text = "\n".join(line.text for line in lines).lower()
    return set(_WORD.findall(re.sub(r"\b\w+-\n\w+", " ", text)))


def _join(text: str, below: str, vocabulary: set[str]) -> str:
    """Join two lines, keeping a hyphen between them only if it belongs to a compound."""
    head, tail = re.search(r"([^\W\d]{2,})-$", text[-50:]), re.match(r"[^\W\d]+", below)
    if head and tail and tail[0].islower() and tail[0] not in ("and", "or"):
        first, second = head[1].lower(), tail[0]
        two_words = first in vocabulary and second in vocabulary
        if first + second in vocabulary or not (two_words or f"{first}-{second}" in vocabulary):
            return text[:-1] + below
    return text + line_gap(text, below) + below


def _blocks(paragraphs: list[list[Line]], body_size: float, vocabulary: set[str]) -> list[Block]:
    heading_sizes = sorted({p[0].size for p in paragraphs if p[0].size >= _HEADING_SCALE * body_size})[::-1]
    blocks: list[Block] = []
    # For each size of type, the block that may run on into the next column or page, past any footnotes.
    unfinished: dict[float, int] = {}
    header: tuple[str, ...] = ()
    for before, (first, *rest) in pairwise([paragraphs[0], *paragraphs]):
        if first.table:
            runs_on = before[0].table and before[0].page < first.page and len(header) == len(first.table[0])
            rows = (header, *first.table) if runs_on else first.table
            header = rows[header_index(rows)]
            blocks += table_blocks(
                rows, page=first.page, has_header=False if not runs_on and _is_form(rows) else None, typeset=True
            )
            unfinished.clear()
            continue
        if first.code:
            blocks.append(Block(kind="code", text=first.code, page=first.page))
            unfinished.clear()
            continue
        text = first.text
        for line in rest:
            text = _join(text, line.text, vocabulary)
        turned = before[-1].page < first.page or before[-1].top > first.top
        index = unfinished.pop(first.size, None)
        if turned and index is not None and _runs_on(blocks[index].text, text, first):
            ending, text = [*_SENTENCE_END.split(text, maxsplit=1), ""][:2]
            blocks[index] = replace(blocks[index], text=_join(blocks[index].text, ending, vocabulary))
        if text:
            blocks.append(_block(text, first, body_size, heading_sizes))
            if blocks[-1].kind == "heading":
                unfinished.clear()
            else:
                unfinished[first.size] = len(blocks) - 1
    return blocks


def _is_form(rows: Sequence[Sequence[str]]) -> bool:
    """Whether two columns are labels and values: under a header, the values would be of one kind."""
    figures = [any(map(str.isdigit, row[-1])) for row in rows[1:] if row[-1]]
    return len(rows[0]) == 2 and 0 < sum(figures) < 0.8 * len(figures)


def _runs_on(text: str, below: str, first: Line) -> bool:
    """Whether a paragraph cut off by the end of a column goes on in `below`."""
    cut_short = len(text) > _FULL_LINE_CHARS and text[-1].isalpha() and ". " in text
    return breaks_sentence(text, below) or (cut_short and not first.bold and not item_text(below))


def _block(text: str, first: Line, body_size: float, heading_sizes: list[float]) -> Block:
    worded = any(map(str.isalpha, text))
    if (
        first.size in heading_sizes
        and worded
        and not first.alone
        and len(text) <= _MAX_HEADING_CHARS
        and text[-1] not in ".,;"
    ):
        return Block(kind="heading", text=text, level=min(6, heading_sizes.index(first.size) + 1), page=first.page)
    if first.bold and first.size == body_size and text == first.text and reads_as_heading(text):
        return Block(kind="heading", text=text, level=min(6, len(heading_sizes) + 1), page=first.page)
    if item := item_text(text):
        return Block(kind="item", text=item, level=1, page=first.page)
    return Block(kind="paragraph", text=text, page=first.page)
