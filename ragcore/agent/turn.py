"""The record of one turn, which the pages, traces, evals and reports all read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Literal

from ragcore import charts
from ragcore.agent.citations import keep_citations
from ragcore.budget.candidates import Candidates, Passage
from ragcore.budget.limits import Budget
from ragcore.budget.receipt import Receipt
from ragcore.budget.request import Margin, Request
from ragcore.formats.base import Response, Usage
from ragcore.knowledge.search.retrieval import Analysis
from ragcore.messages import ToolCall
from ragcore.models.chat import Wait
from ragcore.models.providers import get_provider_capabilities

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

Intent = Literal["policy_lookup", "clarification", "out_of_scope"]
Purpose = Literal["router", "answer", "validator", "revision", "memory", "summary"]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A step of the turn. `started` is seconds since the epoch, here and below."""

    name: str
    started: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Route:
    """A question's intent, what classified it, and why."""

    intent: Intent
    by: Literal["model", "local", "nobody"]
    reason: str = ""
    # The message's classification, such as "thanks" or "look_back".
    kind: str = "question"


@dataclass(frozen=True, kw_only=True)
class Call:
    """One model call. If it failed, `reply` is None; if it exceeded the budget, so is `request`."""

    purpose: Purpose
    started: float
    seconds: float = 0.0
    request: Request | None = None
    receipt: Receipt | None = None
    reply: Response | None = None
    failure: str | None = None
    # Our count of the response, or of the text before a failure. It is used if the provider reports none.
    reply_tokens: int = 0

    @property
    def usage(self) -> Usage:
        """The provider's own counts, which are 0 where it reported none."""
        return self.reply.usage if self.reply and self.reply.usage else Usage()

    @property
    def input_tokens(self) -> int:
        """The request's size, by the provider's count if it reported one; 0 if no output was received."""
        if not self.receipt or not (self.reply or self.reply_tokens):
            return 0
        return self.usage.input_tokens or self.receipt.total

    @property
    def output_tokens(self) -> int:
        """The response's size, including thinking."""
        return (self.usage.visible_output_tokens or self.reply_tokens) + self.usage.thinking_tokens

    @property
    def over_budget(self) -> bool:
        """Whether the provider's own count exceeded the budget."""
        return self.receipt is not None and self.usage.input_tokens > self.receipt.budget


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Why a helper call was or was not made, or why the tools' schemas were or were not sent."""

    purpose: Literal["router", "validator", "tools"]
    made: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class ToolRun:
    """One tool call and the JSON result that the model was given."""

    call: ToolCall
    result: str
    failed: bool
    started: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The validator's result for the draft."""

    ok: bool
    missing: tuple[str, ...] = ()
    notes: str = ""
    by: Literal["model", "checks"] = "checks"


@dataclass(frozen=True, kw_only=True)
class Turn:
    """A question, its answer, and every intermediate result."""

    # 32 hex digits; also the id of the turn's trace.
    id: str
    # None for a turn that was not stored, as in an eval.
    conversation: str | None
    # Its index in the conversation.
    position: int
    user: str
    collection: str
    # The filter on the documents' metadata.
    where: Mapping[str, Any] | None = None
    provider: str
    model: str
    started: float
    seconds: float

    question: str
    route: Route
    answer: str
    # Quotations that ranked just below the answer, with citations, to be shown separately.
    also_relevant: str = ""
    declined: bool = False
    weak_evidence: bool = False
    # The stream ended before the answer was complete.
    interrupted: bool = False
    persona: bool = False
    # The numbers of the passages that the answer cites; each was in the request.
    citations: tuple[int, ...] = ()

    budget: Budget
    margin: Margin
    # Of the answer's request, or all zeros if there was none. A revision's is in `calls`.
    receipt: Receipt
    # The retrieval zone exactly as sent, and the documents in it, best first.
    context: str = ""
    context_sources: tuple[str, ...] = ()
    # The candidates for the answer's request, so that it can be planned again at any budget.
    # History is omitted: it is the conversation's first `position` turns.
    candidates: Candidates | None = None
    analysis: Analysis | None = None

    stages: tuple[Stage, ...] = ()
    # Each ran within the stage that first needed it.
    searches: tuple[Stage, ...] = ()
    calls: tuple[Call, ...] = ()
    decisions: tuple[Decision, ...] = ()
    tool_runs: tuple[ToolRun, ...] = ()
    verdict: Verdict | None = None
    # The answer before its one revision.
    draft: str | None = None
    remembered: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def intent(self) -> Intent:
        """The route that the question took."""
        return self.route.intent

    @property
    def uncited_answer(self) -> str:
        """The answer for later turns' history, without citation numbers, which a model would copy."""
        return keep_citations(self.answer, sources=self.cited_passages)

    @property
    def tokens(self) -> int:
        """The input and output tokens of all the turn's calls."""
        return sum(call.input_tokens + call.output_tokens for call in self.calls)

    @property
    def quoted(self) -> bool:
        """Whether the answer is extracted verbatim from the documents."""
        return not get_provider_capabilities(self.provider).can_generate

    @property
    def revised(self) -> bool:
        """Whether the validator had the answer rewritten."""
        return self.draft is not None

    @property
    def cited_passages(self) -> tuple[Passage, ...]:
        """The passages that the answer cites, in order of first use."""
        passages = {passage.number: passage for passage in self.candidates.passages} if self.candidates else {}
        return tuple(passages[number] for number in self.citations if number in passages)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each item of the receipt."""
        return self.receipt.to_frame()

    def figure(self) -> Figure:
        """Draw the request's tokens by zone."""
        return charts.pie(self.receipt)

    def _repr_html_(self) -> str:
        sources = " · ".join(f"[{passage.number}] {passage.source}" for passage in self.cited_passages)
        # The classes keep Jupyter from reading two dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(self.question)}</strong></p>'
            f'<p style="white-space:pre-wrap">{escape(self.answer)}</p>'
            f"<p><small>{escape(sources)}</small></p>{self.receipt._repr_html_()}</div>"
        )


@dataclass(frozen=True)
class Restart:
    """The text streamed so far was a draft; the answer starts again."""

    reason: str


# A string is the next piece of the answer.
Event = str | Wait | ToolRun | Restart
Listener = Callable[[Event], None]
