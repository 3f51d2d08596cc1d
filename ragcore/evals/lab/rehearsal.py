"""Turns as a language model would get them, helper calls included, with nothing sent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ragcore.agent.assistant import Assistant
from ragcore.agent.model_client import BudgetedModelClient
from ragcore.agent.turn import Turn
from ragcore.budget.limits import MAX_TOKENS
from ragcore.budget.request import MESSAGE_FRAMING_TOKENS, Request
from ragcore.errors import ModelError
from ragcore.evals.cases import Case
from ragcore.evals.lab.results import TurnSizes
from ragcore.evals.lab.trials import Trial
from ragcore.formats.base import Response
from ragcore.models.chat import ModelCapabilities
from ragcore.models.counters import load_counter
from ragcore.models.providers import DEFAULT_MODELS, get_provider_capabilities
from ragcore.progress import Progress
from ragcore.settings import Settings
from ragcore.store.database import Database

_CHECKED_CASES = 6


def rehearse_all(cases: Sequence[Case], ready: Assistant, progress: Progress) -> Iterator[Turn]:
    """Answer each case locally with no limit, recording the helper calls that a language model would get."""
    local = ready.with_settings(
        ready.settings.replace(provider="local", packing="sentences", phoenix="off", context_window=None)
    )
    local.library = ready.library  # its embedder may need the selected provider's key
    helper = _Unplugged("", ModelCapabilities(is_remote=False))
    for done, case in enumerate(cases):
        progress(done, len(cases), f"Searching for case {done + 1} of {len(cases)}")
        turn = local.rehearse(case.question, history=case.history, budget=MAX_TOKENS, helper=helper)
        yield replace(turn, margin=unplugged_gate(ready.settings, turn.receipt.tokenizer).estimate_margin())


def turn_sizes(trials: Sequence[Trial], turns: Sequence[Turn], check_tokens: float) -> TurnSizes:
    """Sum up the turns that had a request, with their trials."""
    count = load_counter(turns[0].receipt.tokenizer).count
    helpers = [call.receipt for turn in turns for call in turn.calls if call.receipt and call.purpose != "answer"]
    answer_tokens = fmean(count(turn.answer) for turn in turns)
    sizes = (trial.untrimmed["ours"].zones for trial in trials)
    return TurnSizes(
        opening_tokens=tuple(sum(zones.values()) - zones["history"] for zones in sizes),
        exchange_tokens=fmean(count(turn.question) for turn in turns) + answer_tokens + 2 * MESSAGE_FRAMING_TOKENS,
        answer_tokens=answer_tokens,
        helper_calls=len(helpers) / len(turns),
        helper_tokens=sum(receipt.total for receipt in helpers) / len(turns),
        check_tokens=check_tokens,
    )


def unplugged_gate(settings: Settings, tokenizer: str) -> BudgetedModelClient:
    """Return a gate with the selected provider's margin and no connection."""
    return BudgetedModelClient(
        provider=settings.provider,
        model=_Unplugged(
            settings.model or DEFAULT_MODELS.get(settings.provider, ""), get_provider_capabilities(settings.provider)
        ),
        budget=settings.budget,
        counter=load_counter(tokenizer),
        callbacks=(),
        database=Database(settings.home),
        listener=lambda event: None,
    )


def validator_tokens(cases: Sequence[Case], ready: Assistant, progress: Progress) -> float:
    """Size the validator's request on a few cases. A quote never needs it, but a model's own wording may."""
    settings = ready.settings
    if settings.helper_calls == "always" or settings.persona or settings.one_call or not settings.validator:
        return 0
    few = cases[:: math.ceil(len(cases) / _CHECKED_CASES)]
    turns = rehearse_all(few, ready.with_settings(settings.replace(helper_calls="always")), progress)
    calls = (call for turn in turns for call in turn.calls if call.purpose == "validator")
    return fmean([call.receipt.total for call in calls if call.receipt] or [0])


@dataclass
class _Unplugged:
    """Stands where a language model would, so that a gate plans and records each request but sends none."""

    name: str
    capabilities: ModelCapabilities

    def stream(self, request: Request) -> Iterator[Response]:
        raise ModelError("The request was only measured.")
