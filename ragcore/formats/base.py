"""What every format offers, and the values that it reads into."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.messages import Json, Message, Part, Reasoning, Text, ToolCall

# What reading JSON of the wrong shape raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_MAX_COUNT = 10**9

# Why a response ended. It is empty if the provider did not say, as when a stream is interrupted.
Finish = Literal["", "stop", "length", "filtered", "failed"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The tokens that one call was billed for. A count that the provider did not report is 0."""

    # All input, including cache reads and writes.
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # The part of `cache_write_tokens` that is cached for an hour, which costs more.
    cache_write_1h_tokens: int = 0
    # All output, including thinking.
    output_tokens: int = 0
    thinking_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: tokens + getattr(other, name) for name, tokens in vars(self).items()})

    @property
    def visible_output_tokens(self) -> int:
        """The output other than thinking."""
        return max(0, self.output_tokens - self.thinking_tokens)


@dataclass(frozen=True, kw_only=True)
class Response:
    """A model's complete response, whether the assistant received it or a format read it from traffic."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # The same output in the provider's form, as the next request would send it back. A stored turn omits it.
    messages: tuple[Message, ...] = ()
    usage: Usage | None = None
    # The model's exact version, as the provider names it.
    model: str = ""
    id: str = ""
    finish_reason: Finish = ""
    # The provider's own finish reason, or its refusal message.
    finish_detail: str = ""

    # The remaining fields are set only by the assistant's providers.
    # With tool calls: the server's own JSON for them, which it needs back with its signatures.
    replay: str | None = None
    # Set by a provider that knows that it found no answer, or only an approximate one.
    declined: bool = False
    weak_evidence: bool = False
    # Quotations that ranked just below the answer, to be shown separately.
    also_relevant: str = ""
    # What the user should know about how the call was made, such as a feature that the server rejected.
    notices: tuple[str, ...] = ()

    @classmethod
    def from_messages(cls, messages: Sequence[Message], **fields: Any) -> Response:
        """Return the response that consists of `messages`, with any other `fields`."""
        parts = [part for message in messages for part in message.parts]
        return cls(
            text="".join(part.text for part in parts if isinstance(part, Text)),
            tool_calls=tuple(part for part in parts if isinstance(part, ToolCall)),
            messages=tuple(messages),
            **fields,
        )

    @property
    def is_truncated(self) -> bool:
        """Whether the output limit ended it early."""
        return self.finish_reason == "length"

    def to_message(self) -> Message:
        """Return the response as a history message for the assistant's next request."""
        parts: list[Part] = []
        if self.replay:
            thinking_tokens = self.usage.thinking_tokens if self.usage else 0
            parts.append(Reasoning(thought="", replayed_tokens=thinking_tokens, original=self.replay))
        if self.text or not self.tool_calls:
            parts.append(Text(self.text))
        return Message("assistant", (*parts, *self.tool_calls))


class Stream(Protocol):
    """Joins a streamed reply's events into the response that they stand for."""

    @property
    def is_finished(self) -> bool:
        """Whether it has said how it ended and what it cost."""
        ...

    def add(self, event: Json) -> str:
        """Take in an event, and return the words that it adds to the answer."""
        ...

    def response(self) -> Json:
        """Return as much as has arrived, in the shape of an unstreamed response."""
        ...


class Format(Protocol):
    """One provider's form of requests, replies and errors. Each is a module of this package."""

    NAME: str
    # The fields of a request that a log keeps.
    STORED: tuple[str, ...]

    def read(self, body: Json) -> Request:
        """Read a request, or raise InvalidInputError."""
        ...

    def write(self, body: Json, messages: Sequence[Message]) -> Json:
        """Return the request with these messages in place of its own."""
        ...

    def read_response(self, response: Json) -> Response:
        """Read a reply and its usage."""
        ...

    def stream(self) -> Stream:
        """Start on a streamed reply."""
        ...

    def error(self, status: int, code: str, message: str) -> Json:
        """Return an error's body as the provider would shape it."""
        ...

    def overflow(self, needed: int, allowed: int) -> str:
        """Return the words by which clients know that a request is too long."""
        ...


def read_each(entries: Any, field: str, read: Callable[[Any], Message], form: str) -> tuple[Message, ...]:
    """Read a request's list of messages, naming the first that cannot be read."""
    if isinstance(entries, str | bytes | dict) or not isinstance(entries, Iterable):
        raise InvalidInputError(f"`{field}` must be a list, not {type(entries).__name__}.")
    messages: list[Message] = []
    try:
        for entry in entries:
            messages.append(read(entry))
    except MALFORMED as error:
        raise InvalidInputError(
            f"Message {len(messages)} is not a message that can be read ({repr(error)[:120]}). Give {form}. "
            "Parts such as images need their data or address."
        ) from error
    return tuple(messages)


def dig(value: Any, *path: str | int) -> Any:
    """Return what lies at a path in JSON of any shape, or None."""
    try:
        for step in path:
            value = value[step]
    except LookupError, TypeError:
        return None
    return value


def count_at(usage: Any, *path: str) -> int:
    """Return a token count, or 0 for one that is missing or makes no sense."""
    try:
        count = round(float(dig(usage, *path)))
    except TypeError, ValueError, OverflowError:
        return 0
    return count if 0 < count < _MAX_COUNT else 0


def model_of(body: Json) -> str:
    """Return the model that a request or a response names."""
    return model if isinstance(model := body.get("model"), str) else ""
