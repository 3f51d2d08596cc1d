"""Step 3: fit the candidates in the budget. It runs again after each round of tool calls."""

from dataclasses import replace

from ragcore.agent.state import TurnContext, TurnState


def fit_candidates(state: TurnState, context: TurnContext) -> TurnState:
    """Set the plan for the answer request.

    Raises:
        BudgetError: The parts of the request that cannot be trimmed do not fit.
    """
    assert state.candidates
    return replace(state, plan=context.model_client.plan_call("answer", state.candidates))
