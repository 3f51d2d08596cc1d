"""Conversion of a provider's JSON into the assistant's `Response`, and of its tool calls back into that JSON."""

import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ragcore.errors import ModelError
from ragcore.formats.base import Format, Response
from ragcore.messages import Json, Message, Reasoning
from ragcore.models.chat import remove_reasoning
from ragcore.models.providers.endpoint import Endpoint
from ragcore.models.providers.failures import TransientError, create_content_filter_error

# The field that holds the model's output, in each format.
_OUTPUT_FIELDS = ("choices", "output", "candidates")


def generate_call_id() -> str:
    """Return an id for a tool call that the server sent without one."""
    return f"call_{uuid.uuid4().hex[:12]}"


def parse_response(body: Json, format: Format, server: str) -> Response:
    """Return the response in `body`, in the form that a turn stores.

    Args:
        body: A complete response.
        format: The format of `body`.
        server: Identifies the server. Only it will get the response's thinking and signatures back.
    """
    response = format.read_response(body)
    # A callback may redact `text`, so the provider's copy of it is not stored.
    response = replace(response, messages=())
    # The output limit may have truncated a call's arguments.
    if response.is_truncated or not response.tool_calls:
        return replace(response, tool_calls=())
    output = {name: body[name] for name in _OUTPUT_FIELDS if name in body}
    return replace(
        response,
        tool_calls=tuple(
            replace(call, id=call.id or generate_call_id(), original=None) for call in response.tool_calls
        ),
        replay=json.dumps({"server": server, "response": output}),
    )


def validate_response(response: Response, endpoint: Endpoint, max_output_tokens: int) -> None:
    """Check that `response` finished normally, and has text or a tool call.

    Raises:
        TransientError: The stream ended with no finish reason, or with a failure that a retry may resolve.
        ModelError: The response was blocked, failed or is empty.
    """
    if response.finish_reason == "filtered":
        raise create_content_filter_error(endpoint, "reply", response.finish_detail)
    # Gemini's finish reasons are in upper case, and would recur on a retry.
    if response.finish_reason == "failed" and response.finish_detail.isupper():
        detail = endpoint.sanitize_text(response.finish_detail)
        raise ModelError(f"{endpoint.model} aborted its reply ({detail}). Ask again.")
    if response.finish_reason in ("", "failed"):
        raise TransientError(
            f"{endpoint.host} stopped without finishing", "Check the server and RAGCORE_BASE_URL, and ask again."
        )
    if response.text.strip() or response.tool_calls:
        return
    if response.is_truncated:
        detail = "on thinking" if response.usage and response.usage.thinking_tokens else "before it had an answer"
        raise ModelError(
            f"{endpoint.model} used its whole output limit of {max_output_tokens} tokens {detail}. "
            "Raise the answer reserve."
        )
    raise ModelError(f"{endpoint.model} sent an empty reply. Ask again, or rephrase the question.")


def restore_messages(messages: Iterable[Message], format: Format, server: str) -> Iterator[Message]:
    """Yield `messages`, with each tool call from `server` in its original form, including its signatures."""
    for message in messages:
        replay = load_replay(message, server)
        originals = format.read_response(replay["response"]).messages if replay else ()
        # If a callback changed the message, the original no longer matches what was counted.
        if originals and _get_content(originals) == _get_content([message]):
            yield from originals
        else:
            yield remove_reasoning(message)


def load_replay(message: Message, server: str) -> Json | None:
    """Return the decoded `Response.replay` that `message` carries, if `server` produced it."""
    encoded = next((part.original for part in message.parts if isinstance(part, Reasoning)), None)
    replay: Json = json.loads(encoded or "{}")
    return replay if replay.get("server") == server else None


def _get_content(messages: Sequence[Message]) -> tuple[str, list[tuple[str, str]]]:
    response = Response.from_messages(messages)
    return response.text, [(call.name, call.arguments) for call in response.tool_calls]
