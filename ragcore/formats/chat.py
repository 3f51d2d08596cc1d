"""OpenAI's Chat Completions, and the many servers that copy it."""

from collections.abc import Sequence
from typing import Any

from ragcore.budget.request import Request
from ragcore.formats import blocks
from ragcore.formats.base import Finish, Response, Usage, count_at, dig, model_of, read_each
from ragcore.messages import Json, Media, Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

NAME = "chat"
_SCHEMAS = ("tools", "functions", "response_format")
STORED: tuple[str, ...] = ("model", "messages", "system", "documents", *_SCHEMAS)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
FORM = f"one in OpenAI's form, with a role ({', '.join(_ROLES)}) and content"
_THINKING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_READ = frozenset({"role", "content", "tool_calls", "tool_call_id", "function_call", "audio", *_THINKING})
_FINISHES: dict[str, Finish] = {
    "": "",
    "length": "length",
    "model_length": "length",
    "content_filter": "filtered",
    "error": "failed",
    "abort": "failed",
    "insufficient_system_resource": "failed",
}
_AUDIO_TOKENS = 1000


def read(body: Json) -> Request:
    """Read a request."""
    model = model_of(body)
    return Request(
        messages=read_each(body.get("messages"), "messages", lambda entry: read_message(entry, model), FORM),
        schemas=tuple(blocks.read_schemas(body, _SCHEMAS, {"messages"})),
        model=model,
    )


def read_message(entry: Any, model: str = "") -> Message:
    """Read one message, as a dict or as the SDK's object."""
    fields = entry if type(entry) is dict else dict(blocks.plain(entry).items())
    role, content = _ROLES[fields["role"]], fields.get("content")
    if len(fields) == 2 and type(content) is str and role != "tool":  # as most are
        return Message(role, (Text(content),), fields)
    listed = content if isinstance(content, list | tuple) else ()
    calls = [part for call in _calls(fields) for part in _read_call(call)]
    if calls and role != "assistant":
        raise ValueError("only the assistant's role can call tools")
    if not calls and any(dig(block, "type") in ("tool_use", "tool_result") for block in listed):
        raise ValueError("this is Anthropic's form, which fit_request takes")
    parts: list[Part] = blocks.read_content(content, model)
    rest = fields
    if role == "tool":
        name, rest = blocks.string(fields.get("name") or ""), blocks.without(fields, ["name"])
        inner: Any = tuple(parts)
        parts = [ToolResult(call_id=str(fields.get("tool_call_id") or name), name=name, parts=inner)]
    # LiteLLM carries Claude's signed thinking in `thinking_blocks`.
    thinking = [blocks.reasoning(fields[key], bound=key == "thinking_blocks") for key in _THINKING if fields.get(key)]
    heard = [Media(source=str(dig(fields, "audio", "id")), tokens=_AUDIO_TOKENS)] if fields.get("audio") else []
    every = (*thinking, *parts, *calls, *heard, *blocks.other_fields(rest, _READ))
    return Message(role, every, fields, cache_mark=blocks.find_mark(fields, *listed))


def write(body: Json, messages: Sequence[Message]) -> Json:
    """Return the request with these messages in place of its own."""
    return body | {"messages": write_messages(messages)}


def write_messages(messages: Sequence[Message]) -> list[Json]:
    """Write messages. Where the server's own carry their thinking, DeepSeek wants that field on new ones too."""
    written = list(map(write_message, messages))
    if any("reasoning_content" in fields for fields in written):
        for message, fields in zip(messages, written, strict=True):
            if message.role == "assistant" and message.original is None:
                fields.setdefault("reasoning_content", "")
    return written


def write_message(message: Message) -> Json:
    """Write one message."""
    if message.original is not None and not message.edited:
        return dict(message.original)
    fields, mark = dict(message.original or {"role": message.role}), message.cache_mark
    if not mark:
        fields = blocks.without(fields, blocks.CACHE_MARKS)
    result = next(iter(message.tool_results), None)
    if result and message.original is None:
        fields["tool_call_id"] = result.call_id
    parts = result.parts if result else message.parts
    content = blocks.write_content(parts, mark=None if blocks.find_mark(fields) else mark)
    if content != [] or message.original is None:
        fields["content"] = content or ""
    if calls := list(map(_write_call, message.tool_calls)):
        legacy = fields.get("function_call") and not fields.get("tool_calls")
        fields |= {"function_call": calls[0]["function"]} if legacy else {"tool_calls": calls}
    if not any(isinstance(part, Reasoning) and part.bound for part in message.parts):
        fields.pop("thinking_blocks", None)
    return fields


def read_response(response: Json) -> Response:
    """Read a completion."""
    message, reason = dig(response, "choices", 0, "message"), str(dig(response, "choices", 0, "finish_reason") or "")
    refusal = dig(message, "refusal")
    return Response.from_messages(
        [read_message({"role": "assistant"} | message)] if message else [],
        usage=read_usage(response.get("usage")),
        model=model_of(response),
        id=str(response.get("id") or ""),
        finish_reason="filtered" if refusal else _FINISHES.get(reason, "stop"),
        finish_detail=str(refusal or reason),
    )


def read_usage(usage: Any) -> Usage | None:
    """Read what a completion was billed for."""
    if not usage:
        return None
    output = count_at(usage, "completion_tokens")
    thinking = count_at(usage, "completion_tokens_details", "reasoning_tokens")
    return Usage(
        input_tokens=count_at(usage, "prompt_tokens"),
        cache_read_tokens=count_at(usage, "prompt_tokens_details", "cached_tokens")
        or count_at(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count_at(usage, "prompt_tokens_details", "cache_write_tokens")
        or count_at(usage, "cache_creation_input_tokens"),
        # Some servers leave thinking out of the completion's count.
        output_tokens=output if output >= thinking else output + thinking,
        thinking_tokens=thinking,
    )


class _Stream:
    """A completion that is still arriving, in chunks whose shapes no SDK checks and many servers bend."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._finish = None
        self._texts: dict[str, list[str]] = {}
        self._calls: list[Json] = []
        # The call to which each of the server's indexes is writing.
        self._open: dict[Any, Json] = {}

    @property
    def is_finished(self) -> bool:
        return bool(self._finish and "usage" in self._fields)

    def add(self, event: Json) -> str:
        self._fields |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        choice: Json = next((choice for choice in event.get("choices") or () if not choice.get("index")), {})
        self._finish = choice.get("finish_reason") or self._finish
        delta = dict(choice.get("delta") or {})
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        if isinstance(delta.get("content"), list):
            delta["content"] = "".join(_text(block.get("text")) for block in delta["content"])
        for name in ("content", "refusal", "reasoning_content", "reasoning"):
            if delta.get(name) is not None:
                self._texts.setdefault(name, []).append(_text(delta[name]))
        return _text(delta.get("content"))

    def response(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message |= {"tool_calls": self._calls} if self._calls else {}
        choice = {"message": {"role": "assistant", "content": ""} | message, "finish_reason": self._finish}
        return self._fields | {"choices": [choice] if message or self._finish else []}

    def _add_to_call(self, piece: Json) -> None:
        # Some servers give every call the same index, so a new id also starts a new call.
        call, id = self._open.get(piece.get("index")), _text(piece.get("id"))
        if call is None or (id and id != call["id"]):
            kind, given = ("custom", "input") if piece.get("custom") else ("function", "arguments")
            call = self._open[piece.get("index")] = {"id": id, "type": kind, kind: {"name": "", given: ""}}
            self._calls.append(call)
        kind, given = _call_fields(call)
        call[kind]["name"] = _text(dig(piece, kind, "name")) or call[kind]["name"]
        call[kind][given] += _text(dig(piece, kind, given))
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]


def stream() -> _Stream:
    """Start on a streamed completion."""
    return _Stream()


def error(status: int, code: str, message: str) -> Json:
    """Return an error's body."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    param = "messages" if code == "context_length_exceeded" else None
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def overflow(needed: int, allowed: int) -> str:
    """Return the words by which clients know that a request is too long."""
    return (
        f"This model's maximum context length is {allowed} tokens. However, your messages resulted in {needed} tokens "
        "(context_length_exceeded)."
    )


def _calls(fields: Json) -> list[Json]:
    calls = [dict(blocks.plain(call).items()) for call in fields.get("tool_calls") or ()]
    legacy = blocks.plain(fields.get("function_call"))
    return calls or ([{"id": legacy["name"], "function": legacy}] if legacy else [])


def _call_fields(call: Json) -> tuple[str, str]:
    return ("function", "arguments") if call.get("function") else ("custom", "input")


def _read_call(call: Json) -> list[Part]:
    kind, given = _call_fields(call)
    inner = dict(blocks.plain(call[kind]).items())
    name, arguments = blocks.string(inner["name"]), blocks.as_text(inner.get(given, ""))
    return [
        ToolCall(id=str(call["id"]), name=name, arguments=arguments, original=call | {kind: inner}),
        *blocks.other_fields(call | inner, {kind, given, "name"}),
    ]


def _write_call(part: ToolCall) -> Json:
    call = part.original or {"id": part.id, "type": "function", "function": {"name": part.name}}
    kind, given = _call_fields(call)
    was_object = isinstance(call[kind].get(given), dict)
    return call | {
        kind: call[kind] | {given: blocks.as_object(part.arguments, given) if was_object else part.arguments}
    }


def _text(value: object) -> str:
    return "" if value is None else blocks.as_text(value)
