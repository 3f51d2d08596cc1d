"""Requests and conversations in any of the four formats, bare or beside their responses. Our recordings are such."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from ragcore import formats
from ragcore.errors import InvalidInputError
from ragcore.formats.base import Format, count_at, dig, model_of
from ragcore.messages import Json
from ragcore.traffic.logs.entries import Entry, Skip, Source, decoded, each, first, notes, seconds
from ragcore.traffic.logs.lines import LogLine, reply_starts

LineKind = Literal["auto", "requests", "conversations"]

_LISTS = ("messages", "contents", "input")


def read(entries: Sequence[Entry], reading: LineKind = "auto") -> Iterator[Entry | Skip]:
    """Read each entry as one request or as a whole conversation."""
    found = list(each(entries, record))
    lines = [LogLine(entry.number, entry.value) for entry in found if isinstance(entry, Entry)]
    related = _related([line for line in lines if line.whole]) if reading == "auto" else set()
    for entry in found:
        with suppress(InvalidInputError):  # it is named when the line is checked
            if isinstance(entry, Entry):
                entry = replace(entry, value=_as_meant(LogLine(entry.number, entry.value), reading, related))
        yield entry


def record(line: Json) -> Json:
    """Return the parts of an entry that a log needs."""
    body, about = _body(line), line.get("ragcore") or {}
    if body is None or not (first(body, *_LISTS) or about):
        raise InvalidInputError("It has no `messages`, `input` or `contents`.")
    format = formats.FORMATS.get(str(about.get("format") or line.get("format"))) or formats.detect(body)
    # A stored completion is its own response.
    given = line if "choices" in line else first(line, "response", "response_body")
    logged = _unpacked(given)
    status = next(
        filter(None, (count_at(one, name) for one in (line, logged) for name in ("status_code", "status"))), None
    )
    failed = bool(line.get("error") or dig(logged, "error")) or None
    response = _response(_assembled(first(logged, "body") or logged, format), line.get("usage"))
    fields = formats.stored(body, format)
    if model := model_of(body) or model_of(line) or first(response, "model", "modelVersion"):
        fields["model"] = model
    if response or status or failed or "response" in line:
        fields["response"] = response
    name, time = first(line, "id", "instance_id"), seconds(first(line, "created", "timestamp", "time"))
    run = name if isinstance(name, str) and "response" not in fields else None
    return fields | notes(
        **{"format": format.NAME, "run": run, "time": time, "status": status, "failed": failed} | about
    )


def _body(line: Json) -> Json | None:
    if line.get("object") == "list" and isinstance(items := line.get("data"), list):
        # OpenAI lists a conversation's items newest first, unless it is asked otherwise.
        opens = [dig(items, at, "role") in ("user", "system", "developer") for at in (0, -1)]
        return {"input": items[::-1] if opens == [False, True] else items}
    request = decoded(first(line, "request", "request_body"))
    bodies = (request, decoded(first(request, "body")), decoded(line.get("body")), line)
    return next((body for body in bodies if first(body, *_LISTS) is not None), line if "ragcore" in line else None)


def _unpacked(logged: Any) -> Any:
    """Return a response that was logged as a string of JSON. A reply's own text may be JSON too, and stays text."""
    inner = decoded(logged)
    return inner if first(inner, "choices", "candidates", "usage", "body", "error") else logged


def _assembled(logged: Any, format: Format) -> Any:
    """Join a response that was logged as a stream of events."""
    if not (isinstance(logged, str) and logged.lstrip().startswith(("data: {", "event: "))):
        return _unpacked(logged)
    stream = format.stream()
    for line in logged.split("\n"):
        if isinstance(event := decoded(line.removeprefix("data:")), dict):
            stream.add(event)
    return stream.response()


def _response(logged: Any, usage: Any) -> Json | None:
    """Keep a response that was logged whole, as a message or as text."""
    if isinstance(logged, str):
        logged = {"role": "assistant", "content": logged}
    if dig(logged, "role") == "assistant" and logged.get("type") != "message":
        logged = {"choices": [{"message": logged}], "usage": logged.get("usage")}
    usage = usage or first(logged, "usage_metadata")  # as Google's SDK spells it
    fields = formats.stored_response(logged) if isinstance(logged, dict) else {}
    return (fields | {"usage": usage} if usage and not fields.get("usage") else fields) or None


def _as_meant(line: LogLine, reading: LineKind, related: set[int]) -> Json:
    record, messages = line.record, line.prompt.messages
    listed = next((name for name in _LISTS if isinstance(record.get(name), list)), None)
    starts = reply_starts(messages)
    if not line.whole:
        if reading != "conversations" or not listed:
            return record
        whole = {name: value for name, value in record.items() if name != "response"}
        return whole | {listed: [*record[listed], *(message.original for message in line.requests[0].reply)]}
    if reading == "conversations" or line.note("requests"):
        return record
    is_answered = bool(starts) and messages[-1].role == "assistant"
    if reading == "requests" and is_answered:
        return record | {"ragcore": record["ragcore"] | {"requests": [{"end": starts[-1]}]}}
    is_request = reading == "requests" or "model" in record or line.number in related or not starts
    is_billed = reading == "auto" and any(request.usage for request in line.requests)
    return record | {"response": None} if is_request and not (is_answered or is_billed) else record


def _related(lines: Sequence[LogLine]) -> set[int]:
    """Return the lines that are one round apart from another, as the requests of one conversation are."""
    related, seen = set(), dict[int, int]()
    for line in lines:
        with suppress(InvalidInputError):
            messages = tuple(line.prompt.messages)
            if (starts := reply_starts(messages)) and (earlier := seen.get(hash(messages[: starts[-1]]))):
                related |= {earlier, line.number}
            seen[hash(messages)] = line.number
    return related


def _recognises(value: Json) -> bool:
    return _body(value) is not None


SOURCE = Source("requests or conversations for OpenAI, Anthropic or Gemini", _recognises, read)
