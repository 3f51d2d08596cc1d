"""The context pipeline, which every caller uses to hold a request to its budget.

    group messages -> allocate tokens -> select history -> pack scored items -> truncate -> render -> report

It is pure: search and recall score their candidates before it runs. Token counts do not add up exactly across joined
texts, so each draft is counted as rendered, and the stages run again with tighter limits until it fits.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ragcore.budget.allocation import Allocation, ZoneDemand, allocate_tokens, compute_shares
from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.history.required import RequiredSteps, find_required_steps
from ragcore.budget.history.selector import HistorySelection, HistorySelector
from ragcore.budget.history.window import RecallDemand
from ragcore.budget.limits import ZONES, Budget
from ragcore.budget.packing import EARLIER_TAGS_ID, NO_ITEMS, SOURCE_TAGS_ID, PackedItems, ScoredItems, UnitQueues
from ragcore.budget.receipt import Receipt
from ragcore.budget.rendering import RenderedRequest, render_request
from ragcore.budget.reporting import Draft, Reporter, ReportOptions
from ragcore.budget.request import MESSAGE_FRAMING_TOKENS, NO_MARGIN, Margin, Size
from ragcore.budget.truncation import OutputMessage, truncate_steps
from ragcore.errors import BudgetError
from ragcore.messages import Message

type MessageFate = Literal["kept", "cut", "recalled", "dropped"]

_UNLIMITED = 10**15
# Tokens that a zone leaves unused pass to the next of these.
_PACKING_ORDER = ("memory", "retrieval", "system")


class ContextPipeline:
    """One conversation at one budget. It can fit each of the requests that led up to the conversation's last."""

    def __init__(
        self, conversation: Conversation, budget: Budget, *, margin: Margin = NO_MARGIN, min_cacheable_tokens: int = 0
    ) -> None:
        """`min_cacheable_tokens` is the shortest prefix that the provider caches, by its own count."""
        self.conversation = conversation
        self.budget = budget
        self.margin = margin
        self.available_tokens = margin.get_max_tokens(budget.total, conversation.schema_tokens)
        self._min_cacheable_tokens = min_cacheable_tokens

    @cached_property
    def history_selector(self) -> HistorySelector:
        """The selector, which a request that fits does not need."""
        cacheable_tokens = int(self._min_cacheable_tokens / (1 + self.margin.text_ratio))
        return HistorySelector(
            self.conversation, min_cacheable_tokens=cacheable_tokens - self.conversation.fixed_tokens
        )

    def fits_whole(self, end: int) -> bool:
        """Return whether the messages before index `end` fit with nothing added or removed."""
        return self.count_cost(self.conversation.cumulative_tokens[end], end) <= self.budget.total

    def count_cost(self, tokens: int, message_count: int = 0, thinking_tokens: int = 0) -> int:
        """Return the least budget that holds a request of this size."""
        size = Size(
            tokens=tokens,
            messages=message_count,
            schema_tokens=self.conversation.schema_tokens,
            thinking_tokens=thinking_tokens,
        )
        return tokens + self.margin.tokens(size)

    def fit(self, items: ScoredItems = NO_ITEMS, *, end: int | None = None) -> FittedContext:
        """Fit the messages before index `end`, by default all of them, together with `items`.

        Raises:
            BudgetError: What is never truncated does not fit.
        """
        end = len(self.conversation.message_tokens) if end is None else end
        return _Run(self, items, end).fit()


class _Run:
    """The stages, run for one request."""

    def __init__(self, pipeline: ContextPipeline, items: ScoredItems, end: int) -> None:
        self.pipeline = pipeline
        self.conversation = pipeline.conversation
        self.budget = pipeline.budget
        self.items = items
        self.end = end
        self.step_count = self.conversation.count_steps(end)
        # The limit that holds each capped zone to its cap as rendered.
        self._cap_limits = dict.fromkeys(ZONES, _UNLIMITED)

    @cached_property
    def queues(self) -> UnitQueues:
        return UnitQueues(self.items, self.conversation.counter, self.budget.relevance_floor)

    @cached_property
    def required(self) -> RequiredSteps:
        return find_required_steps(self.pipeline.history_selector.index, self.step_count)

    @cached_property
    def system_step_tokens(self) -> int:
        return sum(step.tokens for step in self.required.fixed if step.kind == "system")

    @property
    def min_budget(self) -> int:
        return self.pipeline.count_cost(self.conversation.fixed_tokens + self.required.min_total_tokens)

    def fit(self) -> FittedContext:
        pipeline, items, budget = self.pipeline, self.items, self.budget
        # With only a conversation to fit, arithmetic gives its demand. Otherwise a first draft measures every zone.
        needs_first_draft = (
            items.examples or items.passages or items.facts or budget.caps or self.conversation.profile.inlines_digest
        )
        capped = self._fit_caps() if needs_first_draft else None
        if capped and capped.cost <= budget.total:
            return FittedContext(run=self, draft=capped, capped=capped)
        if not capped and pipeline.fits_whole(self.end) and not self._has_policy_limits():
            return FittedContext(run=self)
        if self.min_budget > budget.total and not pipeline.fits_whole(self.end):
            raise self._create_error(capped)

        demands = self.measure_demands(capped)
        available_tokens = pipeline.available_tokens
        if capped:
            available_tokens = self._tighten_total(capped, _UNLIMITED)
        while True:
            allocation = allocate_tokens(available_tokens, demands, budget.shares)
            draft = self._build_draft(allocation)
            if self._tighten_caps(draft):
                continue
            if draft.cost <= budget.total:
                return FittedContext(run=self, draft=draft, capped=capped, allocation=allocation)
            if sum(allocation.limits.values()) > available_tokens:
                raise self._create_error(capped)
            available_tokens = self._tighten_total(draft, available_tokens)

    def measure_demands(self, capped: Draft | None) -> dict[str, ZoneDemand]:
        required, system_tokens = self.required, self.system_step_tokens
        if capped:
            tokens = self._count_planned(capped)
        else:
            history_tokens = self.conversation.cumulative_tokens[self.end] - self.conversation.fixed_tokens
            tokens = Counter(
                system=self.conversation.fixed_tokens + system_tokens, history=history_tokens - system_tokens
            )
        units = capped.packed.units if capped else {}
        whole_tokens = sum(step.tokens for step in required.min_tokens) - system_tokens
        note_tokens = (required.gap_count + 1) * required.note_tokens if required.gap_count else 0
        return {
            "system": ZoneDemand(tokens=tokens["system"], min_tokens=self.conversation.fixed_tokens + system_tokens),
            "retrieval": ZoneDemand(
                tokens=tokens["retrieval"],
                overhead_tokens=units[SOURCE_TAGS_ID].tokens if SOURCE_TAGS_ID in units else 0,
            ),
            "memory": ZoneDemand(tokens=tokens["memory"], protected_tokens=self.queues.count_pinned_facts(units)),
            "history": ZoneDemand(
                tokens=tokens["history"],
                protected_tokens=whole_tokens + note_tokens,
                min_tokens=required.min_total_tokens - system_tokens,
                overhead_tokens=required.question.tokens if required.question else 0,
            ),
        }

    def _has_policy_limits(self) -> bool:
        policy = self.conversation.policy
        if not (policy.keep_tool_calls or policy.keep_results):
            return False
        return self.pipeline.history_selector.has_policy_limits(self.step_count)

    def _fit_caps(self) -> Draft:
        """Return the request as the caps and the relevance floor alone leave it."""
        draft = self._build_draft()
        while self._tighten_caps(draft):
            draft = self._build_draft()
        return draft

    def _tighten_caps(self, draft: Draft) -> bool:
        """Lower the limit of each zone that `draft` has over its cap, and return whether any could be lowered."""
        is_tightened = False
        for zone, cap in self.budget.caps.items():
            if (excess := draft.zones[zone] - cap) > 0 and self._cap_limits[zone] > 0:
                planned_tokens = self._count_planned(draft)[zone]
                self._cap_limits[zone] = max(0, min(self._cap_limits[zone], planned_tokens) - excess)
                is_tightened = True
        return is_tightened

    def _tighten_total(self, draft: Draft, available_tokens: int) -> int:
        excess_tokens = math.ceil((draft.cost - self.budget.total) / (1 + self.pipeline.margin.text_ratio))
        return min(available_tokens, self._count_planned(draft).total()) - excess_tokens

    def _count_planned(self, draft: Draft) -> Counter[str]:
        """Return each zone's size as the stages count it. History includes the question."""
        tokens = draft.packed.count_zones()
        tokens["system"] += self.conversation.fixed_tokens + self.system_step_tokens
        tokens["history"] += draft.selection.tokens - self.system_step_tokens
        return tokens

    def _build_draft(self, allocation: Allocation | None = None) -> Draft:
        """Run the stages from history to rendering. A zone that `allocation` does not reduce has only its cap."""
        limits = dict(self._cap_limits)
        reduced_zones = {zone: allocation.limits[zone] for zone in allocation.reasons} if allocation else {}
        for zone, limit in reduced_zones.items():
            limits[zone] = min(limits[zone], limit)

        history_limit = limits["history"] + self.system_step_tokens
        stable_limit = self.budget.caps.get("history", _UNLIMITED)
        if "history" in reduced_zones:
            stable_limit = min(stable_limit, self._compute_stable_share())
        selection = self.pipeline.history_selector.select_history(
            self.step_count, history_limit, stable_limit + self.system_step_tokens, self._recall_demand
        )

        recall_tokens = history_limit - selection.tokens
        if selection.recall_limit is not None:
            recall_tokens = min(recall_tokens, selection.recall_limit)
        kept_indexes = {step.start for step in selection.token_limits} if self.queues.by_zone["history"] else ()
        packed = PackedItems(self.queues).pack_zone("history", recall_tokens, kept_indexes)
        spare_tokens = 0
        if "history" in reduced_zones:
            spare_tokens = history_limit - selection.tokens - packed.count_zones()["history"]
        for zone in _PACKING_ORDER:
            fixed_tokens = self.conversation.fixed_tokens + self.system_step_tokens if zone == "system" else 0
            limit = min(self._cap_limits[zone], limits[zone] + spare_tokens) - fixed_tokens
            packed = packed.pack_zone(zone, limit)
            if zone in reduced_zones:
                spare_tokens += limits[zone] - fixed_tokens - packed.count_zones()[zone]

        output = truncate_steps(self.conversation, selection.token_limits, selection.masked_steps)
        return self.measure_draft(
            selection, packed, render_request(self.conversation, output, selection, packed.to_items())
        )

    def _compute_stable_share(self) -> int:
        """Return history's share of the whole budget, which neither the question nor the other zones change."""
        fixed_tokens = self.conversation.fixed_tokens + self.system_step_tokens
        return compute_shares(self.pipeline.available_tokens, fixed_tokens, self.budget.shares)["history"]

    @cached_property
    def _recall_demand(self) -> RecallDemand:
        conversation = self.conversation
        tokens: Counter[Step | None] = Counter()
        for unit in self.queues.by_zone["history"]:
            index = unit.message_index
            tokens[None if index is None else conversation.steps[conversation.count_steps(index)]] += unit.tokens
        return RecallDemand(
            by_step={step: count for step, count in tokens.items() if step},
            base_tokens=tokens[None],
            overhead_tokens=self.queues.units[EARLIER_TAGS_ID].tokens,
        )

    def measure_draft(self, selection: HistorySelection, packed: PackedItems, rendered: RenderedRequest) -> Draft:
        output, question = rendered.output, self.required.question
        tokens = self.conversation.fixed_tokens + sum(entry.tokens for entry in output)
        zones = {"retrieval": rendered.retrieval_tokens, "memory": rendered.memory_tokens, "history": 0, "question": 0}
        zones["history"] = self.conversation.unseen_tokens + rendered.note_tokens + rendered.earlier_tokens
        for entry in output:
            if entry.step and entry.step.kind != "system":
                zones["question" if entry.step is question else "history"] += entry.tokens - entry.added_tokens
        if question:
            zones["question"] -= MESSAGE_FRAMING_TOKENS
        thinking_tokens = sum(e.message.thinking_tokens for e in output) if self.pipeline.margin.thinking_ratio else 0
        return Draft(
            selection=selection,
            packed=packed,
            rendered=rendered,
            tokens=tokens,
            zones={"system": tokens - sum(zones.values()), **zones},
            margin_tokens=self.pipeline.count_cost(tokens, len(output), thinking_tokens) - tokens,
        )

    def get_untrimmed_cost(self, capped: Draft | None) -> int:
        if capped:
            return capped.cost
        return self.pipeline.count_cost(self.conversation.cumulative_tokens[self.end], self.end)

    def _create_error(self, capped: Draft | None) -> BudgetError:
        """Name the largest of the parts that cannot shrink any further."""
        conversation = self.conversation
        parts = Counter(
            rules=conversation.instruction_tokens, tools=conversation.schema_tokens, unseen=conversation.unseen_tokens
        )
        for step, tokens in self.required.min_tokens.items():
            part = {"system": "rules", "exchange": "calls"}.get(step.kind, "question")
            parts["pinned" if step.is_pinned and part != "rules" else part] += tokens - MESSAGE_FRAMING_TOKENS
        needed_tokens = min(self.min_budget, self.get_untrimmed_cost(capped))
        return BudgetError(needed_tokens, self.budget.total, *parts.most_common(1)[0])


@dataclass(frozen=True, kw_only=True)
class FittedContext:
    """A request that is within its budget."""

    run: _Run = field(repr=False)
    # None if the request goes as it came.
    draft: Draft | None = None
    # The request under the caps alone, if it was drafted.
    capped: Draft | None = None
    allocation: Allocation | None = None

    @property
    def conversation(self) -> Conversation:
        """The conversation that the request was taken from."""
        return self.run.conversation

    @property
    def is_changed(self) -> bool:
        """Whether the request differs from the one that was given."""
        return self.draft is not None

    @property
    def output(self) -> Sequence[OutputMessage]:
        """Each message to send, with its size and its index in the conversation."""
        return self.get_draft().rendered.output

    @property
    def messages(self) -> list[Message]:
        """The messages to send."""
        return [entry.message for entry in self.output]

    @property
    def tokens(self) -> int:
        """The request's size, by our count."""
        return self.draft.tokens if self.draft else self.conversation.cumulative_tokens[self.run.end]

    @cached_property
    def fates(self) -> tuple[MessageFate, ...]:
        """What became of each message."""
        fates: list[MessageFate] = ["dropped"] * self.run.end
        for unit in self.get_draft().packed.units.values():
            if unit.message_index is not None:
                fates[unit.message_index] = "recalled"
        for entry in self.output:
            if entry.index is not None:
                fates[entry.index] = "cut" if entry.is_truncated else "kept"
        return tuple(fates)

    @cached_property
    def receipt(self) -> Receipt:
        """Every token kept or dropped."""
        return self.build_receipt(ReportOptions())

    def build_receipt(self, options: ReportOptions) -> Receipt:
        """Return the receipt, with a caller's own items."""
        run = self.run
        allocation = self.allocation
        if allocation is None:
            allocation = allocate_tokens(
                run.pipeline.available_tokens, run.measure_demands(self.capped), run.budget.shares
            )
        untrimmed_cost = run.get_untrimmed_cost(self.capped)
        reporter = Reporter(
            index=run.pipeline.history_selector.index,
            step_count=run.step_count,
            budget=run.budget,
            draft=self.get_draft(),
            capped_units=self.capped.packed.units if self.capped else {},
            reasons=allocation.reasons if self.allocation else {},
        )
        return reporter.build_receipt(
            options,
            shares=allocation.shares,
            trimmed_below=untrimmed_cost,
            minimum_budget=min(run.min_budget, untrimmed_cost),
        )

    def get_draft(self) -> Draft:
        """Return the stages' output, which for an unchanged request is its own messages."""
        return self.draft or self._unchanged_draft

    @cached_property
    def _unchanged_draft(self) -> Draft:
        run, conversation = self.run, self.conversation
        steps = conversation.steps[: run.step_count]
        output = [
            OutputMessage(conversation.request.messages[index], conversation.message_tokens[index], index, step)
            for step in steps
            for index in range(step.start, step.end)
        ]
        selection = HistorySelection(token_limits={step: step.tokens for step in steps}, masked_steps={})
        return run.measure_draft(selection, PackedItems(run.queues), RenderedRequest(output=output))
