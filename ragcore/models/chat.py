"""The interface that every chat provider implements."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from ragcore.budget.candidates import Candidates
from ragcore.budget.request import Request
from ragcore.formats.base import Response
from ragcore.messages import Message, Reasoning

# Gemini rejects a tool call with no thought signature, but accepts this value in place of one.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"


@dataclass(frozen=True, kw_only=True)
class ModelCapabilities:
    """What the assistant may ask of a model. How a request is encoded for it is in its `ModelProfile`."""

    # It follows instructions, so it can route, judge, revise and summarise. Otherwise it can only quote.
    can_generate: bool = True
    # It runs on a server, which may charge and has its own tokenizer.
    is_remote: bool = True
    supports_tools: bool = True


@dataclass(frozen=True, kw_only=True)
class Wait:
    """A delay that is about to start, for rate limiting or before a retry."""

    seconds: float
    reason: str


# A string is the next piece of the answer. It is empty while the model thinks.
StreamEvent = str | Wait | Response


class ChatModel(Protocol):
    """A model that answers a budgeted request."""

    name: str
    capabilities: ModelCapabilities

    def stream(self, request: Request) -> Iterator[StreamEvent]:
        """Yield text as it arrives and each delay before it starts, then one `Response`.

        Closing the generator closes the connection.

        Raises:
            ModelError: The call failed.
        """
        ...


def strip_thinking(candidates: Candidates) -> Candidates:
    """Return `candidates` without the thinking that this turn's tool calls would replay."""
    if not any(exchange.call.thinking_tokens for exchange in candidates.exchanges):
        return candidates
    exchanges = tuple(replace(exchange, call=remove_reasoning(exchange.call)) for exchange in candidates.exchanges)
    return replace(candidates, exchanges=exchanges)


def remove_reasoning(message: Message) -> Message:
    """Return a new message with the role and parts of `message`, except its `Reasoning` parts."""
    return Message(message.role, tuple(part for part in message.parts if not isinstance(part, Reasoning)))
