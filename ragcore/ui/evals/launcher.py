"""Starting runs, and following their progress."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st

from ragcore.evals.cases import Case
from ragcore.evals.runner import create_run, estimate_calls, resume
from ragcore.evals.runs import Run
from ragcore.evals.suites import Suite
from ragcore.formatting import counted, table_html
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import Library
from ragcore.models.providers import get_provider_capabilities
from ragcore.settings import Settings
from ragcore.ui import jobs, place, readiness, session
from ragcore.ui.evals import editor
from ragcore.ui.evals.detail import kind_label
from ragcore.ui.text import heading_html
from ragcore.ui.widgets import kept, reporting_errors

_QUICK_CASES = 10
_KINDS_SHOWN = 10
_BLAME = (
    ("Misrouted", "The question never reached the search."),
    ("Never retrieved", "The search missed the evidence."),
    ("Below the floor", "It was found, but scored too low."),
    ("Trimmed", "The budget cut it. You get the budget at which it returns."),
    ("Answered wrongly", "It was in the request, and the answer missed it."),
    ("Not declined", "There was no answer to give."),
)


def header(settings: Settings, collection: Collection, cases: Sequence[Case]) -> None:
    """Draw the title with the run buttons, and the progress of any run under way."""
    bar = st.container(horizontal=True, vertical_alignment="center", gap="small")
    bar.title("Evals", anchor=False)
    # One slot, so that the tabs below keep their place, and so their state, whatever is shown here.
    with st.container(gap="xsmall"), reporting_errors():
        jobs.draw(_key(settings))
        editor.warn_if_unsaved(collection)
        if not cases:
            return
        suite, busy = Suite(name=collection.name, cases=tuple(cases)), bool(under_way(settings))
        remote = get_provider_capabilities(settings.provider).is_remote
        place.keep("evals_quick", True)
        if remote and len(cases) > _QUICK_CASES and bar.toggle("Quick subset", **kept("evals_quick")):
            suite = suite.spread(_QUICK_CASES)
        bar.button(
            "Run before and after",
            icon=":material/compare:",
            key="evals_both",
            disabled=busy,
            help="Runs the cases with the full pipeline, then with no router, grounding, declining or enforcer.",
            on_click=start,
            args=(suite, settings, (True, False)),
        )
        bar.button(
            f"Run {counted(len(suite.cases), 'case')} at {settings.budget.total:,} tokens",
            type="primary",
            icon=":material/play_arrow:",
            key="evals_run",
            disabled=busy,
            on_click=start,
            args=(suite, settings),
        )
        if remote and not busy:
            calls, baseline = (estimate_calls(len(suite.cases), settings, guarded=g) for g in (True, False))
            st.caption(
                f"A run makes about **{calls:,} model calls**, judging included, and before and after about "
                f"{calls + baseline:,}. Doubtful turns, tool calls and revisions add to that."
            )


def start(suite: Suite, settings: Settings, guards: Sequence[bool] = (True,)) -> None:
    """Begin a run for each of `guards`, one after another, and show the first."""
    prepare = readiness.preparation(Library(settings).collection())

    def work(job: jobs.Job) -> None:
        prepare(job.progress)
        for guarded in guards:
            if not _carry_out(create_run(suite, settings, guarded=guarded, progress=job.progress), settings, job):
                return

    _launch(settings, work)
    st.session_state.update(evals_picked=0, evals_before=0, evals_after=0, evals_view="Results")


def go_on(run: Run, settings: Settings) -> None:
    """Finish a run, and retry its errors."""
    _launch(settings, partial(_carry_out, run, settings))


def under_way(settings: Settings) -> jobs.Job | None:
    """Return the collection's job, whose output is the ids of the runs that it has begun."""
    return next(iter(jobs.running(_key(settings))), None)


def _key(settings: Settings) -> str:
    return f"evals_{settings.collection}"


def _launch(settings: Settings, work: Callable[[jobs.Job], object]) -> None:
    session.stay_with(settings.collection)
    if not under_way(settings):  # a second click, or another tab's
        jobs.dismiss(_key(settings))
        jobs.start(_key(settings), "Running the cases", work)


def _carry_out(run: Run, settings: Settings, job: jobs.Job) -> bool:
    job.output.append(run.id)
    name = f"Run {run.id}" if run.setup.guarded else "The unguarded baseline"

    def progress(done: int, total: int, label: str) -> None:
        job.progress(done, total, f"{name}: {label.lower()}, {done:,} of {total:,}")

    return resume(run.id, settings, progress=progress).status == "finished"


def welcome(settings: Settings, cases: Sequence[Case]) -> None:
    """Say what a run would do, or how to get some cases."""
    left, right = st.columns([3, 2], gap="large")
    with left:
        if cases:
            _suite(settings, cases)
        else:
            _no_cases()
    right.subheader("Every failure gets a cause", anchor=False)
    right.caption("Each case is traced to the first stage that lost its evidence.")
    right.html(f'<div class="rc-labelled">{table_html(("Cause", "What happened"), _BLAME)}</div>')


def _suite(settings: Settings, cases: Sequence[Case]) -> None:
    st.subheader(f"{counted(len(cases), 'case')} ready to run", anchor=False)
    keyless = "" if get_provider_capabilities(settings.provider).is_remote else " It needs no key."
    st.caption(f"A run uses the sidebar's settings, and changes no document, conversation or memory.{keyless}")
    examples = {case.kind: case.question for case in reversed(cases)}
    rows = [
        (kind_label(kind) or "Any", count, examples[kind])
        for kind, count in Counter(case.kind for case in cases).most_common(_KINDS_SHOWN)
    ]
    st.html(f'<div class="rc-labelled">{table_html(("Kind", "Cases", "For example"), rows)}</div>')


def _no_cases() -> None:
    st.subheader("This collection has no cases yet", anchor=False)
    st.caption("A case is a question, with as much as you know about its right answer.")
    if st.button("Collect real questions in Budget Lab", type="primary", icon=":material/science:"):
        st.switch_page("pages/lab.py")
    st.button(
        "Upload or write your own",
        icon=":material/upload:",
        on_click=lambda: st.session_state.update(evals_view="Cases"),
    )
    columns = (
        ("question", "The only column that is needed."),
        ("answers", "Short accepted answers, to measure correctness."),
        ("evidence", "Quotes from the documents, to find where they get lost."),
        ("answerable", "False for a question that should be declined."),
    )
    st.html(
        heading_html("Cases can be a spreadsheet, JSONL, or a Ragas or DeepEval export")
        + table_html(("Column", "Holds"), columns)
    )
