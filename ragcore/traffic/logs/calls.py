"""The calls to a model in a trace, each counted once however many spans record it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ragcore.formats.base import Usage
from ragcore.messages import Json
from ragcore.traffic.logs.entries import Entry, Skip, completion, notes

Kind = Literal["model", "agent", "tool", "embedding", "other"]


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a span says of a call. Many say only what it was billed."""

    model: str = ""
    # Its `messages` and `tools`, in the form of Chat Completions.
    request: Json = field(default_factory=dict)
    reply: Json | None = None
    usage: Usage | None = None
    # Dollars, in all and for the output.
    cost: float | None = None
    output_cost: float | None = None
    response_id: str = ""


@dataclass(kw_only=True, eq=False)
class Span:
    """A step in a trace."""

    entry: Entry
    trace: str
    id: str
    parent: str
    time: float | None
    # An agent's span may hold the sum of the calls inside it. Calls inside a tool are never the call around it.
    kind: Kind
    call: Call | None = None
    session: str = ""
    failed: bool = False


def records(spans: Iterable[Span]) -> Iterator[Entry | Skip]:
    """Yield a record for each call, oldest first."""
    by_id = {(span.trace, span.id): span for span in spans}
    if embeddings := [span for span in by_id.values() if span.kind == "embedding"]:
        where = f"Each call to an embedding model ({len(embeddings):,} in all)"
        yield Skip(embeddings[0].entry.number, where, "Those have no conversation to trim.")
    inside: dict[Span, list[Span]] = defaultdict(list)
    holds_calls: set[Span] = set()
    calls = {span: span.call for span in by_id.values() if span.call}
    for span in calls:
        is_wrapped = span.kind == "model"
        for outer in _ancestors(span, by_id):
            span.session = span.session or outer.session
            holds_calls.add(outer)
            if is_wrapped and outer.kind == "model" and outer.call:
                inside[outer].append(span)
            is_wrapped &= outer.kind == "other"

    # Outermost first, so that what only a wrapper recorded reaches the innermost span.
    for outer in sorted(inside, key=lambda span: sum(1 for _ in _ancestors(span, by_id))):
        inner = [span for span in inside[outer] if not span.failed] or inside[outer]
        if _is_same_call(calls[outer], [calls[span] for span in inner]):
            around = calls.pop(outer)
            if len(inner) == 1:
                calls[inner[0]] = merged(calls[inner[0]], around)

    seen: set[tuple[str, str, Usage | None]] = set()
    for span in sorted(calls, key=lambda span: span.time or 0):
        call = calls[span]
        name = (span.trace, call.response_id, call.usage)
        if (span.kind != "model" and span in holds_calls) or (call.response_id and name in seen):
            continue
        seen.add(name)
        record = {"model": call.model, "messages": []} | call.request
        costs = {"cost": call.cost, "output_cost": call.output_cost}
        about = notes(format="chat", time=span.time, session=span.session, failed=span.failed or None, **costs)
        yield replace(span.entry, value=record | {"response": completion(call.reply, call.usage)} | about)


def _ancestors(span: Span, by_id: dict[tuple[str, str], Span]) -> Iterator[Span]:
    passed = {span}
    while (outer := by_id.get((span.trace, span.parent))) and outer not in passed:
        passed.add(span := outer)
        yield outer


def _is_same_call(outer: Call, inner: list[Call]) -> bool:
    """Only a bill that matches neither an inner call nor their sum shows a call of its own."""
    billed = [call.usage for call in inner if call.usage]
    if not (outer.usage and billed):
        return True
    inputs, outputs = [usage.input_tokens for usage in billed], [usage.output_tokens for usage in billed]
    return outer.usage.input_tokens in (*inputs, sum(inputs)) or outer.usage.output_tokens in (*outputs, sum(outputs))


def merged(call: Call, other: Call) -> Call:
    """Return a call, with whatever it lacks taken from another record of it."""
    return Call(
        model=call.model or other.model,
        request=other.request | call.request if call.request.get("messages") else call.request | other.request,
        reply=call.reply or other.reply,
        usage=call.usage or other.usage,
        cost=other.cost if call.cost is None else call.cost,
        output_cost=other.output_cost if call.cost is None else call.output_cost,
        response_id=call.response_id or other.response_id,
    )
