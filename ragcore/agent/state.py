"""The data that the steps of a turn share: its context, and the state that each passes to the next."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ragcore.agent.caller import Caller
from ragcore.agent.conversation_state import ConversationState
from ragcore.agent.memory import MemoryChange
from ragcore.agent.model_client import BudgetedModelClient
from ragcore.agent.retriever import Retriever
from ragcore.agent.tools import Toolbox
from ragcore.agent.turn import Decision, Route, Stage, ToolRun, Turn, Verdict
from ragcore.budget.candidates import Candidates, PastTurn
from ragcore.budget.enforcer import Plan
from ragcore.errors import ModelError
from ragcore.formats.base import Response
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search import search
from ragcore.knowledge.search.retrieval import Analysis, Retrieval
from ragcore.knowledge.search.supplied import score_supplied
from ragcore.settings import Settings


@dataclass(frozen=True)
class SearchQuery:
    """The text to search for, with the preceding turns and the facts that may determine which passage applies."""

    text: str
    history: tuple[PastTurn, ...] = field(default=(), compare=False)
    facts: tuple[str, ...] = field(default=(), compare=False)
    # A language model's standalone rewrite of `text`.
    rewritten: str | None = None


@dataclass(frozen=True, kw_only=True)
class RoutedMessage:
    """The user's message, and what the `understand` step decided about it."""

    # As it is sent and stored, with secrets redacted.
    text: str
    route: Route
    query: SearchQuery | None = None
    # The source of the document to outline, if the route's kind is "outline".
    outline_source: str | None = None
    memory_change: MemoryChange = field(default_factory=MemoryChange)
    # Whether the request may need the calculator's schema.
    has_numbers: bool = False
    # Whether the reply is fixed text, a refusal or a report of a memory change, so that no answer is requested.
    skips_answer: bool = False


@dataclass(frozen=True, kw_only=True)
class TurnState:
    """The turn so far. Each field is filled in by the step named above it."""

    # understand
    message: RoutedMessage
    conversation: ConversationState = field(default_factory=ConversationState)
    # gather
    candidates: Candidates | None = None
    query_analysis: Analysis | None = None
    # fit
    plan: Plan | None = None
    # answer
    reply: Response = field(default_factory=Response)
    tool_runs: tuple[ToolRun, ...] = ()
    interruption: ModelError | None = None
    # check
    verdict: Verdict | None = None
    draft: str | None = None
    # remember
    turn: Turn | None = None


@dataclass(kw_only=True)
class TurnContext:
    """The dependencies of a turn, which are fixed before it starts, and the log of what it did."""

    turn_id: str
    caller: Caller
    settings: Settings
    # Only the documents that match the caller's filter are visible in it.
    collection: Collection
    retriever: Retriever | None
    toolbox: Toolbox
    model_client: BudgetedModelClient
    language: str
    # Loads the conversation, and the facts that are relevant to a message.
    load_conversation: Callable[[str], ConversationState]
    # The latest deletion when the turn was requested. Later ones are applied to the turn as it is stored.
    deletion_sequence: int
    started: float = field(default_factory=time.time)
    stages: list[Stage] = field(default_factory=list)
    searches: list[Stage] = field(default_factory=list)
    decisions: dict[str, Decision] = field(default_factory=dict)
    _retrievals: dict[SearchQuery, Retrieval] = field(default_factory=dict)

    @property
    def guarded(self) -> bool:
        """False for the baseline that has no router, grounding, declining or enforcer."""
        return self.model_client.is_enforcing

    @property
    def has_helper(self) -> bool:
        """Whether a language model may route, validate and summarise."""
        return (
            self.model_client.helper_model or self.model_client.model
        ).capabilities.can_generate and not self.settings.one_call

    def should_call_helper(
        self, purpose: Literal["router", "validator"], call_reason: str | None, *, skip_reason: str
    ) -> bool:
        """Decide whether to make a helper call, and record the decision.

        Args:
            call_reason: Why the call is needed, or None if it is not. The settings may override it.
            skip_reason: The reason to record if the call is not needed.
        """
        if not self.has_helper:
            cause = (
                "One-call mode is on"
                if self.model_client.model.capabilities.can_generate
                else "This provider only quotes"
            )
            call_reason = None
            skip_reason = f"{cause}, so rules decide."
        elif self.settings.helper_calls == "always":
            call_reason = "Helper calls are set to always."
        self.decisions[purpose] = Decision(purpose=purpose, made=bool(call_reason), reason=call_reason or skip_reason)
        return bool(call_reason)

    def search(self, query: SearchQuery) -> Retrieval:
        """Search the documents for `query`. The result is cached for the rest of the turn."""
        if query in self._retrievals:
            return self._retrievals[query]
        started = time.time()
        rerank = self.settings.rerank
        if self.retriever:
            text = query.rewritten or query.text
            retrieval = score_supplied(text, self.retriever.retrieve(text, self.caller), rerank=rerank)
        else:
            retrieval = search(
                self.collection,
                query.text,
                history=query.history,
                facts=query.facts,
                rewritten=query.rewritten,
                rerank=rerank,
            )
        self._retrievals[query] = retrieval
        self.searches.append(Stage(name="search", started=started, seconds=time.time() - started))
        self.model_client.add_notices(*retrieval.notices)
        return retrieval
