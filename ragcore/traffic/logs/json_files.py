"""The objects in a JSON file: one to a line, one after another, or in an array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ragcore.errors import InvalidInputError
from ragcore.formats.base import dig
from ragcore.traffic.logs.entries import Entry, Skip

MAX_LINES = 1_000_000
_NOT_SPACE = re.compile(r"\S")


def entries(name: str, data: bytes, *, of: str = "", after: int = 0) -> Iterator[Entry | Skip]:
    """Yield a file's objects, numbered from `after`. `of` follows each one's place, to tell it from another file's."""
    for line, value in _values(_text(name, data)):
        if line > MAX_LINES:
            raise InvalidInputError(f"{name} is over the limit of {MAX_LINES:,} lines. Split it.")
        # A page of OpenAI's stored completions.
        value = value["data"] if dig(value, "data", 0, "messages") else value
        is_array = isinstance(value, list) and not dig(value, 0, "role")
        for at, one in enumerate(value if is_array else [value]):
            number, where = after + line + at, (f"Entry {at + 1:,}" if is_array else f"Line {line:,}") + of
            if isinstance(one, list):
                one = {"messages" if dig(one, 0, "role") else "data": one}
            why = str(one) if isinstance(one, ValueError) else "It is no JSON object."
            yield Entry(number, where, one) if isinstance(one, dict) else Skip(number, where, why)


def _text(name: str, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"Line {line:,} of {name} is not Unicode text. Give JSON, saved as UTF-8.") from None


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with the line that it starts on. What cannot be read is yielded as a ValueError."""
    decoder, at, line = json.JSONDecoder(), 0, 1
    while found := _NOT_SPACE.search(text, at):
        start = found.start()
        line += text.count("\n", at, start)
        line_end = text.find("\n", start) % (len(text) + 1)
        # A bad line of JSON Lines must spoil no other, so a later value goes on only if its line leaves it open.
        goes_on = found[0] in "[{" and (at == 0 or text[start:line_end].rstrip().endswith(("{", "[", ",")))
        try:
            value, end = decoder.raw_decode(text, start) if goes_on else decoder.raw_decode(text[start:line_end])
            at = end if goes_on else start + end
            is_whole = isinstance(value, dict | list)
        except (ValueError, RecursionError) as error:
            if goes_on and text.startswith((" ", "\t"), line_end + 1):  # the indented lines are all part of it
                yield line, ValueError(f"The JSON that starts there is broken ({error}).")
                return
            is_whole = False
        if not is_whole:
            value, at = ValueError("It is not one whole JSON object."), line_end
        yield line, value
        line += text.count("\n", start, at)
