"""What the page's tabs share: the cases, their newest sweep, its findings, and the buttons above them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.evals.lab.cost import DEFAULT_TURNS, Costs, estimate_costs, priced_model
from ragcore.evals.lab.headline import Headline, headline
from ragcore.evals.lab.recommendation import Recommendation, recommend
from ragcore.evals.lab.report import answer_locally, render_report, stored_answers
from ragcore.evals.lab.sweep import Sweep, fingerprint, last_sweep, run_sweep
from ragcore.evals.runs import Run
from ragcore.evals.suites import Suite, collection_cases
from ragcore.progress import Progress
from ragcore.settings import Settings
from ragcore.ui import jobs, notices, place, readiness, session
from ragcore.ui.evals.editor import warn_if_unsaved
from ragcore.ui.prices import chosen_prices


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A sweep, read with this browser's target and prices."""

    suite: Suite
    sweep: Sweep
    advice: Recommendation
    costs: Costs
    # The cases answered at the recommended budget, which the report needs.
    run: Run | None
    # The cases, documents or settings have changed since the sweep.
    stale: bool

    @property
    def headline(self) -> Headline:
        """The comparison with a plain app."""
        return headline(self.sweep, self.advice)


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The current collection as the lab sees it. Without cases there is no suite, and so no sweep."""

    assistant: Assistant
    suite: Suite | None
    findings: Findings | None

    @property
    def settings(self) -> Settings:
        """This browser's settings, with the collection named."""
        return self.assistant.settings

    @property
    def job_key(self) -> str:
        """The name of the collection's jobs."""
        return f"lab_{self.settings.collection}"

    @property
    def busy(self) -> bool:
        """Whether a job is under way."""
        return bool(jobs.running(self.job_key))

    def start(self, title: str, work: Callable[..., object]) -> None:
        """Get the documents ready and run `work(progress=...)`, unless this is a second click."""
        prepare = readiness.preparation(self.assistant.library.collection())

        def prepared(job: jobs.Job) -> object:
            prepare(job.progress)
            return work(progress=job.progress)

        session.stay_with(self.settings.collection)
        if not self.busy:
            jobs.dismiss(self.job_key)
            jobs.start(self.job_key, title, prepared)

    def start_sweep(self) -> None:
        """Sweep in the background, over the cases as they are now: another tab may have changed them."""
        self.start("Sweeping budgets", partial(run_sweep, settings=self.settings))


def load() -> Bench:
    """Read the collection's cases and sweep."""
    name = session.assistant().library.collection().name
    assistant = Assistant(session.settings().model_copy(update={"collection": name}))
    settings, cases = assistant.settings, collection_cases(assistant.settings)
    suite = Suite(name=name, cases=cases) if cases else None
    sweep = last_sweep(suite, settings) if suite else None
    if not (suite and sweep):
        return Bench(assistant=assistant, suite=suite, findings=None)
    advice = recommend(sweep, place.keep("lab_chosen_target", None))
    run = stored_answers(suite, settings, advice, assistant)
    prices, turns = chosen_prices(priced_model(settings)), place.keep("lab_turns", DEFAULT_TURNS)
    costs = estimate_costs(sweep, headline(sweep, advice), prices, turns, run)
    stale = sweep.fingerprint != fingerprint(suite, assistant)
    findings = Findings(suite=suite, sweep=sweep, advice=advice, costs=costs, run=run, stale=stale)
    return Bench(assistant=assistant, suite=suite, findings=findings)


def header(bench: Bench) -> None:
    """Draw the title row, and under it any progress or warning."""
    bar, found = st.container(horizontal=True, vertical_alignment="center", gap="small"), bench.findings
    bar.title("Budget Lab", anchor=False)
    # One slot, so that the tabs below keep their place, and so their state, whatever is shown here.
    with st.container(gap="xsmall"):
        for job in jobs.draw(bench.job_key):
            if not job.error:
                # The job may have ended after this page read the store.
                jobs.dismiss(bench.job_key, job)
                if isinstance(job.result, str):
                    notices.notify(job.result)
                st.rerun()
        warn_if_unsaved(bench.assistant.library.collection())
        if found and found.stale and not bench.busy:
            text = "The cases, documents, rules or settings have changed since this sweep."
            st.warning(text, icon=":material/history:")
    if not found:
        return
    bar.button(
        "Sweep again",
        icon=":material/refresh:",
        type="primary" if found.stale else "secondary",
        key="lab_again",
        disabled=bench.busy,
        on_click=bench.start_sweep,
    )
    about = "One HTML file that opens offline and prints well."
    if found.run and not found.stale:
        report = partial(render_report, found.sweep, found.advice, found.costs, found.run)
        bar.download_button(
            "Download report",
            report,
            "budget-report.html",
            "text/html",
            type="primary",
            icon=":material/download:",
            help=about,
            on_click="ignore",
        )
    else:
        bar.button(
            "Prepare the report",
            icon=":material/description:",
            key="lab_write",
            help=f"{about} First the cases are answered at this budget, with no language model.",
            disabled=bench.busy or found.stale,
            on_click=bench.start,
            args=("Answering the cases for the report", partial(_prepare_report, found, bench.settings)),
        )


def _prepare_report(found: Findings, settings: Settings, *, progress: Progress) -> str:
    answer_locally(found.suite, settings, found.advice, progress=progress)
    return f"The report for {found.advice.budget.total:,} tokens is ready to download."
