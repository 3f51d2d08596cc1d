"""Read JSON, JSON Lines and YAML: records as articles or else as rows, and anything else as code."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import yaml

from ragcore.knowledge.readers.blocks import Block, Reading, numbered
from ragcore.knowledge.readers.encoding import decode, tidy
from ragcore.knowledge.readers.fields import Record, flatten, load_yaml
from ragcore.knowledge.readers.source import as_code

_MINIFIED_LINE_CHARS = 1_000
# Comments and anchors, which a parser would drop or expand.
_YAML_NOTATION = re.compile(r"(?:^|[\s\[,])(?:#|&\S)")
# A value with a longer field of its own is a record, and not just a wrapper around records.
_WRAPPER_FIELD_CHARS = 400


@dataclass(frozen=True)
class Records:
    """A file's records, which may turn out to be articles, and what could not be read."""

    records: Sequence[Record]
    warnings: tuple[str, ...] = ()


def json_records(data: bytes) -> Records:
    """The records of a JSON file, or of JSON Lines that were saved under its extension."""
    text = decode(data)
    with suppress(ValueError, RecursionError):
        return Records(_records(_parse(text)))
    values, warnings = _lines(text)
    return Records([] if warnings else _records(values))


def json_lines_records(data: bytes) -> Records:
    """The records of a JSON Lines file."""
    values, warnings = _lines(decode(data))
    return Records(_records(values), warnings)


def yaml_records(data: bytes) -> Records:
    """The records of a YAML file, which may hold several documents."""
    with suppress(yaml.YAMLError, RecursionError):
        return Records(_records(load_yaml(decode(data))))
    return Records([])


def read_json(data: bytes) -> Reading:
    """A JSON file. One that does not parse, perhaps for its comments, is kept as code."""
    text = decode(data)
    try:
        if blocks := _rows(_parse(text), nested=True):
            return Reading(blocks)
        if len(text) > _MINIFIED_LINE_CHARS * (text.count("\n") + 1):
            text = json.dumps(json.loads(text), indent=2, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError) as error:
        return replace(as_code(text, "json"), remark=f"since line {getattr(error, 'lineno', 1)} is not valid JSON")
    return as_code(text, "json")


def read_json_lines(data: bytes) -> Reading:
    """A row from each line."""
    values, warnings = _lines(decode(data))
    return Reading([_row(flatten(value)) for value in values], warnings=warnings)


def read_yaml(data: bytes) -> Reading:
    """A YAML file. Configuration is nested or commented, and is kept to the letter."""
    text = decode(data)
    try:
        values = load_yaml(text)
        if len(values) == 1 and not _YAML_NOTATION.search(text) and (blocks := _rows(values[0], nested=False)):
            return Reading(blocks)
    except (yaml.YAMLError, RecursionError) as error:
        if mark := getattr(error, "problem_mark", None):
            return replace(as_code(text, "yaml"), remark=f"since line {mark.line + 1} is not valid YAML")
    return as_code(text, "yaml")


def _parse(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, strict=False)


def _lines(text: str) -> tuple[list[Any], tuple[str, ...]]:
    """The value on each line, and a warning if some lines have none."""
    with suppress(ValueError, RecursionError):  # some tools write one array or object under this extension
        whole = _parse(text)
        return whole if isinstance(whole, list) else [whole], ()
    values, broken = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [_parse(line)] if line.strip() else []
        except ValueError, RecursionError:
            broken.append(number)
    warning = f"Not read, as it is not valid JSON: {numbered('line', broken)}. Write one whole value on each line."
    return values, (warning,) if broken else ()


def _records(value: Any) -> list[Record]:
    """The records in a value, however they are wrapped. Each inherits its wrappers' fields, such as a category."""
    if isinstance(value, list):
        return [record for item in value for record in _records(item)]
    if not isinstance(value, dict) or not value:
        return []
    if _is_keyed(value):
        return [record | {"key": record.get("key", str(key))} for key in value for record in _records(value[key])]
    name, others = _bulk(value)
    if name is not None and all(len(text) <= _WRAPPER_FIELD_CHARS for text in others.values()):
        inner = _records(value[name])
        # The parts of one article, such as its body's format and value, stay with its title.
        if len(inner) > 1 or (inner and (isinstance(value[name], list) or len(inner[0]) > len(others) + 1)):
            return [record | {key: text for key, text in others.items() if key not in record} for record in inner]
    return [flatten(value)]


def _is_keyed(value: dict[str, Any]) -> bool:
    """Whether each key names a record, or a list of records, with much the same fields as the others."""
    firsts = [item[0] if isinstance(item, list) and item else item for item in value.values()]
    if len(firsts) < 2 or not all(isinstance(item, dict) for item in firsts):
        return False
    return len(set.intersection(*map(set, firsts))) > 1


def _bulk(value: dict[str, Any]) -> tuple[str | None, Record]:
    """The key under which most of a value is, if there is one, and the fields outside it."""
    sizes = {key: len(str(inner)) for key, inner in value.items()}
    name = max(sizes, key=sizes.__getitem__)
    others = flatten({key: inner for key, inner in value.items() if key != name})
    return name if 3 * sizes[name] > 2 * sum(sizes.values()) else None, others


def _rows(value: Any, *, nested: bool) -> list[Block]:
    """The rows of a value that is a list of records, or is mostly one such list; otherwise none."""
    opening = []
    if isinstance(value, dict) and value:
        name, others = _bulk(value)
        opening = [_row(others), Block(kind="heading", text=tidy(name or ""), level=1)]
        value = None if name is None else value[name]
    if not value or not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return []
    records = [flatten(item) for item in value]
    is_flat = not any("." in name for record in records for name in record)
    return opening + list(map(_row, records)) if nested or is_flat else []


def _row(record: Record) -> Block:
    texts = {name: value if isinstance(value, str) else ", ".join(value) for name, value in record.items()}
    cells = (f"{name}: {text}" if name else text for name, text in texts.items() if text.strip())
    return Block(kind="row", text=tidy("; ".join(cells)))
