"""When the window moves.

A sliding window is selected anew for each request. A stable one is found by replaying the conversation step by step:
whenever it outgrows its limit, one eviction shrinks it far, and nothing changes until it outgrows the limit again. So
consecutive requests share a prefix that a provider can cache, and the result depends on the messages alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.history.index import StepIndex
from ragcore.budget.history.window import NO_RECALL, RecallDemand, Window, WindowSelector
from ragcore.budget.templates import NO_DIGEST, Digest, count_digest_overhead, render_identifiers

# With `stable=True`, eviction shrinks the window to this fraction of the tokens that are not reserved.
EVICTION_TARGET_RATIO = 0.08


@dataclass(frozen=True, kw_only=True)
class HistorySelection:
    """The history of one request."""

    # Every step that is sent as messages, with the tokens that it may use.
    token_limits: Mapping[Step, int]
    # What is sent in place of each step whose tool results or attachments are masked.
    masked_steps: Mapping[Step, Step]
    # The size of those steps, with the notes and the digest.
    tokens: int = 0
    # The old steps that stay because the user wrote them. An inlined digest quotes them, and they are not sent.
    user_messages: frozenset[Step] = frozenset()
    latest_calls: frozenset[Step] = frozenset()
    digest: Digest = NO_DIGEST
    has_minimal_notes: bool = False
    # With a stable prefix, the tokens that are reserved for recall. Otherwise it takes whatever is left.
    recall_limit: int | None = None

    @property
    def is_stable(self) -> bool:
        """Whether the next request is meant to start with the same steps and digest."""
        return self.recall_limit is not None


NO_HISTORY = HistorySelection(token_limits={}, masked_steps={})


@dataclass(kw_only=True)
class _StableState:
    """The latest eviction at one limit, and the steps that were added after it."""

    limit: int
    window: Window
    step_count: int = 0
    tokens: int = 0
    digest: Digest | None = None


class HistorySelector:
    """Selects the history of any prefix of one conversation. Successive prefixes reuse each other's work."""

    def __init__(self, conversation: Conversation, *, min_cacheable_tokens: int = 0) -> None:
        """A history of under `min_cacheable_tokens` slides, since no provider would cache it."""
        self.index = StepIndex(conversation)
        self._conversation = conversation
        self._windows = WindowSelector(self.index)
        self._min_cacheable_tokens = min_cacheable_tokens
        self._state: _StableState | None = None

    def select_history(self, step_count: int, limit: int, stable_limit: int, recall: RecallDemand) -> HistorySelection:
        """Select from the first `step_count` steps. The result exceeds `limit` only if the required steps do.

        Args:
            stable_limit: The part of `limit` that does not vary from one request to the next.
        """
        index = self.index
        base_recall_tokens = recall.base_tokens and recall.base_tokens + recall.overhead_tokens
        tokens = index.cumulative_tokens[step_count]
        if tokens + base_recall_tokens <= limit and not self.has_policy_limits(step_count):
            token_limits = {step: step.tokens for step in index.steps[:step_count]}
            return HistorySelection(token_limits=token_limits, masked_steps={}, tokens=tokens)
        if not self._is_stable(step_count, stable_limit):
            window = self._windows.select(step_count, limit, recall)
            selection = self._complete(window, self._build_digest(window), step_count)
            return self._extend_newest(selection, step_count, limit - selection.tokens - window.recall_tokens)

        state = self._advance(step_count, stable_limit)
        is_truncated = any(tokens < step.tokens for step, tokens in state.window.token_limits.items())
        if state.tokens > limit or (limit > stable_limit and is_truncated and state.window.step_count == step_count):
            # This request has fewer tokens than usual, or has more and needs them.
            window = self._evict(step_count, limit, EVICTION_TARGET_RATIO)
            return self._complete(window, self._build_digest(window), step_count, is_stable=True)
        state.digest = state.digest or self._build_digest(state.window)
        return self._complete(state.window, state.digest, step_count, is_stable=True)

    def has_policy_limits(self, step_count: int) -> bool:
        """Return whether `keep_tool_calls` or `keep_results` trims the request, whatever its limit."""
        return bool(self.index.get_call_boundary(step_count) or self.index.get_result_boundary(step_count))

    def is_recalling(self, step_count: int) -> bool:
        """Return whether recall applies. It answers a person's question, and the task has nothing before it."""
        question = next(self.index.questions.iter_before(step_count), None)
        return self._conversation.policy.recall and question is not None and question not in self._conversation.task

    def _extend_newest(self, selection: HistorySelection, step_count: int, spare_tokens: int) -> HistorySelection:
        """Give a truncated newest step the tokens that the digest was reserved and did not use."""
        newest = self.index.steps[step_count - 1]
        extra_tokens = min(spare_tokens, newest.tokens - selection.token_limits[newest])
        if extra_tokens <= 0:
            return selection
        token_limits = {**selection.token_limits, newest: selection.token_limits[newest] + extra_tokens}
        return replace(selection, token_limits=token_limits, tokens=selection.tokens + extra_tokens)

    def _is_stable(self, step_count: int, stable_limit: int) -> bool:
        cacheable_tokens: float = stable_limit
        # What is recalled changes with each question, but not between the tool calls that answer one.
        if self.is_recalling(step_count) and self.index.steps[step_count - 1].kind != "exchange":
            cacheable_tokens -= self._windows.get_recall_cap(step_count, stable_limit, is_stable=True)
        return self._conversation.policy.stable and cacheable_tokens >= max(1, self._min_cacheable_tokens)

    def _advance(self, step_count: int, limit: int) -> _StableState:
        """Add steps to the stable state up to `step_count`, evicting whenever a request would exceed `limit`."""
        state = self._state
        if state is None or state.limit != limit or state.step_count > step_count:
            state = self._state = _StableState(limit=limit, window=Window(step_count=0, token_limits={}, tokens=0))
        for step in self.index.steps[state.step_count : step_count]:
            state.step_count += 1
            state.tokens += step.tokens - self._count_masking_savings(state, step)
            # No request ends with a reply or a system message, unless the conversation does.
            if step.kind not in ("question", "exchange") and state.step_count < step_count:
                continue
            if state.tokens > limit or self._starts_recall(state, step):
                self._replace_window(state, self._evict(state.step_count, limit, EVICTION_TARGET_RATIO))
            elif step.kind == "exchange" and self.index.get_call_boundary(state.step_count):
                self._replace_window(state, self._evict(state.step_count, limit, 1, state.window.start_index))
        return state

    def _starts_recall(self, state: _StableState, step: Step) -> bool:
        """Return whether `step` is the first question to recall for, after an eviction that reserved nothing."""
        if step.kind != "question" or not state.window.step_count:
            return False
        return self.is_recalling(state.step_count) and not self.is_recalling(state.window.step_count)

    def _count_masking_savings(self, state: _StableState, step: Step) -> int:
        """Return the tokens that `keep_results` frees from an older exchange when `step` is added."""
        if step.kind != "exchange" or step.is_pinned:
            return 0
        boundary = self.index.get_result_boundary(state.step_count)
        if not (older := next(self.index.unpinned_exchanges.iter_before(boundary), None)):
            return 0
        tokens = older.tokens if older.index >= state.window.step_count else state.window.token_limits.get(older, 0)
        return max(0, tokens - self.index.get_masked(older).tokens)

    def _evict(self, step_count: int, limit: int, fill_ratio: float, start_index: int = 0) -> Window:
        recall = RecallDemand(is_all_dialogue=True) if self.is_recalling(step_count) else NO_RECALL
        return self._windows.select(
            step_count, limit, recall, is_stable=True, fill_ratio=fill_ratio, start_index=start_index
        )

    @staticmethod
    def _replace_window(state: _StableState, window: Window) -> None:
        state.window, state.tokens, state.digest = window, window.tokens, None

    def _build_digest(self, window: Window) -> Digest:
        retained = window.retained
        if not (retained.log_tokens or retained.identifier_tokens):
            return NO_DIGEST
        return self._windows.retention_index.digest_builder.build(
            window.step_count,
            {*window.token_limits, *retained.user_messages, *retained.latest_calls},
            log_tokens=retained.log_tokens,
            identifier_tokens=retained.identifier_tokens,
        )

    def _count_digest(self, window: Window, digest: Digest) -> int:
        """Return the size of the digest, and of whatever introduces the retained steps."""
        conversation, retained = self._conversation, window.retained
        tokens = retained.overhead_tokens
        is_quoting = conversation.profile.inlines_digest and retained.user_messages
        if is_quoting:
            tokens += sum(retained.user_messages.values())
        if digest or is_quoting:
            lines = (*digest.log_lines, render_identifiers(digest.identifiers))
            tokens += count_digest_overhead(conversation) + sum(map(conversation.counter.count, lines))
        return tokens

    def _complete(
        self, window: Window, digest: Digest, step_count: int, *, is_stable: bool = False
    ) -> HistorySelection:
        """Add to a window the retained steps, and the steps that came after its eviction."""
        index, retained = self.index, window.retained
        token_limits = {**window.token_limits, **retained.latest_calls}
        if not self._conversation.profile.inlines_digest:
            token_limits |= retained.user_messages
        token_limits |= {step: step.tokens for step in index.steps[window.step_count : step_count]}
        masked_steps = set(window.masked_steps)
        if boundary := index.get_result_boundary(step_count):
            masked_steps.update(
                step
                for step in token_limits
                if step.index < boundary and step.kind == "exchange" and not step.is_pinned
            )
        for step in masked_steps & token_limits.keys():
            token_limits[step] = min(token_limits[step], index.get_masked(step).tokens)
        return HistorySelection(
            token_limits=token_limits,
            masked_steps={step: index.get_masked(step) for step in masked_steps},
            tokens=sum(token_limits.values()) + window.note_tokens + self._count_digest(window, digest),
            user_messages=frozenset(retained.user_messages),
            latest_calls=frozenset(retained.latest_calls),
            digest=digest,
            has_minimal_notes=window.has_minimal_notes,
            recall_limit=window.recall_tokens if is_stable else None,
        )
