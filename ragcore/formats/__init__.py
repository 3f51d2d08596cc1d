"""Providers' request formats, one module each. `base.Format` says what each offers."""

from typing import Any

from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.formats import anthropic, chat, gemini, responses
from ragcore.formats.base import MALFORMED, Format, dig
from ragcore.messages import Json

FORMATS: dict[str, Format] = {"chat": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_RESPONSE_FIELDS = frozenset(
    {"id", "object", "type", "role", "model", "modelVersion", "usage", "usageMetadata"}
    | {"choices", "output", "content", "candidates", "status", "incomplete_details", "stop_reason"}
)


def named(name: str) -> Format:
    """Return a format by its name."""
    if not isinstance(name, str) or name not in FORMATS:
        raise InvalidInputError(f"There is no format {name!r}. Give one of {', '.join(FORMATS)}, or None to detect it.")
    return FORMATS[name]


def detect(body: Any) -> Format:
    """Return the format that a request's body is in."""
    fields = body if isinstance(body, dict) else {}
    if "contents" in fields:
        return gemini
    if "messages" in fields:
        return anthropic if _is_anthropic(fields) else chat
    if fields.keys() & {"input", "previous_response_id", "conversation"} or isinstance(fields.get("prompt"), dict):
        return responses
    raise InvalidInputError(
        "This is no request that ragcore reads. Give an object with `messages` (Chat Completions or Anthropic), "
        "`input` (Responses) or `contents` (Gemini)."
    )


def read(body: Any, format: Format) -> Request:
    """Read a request of any shape, or say why it cannot be read."""
    try:
        return format.read(body)
    except InvalidInputError:
        raise
    except MALFORMED as error:
        raise InvalidInputError(
            f"The request is not in the {format.NAME} format ({repr(error)[:120]}). Check its instructions and tools."
        ) from error


def stored(body: Json, format: Format) -> Json:
    """Return the fields of a request that a log needs."""
    return {name: body[name] for name in format.STORED if body.get(name)}


def stored_response(response: Json) -> Json:
    """Return a response's reply and usage."""
    return {name: value for name, value in response.items() if name in _RESPONSE_FIELDS}


def _is_anthropic(body: Json) -> bool:
    """Both have `messages`, so look for what only one of them has."""
    messages = body["messages"] if isinstance(body["messages"], list) else []
    if (
        dig(messages, 0, "role") == "system"
        or dig(body, "tools", 0, "function")
        or any(dig(one, "role") in ("tool", "function", "developer") or dig(one, "tool_calls") for one in messages)
    ):
        return False
    contents = (content for message in messages if isinstance(content := dig(message, "content"), list))
    return bool(
        body.keys() & {"system", "anthropic_version"}
        or dig(body, "tools", 0, "name")
        or ("claude" in str(body.get("model")) and "max_tokens" in body)
        or any(dig(block, "type") in _ANTHROPIC_BLOCKS for content in contents for block in content)
    )
