"""A rendered request and the one way in which it is counted."""

import json
import math
from dataclasses import dataclass
from typing import Any

from ragcore.budget.candidates import Candidates
from ragcore.budget.tokens import TokenCounter
from ragcore.messages import Media, Message, Other, Part, Reasoning, Text, ToolCall, ToolResult, ToolSpec

# Chat templates wrap each message in role markers, and open the reply with some more.
MESSAGE_FRAMING_TOKENS = 4
REPLY_FRAMING_TOKENS = 3


@dataclass(frozen=True, kw_only=True)
class Request:
    """Everything that a model reads in one call, whether the assistant built it or a format read it."""

    # One for each entry of the request's own list.
    messages: tuple[Message, ...]
    # Instructions that the format keeps apart from that list.
    instructions: Message | None = None
    tools: tuple[ToolSpec, ...] = ()
    response_schema: dict[str, Any] | None = None
    # Tool and response schemas in a provider's own form, and its other fields of any length.
    schemas: tuple[Other, ...] = ()
    model: str = ""
    # The fields that add input which the request does not show.
    unseen: tuple[str, ...] = ()
    max_output_tokens: int = 0
    # The assistant's candidates before rendering, so that the local provider need not parse them back.
    kept: Candidates | None = None


@dataclass(frozen=True, kw_only=True)
class Size:
    """A request's count, with the parts of it that providers count differently."""

    tokens: int
    messages: int = 0
    # The part of `tokens` spent on tool and response schemas.
    schema_tokens: int = 0
    # Earlier thinking that signatures replay. It is not text, so it is not in `tokens`.
    thinking_tokens: int = 0


def count_message(message: Message, counter: TokenCounter) -> int:
    """Count a message's parts and framing."""
    tokens = MESSAGE_FRAMING_TOKENS
    for part in message.parts:
        tokens += counter.count(part.text) if type(part) is Text else count_part(part, counter)
    return tokens


def count_part(part: Part, counter: TokenCounter) -> int:
    """Count what can be read of a part, and add the estimate for the rest."""
    match part:
        case Text():
            return counter.count(part.text)
        case ToolCall():
            return counter.count(part.name) + counter.count(part.arguments)
        case ToolResult():
            return counter.count(part.name) + sum(count_part(inner, counter) for inner in part.parts)
        case Reasoning():
            return counter.count(part.thought) + part.tokens
        case Other():
            return counter.count(part.readable) + part.tokens
        case Media():
            return part.tokens


def count_schema(schema: ToolSpec | dict[str, Any], counter: TokenCounter) -> int:
    """Count a tool or response schema as compact JSON."""
    fields = vars(schema) if isinstance(schema, ToolSpec) else schema
    return counter.count(json.dumps(fields, separators=(",", ":"), ensure_ascii=False))


def count_schemas(request: Request, counter: TokenCounter) -> int:
    """Count all of a request's schemas."""
    tokens = sum(count_schema(schema, counter) for schema in (*request.tools, request.response_schema) if schema)
    return tokens + sum(count_part(schema, counter) for schema in request.schemas)


def measure_request(request: Request, counter: TokenCounter) -> Size:
    """Count the whole request."""
    schemas = count_schemas(request, counter)
    messages = filter(None, (request.instructions, *request.messages))
    return Size(
        tokens=REPLY_FRAMING_TOKENS + schemas + sum(count_message(message, counter) for message in messages),
        messages=len(request.messages),
        schema_tokens=schemas,
        thinking_tokens=sum(message.thinking_tokens for message in request.messages),
    )


@dataclass(frozen=True, kw_only=True)
class Margin:
    """Extra tokens to leave free, in proportion to each part of a request. No term is negative."""

    text_ratio: float = 0.0
    schema_ratio: float = 0.0
    thinking_ratio: float = 0.0
    tokens_per_message: float = 0.0
    # Text that a server adds once: always, and when the request has a schema.
    tokens_per_request: float = 0.0
    tokens_with_schema: float = 0.0

    def _count_proportional(self, size: Size) -> float:
        """Return the part of the margin that is proportional to `size`."""
        return (
            self.text_ratio * (size.tokens - size.schema_tokens)
            + self.schema_ratio * size.schema_tokens
            + self.thinking_ratio * size.thinking_tokens
            + self.tokens_per_message * size.messages
        )

    def tokens(self, size: Size) -> int:
        """Return the margin for a whole request."""
        constant = self.tokens_per_request + (self.tokens_with_schema if size.schema_tokens else 0)
        return math.ceil(round(self._count_proportional(size) + constant, 6))

    def get_max_tokens(self, budget: int, schema_tokens: int) -> int:
        """Return the most tokens that fit in `budget` with their margin, apart from that for messages and thinking."""
        constant = self.tokens_per_request + (self.tokens_with_schema if schema_tokens else 0)
        constant += (self.schema_ratio - self.text_ratio) * schema_tokens
        return math.floor(round((budget - constant) / (1 + self.text_ratio), 6))


NO_MARGIN = Margin()
