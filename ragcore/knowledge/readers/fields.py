"""The named values of a record or of front matter."""

import json
from collections.abc import Mapping
from typing import Any

import yaml

from ragcore.knowledge.readers.encoding import tidy
from ragcore.store.documents import Metadata

# Values as they were written, each under its path, such as "author.name".
Record = dict[str, str | list[str]]

_MAX_METADATA_CHARS = 1_000
_EDITION_FIELDS = ("version", "effective", "effective_date", "date", "updated", "last_updated")


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and dictionaries, so "no" and 1.10 stay as they were written."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few lines of aliases can stand for gigabytes.
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("an alias")
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else super().construct_scalar(node)


def load_yaml(text: str) -> list[Any]:
    """The documents of a YAML text, or a `yaml.YAMLError`."""
    return [value for value in yaml.load_all(text, _Loader) if value is not None]


def flatten(value: Any, path: str = "") -> Record:
    """A value's fields. A list of plain values stays a list."""
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return {path: [_text(item) for item in value if item is not None]}
    if not isinstance(value, dict | list):
        return {} if value is None else {path: _text(value)}
    fields: Record = {}
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
        fields |= flatten(inner, f"{path[-100:]}.{key}" if path else str(key))
    return fields


def metadata_of(record: Record) -> Metadata:
    """The fields that are short and hold something."""
    metadata: dict[str, str | list[str]] = {}
    for name, value in record.items():
        texts = [tidy(text) for text in ([value] if isinstance(value, str) else value)]
        if tidy(name) and (texts := [text for text in texts if 0 < len(text) <= _MAX_METADATA_CHARS]):
            metadata[tidy(name)] = texts[0] if isinstance(value, str) else texts
    return metadata


def edition_of(fields: Mapping[str, object]) -> str:
    """The version or date that the fields state, if any."""
    stated = {name.lower(): value for name, value in fields.items() if isinstance(value, str)}
    return next(filter(None, map(stated.get, _EDITION_FIELDS)), "")


def _text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)
