"""An adapter from any LangChain chat model to `ChatModel`."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from pydantic import SecretStr

from ragcore.budget.request import Request
from ragcore.errors import ContextOverflowError, InvalidInputError, ModelError
from ragcore.formats import langchain
from ragcore.formats.base import Response
from ragcore.messages import Message, ToolCall
from ragcore.models.chat import ModelCapabilities, remove_reasoning
from ragcore.models.providers.conversion import generate_call_id, load_replay
from ragcore.store.secrets import MARK, hide_secrets

PROVIDER = "langchain"
# LangChain has no common name for the output limit or for the finish reason.
_MAX_TOKENS_FIELDS = ("max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_FINISH_REASON_FIELDS = ("finish_reason", "stop_reason", "done_reason", "stopReason")
_TRUNCATION_REASONS = ("length", "max_tokens")
# If a caller's own LangGraph graph runs the turn, this keeps drafts and helper calls out of its stream.
_NO_STREAM_CONFIG: Any = {"tags": ["nostream"]}


class LangChainChat:
    """A caller's own model, which handles its own retries, timeouts and keys."""

    def __init__(self, model: Any) -> None:
        if not callable(getattr(model, "stream", None)):
            raise InvalidInputError(
                f"The model must be a LangChain chat model, such as ChatOpenAI(...), not {type(model).__name__}. "
                "To choose a model by its name, use Settings(provider=..., model=...)."
            )
        self._model = model
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        self.name: str = next((name for name in names if isinstance(name, str)), type(model).__name__)
        self.capabilities = ModelCapabilities(supports_tools=_can_bind_tools(model))

    def stream(self, request: Request) -> Iterator[str | Response]:
        """Yield text as it arrives, then one `Response`.

        Raises:
            ContextOverflowError: The request exceeds the model's context window.
            ModelError: The model raised any other exception, or its response is empty.
        """
        from langchain_core import exceptions

        merged_chunk: Any = None
        try:
            for chunk in self._configure_model(request).stream(_build_messages(request), _NO_STREAM_CONFIG):
                merged_chunk = chunk if merged_chunk is None else merged_chunk + chunk
                yield str(chunk.text)
        except exceptions.ContextOverflowError as error:
            raise ContextOverflowError(f"{self.name} refused the request as too long. Lower the budget.") from error
        except Exception as error:  # each integration raises its own SDK's errors
            raise ModelError(
                f"{self.name} failed with {type(error).__name__}: {_redact_error(error, self._model)}"
            ) from error
        response = Response() if merged_chunk is None else _parse_response(merged_chunk)
        if not (response.text.strip() or response.tool_calls):
            raise ModelError(f"{self.name} gave an empty reply. If it thinks first, raise the answer reserve.")
        yield response

    def _configure_model(self, request: Request) -> Any:
        """Return the model with the request's tools and output limit, and with usage reporting on."""
        model = self._model
        fields = getattr(type(model), "model_fields", {})
        limit = request.max_output_tokens
        changes: dict[str, Any] = {
            name: min(getattr(model, name) or limit, limit) for name in _MAX_TOKENS_FIELDS if name in fields
        }
        if "stream_usage" in fields and model.stream_usage is None:
            changes["stream_usage"] = True
        model = model.model_copy(update=changes) if changes else model
        tools = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
        return model.bind_tools(tools) if tools else model


def _can_bind_tools(model: Any) -> bool:
    try:
        model.bind_tools([{"type": "function", "function": {"name": "probe", "description": "", "parameters": {}}}])
    except NotImplementedError, AttributeError:
        return False
    return True


def _build_messages(request: Request) -> list[Any]:
    messages = list(request.messages)
    if request.response_schema:
        # Integrations differ in how they take a schema, but every model can read one. It is already counted.
        schema = json.dumps(request.response_schema, separators=(",", ":"))
        messages[0] = Message.of("system", f"{messages[0].content}\n{schema}")
    question_index = max(index for index, message in enumerate(messages) if message.role == "user")
    return [_convert_message(message, is_current_turn=index > question_index) for index, message in enumerate(messages)]


def _convert_message(message: Message, *, is_current_turn: bool) -> Any:
    """Return a LangChain message. An unchanged tool call of the current turn is restored with its signatures."""
    from langchain_core.messages import messages_from_dict

    if is_current_turn and (replay := load_replay(message, PROVIDER)):
        (original,) = messages_from_dict([replay["message"]])
        if (original.text, _extract_tool_calls(original)) == (message.content, message.tool_calls):
            return original
    parts = tuple(replace(part, original=None) for part in remove_reasoning(message).parts)
    return langchain.write_message(Message(message.role, parts))


def _parse_response(merged_chunk: Any) -> Response:
    from langchain_core.messages import message_chunk_to_message, message_to_dict

    message: Any = message_chunk_to_message(merged_chunk)
    for call in (*message.tool_calls, *message.invalid_tool_calls):
        call["id"] = call["id"] or generate_call_id()
    calls = _extract_tool_calls(message)
    metadata = message.response_metadata
    is_truncated = any(str(metadata.get(field)).lower() in _TRUNCATION_REASONS for field in _FINISH_REASON_FIELDS)
    return Response(
        text=str(message.text),
        tool_calls=calls,
        usage=langchain.read_usage(message.usage_metadata),
        model=metadata.get("model_name") or "",
        finish_reason="length" if is_truncated else "stop",
        replay=json.dumps({"server": PROVIDER, "message": message_to_dict(message)}, default=str) if calls else None,
    )


def _extract_tool_calls(message: Any) -> tuple[ToolCall, ...]:
    """Return a message's calls. One with invalid arguments is included, so that the model gets an error result."""
    calls = [(call, json.dumps(call["args"], ensure_ascii=False)) for call in message.tool_calls]
    calls += [(call, call["args"] or "") for call in message.invalid_tool_calls]
    return tuple(ToolCall(id=call["id"], name=call["name"] or "", arguments=arguments) for call, arguments in calls)


def _redact_error(error: Exception, model: Any) -> str:
    """Return the message of `error` without the model's key, which a server may echo."""
    text = str(error)
    for value in vars(getattr(model, "bound", model)).values():
        if isinstance(value, SecretStr) and value.get_secret_value():
            text = text.replace(value.get_secret_value(), MARK)
    return hide_secrets(text)
