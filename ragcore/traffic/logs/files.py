"""Reading a log from files, with its source detected, and keeping it in the store."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.settings import BUNDLE
from ragcore.store.redaction import redact_credentials
from ragcore.store.traffic import Logs
from ragcore.text.encoding import replace_surrogates
from ragcore.traffic.logs import batch, bodies, json_files, langfuse, litellm, pi, spans
from ragcore.traffic.logs.bodies import LineKind
from ragcore.traffic.logs.entries import Entry, Skip, Source
from ragcore.traffic.logs.lines import LogLine

MAX_LOG_BYTES = 200 * 2**20
MAX_REQUESTS = 100_000
SAMPLE = BUNDLE / "data" / "traffic" / "sample.jsonl"
SAMPLE_NAME = "Sample (invented)"

# An entry belongs to the first that recognises it.
SOURCES = (litellm.SOURCE, batch.SOURCE, pi.SOURCE, langfuse.SOURCE, spans.SOURCE, bodies.SOURCE)
WHAT_WE_READ = (
    "ragcore reads JSON or JSON Lines that holds its proxy's recordings, "
    + ", ".join(source.name for source in SOURCES[:0:-1])
    + f", or {SOURCES[0].name}."
)
_NAMED_SKIPS = 10
_MAX_NAME_CHARS = 200


@dataclass(frozen=True, kw_only=True)
class LogFile:
    """The lines that were read, and what was skipped."""

    name: str
    source: str
    lines: list[LogLine]
    skipped: list[Skip]

    @property
    def size(self) -> int:
        """How many requests it has, failed ones too."""
        return sum(len(line.requests) for line in self.lines)

    @property
    def summary(self) -> str:
        """Say what was found."""
        return f"Read {counted(self.size, 'request')} from {self.name}, as {self.source}."

    def store(self, logs: Logs, kind: Literal["file", "sample"] = "file") -> int:
        """Add it to the stored logs, and return its id."""
        records = {line.number: line.record for line in self.lines}
        return logs.add(kind, self.name, records, requests=self.size, notes=skip_notes(self.skipped))


def load_log(paths: Sequence[Path], reading: LineKind = "auto") -> LogFile:
    """Read one log from some files."""
    files = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                files[str(path) if path.name in files else path.name] = file.read(MAX_LOG_BYTES + 1)
        except OSError as error:
            raise InvalidInputError(f"{path} cannot be read ({error.strerror}). Give the path of a log.") from None
    return read_log(files, reading)


def read_log(files: Mapping[str, bytes], reading: LineKind = "auto") -> LogFile:
    """Read one log from the contents of some files, by their names."""
    names = [replace_surrogates(name)[:_MAX_NAME_CHARS] for name in files]
    name = names[0] if len(names) == 1 else f"{names[0]} and {counted(len(names) - 1, 'other file')}"
    if sum(map(len, files.values())) > MAX_LOG_BYTES:
        raise InvalidInputError(f"{name} is over the limit of {MAX_LOG_BYTES // 2**20} MiB. Export a shorter period.")
    entries: list[Entry | Skip] = []
    for own, data in zip(names, files.values(), strict=True):
        of = f" of {own}" if len(names) > 1 else ""
        entries += json_files.entries(own, data, of=of, after=entries[-1].number if entries else 0)
    return read_entries(name, entries, reading)


def read_entries(name: str, entries: Iterable[Entry | Skip], reading: LineKind = "auto") -> LogFile:
    """Give each entry to its source's reader. What is bad is skipped and named; a log with no request is refused."""
    by_source: dict[Source, list[Entry]] = defaultdict(list)
    skipped, lines, requests = list[Skip](), list[LogLine](), 0
    for entry in entries:
        if isinstance(entry, Skip):
            skipped.append(entry)
        elif source := next((source for source in SOURCES if source.recognises(entry.value)), None):
            by_source[source].append(entry)
        else:
            skipped.append(Skip(entry.number, entry.where, "It is no request, span or observation."))
    for source, own in by_source.items():
        for found in bodies.read(own, reading) if source is bodies.SOURCE else source.read(own):
            line = _checked(found, after=lines[-1].number if lines else 0) if isinstance(found, Entry) else found
            if isinstance(line, Skip):
                skipped.append(line)
                continue
            lines.append(line)
            if (requests := requests + len(line.requests)) > MAX_REQUESTS:
                raise InvalidInputError(f"{name} is over the limit of {MAX_REQUESTS:,} requests. Split it.")
    skipped.sort(key=lambda skip: skip.number)
    kinds = " and ".join(source.name for source in by_source)
    if not lines:
        found_instead = f"{name} holds no request that can be read{f', as {kinds}' if kinds else ''}."
        raise InvalidInputError(" ".join([found_instead, *skip_notes(skipped)[:1], WHAT_WE_READ]))
    return LogFile(name=name, source=kinds, lines=lines, skipped=skipped)


def add_sample(logs: Logs) -> int:
    """Store the sample, unless it is there already, and return its id."""
    return read_log({SAMPLE_NAME: SAMPLE.read_bytes()}).store(logs, "sample")


def stored_lines(logs: Logs, log: int) -> Iterator[LogLine]:
    """Yield a stored log's lines."""
    return (LogLine(number, record) for number, record in logs.lines(log))


def dump_log(logs: Logs, log: int) -> Iterator[str]:
    """Yield a stored log as the lines of a file."""
    return (json.dumps(record) + "\n" for _, record in logs.lines(logs.get(log).id))


def skip_notes(skipped: Sequence[Skip]) -> list[str]:
    """Name the first few things that were skipped, and count the rest."""
    rest = len(skipped) - _NAMED_SKIPS
    return [
        *(replace_surrogates(str(skip)) for skip in skipped[:_NAMED_SKIPS]),
        *[f"{rest:,} more were skipped."] * (rest > 0),
    ]


def _checked(entry: Entry, *, after: int) -> LogLine | Skip:
    # `ragcore replay` reports on a file without storing it, so the store's redaction alone would not cover it.
    line = LogLine(max(entry.number, after + 1), redact_credentials(entry.value))
    try:
        return line if line.requests else Skip(entry.number, entry.where, "No assistant message in it answers another.")
    except InvalidInputError as error:
        return Skip(entry.number, entry.where, str(error))
