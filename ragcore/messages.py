"""Messages in no provider's form: a role and typed parts.

Whatever was read from a provider's request keeps its `original`, so that what we leave alone goes back as it came.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    """Text. With no `original`, it is the message's plain string."""

    text: str
    original: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Media:
    """An image, audio, video or a file, with an estimate of its tokens."""

    # Its data or its URL.
    source: str = field(repr=False)
    tokens: int
    original: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """A model's request to run a tool, with its arguments as text, which is usually JSON."""

    id: str
    name: str
    arguments: str
    original: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reasoning:
    """A model's thinking: its readable text, and an estimate of the tokens in its encrypted part."""

    thought: str
    tokens: int = 0
    # Thinking that the provider counts again when it is sent back. The assistant's margin allows for it.
    replayed_tokens: int = 0
    # Its signature covers all that came before it, so a request in which anything changed must go without it.
    bound: bool = False
    original: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Other:
    """Something else that the model may read. It is counted, and never changed."""

    readable: str
    tokens: int = 0
    original: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult:
    """What a tool returned. Its `name` is empty in the formats that do not repeat it."""

    call_id: str
    name: str = ""
    parts: tuple[Text | Media | Other, ...] = ()
    # Whether the request says that the tool failed.
    is_error: bool = False
    original: Any = field(default=None, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The result's text."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))


Part = Text | Media | ToolCall | ToolResult | Reasoning | Other


# Not frozen, which would triple the time that reading a long conversation takes.
@dataclass(slots=True, unsafe_hash=True)
class Message:
    """One message. Any that holds a tool's result has the role `tool`, whatever its format calls it."""

    role: Role
    parts: tuple[Part, ...] = ()
    original: Any = field(default=None, compare=False, repr=False)
    # Whether it differs from its original.
    edited: bool = field(default=False, compare=False, repr=False)
    # The field that asks the provider to cache the request up to here.
    cache_mark: Json | None = field(default=None, compare=False, repr=False)
    # Whether it stays or goes with the message before it, as the items of one response do.
    continues: bool = field(default=False, compare=False, repr=False)
    # Whether it stands for messages that are already gone, as a provider's own summary does.
    pinned: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def of(cls, role: Role, text: str) -> Message:
        """Return a message that is only text."""
        return cls(role, (Text(text),))

    @classmethod
    def result(cls, call: ToolCall, text: str) -> Message:
        """Return a tool's answer to a call."""
        return cls("tool", (ToolResult(call_id=call.id, name=call.name, parts=(Text(text),)),))

    @property
    def content(self) -> str:
        """The message's text, and that of its tool results."""
        return "\n".join([part.text for part in self.parts if isinstance(part, Text | ToolResult)])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that the message makes."""
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        """The results that the message carries."""
        return tuple(part for part in self.parts if isinstance(part, ToolResult))

    @property
    def thinking_tokens(self) -> int:
        """The thinking that sending the message back would replay."""
        return sum(part.replayed_tokens for part in self.parts if isinstance(part, Reasoning))

    def texts(self) -> Iterator[str]:
        """Yield each text that may be truncated: its own, its calls' arguments and its results'."""
        for part in self.parts:
            if isinstance(part, Text):
                yield part.text
            elif isinstance(part, ToolCall):
                yield part.arguments
            elif isinstance(part, ToolResult):
                yield from (inner.text for inner in part.parts if isinstance(inner, Text))

    def with_texts(self, texts: Iterator[str]) -> Message:
        """Return the message with each of its texts replaced by the next of `texts`."""

        def replace_text(part: Any) -> Any:
            if isinstance(part, ToolResult):
                return replace(part, parts=tuple(map(replace_text, part.parts)))
            if isinstance(part, ToolCall):
                return replace(part, arguments=next(texts))
            return replace(part, text=next(texts)) if isinstance(part, Text) else part

        return self.with_parts(map(replace_text, self.parts))

    def with_parts(self, parts: Iterable[Part]) -> Message:
        """Return the message with other parts, or itself if they are the same."""
        parts = tuple(parts)
        return self if parts == self.parts else replace(self, parts=parts, edited=True)


@dataclass(frozen=True, kw_only=True)
class ToolSpec:
    """A function that the model may call, with its parameters as a JSON schema."""

    name: str
    description: str
    parameters: Json
