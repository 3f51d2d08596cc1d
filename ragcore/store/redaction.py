"""Redact the credentials in a JSON value, by one rule that holds at any depth and inside strings.

A value is a credential because of its name, its form or the object that holds it, never because of its path.
"""

import json
import re
from enum import Enum, auto
from typing import Any

from ragcore.store.credentials import MARK, MAX_NAME_CHARS, Sensitivity, classify_name, is_credential, is_placeholder
from ragcore.store.secrets import hide_secrets

# Any other field of an MCP tool says how to connect to its server, and even the URL's path can be a credential.
_MCP_TYPES = ("mcp", "mcp_server")
_MCP_DEFINITION_FIELDS = frozenset(
    {"type", "name", "description", "server_label", "server_description"}
    | {"allowed_tools", "require_approval", "defer_loading", "cache_control"}
)
# A server can take its key in a header of any name, so only standard headers that carry none are kept.
_PUBLIC_HEADER = re.compile(
    r"(?:accept|(?:x-)?content|(?:x-)?cache|access-control|if|sec-fetch|sec-ch|(?:x-)?ratelimit)(?:-.*)?|.*-policy"
    r"|user-agent|host|origin|referer|location|server|date|age|etag|expires|last-modified|retry-after|connection|vary"
    r"|te|transfer-encoding|pragma|priority|range|strict-transport-security|x-frame-options|from|to|cc|subject",
    re.IGNORECASE,
)
_HEADER_LINE = re.compile(r"^(?P<name>[\w-]++): *+(?P<value>.+)", re.MULTILINE)
_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_SCHEMA_KEYWORDS = frozenset({"$ref", "anyOf", "oneOf", "allOf", "enum", "properties", "description", "title"})

_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# After an identifier or a bracket, ["name"] is a subscript.
_JSON_START = re.compile(r'\{\s*+"|(?<![\w\])])\[\s*+["{]')
_ASSIGNED_NAME = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]++)["']?[ ]?[=:][ ]?["']?\Z""")
# Consecutive JSON tokens. Parsing each run on its own keeps the cost of a syntax error independent of its offset.
_JSON_RUN = re.compile(
    rf"\A\s*+{_JSON_STRING}\s*+\Z|(?={_JSON_START.pattern})(?:{_JSON_STRING}|[][{{}}:,\s\d.eE+-]++|true|false|null)++"
)
# Media and encrypted reasoning.
_BASE64_BLOB = re.compile(r"(?:data:[\w/.+-]++;base64,)?[\w+/-]{1000,}+={0,2}", re.ASCII)
_DECODER = json.JSONDecoder()

# Each request repeats its conversation's history. The cache maps a text's hash and length to its redacted form, or
# to None if it is unchanged.
_CACHE_ENTRIES = 50_000
_cache: dict[tuple[int, int], str | None] = {}


class _Context(Enum):
    """What the enclosing field implies about a value."""

    DATA = auto()
    HEADERS = auto()
    SECRET = auto()


def redact_credentials(value: Any) -> Any:
    """Return a copy of the JSON `value` with MARK in place of each credential. Redacting it again changes nothing."""
    return _redact_tree(value, _Context.DATA)


def _redact_tree(value: Any, root_context: _Context) -> Any:
    root = [value]
    # An explicit stack, so that the recursion limit does not bound the nesting depth.
    stack: list[tuple[Any, Any, _Context]] = [(root, 0, root_context)]
    while stack:
        parent, key, context = stack.pop()
        node = parent[key]
        if isinstance(node, dict):
            parent[key] = fields = _copy_fields(node)
            stack += [(fields, name, _get_field_context(fields, name, context)) for name in fields]
        elif isinstance(node, list | tuple):
            parent[key] = items = list(node)
            is_pair = context is _Context.HEADERS and isinstance(key, int) and parent is not root and len(items) == 2
            if is_pair and isinstance(items[0], str):
                stack.append((items, 1, _get_header_context(items[0])))
            else:
                stack += [(items, index, context) for index in range(len(items))]
        else:
            parent[key] = _redact_scalar(node, context)
    return root[0]


def _copy_fields(fields: dict[Any, Any]) -> dict[str, Any]:
    if fields.get("type") in _MCP_TYPES:
        return {name: value for name, value in fields.items() if name in _MCP_DEFINITION_FIELDS}
    return {_redact_text(str(name)): value for name, value in fields.items()}


def _get_field_context(fields: dict[str, Any], name: str, context: _Context) -> _Context:
    value = fields[name]
    # In {"name": "API_KEY", "value": …}, one field names the other.
    label = _find_pair_label(fields)
    if label and name.lower() == "value":
        name = label
    elif label and context is _Context.HEADERS:
        return _Context.DATA
    if context is _Context.SECRET:
        return context
    if context is _Context.HEADERS:
        return _get_header_context(name)
    if _is_schema(value):
        return _Context.DATA
    if name.lower().endswith("headers"):
        return _Context.HEADERS
    if isinstance(value, str):
        is_secret = is_credential(name, value)
    else:
        is_secret = classify_name(name[-MAX_NAME_CHARS:]) is Sensitivity.SECRET
    return _Context.SECRET if is_secret else _Context.DATA


def _get_header_context(name: str) -> _Context:
    return _Context.DATA if _PUBLIC_HEADER.fullmatch(name) else _Context.SECRET


def _find_pair_label(fields: dict[str, Any]) -> str | None:
    if "value" not in fields and "Value" not in fields:
        return None
    labels = (fields.get(name) for name in ("name", "key", "Name", "Key"))
    return next((label for label in labels if isinstance(label, str)), None)


def _is_schema(value: Any) -> bool:
    """Return whether `value` is a JSON schema, which describes a credential and does not hold one."""
    if not isinstance(value, dict) or "value" in value:
        return False
    declared = value.get("type")
    if isinstance(declared, list) or (isinstance(declared, str) and declared.lower() in _SCHEMA_TYPES):
        return True
    return not _SCHEMA_KEYWORDS.isdisjoint(value)


def _redact_scalar(value: Any, context: _Context) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if context is _Context.SECRET:
        return value if value in ("", MARK) else MARK
    if not isinstance(value, str):
        return value
    if context is _Context.HEADERS:
        return _redact_embedded_json(_HEADER_LINE.sub(_redact_header_line, value), context)
    return _redact_text(value)


def _redact_header_line(match: re.Match[str]) -> str:
    is_public = _PUBLIC_HEADER.fullmatch(match["name"]) or is_placeholder(match["value"])
    return match[0] if is_public else f"{match['name']}: {MARK}"


def _redact_text(text: str) -> str:
    key = hash(text), len(text)
    try:
        return _cache[key] or text
    except KeyError:
        redacted = text if _BASE64_BLOB.fullmatch(text) else _redact_embedded_json(text, _Context.DATA)
    if len(_cache) >= _CACHE_ENTRIES:
        _cache.clear()
    _cache[key] = None if redacted == text else redacted
    return redacted


def _redact_embedded_json(text: str, context: _Context) -> str:
    """Redact the JSON in `text` as values, so that it stays valid, and the rest as plain text."""
    pieces, offset = [], 0
    for run in _JSON_RUN.finditer(text):
        source, start = run[0], len(run[0]) - len(run[0].lstrip())
        while True:
            try:
                value, end = _DECODER.raw_decode(source, start)
                preceding = text[offset : run.start() + start]
                value_context = _get_assigned_context(preceding, value) if preceding.strip() else context
                replacement = _redact_json_source(source[start:end], value, value_context)
            except ValueError, RecursionError:
                break
            pieces += [hide_secrets(preceding), replacement]
            offset = run.start() + end
            if not (following := _JSON_START.search(source, end)):
                break
            start = following.start()
    return "".join([*pieces, hide_secrets(text[offset:])])


def _get_assigned_context(preceding: str, value: Any) -> _Context:
    """Treat the JSON in `CREDENTIALS='{…}'` or `headers={…}` as a field of that name."""
    match = _ASSIGNED_NAME.search(preceding[-MAX_NAME_CHARS:])
    return _get_field_context({match["name"]: value}, match["name"], _Context.DATA) if match else _Context.DATA


def _redact_json_source(source: str, value: Any, context: _Context) -> str:
    """Return `source` byte for byte if `value`, which it encodes, holds no credential."""
    redacted = _redact_tree(value, context)
    if redacted == value:
        return source
    return json.dumps(redacted, ensure_ascii=source.isascii(), indent=2 if "\n" in source else None)
