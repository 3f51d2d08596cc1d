"""What stays of the steps before the window: the user's messages, the latest small calls, and the digest."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from ragcore.budget.grouping import Step
from ragcore.budget.history.digest import DigestBuilder
from ragcore.budget.history.index import StepIndex, get_user_texts, is_typed
from ragcore.budget.templates import IDENTIFIERS_HEADING, QUOTE_OVERHEAD_TOKENS, count_digest_overhead

# The most that each part takes of history's allocation, as (allocation, tokens) points to interpolate between.
# Past the last point, the share stays the same. A small allocation gives a larger share, or no line would fit.
_USER_MESSAGE_CAPS = ((20_000, 2000),)
_LATEST_CALL_CAPS = ((4000, 600), (20_000, 1000))
_ACTION_LOG_CAPS = ((1, 300), (2000, 300), (20_000, 3000))
_IDENTIFIER_CAPS = ((1, 200), (2000, 300), (8000, 800), (24_000, 1400))
# The log's demand counts brief lines. Up to this many more tokens are reserved to lengthen the newest.
_FULL_LINE_TOKENS = 200
# Rules and corrections are short, so messages of up to this size come before longer ones.
_SHORT_MESSAGE_TOKENS = 250
_MAX_SEARCHED_MESSAGES = 1000


class RetentionTokens(NamedTuple):
    """A number of tokens for each part."""

    user_messages: float = 0
    latest_calls: float = 0
    action_log: float = 0
    identifiers: float = 0


@dataclass(frozen=True, kw_only=True)
class Retained:
    """The old steps that stay, with their sizes, and the tokens that are left for the digest."""

    user_messages: Mapping[Step, int]
    latest_calls: Mapping[Step, int]
    # The notes or labels that those steps need.
    overhead_tokens: int
    log_tokens: int
    identifier_tokens: int


class RetentionIndex:
    """What retaining each step of a conversation would cost."""

    def __init__(self, index: StepIndex) -> None:
        self.index = index

    @cached_property
    def digest_builder(self) -> DigestBuilder:
        """The builder, which is made only once a step is dropped."""
        return DigestBuilder(self.index)

    @cached_property
    def user_tokens(self) -> list[int]:
        """By step index: the size of the user's message in it, without tool results and attachments."""
        tokens = [0] * len(self.index.steps)
        for step in self.index.user_messages.list_before(len(tokens)):
            is_plain_text = step.kind == "question" and len(step.messages[0].parts) == 1
            tokens[step.index] = step.tokens if is_plain_text else self.index.get_masked(step).tokens
        return tokens

    @cached_property
    def cumulative_tokens(self) -> list[list[int]]:
        """The running totals of the user's messages, the action log and the identifiers."""
        parts = (self.user_tokens, self.digest_builder.log_tokens, self.digest_builder.identifier_tokens)
        return [list(accumulate(tokens, initial=0)) for tokens in parts]


class Retention:
    """The demand of the steps that one request drops. It starts with all of them, and falls as each is kept."""

    def __init__(
        self, costs: RetentionIndex, step_count: int, limit: int, *, note_tokens: int, recallable: Collection[Step]
    ) -> None:
        """`recallable` are the steps that recall offers, which an inlined digest need not quote."""
        index = costs.index
        conversation = index.conversation
        self._costs = costs
        self._step_count = step_count
        self._is_inlined = conversation.profile.inlines_digest
        self._recallable = recallable if self._is_inlined else ()
        self._step_overhead = QUOTE_OVERHEAD_TOKENS if self._is_inlined else note_tokens
        self._digest_overhead = count_digest_overhead(conversation)
        self._heading_tokens = conversation.counter.count(IDENTIFIERS_HEADING)
        self._caps = _compute_caps(limit) if conversation.profile.retains_old_steps else RetentionTokens()
        self._latest_calls = _find_latest_calls(index, step_count)
        user_tokens, log_tokens, identifier_tokens = (totals[step_count] for totals in costs.cumulative_tokens)
        self.demand = RetentionTokens(
            user_tokens + self._step_overhead * index.user_messages.count_before(step_count),
            sum(step.tokens + self._step_overhead for step in self._latest_calls),
            log_tokens,
            identifier_tokens,
        )

    def get_demand_without(self, steps: Iterable[Step]) -> RetentionTokens:
        """Return what the demand would be if `steps` were kept as well."""
        user_tokens, call_tokens, log_tokens, identifier_tokens = self.demand
        costs, builder = self._costs, self._costs.digest_builder
        for step in steps:
            if tokens := costs.user_tokens[step.index]:
                user_tokens -= tokens + self._step_overhead
            if step in self._latest_calls:
                call_tokens -= step.tokens + self._step_overhead
            log_tokens -= builder.log_tokens[step.index]
            identifier_tokens -= builder.identifier_tokens[step.index]
        return RetentionTokens(user_tokens, call_tokens, log_tokens, identifier_tokens)

    def count_reservation(self, demand: RetentionTokens) -> float:
        """Return the tokens that `demand` takes once each part is capped, with the digest's heading."""
        return sum(self._apply_caps(demand)) + self._count_overhead(demand)

    def select(self, kept_steps: Collection[Step], max_tokens: float) -> Retained:
        """Choose what to retain within `max_tokens`. The user's messages come first, and the others shrink alike."""
        available_tokens = max(0, max_tokens - self._count_overhead(self.demand))
        capped = self._apply_caps(self.demand)
        user_messages = self._select_user_messages(kept_steps, min(capped.user_messages, available_tokens))
        available_tokens -= sum(tokens + self._step_overhead for tokens in user_messages.values())

        scale = min(1, available_tokens / (capped.latest_calls + capped.action_log + capped.identifiers or 1))
        calls = [step for step in self._latest_calls if step not in kept_steps and step not in user_messages]
        latest_calls = self._take_fitting({step: step.tokens for step in calls}, scale * capped.latest_calls)
        available_tokens -= sum(tokens + self._step_overhead for tokens in latest_calls.values())
        log_tokens = min(capped.action_log, available_tokens - scale * capped.identifiers)
        identifier_tokens = min(self._caps.identifiers, available_tokens - log_tokens)
        return Retained(
            user_messages=user_messages,
            latest_calls=latest_calls,
            overhead_tokens=self._step_overhead * (len(user_messages) + len(latest_calls)),
            log_tokens=int(log_tokens + 1e-6),
            identifier_tokens=int(identifier_tokens + 1e-6),
        )

    def _apply_caps(self, demand: RetentionTokens) -> RetentionTokens:
        caps = self._caps
        return RetentionTokens(
            min(demand.user_messages, caps.user_messages),
            min(demand.latest_calls, caps.latest_calls),
            min(demand.action_log + min(demand.action_log, _FULL_LINE_TOKENS), caps.action_log),
            min(demand.identifiers + self._heading_tokens, caps.identifiers) if demand.identifiers else 0,
        )

    def _count_overhead(self, demand: RetentionTokens) -> int:
        has_digest = demand.action_log or demand.identifiers or (self._is_inlined and demand.user_messages)
        return self._digest_overhead if has_digest and any(self._caps) else 0

    def _select_user_messages(self, kept_steps: Collection[Step], max_tokens: float) -> dict[Step, int]:
        """Take the short messages that a person typed, newest first, and then the others. A repeat is left out."""
        user_tokens = self._costs.user_tokens
        short_messages: dict[Step, int] = {}
        other_messages: dict[Step, int] = {}
        seen_texts: set[tuple[str, ...]] = set()
        short_tokens = 0
        for step in islice(self._costs.index.user_messages.iter_before(self._step_count), _MAX_SEARCHED_MESSAGES):
            texts = tuple(get_user_texts(step))
            is_repeat = texts in seen_texts
            seen_texts.add(texts)
            if is_repeat or step in kept_steps or step in self._recallable:
                continue
            tokens = user_tokens[step.index]
            if tokens <= _SHORT_MESSAGE_TOKENS and is_typed(step):
                short_messages[step] = tokens
                short_tokens += tokens + self._step_overhead
                if short_tokens > 2 * max_tokens:
                    break
            else:
                other_messages[step] = tokens
        return self._take_fitting(short_messages | other_messages, max_tokens)

    def _take_fitting(self, sizes: Mapping[Step, int], max_tokens: float) -> dict[Step, int]:
        selected = {}
        for step, tokens in sizes.items():
            if tokens + self._step_overhead <= max_tokens:
                selected[step] = tokens
                max_tokens -= tokens + self._step_overhead
        return selected


def _compute_caps(limit: int) -> RetentionTokens:
    """Return the most that each part takes of a history of `limit` tokens."""
    parts = (_USER_MESSAGE_CAPS, _LATEST_CALL_CAPS, _ACTION_LOG_CAPS, _IDENTIFIER_CAPS)
    return RetentionTokens(*(_interpolate_cap(points, limit) for points in parts))


def _interpolate_cap(points: Sequence[tuple[int, int]], limit: int) -> int:
    for (low_limit, low_tokens), (high_limit, high_tokens) in pairwise([(0, 0), *points]):
        if limit <= high_limit:
            return low_tokens + (high_tokens - low_tokens) * (limit - low_limit) // (high_limit - low_limit)
    return high_tokens * limit // high_limit


def _find_latest_calls(index: StepIndex, step_count: int) -> dict[Step, None]:
    """Return each tool's latest exchange, smallest first, since a to-do list or a loaded skill is small.

    Those that exceed the cap count in the demand too, or the reservation would jump as the limit rises past them.
    """
    conversation = index.conversation
    policy = conversation.policy
    if conversation.profile.evicts_tool_exchanges_first or policy.keep_tool_calls or policy.keep_results:
        return {}
    latest = (next(calls.iter_before(step_count), None) for calls in index.calls_by_tool)
    return dict.fromkeys(sorted(filter(None, latest), key=lambda step: (step.tokens, -step.index)))
