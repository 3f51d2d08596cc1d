"""An untrimmed conversation as plain text, with one entry for each message. `read_history` reads and searches it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, assert_never

from ragcore import formats
from ragcore.budget.grouping import Step, group_messages
from ragcore.budget.history.actions import describe_actions, get_written_command
from ragcore.budget.policy import Policy
from ragcore.budget.request import Request
from ragcore.budget.tokens import TokenCounter
from ragcore.errors import InvalidInputError
from ragcore.fitting.history_tool import TOOL_NAME
from ragcore.fitting.library import read_messages
from ragcore.formats import blocks, langchain
from ragcore.formats.base import dig
from ragcore.messages import Media, Message, Other, Part, Reasoning, Text, ToolCall, ToolResult

# Grouping needs a counter, but no size is used here.
_CHARACTER_COUNTER = TokenCounter("characters", len)


@dataclass(kw_only=True, eq=False)
class TranscriptEntry:
    """The text of one message."""

    index: int
    role: str
    text: str
    # The text after this offset is calls to `read_history` and their results, which repeat other messages.
    searchable_chars: int
    # For a message with one result: the index of the message that made the call, and the call in a few words.
    call_index: int | None = None
    call_description: str = ""
    # The messages that hold the results of this message's calls.
    result_indexes: list[int] = field(default_factory=list)
    is_latest_question: bool = False


@dataclass(frozen=True, kw_only=True)
class _CallSite:
    message_index: int
    description: str
    is_history_read: bool


def build_transcript(messages: Sequence[Any]) -> list[TranscriptEntry]:
    """Return an entry for each message. Calls are paired with results as they are in the action log.

    Raises:
        InvalidInputError: A message cannot be read, or a tool result has no call.
    """
    request = _read_request(messages)
    entries: list[TranscriptEntry] = []
    steps = group_messages(request, _CHARACTER_COUNTER, Policy()).steps
    for step in steps:
        call_sites = _map_call_sites(step)
        for index in range(step.start, step.end):
            message = request.messages[index]
            entries.append(_create_entry(index, message, call_sites))
            if message.role == "user" and index and _is_written_call(request.messages[index - 1], step):
                _link_written_call(entries[index - 1], entries[index], step)
            sites = (_find_call_site(result, call_sites) for result in message.tool_results)
            for call_index in {site.message_index for site in sites if site}:
                entries[call_index].result_indexes.append(index)
    _exclude_written_reads(entries, request.messages)
    if question := next((step for step in reversed(steps) if step.kind == "question"), None):
        entries[question.start].is_latest_question = True
    return entries


def _read_request(messages: Sequence[Any]) -> Request:
    """Read a list of messages in whichever format it has. Gemini's and Responses' have fields of their own."""
    dicts = [blocks.plain(message) for message in messages if not langchain.is_message(message)]
    if any(dig(fields, "parts") for fields in dicts):
        return formats.read({"contents": messages}, formats.gemini)
    if any(dig(fields, "type") and not dig(fields, "role") and not dig(fields, "content") for fields in dicts):
        return formats.read({"input": messages}, formats.responses)
    try:
        return Request(messages=read_messages(messages))
    except InvalidInputError as chat_error:
        try:
            return formats.read({"messages": messages}, formats.anthropic)
        except InvalidInputError:
            raise InvalidInputError(f"messages cannot be read. {chat_error}") from chat_error


def _map_call_sites(step: Step) -> dict[str, _CallSite]:
    """Return the native calls of `step` by id, and by name for the formats that have no ids."""
    calls = [call for message in step.messages for call in message.tool_calls]
    call_sites: dict[str, _CallSite] = {}
    for call, action in zip(calls, describe_actions(step) if calls else (), strict=True):
        # Without ids, parallel calls of one tool cannot be told apart.
        is_ambiguous = not call.id and call.name in call_sites
        call_sites[call.id or call.name] = call_sites[call.name] = _CallSite(
            message_index=action.message_index,
            description=call.name if is_ambiguous else _strip_outcome(action.brief),
            is_history_read=_is_history_tool(call.name),
        )
    return call_sites


def _find_call_site(result: ToolResult, call_sites: Mapping[str, _CallSite]) -> _CallSite | None:
    return call_sites.get(result.call_id) or call_sites.get(result.name)


def _strip_outcome(log_line: str) -> str:
    return log_line.partition(" → ")[0]


def _is_history_tool(name: str) -> bool:
    """A client may put a server's name in front of its tools' names."""
    return name.endswith(TOOL_NAME)


def _is_written_call(previous: Message, step: Step) -> bool:
    """Return whether a user message of `step` is the output of a command that `previous` wrote as text."""
    if previous.role != "assistant" or previous.tool_calls:
        return False
    return step.kind == "exchange" or previous.content.rstrip().endswith("```")


def _link_written_call(call_entry: TranscriptEntry, output_entry: TranscriptEntry, step: Step) -> None:
    call_entry.result_indexes.append(output_entry.index)
    if step.kind == "exchange" and step.start == call_entry.index:
        output_entry.call_index = call_entry.index
        output_entry.call_description = _strip_outcome(describe_actions(step)[0].brief)


def _exclude_written_reads(entries: Sequence[TranscriptEntry], messages: Sequence[Message]) -> None:
    """Exclude from searches each `read_history` command of an agent without native tools, and its output."""
    for entry, message in zip(entries, messages, strict=True):
        if (
            message.role == "assistant"
            and not message.tool_calls
            and get_written_command(message).startswith(TOOL_NAME)
        ):
            entry.searchable_chars = 0
            for index in entry.result_indexes:
                entries[index].searchable_chars = 0


def _create_entry(index: int, message: Message, call_sites: Mapping[str, _CallSite]) -> TranscriptEntry:
    results = message.tool_results
    original_texts: list[str] = []
    repeated_texts: list[str] = []
    # Thinking goes last, so that it does not displace the call when the entry is truncated.
    for part in sorted(message.parts, key=lambda part: isinstance(part, Reasoning)):
        text = _render_part(part)
        is_history_read = isinstance(part, ToolCall) and _is_history_tool(part.name)
        if isinstance(part, ToolResult) and (site := _find_call_site(part, call_sites)):
            is_history_read = site.is_history_read
            if len(results) > 1:
                text = f"(result of {site.description})\n{text}"
        if text:
            (repeated_texts if is_history_read else original_texts).append(text)
    only_site = _find_call_site(results[0], call_sites) if len(results) == 1 else None
    return TranscriptEntry(
        index=index,
        role=message.role,
        text="\n".join(original_texts + repeated_texts),
        searchable_chars=len("\n".join(original_texts)),
        call_index=only_site.message_index if only_site else None,
        call_description=only_site.description if only_site else "",
    )


def _render_part(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case ToolCall():
            return f"(call) {part.name}{_render_arguments(part.arguments)}"
        case ToolResult():
            texts = ["(error)" if part.is_error else "", *map(_render_part, part.parts)]
            return "\n".join(filter(None, texts))
        case Reasoning():
            return f"(thinking) {part.thought}" if part.thought else ""
        case Media():
            return "(attachment, which cannot be shown as text)"
        case Other():
            # Without an original, it stands for the fields beside a message's content, such as its name.
            return part.readable if part.original else ""
        case _:
            assert_never(part)


def _render_arguments(arguments: str) -> str:
    """Return JSON as it is unless it has escapes. Then decode each value, so that code can be quoted exactly."""
    if "\\" not in arguments:
        return f" {arguments}"
    try:
        # Numbers keep their spelling.
        parameters = json.loads(arguments, parse_int=str, parse_float=str)
        return "".join(_iter_parameter_lines(parameters, ""))
    except ValueError, RecursionError:
        return f" {arguments}"


def _iter_parameter_lines(value: Any, path: str) -> Iterator[str]:
    if value and isinstance(value, dict):
        for name, child in value.items():
            yield from _iter_parameter_lines(child, f"{path}.{name}" if path else name)
    elif value and isinstance(value, list):
        for index, child in enumerate(value):
            yield from _iter_parameter_lines(child, f"{path}[{index}]")
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        separator = "\n" if "\n" in text else " "
        yield f"\n{path}:{separator}{text}"
