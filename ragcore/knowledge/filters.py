"""Metadata, and filters on it that are written as Chroma's are."""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ragcore.errors import InvalidInputError
from ragcore.store.documents import Metadata

Where = Mapping[str, Any]
Scalar = str | int | float | bool

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_NEGATIONS = ("$ne", "$nin", "$not_contains")
_OPERATORS = ("$eq", "$in", "$contains", *_NEGATIONS, *_ORDERS)
_MAX_DEPTH = 20
_EXAMPLE = '{"audience": "public"} or {"year": {"$gte": 2024}}'


@dataclass(frozen=True)
class Condition:
    """A test of one field."""

    field: str
    operator: str
    operands: tuple[Scalar, ...]

    @property
    def negated(self) -> bool:
        """Whether a document matches when it has the field and none of its values is picked."""
        return self.operator in _NEGATIONS

    def picks(self, value: str) -> bool:
        """Compare a stored value as whatever the operand is: text, a number or a truth value."""
        holds: Callable[[Any, Any], bool] = _ORDERS.get(self.operator, operator.eq)
        return any(holds(_read_as(operand, value), operand) for operand in self.operands)


@dataclass(frozen=True)
class Group:
    """Filters of which all must match, or any."""

    needs_all: bool
    parts: tuple[Group | Condition, ...]

    def conditions(self) -> Iterator[Condition]:
        """Yield the conditions at every depth."""
        for part in self.parts:
            yield from [part] if isinstance(part, Condition) else part.conditions()


def check(where: Where, depth: int = 0) -> Group:
    """Read a filter, refusing one that is malformed. An empty one is refused too, since it would hide nothing."""
    if not isinstance(where, Mapping) or not where or not all(isinstance(key, str) for key in where):
        raise InvalidInputError(f"A filter must name at least one field, as in {_EXAMPLE}.")
    if depth > _MAX_DEPTH:
        raise InvalidInputError(f"The filter is nested more than {_MAX_DEPTH} deep. Flatten it.")
    parts: list[Group | Condition] = []
    for key, value in where.items():
        if key in ("$and", "$or"):
            parts.append(Group(key == "$and", tuple(check(part, depth + 1) for part in _listed(key, value))))
        elif key.startswith("$"):
            raise InvalidInputError(f'A filter cannot start with "{key}". Name a field first, as in {_EXAMPLE}.')
        else:
            tests = value if isinstance(value, Mapping) and value else {"$eq": value}
            parts += [_condition(key, name, operand) for name, operand in tests.items()]
    return Group(True, tuple(parts))


def parse(texts: Sequence[str]) -> Where | None:
    """Read filters as they are typed, each as FIELD=VALUE or as JSON. All of them must match."""
    parts = []
    for text in texts:
        try:
            parts.append(json.loads(text) if text.lstrip().startswith("{") else parse_metadata([text]))
        except ValueError, RecursionError, InvalidInputError:
            raise InvalidInputError(
                f"The filter {text[:200]} cannot be read. Write FIELD=VALUE, or JSON such as {_EXAMPLE}."
            ) from None
        check(parts[-1])
    return {"$and": parts} if len(parts) > 1 else next(iter(parts), None)


def parse_choices(choices: Sequence[str]) -> Where | None:
    """Read filters as `parse` does, except that several FIELD=VALUE of one field match any of those values."""
    values_by_field: dict[str, list[str]] = {}
    parts: list[Where] = []
    for choice in choices:
        part = parse([choice]) or {}
        if choice.lstrip().startswith("{"):
            parts.append(part)
        else:
            [(field, value)] = part.items()
            values_by_field.setdefault(field, []).append(value)
    for field, values in values_by_field.items():
        parts.append({field: values[0] if len(values) == 1 else {"$in": values}})
    return {"$and": parts} if len(parts) > 1 else next(iter(parts), None)


def format_choices(filter_json: str) -> list[str]:
    """Split a filter into the choices from which `parse_choices` rebuilds it exactly.

    A filter that cannot be split so, or is malformed, is returned as the only choice.
    """
    try:
        where = json.loads(filter_json)
        check(where)
        parts = where["$and"] if where.keys() == {"$and"} else [where]
        choices = [choice for part in parts for choice in _format_part(part)]
        return choices if parse_choices(choices) == where else [filter_json]
    except ValueError, InvalidInputError:
        return [filter_json]


def _format_part(part: Where) -> list[str]:
    (field, test), *other_tests = part.items()
    values = test["$in"] if isinstance(test, Mapping) and test.keys() == {"$in"} else [test]
    if other_tests or not all(isinstance(value, str) for value in values):
        return [json.dumps(part, ensure_ascii=False)]
    return [f"{field} = {value}" for value in values]


def parse_metadata(texts: Sequence[str]) -> Metadata:
    """Read metadata that is typed as FIELD=VALUE. A field that is repeated becomes a list."""
    values: dict[str, list[str]] = {}
    for text in texts:
        field, _, value = map(str.strip, text.partition("="))
        if not field or not value:
            raise InvalidInputError(f'"{text[:200]}" is not metadata. Write FIELD=VALUE, as in audience=public.')
        values.setdefault(field, []).append(value)
    return {field: own if len(own) > 1 else own[0] for field, own in values.items()}


def as_metadata(given: Mapping[str, Any]) -> Metadata:
    """Check a caller's metadata, and write its values as text."""
    if not isinstance(given, Mapping):
        raise InvalidInputError('Metadata must be a dict, as in {"audience": "public"}.')

    def text(field: str, value: object) -> str:
        if not (isinstance(field, str) and field and not field.startswith("$") and _is_scalar(value)):
            raise InvalidInputError(
                f"The metadata {field!r} cannot be stored. Give it a name that does not start with $, "
                "and as its value text, a number, true or false, or a list of those."
            )
        return value if isinstance(value, str) else json.dumps(value)

    return {
        field: [text(field, item) for item in value] if isinstance(value, list | tuple) else text(field, value)
        for field, value in given.items()
    }


def values_of(value: str | list[str]) -> list[str]:
    """Return a field's values, whether it has one or several."""
    return [value] if isinstance(value, str) else value


def _condition(field: str, name: object, operand: Any) -> Condition:
    if name not in _OPERATORS:
        raise InvalidInputError(f'The filter on "{field}" has no operator {name!r}. Use {", ".join(_OPERATORS)}.')
    operands = _listed(str(name), operand) if name in ("$in", "$nin") else [operand]
    if not all(map(_is_scalar, operands)) or (name in _ORDERS and isinstance(operand, bool)):
        raise InvalidInputError(
            f'The filter cannot compare "{field}" with {operand!r:.200}. Give text, a number, true or false; '
            'for several values, write {"$in": [...]}.'
        )
    return Condition(field, str(name), tuple(operands))


def _listed(name: str, value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple) or not value:
        raise InvalidInputError(f"In a filter, {name} takes a list of one or more items.")
    return value


def _is_scalar(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int)


def _read_as(operand: Scalar, value: str) -> Scalar | None:
    if isinstance(operand, bool):
        return {"true": True, "false": False}.get(value.lower())
    if isinstance(operand, str):
        return value
    try:
        # A float cannot tell two long ids apart.
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    except ValueError:
        return math.nan
