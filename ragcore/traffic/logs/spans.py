"""Files of spans: OTLP JSON, and the exports of Tempo, Jaeger, Zipkin, Phoenix and OpenTelemetry's own SDKs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ragcore.formats.base import MALFORMED
from ragcore.messages import Json
from ragcore.traffic.logs import calls, genai, messages, openinference
from ragcore.traffic.logs.attributes import at
from ragcore.traffic.logs.calls import Call, Kind, Span
from ragcore.traffic.logs.entries import Entry, Skip, Source, decoded, first, seconds

_CONTAINERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("resourceLogs", "scopeLogs", "logRecords", "spans", "trace", "traces", "data", "result"),
)
_ID = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanContext.spanId")
_TIME = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_SIGNS = ("attributes", "tags", *_TIME[:-1], "timeUnixNano", "observedTimeUnixNano")
_STATUS = ("status.code", "status.status_code", "status_code")
# By OpenInference's span kind, or by the GenAI convention's operation.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "generate_content", "text_completion", "completion"), "model"),
    **dict.fromkeys(("agent", "invoke_agent", "create_agent", "invoke_workflow"), "agent"),
    **dict.fromkeys(("tool", "execute_tool", "retriever", "reranker"), "tool"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
}


def read(entries: Sequence[Entry]) -> Iterator[Entry | Skip]:
    """Read the calls among some spans."""
    found = [(entry, fields) for entry in entries for fields in _spans_in(entry.value)]
    # Events may be exported as log records, which name their span.
    logged = defaultdict(list)
    for _, fields in found:
        if "body" in fields:
            logged[str(at(fields, *_ID))].append(fields)
    spans = []
    for entry, fields in found:
        id = str(at(fields, *_ID, "id"))
        try:
            if "body" not in fields:
                spans.append(_span(replace(entry, where=f"Span {id}"), id, fields, logged[id]))
        except MALFORMED as error:
            yield Skip(entry.number, f"Span {id}", f"Its attributes follow neither convention ({repr(error)[:80]}).")
    yield from calls.records(spans)


def call_in(attributes: Json, events: Sequence[Json] = ()) -> Call:
    """Read a call in either convention. Some tools write a part of each."""
    return calls.merged(openinference.read(attributes), genai.read(attributes, events))


def _spans_in(value: Any) -> Iterator[Json]:
    if isinstance(value, list):
        for inner in value:
            yield from _spans_in(inner)
    elif isinstance(value, dict):
        # An app's own log of requests may name their spans too.
        if (at(value, *_ID) and at(value, *_SIGNS) is not None) or {"traceId", "id", "tags"} <= value.keys():
            yield value
        else:
            yield from _spans_in([value[name] for name in _CONTAINERS if name in value])


def _span(entry: Entry, id: str, fields: Json, logged: list[Json]) -> Span:
    attributes = _attributes(fields)
    events = [_event(event) for event in (*(first(fields, "events", "span_events", "logs") or ()), *logged)]
    named = at(attributes, "openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
    kind = _KINDS.get(str(named or fields.get("span_kind")).lower(), "other")
    call = call_in(attributes, events)
    if kind == "other" and not named and call.model and (call.usage or call.request["messages"]):
        kind = "model"
    if kind == "model" and not call.request["messages"] and (given := at(attributes, "input.value")) != "__REDACTED__":
        call = replace(call, request=call.request | messages.request(given))
        call = replace(call, reply=call.reply or messages.reply(at(attributes, "output.value")))
    total = Call(model=call.model, usage=call.usage, cost=call.cost)
    parents = (one.get("spanID") for one in fields.get("references") or ())
    return Span(
        entry=entry,
        trace=str(at(fields, *_TRACE)),
        id=id,
        parent=str(at(fields, *_PARENT) or next(parents, "")),
        time=seconds(at(fields, *_TIME)),
        kind=kind,
        call=call if kind == "model" else total if kind == "agent" and call.usage else None,
        session=str(at(attributes, "session.id", "gen_ai.conversation.id") or ""),
        failed=str(at(fields, *_STATUS)).endswith(("ERROR", "2")) or bool(at(attributes, "error.type", "error")),
    )


def _event(fields: Json) -> Json:
    body = decoded(_value(fields.get("body")))
    inside = _attributes(fields) | (body if isinstance(body, dict) else {})
    return {"event.name": first(fields, "eventName", "event_name", "name") or inside.get("event")} | inside


def _attributes(fields: Json) -> Json:
    given = decoded(at(fields, "attributes", "tags", "fields")) or {}
    return {one["key"]: _value(one.get("value")) for one in given} if isinstance(given, list) else dict(given)


def _value(value: Any) -> Any:
    """Unwrap one of OTLP's typed values."""
    if not (isinstance(value, dict) and len(value) == 1):
        return value
    ((kind, inner),) = value.items()
    if kind.startswith("array"):
        return [_value(one) for one in inner.get("values", ())]
    if kind.startswith("kvlist"):
        return _attributes({"attributes": inner.get("values")})
    return inner if kind.lower().endswith("value") else value


SOURCE = Source("OpenInference or OpenTelemetry GenAI spans", lambda value: any(_spans_in(value)), read)
