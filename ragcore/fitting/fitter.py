"""What the library, the proxy and replay share: running the pipeline on a request for some model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ragcore.budget.candidates import Passage
from ragcore.budget.grouping import Conversation, group_messages
from ragcore.budget.limits import Budget, require_integer
from ragcore.budget.packing import ScoredItems
from ragcore.budget.pipeline import ContextPipeline, FittedContext
from ragcore.budget.policy import Policy
from ragcore.budget.request import Margin, Request, Size
from ragcore.errors import BudgetError
from ragcore.models.calibration import Observation, margin_for
from ragcore.models.counters import is_exact_tokenizer, select_counter
from ragcore.models.pricing import get_context_window, get_min_cacheable_tokens

_HISTORY_ONLY = {"system": 0, "retrieval": 0, "memory": 0, "history": 100}
_WITH_PASSAGES = {"system": 0, "retrieval": 60, "memory": 0, "history": 40}


def group_request(
    request: Request, policy: Policy, *, pinned: Iterable[int] = (), unseen_tokens: int = 0, use_hub: bool = False
) -> Conversation:
    """Count `request` with the closest tokenizer to its model's. With `use_hub`, that may be downloaded."""
    counter = select_counter(request.model, policy.tokenizer, use_hub=use_hub)
    return group_messages(request, counter, policy, pinned=pinned, unseen_tokens=unseen_tokens)


def resolve_unseen_tokens(request: Request, max_tokens: int, known_tokens: int | None) -> int | None:
    """Return the tokens to allow for input that `request` does not show, or None if nothing bounds them."""
    if known_tokens is not None:
        return max(0, require_integer(known_tokens, "unseen_tokens"))
    if not request.unseen:
        return 0
    # No request can exceed a budget that is as large as the model's window.
    window_tokens = get_context_window(request.model)
    return 0 if window_tokens and max_tokens >= window_tokens else None


def get_size(conversation: Conversation, tokens: int, message_count: int) -> Size:
    """Return the size of one of a conversation's requests, to set beside its billed tokens."""
    return Size(tokens=tokens, messages=message_count, schema_tokens=conversation.schema_tokens)


def estimate_margin(conversation: Conversation, observations: Sequence[Observation] = ()) -> Margin:
    """Return the margin for a conversation's model, given earlier requests' sizes and billed tokens, oldest first."""
    model = conversation.request.model
    return margin_for("", observations, model, is_exact_tokenizer=is_exact_tokenizer(model, conversation.counter.name))


class Fitter:
    """Fits a conversation's last request, or each of its requests in turn, to one budget."""

    def __init__(
        self,
        conversation: Conversation,
        max_tokens: int,
        margin: Margin,
        *,
        passages: Sequence[Passage] = (),
        rerank: bool = False,
    ) -> None:
        """With `rerank`, recall also runs a cross-encoder, which is slower."""
        self._max_tokens = require_integer(max_tokens, "max_tokens")
        self._items = ScoredItems(passages=tuple(passages))
        self._rerank = rerank
        budget = Budget(
            max(1, self._max_tokens), shares=_WITH_PASSAGES if passages else _HISTORY_ONLY, relevance_floor=0
        )
        min_cacheable_tokens = get_min_cacheable_tokens(conversation.request.model)
        self._pipeline = ContextPipeline(conversation, budget, margin=margin, min_cacheable_tokens=min_cacheable_tokens)

    def needs_recall(self, end: int) -> bool:
        """Return whether the request that ends before message `end` has old messages scored for its question."""
        pipeline, conversation = self._pipeline, self._pipeline.conversation
        if not conversation.policy.recall or (pipeline.fits_whole(end) and not self._items.passages):
            return False
        return pipeline.history_selector.is_recalling(conversation.count_steps(end))

    def fit(self, end: int | None = None) -> FittedContext:
        """Fit the request that ends before message `end`, by default the last.

        Raises:
            BudgetError: What is never truncated does not fit.
        """
        conversation, items = self._pipeline.conversation, self._items
        end = len(conversation.message_tokens) if end is None else end
        if self.needs_recall(end):
            from ragcore.recall import recall_from_steps  # it imports NumPy and the embedder

            recalled, indexes = recall_from_steps(
                conversation.steps[: conversation.count_steps(end)], rerank=self._rerank
            )
            items = replace(items, recalled=recalled, recalled_indexes=indexes)
        try:
            return self._pipeline.fit(items, end=end)
        except BudgetError as error:  # a Budget cannot be 0 or less, but `max_tokens` can
            raise BudgetError(error.needed, self._max_tokens, error.largest, error.largest_tokens) from None
