"""Turn a grid of cells into rows that each carry their header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile, zip_longest

from ragcore.knowledge.readers.blocks import Block
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.fields import Record

_YEAR = re.compile(r"(19|20)\d\d")
_FIGURE = re.compile(r"\W*+\d[\d\W]*+")
_TITLE_ROWS, _TITLE_CHARS = 20, 100
_LABEL = re.compile(r"(?:^(?!- |\d+[.)] )|; )([^;:`]{1,80}+): ")
_SAMPLE_ROWS, _UNIT_CHARS = 200, 6
_COLUMN_NAME = re.compile(
    r"(?i)(?:^|^\w+[ _])(?:name|id|title|type|kind|categor(?:y|ie)|status|description|note|comment|question|answer"
    r"|term|definition|meaning|value|key|field|setting|option|item|product|plan|feature|role|owner|contact|person"
    r"|employee|department|location|city|country|date|time|price|cost|amount|step|action|topic|text|body"
    r"|office|team|region|code|error|cause|problem|solution|result|rule|level|service|task|day|language|e-?mail)s?$"
)


@dataclass(frozen=True, kw_only=True)
class Row:
    """The cells of one spreadsheet row, and its number from 1."""

    number: int
    cells: tuple[str, ...]


def row_cells(text: str) -> dict[str, str]:
    """The cells of a row that carries its header, by their labels; none if the text is no such row."""
    _, *parts = _LABEL.split(text)
    is_row = len(parts) > 2 and _LABEL.match(text) and 2 * len(set(parts[::2])) == len(parts)
    return dict(zip(parts[::2], parts[1::2], strict=True)) if is_row else {}


def sheet_blocks(rows: Sequence[Row]) -> list[Block]:
    """The rows of a sheet, which may hold several tables with empty rows between them."""
    tables: list[list[Sequence[str]]] = []
    for index, row in enumerate(rows):
        after_gap = index > 0 and row.number > rows[index - 1].number + 1
        ahead = [later.cells for later in rows[index : index + _TITLE_ROWS]] if after_gap else []
        if not tables or (ahead and _opens_table(ahead, tables[-1])):
            tables.append([])
        tables[-1].append(row.cells)
    return _under_titles([table_blocks(table) for table in tables])


def sheet_records(rows: Sequence[Row]) -> list[Record]:
    """The rows below a sheet's header, as records. A column with no name goes by its number."""
    grid = [row.cells for row in rows]
    if len(grid := grid[header_index(grid) :]) < 2 or not _heads(grid):
        return []
    names: dict[str, None] = {}
    for number, name in zip_longest(range(1, max(map(len, grid)) + 1), map(tidy, grid[0])):
        names[name if name and name not in names else f"column {number}"] = None
    return [{name: cell for name, cell in zip(names, row, strict=False) if cell} for row in grid[1:] if row != grid[0]]


def _under_titles(tables: Sequence[list[Block]]) -> list[Block]:
    """Head each of several tables with a title of its own, such as its year, or their rows would look alike."""
    titles = [list(takewhile(lambda block: block.kind == "paragraph", table)) for table in tables]
    uses = Counter(block.text for above in titles for block in above)
    own = [[block for block in above if uses[block.text] == 1 and len(block.text) <= _TITLE_CHARS] for above in titles]
    if len(tables) > 1 and all(own):
        tables = [
            [replace(title, kind="heading", level=2), *(block for block in table if block is not title)]
            for table, (*_, title) in zip(tables, own, strict=True)
        ]
    return [block for table in tables for block in table]


def table_blocks(
    grid: Iterable[Sequence[str]], *, page: int | None = None, has_header: bool | None = None, typeset: bool = False
) -> list[Block]:
    """A table's titles as paragraphs, then each of its rows as "Header: cell; Header: cell".

    One that was `typeset` for readers, as in Word or a PDF, nearly always has a header, so it needs no sign of one.
    """
    rows = [row for cells in grid if any(row := [tidy(cell) for cell in cells])]
    start = 0 if has_header is False else header_index(rows)
    blocks = [Block(kind="paragraph", text=_title_text(row), page=page) for row in rows[:start]]
    header: list[str] = []
    body = rows[start:]
    if len(body) > 1 and ((_is_header(body[0]) if typeset else _heads(body)) if has_header is None else has_header):
        header, body = _split_header(body)
    for row in body:
        # A note or a section's name stands alone in its row.
        if not any(row[1:]) and (len(header) > 2 or len(row) < len(header)):
            blocks.append(Block(kind="paragraph", text=row[0], page=page))
        else:
            blocks.append(Block(kind="row", text=_row_text(header, row), page=page))
    return blocks


def header_index(rows: Sequence[Sequence[str]]) -> int:
    """How many title rows stand above the header."""
    widths = [len(_distinct(row)) for row in rows[:_TITLE_ROWS]]
    least = max(2, (max(widths, default=0) + 1) // 2)
    start = next((index for index, width in enumerate(widths) if width >= least), 0)
    # The header of a two-column table may leave its corner empty.
    if start and len(rows[start - 1]) == len(rows[start]) == 2 and not rows[start - 1][0]:
        return start - 1
    return start


def _heads(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row names the columns. A record that is taken for a header makes every row say something false.

    So it takes a sign: a column whose top cell differs in kind from the rest, or is a word that people head one with.
    """
    if not _is_header(rows[0]):
        return False
    body = [row for row in rows[1:_SAMPLE_ROWS] if row != rows[0]]
    columns = [(top, list(filter(None, cells))) for top, *cells in zip_longest(rows[0], *body, fillvalue="")]
    if any(_COLUMN_NAME.search(top) for top in rows[0]) or not rows[0][0]:
        return not any(top in cells for top, cells in columns[1:] if not _COLUMN_NAME.search(top))
    votes = [_stands_apart(top, cells) for top, cells in columns if top and cells]
    return votes.count(True) > votes.count(False)


def _stands_apart(top: str, cells: Sequence[str]) -> bool | None:
    """Whether a column's top cell is unlike the others; False if it is one of them, and None if nothing shows."""
    kinds = Counter(map(_kind, cells))
    usual, count = kinds.most_common(1)[0]
    if top in cells or (_kind(top) == usual and usual in ("figure", "code")):
        return False
    if _kind(top) != usual and 2 * count > len(cells) and (_kind(top) not in kinds or usual == "figure"):
        return True
    # A few values fill the column, or all its cells are far longer.
    return 3 * len(set(cells)) <= len(cells) or 2 * len(top) < min(map(len, cells)) or None


def _kind(cell: str) -> str:
    if _FIGURE.fullmatch(cell):
        return "figure"
    if re.search(r"[\d@`]|://", cell):
        return "code"
    return "sentence" if cell.count(" ") > 3 else "lower" if cell.islower() else "upper" if cell.isupper() else "name"


def _is_header(row: Sequence[str]) -> bool:
    """Whether the row reads as names of columns, not as figures or a line of a form."""
    cells = _distinct(row)
    labels = [cell for cell in cells if any(map(str.isalpha, cell)) or _YEAR.fullmatch(cell)]
    return len(row) > 1 and (not row[0] or 2 * len(labels) > len(cells)) and not _is_form(row)


def _is_form(row: Sequence[str]) -> bool:
    """Whether labels with colons and their values take turns along the row."""
    cells = list(filter(None, row))
    return len(cells) > 1 and all(cell.endswith(":") == (at % 2 == 0) for at, cell in enumerate(cells))


def _distinct(row: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, row)))


def _has_figure(row: Sequence[str]) -> bool:
    return any(_FIGURE.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in row)


def _opens_table(grid: Sequence[Sequence[str]], above: Sequence[Sequence[str]]) -> bool:
    """Whether rows after a gap have their own header: a full line of words between lines with figures."""
    first, *rest = grid[header_index(grid) :]
    if not rest or _has_figure(first) or not (_has_figure(rest[0]) and _has_figure(above[-1])):
        return False
    if sum(map(bool, first[1:])) < max(1, sum(map(bool, rest[0][1:]))):
        return False
    # A record may have words where the others have figures, so something else must set the new table apart.
    header = above[header_index(above)]
    return (
        header_index(grid) > 0 or not set(_distinct(first)).isdisjoint(header) or _shape(rest[0]) != _shape(above[-1])
    )


def _shape(row: Sequence[str]) -> list[int]:
    """The columns that hold figures."""
    return [column for column, cell in enumerate(row) if _has_figure([cell])]


def _split_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    if len(rows) > 2 and _is_units(*rows[1:3]):
        named = zip_longest(*rows[:2], fillvalue="")
        return [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in named], rows[2:]
    size = 2 if len(rows) > 2 and _completes_header(*rows[:_TITLE_ROWS]) else 1
    header = [" ".join(_distinct(labels)) for labels in zip_longest(*rows[:size], fillvalue="")]
    return header, [row for row in rows[size:] if row not in rows[:size]] or rows[:1]


def _is_units(row: list[str], record: list[str]) -> bool:
    """Whether a row has only a short sign, such as "kg" or "$", over some columns of figures."""
    filled = [(cell, below) for cell, below in zip_longest(row, record, fillvalue="") if cell]
    are_signs = all(len(cell) <= _UNIT_CHARS and not cell.istitle() and not _has_figure([cell]) for cell, _ in filled)
    return not row[0] and are_signs and all(_FIGURE.fullmatch(below) for _, below in filled)


def _completes_header(header: list[str], below: list[str], *records: list[str]) -> bool:
    """Whether the second line names the columns that a label in the first stands over, and is not a record."""
    if _has_figure(below):
        return False
    merged = any(cell and cell == after for cell, after in pairwise(header))
    # A record has a name of its own in the first column, whereas two lines of a header have one between them.
    if merged and below[0] in ("", header[0]):
        return True
    records = tuple(row for row in records if any(row[1:])) or records
    columns = list(zip_longest(header, below, *records, fillvalue=""))[1:]
    under_gaps = [cells for upper, lower, *cells in columns if lower and not upper]
    if below[0] in ("", header[0]) or header[0] in ("", *header[1:2]):
        return (merged or bool(under_gaps)) and _has_figure(records[0])
    # A column with no name above it that is seldom filled holds remarks.
    return bool(under_gaps) and all(map(all, under_gaps)) and _has_figure(records[0])


def _title_text(row: list[str]) -> str:
    """A line above the header. Labels that stand apart, over groups of columns, are not a name and its value."""
    cells = _distinct(row)
    is_spread = len(cells) == 2 and row.index(cells[1]) > row.index(cells[0]) + 1 and not cells[0].endswith(":")
    return "; ".join(cells) if is_spread else _row_text([], cells)


def _row_text(header: list[str], row: list[str]) -> str:
    if not header and (len(cells := list(filter(None, row))) == 2 or _is_form(row)):
        header, row = cells[::2], cells[1::2]
    pairs = zip_longest(header, row, fillvalue="")
    return "; ".join(f"{label.rstrip(':')}: {cell}" if label else cell for label, cell in pairs if cell)
