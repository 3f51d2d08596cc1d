"""Everything that competes for tokens in one of the assistant's requests."""

from dataclasses import dataclass, field
from typing import Any

from ragcore.messages import Message, ToolSpec


@dataclass(frozen=True, kw_only=True)
class Example:
    """A few-shot example, scored by its similarity to the question."""

    id: str
    user: str
    assistant: str
    score: float = 0.0


@dataclass(frozen=True)
class Link:
    """A span of a sentence, and the URL that it links to."""

    text: str
    url: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Sentence:
    """A verbatim piece of a passage: the unit in which retrieval is kept or dropped."""

    text: str
    # From 0 to 1. The lowest is trimmed first, and the relevance floor applies to it.
    score: float
    # From 0 to 1: how surely this answers the question, comparable across questions.
    confidence: float = 0.0
    # The indexes in the passage of the sentences that must be kept with it, such as a list's lead-in.
    needs: tuple[int, ...] = ()
    # True for a list item or table row, which is rendered on its own line.
    own_line: bool = False
    # True if the text is one whole fenced block, fences included.
    code: bool = False
    # URLs are not in the text, and cost no tokens.
    links: tuple[Link, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A retrieved chunk, cited by a number that stays fixed through the turn."""

    id: str
    number: int
    # The document's path in its collection, and the chunk's index in that document.
    source: str
    position: int = 0
    page: int | None = None
    headings: tuple[str, ...] = ()
    # The URL and id that the user's own retriever gave its document.
    url: str | None = None
    document_id: str | None = None
    # What the model sees after the number. It spends tokens, so it is short.
    label: str
    score: float
    sentences: tuple[Sentence, ...]
    # Its rows are a few of a table's, and the question needs them all, as to count them.
    partial: bool = False
    # The search's own scores (semantic, keyword, boost, rerank), for display.
    signals: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Fact:
    """Something known about the user; pinned facts are core memory."""

    id: str
    text: str
    score: float = 0.0
    pinned: bool = False


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """One assistant message with tool calls and all their results, which stay or go together."""

    id: str
    call: Message
    results: tuple[Message, ...]

    @property
    def messages(self) -> tuple[Message, ...]:
        """The call followed by its results."""
        return (self.call, *self.results)

    def describe_calls(self) -> str:
        """Return each call's name and arguments."""
        return ", ".join(f"{call.name} {call.arguments}" for call in self.call.tool_calls)


@dataclass(frozen=True, kw_only=True)
class PastTurn:
    """An earlier question with its tool exchanges and its answer."""

    id: str
    user: str
    assistant: str
    exchanges: tuple[Exchange, ...] = ()

    @property
    def dialogue(self) -> tuple[Message, Message]:
        """The question and the answer."""
        return Message.of("user", self.user), Message.of("assistant", self.assistant)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The question, the tool exchanges and the answer."""
        question, answer = self.dialogue
        return (question, *(message for exchange in self.exchanges for message in exchange.messages), answer)


@dataclass(frozen=True, kw_only=True)
class RecalledMessage:
    """An older message that is relevant to the question. It is sent only if its turn is not."""

    id: str
    # Counted from 1, as the request and the trim log show it.
    turn: int
    role: str
    text: str
    # From 0 to 1.
    score: float


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """The assistant's input to the pipeline. Passages are best first; history and exchanges are oldest first."""

    rules: str
    question: str
    tools: tuple[ToolSpec, ...] = ()
    response_schema: dict[str, Any] | None = None
    examples: tuple[Example, ...] = ()
    passages: tuple[Passage, ...] = ()
    facts: tuple[Fact, ...] = ()
    history: tuple[PastTurn, ...] = ()
    # Turns before `history` that are too old to be loaded for this budget, and their total size.
    earlier_turns: int = 0
    earlier_tokens: int = 0
    recollections: tuple[RecalledMessage, ...] = ()
    # Whether recall is on. A stable history then reserves tokens for it, even on a turn that recalls nothing.
    recall: bool = False
    # A generated summary of the oldest turns.
    summary: str = ""
    # Whether history's start moves in occasional large steps, for the sake of providers' prompt caches.
    stable: bool = False
    # This turn's tool exchanges; the last is the one under way.
    exchanges: tuple[Exchange, ...] = ()
    # Only this many of the newest tool exchanges stay, even if more would fit.
    keep_tool_calls: int | None = None
