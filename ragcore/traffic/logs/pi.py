"""Sessions of the pi coding agent. They hold neither its instructions nor its tools, though the bill counts both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ragcore.formats.base import MALFORMED, Usage, count_at, dig
from ragcore.messages import Json
from ragcore.traffic.logs import messages
from ragcore.traffic.logs.entries import Entry, Skip, Source, amount, chat_usage, first, notes, seconds

_TYPES = (
    *("session", "session_info", "model_change", "thinking_level_change"),
    *("compaction", "branch_summary", "custom", "custom_message", "label"),
)


@dataclass
class _Stretch:
    """Requests whose context only grew. A compaction or a move to another branch starts the next."""

    entry: Entry
    session: str
    # Each message with the id of its entry.
    context: list[tuple[str, Json]] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)

    def record(self) -> Entry:
        model = self.requests[-1]["model"]
        about = notes(format="chat", run=f"Session {self.session}", requests=self.requests)
        return replace(self.entry, value={"model": model, "messages": [one for _, one in self.context]} | about)


def read(entries: Sequence[Entry]) -> Iterator[Entry | Skip]:
    """Read sessions. Their entries form a tree, in which each one's context is the path that leads to it."""
    stretches, newest = [_Stretch(entries[0], "")], ""
    # The context after each entry: its stretch, and how many of that one's messages.
    places: dict[str, tuple[_Stretch, int]] = {}
    for position, entry in enumerate(entries):
        fields, now = entry.value, stretches[-1]
        id, parent = str(fields.get("id", position)), str(fields.get("parentId", newest))
        try:
            if fields["type"] == "session":
                stretches.append(_Stretch(entry, id))
            elif parent != newest and (parent in places or now.context):
                earlier, count = places.get(parent, (now, 0))
                stretches.append(_Stretch(entry, now.session, earlier.context[:count]))
            if fields["type"] == "compaction":
                kept = places.get(str(first(fields, "firstKeptEntryId", "firstKeptEntryIndex")))
                stretches.append(_compacted(stretches[-1], entry, id, kept))
            else:
                _add(stretches[-1], id, fields)
        except MALFORMED as error:
            yield Skip(entry.number, entry.where, f"It is no entry of a session ({repr(error)[:80]}).")
        places[newest := id] = stretches[-1], len(stretches[-1].context)
    yield from (stretch.record() for stretch in stretches if stretch.requests)


def _compacted(before: _Stretch, entry: Entry, id: str, first_kept: tuple[_Stretch, int] | None) -> _Stretch:
    later = {name for name, _ in first_kept[0].context[first_kept[1] - 1 :]} if first_kept else set()
    start = next((at for at, (name, _) in enumerate(before.context) if name in later), len(before.context))
    summary = {"role": "user", "content": entry.value["summary"]}
    return _Stretch(entry, before.session, [(id, summary), *before.context[start:]])


def _add(stretch: _Stretch, id: str, fields: Json) -> None:
    message = fields.get("message") or {"role": "user", "content": first(fields, "summary", "content")}
    if message["role"] == "bashExecution" and not message.get("excludeFromContext"):
        message = {"role": "user", "content": f"Ran `{message['command']}`\n{message['output']}"}
    # A reply that broke off was billed, but is not sent again.
    broken = message.get("stopReason") in ("aborted", "error")
    said = [] if broken else [(id, one) for one in messages.convert(message)]
    if message["role"] == "assistant":
        billed = message.get("usage")
        cached, written = count_at(billed, "cacheRead"), count_at(billed, "cacheWrite")
        input = count_at(billed, "input") + cached + written
        usage = Usage(
            input_tokens=input,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            output_tokens=count_at(billed, "output"),
        )
        request = {
            "end": len(stretch.context),
            "model": message.get("model"),
            "usage": chat_usage(usage) if input else None,
            "cost": amount(dig(billed, "cost", "total")) or None,
            "output_cost": amount(dig(billed, "cost", "output")),
            "time": seconds(message.get("timestamp")),
            "failed": broken or not said,
        }
        stretch.requests.append(request)
    stretch.context += said


def _recognises(value: Json) -> bool:
    kind = value.get("type")
    return "timestamp" in value and (kind in _TYPES or (kind == "message" and isinstance(value.get("message"), dict)))


SOURCE = Source("sessions of the pi coding agent", _recognises, read)
