"""A span's attributes, whose dotted names stand for nested objects and lists."""

from collections import defaultdict
from typing import Any

from ragcore.formats.base import Usage, count_at
from ragcore.messages import Json


def at(attributes: Any, *paths: str) -> Any:
    """Return what stands under the first of some dotted paths that has anything, however flat or nested it is."""
    for path in paths if isinstance(attributes, dict) else ():
        prefix = f"{path}."
        if (found := attributes.get(path)) is None:
            below = {name.removeprefix(prefix): value for name, value in attributes.items() if name.startswith(prefix)}
            outer = (name for name in attributes if path.startswith(f"{name}."))
            nested = (at(attributes[name], path.removeprefix(f"{name}.")) for name in outer)
            found = _listed(below) if below else next(filter(None, nested), None)
        if found not in (None, ""):
            return found
    return None


def items(attributes: Any, *paths: str) -> list[Any]:
    """Return the list under a path, or an empty one."""
    return found if isinstance(found := at(attributes, *paths), list) else []


def count(attributes: Json, *paths: str) -> int:
    """Return the first token count under some paths, or 0."""
    return next(filter(None, (count_at(at(attributes, path)) for path in paths)), 0)


def usage(input: int, cached: int, written: int, output: int) -> Usage | None:
    """Return a span's bill. The conventions count cached tokens as input, but some tools leave them out."""
    input += cached + written if input < cached + written else 0
    return (
        Usage(input_tokens=input, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=output)
        if input or output
        else None
    )


def _listed(fields: Json) -> Any:
    """Return fields whose names all begin with a number as a list, and any others as they are."""
    members: dict[int, Any] = defaultdict(dict)
    for name, value in fields.items():
        index, _, rest = name.partition(".")
        if not index.isdecimal():
            return fields
        members[int(index)] = members[int(index)] | {rest: value} if rest else value
    return [members[index] for index in sorted(members)]
