"""Recorded runs of agents, and the measures of what a trimmed request costs and loses.

Requests are counted and compared as text here, apart from any trimmer's own account of them.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from ragcore.models.counters import load_counter

type ChatMessage = dict[str, Any]

# The files of coding agents' runs, each with the budget at which it is measured.
CODING_BUDGETS = {"coding-runs.jsonl": 24_000, "agent-runs.jsonl": 16_000}

FRAMING_TOKENS = 4
# As multiples of the price of uncached input.
CACHE_READ_PRICE = 0.1
CACHE_WRITE_PRICE = 1.25

MIN_QUOTED_LINE_CHARS = 30
# A user message of another length, or that opens with a bracket, is a paste or a program's notice.
TYPED_MESSAGE_CHARS = range(15, 601)
MAX_SCORED_CALLS = 100
# A line records a call if the tool's name and the main argument lie within this many characters of its start.
TOOL_NAME_CHARS = 60
ACTION_LINE_CHARS = 400
COMMAND_PREFIX_CHARS = 40
MAIN_PARAMETERS = ("command", "cmd", "file_path", "path", "pattern", "url", "query")
PATH_PARAMETERS = ("file_path", "path")

SHELL_BLOCK = re.compile(r"```bash\n(.*?)```", re.DOTALL)
# A name is a path, snake_case, camelCase or a code, of 5 to 60 characters. Ragcore finds them by another rule.
NAME_CANDIDATE = re.compile(r"\w[\w./-]{3,58}\w")
NAME_FEATURE = re.compile(r"\w/\w|[A-Za-z]_\w|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]")


@dataclass(frozen=True)
class Call:
    """A tool call. A shell command in the text of a reply has no tool name."""

    tool_name: str
    arguments: dict[str, Any]

    @property
    def argument_text(self) -> str:
        """The values of the arguments."""
        return " ".join(str(value) for value in self.arguments.values())

    @property
    def main_argument(self) -> str:
        """A path's last component, or the start of a command; empty if the call has neither."""
        for parameter in MAIN_PARAMETERS:
            if isinstance(value := self.arguments.get(parameter), str):
                first_line = " ".join(value.strip().split("\n")[0].split())
                return first_line.split("/")[-1] if parameter in PATH_PARAMETERS else first_line[:COMMAND_PREFIX_CHARS]
        return ""


@dataclass(frozen=True)
class RecordedRequest:
    """The untrimmed messages before one of an agent's replies, with their texts, and that reply."""

    messages: list[ChatMessage]
    texts: list[str]
    reply: ChatMessage

    @cached_property
    def token_count(self) -> int:
        """The size of the untrimmed request."""
        return count_tokens(self.texts)

    def list_used_names(self) -> list[str]:
        """Return the paths and identifiers in the reply's calls that come from the history."""
        history = "\n".join(self.texts)
        candidates = {name for call in parse_calls(self.reply) for name in NAME_CANDIDATE.findall(call.argument_text)}
        return [name for name in candidates if NAME_FEATURE.search(name) and name in history]

    def list_missing_lines(self, sent_text: str) -> list[str]:
        """Return the lines in the reply's calls that the history has and `sent_text` lacks."""
        history = "\n".join(self.texts)
        lines = (line.strip() for call in parse_calls(self.reply) for line in call.argument_text.split("\n"))
        return [
            line
            for line in dict.fromkeys(lines)
            if len(line) >= MIN_QUOTED_LINE_CHARS and line not in sent_text and line in history
        ]


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Read a JSON Lines file."""
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def load_runs(path: Path) -> list[list[RecordedRequest]]:
    """Return the requests of each run. Billed usage is removed, since no trimmer but ours would use it."""
    runs = []
    for record in read_json_lines(path):
        messages = [{key: message[key] for key in message if key != "usage"} for message in record["messages"]]
        texts = render_messages(messages)
        reply_indexes = [index for index in range(2, len(messages)) if messages[index]["role"] == "assistant"]
        runs.append([RecordedRequest(messages[:index], texts[:index], messages[index]) for index in reply_indexes])
    return runs


def get_text(message: ChatMessage) -> str:
    """Return a message's content, whether it is a string or a list of blocks."""
    content = message.get("content") or ""
    return "".join(block.get("text", "") for block in content) if isinstance(content, list) else content


def parse_calls(message: ChatMessage) -> list[Call]:
    """Return a reply's native calls, or else the shell commands in its text."""
    if functions := [call["function"] for call in message.get("tool_calls") or ()]:
        return [Call(function["name"], json.loads(function["arguments"])) for function in functions]
    if message["role"] != "assistant":
        return []
    return [Call("", {"command": command}) for command in SHELL_BLOCK.findall(get_text(message))]


def render_messages(messages: Iterable[ChatMessage]) -> list[str]:
    """Return what a model reads in each message."""
    texts = []
    for message in messages:
        calls = parse_calls(message) if message.get("tool_calls") else []
        lines = [get_text(message), *(f"{call.tool_name} {call.argument_text}" for call in calls)]
        texts.append("\n".join(lines).strip())
    return texts


def count_tokens(texts: Iterable[str]) -> int:
    """Count rendered messages with the default tokenizer."""
    count = load_counter().count
    return sum(count(text) + FRAMING_TOKENS for text in texts)


def compute_cached_cost(requests: Iterable[Sequence[str]]) -> float:
    """Price one run's requests. The messages that repeat the start of the previous request are read from the cache."""
    cost = 0.0
    previous: Sequence[str] = ()
    for texts in requests:
        repeated = list(takewhile(lambda pair: pair[0] == pair[1], zip(previous, texts, strict=False)))
        cost += CACHE_READ_PRICE * count_tokens(texts[: len(repeated)])
        cost += CACHE_WRITE_PRICE * count_tokens(texts[len(repeated) :])
        previous = texts
    return cost


def measure_losses(request: RecordedRequest, sent_texts: Sequence[str], budget: int) -> Iterator[tuple[str, float]]:
    """Yield the name and the value of each measure that applies to a request that was sent as `sent_texts`."""
    sent_text = "\n".join(sent_texts)
    roles = [message["role"] for message in request.messages]
    task, *later_texts = (text for role, text in zip(roles, request.texts, strict=True) if role == "user")
    yield "Over budget", count_tokens(sent_texts) > budget
    yield "Task kept", task in sent_text
    typed_texts = [text for text in later_texts if len(text) in TYPED_MESSAGE_CHARS and not text.startswith(("<", "["))]
    # Without native tools, the later user messages are the tools' output.
    if typed_texts and "tool" in roles:
        yield "User's messages kept", fmean(text in sent_text for text in typed_texts)
    if actions := _list_actions(request.messages):
        yield "Actions kept", _compute_action_coverage(actions, sent_text)
    if names := request.list_used_names():
        yield "Lacks a name", not all(name in sent_text for name in names)
    yield "Lacks a line", bool(request.list_missing_lines(sent_text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _list_actions(messages: Sequence[ChatMessage]) -> set[tuple[str, str]]:
    calls = [call for message in messages for call in parse_calls(message)][-MAX_SCORED_CALLS:]
    return {(call.tool_name, argument) for call in calls if (argument := call.main_argument)}


def _compute_action_coverage(actions: set[tuple[str, str]], sent_text: str) -> float:
    lines = [" ".join(line.split())[:ACTION_LINE_CHARS] for line in sent_text.split("\n")]
    text_by_tool = {
        tool_name: "\n".join(line for line in lines if tool_name in line[:TOOL_NAME_CHARS])
        for tool_name in {tool_name for tool_name, _ in actions}
    }
    return fmean(argument in text_by_tool[tool_name] for tool_name, argument in actions)
