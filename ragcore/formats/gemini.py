"""Gemini's generateContent, whose fields may be spelt in camelCase or in snake_case."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

from ragcore.budget.request import Request
from ragcore.formats import blocks
from ragcore.formats.base import Finish, Response, Usage, count_at, dig, model_of, read_each
from ragcore.messages import Json, Message, Part, Role, Text, ToolCall, ToolResult

NAME = "gemini"
_APART = ("systemInstruction", "system_instruction", "generationConfig", "generation_config")
STORED: tuple[str, ...] = ("model", "contents", "tools", "cachedContent", "cached_content", *_APART)

_ROLES: dict[str, Role] = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}
_FORM = "one in Gemini's form, with a role (user or model) and parts"
_FINISHES: dict[str, Finish] = {"": "", "STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def read(body: Json) -> Request:
    """Read a request. Its model is in the route, so a body names one only if we have added it."""
    # The SDK's arguments have under `config` what the body has beside its contents.
    body = dict(blocks.plain(body.get("config")) or {}) | blocks.without(body, ["config"])
    model, contents = model_of(body) or "gemini", body.get("contents")
    system, config = _get(body, "systemInstruction"), blocks.plain(_get(body, "generationConfig")) or {}
    schemas = blocks.read_schemas(body, {"tools"}, {"contents", *_APART})
    schemas += [blocks.schema(value) for name, value in config.items() if "schema" in name.lower() and value]
    listed = [contents] if isinstance(contents, str | dict) else contents
    return Request(
        messages=read_each(listed, "contents", lambda entry: _read_content(entry, model), _FORM),
        instructions=Message("system", _read_parts(_as_content(system), model)) if system else None,
        schemas=tuple(schemas),
        model=model,
        unseen=("cachedContent",) if _get(body, "cachedContent") else (),
    )


def write(body: Json, messages: Sequence[Message]) -> Json:
    """Return the request with these messages in place of its own."""
    contents: list[Json] = []
    # Parallel calls are answered in one turn.
    for new_results, group in groupby(messages, key=lambda message: message.role == "tool" and not message.original):
        run = list(group)
        joined = [Message("tool", tuple(part for one in run for part in one.parts))] if new_results else run
        contents += map(_write_content, joined)
    return body | {"contents": contents}


def read_response(response: Json) -> Response:
    """Read a reply."""
    usage, candidate = _get(response, "usageMetadata"), dig(response, "candidates", 0) or {}
    blocked = _get(_get(response, "promptFeedback") or {}, "blockReason")
    reason, parts = str(blocked or _get(candidate, "finishReason") or ""), dig(candidate, "content", "parts")

    def count(name: str) -> int:
        return count_at(usage, name) or count_at(usage, _snake(name))

    billed = Usage(
        input_tokens=count("promptTokenCount"),
        cache_read_tokens=count("cachedContentTokenCount"),
        output_tokens=count("candidatesTokenCount") + count("thoughtsTokenCount"),
        thinking_tokens=count("thoughtsTokenCount"),
    )
    return Response.from_messages(
        [_read_content({"role": "model", "parts": parts}, "")] if parts else [],
        usage=billed if usage else None,
        model=str(_get(response, "modelVersion") or ""),
        id=str(_get(response, "responseId") or ""),
        finish_reason="filtered" if blocked or reason in _FILTERED else _FINISHES.get(reason, "failed"),
        finish_detail=reason,
    )


class _Stream:
    """A reply that is still arriving. Each chunk is a whole response with the next parts."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []

    @property
    def is_finished(self) -> bool:
        return "finishReason" in self._candidate and "usageMetadata" in self._fields

    def add(self, event: Json) -> str:
        # Later counts win: only the last chunk includes replayed thinking.
        usage = (self._fields.get("usageMetadata") or {}) | (event.get("usageMetadata") or {})
        self._fields |= event | ({"usageMetadata": usage} if usage else {})
        candidate: Json = next((one for one in event.get("candidates") or () if not one.get("index")), {})
        self._candidate |= candidate
        parts = dig(candidate, "content", "parts") or []
        # Streams end with an empty text part, which Gemini refuses to take back.
        self._parts += [part for part in parts if any(part.values())]
        return "".join(part.get("text") or "" for part in parts if not part.get("thought"))

    def response(self) -> Json:
        parts: list[Json] = []
        for plain, group in groupby(self._parts, key=lambda part: part.keys() == {"text"}):
            run = list(group)
            parts += [{"text": "".join(part["text"] for part in run)}] if plain else run
        candidate = self._candidate | {"content": {"role": "model", "parts": parts}}
        return self._fields | {"candidates": [candidate] if self._candidate else []}


def stream() -> _Stream:
    """Start on a streamed reply."""
    return _Stream()


def error(status: int, code: str, message: str) -> Json:
    """Return an error's body."""
    name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "UNAVAILABLE")
    return {"error": {"code": status, "message": message, "status": name}}


def overflow(needed: int, allowed: int) -> str:
    """Return the words by which clients know that a request is too long."""
    return f"The input token count ({needed}) exceeds the maximum number of tokens allowed ({allowed})."


def _as_content(entry: Any) -> Json:
    fields = {"text": entry} if isinstance(entry, str) else dict(blocks.plain(entry).items())
    return fields if fields.keys() & {"role", "parts"} else {"role": "user", "parts": [fields]}


def _read_content(entry: Any, model: str) -> Message:
    content = _as_content(entry)
    parts = (*_read_parts(content, model), *blocks.other_fields(content, {"role", "parts"}))
    answers = any(isinstance(part, ToolResult) for part in parts)
    return Message("tool" if answers else _ROLES[content.get("role") or "user"], parts, content)


def _read_parts(content: Json, model: str) -> tuple[Part, ...]:
    given = content.get("parts") or []
    listed = [given] if isinstance(given, dict) else given
    return tuple(read for part in listed for read in _read_part(dict(blocks.plain(part).items()), model))


def _read_part(part: Json, model: str) -> list[Part]:
    if call := _get(part, "functionCall"):
        name, arguments = blocks.string(call["name"]), blocks.as_text(call.get("args") or {})
        read = ToolCall(id=str(call.get("id") or ""), name=name, arguments=arguments, original=part)
        return [read, *blocks.other_fields(part, {"functionCall", "function_call"})]
    if result := _get(part, "functionResponse"):
        inner = (Text(blocks.as_text(result.get("response") or {})), *blocks.read_content(result.get("parts"), model))
        name = blocks.string(result["name"])
        return [ToolResult(call_id=str(result.get("id") or ""), name=name, parts=inner, original=part)]
    if part.get("thought"):
        return [blocks.reasoning(blocks.without(part, ["thought"]), part)]
    return blocks.read_block(part, model)


def _write_content(message: Message) -> Json:
    content: Json = message.original or {"role": "model" if message.role == "assistant" else "user"}
    if message.original and not message.edited:
        return content
    return content | {"parts": [written for part in message.parts if (written := _write_part(part))]}


def _write_part(part: Part) -> Any:
    original = part.original or {}
    if isinstance(part, ToolCall):
        return _with_inner(original, "functionCall", part.name, {"args": blocks.as_object(part.arguments, "input")})
    if isinstance(part, ToolResult):
        response = blocks.as_object(next((inner.text for inner in part.parts if isinstance(inner, Text)), ""), "output")
        id = {"id": part.call_id} if part.call_id and not original else {}
        return _with_inner(original, "functionResponse", part.name, id | {"response": response})
    return original | {"text": part.text} if isinstance(part, Text) else original


def _with_inner(part: Json, field: str, name: str, changes: Json) -> Json:
    field = _snake(field) if _snake(field) in part else field
    return part | {field: part.get(field, {"name": name}) | changes}


def _get(fields: Json, name: str) -> Any:
    return fields.get(name) or fields.get(_snake(name))


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
