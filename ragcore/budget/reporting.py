"""Stage 7: account for every token that the request kept or dropped."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ragcore.budget import templates
from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.history.index import StepIndex
from ragcore.budget.history.selector import HistorySelection
from ragcore.budget.limits import Budget
from ragcore.budget.packing import EARLIER_TAGS_ID, SOURCE_TAGS_ID, PackedItems, Unit
from ragcore.budget.receipt import Item, ItemKind, Receipt, TrimReason, create_item
from ragcore.budget.rendering import RenderedRequest
from ragcore.budget.request import MESSAGE_FRAMING_TOKENS, count_part, count_schema
from ragcore.budget.trim_log import build_trim_log
from ragcore.messages import Other

# Dropped steps before the newest this many are one item of the receipt.
_MAX_LISTED_DROPS = 100
_STEP_KINDS: dict[str, ItemKind] = {
    "system": "rules",
    "question": "message",
    "reply": "message",
    "exchange": "exchange",
}
_ZONES: dict[ItemKind, str] = {"rules": "system", "question": "question"}
_BUDGET_FULL = TrimReason("share", "the budget was full")


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The output of the stages for one set of limits."""

    selection: HistorySelection
    packed: PackedItems
    rendered: RenderedRequest
    # The exact size of the request, and of each zone.
    tokens: int
    zones: Mapping[str, int]
    margin_tokens: int

    @property
    def cost(self) -> int:
        """The least budget that holds the request."""
        return self.tokens + self.margin_tokens


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """What a caller adds to the receipt."""

    # By the index of a step's first message, the id and kind of its item. Steps with the same id are one item.
    step_items: Mapping[int, tuple[str, ItemKind]] = field(default_factory=dict)
    # Candidates that never reached the pipeline.
    excluded_items: Sequence[Item] = ()


@dataclass(frozen=True, kw_only=True)
class Reporter:
    """Builds the receipt of the request that consists of the first `step_count` steps."""

    index: StepIndex
    step_count: int
    budget: Budget
    draft: Draft
    # The units that only the caps and the relevance floor left.
    capped_units: Mapping[str, Unit]
    # By zone, why the budget reduced it.
    reasons: Mapping[str, TrimReason]

    def build_receipt(
        self, options: ReportOptions, *, shares: Mapping[str, int], trimmed_below: int, minimum_budget: int
    ) -> Receipt:
        """Return the receipt."""
        draft, rendered = self.draft, self.draft.rendered
        items = [
            *_iter_fixed_items(self.index.conversation),
            *self._iter_step_items(options.step_items),
            *self._iter_unit_items(),
            *self._iter_digest_items(),
            *options.excluded_items,
        ]
        trims = build_trim_log(
            items, draft.tokens, rendered.earlier_tokens + rendered.note_tokens, draft.selection.digest
        )
        return Receipt(
            budget=self.budget.total,
            total=draft.tokens,
            margin=draft.margin_tokens,
            tokenizer=self.index.conversation.counter.name,
            zones=draft.zones,
            shares=shares,
            items=(*items, *_create_framing_items(items, draft.zones)),
            trims=trims,
            untrimmed=trims[0].tokens_before if trims else draft.tokens,
            trimmed_below=trimmed_below,
            minimum_budget=minimum_budget,
        )

    def _get_zone_reason(self, zone: str) -> TrimReason:
        return self.reasons.get(zone) or self._get_cap_reason(zone)

    def _get_cap_reason(self, zone: str) -> TrimReason:
        if zone not in self.budget.caps:
            return _BUDGET_FULL
        return TrimReason("cap", f"{zone} is capped at {self.budget.caps[zone]:,} tokens")

    def _get_step_reason(self, step: Step, *, is_kept: bool) -> TrimReason:
        if step.kind == "exchange" and not step.is_pinned:
            if step.index < self.index.get_call_boundary(self.step_count):
                return self.index.conversation.profile.call_limit_reason
            if is_kept and step.index < self.index.get_result_boundary(self.step_count):
                return TrimReason("cap", "beyond keep_results")
        return self._get_zone_reason("history")

    def _iter_step_items(self, step_items: Mapping[int, tuple[str, ItemKind]]) -> Iterator[Item]:
        cumulative_tokens = self.index.conversation.cumulative_tokens
        kept_tokens: Counter[Step | None] = Counter()
        for entry in self.draft.rendered.output:
            kept_tokens[entry.step] += entry.tokens - entry.added_tokens

        groups: dict[tuple[str, ItemKind], list[Step]] = {}
        steps = self.index.steps[: self.step_count]
        unlisted = [] if step_items else [step for step in steps if step not in kept_tokens][:-_MAX_LISTED_DROPS]
        if unlisted:
            label = f"the first {sum(len(step.messages) for step in unlisted):,} of the dropped messages"
            tokens = sum(cumulative_tokens[step.end] - cumulative_tokens[step.start] for step in unlisted)
            reason = self._get_step_reason(unlisted[-1], is_kept=False)
            yield create_item("earlier", "history", "earlier", label, tokens, kept_tokens=0, reason=reason)
        question = next(self.index.questions.iter_before(self.step_count), None)
        for step in steps:
            if step in kept_tokens or not unlisted or step.index > unlisted[-1].index:
                key = step_items.get(step.start) or (f"message:{step.start}", self._get_step_kind(step, question))
                groups.setdefault(key, []).append(step)

        for (id, kind), group in groups.items():
            tokens = sum(cumulative_tokens[step.end] - cumulative_tokens[step.start] for step in group)
            kept = sum(kept_tokens[step] for step in group)
            if kind in _ZONES:  # their framing belongs to no candidate
                tokens, kept = tokens - MESSAGE_FRAMING_TOKENS, kept - MESSAGE_FRAMING_TOKENS
            is_newest_exchange = kind == "exchange" and group[0] is steps[-1]
            yield create_item(
                id,
                _ZONES.get(kind, "history"),
                "results" if is_newest_exchange and kept < tokens else kind,
                _describe_step(group[0]),
                tokens,
                kept_tokens=kept,
                reason=self._get_step_reason(group[0], is_kept=bool(kept)) if kept != tokens else None,
            )

    def _get_step_kind(self, step: Step, question: Step | None) -> ItemKind:
        selection = self.draft.selection
        if step is question:
            return "question"
        if step in self.index.conversation.task:
            return "task"
        if step in selection.user_messages:
            return "user_message"
        if step in selection.latest_calls:
            return "latest_call"
        return "pinned" if step.is_pinned and step.kind != "system" else _STEP_KINDS[step.kind]

    def _iter_unit_items(self) -> Iterator[Item]:
        """Yield an item for each scored item, and for each label or heading that any of them brings."""
        queues, kept_units = self.draft.packed.queues, self.draft.packed.units
        eligible = {
            member for queue in queues.by_zone.values() for unit in queue for member in (unit, *unit.dependencies)
        }
        below_floor = {
            member for unit in queues.units.values() if unit.kind == "sentence" for member in (unit, *unit.dependencies)
        } - eligible
        floor_reason = TrimReason("floor", f"below the relevance floor of {self.budget.relevance_floor:.2f}")
        sent_indexes = {entry.index for entry in self.draft.rendered.output if entry.index is not None}
        for id, unit in queues.units.items():
            kept = kept_units.get(id)
            is_needless = kept is None and unit.message_index in sent_indexes
            if id == EARLIER_TAGS_ID or is_needless or (unit not in eligible and unit not in below_floor):
                continue
            reason = None
            if kept is not unit:
                is_capped = unit.zone != "history" and self.capped_units.get(id) is not unit
                reason = self._get_cap_reason(unit.zone) if is_capped else self._get_zone_reason(unit.zone)
            yield create_item(
                id,
                "system" if id == SOURCE_TAGS_ID else unit.zone,
                unit.kind,
                unit.text,
                unit.tokens,
                kept_tokens=kept.tokens if kept else 0,
                reason=floor_reason if unit in below_floor else reason,
                score=unit.score,
                turn=unit.turn,
            )

    def _iter_digest_items(self) -> Iterator[Item]:
        conversation, selection = self.index.conversation, self.draft.selection
        count, digest = conversation.counter.count, selection.digest
        if conversation.profile.inlines_digest:
            for step in sorted(selection.user_messages, key=lambda step: step.index):
                tokens = count(templates.render_quote(step.turn, "user", step.text))
                yield create_item(f"quote:{step.turn}", "history", "quote", step.text, tokens, turn=step.turn)
        log_tokens = count("".join(digest.log_lines))
        identifier_tokens = count(templates.render_identifiers(digest.identifiers))
        if log_tokens:
            yield create_item("action_log", "history", "action_log", "Log of the dropped tool calls", log_tokens)
        if identifier_tokens:
            label = "Identifiers in the dropped messages"
            yield create_item("identifiers", "history", "identifiers", label, identifier_tokens)
        if note_tokens := self.draft.rendered.note_tokens:
            tokens = note_tokens - log_tokens - identifier_tokens
            yield create_item("digest", "history", "digest", "Notes where messages were left out", tokens)


def _iter_fixed_items(conversation: Conversation) -> Iterator[Item]:
    request, counter = conversation.request, conversation.counter
    if request.instructions:
        yield create_item("rules", "system", "rules", request.instructions.content, conversation.instruction_tokens)
    for tool in request.tools:
        name = f"tool {tool.name}"
        yield create_item(f"schema:{name}", "system", "schema", f"Schema of {name}", count_schema(tool, counter))
    if request.response_schema:
        tokens = count_schema(request.response_schema, counter)
        yield create_item("schema:the reply's form", "system", "schema", "Schema of the reply's form", tokens)
    for index, schema in enumerate(request.schemas):
        yield create_item(f"schema:{index}", "system", "schema", _describe_schema(schema), count_part(schema, counter))
    if conversation.unseen_tokens:
        yield create_item("unseen", "history", "earlier", "Input that the provider adds", conversation.unseen_tokens)


def _describe_schema(schema: Other) -> str:
    match schema.original:
        case {"function": {"name": name}} | {"name": name}:
            return f"Schema of tool {name}"
    return schema.readable or "The provider's own instructions"


def _describe_step(step: Step) -> str:
    calls = [call for message in step.messages for call in message.tool_calls]
    return ", ".join(f"{call.name} {call.arguments[:200]}" for call in calls) or step.messages[0].content


def _create_framing_items(items: Sequence[Item], zones: Mapping[str, int]) -> list[Item]:
    """Return items for the tokens that no candidate owns: role markers, and the effect of joining texts."""
    remainders = dict(zones)
    for item in items:
        remainders[item.zone] -= item.kept_tokens
    return [
        create_item(f"framing:{zone}", zone, "framing", "Framing", tokens)
        for zone, tokens in remainders.items()
        if tokens
    ]
