"""The client for every model call of a turn: it runs the callbacks, enforces the budget and calls the provider."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from ragcore.agent.callbacks import Callback, apply_before_model
from ragcore.agent.turn import Call, Listener, Purpose
from ragcore.budget.candidates import Candidates
from ragcore.budget.enforcer import Plan, enforce_budget, plan_untrimmed
from ragcore.budget.limits import Budget
from ragcore.budget.request import NO_MARGIN, Margin, Request, measure_request
from ragcore.budget.tokens import TokenCounter
from ragcore.errors import BudgetError, ContextOverflowError, ModelError, Stopped
from ragcore.formats.base import Response
from ragcore.models.calibration import margin_for
from ragcore.models.chat import ChatModel, StreamEvent, strip_thinking
from ragcore.store.counts import recent_counts, record_count
from ragcore.store.database import Database
from ragcore.text.encoding import replace_surrogates

# After a context overflow, the retry's budget is at most this fraction of the rejected request.
_OVERFLOW_RETRY_RATIO = 0.8
_STOP_POLL_SECONDS = 0.1


@dataclass(kw_only=True)
class BudgetedModelClient:
    """Plans, sends and records a turn's model calls."""

    provider: str
    model: ChatModel
    # A cheaper model for every call except the answer and its revision.
    helper_model: ChatModel | None = None
    budget: Budget
    counter: TokenCounter
    callbacks: Sequence[Callback]
    database: Database
    listener: Listener
    stop_event: threading.Event | None = None
    # False only for the baseline that measures an assistant with no budget.
    is_enforcing: bool = True
    calls: list[Call] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # The text of the call in progress. It is kept if the call fails.
    streamed_text: str = ""
    # The margin that the answer was planned with, so that a preview can reuse it.
    answer_margin: Margin = NO_MARGIN

    def estimate_margin(self, purpose: Purpose = "answer") -> Margin:
        """Return the margin for the model that serves `purpose`, from its recently billed tokens."""
        model = self._select_model(purpose)
        if not model.capabilities.is_remote:
            return NO_MARGIN
        observations = recent_counts(self.database, self._get_counts_key(purpose))
        return margin_for(self.provider, observations, model.name)

    def plan_call(self, purpose: Purpose, candidates: Candidates, budget: Budget | None = None) -> Plan:
        """Fit `candidates` to `budget`, by default the turn's.

        Raises:
            BudgetError: The parts that are never trimmed do not fit.
        """
        if not self.is_enforcing:
            return plan_untrimmed(candidates, self.budget, self.counter)
        budget = budget or self.budget
        errors = []
        for offered_candidates, margin, notice in self._iter_plan_options(purpose, candidates, budget):
            try:
                plan = plan_request(purpose, offered_candidates, budget, self.counter, margin, self.callbacks)
            except BudgetError as error:
                errors.append(error)
                continue
            if purpose == "answer":
                self.answer_margin = margin
            self.add_notices(notice)
            return plan
        raise errors[0]

    def add_notices(self, *notices: str) -> None:
        """Add notices for the user, skipping empty ones and duplicates."""
        self.notices += [notice for notice in dict.fromkeys(notices) if notice and notice not in self.notices]

    def stream_answer(self, purpose: Purpose, candidates: Candidates, plan: Plan) -> tuple[Plan, Response]:
        """Stream a response to the listener. After a context overflow, retry once with a smaller budget.

        Returns:
            The plan that was sent last, and its response.

        Raises:
            ModelError: The call failed.
        """
        try:
            return plan, self._send(purpose, plan, forward_text=True)
        except ContextOverflowError as error:
            if not self.is_enforcing:
                raise
            ratio = _OVERFLOW_RETRY_RATIO
            if error.prompt_tokens and error.window_tokens:
                available_tokens = max(error.window_tokens - self.budget.answer_reserve, error.window_tokens / 2)
                ratio = min(ratio, available_tokens / error.prompt_tokens)
            max_tokens = max(int(plan.receipt.total * ratio), 1)
            try:
                plan = self.plan_call(purpose, candidates, replace(self.budget, total=max_tokens))
            except BudgetError:
                raise error from None
            self.notices.append(
                f"The server refused the request as too long, so it was sent again within {max_tokens:,} tokens. "
                "Lower the budget or the answer reserve to fit the model's window."
            )
            return plan, self._send(purpose, plan, forward_text=True)

    def request_json[Output: BaseModel](
        self, purpose: Purpose, candidates: Candidates, output_type: type[Output], *, require_all_passages: bool = False
    ) -> Output | None:
        """Request structured output. On any failure, record it and return None, so that a local rule is used.

        Args:
            purpose: Which helper call this is.
            candidates: The request's content.
            output_type: The Pydantic model that the response must match.
            require_all_passages: Skip the call if the budget would trim any passage.
        """
        budget = replace(self.budget, caps={}, relevance_floor=0)
        try:
            plan = self.plan_call(purpose, replace(candidates, response_schema=_build_schema(output_type)), budget)
            if require_all_passages and plan.kept.passages != candidates.passages:
                raise BudgetError(plan.receipt.trimmed_below, budget.total)
            text = self._send(purpose, plan, forward_text=False).text
            # Small models wrap their JSON in prose or a code fence.
            return output_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
        except BudgetError as error:
            self.record_skipped_call(purpose, error)
        except Stopped:
            return None  # a complete answer is kept, and an answer that has not started never starts
        except ModelError:
            pass  # already recorded with its request
        except ValidationError:
            self.calls[-1] = replace(self.calls[-1], failure="The reply was not the JSON that was asked for.")
        self.notices.append(f"The {purpose} call was skipped and local rules stood in. {self.calls[-1].failure}")
        return None

    def record_skipped_call(self, purpose: Purpose, error: BudgetError) -> None:
        """Record a call that was not sent because it exceeded the budget."""
        failure = f"It needs {error.needed:,} tokens and the budget allows {error.allowed:,}."
        self.calls.append(Call(purpose=purpose, started=time.time(), failure=failure))

    def _iter_plan_options(
        self, purpose: Purpose, candidates: Candidates, budget: Budget
    ) -> Iterator[tuple[Candidates, Margin, str]]:
        """Yield candidates, a margin and a notice for the user, in order of preference."""
        margin = self.estimate_margin(purpose)
        without_thinking = strip_thinking(candidates)
        # More replayed thinking than this would displace the passages.
        if sum(exchange.call.thinking_tokens for exchange in candidates.exchanges) <= budget.total // 3:
            yield candidates, margin, ""
        if without_thinking is not candidates:
            notice = "The model's thinking before its tool call did not fit, so it was not sent back."
            yield without_thinking, margin, notice
        if self._select_model(purpose).capabilities.is_remote:
            notice = "The margin learnt from this model's counts left no room, so the starting margin was used."
            yield without_thinking, margin_for(self.provider, []), notice

    def _send(self, purpose: Purpose, plan: Plan, *, forward_text: bool) -> Response:
        call = Call(
            purpose=purpose,
            started=time.time(),
            request=replace(plan.request, kept=None),
            receipt=plan.receipt,
        )
        self.streamed_text = ""
        try:
            response = self._read_stream(self._select_model(purpose), plan, forward_text)
        except ModelError as error:
            tokens = self.counter.count(replace_surrogates(self.streamed_text))
            self.calls.append(
                replace(call, seconds=time.time() - call.started, failure=str(error), reply_tokens=tokens)
            )
            raise
        self.add_notices(*response.notices)
        if response.usage and response.usage.input_tokens:
            size = measure_request(plan.request, self.counter)
            record_count(self.database, self._get_counts_key(purpose), size, response.usage.input_tokens)
        for callback in self.callbacks:
            response = callback.after_model(response, purpose) or response
        texts = [response.text, *(tool_call.name + tool_call.arguments for tool_call in response.tool_calls)]
        tokens = sum(map(self.counter.count, texts))
        call = replace(call, seconds=time.time() - call.started, reply=response, reply_tokens=tokens)
        self.calls.append(call)
        if self.is_enforcing and call.over_budget:
            self.notices.append(
                f"The provider counted {call.usage.input_tokens:,} tokens for the {purpose} request, over the budget "
                f"of {plan.receipt.budget:,}; our count was {plan.receipt.total:,}. The next request allows for it."
            )
        return response

    def _read_stream(self, model: ChatModel, plan: Plan, forward_text: bool) -> Response:
        if self.stop_event:
            events = _stream_until_stopped(model, plan.request, self.stop_event)
        else:
            events = model.stream(plan.request)
        for event in events:
            if isinstance(event, Response):
                return replace(event, text=replace_surrogates(event.text))
            if not isinstance(event, str):
                self.listener(event)
            elif forward_text and event:
                self.streamed_text += event
                self.listener(replace_surrogates(event))
        raise ModelError(f"{model.name} ended its stream with no complete response. Ask again.")

    def _select_model(self, purpose: Purpose) -> ChatModel:
        return self.model if purpose in ("answer", "revision") else self.helper_model or self.model

    def _get_counts_key(self, purpose: Purpose) -> str:
        return f"{self.provider} {self._select_model(purpose).name} {self.counter.name}"


def _stream_until_stopped(model: ChatModel, request: Request, stop_event: threading.Event) -> Iterator[StreamEvent]:
    """Read a stream on another thread, so that an unresponsive server cannot delay a stop."""
    events: queue.SimpleQueue[StreamEvent | Exception | None] = queue.SimpleQueue()

    def read_events() -> None:
        try:
            for event in model.stream(request):
                if stop_event.is_set():
                    break
                events.put(event)
        except Exception as error:  # re-raised on the turn's thread
            events.put(error)
        events.put(None)

    if not stop_event.is_set():
        threading.Thread(target=copy_context().run, args=[read_events], name="ragcore-reply", daemon=True).start()
    while not stop_event.is_set():
        with suppress(queue.Empty):
            event = events.get(timeout=_STOP_POLL_SECONDS)
            if isinstance(event, Exception):
                raise event
            if event is not None:
                yield event
            elif not stop_event.is_set():
                return
    raise Stopped("The answer was stopped.")


def plan_request(
    purpose: str,
    candidates: Candidates,
    budget: Budget,
    counter: TokenCounter,
    margin: Margin,
    callbacks: Sequence[Callback],
) -> Plan:
    """Run the callbacks and then enforce the budget, so that no callback can exceed it."""
    modified_candidates = apply_before_model(purpose, candidates, callbacks)
    return enforce_budget(modified_candidates, budget, counter, margin=margin, before_callbacks=candidates)


def _build_schema(output_type: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON schema of `output_type`, inlined and without titles or descriptions, which cost tokens."""
    schema = output_type.model_json_schema()
    definitions = schema.pop("$defs", {})

    def minify_node(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        required = {"required": list(node["properties"])} if "properties" in node else {}
        return required | {
            key: minify_node(value) if isinstance(value, dict) else value
            for key, value in node.items()
            if key not in ("title", "description", "default", "required")
        }

    return minify_node(schema)
