"""Messages as tracing tools write them, turned into Chat Completions messages.

A trace holds whatever its framework passed around: any provider's messages, LangChain's, or a convention's own parts.
They name the same few things differently, so this module goes by field names and not by framework.
"""

from collections.abc import Iterator
from typing import Any

from ragcore.formats.base import dig
from ragcore.formats.blocks import as_text
from ragcore.messages import Json
from ragcore.traffic.logs.entries import decoded, first

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot", "toolcall"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolresult", "toolresponse"), "tool"),
}
# A part's type, or the one field that holds it, in lower case and without punctuation.
_CALLS = ("toolcall", "tooluse", "functioncall", "function", "customtoolcall")
_RESULTS = ("toolcallresponse", "toolresult", "functionresponse", "functioncalloutput", "customtoolcalloutput")
_THOUGHTS = ("reasoning", "thinking", "redactedthinking", "reasoningcontent")
_MEDIA = ("image", "imageurl", "inputimage", "blob", "uri", "file", "inputfile", "inlinedata", "audio", "inputaudio")
_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_INSTRUCTIONS = ("system", "instructions", "system_instruction", "systemInstruction")


def request(value: Any, *, instructions: Any = None, tools: Any = None) -> Json:
    """Return the `messages` and `tools` of an input: a request's body, a list of messages, one message or a text."""
    value = decoded(value)
    if (listed := first(value, "messages", "contents", "input", "prompt")) is not None:
        settings = (first(value, "config") or {}) | value
        instructions, tools = instructions or first(settings, *_INSTRUCTIONS), tools or settings.get("tools")
        value = decoded(listed)
    entries = list(_flat(value))
    # Langfuse's LangChain handler lists each tool's definition as a message.
    defined = [entry for entry in entries if dig(entry, "role") == "tool" and _is_definition(entry.get("content"))]
    messages = _paired([message for entry in entries if entry not in defined for message in convert(entry)])
    if instructions and dig(messages, 0, "role") != "system":
        messages.insert(0, {"role": "system", "content": _words(decoded(instructions))})
    tools = [_tool(tool) for tool in _definitions(tools or [entry["content"] for entry in defined])]
    return {"messages": messages} | ({"tools": tools} if tools else {})


def reply(value: Any) -> Json | None:
    """Return the assistant's message in an output: any provider's response, a list of messages or parts, or a text."""
    if isinstance(found := decoded(value), dict):
        paths = (("choices", 0), ("candidates", 0), ("generations", 0), ("output",), ("messages",), ("completion",))
        found = next(filter(None, (dig(found, *path) for path in paths)), found)
    said = [message for entry in _flat(found) for message in convert(entry, "assistant")]
    return next((message for message in reversed(_paired(said)) if message["role"] == "assistant"), None)


def convert(entry: Any, role: str = "user") -> Iterator[Json]:
    """Yield the messages that one entry stands for. Each tool result is a message of its own."""
    fields = _unwrapped(entry)
    role = _ROLES.get(named, "user") if (named := _plain(first(fields, "role"))) else _role_by_type(fields, role)
    content = first(fields, "parts", "contents", "content", "blocks", "text")
    extra = fields.get("additional_kwargs") or {}
    listed = decoded(fields.get("tool_calls") or extra.get("tool_calls") or first(fields, "toolCalls")) or []
    legacy = [fields["function_call"]] if "role" in fields and fields.get("function_call") else []
    calls, results, parts, thoughts = [_call(call) for call in (*_flat(listed), *legacy)], [], [], []
    is_part = "role" not in fields and (_kind(fields)[0] in (*_CALLS, *_RESULTS, *_THOUGHTS) or not (content or calls))
    for part in [fields] if is_part else _parts(content):
        kind, inner = _kind(part)
        if kind in _CALLS:
            calls.append(_call(inner))
        elif kind in _RESULTS:
            results.append(_result(inner, first(inner, "response", "result", "output", "content")))
        elif kind in _THOUGHTS or dig(part, "thought"):
            thoughts.append(_words(first(inner, "thinking", "text", "content", "summary") or ""))
        else:
            parts.append(_media(inner) if kind in _MEDIA else _words(part))
    yield from results
    if calls:
        yield _message("assistant", parts, thoughts) | {"tool_calls": calls}
    elif role == "tool" and not results:
        yield _result(extra | fields, None) | {"content": _content(parts)}
    elif any(parts) or thoughts:
        yield _message("assistant" if thoughts else "user" if role == "tool" else role, parts, thoughts)


def _unwrapped(entry: Any) -> Json:
    """Take a message out of a choice, a candidate or LangChain's serialised form."""
    if not isinstance(entry, dict):
        return {"content": entry}
    if isinstance(entry.get("kwargs"), dict):
        return {"type": str(dig(entry, "id", -1)).removesuffix("Chunk").removesuffix("Message"), **entry["kwargs"]}
    if "role" not in entry:
        if isinstance(inner := decoded(first(entry, "message", "data")), dict):
            return _unwrapped(inner)
        if dig(entry, "content", "parts"):
            return dict(entry["content"])
    return entry


def _role_by_type(fields: Json, otherwise: str) -> str:
    kind = _plain(fields.get("type"))
    return "user" if kind == "human" else _ROLES.get(kind, otherwise)


def _parts(content: Any) -> list[Any]:
    """Return a content's parts. A string that holds a list of typed parts was encoded on its way to the trace."""
    inner = decoded(content)
    known = ("text", "inputtext", "outputtext", *_CALLS, *_RESULTS, *_THOUGHTS, *_MEDIA)
    if isinstance(inner, list) and inner and all(isinstance(one, dict) and _kind(one)[0] in known for one in inner):
        return inner
    is_list = isinstance(content, list) and all(isinstance(one, str) or _kind(one)[0] for one in content)
    return content if is_list else [] if content is None else [content]


def _kind(part: Any) -> tuple[str, Any]:
    """Return what a part is, and the fields that describe it."""
    if not isinstance(part, dict):
        return "text", part
    if kind := _plain(first(part, "type", "block_type")):
        is_data = kind in _CALLS and not (first(part, "name", "toolName") or dig(part, "function", "name"))
        return "" if is_data else kind, part
    for name, inner in part.items():
        if isinstance(inner, dict) and _plain(name) in (*_CALLS, *_RESULTS, *_THOUGHTS, *_MEDIA):
            return _plain(name), {"id": part.get("id")} | inner
    return "text" if "text" in part else "", part


def _call(fields: Json) -> Json:
    inner = fields | (fields.get("function") or {})
    arguments = as_text(first(inner, "arguments", "args", "input") or {})
    function = {"name": str(first(inner, "name", "toolName") or ""), "arguments": arguments}
    return {"id": str(first(fields, *_IDS) or ""), "type": "function", "function": function}


def _result(fields: Json, content: Any) -> Json:
    words = _content([_media(part) if _kind(part)[0] in _MEDIA else _words(part) for part in _parts(content)])
    return {"role": "tool", "tool_call_id": str(first(fields, *_IDS) or ""), "content": words}


def _media(fields: Json) -> Json | str:
    """Return a picture by its address or data. Other media stand as a word, since the bill shows their size."""
    source = first(fields, "image", "image_url", "source") or fields
    url = source if isinstance(source, str) else first(source, "url", "uri", "image.url")
    media_type = str(first(source, "mime_type", "mimeType", "media_type"))
    if not url and media_type.startswith("image/") and (data := first(source, "data", "content")):
        url = f"data:{media_type};base64,{data}"
    return {"type": "image_url", "image_url": {"url": url}} if isinstance(url, str) else "[media]"


def _words(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_words, value))
    kind = _kind(value)[0]
    said = first(value, "text", "content") if "text" in kind else first(value, "parts")
    return as_text(value) if said is None else _words(said)


def _message(role: str, parts: list[Any], thoughts: list[str]) -> Json:
    thinking = {"reasoning_content": "\n".join(thoughts)} if any(thoughts) else {}
    return {"role": role, "content": _content(parts)} | thinking


def _content(parts: list[Any]) -> Any:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(filter(None, parts))
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _paired(messages: list[Json]) -> list[Json]:
    """Join the pieces of each reply, and give each result the id of its call. One with no call is a user's text."""
    paired: list[Json] = []
    waiting: list[str] = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["id"] = call["id"] or f"call_{call['function']['name']}_{len(waiting)}"
            waiting.append(call["id"])
        if message["role"] == "tool" and waiting:
            id = message["tool_call_id"]
            paired.append(message | {"tool_call_id": waiting.pop(waiting.index(id) if id in waiting else 0)})
        elif message["role"] == "tool":
            paired.append({"role": "user", "content": message["content"]})
        elif message["role"] == "assistant" == dig(paired, -1, "role"):
            calls = [*paired[-1].get("tool_calls", ()), *message.get("tool_calls", ())]
            content = _content([*_parts(paired[-1]["content"]), *_parts(message["content"])])
            paired[-1] |= message | {"content": content} | ({"tool_calls": calls} if calls else {})
        else:
            paired.append(message)
            waiting = waiting if message["role"] == "assistant" else []
    return paired


def _is_definition(value: Any) -> bool:
    inner = first(value, "function") or value
    return bool(first(inner, "name")) and first(inner, "parameters", "input_schema") is not None


def _definitions(tools: Any) -> Iterator[Json]:
    for tool in _flat(decoded(tools)):
        if isinstance(tool := decoded(tool), dict):
            yield from first(tool, "function_declarations", "functionDeclarations") or [tool]


def _tool(definition: Json) -> Json:
    fields = definition.get("function") or definition
    schema = decoded(first(fields, "parameters", "input_schema", "inputSchema", "parameters_json_schema"))
    function = {"name": first(fields, "name", "type"), "description": fields.get("description"), "parameters": schema}
    return {"type": "function", "function": {name: value for name, value in function.items() if value}}


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for inner in value:
            yield from _flat(inner)
    elif value not in (None, "", {}):
        yield value


def _plain(name: Any) -> str:
    """Return "toolcall" for `tool_call`, `tool-call` and `MessageRole.TOOL_CALL` alike."""
    return "".join(filter(str.isalpha, name.rpartition(".")[2].lower())) if isinstance(name, str) else ""
