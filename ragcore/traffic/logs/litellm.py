"""LiteLLM's standard logging payloads, and the rows of its proxy's spend logs."""

from functools import partial

from ragcore.errors import InvalidInputError
from ragcore.formats import chat
from ragcore.formats.base import Usage, count_at, dig
from ragcore.messages import Json
from ragcore.traffic.logs import messages
from ragcore.traffic.logs.entries import Source, amount, completion, decoded, each, first, notes, seconds

_CHAT_CALLS = ("completion", "responses", "messages", "generate_content", "pass_through")


def _record(row: Json) -> Json:
    kind = str(row["call_type"])
    if kind and not any(word in kind for word in _CHAT_CALLS):
        raise InvalidInputError(f"It is a call of the kind {kind[:40]}, which has no conversation.")
    if str(row.get("cache_hit")).lower() == "true":
        raise InvalidInputError("LiteLLM answered it from its own cache, so no provider billed it.")
    body, response = decoded(row.get("proxy_server_request")), decoded(row.get("response"))
    settings = decoded(row.get("model_parameters")) or body
    given = decoded(row.get("messages")) or first(body, "messages", "input", "contents")
    request = messages.request(
        None if "redacted-by-litellm" in str(given)[:200] else given,
        instructions=first(settings, "system", "instructions"),
        tools=first(settings, "tools", "functions"),
    )
    reply = messages.reply(response) if request["messages"] else None
    about = notes(
        format="chat",
        time=seconds(row.get("startTime")),
        cost=amount(first(row, "response_cost", "spend")) or None,
        output_cost=amount(dig(row, "cost_breakdown", "output_cost")),
        session=first(row, "session_id", "trace_id"),
        failed=row.get("status") == "failure" or None,
    )
    return {"model": row.get("model") or "", **request, "response": completion(reply, _usage(row, response)), **about}


def _usage(row: Json, response: object) -> Usage | None:
    """LiteLLM restates every provider's usage in OpenAI's form, with cached tokens as a part of the input."""
    stated = dig(decoded(row.get("metadata")), "usage_object") or dig(response, "usage")
    usage = chat.read_usage(stated) or Usage()
    input, output = (
        count_at(row, "prompt_tokens") or usage.input_tokens,
        count_at(row, "completion_tokens") or usage.output_tokens,
    )
    cached = usage.cache_read_tokens or count_at(stated, "cache_read_input_tokens")
    cached = cached or count_at(stated, "input_tokens_details", "cached_tokens")
    return (
        Usage(
            input_tokens=input,
            cache_read_tokens=cached,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=output,
        )
        if input or output
        else None
    )


SOURCE = Source("LiteLLM logs", lambda value: "call_type" in value, partial(each, read=_record))
