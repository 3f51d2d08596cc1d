"""What every reader produces, whatever the file's format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ragcore.budget.candidates import Link
from ragcore.formatting import counted
from ragcore.store.documents import Metadata

# A longer footnote stays where it stands.
NOTE_CHARS = 500

BlockKind = Literal["heading", "paragraph", "item", "row", "term", "code"]


@dataclass(frozen=True, kw_only=True)
class Block:
    """A run of plain text, whose only markup is the backticks around inline code."""

    # An item's text opens with "- " or its number ("2. ", "3.1 "). A row's text carries its table's header:
    # "Plan: Basic; Price: $5". A term is what the next block defines or answers. Code is kept to the letter.
    kind: BlockKind
    text: str
    # A heading's level or an item's depth, from 1.
    level: int = 0
    # The page or slide, from 1.
    page: int | None = None
    # What follows the opening fence of code: its language, and sometimes a file name.
    info: str = ""
    # Links and footnotes, each with the index of a character that it belongs to.
    links: tuple[tuple[int, Link], ...] = ()
    notes: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True)
class Reading:
    """A file's blocks in reading order, what the file says of itself, and what could not be read."""

    blocks: list[Block]
    title: str = ""
    # A version or a date.
    edition: str = ""
    warnings: tuple[str, ...] = ()
    # A source or configuration file, whose headings are lines of it.
    is_code: bool = False
    metadata: Metadata = field(default_factory=dict)
    # Why it was read as it was, if that may surprise.
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Where a file's records have their title and their text. None leaves the choice to the reader."""

    title: str | None = None
    # With no fields at all, the file is read as a table or as code.
    text: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Contents:
    """The documents in a file: itself, under an empty key, or each of its many records under its id."""

    documents: Mapping[str, Reading]
    # How the file was read, in words that follow "read as".
    read_as: str
    # The fields that were used, if the documents are records.
    fields: Fields | None = None
    # The id or title of a file's only record, which would be its key in a file of many.
    single_record_key: str = ""
    warnings: tuple[str, ...] = ()


def left_out(counts: Mapping[str, int]) -> tuple[str, ...]:
    """A warning that counts things that were not read, if there are any."""
    things = ", ".join(counted(count, name) for name, count in counts.items() if count)
    return (f"Not read: {things}. Put any words in them that matter into the text.",) if things else ()


def numbered(unit: str, numbers: Sequence[int]) -> str:
    """Name pages or lines for a warning, as in "pages 2 to 4, 7"."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][-1] == number - 1:
            ranges[-1][1:] = [number]
        else:
            ranges.append([number])
    named = ", ".join(" to ".join(map(str, ends)) for ends in ranges[:20])
    return f"{unit}{'s' * (len(numbers) > 1)} {named}{' and more' * (len(ranges) > 20)}"


def backticks(code: str, least: int) -> str:
    """A fence that nothing in `code` can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])
