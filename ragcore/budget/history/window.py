"""One eviction: which steps stay within a limit, and how many tokens each may use.

The required steps are sized first. The window then grows back from the newest step, for as long as it fits beside the
tokens that are reserved for what it leaves out. Each reservation is a continuous function of the limit, so a larger
limit never gives a shorter window.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice, takewhile

from ragcore.budget.grouping import Step
from ragcore.budget.history.index import StepIndex
from ragcore.budget.history.required import RequiredSteps, find_required_steps
from ragcore.budget.history.retention import Retained, Retention, RetentionIndex, RetentionTokens
from ragcore.budget.truncation import count_min_tokens, divide_evenly

# The most that the current request takes of the allocation, before the newest step has had its part.
_REQUEST_RATIO = 0.9
# The most that the request and the task take together, and what the task gets however long the request is.
_TASK_RATIO = 0.7
_MIN_TASK_RATIO = 0.25
# The last `_RECENT_MESSAGE_COUNT` messages come before all reservations, if they take at most this share of the limit.
_RECENT_MESSAGE_COUNT = 4
_RECENT_RATIO = 0.35
_RECENT_RATIO_BESIDE_RECALL = 0.1
# What a newest step that cannot be whole gets before all reservations.
_TRUNCATED_NEWEST_RATIO = 0.7
# The most that retention takes of what recall leaves.
_RETENTION_RATIO = 0.5
# The most that recall takes: in a chat, beside a stable prefix, and in an agent's run.
_RECALL_RATIO = 0.95
_STABLE_RECALL_RATIO = 0.4
_AGENT_RECALL_RATIO = 0.15

_NOTHING_RETAINED = Retained(user_messages={}, latest_calls={}, overhead_tokens=0, log_tokens=0, identifier_tokens=0)


@dataclass(frozen=True, kw_only=True)
class RecallDemand:
    """The tokens that recall would add in place of dropped steps."""

    by_step: Mapping[Step, int] = field(default_factory=dict)
    # What it adds whichever steps are kept, such as messages from turns that were not loaded.
    base_tokens: int = 0
    # The tags around the recalled messages.
    overhead_tokens: int = 0
    # Whether each question and reply counts at its own size, for a reservation that no question changes.
    is_all_dialogue: bool = False

    def get_tokens(self, step: Step) -> int:
        """Return the tokens that keeping `step` makes needless."""
        if self.is_all_dialogue:
            return step.tokens if step.kind in ("question", "reply") else 0
        return self.by_step.get(step, 0)


NO_RECALL = RecallDemand()


@dataclass(frozen=True, kw_only=True)
class Window:
    """The outcome of one eviction, among the first `step_count` steps."""

    step_count: int
    # The required steps and the newest ones, with the tokens that each may use.
    token_limits: Mapping[Step, int]
    # The steps whose tool results or attachments are replaced by markers.
    masked_steps: frozenset[Step] = frozenset()
    retained: Retained = _NOTHING_RETAINED
    recall_tokens: int = 0
    # The notes in the gaps between the steps of `token_limits`.
    note_tokens: int = 0
    # The most that all this takes, with its notes and its digest.
    tokens: int
    # Whether only the notes that keep the roles alternating fit.
    has_minimal_notes: bool = False
    # The index of the oldest step that the window reaches.
    start_index: int = 0


class WindowSelector:
    """Selects a window from any prefix of one conversation."""

    def __init__(self, index: StepIndex) -> None:
        self.index = index
        self.retention_index = RetentionIndex(index)
        exchange_tokens = (step.tokens if step.kind == "exchange" else 0 for step in index.steps)
        self._cumulative_exchange_tokens = list(accumulate(exchange_tokens, initial=0))
        dialogue_tokens = (step.tokens if step.kind in ("question", "reply") else 0 for step in index.steps)
        self._cumulative_dialogue_tokens = list(accumulate(dialogue_tokens, initial=0))

    def get_recall_cap(self, step_count: int, tokens: float, *, is_stable: bool) -> float:
        """Return the most that recall may take of `tokens`."""
        if self._is_agent_run(step_count):
            return _AGENT_RECALL_RATIO * tokens
        if not is_stable:
            return _RECALL_RATIO * tokens
        stable_tokens = max(self.index.conversation.profile.min_stable_recall_tokens, _STABLE_RECALL_RATIO * tokens)
        return min(_RECALL_RATIO * tokens, stable_tokens)

    def select(
        self,
        step_count: int,
        limit: int,
        recall: RecallDemand,
        *,
        is_stable: bool = False,
        fill_ratio: float = 1,
        start_index: int = 0,
    ) -> Window:
        """Select from the first `step_count` steps. The result exceeds `limit` only if the required steps do.

        Args:
            fill_ratio: The share of the unreserved tokens that the window may fill. The rest is left to grow into.
            start_index: The window reaches no further back than this step.
        """
        required = find_required_steps(self.index, step_count)
        draft = _Draft(self.index, step_count, required, is_stable=is_stable)
        note_tokens = (required.gap_count + 1) * required.note_tokens if required.gap_count else 0
        available_tokens = limit - sum(required.min_tokens.values()) - note_tokens
        if available_tokens < 0:
            available_tokens = max(0, limit - required.min_total_tokens)
            draft.grow(required.requests, available_tokens)
            return draft.finish(required.min_note_count * required.note_tokens, has_minimal_notes=True)
        available_tokens -= draft.size_requests(available_tokens, is_stable=is_stable)

        retention = Retention(
            self.retention_index, step_count, limit, note_tokens=required.note_tokens, recallable=recall.by_step
        )
        retention.demand = retention.get_demand_without(draft.token_limits)
        recall_tokens = self._count_recall_demand(step_count, recall, draft.token_limits)
        recent_ratio = _RECENT_RATIO_BESIDE_RECALL if recall_tokens and not is_stable else _RECENT_RATIO
        reserver = _Reserver(
            retention=retention,
            available_tokens=available_tokens,
            guaranteed_tokens=draft.count_guarantee(available_tokens, recent_ratio * limit),
            recall_cap=min(
                self.get_recall_cap(step_count, available_tokens, is_stable=is_stable),
                available_tokens - draft.count_growth(filter(None, [required.newest])),
            ),
            recall_overhead=recall.overhead_tokens,
            is_retention_first=self._is_agent_run(step_count),
        )
        unreserved_tokens = available_tokens - sum(reserver.reserve(retention.demand, recall_tokens))
        used_tokens = 0
        if not is_stable or step_count == len(draft.token_limits) == len(required.fixed) + 1:
            spare_tokens = int(unreserved_tokens - reserver.guaranteed_tokens)
            used_tokens = draft.grow([*required.requests, *required.tasks], spare_tokens, is_whole=True)
        max_window_tokens = available_tokens
        if fill_ratio < 1:
            max_window_tokens = int(max(reserver.guaranteed_tokens, fill_ratio * unreserved_tokens))

        for unit in draft.iter_units(start_index):
            new_steps = [step for step in unit if step not in draft.token_limits]
            demand = retention.get_demand_without(new_steps)
            remaining_recall = recall_tokens - sum(map(recall.get_tokens, new_steps))
            free_tokens = int(available_tokens - used_tokens - sum(reserver.reserve(demand, remaining_recall)) + 1e-6)
            if not draft.is_core(unit):
                free_tokens = min(free_tokens, max_window_tokens - used_tokens)
            added_tokens, is_whole = draft.add(unit, free_tokens)
            if added_tokens is not None:
                used_tokens += added_tokens
                retention.demand, recall_tokens = demand, remaining_recall
            if not is_whole:
                break

        reserved_recall, reserved_retention = reserver.reserve(retention.demand, recall_tokens)
        return draft.finish(
            note_tokens,
            retention_tokens=int(reserved_retention),
            retained=retention.select(draft.token_limits, int(reserved_retention)),
            recall_tokens=int(reserved_recall),
        )

    def _is_agent_run(self, step_count: int) -> bool:
        """Return whether the tool exchanges have more tokens than the questions and replies."""
        return self._cumulative_exchange_tokens[step_count] > self._cumulative_dialogue_tokens[step_count]

    def _count_recall_demand(self, step_count: int, recall: RecallDemand, kept_steps: Iterable[Step]) -> int:
        if recall.is_all_dialogue:
            tokens = self.index.cumulative_tokens[step_count] - self._cumulative_exchange_tokens[step_count]
            return tokens - sum(step.tokens for step in kept_steps if step.kind != "exchange")
        return recall.base_tokens + sum(recall.by_step.values()) - sum(map(recall.get_tokens, kept_steps))


@dataclass(frozen=True, kw_only=True)
class _Reserver:
    """Divides what the required steps leave between recall, retention and the window."""

    retention: Retention
    available_tokens: int
    # What the window gets before anything is reserved.
    guaranteed_tokens: float
    recall_cap: float
    recall_overhead: int
    # An agent needs the digest more than old dialogue, which is all that recall offers.
    is_retention_first: bool

    def reserve(self, demand: RetentionTokens, recall_demand: int) -> tuple[float, float]:
        """Return the tokens to reserve for recall and for retention."""
        reservable_tokens = self.available_tokens - self.guaranteed_tokens
        recall_tokens = 0.0
        if recall_demand > 0:
            recall_tokens = max(0, min(recall_demand + self.recall_overhead, self.recall_cap, reservable_tokens))
        prior_tokens = 0 if self.is_retention_first else recall_tokens
        retention_tokens = min(
            self.retention.count_reservation(demand),
            _RETENTION_RATIO * (self.available_tokens - prior_tokens),
            reservable_tokens - prior_tokens,
        )
        retention_tokens = max(0, retention_tokens)
        return max(0, min(recall_tokens, reservable_tokens - retention_tokens)), retention_tokens


class _Draft:
    """The steps that an eviction has kept so far."""

    def __init__(self, index: StepIndex, step_count: int, required: RequiredSteps, *, is_stable: bool) -> None:
        self.token_limits = dict(required.min_tokens)
        self._index = index
        self._step_count = step_count
        self._required = required
        self._profile = index.conversation.profile
        self._result_boundary = index.get_result_boundary(step_count)
        # The steps that are truncated rather than dropped. A stable window would pay for a second exchange in every
        # later request, while a sliding one would otherwise leave the tokens unused.
        self._core = self._find_newest_steps(2)
        if not is_stable and self._profile.truncates_dialogue:
            self._core = [step for unit in islice(self.iter_units(0), 2) for step in unit]
        self._oldest_step = required.newest
        self._note_tokens = 0

    def size_requests(self, available_tokens: int, *, is_stable: bool) -> int:
        """Grow the current request and then the task from their least sizes, and return the tokens that this takes."""
        requests, tasks = self._required.requests, self._required.tasks
        allocation = available_tokens + self._sum_limits([*requests, *tasks])
        request_limit = _REQUEST_RATIO * allocation
        if is_stable and sum(map(self._get_request_size, requests)) > request_limit:
            request_limit = _TASK_RATIO * allocation  # it cannot be whole, so leave enough for the work on it
        used_tokens = self.grow(requests, min(available_tokens, int(request_limit) - self._sum_limits(requests)))
        task_limit = max(_MIN_TASK_RATIO * allocation, _TASK_RATIO * allocation - self._sum_limits(requests))
        task_tokens = min(available_tokens - used_tokens, int(task_limit) - self._sum_limits(tasks))
        return used_tokens + self.grow(tasks, task_tokens, is_whole=True)

    def grow(self, steps: Sequence[Step], max_tokens: int, *, is_whole: bool = False) -> int:
        """Share up to `max_tokens` among required steps, and return how many were needed.

        With `is_whole`, they keep their attachments and tool results if they then all fit.
        """
        get_size = self._get_size if is_whole and self.count_growth(steps) <= max_tokens else self._get_request_size
        grants = divide_evenly([max(0, get_size(step) - self.token_limits[step]) for step in steps], max_tokens)
        for step, tokens in zip(steps, grants, strict=True):
            self.token_limits[step] += tokens
        return sum(grants)

    def count_growth(self, steps: Iterable[Step]) -> int:
        """Return the tokens that keeping `steps` whole would add."""
        return sum(self._get_size(step) - self.token_limits.get(step, 0) for step in steps)

    def count_guarantee(self, available_tokens: int, max_recent_tokens: float) -> float:
        """Return the tokens that the newest messages get before any are reserved."""
        newest_tokens = self.count_growth(filter(None, [self._required.newest]))
        if newest_tokens > available_tokens:
            return _TRUNCATED_NEWEST_RATIO * available_tokens
        recent = self._find_newest_steps(_RECENT_MESSAGE_COUNT)
        recent_tokens = self.count_growth(recent)
        if sum(map(self._get_size, recent)) <= max_recent_tokens and recent_tokens <= available_tokens:
            return recent_tokens
        core_tokens = self.count_growth(self._core)
        if self._profile.truncates_dialogue:
            return min(available_tokens, core_tokens, newest_tokens + _RECENT_RATIO * available_tokens)
        return core_tokens if core_tokens <= available_tokens else newest_tokens

    def is_core(self, unit: Sequence[Step]) -> bool:
        """Return whether `unit` is among the newest steps, without which the next reply makes no sense."""
        return unit[-1] in self._core

    def iter_units(self, start_index: int) -> Iterator[Sequence[Step]]:
        """Yield the steps in the reverse of the order of eviction. A reply comes with its question."""
        index, question = self._index, self._required.question
        call_boundary = index.get_call_boundary(self._step_count)
        boundary = call_boundary
        if self._profile.evicts_tool_exchanges_first and question:
            boundary = max(boundary, question.index)
        newer_steps = (index.steps[position] for position in reversed(range(boundary, self._step_count)))
        older_exchanges = takewhile(lambda step: step.index >= call_boundary, index.exchanges.iter_before(boundary))
        steps = chain(newer_steps, index.dialogue.iter_before(boundary) if boundary else (), older_exchanges)
        for step in steps:
            if step.index < start_index:
                return
            if step.kind == "reply" and step.question and (step.previous is step.question or step.index < boundary):
                yield step.question, step
            elif step.kind != "system":
                yield (step,)

    def add(self, unit: Sequence[Step], max_tokens: int) -> tuple[int | None, bool]:
        """Keep `unit` within `max_tokens`, truncating it if it is core.

        Returns:
            The tokens that it added, or None if it was left out; and whether it is whole.
        """
        note_tokens = self._count_new_notes(unit)
        growth = self.count_growth(unit)
        is_whole = growth + note_tokens <= max(0, max_tokens)
        if is_whole:
            limits = [self._get_size(step) for step in unit]
        elif self.is_core(unit) and (self._profile.truncates_dialogue or unit[-1] is self._required.newest):
            conversation = self._index.conversation
            limits = [self.token_limits.get(step) or count_min_tokens(step, conversation) for step in unit]
            spare_tokens = max(0, max_tokens) - note_tokens - sum(limits) + self._sum_limits(unit)
            if spare_tokens < 0:
                return None, False
            sizes = [self._get_request_size(step) - limit for step, limit in zip(unit, limits, strict=True)]
            limits = [limit + extra for limit, extra in zip(limits, divide_evenly(sizes, spare_tokens), strict=True)]
        else:
            return None, False
        added_tokens = sum(limits) - self._sum_limits(unit) + note_tokens
        self.token_limits.update(zip(unit, limits, strict=True))
        self._note_tokens += note_tokens
        if self._oldest_step is None or unit[0].index < self._oldest_step.index:
            self._oldest_step = unit[0]
        return added_tokens, is_whole

    def finish(
        self,
        note_tokens: int,
        *,
        retention_tokens: int = 0,
        retained: Retained = _NOTHING_RETAINED,
        recall_tokens: int = 0,
        has_minimal_notes: bool = False,
    ) -> Window:
        """Return the window, whose size includes the tokens that are reserved for notes, retention and recall."""
        required = self._required
        masked_steps = {step for step in self.token_limits if self._is_past_result_boundary(step)}
        masked_steps.update(
            step
            for step in (*required.requests, *required.tasks)
            if self.token_limits[step] < step.tokens and self._is_maskable(step)
        )
        masked_steps.update(step for step, tokens in retained.user_messages.items() if tokens < step.tokens)
        return Window(
            step_count=self._step_count,
            token_limits=self.token_limits,
            masked_steps=frozenset(masked_steps),
            retained=retained,
            recall_tokens=recall_tokens,
            note_tokens=note_tokens + self._note_tokens,
            tokens=sum(self.token_limits.values()) + note_tokens + self._note_tokens + retention_tokens + recall_tokens,
            has_minimal_notes=has_minimal_notes,
            start_index=self._oldest_step.index if self._oldest_step else 0,
        )

    def _count_new_notes(self, unit: Sequence[Step]) -> int:
        """Return the size of the note that `unit` needs if `keep_tool_calls` drops the steps that follow it."""
        following = self._oldest_step
        if self._profile.inlines_digest or following is None or unit[-1].index >= following.index:
            return 0
        is_needed = following.previous is not unit[-1] and following.repeats_role_of(unit[-1])
        return self._required.note_tokens if is_needed else 0

    def _find_newest_steps(self, message_count: int) -> list[Step]:
        """Return the steps of the last `message_count` messages. A reply among them comes with its question."""
        steps: dict[Step, None] = {}
        for unit in self.iter_units(0):
            if message_count <= 0:
                break
            message_count -= sum(len(step.messages) for step in unit if step not in steps)
            steps.update(dict.fromkeys(unit))
        return list(steps)

    def _get_size(self, step: Step) -> int:
        return self._index.get_masked(step).tokens if self._is_past_result_boundary(step) else step.tokens

    def _get_request_size(self, step: Step) -> int:
        """Return the size of `step` without what a request or a task gives up before any of its text."""
        return self._index.get_masked(step).tokens if self._is_maskable(step) else self._get_size(step)

    def _is_maskable(self, step: Step) -> bool:
        required = self._required
        return step not in (required.question, required.newest) and (
            step in required.requests or step in required.tasks
        )

    def _is_past_result_boundary(self, step: Step) -> bool:
        return step.index < self._result_boundary and step.kind == "exchange" and not step.is_pinned

    def _sum_limits(self, steps: Iterable[Step]) -> int:
        return sum(self.token_limits.get(step, 0) for step in steps)
