"""Find the lines and tables of a PDF page, in reading order."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.text import CODE_FONT, item_text

# Following the order of drawing keeps text apart from other text or blanks printed over it.
_WORDS = {"use_text_flow": True, "x_tolerance_ratio": 0.15}
_UNMAPPED_GLYPH = re.compile(r"\(cid:\d+\)")
_BOLD_FONT = re.compile(r"bold|black|medi\b|cmbx", re.IGNORECASE)
_PROSE_WORDS = 4


@dataclass(frozen=True, kw_only=True)
class Line:
    """A run of text, or a whole table, and its place on a page in points."""

    page: int
    left: float
    right: float
    top: float
    bottom: float
    text: str = ""
    size: float = 0
    bold: bool = False
    # The width of every character, if it is set in a typewriter font, and then its text with every space.
    pitch: float = 0
    typed: str = ""
    # The whole of a block of code that this line opens.
    code: str = ""
    # The parts of the text that wide gaps set apart.
    cells: tuple[str, ...] = ()
    table: tuple[tuple[str, ...], ...] = ()
    # The space left between the line's end and its column's.
    room: float = 0
    in_margin: bool = False
    # A field of a form, which is no part of a paragraph or a table.
    alone: bool = False

    def covers(self, item: dict[str, Any]) -> bool:
        """Whether the middle of a word or character lies within it."""
        x, y = (item["x0"] + item["x1"]) / 2, (item["top"] + item["bottom"]) / 2
        return bool(self.left <= x <= self.right and self.top <= y <= self.bottom)


def page_runs(page: Any) -> list[Line]:
    """The ruled tables of a pdfplumber page, and its runs of words outside them."""
    upright = sum(char["upright"] for char in page.chars)
    if 2 * upright > len(page.chars):  # the rest is a stamp or an axis label
        page = page.filter(lambda item: item.get("upright", True))
    tables = _ruled_tables(page) if page.chars else []
    words = [
        word
        for word in page.extract_words(return_chars=True, **_WORDS)
        if not any(table.covers(word) for table in tables)
    ]
    return tables + _runs(words, page.page_number)


def in_reading_order(runs: list[Line], height: float) -> list[Line]:
    """The lines of a page: column by column, with each table as one line."""
    margin = height / 10
    return [
        replace(line, in_margin=line.top < margin or line.bottom > height - margin)
        for column in _columns(runs)
        for line in _unruled_tables(_lines(column))
    ]


def _ruled_tables(page: Any) -> list[Line]:
    tables = []
    for found in page.find_tables():
        rows = tuple(tuple(cell or "" for cell in row) for row in found.extract(**_WORDS))
        # A frame around a paragraph or a page is not a table.
        filled = [sum(map(bool, row)) for row in rows]
        if sum(count > 1 for count in filled) >= min(2, len(rows)):
            left, top, right, bottom = found.bbox
            tables.append(Line(page=page.page_number, left=left, right=right, top=top, bottom=bottom, table=rows))
    return tables


def _runs(words: list[dict[str, Any]], page: int) -> list[Line]:
    """Words joined for as long as they follow each other closely."""
    runs: list[list[Line]] = []
    for index, found in enumerate(words):
        char = found["chars"][len(found["chars"]) // 2]
        word = Line(
            page=page,
            left=found["x0"],
            right=found["x1"],
            top=found["top"],
            bottom=found["bottom"],
            text=_UNMAPPED_GLYPH.sub("", "•" if found["text"] == "(cid:127)" else _word_text(found, words[index - 1])),
            size=round(char["size"] * 2) / 2,
            pitch=char["width"] if CODE_FONT.search(str(char["fontname"])) else 0,
            bold=bool(_BOLD_FONT.search(str(char["fontname"]))),
        )
        last = runs[-1][-1] if runs else None
        if last and _level(last, word) and -word.size < word.left - last.right < 0.9 * word.size:
            runs[-1].append(word)
        else:
            runs.append([word])
    return [line for run in runs if (line := _merge(run)).text]


def _word_text(word: dict[str, Any], before: dict[str, Any]) -> str:
    """A word's text, with "^" before raised digits at its end: a footnote's mark, or a power."""
    text: str = word["text"]
    digits = len(text) - len(text.rstrip("0123456789"))
    last, base = word["chars"][-1], (before if digits == len(text) else word)["chars"][0]
    is_raised = (
        last["size"] < 0.85 * base["size"] and 0.15 < (base["bottom"] - last["bottom"]) / (base["size"] or 1) < 0.8
    )
    digits = min(digits, sum(char["size"] == last["size"] for char in word["chars"]))
    return f"{text[:-digits]}^{text[-digits:]}" if digits and is_raised else text


def _level(one: Line, other: Line) -> bool:
    overlap = min(one.bottom, other.bottom) - max(one.top, other.top)
    return not (one.table or other.table) and overlap > min(one.size, other.size) / 2


def _merge(parts: list[Line]) -> Line:
    if parts[0].table:
        return parts[0]
    if pitch := min(part.pitch for part in parts):
        gaps = [0, *(max(1, round((part.left - before.right) / pitch)) for before, part in pairwise(parts))]
        typed = "".join(" " * min(gap, 200) + (part.typed or part.text) for gap, part in zip(gaps, parts, strict=True))
    sizes: Counter[float] = Counter()
    cells = [parts[0].text]
    for before, part in pairwise(parts):
        if part.left - before.right > 1.5 * part.size:
            cells.append("")
        cells[-1] += f" {part.text}"
    for part in parts:
        sizes[part.size] += len(part.text)
    return replace(
        parts[0],
        right=parts[-1].right,
        bottom=max(part.bottom for part in parts),
        # A soft hyphen that a PDF prints is a real one.
        text=tidy(re.sub("\u00ad$", "-", " ".join(cells))),
        cells=tuple(map(tidy, cells)),
        size=sizes.most_common(1)[0][0],
        bold=all(part.bold for part in parts),
        pitch=pitch,
        typed=typed if pitch else "",
        alone=any(part.alone for part in parts),
    )


def _columns(runs: list[Line]) -> list[list[Line]]:
    """Split at the gutter that has the most prose on both sides, then split each part again."""
    runs = sorted(runs, key=lambda run: run.top)
    starts = Counter(round(run.left) for run in runs if _is_prose(run))
    gutters = [start - 6 for start, count in sorted(starts.items()) if count >= 3]
    bands = max((_bands(runs, x) for x in gutters), key=lambda split: sum(map(_paired, split)), default=[])
    if not any(map(_paired, bands)):
        return [runs] if runs else []
    columns = []
    for paired, group in groupby(bands, key=lambda band: _paired(band) > 0):
        sides = [side for band in group for side in band]
        for part in sides if paired else [[run for side in sides for run in side]]:
            columns += _columns(part)
    return columns


def _bands(runs: list[Line], gutter: float) -> list[tuple[list[Line], list[Line]]]:
    """The runs left and right of `gutter`, starting afresh wherever one crosses it."""
    bands = []
    for _, group in groupby(runs, key=lambda run: run.left < gutter < run.right):
        band = list(group)
        bands.append(([run for run in band if run.left < gutter], [run for run in band if run.left >= gutter]))
    return bands


def _paired(band: tuple[list[Line], list[Line]]) -> int:
    """How many lines of prose stand side by side, or 0 if the two sides are not columns of text."""
    left, right = ([run for run in side if _is_prose(run)] for side in band)
    count = min(len(left), len(right))
    if count < 3 or left[0].top > right[-1].top or right[0].top > left[-1].top:
        return 0
    # The cells of a table are mostly short.
    return count if 2 * len(left) > len(band[0]) and 2 * len(right) > len(band[1]) else 0


def _is_prose(run: Line) -> bool:
    return run.text.count(" ") + 1 >= _PROSE_WORDS


def _lines(column: list[Line]) -> list[Line]:
    rows: list[list[Line]] = []
    for run in column:
        if rows and _level(rows[-1][-1], run):
            rows[-1].append(run)
        else:
            rows.append([run])
    edge = max(run.right for run in column)
    lines = [_merge(sorted(row, key=lambda run: run.left)) for row in rows]
    return [replace(line, room=edge - line.right) for line in lines]


def _unruled_tables(lines: list[Line]) -> list[Line]:
    """Three or more lines that gaps cut into the same number of cells become a table."""
    result = []
    for width, group in groupby(
        lines, key=lambda line: 0 if line.alone or line.pitch or item_text(line.text) else len(line.cells)
    ):
        rows = list(group)
        if width > 1 and len(rows) > 2:
            table = tuple(row.cells for row in rows)
            result.append(replace(rows[0], text="", bottom=rows[-1].bottom, table=table))
        else:
            result += rows
    return result
