"""Langfuse's observations: a downloaded trace, a page of its API, or a batch export."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ragcore.formats.base import MALFORMED, Usage, count_at, dig
from ragcore.messages import Json
from ragcore.traffic.logs import calls, messages, spans
from ragcore.traffic.logs.calls import Call, Kind, Span
from ragcore.traffic.logs.entries import Entry, Skip, Source, amount, decoded, first, seconds

_KINDS: dict[str, Kind] = {"GENERATION": "model", "AGENT": "agent", "TOOL": "tool", "EMBEDDING": "embedding"}


def read(entries: Sequence[Entry]) -> Iterator[Entry | Skip]:
    """Read the generations among some observations."""
    found = []
    for entry in entries:
        session = first(entry.value.get("trace") or entry.value, "sessionId")
        for fields in _observations(entry.value):
            where = f"Observation {fields.get('id')}"
            try:
                found.append(_span(replace(entry, where=where), fields, session))
            except MALFORMED as error:
                yield Skip(entry.number, where, f"Its input or output cannot be read ({repr(error)[:80]}).")
    yield from calls.records(found)


def _observations(value: Any) -> Iterator[Json]:
    if isinstance(value, list):
        for inner in value:
            yield from _observations(inner)
    elif isinstance(value, dict):
        if str(value.get("type")).isupper() and "id" in value and first(value, "traceId", "trace_id"):
            yield value
        else:
            # A trace lists its observations again without their input, and the later of two records wins.
            yield from _observations([value.get(name) for name in ("trace", "traces", "data", "observations")])


def _span(entry: Entry, fields: Json, session: Any) -> Span:
    kind = _KINDS.get(fields["type"])
    return Span(
        entry=entry,
        trace=str(first(fields, "traceId", "trace_id")),
        id=str(fields["id"]),
        parent=str(first(fields, "parentObservationId", "parent_observation_id")),
        time=seconds(first(fields, "startTime", "start_time")),
        kind=kind or "other",
        call=_call(fields) if kind == "model" else None,
        session=str(first(fields, "sessionId", "session_id") or session or ""),
        failed=fields.get("level") == "ERROR",
    )


def _call(fields: Json) -> Call:
    output = decoded(fields.get("output"))
    # A response of OpenAI's Responses API repeats the instructions and tools, which the input then lacks.
    tools = first(output, "tools") or first(decoded(first(fields, "modelParameters", "model_parameters")), "tools")
    costs = decoded(first(fields, "costDetails", "cost_details"))
    own = Call(
        model=str(first(fields, "model", "providedModelName", "provided_model_name") or ""),
        request=messages.request(fields.get("input"), instructions=first(output, "instructions"), tools=tools),
        reply=messages.reply(output),
        usage=_usage(decoded(first(fields, "usageDetails", "usage_details")) or _older_usage(fields)),
        # A model that Langfuse has no price for costs 0 there.
        cost=amount(first(costs, "total") or first(fields, "totalCost", "calculatedTotalCost", "total_cost")) or None,
        output_cost=sum(amount(cost) or 0 for name, cost in (costs or {}).items() if _is_output(name)) or None,
    )
    # What came through OpenTelemetry keeps its attributes, which follow a convention where the input may not.
    traced = spans.call_in(dig(decoded(fields.get("metadata")), "attributes") or {})
    return calls.merged(replace(own, request={}, reply=None), calls.merged(traced, own))


def _older_usage(fields: Json) -> Json:
    usage = fields.get("usage") or {}
    sides = {"input": ("inputUsage", "promptTokens"), "output": ("outputUsage", "completionTokens")}
    return {side: first(usage, side) or first(fields, *names) for side, names in sides.items()}


def _usage(details: Json) -> Usage | None:
    """Add up the buckets. They should not overlap, but some integrations count cached tokens under `input` too."""
    counts = {name.lower(): count_at(count) for name, count in details.items()}
    total = counts.pop("total", 0) or counts.pop("total_tokens", 0)
    outputs = {name for name in counts if _is_output(name)}
    cache = {name: count for name, count in counts.items() if "cache" in name}
    written = sum(count for name, count in cache.items() if "creat" in name or "writ" in name)
    cached = sum(cache.values()) - written
    input, output = sum(counts[name] for name in counts.keys() - outputs), sum(counts[name] for name in outputs)
    plain_input, plain_output = counts.get("input", 0), counts.get("output", 0)
    if total == plain_input + plain_output and plain_input >= cached + written:
        input, output = plain_input, plain_output
    return (
        Usage(input_tokens=input, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=output)
        if input or output
        else None
    )


def _is_output(bucket: str) -> bool:
    return any(word in bucket.lower() for word in ("output", "completion", "reason", "thought"))


SOURCE = Source("Langfuse exports", lambda value: any(_observations(value)), read)
