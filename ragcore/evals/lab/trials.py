"""One retrieved case, planned at any budget by our pipeline and by two simpler ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ragcore.agent.tools import calculator
from ragcore.agent.turn import Turn
from ragcore.budget.candidates import Candidates
from ragcore.budget.enforcer import Plan, enforce_budget
from ragcore.budget.limits import MAX_TOKENS, Budget
from ragcore.budget.policy import ASSISTANT, PLAIN_WINDOW
from ragcore.errors import BudgetError
from ragcore.evals.cases import Case
from ragcore.evals.evidence import Labels, Sent
from ragcore.knowledge.search import whole_chunks
from ragcore.models.counters import load_counter

Method = Literal["ours", "chunks", "naive"]
METHODS: dict[Method, str] = {"ours": "Best sentences", "chunks": "Whole chunks", "naive": "Plain app"}
NAIVE_CHUNKS = 4
# Budgets are multiples of the slider's step.
STEP_TOKENS = 10
# With every share given to retrieval, the enforcer drops all history before it cuts a chunk.
_NAIVE_LIMITS = Budget(shares={"system": 0, "retrieval": 100, "memory": 0, "history": 0}, relevance_floor=0)


@dataclass(frozen=True, kw_only=True)
class Planned:
    """How much of what a case needs was in its request, and the request's tokens by zone."""

    score: float
    zones: dict[str, int]


NOT_SENT = Planned(score=0.0, zones={})


class Trial:
    """A case and the turn that retrieved for it."""

    def __init__(self, case: Case, turn: Turn, offered: Candidates) -> None:
        """The turn gives the margin, the floor and the caps; `offered` is its candidates after the callbacks."""
        assert turn.candidates
        self._labels, self._margin = Labels(case, turn), turn.margin
        self._counter = load_counter(turn.receipt.tokenizer)
        self.has_history = bool(offered.history)
        endless = replace(turn.budget, total=MAX_TOKENS)
        self._offered: dict[Method, Candidates] = {
            "ours": offered,
            "chunks": replace(offered, passages=whole_chunks(offered.passages)),
            "naive": _naive(turn.candidates),
        }
        roomy = {method: self._plan(method, endless) for method in METHODS}
        if not endless.caps:
            # What is under the floor is out at every budget, and planning without it is several times quicker.
            self._offered = {m: replace(c, passages=roomy[m].kept.passages) for m, c in self._offered.items()}
        self.untrimmed = {method: self._scored(plan) for method, plan in roomy.items()}
        self.trimmed_below = {method: plan.receipt.trimmed_below for method, plan in roomy.items()}
        self.minimum_budget = roomy["ours"].receipt.minimum_budget

    def at(self, method: Method, budget: Budget) -> Planned:
        """Plan the request; one whose fixed part does not fit scores 0."""
        if budget.total >= self.trimmed_below[method]:
            return self.untrimmed[method]
        try:
            return self._scored(self._plan(method, budget))
        except BudgetError:
            return NOT_SENT

    def changes(
        self, method: Method, limits: Budget, low: tuple[int, float], high: tuple[int, float]
    ) -> Iterator[tuple[int, float]]:
        """Yield each budget, with its score, at which the score changes between two such pairs."""
        if low[1] == high[1]:
            return
        if high[0] - low[0] <= STEP_TOKENS:
            yield high
            return
        total = (low[0] + high[0]) // (2 * STEP_TOKENS) * STEP_TOKENS
        middle = total, self.at(method, replace(limits, total=total)).score
        yield from self.changes(method, limits, low, middle)
        yield from self.changes(method, limits, middle, high)

    def _plan(self, method: Method, budget: Budget) -> Plan:
        profile = ASSISTANT
        if method == "naive":
            budget = replace(_NAIVE_LIMITS, total=budget.total)
            profile = PLAIN_WINDOW
        return enforce_budget(self._offered[method], budget, self._counter, margin=self._margin, profile=profile)

    def _scored(self, plan: Plan) -> Planned:
        return Planned(score=self._labels.needs_kept(Sent.of(plan)), zones=dict(plan.receipt.zones))


def _naive(offered: Candidates) -> Candidates:
    """Keep the best few chunks and all history, scoring sentences by place so that the cut falls at the end."""
    chunks = offered.passages[:NAIVE_CHUNKS]
    places = iter(range(sum(len(chunk.sentences) for chunk in chunks)))
    return Candidates(
        rules=offered.rules,
        question=offered.question,
        tools=tuple(tool for tool in offered.tools if tool.name != calculator.__name__),
        passages=tuple(
            replace(chunk, sentences=tuple(replace(s, score=1 / (1 + next(places))) for s in chunk.sentences))
            for chunk in chunks
        ),
        history=offered.history,
    )
