"""Middleware that holds a LangChain agent's requests to a token budget, and lets the model read what was trimmed."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired, Unpack

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from ragcore.budget.limits import require_integer
from ragcore.budget.policy import Policy
from ragcore.budget.receipt import Receipt
from ragcore.errors import BudgetError, InvalidInputError
from ragcore.fitting.history_reader import DEFAULT_MAX_TOKENS, read_history
from ragcore.fitting.history_tool import READ_HISTORY_TOOL, TOOL_NAME
from ragcore.fitting.library import FittedMessages, Options, fit_messages
from ragcore.messages import Json

try:
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
    from langchain.tools import ToolRuntime
except ImportError as error:
    raise ImportError(
        f"TokenBudgetMiddleware needs the langchain package, version 1.7 or later ({error}). "
        'Install it with: pip install "langchain>=1.7"'
    ) from error

# The results of one reply's `read_history` calls take at most this fraction of the budget together.
_HISTORY_BUDGET_RATIO = 0.5
# While the next request would truncate those results, their limit is multiplied by this, down to the minimum.
_HISTORY_SHRINK_RATIO = 0.75
_MIN_HISTORY_TOKENS = 60
_MAX_ASSUMED_RESULT_TOKENS = 20_000
_MODEL_NAME_ATTRIBUTES = ("model_name", "model", "model_id")
_RESULTS_KEY = "read_history_results"


class _TokenBudgetState(AgentState[Any]):
    # The results of the latest reply's `read_history` calls, by their serialized arguments.
    read_history_results: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class TokenBudgetMiddleware(AgentMiddleware[_TokenBudgetState, Any, Any]):
    """Trims each request of a `create_agent` agent with `fit_messages`, and gives the model the `read_history` tool.

    The agent's state keeps every message. The system message, the tools and the response format count against the
    budget. List it last, so that it counts what other middleware adds.

    The action log's indexes refer to the request's messages, which other middleware can make differ from the state's.
    So a `read_history` call is evaluated as soon as the model makes it, and the tool takes the result from the run's
    state. An instance holds no state of its own, and concurrent runs can share it.
    """

    state_schema = _TokenBudgetState

    def __init__(
        self,
        max_tokens: int,
        *,
        model: str | None = None,
        max_history_tokens: int = DEFAULT_MAX_TOKENS,
        on_receipt: Callable[[Receipt], object] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Configure the budget.

        Args:
            max_tokens: The limit on each request's input.
            model: The name that selects the tokenizer and the margin. By default it is that of the request's model.
            max_history_tokens: The limit on each result of `read_history`. A small budget lowers it.
            on_receipt: Is called with each request's receipt, before the request is sent.
            options: Those of `fit_messages`, such as `pinned_tools` and `recall`.

        Raises:
            InvalidInputError: An argument has the wrong type or is out of range.
        """
        super().__init__()
        self._max_tokens = _require_positive(max_tokens, "max_tokens")
        self._max_history_tokens = _require_positive(max_history_tokens, "max_history_tokens")
        if not isinstance(model, str | None):
            raise InvalidInputError(f"model must be a model's name, not {type(model).__name__}.")
        if on_receipt is not None and not callable(on_receipt):
            raise InvalidInputError(f"on_receipt must be a function or None, not {type(on_receipt).__name__}.")
        if unknown_names := sorted(options.keys() - Options.__optional_keys__):
            valid_names = ", ".join(sorted(Options.__optional_keys__))
            raise InvalidInputError(f"{unknown_names[0]} is not an option. The options are {valid_names}.")
        self._model_name = model
        self._on_receipt = on_receipt
        # A Policy validates the options, and copies any iterable among them.
        policy = Policy(**options)
        self._options: Json = {name: getattr(policy, name) for name in options}
        self.tools = [_create_history_tool()]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        """Send `request` within the budget.

        Raises:
            BudgetError: What is never truncated does not fit.
        """
        fitted = self._fit_messages(request)
        response = handler(self._apply_fit(request, fitted))
        return self._attach_history_results(request, fitted, response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        """Do the same as `wrap_model_call`, with token counting off the event loop."""
        fitted = await asyncio.to_thread(self._fit_messages, request)
        response = await handler(self._apply_fit(request, fitted))
        return await asyncio.to_thread(self._attach_history_results, request, fitted, response)

    def _fit_messages(self, request: ModelRequest[Any], appended: Sequence[AnyMessage] = ()) -> FittedMessages:
        return fit_messages(
            [*_list_messages(request), *appended],
            self._max_tokens,
            model=self._model_name or _get_model_name(request.model),
            tools=[*request.tools, *_list_response_schemas(request.response_format)],
            **self._options,
        )

    def _apply_fit(self, request: ModelRequest[Any], fitted: FittedMessages) -> ModelRequest[Any]:
        """Report the receipt, and return the request to send."""
        if self._on_receipt:
            self._on_receipt(fitted.receipt)
        if request.system_message is None:
            return request.override(messages=fitted.messages)
        return request.override(system_message=fitted.messages[0], messages=fitted.messages[1:])

    def _attach_history_results(
        self, request: ModelRequest[Any], fitted: FittedMessages, response: ModelResponse[Any]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        """Evaluate the reply's `read_history` calls, at a limit that lets the next request hold the results whole."""
        reply = next((message for message in response.result if isinstance(message, AIMessage)), None)
        arguments = [call["args"] for call in reply.tool_calls if call["name"] == TOOL_NAME] if reply else []
        if not reply or not arguments:
            return response
        messages = _list_messages(request)
        budget_share = int(self._max_tokens * _HISTORY_BUDGET_RATIO / len(arguments))
        max_tokens = min(self._max_history_tokens, max(_MIN_HISTORY_TOKENS, budget_share))
        while True:
            results = {_serialize_arguments(args): _call_read_history(messages, args, max_tokens) for args in arguments}
            if max_tokens <= _MIN_HISTORY_TOKENS or self._can_hold_results(request, fitted, reply, results):
                return ExtendedModelResponse(response, Command(update={_RESULTS_KEY: results}))
            max_tokens = max(_MIN_HISTORY_TOKENS, int(max_tokens * _HISTORY_SHRINK_RATIO))

    def _can_hold_results(
        self, request: ModelRequest[Any], fitted: FittedMessages, reply: AIMessage, results: Mapping[str, str]
    ) -> bool:
        """Return whether the next request would keep `results` whole, without truncating a message of the user's."""
        # Parallel results share their tokens, so assume that those of other tools are large.
        large_result = "word " * min(self._max_tokens, _MAX_ASSUMED_RESULT_TOKENS)
        tool_messages = [
            ToolMessage(
                results[_serialize_arguments(call["args"])] if call["name"] == TOOL_NAME else large_result,
                tool_call_id=call["id"] or "",
                name=call["name"],
            )
            for call in reply.tool_calls
        ]
        try:
            next_fates = self._fit_messages(request, [reply, *tool_messages]).fates
        except BudgetError:
            return False
        result_fates = zip(tool_messages, next_fates[-len(tool_messages) :], strict=True)
        if any(message.name == TOOL_NAME and fate == "cut" for message, fate in result_fates):
            return False
        if any(message.name != TOOL_NAME for message in tool_messages):
            return True  # a smaller limit would only leave more tokens to the other results
        return not any(
            message.type == "human" and fate == "kept" and next_fate == "cut"
            for message, fate, next_fate in zip(_list_messages(request), fitted.fates, next_fates, strict=False)
        )


def _create_history_tool() -> StructuredTool:
    def get_history_result(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        results: Mapping[str, str] = runtime.state.get(_RESULTS_KEY, {})
        # A person who reviews tool calls can edit the arguments after they were evaluated.
        retry_message = f"The arguments were edited. Call {TOOL_NAME} again with {_serialize_arguments(arguments)}."
        return results.get(_serialize_arguments(arguments), retry_message)

    definition = READ_HISTORY_TOOL["function"]
    return StructuredTool(
        name=TOOL_NAME,
        description=definition["description"],
        args_schema=definition["parameters"],
        func=get_history_result,
    )


def _call_read_history(messages: Sequence[AnyMessage], arguments: Json, max_tokens: int) -> str:
    """Return the result for a model's arguments, or what is wrong with them."""
    index: Any = arguments.get("index")
    if isinstance(index, str) and index.strip("[] ").isdecimal():
        index = int(index.strip("[] "))
    try:
        return read_history(messages, index=index, query=arguments.get("query"), max_tokens=max_tokens)
    except InvalidInputError as error:
        return f"{error} Call {TOOL_NAME} again with corrected arguments."


def _serialize_arguments(arguments: Json) -> str:
    return json.dumps({name: arguments.get(name) for name in ("index", "query")}, ensure_ascii=False)


def _list_messages(request: ModelRequest[Any]) -> list[AnyMessage]:
    """Return the list that the action log's indexes refer to."""
    return [request.system_message, *request.messages] if request.system_message else list(request.messages)


def _get_model_name(model: object) -> str | None:
    names = (getattr(model, attribute, None) for attribute in _MODEL_NAME_ATTRIBUTES)
    return next((name for name in names if name and isinstance(name, str)), None)


def _list_response_schemas(response_format: Any) -> list[Json]:
    """Return the schemas of a structured response as tools, which is the larger of the two ways to send them."""
    if response_format is None:
        return []
    if isinstance(response_format, ProviderStrategy):
        specs = [response_format.schema_spec]
    elif isinstance(response_format, ToolStrategy):
        specs = response_format.schema_specs
    else:
        schema = response_format.schema if isinstance(response_format, AutoStrategy) else response_format
        specs = ToolStrategy(schema).schema_specs
    functions = ({"name": spec.name, "description": spec.description, "parameters": spec.json_schema} for spec in specs)
    return [{"type": "function", "function": function} for function in functions]


def _require_positive(value: int, name: str) -> int:
    if (number := require_integer(value, name)) < 1:
        raise InvalidInputError(f"{name} must be at least 1, not {number}.")
    return number
