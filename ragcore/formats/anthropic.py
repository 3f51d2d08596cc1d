"""Anthropic's Messages."""

from collections.abc import Sequence
from typing import Any

from ragcore.budget.request import Request
from ragcore.formats import blocks
from ragcore.formats.base import Finish, Response, Usage, count_at, dig, model_of, read_each
from ragcore.messages import Json, Message, Other, Part, Role, Text, ToolCall, ToolResult

NAME = "anthropic"
_SCHEMAS = ("tools", "output_format", "output_config")
STORED: tuple[str, ...] = ("model", "messages", "system", "cache_control", *_SCHEMAS)

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_FORM = "one in Anthropic's form, with a role (user or assistant) and content"
_FINISHES: dict[str, Finish] = {"": "", "max_tokens": "length", "refusal": "filtered"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# Anthropic adds instructions on how to think and to use tools, and the definition of each tool of its own.
_THINKING_PROMPT_TOKENS, _TOOL_PROMPT_TOKENS, _BUILT_IN_TOOL_TOKENS = 30, 550, 1000
_MAX_CACHE_MARKS = 4


def read(body: Json) -> Request:
    """Read a request."""
    model, system = model_of(body), body.get("system")
    messages = read_each(body.get("messages"), "messages", lambda entry: _read_message(entry, model), _FORM)
    schemas = blocks.read_schemas(body, _SCHEMAS, {"messages", "system"})
    if tools := body.get("tools"):
        built_in = sum(dig(blocks.plain(tool), "input_schema") is None for tool in tools)
        schemas.append(Other(readable="", tokens=_TOOL_PROMPT_TOKENS + built_in * _BUILT_IN_TOOL_TOKENS))
    if dig(body, "thinking", "type") not in (None, "disabled"):
        schemas.append(Other(readable="", tokens=_THINKING_PROMPT_TOKENS))
    # A mark on the whole request stands on its last message. It can move from there while a fourth slot is free.
    if messages and (mark := blocks.find_mark(body)) and _marks(body) < _MAX_CACHE_MARKS:
        messages[-1].cache_mark = messages[-1].cache_mark or mark
    return Request(
        messages=messages,
        instructions=Message("system", tuple(blocks.read_content(system, model))) if system else None,
        schemas=tuple(schemas),
        model=model,
    )


def write(body: Json, messages: Sequence[Message]) -> Json:
    """Return the request with these messages in place of its own."""
    return body | {"messages": list(map(_write_message, messages))}


def read_response(response: Json) -> Response:
    """Read a reply."""
    usage, content, reason = response.get("usage"), response.get("content"), str(response.get("stop_reason") or "")
    cached, written = count_at(usage, "cache_read_input_tokens"), count_at(usage, "cache_creation_input_tokens")
    billed = Usage(
        input_tokens=count_at(usage, "input_tokens") + cached + written,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=count_at(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        output_tokens=count_at(usage, "output_tokens"),
        thinking_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
    )
    return Response.from_messages(
        [_read_message({"role": "assistant", "content": content}, "")] if content else [],
        usage=billed if usage else None,
        model=model_of(response),
        id=str(response.get("id") or ""),
        finish_reason=_FINISHES.get(reason, "stop"),
        finish_detail=reason,
    )


class _Stream:
    """A message that is still arriving, block by block."""

    def __init__(self) -> None:
        self._message: Json = {"type": "message", "role": "assistant"}
        self._blocks: dict[int, Json] = {}
        # The pieces of each field of each block.
        self._pieces: dict[tuple[int, str], list[str]] = {}

    @property
    def is_finished(self) -> bool:
        return bool(self._message.get("stop_reason"))

    def add(self, event: Json) -> str:
        delta = event.get("delta") or {}
        match event.get("type"):
            case "message_start":
                self._message |= event["message"]
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                self._message |= delta | {"usage": (self._message.get("usage") or {}) | counts}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for name, piece in delta.items():
                    if name != "type" and isinstance(piece, str):
                        self._pieces.setdefault((event["index"], name), []).append(piece)
                return str(delta.get("text", ""))
        return ""

    def response(self) -> Json:
        content = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), pieces in self._pieces.items():
            block, text = content[index], "".join(pieces)
            if name == "partial_json":
                block["input"] = blocks.as_object(text or "{}", name)
            else:
                block[name] = (block.get(name) or "") + text
        return self._message | {"content": list(content.values())}


def stream() -> _Stream:
    """Start on a streamed reply."""
    return _Stream()


def error(status: int, code: str, message: str) -> Json:
    """Return an error's body."""
    kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def overflow(needed: int, allowed: int) -> str:
    """Return the words by which clients know that a request is too long."""
    return f"prompt is too long: {needed} tokens > {allowed} maximum."


def _read_message(entry: Any, model: str) -> Message:
    fields = entry if type(entry) is dict else dict(blocks.plain(entry).items())
    role, content = _ROLES[fields["role"]], fields["content"]
    rest = blocks.other_fields(fields, {"role", "content"}) if len(fields) > 2 else []
    if isinstance(content, str):
        return Message(role, (Text(content), *rest), fields)
    content = [dict(blocks.plain(block).items()) for block in content]
    kinds = {str(block.get("type")) for block in content}
    return Message(
        "tool" if "tool_result" in kinds else role,
        (*(part for block in content for part in _read_block(block, model)), *rest),
        fields,
        cache_mark=blocks.find_mark(*content),
        pinned="compaction" in kinds,
    )


def _read_block(block: Json, model: str) -> list[Part]:
    if block.get("type") == "tool_use":
        name, arguments = blocks.string(block["name"]), blocks.as_text(block["input"])
        call = ToolCall(id=str(block["id"]), name=name, arguments=arguments, original=block)
        return [call, *blocks.other_fields(block, {"name", "input"})]
    if block.get("type") == "tool_result":
        inner = tuple(blocks.read_content(block.get("content"), model))
        result = ToolResult(
            call_id=str(block["tool_use_id"]), parts=inner, is_error=block.get("is_error") is True, original=block
        )
        return [result, *blocks.other_fields(block, {"tool_use_id", "content"})]
    return blocks.read_block(block, model)


def _write_message(message: Message) -> Json:
    fields: Json = message.original or {"role": "assistant" if message.role == "assistant" else "user"}
    if message.original and not message.edited:
        return fields
    if not message.tool_calls and not message.tool_results:
        return fields | {"content": blocks.write_content(message.parts, mark=message.cache_mark)}
    content = [block for part in message.parts if (block := _write_block(part))]
    return fields | {"content": blocks.with_mark(content, message.cache_mark)}


def _write_block(part: Part) -> Any:
    if isinstance(part, ToolCall):
        block = part.original or {"type": "tool_use", "id": part.id, "name": part.name}
        return block | {"input": blocks.as_object(part.arguments, "input")}
    if isinstance(part, ToolResult):
        block = part.original or {"type": "tool_result", "tool_use_id": part.call_id}
        mark = blocks.find_mark(*(inner.original for inner in part.parts))
        return block | {"content": blocks.write_content(part.parts, mark=mark)} if part.parts else block
    return blocks.write_block(part)


def _marks(value: Any) -> int:
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + sum(map(_marks, value.values()))
    return sum(map(_marks, value)) if isinstance(value, list) else 0
