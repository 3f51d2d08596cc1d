"""Chat through Google's Gemini API."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from google import genai
from google.genai import errors, types

from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError, RagcoreError
from ragcore.formats import gemini
from ragcore.formats.base import Response
from ragcore.messages import Message
from ragcore.models.chat import PLACEHOLDER_SIGNATURE
from ragcore.models.providers.conversion import parse_response, restore_messages
from ragcore.models.providers.endpoint import VERTEX_URL, Endpoint, get_gemini_endpoint
from ragcore.models.providers.failures import convert_http_error, convert_transport_error, create_content_filter_error
from ragcore.models.providers.profiles import ModelProfile, get_gemini_profile
from ragcore.models.providers.remote import RemoteChatModel
from ragcore.network import is_loopback
from ragcore.settings import Settings

_MODEL_NAME = re.compile(r"(\w+/)?[\w-]+(\.[\w-]+)*")


class GeminiChat(RemoteChatModel):
    """A Gemini model, called statelessly so that it sees only the budgeted request."""

    def __init__(self, settings: Settings, model: str) -> None:
        endpoint = get_gemini_endpoint(settings, model)
        if not _MODEL_NAME.fullmatch(endpoint.model):
            raise InvalidInputError(
                f"{endpoint.sanitize_text(model)!r} is not a Gemini model name. "
                "Set RAGCORE_MODEL to one such as gemini-flash-latest."
            )
        super().__init__(endpoint, get_gemini_profile(endpoint.model))

    def _send(self, request: Request, profile: ModelProfile) -> Iterator[str | Response]:
        contents = _build_contents(request.messages)
        config = _build_config(request, profile)
        stream = gemini.stream()
        with use_client(self.endpoint) as client:
            for chunk in client.models.generate_content_stream(model=self.name, contents=[*contents], config=config):
                if chunk.prompt_feedback and (reason := chunk.prompt_feedback.block_reason):
                    raise create_content_filter_error(self.endpoint, "request", reason.value)
                if text := stream.add(chunk.model_dump(mode="json", by_alias=True, exclude_none=True)):
                    yield text
        yield parse_response(stream.response(), gemini, gemini.NAME)


def list_models(endpoint: Endpoint) -> list[str]:
    """Return the names of the Gemini models that can chat."""
    with use_client(endpoint) as client:
        # Vertex AI does not report `supported_actions`.
        names = [
            model.name or ""
            for model in client.models.list()
            if not model.supported_actions or "generateContent" in model.supported_actions
        ]
    return sorted(name.rpartition("/")[2] for name in names if "/gem" in name and "embedding" not in name)


@contextmanager
def use_client(endpoint: Endpoint) -> Iterator[genai.Client]:
    """Yield the endpoint's client, converting any exception into a `ModelError` that does not contain the key."""
    try:
        yield _get_client(endpoint)
    except RagcoreError:
        raise
    except errors.APIError as error:
        headers = getattr(error.response, "headers", None) or {}
        raise convert_http_error(endpoint, error.code or 500, error.details, headers) from None
    except Exception as error:  # the SDK propagates transport, JSON and validation errors
        raise convert_transport_error(endpoint, error) from None


@lru_cache(maxsize=16)
def _get_client(endpoint: Endpoint) -> genai.Client:
    # The SDK reads any omitted option from the environment. Model aliases need v1beta.
    options = types.HttpOptions(
        base_url=None if endpoint.url == VERTEX_URL else endpoint.url,
        api_version="v1beta1" if endpoint.vertex else "v1beta",
        timeout=max(1, round(endpoint.timeout_seconds * 1000)),
        # A redirect would send the key's header to another host.
        client_args={"follow_redirects": False, "trust_env": not is_loopback(endpoint.url)},
        # The SDK always constructs an async client, which would raise on an unsupported proxy URL.
        async_client_args={"trust_env": False},
    )
    project, location = endpoint.vertex or (None, None)
    return genai.Client(
        vertexai=bool(endpoint.vertex), api_key=endpoint.key, project=project, location=location, http_options=options
    )


def _build_config(request: Request, profile: ModelProfile) -> types.GenerateContentConfig:
    functions = [
        types.FunctionDeclaration(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
        for tool in request.tools
    ]
    instructions = "".join(message.content for message in request.messages if message.role == "system")
    # Thinking counts against the answer reserve, so the level is low.
    thinking_config = types.ThinkingConfig(thinking_level=types.ThinkingLevel.LOW)
    return types.GenerateContentConfig(
        system_instruction=instructions or None,
        max_output_tokens=request.max_output_tokens,
        tools=[types.Tool(function_declarations=functions)] if functions else None,
        response_mime_type="application/json" if request.response_schema else None,
        response_json_schema=request.response_schema,
        thinking_config=thinking_config if profile.supports_thinking_level else None,
        # Both would send requests that bypass the budget.
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,
    )


def _build_contents(messages: Sequence[Message]) -> list[types.Content]:
    # Gemini rejects empty content, which an interrupted answer can leave in history.
    dialogue = [
        message
        for message in messages
        if message.role != "system" and (message.role != "assistant" or any(message.texts()))
    ]
    encoded_messages = []
    gemini_call_ids = set()
    for message in restore_messages(dialogue, gemini, gemini.NAME):
        calls = message.tool_calls
        if message.original:
            gemini_call_ids |= {call.id for call in calls}
        elif calls:
            signed_call = replace(calls[0], original={"thoughtSignature": PLACEHOLDER_SIGNATURE})
            message = Message("assistant", tuple(signed_call if part is calls[0] else part for part in message.parts))
        elif message.tool_results:
            # A result may refer only to an id that Gemini generated.
            message = message.with_parts(
                result if result.call_id in gemini_call_ids else replace(result, call_id="")
                for result in message.tool_results
            )
        encoded_messages.append(message)
    return [types.Content.model_validate(content) for content in gemini.write({}, encoded_messages)["contents"]]
