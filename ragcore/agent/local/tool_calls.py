"""Tool use without a language model: arithmetic, and explicit calls such as `name(x=1)`."""

import json
from collections.abc import Sequence
from contextlib import suppress

from ragcore.agent import arithmetic
from ragcore.agent.tools import parse_explicit_call
from ragcore.budget.candidates import Candidates
from ragcore.formats.base import Response
from ragcore.messages import ToolCall


def use_tools(request: Candidates, completed_rounds: int) -> Response | None:
    """Return the next tool call or a report of the last result, or None if the question needs no tool."""
    calculations = arithmetic.parse_calculations(request.question)
    explicit_call = parse_explicit_call(request.question, request.tools)
    if not calculations and not explicit_call:
        return None
    if not request.exchanges:
        if explicit_call:
            return Response(tool_calls=(explicit_call,))
        if not request.tools:
            return Response(text="Tools are switched off, so I cannot calculate.", declined=True)
        return _build_calculator_call(calculations, 0, _get_previous_result(request))
    tool_result = request.exchanges[-1].results[0].tool_results[0]
    try:
        payload = dict(json.loads(tool_result.text))
    except ValueError, TypeError:  # truncated to fit the budget, or rewritten by a callback
        return Response(text=f"The tool returned: {tool_result.text}")
    if "error" in payload:
        return Response(text=f"The {tool_result.name} tool failed: {payload['error']}.")
    if completed_rounds < len(calculations):
        return _build_calculator_call(calculations, completed_rounds, payload.get("result"))
    return Response(text=f"The result is {payload.get('result', tool_result.text)}.")


def _build_calculator_call(
    calculations: Sequence[arithmetic.Calculation], index: int, previous_result: float | None
) -> Response:
    calculation = calculations[index]
    a = previous_result if calculation.a is None else calculation.a
    b = previous_result if calculation.b is None else calculation.b
    if a is None or b is None:
        return Response(text="This request holds no earlier result. Give me both numbers.", declined=True)
    arguments = json.dumps({"a": a, "b": b, "operation": calculation.operation})
    return Response(tool_calls=(ToolCall(id=f"call-{index + 1}", name="calculator", arguments=arguments),))


def _get_previous_result(request: Candidates) -> float | None:
    """Return the result of the previous turn's last tool call, if it is a number."""
    exchanges = request.history[-1].exchanges if request.history else ()
    with suppress(IndexError, KeyError, TypeError, ValueError):
        result = json.loads(exchanges[-1].results[-1].content)["result"]
        return result if isinstance(result, int | float) else None
    return None
