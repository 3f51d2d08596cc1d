"""Functions that the migrations call, for changes inside stored JSON. Like them, a released one is never edited."""

import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import Any

from ragcore.store.redaction import redact_credentials

_TOOL_FIELDS = {
    "type",
    "name",
    "description",
    "strict",
    "server_label",
    "parameters",
    "input_schema",
    "function",
    "custom",
}


def register(connection: sqlite3.Connection) -> None:
    """Make the functions known to a connection that is about to migrate."""
    connection.create_function("with_typed_parts", 1, _rewriting(lambda text: json.loads(text, object_hook=_typed)))
    connection.create_function("without_credentials", 1, _rewriting(lambda text: _safe_tools(json.loads(text))))
    connection.create_function("redact_credentials", 1, _rewriting(lambda text: redact_credentials(json.loads(text))))
    connection.create_function("redact_imported_cases", 1, _redact_imported_cases)
    connection.create_function("link_cases", 2, _link_cases)
    connection.create_function("link_run_cases", 2, _link_run_cases)
    connection.create_function("with_nested_usage", 1, _rewriting(lambda text: _nest_usage(json.loads(text))))


def _rewriting(read: Callable[[str | bytes], Any]) -> Callable[[str | bytes | None], str | bytes | None]:
    """Return a function that rewrites JSON, which is compressed where it is a blob."""

    def rewrite(stored: str | bytes | None) -> str | bytes | None:
        if isinstance(stored, bytes):
            return zlib.compress(json.dumps(read(zlib.decompress(stored))).encode())
        return stored and json.dumps(read(stored), ensure_ascii=False)

    return rewrite


def _typed(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn a message that was a string with some fields beside it into a role and parts."""
    if not {"role", "content", "tool_calls"} <= fields.keys():
        return fields
    text, calls = {"text": fields["content"]}, fields["tool_calls"]
    if fields["role"] == "tool":
        result = {"call_id": fields["tool_call_id"] or "", "name": fields["name"] or "", "parts": [text]}
        return {"role": "tool", "parts": [result]}
    parts = [text] * bool(fields["content"] or not calls) + calls
    if fields.get("replay"):
        thinking = {"thought": "", "replayed_tokens": fields.get("thinking_tokens", 0), "original": _replay(fields)}
        parts.insert(0, thinking)
    return {"role": fields["role"], "parts": parts}


def _replay(fields: dict[str, Any]) -> str:
    """Gemini's own turn was kept whole; of another server's, only the thinking and each call's signature."""
    old = json.loads(fields["replay"])
    if "parts" in old:
        return json.dumps({"server": "gemini", "response": {"candidates": [{"content": old}]}})
    ((server, kept),) = old.items()
    signed = kept.get("extra_content") or {}
    calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
        | ({"extra_content": signed[call["id"]]} if call["id"] in signed else {})
        for call in fields["tool_calls"]
    ]
    thinking = {name: kept[name] for name in ("reasoning_content",) if kept.get(name) is not None}
    message = {"role": "assistant", "content": fields["content"], "tool_calls": calls} | thinking
    return json.dumps({"server": server, "response": {"choices": [{"message": message}]}})


def _safe_tools(record: dict[str, Any]) -> dict[str, Any]:
    """Keep only what defines each tool of a logged request. A hosted one came with the means to sign in to it."""
    if not isinstance(tools := record.get("tools"), list):
        return record
    defined = (tool for tool in tools if isinstance(tool, dict))
    return record | {"tools": [{name: tool[name] for name in tool if name in _TOOL_FIELDS} for tool in defined]}


def _link_cases(lines: str, turns: str) -> str:
    """Add `chat_turn` to a collection's cases, which are JSON lines."""
    cases = _add_chat_turns([json.loads(line) for line in lines.split("\n") if line], turns)
    return "".join(f"{json.dumps(case, ensure_ascii=False)}\n" for case in cases)


def _link_run_cases(setup: str, turns: str) -> str:
    """Add `chat_turn` to the cases in a run's setup."""
    fields = json.loads(setup)
    return json.dumps(fields | {"cases": _add_chat_turns(fields["cases"], turns)})


def _add_chat_turns(cases: list[dict[str, Any]], turns: str) -> list[dict[str, Any]]:
    """Link each case from a chat to a turn that asked its question after as many turns as its history has."""
    chat_cases = [case for case in cases if "chat" in (case.get("came_from"), case.get("kind"))]
    turn_ids = {(question, position): id for question, position, id in json.loads(turns)} if chat_cases else {}
    for case in chat_cases:
        if turn_id := turn_ids.get((case["question"], len(case.get("history", ())) // 2)):
            case["chat_turn"] = turn_id
    return cases


def _redact_imported_cases(json_lines: str) -> str:
    """Redact the eval cases that came from a traffic log. A line with no credential in such a case is unchanged."""

    def redact_case(fields: dict[str, Any]) -> Any:
        return redact_credentials(fields) if fields.get("came_from") == "traffic" else fields

    def redact_line(line: str) -> str:
        if '"traffic"' not in line:
            return line
        redacted = json.loads(line, object_hook=redact_case)
        return line if redacted == json.loads(line) else json.dumps(redacted)

    return "\n".join(map(redact_line, json_lines.split("\n")))


def _nest_usage(turn: dict[str, Any]) -> dict[str, Any]:
    """Move the token counts of each call's reply under `usage`, where the output count includes thinking."""
    for call in turn.get("calls", ()):
        reply = call.get("reply")
        if not reply:
            continue
        thinking_tokens = reply.pop("thinking_tokens", 0)
        usage = {
            "input_tokens": reply.pop("prompt_tokens", None) or 0,
            "cache_read_tokens": reply.pop("cached_tokens", 0),
            "output_tokens": (reply.pop("output_tokens", None) or 0) + thinking_tokens,
            "thinking_tokens": thinking_tokens,
        }
        reply["usage"] = usage if any(usage.values()) else None
        reply["model"] = reply.pop("model_version", "")
        reply["finish_reason"] = "length" if reply.pop("cut_off", False) else "stop"
    return turn
