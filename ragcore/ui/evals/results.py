"""One run's metric cards, causes and cases, and two runs compared."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from ragcore.charts import ZONE_COLOURS
from ragcore.evals import export, figures
from ragcore.evals.blame import CAUSES
from ragcore.evals.comparison import Comparison, comparable, compare
from ragcore.evals.metrics import MEASURE_COLUMNS, Measure
from ragcore.evals.results import OUTCOMES
from ragcore.evals.runs import Run, Runs
from ragcore.evals.suites import Suite
from ragcore.formatting import counted, table_html
from ragcore.settings import Settings
from ragcore.ui import notices, pickers, place
from ragcore.ui.evals import detail, launcher
from ragcore.ui.jobs import Job
from ragcore.ui.text import literal, message
from ragcore.ui.widgets import chart, reporting_errors

# In order of preference; the first eight that a run has become cards.
_CARDS = (
    *("passed", "correct", "evidence", "source_coverage", "router", "trap_declined", "answerable_declined"),
    *("hallucination", "answer_precision", "request_tokens", "answer_words", "best_similarity", "seconds"),
)
_CARDS_SHOWN = 8
# What three lines of a cell hold at 1280 pixels. The table would cut a fourth through its letters.
_QUESTION_CHARS, _ANSWER_CHARS = 100, 125
_LIVE_SECONDS = 2
_UNFINISHED = {
    "waiting": "This run has not started.",
    "cancelled": "This run was cancelled.",
    "stopped": "This run stopped.",
    "interrupted": "This run was interrupted.",
}
_IN_THE_TABLE = (
    *("passed", "correct", "correctness", "evidence", "router", "faithfulness", "structure"),
    *("answer_words", "request_tokens", "turn_tokens", "seconds"),
)


def draw(settings: Settings, runs: Sequence[Run], job: Job | None) -> None:
    """Show the run that is picked, by default the one last started."""
    bar = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    run = {run.id: run for run in runs}.get(place.keep("evals_picked", 0))
    if run is None and not job:
        run = next((run for run in runs if run.setup.guarded), runs[0])
    with bar:
        _pick("Run", runs, run, "evals_picked", label_visibility="collapsed", placeholder="The run under way")
    if run is None or run.status == "running" or (job and run.id in job.output):
        _live(settings, run.id if run else None)
        return
    with bar:
        _actions(settings, run)
    _resumption(settings, run)
    if run.results:
        _overview(run)
        _cases(settings, run)


def _pick(label: str, runs: Sequence[Run], chosen: Run | None, key: str, **options: Any) -> None:
    labels = {run.id: f"{run.title} · {datetime.fromtimestamp(run.setup.started):%d %b %H:%M}" for run in runs}
    remember = partial(st.session_state.__setitem__, key)
    pickers.pick(label, labels, chosen.id if chosen else None, remember, key=f"{key}_box", **options)


@st.fragment(run_every=_LIVE_SECONDS)
def _live(settings: Settings, run_id: int | None) -> None:
    """Follow a run, or the first of the job under way. One with no job belongs to another process."""
    runs, job = Runs(settings), launcher.under_way(settings)
    run_id = run_id or (job.output[0] if job and job.output else None)
    run = runs.get(run_id) if run_id and runs.store.status(run_id) else None
    if run and run.metrics:
        _overview(run)
    if job:
        st.caption("The run goes on if you move a slider, leave this page or reload it.")
    elif run and run.status == "running":
        st.button("Stop this run", key="evals_stop", on_click=runs.cancel, args=(run.id,))
    else:
        st.rerun()


def _actions(settings: Settings, run: Run) -> None:
    with st.popover("All metrics", icon=":material/list:"):
        table = table_html(MEASURE_COLUMNS, [measure.cells for measure in run.metrics.values()])
        st.html(f'<div style="min-width:38rem">{table}</div>')
    with st.popover("Settings", icon=":material/tune:"):
        st.html(table_html(("Setting", "Value"), [(n.capitalize(), v) for n, v in run.setup.conditions.items()]))
    download = ":material/download:"
    st.download_button("CSV", lambda: export.to_csv(run), f"eval-{run.id}.csv", "text/csv", icon=download)
    st.download_button("JSONL", lambda: export.to_jsonl(run), f"eval-{run.id}.jsonl", icon=download)
    # Keyed by the run, so that a click meant for one that has just gone does not reach the next.
    if st.button("Delete", icon=":material/delete:", key=f"evals_delete_{run.id}", type="tertiary"):
        notices.confirm(
            f"Delete run {run.id}?",
            f"{run.title}. Its {counted(len(run.results), 'answer')} and scores go with it; the cases stay.",
            action=partial(Runs(settings).delete, run.id),
            done=f"Deleted run {run.id}.",
        )


def _resumption(settings: Settings, run: Run) -> None:
    if run.status == "finished" and not run.errors:
        return
    errors = [result for result in run.results.values() if result.error]
    if run.status in _UNFINISHED:
        text = f"{_UNFINISHED[run.status]} {run.reason}"
    else:
        text = f"{counted(len(errors), 'case')} ended in an error. {errors[0].error}"
    busy = bool(launcher.under_way(settings))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.warning(message(text), icon=":material/pause_circle:")
        # A run keeps its own budget, so trying again cannot help a request that did not fit.
        if run.status != "finished" or not all(result.needs_tokens for result in errors):
            label = "Retry the errors" if run.status == "finished" else "Resume"
            st.button(label, key="evals_resume", disabled=busy, on_click=launcher.go_on, args=(run, settings))
        if run.needs_tokens:
            total = max(settings.budget.total, math.ceil(run.needs_tokens / 50) * 50)
            suite = Suite(name=run.setup.suite, cases=run.setup.cases, documents=run.setup.documents)
            roomier = settings.model_copy(update={"budget": replace(settings.budget, total=total)})
            label = f"New run at {total:,} tokens"
            st.button(label, key="evals_anew", disabled=busy, on_click=launcher.start, args=(suite, roomier))


def _overview(run: Run) -> None:
    cards, causes = st.columns([8, 5], gap="medium")
    shown = [run.metrics[name] for name in _CARDS if name in run.metrics.keys() - run.setup.moot][:_CARDS_SHOWN]
    cards.html(f'<div class="rc-cards">{"".join(map(_card, shown))}</div>')
    with causes:
        chart(run.figure(height=232), key="evals_failures")
    st.caption(literal(" ".join(run.notes)))


def _card(measure: Measure) -> str:
    metric = measure.metric
    return (
        f'<div title="{escape(metric.meaning)} The range is a 95% interval."><div class="rc-clip">{metric.label}</div>'
        f'<div class="rc-number"><b>{measure.text}</b> <span class="rc-muted">{measure.interval_text}</span></div>'
        f'<div class="rc-muted">{measure.cases_text}<br>{metric.direction}</div></div>'
    )


def _cases(settings: Settings, run: Run) -> None:
    outcomes = [label for outcome, label in OUTCOMES.items() if any(r.outcome == outcome for _, r in run.scored)]
    causes, kinds = [CAUSES[cause] for cause in run.causes], sorted({case.kind for case, _ in run.scored} - {""})
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        outcome = st.segmented_control("Outcome", outcomes, key="evals_outcome", label_visibility="collapsed")
        cause = st.selectbox(
            "Cause", causes, None, placeholder="Any cause", key="evals_cause", label_visibility="collapsed"
        )
        kind = st.selectbox(
            "Kind",
            kinds,
            None,
            placeholder="Any kind",
            format_func=detail.kind_label,
            key="evals_kind",
            label_visibility="collapsed",
        )
        words = st.text_input(
            "Search", placeholder="Search questions and answers", key="evals_words", label_visibility="collapsed"
        )
    shown = [
        (case, result)
        for case, result in sorted(run.scored, key=lambda pair: pair[1].outcome == "passed")
        if outcome in (None, OUTCOMES[result.outcome])
        and cause in (None, result.blame and CAUSES[result.blame.cause])
        and kind in (None, case.kind)
        and words.strip().casefold() in f"{case.id} {case.question} {result.answer}".casefold()
    ]
    table: dict[str, Sequence[object]] = {
        "Outcome": [detail.outcome_label(result) for _, result in shown],
        "Question": [_clipped(case.question, _QUESTION_CHARS) for case, _ in shown],
        "Answer": [_clipped(result.error or result.answer, _ANSWER_CHARS) for _, result in shown],
        "Evidence": [result.scores.get("evidence") for _, result in shown],
        "Tokens": [result.scores.get("request_tokens") for _, result in shown],
    }
    columns = {
        "Outcome": st.column_config.TextColumn(width=140),
        "Question": st.column_config.TextColumn(width=240),
        "Answer": st.column_config.TextColumn(width=300),
        "Evidence": st.column_config.ProgressColumn(
            format="percent", min_value=0, max_value=1, step=0.01, color=ZONE_COLOURS["retrieval"], width=90
        ),
        "Tokens": st.column_config.NumberColumn(format="%d", width=60),
    }
    detail.picker(settings, table, columns, [(run, case) for case, _ in shown], key="evals_table")


def _clipped(text: str, chars: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= chars else f"{text[:chars].rstrip()}…"


def changes(settings: Settings, runs: Sequence[Run]) -> None:
    """Compare the two runs that are picked, by default the newest."""
    ready = [run for run in runs if run.results and run.status != "running"]
    if not (defaults := comparable(ready)):
        st.info(
            "Comparing takes two runs of the same cases. **Run before and after** sets an unguarded baseline against "
            "the full pipeline. Or run the cases, move a slider, and run them again.",
            icon=":material/compare:",
        )
        return
    before, after = (
        next((run for run in ready if run.id == place.keep(f"evals_{side}", 0)), default)
        for side, default in zip(("before", "after"), defaults, strict=True)
    )
    for column, side, run in zip(st.columns(2), ("before", "after"), (before, after), strict=True):
        with column:
            _pick(side.title(), ready, run, f"evals_{side}")
    with reporting_errors():
        _comparison(settings, compare(before, after))


def _comparison(settings: Settings, comparison: Comparison) -> None:
    st.markdown(f"**{literal(comparison.summary)}**")
    picture, numbers = st.columns([2, 1], gap="medium")
    with picture:
        chart(
            figures.before_and_after(comparison.metrics, comparison.labels, len(comparison.pairs), height=300),
            key="evals_comparison",
        )
    metrics = comparison.metrics
    shown = [metrics[name] for name in _IN_THE_TABLE if name in metrics]
    rows = [(before.metric.label, before.text, after.text) for before, after in shown if not before.moot]
    numbers.html(table_html(("Metric", "Before", "After"), rows))
    changed = f"Changed {'; '.join(comparison.changes)}." if comparison.changes else "The settings were the same."
    st.caption(literal(f"Arrows point the better way, and whiskers are 95% intervals. {changed}"))

    # A row opens the run in which its case failed, since that is the one with something to explain.
    moved = [("Broken", pair, comparison.after) for pair in comparison.broken]
    moved += [("Fixed", pair, comparison.before) for pair in comparison.fixed]
    table = {
        "Change": [change for change, _, _ in moved],
        "Question": [pair.case.question for _, pair, _ in moved],
        "Before": [detail.outcome_label(pair.before) for _, pair, _ in moved],
        "After": [detail.outcome_label(pair.after) for _, pair, _ in moved],
    }
    widths = {"Change": 70, "Question": 380, "Before": 190, "After": 190}
    columns = {name: st.column_config.TextColumn(width=width) for name, width in widths.items()}
    if moved:
        detail.picker(settings, table, columns, [(run, pair.case) for _, pair, run in moved], key="evals_moved")
