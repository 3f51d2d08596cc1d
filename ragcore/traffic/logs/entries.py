"""What a reader takes and gives, and the few helpers that the readers share."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ragcore.errors import InvalidInputError
from ragcore.formats.base import MALFORMED, Usage
from ragcore.messages import Json


@dataclass(frozen=True, slots=True)
class Entry:
    """One JSON object of a file."""

    # Its line, or its place in an array, from 1.
    number: int
    # The same in words, such as "Line 3".
    where: str
    value: Json


@dataclass(frozen=True, slots=True)
class Skip:
    """Something that was left out, and why."""

    number: int
    where: str
    why: str

    def __str__(self) -> str:
        return f"{self.where} was skipped. {self.why}"


@dataclass(frozen=True)
class Source:
    """A kind of log. Its reader turns entries into others whose values are records, as `lines.py` describes them."""

    name: str
    recognises: Callable[[Json], bool]
    read: Callable[[Sequence[Entry]], Iterable[Entry | Skip]]


def each(entries: Iterable[Entry], read: Callable[[Json], Json]) -> Iterator[Entry | Skip]:
    """Make a record of each entry, skipping those that cannot be read."""
    for entry in entries:
        try:
            yield Entry(entry.number, entry.where, read(entry.value))
        except InvalidInputError as error:
            yield Skip(entry.number, entry.where, str(error))
        except MALFORMED as error:
            yield Skip(entry.number, entry.where, f"It does not have the shape of its kind ({repr(error)[:80]}).")


def completion(message: Json | None, usage: Usage | None) -> Json:
    """Return a reply and its usage in the shape of a chat completion."""
    return {"choices": [{"message": message}] if message else [], "usage": usage and chat_usage(usage)}


def chat_usage(usage: Usage) -> Json:
    """Return billed tokens as a chat completion gives them."""
    details = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "prompt_tokens_details": details,
    }


def notes(**values: object) -> Json:
    """Return a record's `ragcore` field, without what is unknown."""
    return {"ragcore": {name: value for name, value in values.items() if value not in (None, "")}}


def decoded(value: Any) -> Any:
    """Return the JSON that a string holds, however often it was encoded, or else the value itself."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            break
    return value


def first(fields: Any, *names: str) -> Any:
    """Return the first of these fields that is present and not null."""
    return next((fields[n] for n in names if fields.get(n) is not None), None) if isinstance(fields, dict) else None


def amount(value: Any) -> float | None:
    """Return a number that is 0 or more, which may be written as a string."""
    try:
        return number if 0 <= (number := float(value)) < math.inf else None
    except TypeError, ValueError, OverflowError:
        return None


def seconds(time: Any) -> float | None:
    """Return a time as seconds since 1970. It may be in ISO form, or in any unit from seconds to nanoseconds."""
    if (number := amount(time)) is None:
        try:
            moment = datetime.fromisoformat(time)
        except TypeError, ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    while number > 1e11:
        number /= 1000
    return number
