"""A turn as JSON: complete for the store, and summarised for the CLI, the API and eval rows."""

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from ragcore.agent.turn import Call, Decision, Intent, Purpose, ToolRun, Turn, Verdict
from ragcore.budget.candidates import Passage
from ragcore.budget.receipt import Receipt
from ragcore.knowledge.search.retrieval import Analysis


@dataclass(frozen=True, kw_only=True)
class Citation:
    """Where a cited passage comes from."""

    number: int
    source: str
    headings: tuple[str, ...]
    page: int | None
    # Set only by a custom retriever.
    url: str | None
    id: str | None


@dataclass(frozen=True, kw_only=True)
class CallSummary:
    """One model call, with our count of its request beside the provider's."""

    purpose: Purpose
    tokens: int | None
    provider_tokens: int | None
    output_tokens: int | None
    over_budget: bool
    failure: str | None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A finished turn: its answer, its sources and its receipt."""

    turn: str
    question: str
    intent: Intent
    answer: str
    also_relevant: str
    declined: bool
    weak_evidence: bool
    interrupted: bool
    citations: tuple[Citation, ...]
    context: str
    context_sources: tuple[str, ...]
    receipt: Receipt
    conversation: str | None
    user: str
    collection: str
    provider: str
    model: str
    analysis: Analysis | None
    calls: tuple[CallSummary, ...]
    decisions: tuple[Decision, ...]
    tokens: int
    tool_runs: tuple[ToolRun, ...]
    verdict: Verdict | None
    revised: bool
    draft: str | None
    remembered: tuple[str, ...]
    notices: tuple[str, ...]
    seconds: float


@cache
def _get_turn_adapter() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)


def dump_turn(turn: Turn) -> str:
    """Serialise a complete turn."""
    return _get_turn_adapter().dump_json(turn).decode()


def load_turn(record: str) -> Turn:
    """Deserialise a record from `dump_turn`."""
    turn = _get_turn_adapter().validate_json(record)
    # An earlier version did not record what kind of message needed no documents.
    if turn.route.intent == "clarification" and turn.route.kind == "question":
        return replace(turn, route=replace(turn.route, kind="tool" if turn.tool_runs else "conversation"))
    return turn


def summarize_turn(turn: Turn) -> dict[str, Any]:
    """Return a turn's `Summary` as JSON values, which `ask --json` and the API return."""
    derived_fields: dict[str, Any] = {
        "turn": turn.id,
        "citations": tuple(map(_create_citation, turn.cited_passages)),
        "calls": tuple(map(_summarize_call, turn.calls)),
    }
    copied_fields = {
        field.name: getattr(turn, field.name) for field in fields(Summary) if field.name not in derived_fields
    }
    summary: dict[str, Any] = to_jsonable_python(Summary(**copied_fields, **derived_fields))
    return summary


def _create_citation(passage: Passage) -> Citation:
    return Citation(
        number=passage.number,
        source=passage.source,
        headings=passage.headings,
        page=passage.page,
        url=passage.url,
        id=passage.document_id,
    )


def _summarize_call(call: Call) -> CallSummary:
    return CallSummary(
        purpose=call.purpose,
        tokens=call.receipt.total if call.receipt else None,
        provider_tokens=call.usage.input_tokens or None,
        output_tokens=call.usage.visible_output_tokens or None,
        over_budget=call.over_budget,
        failure=call.failure,
    )
