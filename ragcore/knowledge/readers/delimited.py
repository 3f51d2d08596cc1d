"""Read CSV and TSV files, whichever delimiter they use."""

import csv
import re
from collections import Counter
from io import StringIO

from ragcore.errors import DocumentError
from ragcore.knowledge.readers.blocks import Reading
from ragcore.knowledge.readers.encoding import decode
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES, check_cells
from ragcore.knowledge.readers.records import Records
from ragcore.knowledge.readers.tables import Row, sheet_blocks, sheet_records

_DELIMITERS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
# As it is copied from a chat or a README.
_FENCED = re.compile(r"\s*+```\w*+\n(.*)\n```\s*+", re.DOTALL)
_SAMPLE_CHARS = 50_000


def read(data: bytes) -> Reading:
    """The rows of a delimited file, each with its header."""
    return Reading(sheet_blocks(read_rows(data)))


def records(data: bytes) -> Records:
    """The rows of a delimited file, each as fields that its header names."""
    return Records(sheet_records(read_rows(data)))


def read_rows(data: bytes) -> list[Row]:
    """The rows that hold something, numbered as a spreadsheet program shows them."""
    text = decode(data)
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if declared := _DECLARATION.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _sniff(text[:_SAMPLE_CHARS])
    check_cells(text.count(delimiter) + text.count("\n"))
    csv.field_size_limit(MAX_FILE_BYTES)
    # An unclosed quote swallows the rest of the file, and with it this extra empty line.
    *records, last = _parse(text + "\n\n", delimiter)
    if last:
        raise DocumentError(
            f'Row {len(records) + 1} opens a quotation mark (") that is never closed. Close or remove it.'
        )
    rows = (Row(number=n, cells=tuple(map(str.strip, cells))) for n, cells in enumerate(records, 1))
    return [row for row in rows if any(row.cells)]


def _parse(text: str, delimiter: str) -> list[list[str]]:
    return list(csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True))


def _sniff(sample: str) -> str:
    """The delimiter that splits the most rows; csv.Sniffer trips on titles and decimal commas."""

    def regularity(delimiter: str) -> tuple[int, int]:
        sizes = [len(cells) for cells in _parse(sample, delimiter) if cells]
        widths = Counter(sizes)
        single = widths.pop(1, 0)
        if sizes[:1] == [1] and widths.total() < max(min(single, 3), single / 2):
            return 0, 0
        return widths.total(), max(widths.values(), default=0)

    # When nothing fits, the tab wins and leaves a single column whole.
    return max(_DELIMITERS, key=regularity)
