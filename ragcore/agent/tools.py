"""Python functions that a model may call."""

import ast
import inspect
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any, Literal, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ragcore.agent.async_bridge import resolve_awaitable
from ragcore.agent.caller import Caller, find_caller_parameters, get_signature
from ragcore.errors import InvalidInputError
from ragcore.messages import ToolCall, ToolSpec

Tool = Callable[..., Any]
_MAX_CALL_CHARS = 1000
_OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def calculator(a: float, b: float, operation: Literal["add", "subtract", "multiply", "divide"]) -> float:
    """Do arithmetic on two numbers."""
    # Rounding to 15 significant digits hides binary floating-point error, so that 0.1 + 0.2 is 0.3.
    result = float(f"{_OPERATIONS[operation](a, b):.15g}")
    if not math.isfinite(result):
        raise OverflowError("the result is too large")
    return int(result) if result.is_integer() and abs(result) < 1e15 else result


@dataclass(frozen=True)
class _RegisteredTool:
    function: Tool
    spec: ToolSpec
    # Validates a call's JSON, and returns its positional and keyword arguments.
    arguments_adapter: TypeAdapter[Any]


class Toolbox:
    """Synchronous or async functions by name, described to the model by their signatures and docstrings."""

    def __init__(self, functions: Iterable[Tool]) -> None:
        self._tools = {tool.spec.name: tool for tool in map(_register_tool, functions)}
        self.specs = tuple(tool.spec for tool in self._tools.values())
        # Without the built-in calculator.
        self.user_specs = tuple(tool.spec for tool in self._tools.values() if tool.function is not calculator)

    def run(self, call: ToolCall, caller: Caller) -> str:
        """Run `call` and return its result as JSON. The tool's exceptions propagate.

        Raises:
            LookupError: No tool has the name in `call`.
            ValueError: The arguments do not match the tool's signature.
        """
        tool = self._tools.get(call.name)
        if not tool:
            raise LookupError(f"there is no tool {call.name!r}; the tools are {', '.join(self._tools)}")
        try:
            args, kwargs = tool.arguments_adapter.validate_json(call.arguments or "{}")
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, detail['loc']))} {detail['msg']}".strip() for detail in error.errors())
            raise ValueError(f"bad arguments: {'; '.join(problems)}") from error
        kwargs |= dict.fromkeys(find_caller_parameters(tool.function), caller)
        result = resolve_awaitable(tool.function(*args, **kwargs))
        return json.dumps({"result": result}, ensure_ascii=False, default=str)


def parse_explicit_call(message: str, tools: Sequence[ToolSpec]) -> ToolCall | None:
    """Return the call that `message` contains as code with literal keyword arguments, such as `name(x=1)`."""
    for tool in tools:
        if match := re.search(rf"\b{re.escape(tool.name)}\(.{{0,{_MAX_CALL_CHARS}}}\)", message):
            try:
                call = ast.parse(match[0], mode="eval").body
                if isinstance(call, ast.Call) and not call.args:
                    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
                    return ToolCall(id="call-1", name=tool.name, arguments=json.dumps(arguments))
            except SyntaxError, ValueError, TypeError:
                continue
    return None


@lru_cache(maxsize=256)
def _register_tool(function: Tool) -> _RegisteredTool:
    if not inspect.isroutine(function) or function.__name__ == "<lambda>":
        raise InvalidInputError(f"The tool {function!r} must be a plain function. Wrap it in one with `def`.")
    signature = get_signature(function)
    caller_parameters = find_caller_parameters(function)

    # It gets the tool's signature without the caller, so that the model can neither see nor set that.
    @wraps(function)
    def collect_arguments(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return args, kwargs

    visible_parameters = [
        parameter for name, parameter in signature.parameters.items() if name not in caller_parameters
    ]
    vars(collect_arguments)["__signature__"] = signature.replace(parameters=visible_parameters)
    collect_arguments.__annotations__ = {
        parameter.name: parameter.annotation
        for parameter in visible_parameters
        if parameter.annotation is not parameter.empty
    }
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, collect_arguments), module=function.__module__)
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise InvalidInputError(
            f"The tool {function.__name__} has a parameter that JSON cannot carry. "
            "Annotate each with a type such as str, float, bool or a list of them."
        ) from error
    # Every request pays for the schema, and titles only repeat the parameter names.
    schema.pop("additionalProperties", None)
    for parameter in schema.get("properties", {}).values():
        parameter.pop("title", None)
    description = (inspect.getdoc(function) or "").split("\n\n")[0]
    return _RegisteredTool(
        function, ToolSpec(name=function.__name__, description=description, parameters=schema), adapter
    )
