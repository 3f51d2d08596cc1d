"""Answer quality at a chosen budget: an ordinary eval run, reused when one is already stored."""

from collections.abc import Iterator
from typing import Any

from ragcore.agent.assistant import Assistant
from ragcore.budget.limits import Budget
from ragcore.errors import RagcoreError
from ragcore.evals.runner import evaluate, resume
from ragcore.evals.runs import PLUMBING, Run, Runs
from ragcore.evals.suites import Suite
from ragcore.models.providers import get_provider_capabilities
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings

_MODEL_CHOICES = {"model", "helper_model", "judge_model", "one_call"}


def conditions(settings: Settings) -> dict[str, Any]:
    """Return the settings, apart from the budget, that a turn depends on."""
    return settings.model_dump(mode="json", exclude=PLUMBING | {"budget"})


def as_swept(settings: Settings, budget: Budget) -> Settings:
    """Return the settings that a point of our curve stands for."""
    return settings.replace(budget=budget, packing="sentences")


def stored_runs(suite: Suite, settings: Settings, assistant: Assistant) -> Iterator[Run]:
    """Yield the runs, newest first and at any budget, on the same cases, documents, rules, examples and settings."""
    collection, runs = assistant.library.collection(), Runs(settings)
    ignored = set() if get_provider_capabilities(settings.provider).is_remote else _MODEL_CHOICES
    wanted = {n: v for n, v in conditions(settings.replace(collection=collection.name)).items() if n not in ignored}
    inputs = (suite.cases, suite.documents, collection.version, collection.profile().version)
    for run in runs.recent(collection=collection.name):
        setup = run.setup
        same = (setup.cases, setup.documents, setup.corpus_version, setup.profile_version) == inputs
        if same and setup.guarded and not setup.own_assistant and wanted.items() <= setup.settings.items():
            yield run


def finished_run(suite: Suite, settings: Settings, assistant: Assistant) -> Run | None:
    """Return the newest finished run at the settings' budget."""
    runs = stored_runs(suite, settings, assistant)
    return next((run for run in runs if run.status == "finished" and run.setup.budget == settings.budget), None)


def answers_at(suite: Suite, settings: Settings, *, progress: Progress = ignore_progress) -> Run:
    """Return a finished run at the settings' budget, starting or resuming one if need be."""
    stored = stored_runs(suite, settings, suite.assistant(settings, progress))
    run = next((run for run in stored if run.setup.budget == settings.budget), None)
    if run is None:
        run = evaluate(suite, settings, progress=progress)
    elif run.status != "finished":
        run = resume(run.id, settings, progress=progress)
    if run.status != "finished":
        raise RagcoreError(f"{run.reason or 'The run was cancelled.'} Finished cases are kept; try again to go on.")
    return run


def answers_text(run: Run) -> str:
    """Sum up a run in a line."""
    measures = (run.metrics[name] for name in ("correct", "passed") if name in run.metrics)
    parts = [f"{m.metric.label.lower()} {m.text} ({m.interval_text}, {m.cases_text})" for m in measures]
    parts += [f"cases in error {run.errors}"] * bool(run.errors)
    return f"At {run.setup.budget.total:,} tokens with {run.setup.model}: {'; '.join(parts)}."
