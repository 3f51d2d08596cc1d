"""Chat through any server that implements OpenAI's Chat Completions or Responses API."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import openai

from ragcore.budget.request import Request
from ragcore.errors import ModelError, RagcoreError
from ragcore.formats import chat, responses
from ragcore.formats.base import Response, dig
from ragcore.messages import Json
from ragcore.models.chat import PLACEHOLDER_SIGNATURE
from ragcore.models.providers.conversion import generate_call_id, parse_response, restore_messages
from ragcore.models.providers.endpoint import Endpoint, get_openai_endpoint
from ragcore.models.providers.failures import convert_http_error, convert_transport_error
from ragcore.models.providers.profiles import ModelProfile, get_openai_profile
from ragcore.models.providers.remote import RemoteChatModel
from ragcore.models.providers.thinking import ThinkTagFilter, estimate_thinking_tokens, strip_think_block
from ragcore.network import is_loopback
from ragcore.settings import Settings

# The Responses API rejects a lower `max_output_tokens`.
_MIN_OUTPUT_TOKENS = 16
_MAX_LISTED_MODELS = 8
# Tokenizers differ too much to compare counts, but none produces fewer tokens than a text has words.
_MIN_TOKENS_PER_WORD = 0.9
_MIN_CHECKED_WORDS = 200


class OpenAIChat(RemoteChatModel):
    """A model on OpenAI, llama.cpp, Ollama, LM Studio, vLLM or another compatible server."""

    def __init__(self, settings: Settings) -> None:
        endpoint = get_openai_endpoint(settings)
        if endpoint.is_openai and not endpoint.model:
            raise ModelError("OpenAI needs a model name. Set RAGCORE_MODEL.")
        endpoint = replace(endpoint, model=endpoint.model or _fetch_only_model(endpoint))
        super().__init__(endpoint, get_openai_profile(endpoint.url, endpoint.model))

    def _send(self, request: Request, profile: ModelProfile) -> Iterator[str | Response]:
        if profile.api == "responses":
            response = yield from self._send_responses_request(request)
        else:
            response = yield from self._send_chat_request(request, profile)
        yield replace(response, notices=_detect_dropped_input(request, response))

    def _send_chat_request(self, request: Request, profile: ModelProfile) -> Generator[str, None, Response]:
        stream = chat.stream()
        think_filter = ThinkTagFilter()
        with (
            _use_client(self.endpoint) as client,
            client.chat.completions.create(**_build_chat_body(request, self.endpoint, profile), stream=True) as chunks,
        ):
            for chunk in chunks:
                event = chunk.to_dict(warnings=False)
                text = stream.add(event)
                delta = dig(event, "choices", 0, "delta") or {}
                if text or delta.get("reasoning_content") or delta.get("reasoning"):
                    yield think_filter.feed_chunk(text)
            body = stream.response()
            thinking_chars = _normalize_message(dig(body, "choices", 0, "message") or {})
            return estimate_thinking_tokens(parse_response(body, chat, self.endpoint.url), thinking_chars)

    def _send_responses_request(self, request: Request) -> Generator[str, None, Response]:
        stream = responses.stream()
        with (
            _use_client(self.endpoint) as client,
            client.responses.create(**_build_responses_body(request, self.endpoint), stream=True) as events,
        ):
            for event in events:
                text = stream.add(event.to_dict(warnings=False))
                if text or "reasoning" in event.type:
                    yield text
            return parse_response(stream.response(), responses, self.endpoint.url)


def list_models(endpoint: Endpoint) -> list[str]:
    """Return the model names that the server lists, or an empty list if it has no such route."""
    with _use_client(endpoint) as client:
        try:
            return sorted(str(model.id) for model in client.models.list().data or [])
        except openai.NotFoundError:
            return []


def _build_chat_body(request: Request, endpoint: Endpoint, profile: ModelProfile) -> Json:
    body: Json = {
        "model": endpoint.model,
        "messages": _build_chat_messages(request, endpoint, profile),
        profile.max_tokens_field: request.max_output_tokens,
    }
    if profile.supports_stream_usage:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if not profile.supports_tools_with_reasoning:
            body["reasoning_effort"] = "none"
    if request.response_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": _build_json_schema(request.response_schema)}
    return body


def _build_chat_messages(request: Request, endpoint: Endpoint, profile: ModelProfile) -> list[Json]:
    messages = chat.write_messages(list(restore_messages(request.messages, chat, endpoint.url)))
    for message in messages:
        if profile.requires_reasoning_content and message["role"] == "assistant":
            message.setdefault("reasoning_content", "")
        calls = message.get("tool_calls") or ()
        if profile.requires_thought_signature and calls and not any("extra_content" in call for call in calls):
            calls[0]["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
    return messages


def _build_responses_body(request: Request, endpoint: Endpoint) -> Json:
    body: Json = {
        "model": endpoint.model,
        "max_output_tokens": max(request.max_output_tokens, _MIN_OUTPUT_TOKENS),
        # The server stores nothing, so it returns its reasoning encrypted, to be sent back with a tool's result.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if request.tools:
        body["tools"] = [{"type": "function", "strict": False} | vars(tool) for tool in request.tools]
    if request.response_schema:
        body["text"] = {"format": {"type": "json_schema"} | _build_json_schema(request.response_schema)}
    return responses.write(body, list(restore_messages(request.messages, responses, endpoint.url)))


def _build_json_schema(schema: Json) -> Json:
    return {"name": "reply", "schema": _make_strict(schema), "strict": True}


def _make_strict(schema: Any) -> Any:
    """Return `schema` for strict mode: every property required, with no defaults and no additional properties."""
    if isinstance(schema, list):
        return [_make_strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict_schema: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            strict_schema[key] = {name: _make_strict(subschema) for name, subschema in value.items()}
        elif key != "default":
            strict_schema[key] = _make_strict(value)
    if "properties" in schema:
        strict_schema |= {"required": list(schema["properties"]), "additionalProperties": False}
    return strict_schema


def _normalize_message(message: Json) -> int:
    """Edit a streamed message in place so that it can be sent back, and return its thinking's length in characters."""
    content = message.get("content", "")
    message["content"] = strip_think_block(content)
    for call in message.get("tool_calls") or ():
        call["id"] = call["id"] or generate_call_id()
        call["function"]["arguments"] = call["function"]["arguments"] or "{}"
    # Other servers reject this field, and the one that sends it does not need it back.
    reasoning = message.pop("reasoning", "")
    think_block_chars = len(content.strip()) - len(message["content"].strip())
    return len(message.get("reasoning_content") or reasoning) + think_block_chars


def _detect_dropped_input(request: Request, response: Response) -> tuple[str, ...]:
    """Return a notice if the server read less than was sent, as Ollama silently does beyond its context window."""
    word_count = sum(len(message.content.split()) for message in request.messages)
    input_tokens = response.usage.input_tokens if response.usage else 0
    if word_count < _MIN_CHECKED_WORDS or not 0 < input_tokens < _MIN_TOKENS_PER_WORD * word_count:
        return ()
    return (
        f"The server counted only {input_tokens:,} tokens in a request of {word_count:,} words, so it probably "
        "dropped part of it. Lower the budget, or widen the model's window (OLLAMA_CONTEXT_LENGTH in Ollama).",
    )


def _fetch_only_model(endpoint: Endpoint) -> str:
    # Not cached, since a local server is often restarted with another model.
    names = list_models(endpoint)
    if len(names) == 1:
        return names[0]
    if not names:
        raise ModelError(
            f"No model is named, and {endpoint.url} lists none. "
            "Load a model or set RAGCORE_MODEL, and check RAGCORE_BASE_URL, which usually ends in /v1."
        )
    listed_names = endpoint.sanitize_text(", ".join(names[:_MAX_LISTED_MODELS]))
    raise ModelError(
        f"No model is named, and {endpoint.url} lists {listed_names}. Set RAGCORE_MODEL to the one to use."
    )


@contextmanager
def _use_client(endpoint: Endpoint) -> Iterator[openai.OpenAI]:
    """Yield the endpoint's client, converting any exception into a `ModelError` that does not contain the key."""
    try:
        yield _get_client(endpoint)
    except RagcoreError:
        raise
    except openai.APIStatusError as error:
        raise convert_http_error(endpoint, error.status_code, error.body, error.response.headers) from None
    except openai.APIConnectionError as error:
        raise convert_transport_error(endpoint, error) from None
    except openai.APIError as error:  # an error event inside a stream that began with 200
        status = int(error.code) if str(error.code).isdecimal() and error.code else 500
        raise convert_http_error(endpoint, status, error.body, {}) from None
    except Exception as error:  # the SDK propagates transport and JSON errors, and does not validate responses
        raise convert_transport_error(endpoint, error) from None


class _Client(openai.OpenAI):
    """Sends none of the headers that the SDK takes from the environment, where they may hold secrets."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "ragcore"}


@lru_cache(maxsize=16)
def _get_client(endpoint: Endpoint) -> openai.OpenAI:
    return _Client(
        # With no key, the SDK would read one from the environment. Keyless servers ignore this placeholder.
        api_key=endpoint.key or "none",
        base_url=endpoint.url,
        timeout=endpoint.timeout_seconds,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=not is_loopback(endpoint.url)),
    )
