"""Spans in the OpenInference convention, which Phoenix and its instrumentors write."""

from typing import Any

from ragcore.messages import Json
from ragcore.traffic.logs import messages
from ragcore.traffic.logs.attributes import at, count, items, usage
from ragcore.traffic.logs.calls import Call
from ragcore.traffic.logs.entries import amount, decoded, first


def read(attributes: Json) -> Call:
    """Read what a span's attributes say of a call."""
    settings = decoded(at(attributes, "llm.invocation_parameters"))
    sent, received = (
        [_message(entry) for entry in items(attributes, f"llm.{side}_messages")] for side in ("input", "output")
    )
    prompts = [at(entry, "prompt.text") or entry for entry in items(attributes, "llm.prompts")]
    tools = [at(entry, "tool.json_schema") for entry in items(attributes, "llm.tools")] or first(settings, "tools")
    return Call(
        model=str(at(attributes, "llm.model_name", "llm.response.model_name") or first(settings, "model") or ""),
        request=messages.request(sent or prompts, tools=tools),
        reply=messages.reply(received or [at(entry, "completion.text") for entry in items(attributes, "llm.choices")]),
        usage=usage(
            count(attributes, "llm.token_count.prompt"),
            count(attributes, "llm.token_count.prompt_details.cache_read"),
            count(attributes, "llm.token_count.prompt_details.cache_write"),
            count(attributes, "llm.token_count.completion"),
        ),
        cost=amount(at(attributes, "llm.cost.total")),
        output_cost=amount(at(attributes, "llm.cost.completion")),
    )


def _message(entry: Any) -> Json:
    calls = [
        {field: at(call, f"tool_call.function.{field}", f"tool_call.{field}") for field in ("id", "name", "arguments")}
        for call in items(entry, "message.tool_calls")
    ]
    if name := at(entry, "message.function_call_name"):
        calls.append({"name": name, "arguments": at(entry, "message.function_call_arguments_json")})
    parts = [
        {"type": at(part, "message_content.type") or "text", "text": at(part, "message_content.text") or ""}
        | {"url": at(part, "message_content.image.image.url", "message_content.image.url")}
        for part in items(entry, "message.contents")
        # Some instrumentors repeat each call among the parts.
        if at(part, "message_content.type") != "tool_use"
    ]
    return {
        "role": at(entry, "message.role"),
        "content": parts or at(entry, "message.content"),
        "tool_calls": calls,
        "tool_call_id": at(entry, "message.tool_call_id"),
    }
