"""Measures whether `ragcore.read_history` returns the lines that trimming removed and an agent then quoted.

    python benchmarks/read_history.py DATA [--max-tokens N]

A missing line is one of 30 or more characters in the agent's next action that the history has and the trimmed request
lacks. Each is looked up in four ways:

By query          The query is the line. This shows that the line can be reached, not that a model would ask for it.
By three words    The query is the line's three longest words, as from a model that remembers it only roughly.
By index          One call, with an index that the trimmed request's action log shows.
By index, paged   The same, followed by the continuations that the replies give.

The measure joins a call's arguments with spaces, so some lines span two arguments and occur in no message. Such a line
counts as read if each of its parts is, and "By query" makes one query for each part.

The indexes are those of the logged calls whose messages hold the line, so the model is assumed to choose well.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_runs import CODING_BUDGETS, RecordedRequest, load_runs, parse_calls, print_table, render_messages

from ragcore import fit_messages, read_history
from ragcore.budget.templates import DIGEST_HEADING
from ragcore.models.counters import load_counter

METHODS = ("By query", "By three words", "By index", "By index, paged")
KEYWORD_COUNT = 3
LOG_LINE = re.compile(r"^\[(\d+)\] ", re.MULTILINE)
CONTINUATION = re.compile(r'Continue with index=(\d+), query="([^"]+)"')


def list_line_parts(line: str, request: RecordedRequest) -> list[str]:
    """Return `line`, or if it spans arguments, the lines of their values that it is made of."""
    if any(line in text for message in request.messages for text in iter_strings(message.get("content"))):
        return [line]
    values = [text for call in parse_calls(request.reply) for text in iter_strings(call.arguments)]
    if any(line in value for value in values):
        return [line]
    value_lines = (value_line.strip() for value in values for value_line in value.split("\n"))
    return [text for text in dict.fromkeys(value_lines) if text and (text in line or repr(text)[1:-1] in line)] or [
        line
    ]


def iter_strings(value: Any) -> Iterator[str]:
    """Yield the strings in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(child)


def list_logged_indexes(line: str, request: RecordedRequest, sent_texts: list[str]) -> list[int]:
    """Return the action log's indexes of the calls that hold `line`, or whose results do, newest first."""
    digest = "\n".join(text for text in sent_texts if DIGEST_HEADING in text)
    logged_indexes = set(map(int, LOG_LINE.findall(digest)))
    reply_index = 0
    indexes = set()
    for index, (message, text) in enumerate(zip(request.messages, request.texts, strict=True)):
        if message["role"] == "assistant":
            reply_index = index
        if line in text:
            indexes.add(reply_index)
    return sorted(indexes & logged_indexes, reverse=True)


class HistoryReader:
    """Calls `read_history` on one request, and checks each reply's size."""

    def __init__(self, request: RecordedRequest, max_tokens: int) -> None:
        self._messages = request.messages
        self._max_tokens = max_tokens
        self._replies: dict[tuple[int | None, str | None], str] = {}

    def read_reply(self, index: int | None = None, query: str | None = None) -> str:
        """Return the reply to one call."""
        if (index, query) not in self._replies:
            reply = read_history(self._messages, index=index, query=query, max_tokens=self._max_tokens)
            if (token_count := load_counter().count(reply)) > self._max_tokens:
                raise AssertionError(f"index={index}, query={query!r} returned {token_count} tokens.")
            self._replies[index, query] = reply
        return self._replies[index, query]

    def read_pages(self, index: int, query: str | None = None) -> str:
        """Return the reply to a call, and the replies to every continuation."""
        reply = self.read_reply(index, query)
        continuations = CONTINUATION.findall(reply)
        return "\n".join([reply, *(self.read_pages(int(index), query) for index, query in continuations)])


def list_successful_methods(
    line: str, request: RecordedRequest, sent_texts: list[str], reader: HistoryReader
) -> list[str]:
    """Return the methods that read `line` again."""
    parts = list_line_parts(line, request)
    indexes = list_logged_indexes(line, request, sent_texts)
    keywords = " ".join(sorted(dict.fromkeys(re.findall(r"\w+", line)), key=len, reverse=True)[:KEYWORD_COUNT])

    def contains_line(reply: str) -> bool:
        return all(part in reply for part in parts)

    outcomes = (
        all(part in reader.read_reply(query=part) for part in parts),
        contains_line(reader.read_reply(query=keywords)),
        any(contains_line(reader.read_reply(index)) for index in indexes),
        any(contains_line(reader.read_pages(index)) for index in indexes),
    )
    return [method for method, is_read in zip(METHODS, outcomes, strict=True) if is_read]


def measure_file(path: Path, budget: int, max_tokens: int) -> list[str]:
    """Return the table's row for one file of runs."""
    trimmed_requests = [request for run in load_runs(path) for request in run if request.token_count > budget]
    success_counts: Counter[str] = Counter()
    affected_count = 0
    line_count = 0
    spanning_count = 0
    for request in trimmed_requests:
        sent_texts = render_messages(fit_messages(request.messages, budget).messages)
        missing_lines = request.list_missing_lines("\n".join(sent_texts))
        if missing_lines:
            affected_count += 1
        line_count += len(missing_lines)
        spanning_count += sum(list_line_parts(line, request) != [line] for line in missing_lines)
        reader = HistoryReader(request, max_tokens)
        for line in missing_lines:
            success_counts.update(list_successful_methods(line, request, sent_texts, reader))
    return [
        f"{path.name} at {budget:,}",
        f"{affected_count:,} of {len(trimmed_requests):,}",
        f"{line_count:,}",
        f"{spanning_count:,}",
        *(f"{success_counts[method] / line_count:.1%}" if line_count else "" for method in METHODS),
    ]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help=f"the directory that holds {' and '.join(CODING_BUDGETS)}")
    parser.add_argument("--max-tokens", type=int, default=2000, help="the limit on each reply; default: 2000")
    arguments = parser.parse_args()
    print_table(
        ["Runs", "Trimmed requests that lack a line", "Missing lines", "That span arguments", *METHODS],
        (measure_file(arguments.data / name, budget, arguments.max_tokens) for name, budget in CODING_BUDGETS.items()),
    )


if __name__ == "__main__":
    main()
