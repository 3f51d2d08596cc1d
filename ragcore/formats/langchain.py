"""LangChain's messages and tools. Whoever has one has imported its class; nobody else waits for that."""

import sys
from dataclasses import replace
from typing import Any

from ragcore.formats import blocks, chat
from ragcore.formats.base import Usage, count_at
from ragcore.messages import Json, Message, Other, Part, Text

_ROLES = {"human": "user", "ai": "assistant"}
# The content repeats a provider's calls, in blocks of these types with their arguments in these fields.
_REPEATED_CALLS = {"tool_use": "input", "tool_call": "args", "function_call": "arguments"}


def is_message(entry: Any) -> bool:
    """Return whether something is one of LangChain's messages."""
    module = sys.modules.get("langchain_core.messages")
    return type(entry) is not dict and module is not None and isinstance(entry, module.BaseMessage)


def read_message(entry: Any, model: str = "") -> Message:
    """Read one message."""
    # Pydantic takes several microseconds to report a missing attribute, which a long conversation would multiply.
    attributes = vars(entry)
    kind = entry.type.removesuffix("MessageChunk").lower()
    calls = [*attributes.get("tool_calls", ()), *attributes.get("invalid_tool_calls", ())]
    has_only_text = type(entry.content) is str and not (calls or entry.name or entry.additional_kwargs)
    if has_only_text and entry.content and kind in _ROLES:
        return Message("user" if kind == "human" else "assistant", (Text(entry.content),), original=entry)
    fields = dict(entry.additional_kwargs) | {
        "role": attributes.get("role", _ROLES.get(kind, kind)),
        "content": entry.content,
        "name": entry.name,
        "tool_call_id": attributes.get("tool_call_id"),
        "tool_calls": [{"id": c["id"], "function": {"name": c["name"] or "", "arguments": c["args"]}} for c in calls],
    }
    message = chat.read_message(fields, model)
    parts = (Other(readable="", original=part.original) if _is_repeat(part) else part for part in message.parts)
    return replace(message, parts=tuple(parts), original=entry)


def write_message(message: Message) -> Any:
    """Write a message: one that was read as a copy with its changes, and any other as a new one."""
    entry, result = message.original, next(iter(message.tool_results), None)
    if entry is not None and not message.edited:
        return entry
    content = blocks.write_content(result.parts if result else message.parts, mark=message.cache_mark) or ""
    arguments = {call.id: blocks.as_object(call.arguments, "input") for call in message.tool_calls}
    if entry is None:
        from langchain_core import messages

        if result:
            return messages.ToolMessage(content, tool_call_id=result.call_id, name=result.name or None)
        if message.role == "assistant":
            calls = [{"id": call.id, "name": call.name, "args": arguments[call.id]} for call in message.tool_calls]
            return messages.AIMessage(content, tool_calls=calls)
        return messages.SystemMessage(content) if message.role == "system" else messages.HumanMessage(content)
    # A provider's own copy of the calls would undo a cut, and signed thinking holds for an unchanged request only.
    changes: Json = {"content": content}
    changes["additional_kwargs"] = blocks.without(entry.additional_kwargs, ["tool_calls", "thinking_blocks"])
    if arguments:
        texts = {call.id: call.arguments for call in message.tool_calls}
        changes |= {
            "content": content if isinstance(content, str) else [_repeating(block, arguments) for block in content],
            "tool_calls": [call | {"args": arguments[str(call["id"])]} for call in entry.tool_calls],
            "invalid_tool_calls": [call | {"args": texts[str(call["id"])]} for call in entry.invalid_tool_calls],
        }
    return entry.model_copy(update=changes)


def read_tool(tool: Any) -> Other:
    """Read a schema as it is, and one of LangChain's tools or a plain function as LangChain would send it."""
    if callable(tool) or hasattr(tool, "args_schema"):
        from langchain_core.utils.function_calling import convert_to_openai_tool

        tool = convert_to_openai_tool(tool)
    return blocks.schema(dict(blocks.plain(tool).items()))


def _is_repeat(part: Part) -> bool:
    return isinstance(part, Other) and isinstance(part.original, dict) and part.original.get("type") in _REPEATED_CALLS


def _repeating(block: Json, arguments: dict[str, Json]) -> Json:
    field, id = _REPEATED_CALLS.get(block.get("type", "")), str(block.get("call_id") or block.get("id"))
    if not field or id not in arguments:
        return block
    value = blocks.as_text(arguments[id]) if field == "arguments" else arguments[id]
    return blocks.without(block, ["partial_json"]) | {field: value}


def read_usage(usage: Any) -> Usage | None:
    """Read a message's `usage_metadata`."""
    if not usage:
        return None
    return Usage(
        input_tokens=count_at(usage, "input_tokens"),
        cache_read_tokens=count_at(usage, "input_token_details", "cache_read"),
        cache_write_tokens=count_at(usage, "input_token_details", "cache_creation"),
        output_tokens=count_at(usage, "output_tokens"),
        thinking_tokens=count_at(usage, "output_token_details", "reasoning"),
    )
