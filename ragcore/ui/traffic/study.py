"""The open log's figures, worked out in the background and shared by every tab that has it open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from ragcore.budget.policy import Policy
from ragcore.store.traffic import Logs, StoredLog
from ragcore.traffic import runs
from ragcore.traffic.bill import Bill, Rates
from ragcore.traffic.options import Option, compare, price
from ragcore.traffic.replay import Outcome, Replay
from ragcore.traffic.spending import Spending
from ragcore.ui import jobs, session

# Each holds a whole log in memory.
_KEPT = 3
# Work that ends this soon is waited for, so that a slider does not flash a progress bar.
_PATIENCE_SECONDS = 0.7


@dataclass(frozen=True)
class ReplayStage:
    """Policies to replay at each of some budgets."""

    title: str
    policies: Mapping[str, Policy]
    budgets: Sequence[int]


@dataclass(eq=False)
class Study:
    """A stored log as it was when it was opened."""

    log: StoredLog
    replay: Replay | None = None
    job_keys: set[str] = field(default_factory=set)
    _priced: dict[Rates, tuple[Bill, Spending, dict[Outcome, Option]]] = field(default_factory=dict)

    def priced(self, rates: Rates) -> tuple[Bill, Spending]:
        """Return the bill at some rates, and where its money went."""
        return self._at(rates)[:2]

    def options(self, rates: Rates, policies: Mapping[str, Policy], budgets: Sequence[int]) -> list[Option]:
        """Return the options that have been worked out so far."""
        assert self.replay
        bill, _, priced = self._at(rates)
        outcomes = [(name, self.replay.known(policies[name], budget)) for name in policies for budget in budgets]
        for name, outcome in outcomes:
            if outcome and outcome not in priced:
                priced[outcome] = price(name, outcome, self.replay, bill)
        return [priced[outcome] for _, outcome in outcomes if outcome]

    def replay_stages(self, rates: Rates, stages: Sequence[ReplayStage]) -> None:
        """Replay the options of `stages` that are still unknown, and redraw the page after each stage.

        All stages share one job, and so one Stop button. With a job for each, a click near the end of a stage would
        go to a job that had ended, and the next stage would start regardless.
        """
        replay, bill = self.replay, self.priced(rates)[0]
        assert replay

        def is_pending(stage: ReplayStage) -> bool:
            return not all(
                replay.known(policy, budget) for policy in stage.policies.values() for budget in stage.budgets
            )

        def run_stages(job: jobs.Job) -> bool:
            for stage in filter(is_pending, stages):
                job.title = stage.title
                compare(replay, bill, stage.policies, stage.budgets, job.progress)
                job.revision += 1
            return True

        if first_pending := next(filter(is_pending, stages), None):
            inputs = hash(tuple((*stage.policies.values(), *stage.budgets) for stage in stages))
            self.run(inputs, first_pending.title, run_stages)

    def run(self, inputs: object, title: str, work: Callable[[jobs.Job], object]) -> bool:
        """Show the job for these inputs, in place of the last that this tab asked for. Return whether it is done."""
        key, last = f"traffic/{id(self)}/{inputs}", st.session_state.get("traffic_job")
        if last not in (None, key):
            jobs.abandon(last)
        st.session_state.traffic_job = key
        self.job_keys.add(key)
        if not jobs.listed(key):
            jobs.start(key, title, work).ended.wait(_PATIENCE_SECONDS)
        for job in jobs.draw(key):
            if job.result is not None:
                jobs.dismiss(key)
                return True
            with st.container(horizontal=True, vertical_alignment="center"):
                st.caption(f"{job.title}: not finished.", width="content")
                st.button("Go on", key="traffic_resume", on_click=jobs.dismiss, args=(key,))
        return False

    def _at(self, rates: Rates) -> tuple[Bill, Spending, dict[Outcome, Option]]:
        assert self.replay
        if not (priced := self._priced.get(rates)):
            bill = Bill(self.replay.requests, rates)
            priced = bill, Spending(bill), {}
            self._priced = dict([*self._priced.items(), (rates, priced)][-_KEPT:])
        return priced


_studies: dict[tuple[Path, int], Study] = {}


def open_study(logs: Logs, log: StoredLog) -> Study:
    """Return a log's study. Its replay is None until the log has been read, which this shows."""
    settings = session.settings()
    # It goes back in last, as the most recently used.
    study = _studies[settings.home, log.id] = _studies.pop((settings.home, log.id), Study(log))
    for name in list(_studies)[:-_KEPT]:
        _studies.pop(name, None)

    def read(job: jobs.Job) -> Replay:
        study.replay = Replay(runs.from_store(logs, log.id, job.progress), settings.tokenizer, job.progress)
        return study.replay

    if study.replay is None:
        study.run("read", "Reading the log", read)
    return study


def forget(log: int) -> None:
    """Drop a log's study, because the log has grown or gone."""
    if study := _studies.pop((session.settings().home, log), None):
        for key in study.job_keys:
            jobs.abandon(key)
