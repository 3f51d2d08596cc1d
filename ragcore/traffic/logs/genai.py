"""Spans in OpenTelemetry's GenAI convention.

Its messages have stood in three places: in `gen_ai.input.messages`, before that in one event each, and at first in
numbered attributes, which OpenLLMetry still writes. Google's ADK and Vercel's AI SDK add attributes of their own.
"""

from collections.abc import Sequence
from typing import Any

from ragcore.messages import Json
from ragcore.traffic.logs import messages
from ragcore.traffic.logs.attributes import at, count, items, usage
from ragcore.traffic.logs.calls import Call
from ragcore.traffic.logs.entries import amount, decoded, first

_INPUTS = ("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response")
_CACHED = ("cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached", "details.cache_read_tokens")
_WRITTEN = (
    *("cache_write.input_tokens", "cache_write_input_tokens", "details.cache_write_tokens"),
    *("cache_creation.input_tokens", "cache_creation_input_tokens"),
)


def read(attributes: Json, events: Sequence[Json]) -> Call:
    """Read what a span says of a call. Each event is its fields, with its name as `event.name`."""
    # Pydantic AI once kept its events in an attribute.
    events = [*events, *(listed if isinstance(listed := decoded(attributes.get("events")), list) else ())]
    for event in events:
        attributes = {name: value for name, value in event.items() if name.startswith("gen_ai.")} | attributes
    sent = [
        {"role": name.split(".")[1]} | event
        for event in events
        if (name := str(event.get("event.name"))).startswith("gen_ai.") and name.endswith(".message")
    ]
    choices = [event for event in events if event.get("event.name") == "gen_ai.choice"]
    chosen = [choice.get("message", choice) for choice in choices[:1]]
    vercel = {"content": at(attributes, "ai.response.text"), "tool_calls": at(attributes, "ai.response.toolCalls")}
    billed = at(attributes, "gen_ai.usage") or {}
    return Call(
        model=str(at(attributes, "gen_ai.response.model", "gen_ai.request.model") or ""),
        request=messages.request(
            at(attributes, *_INPUTS) or sent or _numbered(attributes, "gen_ai.prompt"),
            instructions=at(attributes, "gen_ai.system_instructions"),
            tools=at(attributes, "gen_ai.tool.definitions", "llm.request.functions", "ai.prompt.tools"),
        ),
        reply=messages.reply(
            _first_choice(at(attributes, *_OUTPUTS))
            or chosen
            or _numbered(attributes, "gen_ai.completion")
            or {"role": "assistant"} | vercel
        ),
        usage=usage(
            count(billed, "input_tokens", "prompt_tokens"),
            count(billed, *_CACHED) or count(attributes, "ai.usage.cachedInputTokens"),
            count(billed, *_WRITTEN),
            count(billed, "output_tokens", "completion_tokens"),
        ),
        cost=amount(first(billed, "cost")),
        response_id=str(at(attributes, "gen_ai.response.id") or ""),
    )


def _first_choice(output: Any) -> Any:
    """Each output message is a choice of its own, though some tools give a message to each part of one reply."""
    output = decoded(output)
    are_choices = isinstance(output, list) and all(first(one, "finish_reason") == "stop" for one in output)
    return output[:1] if are_choices else output


def _numbered(attributes: Json, path: str) -> Any:
    found = at(attributes, path)
    if not (isinstance(found, list) and all(isinstance(one, dict) for one in found)):
        return found
    return [one | {"tool_calls": [_named(call) for call in items(one, "tool_calls")]} for one in found]


def _named(call: Json) -> Json:
    return {field: at(call, field, f"function.{field}") for field in ("id", "name", "arguments")}
