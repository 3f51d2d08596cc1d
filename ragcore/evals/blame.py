"""Why a case failed: the first stage at which its evidence was lost."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any, Literal

from ragcore.agent.turn import Intent, Turn
from ragcore.budget.enforcer import Plan, enforce_budget
from ragcore.budget.limits import MAX_TOKENS, Budget
from ragcore.evals.evidence import Labels, Sent, missing_answers
from ragcore.models.counters import load_counter

Fault = Literal[
    "misrouted",
    "never_retrieved",
    "callback",
    "below_floor",
    "trimmed",
    "declined",
    "wrong_answer",
    "unsupported",
    "not_declined",
]
# In the order of the pipeline.
CAUSES: dict[Fault, str] = {
    "misrouted": "Misrouted",
    "never_retrieved": "Never retrieved",
    "callback": "Removed by a callback",
    "below_floor": "Below the relevance floor",
    "trimmed": "Trimmed by the budget",
    "declined": "Present, but declined",
    "wrong_answer": "Present, but answered wrongly",
    "unsupported": "Not supported by its context",
    "not_declined": "Should have declined",
}
ROUTES: dict[Intent, str] = {
    "policy_lookup": "a document lookup",
    "clarification": "conversation",
    "out_of_scope": "out of scope",
}


@dataclass(frozen=True, kw_only=True)
class Blame:
    """The cause of a failure, in a word and in a sentence."""

    cause: Fault
    detail: str
    # The total budget at which trimmed evidence is back in the request; None when a cap is the limit.
    returns_at_tokens: int | None = None


_NEVER_RETRIEVED = Blame(
    cause="never_retrieved", detail="The search did not find the evidence, so no budget would help."
)


def blame(labels: Labels, turn: Turn, *, guarded: bool = True) -> Blame:
    """Explain a turn that did not meet its case's labels."""
    case = labels.case
    if case.answerable is False and not (guarded and case.intent == "out_of_scope" != turn.intent):
        hedge = ", marked as only the closest passage" if turn.weak_evidence else ""
        return Blame(cause="not_declined", detail=f"The documents do not answer this, but it gave an answer{hedge}.")
    if case.intent not in (None, turn.intent) or turn.candidates is None:
        return _misrouted(labels, turn)
    if not labels.held(Sent.of(turn)):
        return why_missing(labels, turn) if guarded else _NEVER_RETRIEVED
    if turn.declined:
        return Blame(cause="declined", detail="Nothing that the case names was missing, yet it declined.")
    missing = missing_answers(case, turn.answer)
    if len(missing) < len(case.answers) and (case.kind != "multi" or not missing):
        return Blame(cause="wrong_answer", detail="The answer has the accepted words, but the judge found it wrong.")
    expected = (" and " if case.kind == "multi" else " or ").join(f"“{answer}”" for answer in missing)
    return Blame(cause="wrong_answer", detail=f"The request had what was needed, but the answer lacks {expected}.")


def why_missing(labels: Labels, turn: Turn) -> Blame:
    """Find the stage that kept the evidence out of a request at the turn's budget, by planning it again."""
    offered, case = turn.candidates, labels.case
    unsearched = turn.intent != "policy_lookup" and (labels.needs_documents or case.sources or not case.history)
    if offered is None or unsearched or case.intent not in (None, turn.intent):
        return _misrouted(labels, turn)

    def plan(budget: Budget) -> Plan:
        # Not `Assistant.replan`, which runs callbacks and refuses a budget beyond the model's window.
        return enforce_budget(offered, budget, load_counter(turn.receipt.tokenizer), margin=turn.margin)

    def holds(**changes: Any) -> bool:
        return labels.held(Sent.of(plan(replace(turn.budget, **changes))))

    if holds():
        return Blame(cause="callback", detail="The evidence would have fitted, but a callback removed or displaced it.")
    if not holds(total=MAX_TOKENS, caps={}, relevance_floor=0):
        return _NEVER_RETRIEVED
    if not holds(total=MAX_TOKENS, caps={}):
        floor = turn.budget.relevance_floor
        return Blame(cause="below_floor", detail=f"The evidence was found, but scored under the floor of {floor:g}.")
    if not holds(total=MAX_TOKENS):
        caps = " or ".join(f"{zone} cap of {tokens:,} tokens" for zone, tokens in turn.budget.caps.items())
        return Blame(cause="trimmed", detail=f"The {caps} is the limit, so a larger total would not help.")
    totals = range(turn.budget.total + 1, plan(replace(turn.budget, total=MAX_TOKENS)).receipt.trimmed_below)
    tokens = totals.start + bisect_left(totals, True, key=lambda total: holds(total=total))
    detail = f"The evidence was found, then trimmed. It returns at a budget of {tokens:,} tokens."
    return Blame(cause="trimmed", detail=detail, returns_at_tokens=tokens)


def _misrouted(labels: Labels, turn: Turn) -> Blame:
    expected = ROUTES[labels.case.intent or "policy_lookup"]
    return Blame(cause="misrouted", detail=f"It was treated as {ROUTES[turn.intent]}, not as {expected}.")
