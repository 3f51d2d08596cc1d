"""One line of text for each tool call: its tool, its main arguments and its outcome."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ragcore.budget.grouping import Step
from ragcore.messages import Message, ToolCall, ToolResult
from ragcore.text.caching import cache_by_hash
from ragcore.text.identifiers import extract_identifiers

# The length of an argument and of an outcome, in the brief and in the full form of a line.
_BRIEF_ARGUMENT_CHARS = 44
_FULL_ARGUMENT_CHARS = 100
_BRIEF_OUTCOME_CHARS = 20
_FULL_OUTCOME_CHARS = 60
_MAX_PATH_CHARS = 44
_MAX_ARGUMENTS = 4
_CACHED_TEXTS = 10_000

# The conventional names of the parameter that says what a call acts on.
_TARGET_PARAMETER = re.compile(r"command|cmd|path|file|pattern|url|query", re.IGNORECASE)
_FENCED_BLOCK = re.compile(r"```([\w-]*)\n(.*?)```", re.DOTALL)
_TAGGED_VALUE = re.compile(r"<([\w-]+)>([^<>]*)</\1>")
_REPEATED_SYMBOL = re.compile(r"([^\w\s])\1{3,}")
_LONG_PATH = re.compile(r"(?<!\S)\S{20,}/(?=[^\s/])")
_ERROR_WORD = re.compile(r"error|exception|fail|fatal|panic|denied", re.IGNORECASE)
# A failure is usually reported within this many lines of an output's end.
_ENDING_LINES = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """A tool call and its outcome, described at two lengths."""

    # The index of the message that made the call.
    message_index: int
    brief: str
    full: str


def describe_actions(step: Step) -> list[Action]:
    """Describe each call of an exchange. An agent without native tools writes its call as the text of its reply."""
    results = {result.call_id or result.name: result for message in step.messages for result in message.tool_results}
    actions = [
        _describe_call(index, call, results.get(call.id or call.name) or results.get(call.name))
        for index, message in enumerate(step.messages, step.start)
        for call in message.tool_calls
    ]
    if actions or step.messages[0].role != "assistant":
        return actions
    outcomes = _describe_output(step.messages[-1].content)
    commands = _list_written_commands(step.messages[0].content)
    return [_join_parts(step.start, "", _describe_command(command), outcomes) for command in commands]


def get_written_command(reply: Message) -> str:
    """Return the last command that an agent without native tools wrote in `reply`."""
    return _list_written_commands(reply.content)[-1]


@cache_by_hash(_CACHED_TEXTS)
def _list_written_commands(reply: str) -> tuple[str, ...]:
    """Return the fenced blocks of `reply` that are in the language of its last one, or else its last line."""
    blocks: list[tuple[str, str]] = _FENCED_BLOCK.findall(reply)
    if not blocks:
        return (reply.strip().rpartition("\n")[2].strip(),)
    command_language = blocks[-1][0]
    return tuple(code.strip() for language, code in blocks if language == command_language)


@cache_by_hash(_CACHED_TEXTS)
def _describe_command(command: str) -> tuple[str, str]:
    return _describe_values((command,))


def _describe_call(message_index: int, call: ToolCall, result: ToolResult | None) -> Action:
    brief, full = _describe_output(result.text) if result else ("no result", "no result")
    if result and result.is_error:
        brief, full = f"error: {brief}", f"error: {full}"
    return _join_parts(message_index, call.name, _describe_arguments(call.arguments), (brief, full))


def _join_parts(message_index: int, tool: str, arguments: tuple[str, str], outcomes: tuple[str, str]) -> Action:
    brief, full = (
        f"{tool} {argument}".strip() + f" → {outcome}" for argument, outcome in zip(arguments, outcomes, strict=True)
    )
    return Action(message_index=message_index, brief=brief, full=full)


@cache_by_hash(_CACHED_TEXTS)
def _describe_arguments(arguments: str) -> tuple[str, str]:
    """Choose the values that say what a call acts on. If no parameter is named so, any short values do."""
    try:
        parameters = json.loads(arguments)
    except ValueError, RecursionError:
        parameters = arguments
    values = dict(_iter_scalars(parameters if isinstance(parameters, dict) else {"": parameters}))
    targets = [value for name, value in values.items() if _TARGET_PARAMETER.search(name)]
    short_values = [value for value in values.values() if len(value) <= _FULL_ARGUMENT_CHARS and value not in targets]
    if targets:
        short_values = [value for value in short_values if extract_identifiers(value) == (value,)]
    return _describe_values(tuple(targets + short_values or values.values())[:_MAX_ARGUMENTS])


def _iter_scalars(parameters: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in parameters.items():
        if isinstance(value, list) and all(isinstance(element, str) for element in value):
            value = " ".join(value)
        if isinstance(value, str | int | float) and value != "":
            yield name, str(value)


def _describe_values(values: tuple[str, ...]) -> tuple[str, str]:
    brief = ", ".join(_shorten_value(value, _BRIEF_ARGUMENT_CHARS) for value in values)
    return brief, ", ".join(_shorten_value(value, _FULL_ARGUMENT_CHARS) for value in values)


def _shorten_value(value: str, max_chars: int) -> str:
    """Keep the start of a command's first line, or the last components of a path."""
    first_line, line_break, _ = value.strip().partition("\n")
    text = " ".join(first_line[: 10 * max_chars].split())
    if len(text) > _MAX_PATH_CHARS and "/" in text and " " not in text:
        directory, _, name = text.rpartition("/")
        parents = directory[len(text) - _MAX_PATH_CHARS :].partition("/")[2]
        return "/".join(filter(None, ("…", parents, name[:_FULL_ARGUMENT_CHARS])))
    return text[:max_chars] + "…" if len(text) > max_chars or line_break else text


@cache_by_hash(_CACHED_TEXTS)
def _describe_output(text: str) -> tuple[str, str]:
    """Quote the start of an output, and any failure that its last lines report."""
    lines = [line for line in text.splitlines() if line.strip()]
    line_count = len(lines)
    if not lines:
        return "empty", "empty"
    if lines[0].endswith(":"):  # a label, such as "Output:", says nothing without its next line
        lines[:2] = [" ".join(lines[:2])]
    first_line = _compact_line(lines[0])
    brief = _shorten_value(first_line, _BRIEF_OUTCOME_CHARS)
    full = _shorten_value(first_line, _FULL_OUTCOME_CHARS)
    if len(lines) == 1:
        return brief, full
    failure = next(filter(_ERROR_WORD.search, reversed(lines[1:][-_ENDING_LINES:])), None)
    if failure:
        full = f"{full.removesuffix('…')} … {_shorten_value(_compact_line(failure), _FULL_OUTCOME_CHARS)}"
    return f"{brief.removesuffix('…')}…", f"{full} ({line_count} lines)"


def _compact_line(line: str) -> str:
    """Remove tags, rules and long directories, which would fill the few characters that an outcome has."""
    line = _TAGGED_VALUE.sub(r"\1 \2", line[: 10 * _FULL_OUTCOME_CHARS])
    return _LONG_PATH.sub("…/", _REPEATED_SYMBOL.sub("", line)).strip() or line
