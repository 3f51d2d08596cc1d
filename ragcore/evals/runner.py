"""Running a suite: answer each case, store it at once, and judge in batches."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

from filelock import Timeout

from ragcore.agent.assistant import Assistant
from ragcore.agent.turn import Turn
from ragcore.budget.limits import Budget
from ragcore.errors import BudgetError, InvalidInputError, ModelError, QuotaError, RagcoreError
from ragcore.evals.cases import Case
from ragcore.evals.judges import Grades, Judge, Judgement, load_judge
from ragcore.evals.metrics import METRICS
from ragcore.evals.results import Result, score, to_sample
from ragcore.evals.runs import PLUMBING, Run, Runs, Setup
from ragcore.evals.suites import Suite, load_suite
from ragcore.models.counters import load_counter
from ragcore.models.providers import connect_model, get_provider_capabilities
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings

# So many failed calls in a row mean a bad key or a dead server, not bad cases.
_FAILURES_IN_A_ROW = 3
_LOCK_SECONDS = 2


def evaluate(
    suite: Suite | str | None = None,
    settings: Settings | None = None,
    *,
    assistant: Assistant | None = None,
    guarded: bool = True,
    progress: Progress = ignore_progress,
) -> Run:
    """Run and store a suite, by default the current collection's cases; unguarded, it is the baseline.

    An `assistant` lends its tools, callbacks and retriever, and its settings unless others are given.
    """
    settings = settings or (assistant.settings if assistant else Settings())
    suite = suite if isinstance(suite, Suite) else load_suite(settings, suite)
    run = create_run(suite, settings, assistant=assistant, guarded=guarded, progress=progress)
    return resume(run.id, settings, assistant=assistant, progress=progress)


def create_run(
    suite: Suite,
    settings: Settings,
    *,
    assistant: Assistant | None = None,
    guarded: bool = True,
    progress: Progress = ignore_progress,
) -> Run:
    """Get the documents ready and store a run for `resume` to carry out."""
    model = (
        connect_model(settings).name if get_provider_capabilities(settings.provider).is_remote else settings.provider
    )
    ready = suite.assistant(settings, progress, like=assistant)
    collection = ready.library.collection()
    setup = Setup(
        suite=suite.name,
        cases=suite.cases,
        documents=suite.documents,
        corpus_version=collection.version,
        profile_version=collection.profile().version,
        settings=ready.settings.model_dump(mode="json", exclude=PLUMBING),
        model=model,
        judge=load_judge(settings).name,
        guarded=guarded,
        own_assistant=assistant is not None,
        started=time.time(),
    )
    return Runs(settings).create(setup)


def resume(
    run_id: int, settings: Settings, *, assistant: Assistant | None = None, progress: Progress = ignore_progress
) -> Run:
    """Answer the cases that a run lacks or that errored, with its own settings and today's key and addresses.

    A spent quota or a failing provider does not raise: the run comes back as stopped, with its reason.
    """
    runs = Runs(settings)
    runs.get(run_id)
    try:
        held = runs.lock(run_id).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise InvalidInputError(f"Run {run_id} is still running. Wait for it, or cancel it first.") from None
    with held:
        deletion_sequence = runs.store.database.get_deletion_sequence()
        run = runs.get(run_id)
        assistant = _assistant_for(run, settings, assistant, progress)
        judge = load_judge(assistant.settings)
        worker = _Worker(runs=runs, run=run, assistant=assistant, judge=judge, deletion_sequence=deletion_sequence)
        runs.store.set_status(run_id, "running")
        try:
            worker.work(lambda done: progress(done, len(run.setup.cases), "Answering"))
        except RagcoreError as error:
            runs.store.set_status(run_id, "stopped", str(error))
        except CancelledError, KeyboardInterrupt:
            runs.cancel(run_id)
            raise
        else:
            runs.store.set_status(run_id, "finished", only_from="running")
    run = runs.get(run_id)
    _attach_scores(run, settings)
    return run


def estimate_calls(cases: int, settings: Settings, *, guarded: bool = True) -> int:
    """Return about how many model calls a run makes, before any doubt, tool call, revision or retry."""
    if not get_provider_capabilities(settings.provider).is_remote:
        return 0
    always = guarded and settings.helper_calls == "always" and not settings.one_call
    helpers = 1 + settings.validator if always else 0
    return cases * (1 + helpers + load_judge(settings).calls_per_sample)


def room_for_cap(suite: Suite, settings: Settings, cap_tokens: int) -> Budget:
    """Return a budget with this retrieval cap, and a total so large that it trims no case's retrieval."""
    count = load_counter(settings.tokenizer).count
    longest = max(
        sum(count(message["content"]) for message in case.history) + count(case.question) for case in suite.cases
    )
    budget = settings.budget
    # The history counts twice, for the facts drawn from it and for its messages' framing.
    total = max(budget.total, Budget().total) + settings.few_shot_tokens + cap_tokens + 2 * longest
    if settings.context_window:
        total = min(total, max(budget.total, settings.context_window - budget.answer_reserve))
    return replace(budget, total=total, caps={**budget.caps, "retrieval": cap_tokens})


@dataclass(frozen=True, kw_only=True)
class _Worker:
    runs: Runs
    run: Run
    assistant: Assistant
    judge: Judge
    # The latest deletion when `run` was loaded.
    deletion_sequence: int

    def work(self, report: Callable[[int], object]) -> None:
        done = {case.id for case, result in self.run.scored if result.outcome != "error"}
        waiting = [(c, turn) for c, result in self.run.scored if result.awaits_judge and (turn := self.run.turn(c.id))]
        batch = self.assistant.settings.judge_concurrency if self.judge.calls_per_sample else 1
        failures = 0
        report(len(done))
        for case in self.run.setup.cases:
            if self.runs.store.status(self.run.id) != "running":
                return
            if case.id in done or self.runs.is_case_deleted(case, self.deletion_sequence):
                continue
            outcome = self._answer(case)
            failures = failures + 1 if isinstance(outcome, ModelError) else 0
            if failures == _FAILURES_IN_A_ROW:
                raise ModelError(f"{failures} cases in a row failed. {outcome}")
            if isinstance(outcome, Turn):
                waiting += self._keep(case, outcome)
            if len(waiting) >= batch:
                self._judge(waiting)
                waiting = []
            done.add(case.id)
            report(len(done))
        self._judge(waiting)

    def _answer(self, case: Case) -> Turn | RagcoreError:
        try:
            return self.assistant.rehearse(case.question, history=case.history, guarded=self.run.setup.guarded)
        except QuotaError:
            raise
        except (BudgetError, InvalidInputError, ModelError) as error:
            needed = error.needed if isinstance(error, BudgetError) else None
            result = Result(outcome="error", error=str(error), needs_tokens=needed)
            self.runs.save(self.run.id, case, result, None, self.deletion_sequence)
            return error

    def _keep(self, case: Case, turn: Turn) -> list[tuple[Case, Turn]]:
        """Store an answer before any judging, since it may have been paid for, and return it if it needs some."""
        if to_sample(case, turn) is None:
            self._save(case, turn, Grades())
            return []
        if self.judge.calls_per_sample:
            self._save(case, turn, None)
        return [(case, turn)]

    def _judge(self, answered: list[tuple[Case, Turn]]) -> None:
        if samples := [sample for case, turn in answered if (sample := to_sample(case, turn))]:
            for (case, turn), grades in zip(answered, self.judge.grade(samples), strict=True):
                self._save(case, turn, grades)

    def _save(self, case: Case, turn: Turn, grades: Grades | None) -> None:
        result = score(case, turn, grades, guarded=self.run.setup.guarded)
        self.runs.save(self.run.id, case, result, turn, self.deletion_sequence)


def _assistant_for(run: Run, settings: Settings, like: Assistant | None, progress: Progress) -> Assistant:
    setup = run.setup
    if setup.own_assistant and like is None:
        raise InvalidInputError(
            f"Run {run.id} measured your own assistant. Resume it in Python: resume({run.id}, settings, assistant=...)."
        )
    if (provider := setup.settings["provider"]) != settings.provider and get_provider_capabilities(provider).is_remote:
        raise InvalidInputError(f"Run {run.id} used the {provider} provider. Select it again to resume the run.")
    suite = Suite(name=setup.suite, cases=setup.cases, documents=setup.documents)
    assistant = suite.assistant(settings.replace(**setup.settings), progress, like=like)
    collection = assistant.library.collection()
    if (collection.version, collection.profile().version) != (setup.corpus_version, setup.profile_version):
        what = "documents" if collection.version != setup.corpus_version else "rules or examples"
        raise InvalidInputError(
            f"The {what} have changed since run {run.id} began, so its results would not add up. Start a new run."
        )
    return assistant


def _attach_scores(run: Run, settings: Settings) -> None:
    if settings.phoenix == "off":
        return
    from ragcore.evals.traces import attach_scores

    attach_scores(settings, {r.turn_id: _annotations(r) for r in run.results.values() if r.turn_id})


def _annotations(result: Result) -> dict[str, float | Judgement]:
    annotations: dict[str, float | Judgement] = {n: v for n, v in result.scores.items() if METRICS[n].is_rate}
    for name, explanation in result.explanations.items():
        value = result.scores[name]
        annotations[name] = Judgement(value, (value >= 0.5) == (METRICS[name].better == "higher"), explanation)
    if result.blame:
        annotations["passed"] = Judgement(0, False, result.blame.detail)
    return annotations
