"""Streamlit's command line, with a gate at which a test can block the dashboard's background jobs."""

import os
import re
from pathlib import Path


class JobGate:
    """A file beside the server's settings, which holds the pattern of the steps to block."""

    def __init__(self, settings_file):
        self._path = Path(settings_file).with_name("job-gate")

    def block_at(self, pattern):
        """Block each job whose "title. step" matches `pattern`, until it is stopped or the gate changes."""
        pending = self._path.with_suffix(".new")
        pending.write_text(pattern)
        pending.replace(self._path)

    def release(self):
        self._path.unlink(missing_ok=True)

    def is_blocking(self, job):
        try:
            return bool(re.search(self._path.read_text(), f"{job.title}. {job.step}"))
        except FileNotFoundError:
            return False


def run_server():
    from streamlit.web import cli

    from ragcore.ui.jobs import Job

    gate, report_progress = JobGate(os.environ["RAGCORE_SETTINGS"]), Job.progress

    def report_progress_and_wait(job, *progress):
        report_progress(job, *progress)
        while gate.is_blocking(job):
            job.stop.wait(0.02)
            report_progress(job, *progress)

    Job.progress = report_progress_and_wait
    cli.main(prog_name="streamlit")


if __name__ == "__main__":
    run_server()
