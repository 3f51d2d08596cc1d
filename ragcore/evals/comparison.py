"""Two runs side by side, on the cases that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from ragcore.errors import InvalidInputError
from ragcore.evals.cases import Case
from ragcore.evals.metrics import Measure, measure
from ragcore.evals.results import Result
from ragcore.evals.runs import Run


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One case's result in each run."""

    case: Case
    before: Result
    after: Result


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What changed from one run to another."""

    before: Run
    after: Run
    pairs: tuple[Pair, ...]

    @property
    def fixed(self) -> list[Pair]:
        """The cases that failed or ended in an error before, and pass after."""
        return [pair for pair in self.pairs if _worse(pair.before, than=pair.after)]

    @property
    def broken(self) -> list[Pair]:
        """The cases that passed before, and fail or end in an error after."""
        return [pair for pair in self.pairs if _worse(pair.after, than=pair.before)]

    @property
    def metrics(self) -> dict[str, tuple[Measure, Measure]]:
        """Each metric that both runs have, on the cases that both answered; for `passed`, an error is a failure."""

        def counted(result: Result, other: Result) -> Result:
            if not (result.error or other.error):
                return result
            labelled = "passed" in result.scores | other.scores
            return Result(outcome=result.outcome, scores={"passed": result.outcome == "passed"} if labelled else {})

        moot = self.before.setup.moot & self.after.setup.moot
        before = measure([counted(pair.before, pair.after) for pair in self.pairs], moot)
        after = measure([counted(pair.after, pair.before) for pair in self.pairs], moot)
        return {name: (before[name], after[name]) for name in before if name in after}

    @property
    def overflows(self) -> tuple[int, int]:
        """The number of cases with a request over the budget, before and after."""
        return (
            sum(bool(pair.before.scores.get("overflow")) for pair in self.pairs),
            sum(bool(pair.after.scores.get("overflow")) for pair in self.pairs),
        )

    @property
    def labels(self) -> tuple[str, str]:
        """Short names for the two runs."""
        before, after = self.before, self.after
        if before.setup.guarded != after.setup.guarded:
            names = {True: "Full pipeline", False: "Unguarded baseline"}
            return names[before.setup.guarded], names[after.setup.guarded]
        return f"Run {before.id}", f"Run {after.id}"

    @property
    def summary(self) -> str:
        """The finding in a sentence or two."""
        errors = sum(bool(pair.after.error) for pair in self.broken)
        over = " Requests over budget: {} before, {} after.".format(*self.overflows) if any(self.overflows) else ""
        return (
            f"Of {len(self.pairs)} cases in both runs: {len(self.fixed)} fixed, {len(self.broken)} broken"
            f"{f' ({errors} by an error)' if errors else ''}.{over}"
        )

    @property
    def changes(self) -> list[str]:
        """What differed in how the runs were set up."""
        before, after = self.before.setup.conditions, self.after.setup.conditions
        return [f"{name}: {before[name]} → {after.get(name)}" for name in before if before[name] != after.get(name)]


def compare(before: Run, after: Run) -> Comparison:
    """Pair the cases that both runs have, with the same id and question."""
    earlier = {(case.id, case.question): result for case, result in before.scored}
    pairs = tuple(
        Pair(case=case, before=earlier[case.id, case.question], after=result)
        for case, result in after.scored
        if (case.id, case.question) in earlier
    )
    if not pairs:
        raise InvalidInputError(f"Runs {before.id} and {after.id} have no case in common. Pick runs of one suite.")
    return Comparison(before=before, after=after, pairs=pairs)


def comparable(runs: Sequence[Run]) -> tuple[Run, Run] | None:
    """Among runs that are newest first, find the newest two that share a case: the one before, and the one after."""
    asked = [{(case.id, case.question) for case, _ in run.scored} for run in runs]
    for new, old in combinations(range(len(runs)), 2):
        if asked[new] & asked[old]:
            # A baseline is the "before" even though it runs second.
            return (runs[old], runs[new]) if runs[new].setup.guarded else (runs[new], runs[old])
    return None


def _worse(result: Result, *, than: Result) -> bool:
    # A case without labels cannot fail, but it can stop being answered.
    return (than.outcome, result.outcome) in (("passed", "failed"), ("passed", "error"), ("unchecked", "error"))
