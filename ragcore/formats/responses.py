"""OpenAI's Responses. Its input is a flat list of items, and each item is one of our messages."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from ragcore.budget.request import Request
from ragcore.formats import blocks, chat
from ragcore.formats.base import Finish, Response, Usage, count_at, dig, model_of, read_each
from ragcore.messages import Json, Message, Part, Role, Text, ToolCall, ToolResult

NAME = "responses"
_SCHEMAS = ("tools", "text")
_UNSEEN = ("previous_response_id", "conversation", "prompt")
STORED: tuple[str, ...] = ("model", "input", "instructions", "previous_response_id", "conversation", *_SCHEMAS)

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_FORM = "an item of OpenAI's Responses API, with a role and content, or with a type"
_FINISHES: dict[str, Finish] = {
    "completed": "stop",
    "max_output_tokens": "length",
    "content_filter": "filtered",
    "incomplete": "failed",
    "failed": "failed",
    "cancelled": "failed",
}


def read(body: Json) -> Request:
    """Read a request."""
    model, given = model_of(body), body.get("input") or []
    messages = _read_items([{"role": "user", "content": given}] if isinstance(given, str) else given, model)
    unseen = [name for name in _UNSEEN if body.get(name)]
    unseen += ["item_reference"] * any(_is_reference(message.original) for message in messages)
    instructions = body.get("instructions")
    return Request(
        messages=tuple(messages),
        instructions=Message.of("system", blocks.as_text(instructions)) if instructions else None,
        schemas=tuple(blocks.read_schemas(body, _SCHEMAS, {"input", "instructions"})),
        model=model,
        unseen=tuple(unseen),
    )


def write(body: Json, messages: Sequence[Message]) -> Json:
    """Return the request with these messages in place of its own."""
    items = [item for message in messages for item in _write_items(message)]
    if isinstance(body.get("input"), str) and len(items) == 1 and isinstance(items[0].get("content"), str):
        return body | {"input": items[0]["content"]}
    return body | {"input": items}


def read_response(response: Json) -> Response:
    """Read a response."""
    usage, messages = response.get("usage"), _read_items(response.get("output") or [], "")
    reason = str(dig(response, "incomplete_details", "reason") or response.get("status") or "")
    refusal = next((said for message in messages if (said := dig(message.original, "content", 0, "refusal"))), None)
    billed = Usage(
        input_tokens=count_at(usage, "input_tokens"),
        cache_read_tokens=count_at(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count_at(usage, "input_tokens_details", "cache_write_tokens"),
        output_tokens=count_at(usage, "output_tokens"),
        thinking_tokens=count_at(usage, "output_tokens_details", "reasoning_tokens"),
    )
    return Response.from_messages(
        messages,
        usage=billed if usage else None,
        model=model_of(response),
        id=str(response.get("id") or ""),
        finish_reason="filtered" if refusal else _FINISHES.get(reason, ""),
        finish_detail=str(refusal or dig(response, "error", "message") or reason),
    )


class _Stream:
    """A response that is still arriving. Its last event repeats the whole, unless it breaks off."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._items: list[Json] = []
        # The words of the message that is being written.
        self._words: list[str] = []

    @property
    def is_finished(self) -> bool:
        return bool(self._response.get("usage"))

    def add(self, event: Json) -> str:
        self._response = event.get("response") or self._response
        if event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
            self._words = []
        elif event.get("type") == "response.output_text.delta":
            self._words.append(words := blocks.as_text(event["delta"]))
            return words
        return ""

    def response(self) -> Json:
        block = {"type": "output_text", "text": "".join(self._words)}
        begun = [{"type": "message", "role": "assistant", "content": [block]}] if self._words else []
        return self._response | {"output": self._response.get("output") or self._items + begun}


def stream() -> _Stream:
    """Start on a streamed response."""
    return _Stream()


def error(status: int, code: str, message: str) -> Json:
    """Return an error's body."""
    body = chat.error(status, code, message)
    return {"error": body["error"] | {"param": body["error"]["param"] and "input"}}


def overflow(needed: int, allowed: int) -> str:
    """Return the words by which clients know that a request is too long."""
    return f"Your input exceeds the context window of this model. {chat.overflow(needed, allowed)}"


def _read_items(items: Any, model: str) -> list[Message]:
    messages = read_each(items, "input", lambda item: _read_item(dict(blocks.plain(item).items()), model), _FORM)
    # A reasoning item without the item that followed it is refused, and so is the reverse.
    for before, message in pairwise(messages):
        message.continues = before.role == message.role == "assistant"
    return list(messages)


def _read_item(item: Json, model: str) -> Message:
    kind = blocks.string(item.get("type") or ("item_reference" if _is_reference(item) else "message"))
    parts: list[Part]
    if kind == "message":
        content = item.get("content")
        parts = [*blocks.read_content(content, model), *blocks.other_fields(item, {"role", "content"})]
        mark = blocks.find_mark(*content) if isinstance(content, list) else None
        return Message(_ROLES[item["role"]], tuple(parts), item, cache_mark=mark)
    if kind in ("compaction", "additional_tools"):
        return Message("system", (blocks.other(item, item),), item)
    if kind.endswith(("_output", "_response")) and "output" not in item:
        return Message("tool", (blocks.other(item, item),), item)
    if kind.endswith("_output"):
        output = item["output"]
        inner = blocks.read_content([output] if isinstance(output, dict) else output, model)
        result = ToolResult(call_id=str(item.get("call_id") or item["id"]), parts=tuple(inner))
        mark = blocks.find_mark(*output) if isinstance(output, list) else None
        return Message("tool", (result, *blocks.other_fields(item, {"call_id", "output"})), item, cache_mark=mark)
    if kind == "reasoning":
        return Message("assistant", (blocks.reasoning(item, item),), item)
    if not item.get("call_id"):
        return Message("assistant", (blocks.other(item, item),), item)
    given = _arguments_field(item)
    name, arguments = blocks.string(item.get("name") or kind), blocks.as_text(item[given]) if given else ""
    call = ToolCall(id=str(item["call_id"]), name=name, arguments=arguments)
    return Message("assistant", (call, *blocks.other_fields(item, {"call_id", "name", given})), item)


def _write_items(message: Message) -> list[Json]:
    item = message.original
    if item is None:
        return _new_items(message)
    if not message.edited:
        return [item]
    for call in message.tool_calls:
        return [item | {given: call.arguments}] if (given := _arguments_field(item)) else [item]
    for result in message.tool_results:
        if isinstance(item["output"], dict):
            return [item]
        return [item | {"output": blocks.write_content(result.parts, "input_text", message.cache_mark)}]
    if "role" not in item:
        return [item]
    # Only input can carry a cache mark.
    kind, mark = ("output_text", None) if message.role == "assistant" else ("input_text", message.cache_mark)
    return [item | {"content": blocks.write_content(message.parts, kind, mark)}]


def _new_items(message: Message) -> list[Json]:
    items: list[Json] = []
    for part in message.parts:
        if isinstance(part, Text):
            items.append({"type": "message", "role": message.role, "content": part.text})
        elif isinstance(part, ToolCall):
            items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments})
        elif isinstance(part, ToolResult):
            items.append({"type": "function_call_output", "call_id": part.call_id, "output": part.text})
    return items


def _arguments_field(item: Json) -> str:
    """Return the field that holds a call's arguments as text. A built-in tool's action has none, and is never cut."""
    return next((name for name in ("arguments", "input") if isinstance(item.get(name), str)), "")


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or (not item.get("type") and "id" in item and "role" not in item)
