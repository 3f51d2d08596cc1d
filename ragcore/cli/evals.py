"""`ragcore eval` and `ragcore grade`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

from ragcore.cli.common import (
    CollectionOption,
    aside,
    download_models,
    load_settings,
    note,
    print_table,
    progress_bar,
    say,
    write_file,
)
from ragcore.errors import InvalidInputError, RagcoreError
from ragcore.formatting import counted

if TYPE_CHECKING:
    from ragcore.evals.runs import Run
    from ragcore.evals.suites import Suite
    from ragcore.evals.traces import TraceSummary
    from ragcore.settings import Settings

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FIELD", help="Read a column of the file as this field; NAME= ignores it. Can be repeated."
    ),
]
_LISTED = 10
_QUESTION_CHARS = 70


def evaluate(
    suite: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SUITE]",
            help="A suite's folder, or a JSONL, CSV or Excel file; by default the collection's cases.",
        ),
    ] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", help="Tokens for each request.")] = None,
    retrieval_cap: Annotated[
        int | None, typer.Option(metavar="N", help="Tokens for retrieval; without --budget, its only limit.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first N cases, or newest N traces.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row for each case: JSONL, or .csv.")] = None,
    k: Annotated[int | None, typer.Option("--k", metavar="N", help="The number of few-shot examples.")] = None,
    min_sim: Annotated[float | None, typer.Option(metavar="X", help="An example's least similarity.")] = None,
    persona: Annotated[bool | None, typer.Option("--persona/--no-persona", help="Use the support persona.")] = None,
    validate: Annotated[bool | None, typer.Option("--validate/--no-validate", help="Check and revise drafts.")] = None,
    fail_under: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC=VALUE", help="Exit with 1 if a metric is worse than this. Can be repeated."),
    ] = None,
    baseline: Annotated[bool, typer.Option("--baseline", help="Also run unguarded, and compare the two.")] = False,
    compare: Annotated[int | None, typer.Option(metavar="RUN", help="Compare with an earlier run.")] = None,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="With --compare, exit with 1 if a case that passed now fails.")
    ] = False,
    column: ColumnOption = None,
    resume: Annotated[int | None, typer.Option(metavar="RUN", help="Finish a run, with its own settings.")] = None,
    runs: Annotated[bool, typer.Option("--runs", help="List the stored runs instead.")] = False,
    from_traces: Annotated[bool, typer.Option("--from-traces", help="Judge the turns in Phoenix instead.")] = False,
    collection: CollectionOption = None,
) -> None:
    """Run a suite of cases, and say why each failure happened."""
    from ragcore.evals import metrics
    from ragcore.evals.runs import Runs

    chosen = {"few_shot_k": k, "few_shot_min_similarity": min_sim, "persona": persona, "validator": validate}
    settings = load_settings(collection=collection, **chosen)
    of_new_run = (suite, column or None, budget, retrieval_cap, baseline or None, *chosen.values())
    if runs:
        return _list_runs(Runs(settings).recent())
    if from_traces:
        _refuse("--from-traces takes only --limit", *of_new_run, out, fail_under or None, compare, resume)
        return _judge_traces(settings, limit)

    if fail_on_regression and (compare is None or baseline):
        raise InvalidInputError("--fail-on-regression needs --compare RUN, without --baseline. --runs lists the runs.")
    thresholds = dict(map(metrics.parse_threshold, fail_under or ()))
    before = None if compare is None else Runs(settings).get(compare)
    if resume is not None:
        _refuse("--resume keeps the run's own suite and settings", *of_new_run, limit)
        _check_writable(out, None)
        run = _finish(resume, settings)
    else:
        cases = read_suite(settings, suite, column).first(limit)
        _check_writable(out, suite)
        download_models(settings)
        settings = _with_budget(settings, cases, budget, retrieval_cap)
        run = _start(cases, settings, guarded=True)
        if baseline and run.status == "finished":
            before = _start(cases, settings, guarded=False)

    _show_run(run)
    _write(run, out)
    _require_finished(run)
    broken = _show_comparison(before, run) if before else 0
    if before and baseline:
        _require_finished(before)
    faults = [f"{counted(broken, 'case')} broke since run {compare}."] if broken and fail_on_regression else []
    if run.errors and (thresholds or run.errors == len(run.results)):
        faults.append(f"{run.errors} of {len(run.results)} cases ended in an error; the reasons are above.")
    if faults := faults + metrics.shortfalls(run.metrics, thresholds):
        raise RagcoreError(f"The run fell short: {' '.join(faults)}")
    return None


def read_suite(settings: Settings, path: Path | None, columns: list[str] | None) -> Suite:
    """Load a suite, and say how its file's columns were read."""
    from ragcore.evals.suites import load_suite

    if columns and (path is None or not all("=" in column for column in columns)):
        raise InvalidInputError('--column takes NAME=FIELD, as in --column "Ask=question", and needs a file of cases.')
    chosen = {
        name.strip(): field.strip().lower() or None for name, _, field in (c.rpartition("=") for c in columns or ())
    }
    suite = load_suite(settings, path, columns=chosen)
    if suite.note:
        note(suite.note)
    return suite


def _refuse(rule: str, *options: object) -> None:
    if any(option is not None for option in options):
        raise InvalidInputError(f"{rule}. Leave out the other options.")


def _with_budget(settings: Settings, suite: Suite, total: int | None, cap: int | None) -> Settings:
    from ragcore.agent.inputs import validate_budget
    from ragcore.evals.runner import room_for_cap

    budget = settings.budget if cap is None else room_for_cap(suite, settings, cap)
    return settings.replace(budget=validate_budget(budget if total is None else replace(budget, total=total), settings))


def _start(suite: Suite, settings: Settings, *, guarded: bool) -> Run:
    from ragcore.evals.runner import create_run, estimate_calls

    with progress_bar("Indexing") as report:
        run = create_run(suite, settings, guarded=guarded, progress=report)
    if calls := estimate_calls(len(suite.cases), settings, guarded=guarded):
        note(f"Run {run.id} makes about {calls:,} model calls.")
    return _finish(run.id, settings)


def _finish(run_id: int, settings: Settings) -> Run:
    from ragcore.evals.runner import resume

    try:
        with progress_bar("Answering") as report:
            return resume(run_id, settings, progress=report)
    except KeyboardInterrupt:
        note(f"Stopped. Finished cases are kept; go on with `ragcore eval --resume {run_id}`.")
        raise


def _require_finished(run: Run) -> None:
    if run.status != "finished":
        raise RagcoreError(
            f"{run.reason or 'The run was cancelled.'} {len(run.results)} of {len(run.setup.cases)} cases are kept; "
            f"go on with `ragcore eval --resume {run.id}`."
        )


def _check_writable(out: Path | None, suite: Path | None) -> None:
    """Find a bad output path before the run, not after it."""
    if out is None:
        return
    cases = [] if suite is None else [suite, *suite.glob("cases.*")]
    if any(out.resolve() == path.resolve() for path in cases):
        raise InvalidInputError(f"Writing to {out} would destroy the cases. Choose another output file.")
    write_file(out, b"", "ab")


def _write(run: Run, out: Path | None) -> None:
    from ragcore.evals.export import to_csv, to_jsonl

    if out:
        write_file(out, to_csv(run) if out.suffix.lower() == ".csv" else to_jsonl(run))
        say(f"Wrote {out}.")


def _judge_traces(settings: Settings, limit: int | None) -> None:
    from ragcore.evals.traces import judge_traces

    with progress_bar("Judging traces") as report:
        summary = judge_traces(settings, limit, lambda done: report(done, limit, f"{done:,} turns judged"))
    _show_traces(summary)


def grade(
    rows: Annotated[Path, typer.Argument(metavar="ROWS", help="JSON lines of id, question, context and answer.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write each id and its support, from 0 to 1.")],
) -> None:
    """Judge how well each answer is supported by its context."""
    from ragcore.evals.judges.grading import grade_file

    settings = load_settings()
    with progress_bar("Grading") as report:
        summary = grade_file(rows, out, settings, report)
    mean = "" if summary.mean_support is None else f", mean support {summary.mean_support:.2f}"
    say(f"{summary.faithful:,} of {summary.rows:,} answers are faithful, {summary.unscored:,} unscored{mean}.")
    say(f"Judge: {summary.judge}. Wrote {out}.")


def _show_run(run: Run) -> None:
    """Print a run's metrics, the causes of its failures, and its errors."""
    from ragcore.evals.blame import CAUSES
    from ragcore.evals.metrics import MEASURE_COLUMNS

    say(run.title)
    # By the names that --fail-under takes.
    print_table(MEASURE_COLUMNS, [(name, *measure.cells[1:]) for name, measure in run.metrics.items()])
    print_table(("Cause of failure", "Cases"), [(CAUSES[cause], str(count)) for cause, count in run.causes.items()])
    errors = Counter(result.error for result in run.results.values() if result.error)
    print_table(("Cases", "Error"), [(str(count), error) for error, count in errors.most_common(3)])
    say()
    for line in run.notes:
        aside(line)


def _show_comparison(before: Run, after: Run) -> int:
    """Print two runs' metrics side by side and the first of the cases that changed, and return how many broke."""
    from ragcore.evals.comparison import compare

    comparison = compare(before, after)
    print_table(("Metric", *comparison.labels), [(name, a.text, b.text) for name, (a, b) in comparison.metrics.items()])
    for title, pairs in (("Fixed", comparison.fixed), ("Broken", comparison.broken)):
        listed = [(pair.case.id, shorten(pair.case.question, _QUESTION_CHARS)) for pair in pairs[:_LISTED]]
        more = [("", f"and {len(pairs) - _LISTED} more")] if len(pairs) > _LISTED else []
        print_table((title, ""), listed + more)
    say(f"\n{comparison.summary}")
    return len(comparison.broken)


def _list_runs(runs: Sequence[Run]) -> None:
    """Print a line for each run."""
    if not runs:
        say("No runs are stored yet. Start one with `ragcore eval`.")
    for run in runs:
        passed = f", {run.metrics['passed'].text} passed" if "passed" in run.metrics else ""
        say(f"{run.title}: {run.status}, {len(run.results)} of {len(run.setup.cases)} cases{passed}")


def _show_traces(summary: TraceSummary) -> None:
    """Print what judging the recorded turns found."""
    say(
        f"Read {summary.turns:,} turns: {summary.attached:,} scored in Phoenix, {summary.unscored:,} unscored, "
        f"{summary.skipped:,} declined or without context."
    )
    for label, rate in (("Faithfulness", summary.faithfulness), ("Hallucination", summary.hallucination_rate)):
        if rate is not None:
            say(f"{label}: {rate:.0%}")
    aside(f"Judge: {summary.judge}.")
