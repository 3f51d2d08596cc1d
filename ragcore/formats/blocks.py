"""Blocks of content, and the fields around them, which the formats shape alike."""

import copy
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from ragcore.formats.base import dig
from ragcore.formats.media import SEALED_NAME, encoded_tokens, is_encoded, read_media
from ragcore.messages import Json, Media, Other, Part, Reasoning, Text

CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_TEXT_TYPES = ("text", "input_text", "output_text")
# A signature stands for the thinking that it seals. In recorded replies it has 5 to 7 characters a token.
_SEALED_CHARS_PER_TOKEN = 5
# These steer the server, and the model never reads them. A longer value is something else under the same name.
_STEERING = frozenset({"id", "type", "index", "status", "annotations", "is_error", "phase", *CACHE_MARKS})
_STEERING_CHARS = 200
# These can be long, and are still no part of the prompt.
_NEVER_READ = frozenset({"metadata", "labels", "logit_bias", "prediction", "safetySettings", "mcp_servers", "usage"})


class _Inside(NamedTuple):
    """The original of words that lie deeper in a block."""

    block: Json
    path: tuple[str | int, ...]


def read_content(content: Any, model: str) -> list[Any]:
    """Read a message's content, which is a string or a list of blocks."""
    if not isinstance(content, list | tuple):
        return [] if content is None else [Text(as_text(content))]
    return [part for block in content for part in read_block(block, model)]


def read_block(block: Any, model: str) -> list[Part]:
    """Read a block of words, thinking or media. One of any other kind is counted, and passed on untouched."""
    if isinstance(block, str):
        return [Text(block, block)]
    block = plain(block)
    kind = block.get("type", "text" if "text" in block else "")
    if kind in _TEXT_TYPES:
        return [Text(string(block["text"]), block), *other_fields(block, {"text"})]
    if kind in ("thinking", "redacted_thinking", "reasoning"):
        is_signed = "signature" in block or "data" in block or bool(dig(block, "extras", "signature"))
        return [reasoning(block, block, bound=is_signed)]
    if path := _path_to_words(block):
        return [Text(dig(block, *path), _Inside(block, path)), other(_replaced(block, path, ""))]
    if media := read_media(block, model):
        # Beside the data there may be words about it.
        notes = [text for text in block.values() if isinstance(text, str) and " " in text and not is_encoded(text)]
        return [media, other(notes)] if notes else [media]
    return [other(block, block)]


def write_content(parts: Sequence[Part], text_type: str = "text", mark: Json | None = None) -> Any:
    """Write parts back: a plain string as one, and otherwise a list of blocks that has the cache mark."""
    shown = [part for part in parts if isinstance(part, Text) or (isinstance(part, _BLOCKS) and part.original)]
    if not mark and len(shown) == 1 and isinstance(shown[0], Text) and shown[0].original is None:
        return shown[0].text
    return with_mark([write_block(part, text_type) for part in shown], mark)


_BLOCKS = Media | Reasoning | Other


def write_block(part: Part, text_type: str = "text") -> Any:
    """Write a part that `read_block` gave, or new words."""
    if not isinstance(part, Text):
        return part.original
    if isinstance(part.original, _Inside):
        return _replaced(part.original.block, part.original.path, part.text)
    return (part.original if isinstance(part.original, dict) else {"type": text_type}) | {"text": part.text}


def find_mark(*holders: Any) -> Json | None:
    """Return the last cache mark on any of some blocks."""
    marks = [{name: one[name]} for one in holders if isinstance(one, dict) for name in CACHE_MARKS if one.get(name)]
    return marks[-1] if marks else None


def with_mark(blocks: list[Any], mark: Json | None) -> list[Any]:
    """Take the cache marks off some blocks if there is to be none, and put it on the last if they lack it."""
    if not mark:
        return [without(block, CACHE_MARKS) if isinstance(block, dict) else block for block in blocks]
    return blocks if not blocks or find_mark(*blocks) else [*blocks[:-1], blocks[-1] | mark]


def reasoning(value: Any, original: Any = None, *, bound: bool = False) -> Reasoning:
    """Read thinking, in whatever shape it has."""
    read = other(value)
    return Reasoning(thought=read.readable, tokens=read.tokens, bound=bound, original=original)


def other(value: Any, original: Any = None) -> Other:
    """Read JSON that we do not know as the words in it, with an estimate for what is sealed or encoded."""
    sealed = bool(SEALED_NAME.search(str(_type_of(value))))
    if _type_of(value):
        value = {name: inner for name, inner in value.items() if name not in _STEERING or _may_be_read(name, inner)}
    words, tokens = [], 0
    for text, is_sealed in _leaves(value, sealed=sealed):
        if is_sealed:
            tokens += len(text) // _SEALED_CHARS_PER_TOKEN
        elif is_encoded(text):
            tokens += encoded_tokens(text)
        else:
            words.append(text)
    return Other(readable=" ".join(words), tokens=tokens, original=original)


def other_fields(fields: Mapping[str, Any], read: Collection[str]) -> list[Other]:
    """Count the fields beside those that were read, since they are passed on and may reach the model."""
    rest = {name: value for name, value in fields.items() if name not in read and _may_be_read(name, value)}
    return [other(rest)] if rest else []


def read_schemas(body: Json, names: Collection[str], read: Collection[str]) -> list[Other]:
    """Count a request's schemas one by one, and any other field that is too long to be a setting."""
    schemas = []
    for name, value in body.items():
        if not value or name in read or name in _NEVER_READ:
            continue
        if name in names:
            schemas += [schema(one) for one in (value if isinstance(value, list | tuple) else [value])]
        elif len(text := _compact(value)) > _STEERING_CHARS:
            schemas.append(Other(readable=text))
    return schemas


def schema(value: Any) -> Other:
    """Read a schema as compact JSON."""
    value = plain(value)
    return Other(readable=_compact(without(value, CACHE_MARKS) if isinstance(value, dict) else value), original=value)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_encodable)


def as_object(text: str, key: str) -> Json:
    """Read JSON where a provider requires an object, wrapping any other value under a key."""
    try:
        value = json.loads(text, parse_constant=str)
    except ValueError:
        value = text
    return value if isinstance(value, dict) else {key: value}


def plain(value: Any) -> Any:
    """Return one of an SDK's objects as the SDK would send it."""
    if not hasattr(value, "model_dump"):
        return value
    if isinstance(value, type):  # a class that stands for its schema
        return cast(Any, value).model_json_schema()
    excluded = getattr(value, "__api_exclude__", None)
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=excluded)


def string(value: object) -> str:
    """Return a value that has to be text."""
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} stands where text belongs")
    return value


def without(fields: Json, names: Iterable[str]) -> Json:
    """Return a copy without some fields."""
    return {name: value for name, value in fields.items() if name not in names}


def _path_to_words(block: Json) -> tuple[str | int, ...]:
    """Return where a text document, a search result or a shell's output has most of its words."""
    paths: list[tuple[str | int, ...]] = [("stdout",), ("stderr",)] if "outcome" in block else []
    if block.get("type") == "document" and dig(block, "source", "type") == "text":
        paths = [("source", "data")]
    elif block.get("type") == "search_result":
        paths = [("content", at, "text") for at in range(len(block.get("content") or ()))]
    found = [path for path in paths if isinstance(dig(block, *path), str)]
    return max(found, key=lambda path: len(dig(block, *path)), default=())


def _replaced(value: Any, path: Sequence[Any], text: str) -> Any:
    if not path:
        return text
    changed = copy.copy(value)
    changed[path[0]] = _replaced(value[path[0]], path[1:], text)
    return changed


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=_encodable)


def _encodable(value: Any) -> Any:
    return plain(value) if hasattr(value, "model_dump") else dict(value) if isinstance(value, Mapping) else str(value)


def _type_of(value: Any) -> Any:
    return value.get("type") if isinstance(value, Mapping) else None


def _may_be_read(name: str, value: Any) -> bool:
    return bool(value) and name not in _NEVER_READ and (name not in _STEERING or len(str(value)) > _STEERING_CHARS)


def _leaves(value: Any, *, sealed: bool) -> Iterator[tuple[str, bool]]:
    value = plain(value)
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if inner:
                is_sealed = sealed or bool(SEALED_NAME.search(str(name)))
                yield from () if is_sealed else [(str(name), False)]
                yield from _leaves(inner, sealed=is_sealed)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _leaves(inner, sealed=sealed)
    else:
        yield str(value), isinstance(value, bytes) or (sealed and " " not in str(value))
