"""The assistant's entry to the pipeline: from its candidates to a request and a receipt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ragcore.budget.candidates import Candidates, Exchange, PastTurn
from ragcore.budget.grouping import group_messages
from ragcore.budget.limits import MAX_TOKENS, ZONES, Budget
from ragcore.budget.packing import ScoredItems, UnitQueues
from ragcore.budget.pipeline import ContextPipeline, FittedContext
from ragcore.budget.policy import ASSISTANT, CallerProfile, Policy
from ragcore.budget.receipt import STAND_IN_KINDS, Item, ItemKind, Receipt, TrimReason, create_item
from ragcore.budget.reporting import ReportOptions
from ragcore.budget.request import NO_MARGIN, Margin, Request, count_message
from ragcore.budget.tokens import TokenCounter
from ragcore.messages import Message

_CALLBACK_REASON = TrimReason("callback", "removed by a callback")
_REACH_REASON = TrimReason("reach", "far beyond this budget's reach")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A request that fits, what it holds, and the account of how it got there."""

    request: Request
    kept: Candidates
    receipt: Receipt
    # The retrieval zone exactly as sent.
    context: str

    @property
    def context_sources(self) -> tuple[str, ...]:
        """The documents in the request, best first."""
        return tuple(dict.fromkeys(passage.source for passage in self.kept.passages))


@dataclass
class _Transcript:
    """Candidates as messages, with the receipt item that each step belongs to."""

    messages: list[Message] = field(default_factory=list)
    step_items: dict[int, tuple[str, ItemKind]] = field(default_factory=dict)
    # By turn number and role.
    dialogue_indexes: dict[tuple[int, str], int] = field(default_factory=dict)

    def add_step(self, id: str, kind: ItemKind, messages: Sequence[Message]) -> None:
        self.step_items[len(self.messages)] = (id, kind)
        self.messages += messages

    def add_exchanges(self, exchanges: Iterable[Exchange]) -> None:
        for exchange in exchanges:
            self.add_step(f"exchange:{exchange.id}", "exchange", exchange.messages)

    def add_turn(self, turn: PastTurn, number: int) -> None:
        question, answer = turn.dialogue
        self.dialogue_indexes[number, "user"] = len(self.messages)
        self.add_step(f"turn:{turn.id}", "turn", [question])
        self.add_exchanges(turn.exchanges)
        self.dialogue_indexes[number, "assistant"] = len(self.messages)
        self.add_step(f"turn:{turn.id}", "turn", [answer])


def enforce_budget(
    candidates: Candidates,
    budget: Budget,
    counter: TokenCounter,
    *,
    margin: Margin = NO_MARGIN,
    before_callbacks: Candidates | None = None,
    profile: CallerProfile = ASSISTANT,
) -> Plan:
    """Fit `candidates` in `budget`.

    Args:
        before_callbacks: The candidates as they were gathered, so that the receipt lists what callbacks removed.

    Raises:
        BudgetError: The rules, the question and the tool call under way do not fit.
    """
    transcript = _build_transcript(candidates)
    request = Request(
        messages=tuple(transcript.messages),
        tools=candidates.tools,
        response_schema=candidates.response_schema,
        max_output_tokens=budget.answer_reserve,
    )
    policy = Policy(recall=candidates.recall, stable=candidates.stable, keep_tool_calls=candidates.keep_tool_calls)
    conversation = group_messages(
        request, counter, policy, profile=profile, margin=margin, first_turn=candidates.earlier_turns + 1
    )
    fitted = ContextPipeline(conversation, budget, margin=margin).fit(_get_scored_items(candidates, transcript))

    excluded_items = list(_iter_callback_removals(before_callbacks, candidates, counter))
    if turn_count := candidates.earlier_turns:
        label = "the first turn" if turn_count == 1 else f"the first {turn_count:,} turns"
        tokens = candidates.earlier_tokens
        excluded_items.append(
            create_item("earlier", "history", "earlier", label, tokens, kept_tokens=0, reason=_REACH_REASON)
        )
    receipt = fitted.build_receipt(ReportOptions(step_items=transcript.step_items, excluded_items=excluded_items))
    if candidates.earlier_turns:
        assert fitted.capped
        unloaded_tokens = candidates.earlier_tokens - fitted.capped.rendered.earlier_tokens
        receipt = replace(
            receipt, trimmed_below=receipt.trimmed_below + round(unloaded_tokens * (1 + margin.text_ratio))
        )
    kept = _get_kept_candidates(candidates, transcript, fitted)
    return Plan(
        request=replace(request, messages=tuple(fitted.messages), kept=kept),
        kept=kept,
        receipt=receipt,
        context=fitted.get_draft().rendered.context,
    )


def plan_untrimmed(candidates: Candidates, budget: Budget, counter: TokenCounter) -> Plan:
    """Send everything, as an app with no budget would. The receipt's total may exceed `budget`."""
    unlimited = Budget(MAX_TOKENS, relevance_floor=0, answer_reserve=budget.answer_reserve)
    plan = enforce_budget(candidates, unlimited, counter)
    return replace(plan, receipt=replace(plan.receipt, budget=budget.total, shares=dict.fromkeys(ZONES, 0)))


def _build_transcript(candidates: Candidates) -> _Transcript:
    transcript = _Transcript()
    transcript.add_step("rules", "rules", [Message.of("system", candidates.rules)])
    for number, turn in enumerate(candidates.history, candidates.earlier_turns + 1):
        transcript.add_turn(turn, number)
    transcript.add_step("question", "question", [Message.of("user", candidates.question)])
    transcript.add_exchanges(candidates.exchanges)
    return transcript


def _get_scored_items(candidates: Candidates, transcript: _Transcript) -> ScoredItems:
    indexes = transcript.dialogue_indexes
    return ScoredItems(
        examples=candidates.examples,
        passages=candidates.passages,
        facts=candidates.facts,
        recalled=candidates.recollections,
        summary=candidates.summary,
        recalled_indexes={
            m.id: indexes[m.turn, m.role] for m in candidates.recollections if (m.turn, m.role) in indexes
        },
        summary_index=indexes.get((1, "user")),
    )


def _get_kept_candidates(candidates: Candidates, transcript: _Transcript, fitted: FittedContext) -> Candidates:
    """Return the candidates that the request holds, truncated where they were."""
    messages_by_id: dict[str, list[Message]] = {}
    for entry in fitted.output:
        assert entry.step
        messages_by_id.setdefault(transcript.step_items[entry.step.start][0], []).append(entry.message)

    def select_exchanges(exchanges: Iterable[Exchange]) -> tuple[Exchange, ...]:
        pairs = ((exchange, messages_by_id.get(f"exchange:{exchange.id}")) for exchange in exchanges)
        return tuple(replace(exchange, results=tuple(messages[1:])) for exchange, messages in pairs if messages)

    items = fitted.get_draft().packed.to_items()
    return replace(
        candidates,
        examples=items.examples,
        passages=items.passages,
        facts=items.facts,
        history=tuple(
            replace(turn, exchanges=select_exchanges(turn.exchanges)) if turn.exchanges else turn
            for turn in candidates.history
            if f"turn:{turn.id}" in messages_by_id
        ),
        exchanges=select_exchanges(candidates.exchanges),
        recollections=items.recalled,
        summary=items.summary,
        earlier_turns=0,
        earlier_tokens=0,
    )


def _iter_callback_removals(before: Candidates | None, after: Candidates, counter: TokenCounter) -> Iterator[Item]:
    """Yield an item for each candidate that a callback removed or rewrote."""
    if before is None or replace(before, keep_tool_calls=after.keep_tool_calls) == after:
        return
    remaining = list(_iter_candidates(after, counter))
    remaining_ids = {item.id for item, _ in remaining}
    remaining_keys = {key for _, key in remaining}
    for item, key in _iter_candidates(before, counter):
        if key not in remaining_keys:
            yield replace(item, id=f"{item.id}:before") if item.id in remaining_ids else item


def _iter_candidates(candidates: Candidates, counter: TokenCounter) -> Iterator[tuple[Item, tuple[str, str]]]:
    """Yield each candidate as a removed item, with a key that tells it from a rewritten one."""
    transcript = _build_transcript(candidates)
    for unit in UnitQueues(_get_scored_items(candidates, transcript), counter, 0).units.values():
        if unit.kind != "framing" and unit.kind not in STAND_IN_KINDS:
            item = create_item(
                unit.id,
                unit.zone,
                unit.kind,
                unit.text,
                unit.tokens,
                kept_tokens=0,
                reason=_CALLBACK_REASON,
                score=unit.score,
            )
            # A sentence's index shifts when an earlier one is removed, so it is no part of the key.
            yield item, (unit.id.rpartition(":")[0] if unit.kind == "sentence" else unit.id, unit.text)
    exchanges = [*(exchange for turn in candidates.history for exchange in turn.exchanges), *candidates.exchanges]
    groups: list[tuple[str, ItemKind, str, Sequence[Message]]] = [
        *((f"turn:{turn.id}", "turn", turn.user, turn.dialogue) for turn in candidates.history),
        *((f"exchange:{e.id}", "exchange", e.describe_calls(), e.messages) for e in exchanges),
    ]
    for id, kind, label, messages in groups:
        tokens = sum(count_message(message, counter) for message in messages)
        yield create_item(id, "history", kind, label, tokens, kept_tokens=0, reason=_CALLBACK_REASON), (id, label)
