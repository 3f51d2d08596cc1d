"""Sending a sample of requests to the user's model, once they have seen what it will cost."""

import streamlit as st

from ragcore.traffic.check import DEFAULT_SAMPLE, Check, Endpoint
from ragcore.traffic.options import Option
from ragcore.traffic.report import Report
from ragcore.ui import jobs
from ragcore.ui.text import literal
from ragcore.ui.traffic.study import Study
from ragcore.ui.widgets import kept, reporting_errors


def draw(study: Study, report: Report, option: Option) -> None:
    """Ask for an endpoint, quote the cost, and show the result. A check belongs to the option that it tried."""
    replay, key = report.advice.replay, f"traffic/check/{id(option.outcome)}"
    study.job_keys.add(key)
    st.caption(
        "The risk counts only names and quotations. To see what your model would really do, send it a sample of the "
        "trimmed requests, whole and trimmed, and compare its next action with the logged one."
    )
    left, right = st.columns([2, 3], gap="large")
    with left, st.container(gap="xsmall"):
        url = st.text_input("Your model's base URL", placeholder="https://api.openai.com/v1", **kept("check_url"))
        model = st.text_input("Model", placeholder=next(iter(report.advice.bill.models)), **kept("check_model"))
        secret = st.text_input("API key", type="password", help="It is never stored.", **kept("check_key"))
        size = st.number_input("Requests to try", 1, 1000, DEFAULT_SAMPLE, **kept("check_size"))
    with right, st.container(gap="xsmall"), reporting_errors():
        if not url.strip():
            st.caption("Give an address to see what the check would cost. Nothing is sent until you say so.")
        elif not jobs.running(key):
            check = Check.plan(
                replay, option.outcome, Endpoint(url=url.strip(), model=model.strip(), key=secret.strip()), size
            )
            st.info(literal(check.quote), icon=":material/paid:")
            st.button("Send them", type="primary", on_click=_start, args=(key, check))
        for job in jobs.draw(key):
            for done in job.output:
                if done.agreed or done.failures:
                    st.subheader(literal(option.title), anchor=False)
                    for sentence in done.findings:
                        st.write(literal(sentence))


def _start(key: str, check: Check) -> None:
    def work(job: jobs.Job) -> None:
        job.output.append(check)
        check.run(job.progress)

    # A click can be reported twice, and each check is paid for.
    if not jobs.running(key):
        jobs.dismiss(key)
        jobs.start(key, "Checking with your model", work)
