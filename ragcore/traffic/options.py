"""A policy at a budget: what it saves, what it is known to lose, and how to use it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ragcore.budget.policy import Policy
from ragcore.intervals import Estimate, estimate_rate
from ragcore.progress import Progress, ignore_progress
from ragcore.traffic.bill import Bill
from ragcore.traffic.replay import POLICY_NAMES, Outcome, Replay

# The risk is known only if so many trimmed replies, and such a share of them, could have shown a loss.
_CHECKABLE_REPLIES, _CHECKABLE_SHARE = 20, 0.2


@dataclass(frozen=True, kw_only=True)
class Option:
    """One policy at one budget, priced."""

    name: str
    outcome: Outcome
    # In the provider's tokens. Requests that cannot fit count as logged, and again in `refused_tokens`.
    tokens: int
    refused_tokens: int
    # The dollars for all input, and the share of the untrimmed cost that is saved. A negative share is a rise.
    cost: float
    saving: float
    # The share of replies at risk. None where the log has too little to go on and shows no loss.
    risk: Estimate | None
    is_measured: bool

    @property
    def budget(self) -> int:
        """The budget in tokens."""
        return self.outcome.budget

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return f"{POLICY_NAMES[self.name]} at {self.budget:,} tokens"

    @property
    def settings(self) -> str:
        """The settings file that gives it to the proxy."""
        lines = [
            f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in self._fields(recall=True).items()
        ]
        return "\n".join(["[proxy]", f"budget = {self.budget}", *lines, ""])

    @property
    def python(self) -> str:
        """The line that applies it to a request."""
        arguments = "".join(f", {name}={value!r}" for name, value in self._fields(recall=False).items())
        return f"request = ragcore.fit_request(request, {self.budget}{arguments}).request"

    def _fields(self, *, recall: bool) -> dict[str, object]:
        """Return what differs from the defaults. The proxy recalls by default, and the library does not."""
        own, usual = vars(self.outcome.policy), vars(Policy(recall=recall))
        return {name: list(v) if isinstance(v, tuple) else v for name, v in own.items() if v != usual[name]}


def compare(
    replay: Replay,
    bill: Bill,
    policies: Mapping[str, Policy],
    budgets: Sequence[int],
    progress: Progress = ignore_progress,
) -> list[Option]:
    """Replay each policy at each budget, and price the outcomes."""
    pairs = [(name, budget) for name in policies for budget in sorted(set(budgets))]

    def report(at: int, label: str, done: int, total: int, _: str) -> None:
        progress(at * total + done, len(pairs) * total, label)

    options = []
    for at, (name, budget) in enumerate(pairs):
        outcome = replay.outcome(policies[name], budget, partial(report, at, f"{POLICY_NAMES[name]} at {budget:,}"))
        options.append(price(name, outcome, replay, bill))
    return options


def price(name: str, outcome: Outcome, replay: Replay, bill: Bill) -> Option:
    """Price an outcome, and judge whether the log shows its risk."""
    cost, answered = bill.cost(outcome.sizes), sum(bool(one.request.reply) for one in outcome.trimmed)
    is_measured = outcome.checkable >= max(_CHECKABLE_REPLIES, _CHECKABLE_SHARE * answered)
    risk = estimate_rate(at < len(outcome.losses) for at in range(replay.replies))
    return Option(
        name=name,
        outcome=outcome,
        tokens=round(sum(one.scaled(size[0]) for one, size in zip(replay.requests, outcome.sizes, strict=True))),
        refused_tokens=round(sum(one.scaled(one.tokens) for one in outcome.refused)),
        cost=cost,
        saving=1 - cost / bill.untrimmed_cost if bill.untrimmed_cost else 0,
        risk=risk if is_measured or outcome.losses else None,
        is_measured=is_measured,
    )
