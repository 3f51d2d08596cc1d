"""A log's requests, joined into the runs that they belong to: one agent's task, or one person's chat.

Each request repeats the one before it, so a run keeps its messages once and each request is a place in them.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ragcore.budget.grouping import find_tool_output_messages
from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.formats.base import Format
from ragcore.messages import Json, Message
from ragcore.progress import Progress, ignore_progress
from ragcore.store.traffic import Logs
from ragcore.traffic.logs.entries import Skip
from ragcore.traffic.logs.files import LogFile, skip_notes, stored_lines
from ragcore.traffic.logs.lines import LoggedRequest, LogLine, opening, reply_at, reply_starts

_NAME_CHARS = 60
# A shorter reply, such as "Done.", could be any conversation's.
_DISTINCT_CHARS = 40

# How much of its conversation a question is given with.
_MESSAGES_BEFORE = 20


@dataclass(eq=False)
class Stretch:
    """Requests that each repeat the one before and add to it. An app that edits its history starts a new stretch."""

    format: Format
    # The newest request's, which holds all the others.
    body: Json
    prompt: Request
    requests: list[LoggedRequest]


@dataclass(eq=False)
class Run:
    """One task or chat."""

    number: int
    name: str
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def size(self) -> int:
        """How many requests it made."""
        return sum(len(stretch.requests) for stretch in self.stretches)


@dataclass(kw_only=True)
class Log:
    """The runs of a log, and what is not in them."""

    name: str
    runs: list[Run]
    # Requests that got no answer and no bill, by the cause.
    failures: Counter[str]
    # What was skipped, in sentences.
    notes: list[str]
    # How many requests the log has, if these are a sample of them.
    sampled_from: int | None = None

    @property
    def size(self) -> int:
        """How many requests its runs made."""
        return sum(run.size for run in self.runs)

    def sample(self, requests: int) -> Log:
        """Return so many requests, from runs that are evenly spread. Runs stay whole, or their cache would not work."""
        total, chosen, left = self.size, [], requests
        if total <= requests:
            return self
        for run, passed in zip(self.runs, accumulate(run.size for run in self.runs), strict=True):
            if left and requests - left < passed * requests / total:
                stretches = []
                for stretch in run.stretches:
                    if taken := stretch.requests[:left]:
                        stretches.append(replace(stretch, requests=taken))
                        left -= len(taken)
                chosen.append(replace(run, stretches=stretches))
        return replace(self, runs=chosen, sampled_from=total)

    def questions(self) -> dict[str, list[dict[str, str]]]:
        """Return what people asked, once each, with what was said before it. A tool's output is neither."""
        asked: dict[str, list[dict[str, str]]] = {}
        for stretch in (stretch for run in self.runs for stretch in run.stretches):
            output = find_tool_output_messages(stretch.prompt.messages)
            said: list[dict[str, str]] = []
            for at, message in enumerate(stretch.prompt.messages):
                if message.role in ("user", "assistant") and at not in output and (text := message.content.strip()):
                    if message.role == "user":
                        asked.setdefault(text, said[-_MESSAGES_BEFORE:])
                    said.append({"role": message.role, "content": text})
        return asked


def from_file(file: LogFile) -> Log:
    """Join a file's requests into runs."""
    return join(file.name, file.lines, skip_notes(file.skipped))


def from_store(logs: Logs, log: int, progress: Progress = ignore_progress) -> Log:
    """Join a stored log's requests into runs."""
    stored = logs.get(log)

    def lines() -> Iterator[LogLine]:
        for done, line in enumerate(stored_lines(logs, log)):
            progress(done, stored.requests, "Reading requests")
            yield line

    return join(stored.title, lines(), stored.notes)


def join(name: str, lines: Iterable[LogLine], notes: Sequence[str] = ()) -> Log:
    """Join lines into runs. A line continues the run whose newest request, or whose reply, it repeats."""
    log, skipped = Log(name=name, runs=[], failures=Counter(), notes=list(notes)), []
    # Runs by each thing that their next request may be known by, with the request that was newest at the time.
    waiting: dict[Hashable, list[tuple[Run, LoggedRequest]]] = {}
    named: dict[str, Run] = {}
    for line in lines:
        try:
            requests = [request for request in line.requests if not request.failure]
        except InvalidInputError as error:
            skipped.append(Skip(line.number, f"Line {line.number:,}", str(error)))
            continue
        log.failures.update(request.failure for request in line.requests if request.failure)
        if not requests:
            continue
        stretch, own_name = Stretch(line.format, line.body, line.prompt, requests), str(line.note("run") or "")
        marks = _Marks(line.prompt, str(line.note("session")))
        run = named.get(own_name) if line.note("requests") else None if line.whole else _continued(marks, waiting)
        if run is None:
            log.runs.append(run := Run(len(log.runs) + 1, _name(line)))
        _extend(run, stretch, is_next=not line.whole)
        if own_name:
            named[own_name] = run
        if not line.whole:
            for mark in marks.at(requests[0].end, requests[0].reply):
                waiting.setdefault(mark, []).append((run, requests[0]))
    log.notes += skip_notes(skipped)
    return log


class _Marks:
    """What tells a request from others, the surest first."""

    def __init__(self, prompt: Request, session: str) -> None:
        self.messages, self._session = prompt.messages, session
        self._prefixes = list(
            accumulate(prompt.messages, lambda before, one: hash((before, one)), initial=hash(session))
        )

    def at(self, end: int, reply: Sequence[Message]) -> Iterator[Hashable]:
        """Yield the marks of the request that ended at a position and got this reply."""
        said = "".join(message.content + "".join(call.id for call in message.tool_calls) for message in reply).strip()
        if end:
            yield self._prefixes[end], hash(said)
            yield self._prefixes[end]
            # These two survive a change to the instructions or to older messages.
            if len(said) >= _DISTINCT_CHARS or any(message.tool_calls for message in reply):
                yield self._session, hash(said)
            yield (
                self._session,
                hash(tuple(one for one in self.messages[max(0, end - 3) : end] if one.role != "system")),
            )


def _continued(marks: _Marks, waiting: dict[Hashable, list[tuple[Run, LoggedRequest]]]) -> Run | None:
    for end in reversed(reply_starts(marks.messages)):
        for mark in marks.at(end, reply_at(marks.messages, end)):
            while candidates := waiting.get(mark):
                run, request = candidates.pop()
                if run.stretches[-1].requests[-1] is request:
                    return run
    return None


def _extend(run: Run, new: Stretch, *, is_next: bool) -> None:
    """Add requests to a run: to its last stretch if they only add to that. One that `is_next` holds the last reply."""
    if run.stretches:
        old = run.stretches[-1]
        before, after, last = old.prompt, new.prompt, old.requests[-1]
        size, starts = len(before.messages), reply_starts(after.messages)
        grew = list(after.messages[:size]) == list(before.messages) and last.end == size
        if is_next and not last.reply:
            old.requests[-1] = replace(last, reply=reply_at(after.messages, size if grew else starts[-1]))
        if grew and replace(before, messages=()) == replace(after, messages=()):
            old.body, old.prompt = new.body, after
            old.requests += new.requests
            return
    run.stretches.append(new)


def _name(line: LogLine) -> str:
    asked = next((message.content for message in line.prompt.messages if message.role == "user"), "")
    own = line.note("run") if line.whole else None
    return opening(str(own or asked or f"Line {line.number:,}"), _NAME_CHARS)
