"""A finished turn as one trace of OpenInference spans."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from ragcore import tracing
from ragcore.agent.caller import Caller
from ragcore.agent.state import TurnContext
from ragcore.agent.turn import Call, Stage, Turn
from ragcore.budget.candidates import Fact, Passage
from ragcore.budget.receipt import Receipt, get_sentence_id
from ragcore.messages import Message
from ragcore.settings import Settings
from ragcore.store.secrets import hide_secrets
from ragcore.tracing import Attributes, FinishedSpan
from ragcore.tracing.phoenix_database import TraceContents, TracedPassage

ROOT_SPAN_NAME = "turn"
# Attributes of the root span from which an answer can be judged later.
CONTEXT_ATTRIBUTE, DECLINED_ATTRIBUTE = "ragcore.context", "ragcore.declined"

_KIND_ATTRIBUTE = "openinference.span.kind"
# The name and kind of each stage's span.
_STAGE_SPANS = {
    "understand": ("router", "CHAIN"),
    "search": ("retrieval", "RETRIEVER"),
    "gather": ("memory recall", "CHAIN"),
    "fit": ("enforcer", "GUARDRAIL"),
    "answer": ("generation", "CHAIN"),
    "check": ("validator", "EVALUATOR"),
    "remember": ("memory", "CHAIN"),
}


@dataclass
class PendingTurn:
    """A turn in progress. `context` is set as soon as it exists."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    context: TurnContext | None = None


def export_turn(turn: Turn, settings: Settings, is_deleted: Callable[[TraceContents], bool] = lambda _: False) -> None:
    """Queue the turn's trace for Phoenix without blocking. It is discarded if `is_deleted` before it is sent."""
    passages = turn.candidates.passages if turn.candidates else ()
    contents = TraceContents(
        id=turn.id,
        user=turn.user,
        conversation=turn.conversation,
        collection=turn.collection,
        has_model_call=bool(turn.calls),
        has_router_call=any(call.purpose == "router" for call in turn.calls),
        passages=tuple(
            TracedPassage(id=passage.id, source=passage.source, text=_get_text(passage)) for passage in passages
        ),
    )
    tracing.send(partial(build_spans, turn), settings, partial(is_deleted, contents))


@contextmanager
def trace_failure(
    settings: Settings, question: str, caller: Caller, is_deleted: Callable[[TraceContents], bool]
) -> Iterator[PendingTurn]:
    """If a turn raises, queue its trace, with the stages and calls recorded so far."""
    started = time.time()
    pending_turn = PendingTurn()
    try:
        yield pending_turn
    except Exception as error:
        trace = _TraceBuilder(pending_turn.id, caller.user, caller.conversation)
        failure = f"{type(error).__name__}: {error}"
        attributes = {_KIND_ATTRIBUTE: "AGENT", "input.value": hide_secrets(question, words_too=True)}
        trace.add_span(ROOT_SPAN_NAME, started, time.time() - started, attributes, failure)
        if context := pending_turn.context:
            for stage in (*context.stages, *context.searches):
                trace.add_stage(stage, {})
            for call in context.model_client.calls:
                trace.add_call(call, context.model_client.provider, context.model_client.model.name)
        contents = TraceContents(
            id=pending_turn.id,
            user=caller.user,
            conversation=caller.conversation,
            collection=None,
            has_model_call=bool(context and context.model_client.calls),
        )
        tracing.send(lambda: trace.spans, settings, partial(is_deleted, contents))
        raise


def get_root_span_id(turn_id: str) -> str:
    """Return the id of the span to which a turn's scores are attached."""
    return turn_id[:16]


def build_spans(turn: Turn) -> list[FinishedSpan]:
    """Return the turn's spans with their recorded times, the root first."""
    trace = _TraceBuilder(turn.id, turn.user, turn.conversation)
    failure = "The answer was interrupted." if turn.interrupted else None
    trace.add_span(ROOT_SPAN_NAME, turn.started, turn.seconds, _get_turn_attributes(turn), failure)
    for stage in (*turn.stages, *turn.searches):
        trace.add_stage(stage, _get_stage_attributes(stage, turn))
    for call in turn.calls:
        trace.add_call(call, turn.provider, turn.model)
    for run in turn.tool_runs:
        attributes = {
            _KIND_ATTRIBUTE: "TOOL",
            "tool.name": run.call.name,
            "input.value": run.call.arguments,
            "output.value": run.result,
        }
        trace.add_span(run.call.name, run.started, run.seconds, attributes, run.result if run.failed else None)
    return trace.spans


class _TraceBuilder:
    """Collects a turn's spans: the root, then its stages, then what ran within those."""

    def __init__(self, id: str, user: str, conversation: str | None) -> None:
        self.spans: list[FinishedSpan] = []
        self._stages: list[FinishedSpan] = []
        self._id = id
        self._common_attributes = {"session.id": conversation, "user.id": user}

    def add_stage(self, stage: Stage, attributes: Attributes) -> None:
        name, kind = _STAGE_SPANS.get(stage.name, (stage.name, "CHAIN"))
        self.add_span(
            name, stage.started, stage.seconds, {_KIND_ATTRIBUTE: kind, **attributes}, is_nested=stage.name == "search"
        )
        self._stages.append(self.spans[-1])

    def add_call(self, call: Call, provider: str, model: str) -> None:
        self.add_span(
            f"{call.purpose} call",
            call.started,
            call.seconds,
            _get_call_attributes(call, provider, model),
            call.failure,
        )

    def add_span(
        self,
        name: str,
        started: float,
        seconds: float,
        attributes: Attributes,
        failure: str | None = None,
        *,
        is_nested: bool = True,
    ) -> None:
        enclosing_stages = [
            stage for stage in self._stages if is_nested and 0 <= started - stage.started <= stage.seconds
        ]
        span_id = hashlib.sha256(f"{self._id}:{len(self.spans)}".encode()).hexdigest()[:16]
        span = FinishedSpan(
            trace_id=self._id,
            id=span_id if self.spans else get_root_span_id(self._id),
            parent_id=(enclosing_stages or self.spans[:1])[-1].id if self.spans else None,
            name=name,
            started=started,
            seconds=seconds,
            attributes={**self._common_attributes, **attributes},
            failure=failure,
        )
        self.spans.append(span)


def _get_turn_attributes(turn: Turn) -> Attributes:
    # An answer may also be grounded in the user's facts and in tool results.
    evidence = [turn.context, *(fact.text for fact in _list_kept_facts(turn))]
    evidence += [f"{run.call.name} {run.call.arguments}: {run.result}" for run in turn.tool_runs]
    metadata = {
        "collection": turn.collection,
        "where": turn.where,
        "intent": turn.intent,
        "budget": turn.receipt.budget,
        "tokens": turn.receipt.total,
        "citations": turn.citations,
        "weak_evidence": turn.weak_evidence,
        "revised": turn.revised,
        "notices": turn.notices,
        "decisions": [asdict(decision) for decision in turn.decisions],
    }
    return {
        _KIND_ATTRIBUTE: "AGENT",
        "input.value": turn.question,
        "output.value": turn.answer,
        "metadata": _dump_json(metadata),
        CONTEXT_ATTRIBUTE: "\n".join(filter(None, evidence)),
        DECLINED_ATTRIBUTE: turn.declined,
    }


def _get_stage_attributes(stage: Stage, turn: Turn) -> Attributes:
    match stage.name:
        case "understand":
            return {"input.value": turn.question, **_get_output_attributes(asdict(turn.route))}
        case "search":
            return _get_retrieval_attributes(turn)
        case "gather":
            return _get_output_attributes(
                {"facts": [fact.text for fact in turn.candidates.facts] if turn.candidates else []}
            )
        case "fit":
            # Each round of tool calls is budgeted again, so the receipt is that of the call that follows.
            later_receipts = (call.receipt for call in turn.calls if call.started >= stage.started and call.receipt)
            return _get_receipt_attributes(next(later_receipts, turn.receipt))
        case "check" if turn.verdict:
            return {"input.value": turn.draft or turn.answer, **_get_output_attributes(asdict(turn.verdict))}
        case "remember":
            return _get_output_attributes({"remembered": turn.remembered})
    return {}


def _get_retrieval_attributes(turn: Turn) -> Attributes:
    kept_ids = {item.id for item in turn.receipt.items if item.kept_tokens}

    def get_document_attributes(passage: Passage) -> Attributes:
        sent_count = sum(get_sentence_id(passage.id, index) in kept_ids for index in range(len(passage.sentences)))
        location = {"number": passage.number, "source": passage.source, "page": passage.page}
        return {
            "id": passage.id,
            "score": float(passage.score),
            "content": _get_text(passage),
            "metadata": _dump_json(location | {"sentences_sent": sent_count} | passage.signals),
        }

    passages = turn.candidates.passages if turn.candidates else ()
    return {"input.value": turn.analysis.query if turn.analysis else turn.question} | {
        f"retrieval.documents.{rank}.document.{name}": value
        for rank, passage in enumerate(passages)
        for name, value in get_document_attributes(passage).items()
    }


def _get_text(passage: Passage) -> str:
    return " ".join(sentence.text for sentence in passage.sentences)


def _get_receipt_attributes(receipt: Receipt) -> Attributes:
    sizes = {name: getattr(receipt, name) for name in ("budget", "total", "margin", "untrimmed")}
    zones = dict(receipt.zones)
    return {
        **{f"ragcore.tokens.{name}": tokens for name, tokens in (sizes | zones).items()},
        "ragcore.trims": len(receipt.trims),
        **_get_output_attributes(sizes | {"zones": zones, "trims": [asdict(trim) for trim in receipt.trims]}),
    }


def _get_call_attributes(call: Call, provider: str, model: str) -> Attributes:
    response = call.reply
    usage = call.usage
    estimated_tokens = call.receipt.total if call.receipt else None
    input_tokens = usage.input_tokens or estimated_tokens
    return {
        _KIND_ATTRIBUTE: "LLM",
        "llm.provider": "google" if provider == "gemini" else provider,
        "llm.model_name": (response and response.model) or model,
        # A call with no response has no known usage.
        "llm.token_count.prompt": input_tokens if response else None,
        "llm.token_count.prompt_details.cache_read": usage.cache_read_tokens or None,
        "llm.token_count.completion": usage.output_tokens or None,
        "llm.token_count.completion_details.reasoning": usage.thinking_tokens or None,
        "llm.token_count.total": (input_tokens or 0) + usage.output_tokens if response else None,
        "ragcore.prompt_counted_by": "provider" if usage.input_tokens else "ragcore",
        "ragcore.tokens.total": estimated_tokens,
        "ragcore.over_budget": call.over_budget,
        "output.value": response.text if response else None,
        **dict(_iter_message_attributes("input", call.request.messages if call.request else ())),
        **dict(_iter_message_attributes("output", (response.to_message(),) if response else ())),
    }


def _iter_message_attributes(direction: str, messages: tuple[Message, ...]) -> Iterator[tuple[str, str | None]]:
    for message_index, message in enumerate(messages):
        prefix = f"llm.{direction}_messages.{message_index}.message"
        yield f"{prefix}.role", message.role
        yield f"{prefix}.content", message.content
        yield f"{prefix}.tool_call_id", next((result.call_id for result in message.tool_results), None)
        for index, call in enumerate(message.tool_calls):
            yield f"{prefix}.tool_calls.{index}.tool_call.id", call.id
            yield f"{prefix}.tool_calls.{index}.tool_call.function.name", call.name
            yield f"{prefix}.tool_calls.{index}.tool_call.function.arguments", call.arguments


def _list_kept_facts(turn: Turn) -> list[Fact]:
    kept_ids = {item.id for item in turn.receipt.items if item.kept_tokens}
    return [fact for fact in (turn.candidates.facts if turn.candidates else ()) if f"fact:{fact.id}" in kept_ids]


def _get_output_attributes(value: Mapping[str, Any]) -> Attributes:
    return {"output.value": _dump_json(value), "output.mime_type": "application/json"}


def _dump_json(value: Mapping[str, Any]) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)
