"""Slow work on a thread of its own. It belongs to the server, so it outlives a rerun, a page and a reload."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st

from ragcore.errors import RagcoreError
from ragcore.ui.text import literal
from ragcore.ui.widgets import show_error

# Each redraw takes processor time from the job itself.
_POLL_SECONDS = 1


@dataclass(eq=False)
class Job:
    """One piece of work. Its thread must not call Streamlit."""

    title: str
    share: float = 0.0
    step: str = "Waiting"
    # Whatever the work has to show so far; it is kept if the work fails or is stopped.
    output: list[Any] = field(default_factory=list)
    result: Any = None
    error: RagcoreError | None = None
    # The work increments this when it has partial results, and the whole page is then drawn again.
    revision: int = 0
    stop: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    def progress(self, done: int, total: int, label: str) -> None:
        """Report progress. Once Stop has been pressed, this raises and so ends the work."""
        if self.stop.is_set():
            raise CancelledError
        self.share, self.step = min(1.0, done / max(total, 1)), label


_queues: dict[tuple[Path, str], list[Job]] = {}
_lock = threading.Lock()


def start(key: str, title: str, work: Callable[[Job], Any], initial_output: Iterable[Any] = ()) -> Job:
    """Run `work(job)` in the background, after any unfinished jobs with this key. Every tab sees it by that key.

    `initial_output` is the job's output if it is stopped before `work` starts.
    """
    job, name = Job(title, output=list(initial_output)), _name(key)
    with _lock:
        ahead = _queues.get(name, [])
        _queues[name] = [*ahead, job]
    # A daemon, since the app must be able to exit.
    threading.Thread(target=_run, args=(job, work, ahead), name="ragcore-job", daemon=True).start()
    return job


def listed(key: str) -> list[Job]:
    """Return the jobs with this key, oldest first, until they are dismissed."""
    return _queues.get(_name(key), [])


def running(key: str) -> list[Job]:
    """Return the jobs with this key that have not ended; the first is under way."""
    return [job for job in listed(key) if not job.ended.is_set()]


def dismiss(key: str, *which: Job) -> None:
    """Forget some jobs, or all that have ended."""
    name = _name(key)
    with _lock:
        jobs = _queues.pop(name, [])
        if left := [job for job in jobs if not (job in which if which else job.ended.is_set())]:
            _queues[name] = left


def abandon(key: str) -> None:
    """Stop and forget every job with this key, because what they work on is about to go."""
    for job in listed(key):
        job.stop.set()
        dismiss(key, job)


def draw(key: str) -> list[Job]:
    """Show progress with Stop, and any failure. Return the ended jobs, whose results wait until dismissed."""
    jobs = listed(key)
    ended = [job for job in jobs if job.ended.is_set()]
    # Always one slot, so that what follows keeps its place in the page, and so its state.
    with st.container():
        for job in ended:
            if job.error:
                show_error(job.error)
        if active := [job for job in jobs if job not in ended]:
            _follow(active, [job.revision for job in active])
    return ended


@st.fragment(run_every=_POLL_SECONDS)
def _follow(jobs: list[Job], drawn_revisions: list[int]) -> None:
    if any(job.ended.is_set() for job in jobs) or drawn_revisions != [job.revision for job in jobs]:
        st.rerun()
    for job in jobs:
        stopping = job.stop.is_set()
        with st.container(horizontal=True, vertical_alignment="center", border=True):
            st.progress(job.share, literal(f"{job.title}. {'Stopping' if stopping else job.step}…"))
            st.button("Stop", key=f"stop_{id(job)}", disabled=stopping, on_click=job.stop.set)


def _name(key: str) -> tuple[Path, str]:
    return st.session_state.startup.home, key


def _run(job: Job, work: Callable[[Job], Any], ahead: list[Job]) -> None:
    try:
        for other in ahead:
            while not other.ended.wait(0.1):
                job.progress(0, 1, "Waiting")
        job.progress(0, 1, "Starting")
        job.result = work(job)
    except CancelledError:
        pass
    except RagcoreError as error:
        job.error = error
    except Exception as error:
        logging.getLogger(__name__).exception("A background job failed")
        job.error = RagcoreError(f"This failed unexpectedly ({type(error).__name__}). The terminal has the details.")
    finally:
        job.ended.set()
