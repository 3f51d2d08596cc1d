"""Cases as files: our own, Ragas and DeepEval exports, and ordinary spreadsheets."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ragcore.errors import DocumentError, InvalidInputError
from ragcore.evals.cases import LIST_SEPARATORS, Case, parse_cases, split_cell
from ragcore.knowledge.readers.encoding import decode

if TYPE_CHECKING:
    from ragcore.knowledge.readers.sheets import Sheet

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".xlsm")
# A column's field, or None if it is ignored.
Columns = Mapping[str, str | None]
# A row's place, such as "Row 3 of cases.csv", and its values by column.
_Record = tuple[str, dict[str, Any]]

# These hold one answer in prose, in which a line break or a bar separates nothing.
_REFERENCES = "reference groundtruth expectedoutput"
# The headers that stand for each field, without case or punctuation, the surest first.
_HEADERS = {
    "id": "id caseid idnumber",
    "question": "question questions userinput userquestion query input prompt q",
    "answers": f"answers expectedanswers expectedanswer expected {_REFERENCES} groundtruths referenceanswer "
    "acceptedanswers correctanswer goldanswer idealanswer expectedresponse expectedresult answer a",
    "evidence": "evidence quotes quote referencecontexts groundtruthcontext context contexts",
    "sources": "sources source expectedsources expectedsource",
    "answerable": "answerable",
    "kind": "kind",
    "intent": "intent",
    "tags": "tags tag",
    "history": "history",
    "generated": "generated",
    "came_from": "camefrom",
    "chat_turn": "chatturn",
}
FIELDS = tuple(_HEADERS)
_FIELD_OF = {header: field for field, headers in _HEADERS.items() for header in headers.split()}
_RANKS = {header: rank for rank, header in enumerate(_FIELD_OF)}
# What a run produced. Beside one of these, `contexts` is what that run retrieved.
_OUTPUTS = {"answer", "response", "actualoutput"}
# Our own results have these, and of their other columns only a few are the case's.
_RESULT_MARKS, _IN_RESULTS = {"outcome", "causedetail"}, {"id", "kind", "question", "expected"}
_HEADER_WITHIN_ROWS = 20
# A line of its own around rows that were copied from a chat or a README.
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})\w*[ \t]*$", re.MULTILINE)
_FORMULA = re.compile(r"'*\s*[=+\-@]")


@dataclass(frozen=True, kw_only=True)
class CaseFile:
    """A file's rows, and what its columns are taken to hold."""

    name: str
    records: Sequence[_Record]
    columns: Columns

    @property
    def summary(self) -> str:
        """Which columns are used and which are ignored."""
        used = ", ".join(c if c == field else f"{c} as {field}" for c, field in self.columns.items() if field)
        ignored = ", ".join(column for column, field in self.columns.items() if not field)
        return f"Columns used: {used or 'none'}." + (f" Ignored: {ignored}." if ignored else "")

    def stated(self) -> dict[str, set[str]]:
        """For each id that a row states, the fields that the file has a place for, whether filled or not."""
        fields = set(filter(None, self.columns.values()))
        ids = (self._fields(values).get("id") for _, values in self.records)
        return {str(id).strip(): fields for id in ids if id is not None}

    def cases(self) -> tuple[Case, ...]:
        """Check the rows, naming the first bad one."""
        if not self.records:
            raise InvalidInputError(
                f'{self.name} has no cases. Give each row a "question", under a header of that name.'
            )
        if "question" not in self.columns.values():
            raise InvalidInputError(
                f"No column of {self.name} is known to hold the question. Choose one of: {', '.join(self.columns)}. "
                'On the command line, that is --column "NAME=question".'
            )
        return parse_cases((place, self._fields(values)) for place, values in self.records)

    def _fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for column, value in values.items():
            if not (field := self.columns[column]) or value in (None, ""):
                continue
            if field not in LIST_SEPARATORS:
                fields.setdefault(field, value)
                continue
            if isinstance(value, str):
                value = split_cell(field, value, whole=_key(column) in _REFERENCES.split())
            fields.setdefault(field, []).extend(value if isinstance(value, list) else [value])
        return fields


def open_cases(name: str, data: bytes, chosen: Columns | None = None) -> CaseFile:
    """Read a file's rows and guess its columns, apart from those that are `chosen`."""
    suffix, chosen = PurePath(name).suffix.lower(), chosen or {}
    if suffix not in SUFFIXES:
        raise InvalidInputError(f"{name} is not a file of cases. Give a .jsonl, .csv or .xlsx file.")
    try:
        records = list(_json_records(name, decode(data)) if "json" in suffix else _sheet_records(name, data))
    except DocumentError as error:
        raise InvalidInputError(f"{name}: {error}") from None
    columns: dict[str, str | None] = {}
    for names in dict.fromkeys(tuple(values) for _, values in records):
        columns |= {column: columns.get(column) or field for column, field in _guess(names).items()}
    for column, field in chosen.items():
        if column not in columns or field not in (None, *FIELDS):
            raise InvalidInputError(
                f'"{column}" cannot be read as {field}. The columns of {name} are: {", ".join(columns)}. '
                f"The fields are: {', '.join(FIELDS)}."
            )
    guessed = {column: None if field in chosen.values() else field for column, field in columns.items()}
    return CaseFile(name=name, records=records, columns={**guessed, **chosen})


def dump_cases(cases: Iterable[Case]) -> str:
    """Write cases as JSON lines."""
    return "".join(json.dumps(case.to_dict()) + "\n" for case in cases)


def load_cases(lines: str) -> tuple[Case, ...]:
    """Read what `dump_cases` wrote."""
    return parse_cases(_json_records("the stored cases", lines))


def cases_csv(cases: Iterable[Case]) -> bytes:
    """Write cases as a spreadsheet that loads back unchanged."""
    return write_csv(FIELDS, (case.to_cells() | {"generated": case.generated or None} for case in cases))


def write_csv(header: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Write rows so that a spreadsheet reads their accents and runs none of their text as a formula."""
    text = io.StringIO()
    writer = csv.DictWriter(text, header)
    writer.writeheader()
    writer.writerows(
        {n: f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for n, c in r.items()} for r in rows
    )
    return text.getvalue().encode("utf-8-sig")


def _key(header: str) -> str:
    """Reduce "Expected answer 2" and "expectedAnswer" alike. "Question #" is a number, and no question."""
    return re.sub(r"[\W\d_]+", "", re.sub(r"[#№][\s.:)]*$", "number", header.lower()))


def _guess(columns: Sequence[str]) -> dict[str, str | None]:
    """Give each field its surest column; a list takes every column of that name."""
    keys = {_key(column) for column in columns}
    usable = keys & (_IN_RESULTS if keys >= _RESULT_MARKS else _FIELD_OF.keys())
    if keys & _OUTPUTS and keys & {"contexts", "retrievedcontexts", "retrievalcontext"}:
        usable -= {"answer", "contexts"}
    surest = {_FIELD_OF[key]: key for key in sorted(usable, key=_RANKS.__getitem__, reverse=True)}
    guessed: dict[str, str | None] = dict.fromkeys(columns)
    # Of "# Question" and "Question", the one with nothing added is the surer.
    for column in sorted(columns, key=lambda column: len(column) > len(_key(column))):
        field = _FIELD_OF.get(_key(column), "")
        free = field in LIST_SEPARATORS or field not in guessed.values()
        guessed[column] = field if free and surest.get(field) == _key(column) else None
    return guessed


def _json_records(name: str, text: str) -> Iterator[_Record]:
    text = _FENCE.sub("", text)
    if text.lstrip().startswith("["):
        rows = [(f"Item {number} of {name}", row) for number, row in enumerate(_json(name, text), 1)]
    else:
        lines = ((f"Line {number} of {name}", line) for number, line in enumerate(text.split("\n"), 1))
        rows = [(place, _json(place, line)) for place, line in lines if line.strip()]
    for place, row in rows:
        if not isinstance(row, dict):
            raise InvalidInputError(f'{place} is not an object. Write it like {{"question": "..."}}.')
        yield place, row


def _json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        fault = error.msg if isinstance(error, json.JSONDecodeError) else "a number or nesting is too large"
        raise InvalidInputError(
            f"{place} is not JSON ({fault}). Write one JSON object a line, or one list of objects."
        ) from None


def _sheet_records(name: str, data: bytes) -> Iterator[_Record]:
    from ragcore.knowledge.readers.sheets import read_tables

    sheets = [(sheet, _header_at(sheet)) for sheet in read_tables(name, data)]
    # A sheet of notes has no question column; if no sheet has one, the user will say which it is.
    asking = [(sheet, at) for sheet, at in sheets if "question" in _guess(sheet.rows[at].cells).values()]
    for sheet, at in asking or sheets:
        where = f'sheet "{sheet.name}" of {name}' if len(sheets) > 1 else name
        titles, seen, header = sheet.rows[at].cells, Counter[str](), []
        for number, title in enumerate(titles, 1):
            seen[title] += 1
            header.append((f"{title} ({seen[title]})" if seen[title] > 1 else title) if title else f"Column {number}")
        for row in sheet.rows[at + 1 :]:
            if any(row.cells[len(header) :]):
                raise InvalidInputError(
                    f"Row {row.number} of {where} has more cells than the header. "
                    "Name every column, and put quotes around text that has commas."
                )
            if row.cells != titles and not _FENCE.fullmatch("".join(row.cells)):
                cells = (cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in row.cells)
                yield f"Row {row.number} of {where}", dict.fromkeys(header) | dict(zip(header, cells, strict=False))


def _header_at(sheet: Sheet) -> int:
    """Find the header under any title: the row with the most known names, or else the first of several cells."""

    def likeness(at: int) -> tuple[int, bool]:
        cells = set(sheet.rows[at].cells) - {""}
        return sum(len(key := _key(cell)) > 1 and key in _FIELD_OF for cell in cells), len(cells) > 1

    return max(range(min(len(sheet.rows), _HEADER_WITHIN_ROWS)), key=likeness)
