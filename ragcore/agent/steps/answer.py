"""Step 4: stream the model's reply. If it calls tools, run them, and return to the `fit` step."""

import time
from dataclasses import replace

from ragcore.agent.local.model import LocalModel
from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.turn import Restart, ToolRun
from ragcore.budget.candidates import Exchange
from ragcore.errors import ModelError
from ragcore.formats.base import Response
from ragcore.messages import Message, ToolCall
from ragcore.text.encoding import replace_surrogates

MAX_TOOL_ROUNDS = 6


def generate_answer(state: TurnState, context: TurnContext) -> TurnState:
    """Set the reply, and add any tool exchange to the candidates.

    Raises:
        ModelError: The call failed before it streamed any text.
    """
    assert state.candidates and state.plan
    client = context.model_client
    candidates = state.candidates
    if isinstance(client.model, LocalModel):  # it cannot infer these from the prompt
        client.model.message_kind = state.message.route.kind
        client.model.completed_tool_rounds = len(candidates.exchanges)
    try:
        plan, reply = client.stream_answer("answer", candidates, state.plan)
    except ModelError as error:
        if not client.streamed_text.strip():
            raise
        client.add_notices(str(error))
        return replace(state, reply=Response(text=replace_surrogates(client.streamed_text)), interruption=error)
    if reply.tool_calls and len(candidates.exchanges) == MAX_TOOL_ROUNDS:
        reply = Response(text=f"I stopped after {MAX_TOOL_ROUNDS} rounds of tool calls with no answer.", declined=True)
        client.listener(reply.text)
    state = replace(state, plan=plan, reply=reply)
    if not reply.tool_calls:
        return state

    if reply.text:
        client.listener(Restart("The model called a tool."))
    runs = [_run_tool(call, context) for call in reply.tool_calls]
    results = tuple(Message.result(call, run.result) for call, run in zip(reply.tool_calls, runs, strict=True))
    earlier_exchanges = candidates.exchanges
    exchange = Exchange(id=f"{context.turn_id}.{len(earlier_exchanges)}", call=reply.to_message(), results=results)
    candidates = replace(candidates, exchanges=(*earlier_exchanges, exchange))
    if earlier_exchanges and _list_calls(earlier_exchanges[-1]) == _list_calls(exchange):
        # A small model may repeat one call indefinitely. Without tools, it has to answer.
        candidates = replace(candidates, tools=())
    return replace(state, candidates=candidates, tool_runs=(*state.tool_runs, *runs))


def _list_calls(exchange: Exchange) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in exchange.call.tool_calls]


def _run_tool(call: ToolCall, context: TurnContext) -> ToolRun:
    started = time.time()
    callbacks = context.model_client.callbacks
    result: str | Exception
    for callback in callbacks:
        call = callback.before_tool(call) or call
    try:
        result = context.toolbox.run(call, context.caller)
    except Exception as error:  # a user's function may raise anything, and ErrorRecovery converts it to a result
        result = error
    failed = isinstance(result, Exception)
    for callback in callbacks:
        if (replacement := callback.after_tool(call, result)) is not None:
            result = replacement
    run = ToolRun(
        call=call, result=replace_surrogates(str(result)), failed=failed, started=started, seconds=time.time() - started
    )
    context.model_client.listener(run)
    return run
