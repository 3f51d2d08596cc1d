"""Read Excel workbooks, and give the cells of any spreadsheet file."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from io import BytesIO
from itertools import product
from pathlib import PurePath
from typing import Any
from zipfile import ZipFile

from ragcore.errors import DocumentError
from ragcore.formatting import counted
from ragcore.knowledge.readers import delimited
from ragcore.knowledge.readers.blocks import Block, Reading, left_out
from ragcore.knowledge.readers.limits import check_cells, office_file, refusing
from ragcore.knowledge.readers.tables import Row, sheet_blocks

_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A formula that gave empty text has the type "str".
_UNSAVED_FORMULA = re.compile(rb'<c (?:(?!t="str")[^<>])*+><f\b[^<>]*+>(?:[^<]*+</f>)?(?:<v ?/>|<v></v>)?</c>')
_HIDDEN = re.compile(
    rb"""<(?:\w++:)?(row|col)( (?=[^<>]*\b(?:hidden=["'](?:1|true)|(?:width|ht)=["']0["']))[^<>]*+)>"""
)
_PLACE = re.compile(rb"""\b(r|min|max)=["'](\d{1,9})""")
_INLINE_TEXT = re.compile(rb'<c r="(\w++)"[^<>]*+>(<is>(?:[^<]++|<(?!/?is>))*+</is>)')
_MAX_COLUMNS = 16_384
_UNREAD_PARTS = {"commented sheet": "xl/comments", "embedded object": "xl/embeddings/"}
# Quoted text, an escaped character, a currency with its locale, or something that prints nothing.
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')
_DIGITS = re.compile(r"([#0?][#0?,]*)(?:\.([#0?]+))?")


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A named grid of text without its empty rows. Rows may differ in length."""

    name: str
    rows: tuple[Row, ...]


class _Unseen:
    """What a sheet hides or strikes out, counted as it is left out."""

    def __init__(self, xml: bytes) -> None:
        self._rows: set[int] = set()
        self._columns: set[int] = set()
        for tag, attributes in _HIDDEN.findall(xml):
            stated = {name: int(value) for name, value in _PLACE.findall(attributes)}
            if tag == b"row":
                self._rows.add(stated.get(b"r", 0))
            else:
                self._columns.update(range(stated.get(b"min", 1) - 1, min(stated.get(b"max", 0), _MAX_COLUMNS)))
        # Streaming keeps the fonts within a shared text, but not within one that is written in its cell.
        self._rich = {place.decode(): text for place, text in _INLINE_TEXT.findall(xml) if b"<strike" in text}
        self._struck_rows: set[int] = set()
        self._left_out: dict[str, set[object]] = {"hidden column": set(), "hidden row": set(), "struck-out cell": set()}

    @property
    def summary(self) -> str:
        return ", ".join(counted(len(places), kind) for kind, places in self._left_out.items() if places)

    def shown(self, cell: Any) -> object:
        """A cell's value, without any part of it that is struck out."""
        inline = self._rich and self._rich.get(cell.coordinate)
        value = _rich_text(inline) if inline else cell.value
        is_rich = isinstance(value, list)
        runs = value if is_rich else [value]
        kept = [run for run in runs if not getattr(getattr(run, "font", cell.font), "strike", False)]
        if len(kept) < len(runs):
            self._left_out["struck-out cell"].add((cell.row, cell.column))
            self._struck_rows.add(cell.row)
        return "".join(map(str, kept)) if is_rich else next(iter(kept), None)

    def visible(self, rows: Iterable[Row]) -> tuple[Row, ...]:
        """The rows as they are shown, numbered so that what is left out makes no gap between two tables."""
        kept, gone = [], sorted(self._rows | self._struck_rows)
        for row in rows:
            if row.number in self._rows:
                self._left_out["hidden row"].add(row.number)
                continue
            self._left_out["hidden column"].update(
                at for at, text in enumerate(row.cells) if text and at in self._columns
            )
            if any(cells := tuple(text for at, text in enumerate(row.cells) if at not in self._columns)):
                kept.append(Row(number=row.number - bisect_right(gone, row.number), cells=cells))
        return tuple(kept)


def _rich_text(xml: bytes) -> Any:
    from openpyxl.cell.rich_text import CellRichText
    from openpyxl.xml.functions import fromstring

    return CellRichText.from_tree(fromstring(xml))


def read_tables(name: str, data: bytes) -> list[Sheet]:
    """The visible sheets of a CSV, TSV or Excel file that hold something, or a `DocumentError`."""
    path = PurePath(name)
    with refusing(data):
        if path.suffix.lower() in (".csv", ".tsv"):
            rows = tuple(delimited.read_rows(data))
            return [Sheet(name=path.stem, rows=rows)] if rows else []
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _workbook(data, as_shown=False)[0]
    raise DocumentError("The file is not a supported spreadsheet. Save it as .xlsx or .csv.")


def read(data: bytes) -> Reading:
    """The rows of a workbook, under the names of its sheets."""
    sheets, warnings = _workbook(data, as_shown=True)
    blocks = []
    for sheet in sheets:
        blocks += [Block(kind="heading", text=sheet.name, level=1), *sheet_blocks(sheet.rows)]
    return Reading(blocks, warnings=warnings)


def _workbook(data: bytes, *, as_shown: bool) -> tuple[list[Sheet], tuple[str, ...]]:
    """The visible sheets, and warnings of what else there is. As shown, they lack what is hidden or struck out."""
    from openpyxl import load_workbook

    workbook = load_workbook(office_file(data), read_only=True, data_only=True, keep_links=False, rich_text=as_shown)
    sheets, warnings = [], []
    cells = 0
    for worksheet in workbook.worksheets:
        if worksheet.sheet_state != "visible":
            warnings.append(f'Not read: the hidden sheet "{worksheet.title}". Unhide it if it is wanted.')
            continue
        # Streaming keeps memory low but hides merged ranges, so they come from the sheet's XML.
        with worksheet._get_source() as source:
            xml = source.read()
        check_cells(cells := cells + xml.count(b"</c>"))
        if unsaved := len(_UNSAVED_FORMULA.findall(xml)):
            warnings.append(
                f'Not read: {counted(unsaved, "formula")} with no saved result on "{worksheet.title}". '
                "Open the file in a spreadsheet program and save it."
            )
        unseen = _Unseen(xml) if as_shown else None
        if rows := _rows(worksheet, [found.decode() for found in _MERGED_RANGE.findall(xml)], unseen):
            sheets.append(Sheet(name=worksheet.title, rows=rows))
        if unseen and unseen.summary:
            warnings.append(f'Not read: {unseen.summary} on "{worksheet.title}". Unhide or restore what is wanted.')
    names = ZipFile(BytesIO(data)).namelist()
    others = {kind: sum(name.startswith(prefix) for name in names) for kind, prefix in _UNREAD_PARTS.items()}
    return sheets, (*warnings, *left_out(others))


def _rows(worksheet: Any, merged_ranges: list[str], unseen: _Unseen | None) -> tuple[Row, ...]:
    from openpyxl.utils import range_boundaries

    worksheet.reset_dimensions()  # some programs state the wrong size
    grid: dict[int, list[str]] = {}
    size = 0
    for number, cells in enumerate(worksheet.iter_rows(), 1):
        texts = {
            column: text
            for column, cell in enumerate(cells)
            if cell.value is not None
            and (text := displayed(unseen.shown(cell) if unseen else cell.value, cell.number_format or "").strip())
        }
        if texts:
            grid[number] = [texts.get(column, "") for column in range(max(texts) + 1)]
            check_cells(size := size + len(grid[number]))
    for left, top, right, bottom in map(range_boundaries, merged_ranges):
        if len(grid.get(top, ())) < left:
            continue
        check_cells(size := size + (right - left + 1) * (bottom - top + 1))
        if left == 1 and top == bottom and len(grid[top]) == 1:
            continue  # a note or a title, merged across its row
        for number, column in product(range(top, bottom + 1), range(left - 1, right)):
            if row := grid.get(number):
                row += [""] * (right - len(row))
                row[column] = grid[top][left - 1]
    rows = (Row(number=number, cells=tuple(cells)) for number, cells in grid.items())
    return unseen.visible(rows) if unseen else tuple(rows)


def displayed(value: object, number_format: str) -> str:
    """The text of a cell. Dates are written year first, which no reader can take the wrong way round."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime() if value.time() == time() or "h" not in number_format.lower():
            return _date(value, number_format)
        case datetime() | time():
            return value.isoformat(timespec="seconds").replace("T", " ").removesuffix(":00")
        case timedelta():
            hours, seconds = divmod(round(value.total_seconds()), 3600)
            return f"{hours}:{seconds // 60:02}:{seconds % 60:02}".removesuffix(":00")
        case int() | float():
            return _number(value, number_format)
    return str(value)


def _date(value: date, number_format: str) -> str:
    codes = _LITERAL.sub("", number_format).lower()
    return value.strftime("%B %Y" if "mmm" in codes and "d" not in codes else "%Y-%m-%d")


def _number(value: float, number_format: str) -> str:
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    pattern = _LITERAL.sub(lambda literal: "".join(literal.groups("")), number_format.split(";")[0])
    digits = _DIGITS.search(pattern)
    # Fractions, exponents, telephone patterns and scaling to thousands keep the plain number.
    if digits is None or digits[1].endswith(",") or re.search(r"^,|[#0?]", pattern[digits.end() :]):
        return plain
    whole, decimals = digits.groups("")
    exact = abs(Decimal(plain)) * (100 if "%" in pattern else 1)
    rounded = exact.scaleb(len(decimals)).to_integral_value(ROUND_HALF_UP).scaleb(-len(decimals))
    text = f"{rounded:{',' if ',' in whole else ''}.{len(decimals)}f}".zfill(whole.count("0"))
    sign = "-" if value < 0 and rounded else ""
    return f"{sign}{pattern[: digits.start()].lstrip()}{text}{pattern[digits.end() :].rstrip()}"
