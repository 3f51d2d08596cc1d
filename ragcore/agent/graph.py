"""A turn as a LangGraph graph. Each node is one file in `steps/`.

understand -> gather -> fit -> answer -> check -> remember
     |                   ^        |                  ^
     |                   +- tools +                  |
     +---- a refusal, or only a change to memory ----+
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langsmith import tracing_context

from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.steps.answer import MAX_TOOL_ROUNDS, generate_answer
from ragcore.agent.steps.check import check_answer
from ragcore.agent.steps.fit import fit_candidates
from ragcore.agent.steps.gather import gather_candidates
from ragcore.agent.steps.remember import finalize_turn
from ragcore.agent.steps.understand import route_message
from ragcore.agent.turn import Stage

type _Step = Callable[[TurnState, TurnContext], TurnState]

# By node name, which a turn stores as the name of the stage.
_STEPS: dict[str, _Step] = {
    "understand": route_message,
    "gather": gather_candidates,
    "fit": fit_candidates,
    "answer": generate_answer,
    "check": check_answer,
    "remember": finalize_turn,
}


def run_graph(state: TurnState, context: TurnContext) -> TurnState:
    """Run a turn from `state` to completion, and return its final state."""
    recursion_limit = len(_STEPS) + 2 * (MAX_TOOL_ROUNDS + 1)
    # LangGraph would otherwise upload every question and passage whenever LANGSMITH_TRACING is set.
    with tracing_context(enabled=False):
        return TurnState(**_build_graph().invoke(state, {"recursion_limit": recursion_limit}, context=context))


@cache
def _build_graph() -> Any:
    graph = StateGraph(TurnState, context_schema=TurnContext)
    for name, step in _STEPS.items():
        graph.add_node(name, _create_timed_node(name, step))
    # A turn from `answer_again` already has its candidates.
    graph.add_conditional_edges(START, lambda state: "fit" if state.candidates else "understand")
    graph.add_conditional_edges("understand", lambda state: "remember" if state.message.skips_answer else "gather")
    graph.add_edge("gather", "fit")
    graph.add_edge("fit", "answer")
    graph.add_conditional_edges("answer", lambda state: "fit" if state.reply.tool_calls else "check")
    graph.add_edge("check", "remember")
    graph.add_edge("remember", END)
    # When nested in a caller's graph, this state must not be written to their checkpoints.
    return graph.compile(checkpointer=False)


def _create_timed_node(name: str, step: _Step) -> Any:
    """Wrap `step` as a node that records its duration in the context's stages."""

    def run_step(state: TurnState, runtime: Runtime[TurnContext]) -> dict[str, Any]:
        stages = runtime.context.stages
        stage = Stage(name=name, started=time.time(), seconds=0)
        stages.append(stage)
        try:
            return vars(step(state, runtime.context))
        finally:
            stages[-1] = replace(stage, seconds=time.time() - stage.started)

    return run_step
