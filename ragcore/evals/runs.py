"""Stored eval runs: what was run, how far it got, and what it found."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter

from ragcore.agent.records import dump_turn, load_turn
from ragcore.agent.turn import Turn
from ragcore.budget.limits import Budget
from ragcore.errors import InvalidInputError
from ragcore.evals.blame import CAUSES, Fault
from ragcore.evals.cases import Case
from ragcore.evals.metrics import MEASURE_COLUMNS, Measure, measure
from ragcore.evals.results import Result
from ragcore.formatting import table_html
from ragcore.knowledge.library import collection_title
from ragcore.models.providers import get_provider_capabilities
from ragcore.settings import Settings
from ragcore.store import deletions
from ragcore.store.database import Database
from ragcore.store.evals import EvalStore

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

RunStatus = Literal["waiting", "running", "finished", "cancelled", "stopped", "interrupted"]
# These say where and how fast a run goes, and change no answer. They are not stored: an address may hold a password.
PLUMBING = {
    "home",
    "base_url",
    "chroma_url",
    "chroma_timeout_seconds",
    "phoenix",
    "requests_per_minute",
    "timeout_seconds",
    "judge_concurrency",
}
_MAX_ID = 2**63


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that is needed to repeat a run, apart from keys and addresses."""

    suite: str
    cases: tuple[Case, ...]
    documents: Path | None
    corpus_version: str
    profile_version: str = ""
    settings: dict[str, Any]
    model: str
    judge: str
    guarded: bool
    # It measured the caller's own assistant, whose tools, callbacks and retriever are not stored.
    own_assistant: bool = False
    # Seconds since the epoch.
    started: float

    @property
    def budget(self) -> Budget:
        """The budget that the run was given."""
        return Budget(**self.settings["budget"])

    @property
    def moot(self) -> set[str]:
        """The metrics that cannot fail: quotes invent nothing, and only a provider's count can pass the budget."""
        model = get_provider_capabilities(self.settings["provider"])
        names = set() if model.can_generate else {"faithfulness", "hallucination"}
        return names if model.is_remote or not self.guarded else names | {"overflow"}

    @property
    def conditions(self) -> dict[str, str]:
        """The settings, model and corpus version, in words."""
        budget = {f"budget {name}": value for name, value in self.settings["budget"].items()}
        others = {name: value for name, value in self.settings.items() if name != "budget"}
        versions = {"corpus version": self.corpus_version, "version of rules and examples": self.profile_version}
        values = (
            budget
            | others
            | {"collection": collection_title(others.get("collection") or "")}
            | {"model": self.model, **versions, "guards": self.guarded, "own assistant": self.own_assistant}
        )
        return {name.replace("_", " "): _plain(value) for name, value in values.items()}


_SETUP, _RESULT = TypeAdapter(Setup), TypeAdapter(Result)


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run as it stood when it was loaded."""

    id: int
    status: RunStatus
    # Why it stopped.
    reason: str
    setup: Setup = field(repr=False)
    # By case id, in the suite's order.
    results: dict[str, Result] = field(repr=False)
    store: EvalStore = field(repr=False, compare=False)

    @cached_property
    def metrics(self) -> dict[str, Measure]:
        """The metrics that apply, by name."""
        return measure(self.results.values(), self.setup.moot)

    @property
    def scored(self) -> list[tuple[Case, Result]]:
        """The cases that have a result, with it."""
        return [(case, self.results[case.id]) for case in self.setup.cases if case.id in self.results]

    @property
    def causes(self) -> dict[Fault, int]:
        """The number of failures of each cause that occurred, in the pipeline's order."""
        counts = Counter(result.blame.cause for result in self.results.values() if result.blame)
        return {cause: counts[cause] for cause in CAUSES if counts[cause]}

    @property
    def errors(self) -> int:
        """The number of cases that ended in an error, which count in no metric."""
        return sum(result.outcome == "error" for result in self.results.values())

    @property
    def needs_tokens(self) -> int | None:
        """The least budget at which every case's question would fit, if some did not."""
        return max((result.needs_tokens for result in self.results.values() if result.needs_tokens), default=None)

    @property
    def title(self) -> str:
        """The run in one line."""
        setup, budget = self.setup, self.setup.budget
        caps = "".join(f", {zone} cap {tokens:,}" for zone, tokens in budget.caps.items())
        name = f"Run {self.id}" if setup.guarded else f"Run {self.id} (unguarded)"
        return f"{name} · {collection_title(setup.suite)} · {budget.total:,} tokens{caps} · {setup.model}"

    @property
    def notes(self) -> list[str]:
        """What a reader must know to take the figures rightly."""
        setup = self.setup
        left, generated = len(setup.cases) - len(self.results), sum(case.generated for case in setup.cases)
        missing = Counter(name for result in self.results.values() for name in result.missing_sections)
        unchecked = sum(result.outcome == "unchecked" for result in self.results.values())
        sections = ", ".join(f"{name} ({count})" for name, count in missing.items())
        notes = (
            (left, f"Not run yet: {left} of {len(setup.cases)} cases."),
            (self.errors, f"Errors, which count in no metric: {self.errors} of {len(setup.cases)} cases."),
            (self.needs_tokens, f"Some did not fit: start a new run with at least {self.needs_tokens or 0:,} tokens."),
            (unchecked, f"Without labels, and so unable to fail: {unchecked} of {len(setup.cases)} cases."),
            (generated, f"Generated from the documents, and likely to flatter: {generated} of the cases."),
            (missing, f"Persona sections missing: {sections}."),
            (True, f"Judged by: {setup.judge}."),
            (
                "hallucination" in setup.moot,
                "Local answers are quotes, so hallucination does not apply.",
            ),
        )
        return [note for applies, note in notes if applies]

    def turn(self, case_id: str) -> Turn | None:
        """Load the turn that answered a case, unless the case ended in an error."""
        record = self.store.turn(self.id, case_id)
        return load_turn(record) if record else None

    def table(self) -> list[dict[str, Any]]:
        """Return one flat row for each case, with a column for each metric."""
        return [
            {
                "id": case.id,
                "kind": case.kind,
                "question": case.question,
                "expected": " | ".join(case.answers),
                "answer": result.answer,
                **result.finding,
                **{name: result.scores.get(name) for name in self.metrics},
                "unscored": ", ".join(result.unscored),
                "missing_sections": ", ".join(result.missing_sections),
            }
            for case, result in self.scored
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each case."""
        import pandas as pd

        return pd.DataFrame(self.table())

    def figure(self, *, height: int = 300) -> Figure:
        """Chart the failures by cause."""
        from ragcore.evals.figures import failures

        checked = sum(result.outcome in ("passed", "failed") for result in self.results.values())
        return failures(self.causes, checked, self.setup.budget.total, height=height)

    def _repr_html_(self) -> str:
        causes = [(CAUSES[cause], count) for cause, count in self.causes.items()]
        return (
            "<div><style>.rc-table :is(td, th) { text-align: left }</style>"
            + f"<p><strong>{escape(self.title)}</strong></p>"
            + table_html(MEASURE_COLUMNS, [measure.cells for measure in self.metrics.values()])
            + (table_html(("Cause of failure", "Cases"), causes) if causes else "")
            + f"<p>{escape(' '.join([self.reason, *self.notes]).strip())}</p></div>"
        )


class Runs:
    """The runs in one home, safe to share between threads and processes."""

    def __init__(self, settings: Settings) -> None:
        self.store = EvalStore(Database(settings.home))
        self._locks = settings.home / "locks"

    def create(self, setup: Setup) -> Run:
        """Store a run that has yet to start."""
        collection = None if setup.documents else setup.settings["collection"]
        return self.get(self.store.create(collection, _SETUP.dump_json(setup).decode(), "waiting"))

    def get(self, run_id: int) -> Run:
        """Load a run."""
        # Asked first: a run that ends between the two looks must not pass for one that was killed.
        abandoned = 0 < run_id < _MAX_ID and self.store.status(run_id) == "running" and not self._held(run_id)
        stored = self.store.run(run_id) if 0 < run_id < _MAX_ID else None
        if stored is None:
            raise InvalidInputError(f"There is no run {run_id}. `ragcore eval --runs` lists those that are stored.")
        setup = _SETUP.validate_json(stored.setup)
        results = {c.id: _RESULT.validate_json(stored.results[c.id]) for c in setup.cases if c.id in stored.results}
        status = "interrupted" if abandoned and stored.status == "running" else cast(RunStatus, stored.status)
        return Run(id=run_id, status=status, reason=stored.reason, setup=setup, results=results, store=self.store)

    def recent(self, limit: int = 30, *, collection: str | None = None) -> list[Run]:
        """Load the newest runs; with a collection, leave out those on other collections."""
        return [self.get(run_id) for run_id in self.store.ids(collection)[:limit]]

    def save(self, run_id: int, case: Case, result: Result, turn: Turn | None, deletion_sequence: int) -> None:
        """Store one case's result, without any text that was deleted after `deletion_sequence`."""
        self.store.save(
            run_id,
            case.id,
            _RESULT.dump_json(result).decode(),
            dump_turn(turn) if turn else None,
            chat_turn=case.chat_turn,
            deletion_sequence=deletion_sequence,
        )

    def is_case_deleted(self, case: Case, deletion_sequence: int) -> bool:
        """Return whether text was deleted after `deletion_sequence` from the chat turn that `case` was saved from."""
        return deletions.turn_scope(case.chat_turn) in self.store.database.get_scopes_since(deletion_sequence)

    def cancel(self, run_id: int) -> None:
        """Have a run stop after the case in hand, whichever process is running it."""
        self.store.set_status(run_id, "cancelled", only_from="running")

    def delete(self, run_id: int) -> None:
        """Remove a run."""
        self.store.delete(run_id)

    def lock(self, run_id: int) -> BaseFileLock:
        """Return the lock that a run's worker holds, which the system releases if the worker is killed."""
        return FileLock(self._locks / f"eval-{run_id}.lock")

    def _held(self, run_id: int) -> bool:
        try:
            with self.lock(run_id).acquire(timeout=0):
                return False
        except Timeout:
            return True


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {amount}" for name, amount in value.items()) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "default" if value is None else str(value)
