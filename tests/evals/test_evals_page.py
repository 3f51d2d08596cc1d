import threading

import pytest
from streamlit.testing.v1 import AppTest

from ragcore.agent.assistant import Assistant
from ragcore.evals.runner import evaluate
from ragcore.evals.runs import Runs
from ragcore.evals.suites import load_suite, save_cases
from ragcore.settings import BUNDLE


def open_page():
    return AppTest.from_file(str(BUNDLE / "app.py"), default_timeout=120).run().switch_page("pages/evals.py").run()


def finish(page):
    for thread in threading.enumerate():
        if thread.name == "ragcore-job":
            thread.join(120)
    assert not page.run().exception


def view(page, name):
    page.session_state.evals_view = name
    assert not page.run().exception


def html(page):
    return " ".join(element.proto.body for element in page.get("html"))


@pytest.fixture
def cases(settings, collection, suite):
    save_cases(settings, suite.cases)


def test_before_and_after_uses_the_sliders_and_can_be_filtered_and_compared(settings, cases):
    page = open_page()
    page.session_state.total = 700
    page.run().button(key="evals_both").click().run()
    finish(page)
    assert [(run.setup.budget.total, run.status) for run in Runs(settings).recent()] == [(700, "finished")] * 2
    assert "Cases passed" in html(page)
    assert len(page.dataframe[0].value) == 4
    page.text_input(key="evals_words").set_value("how OFTEN").run()
    assert list(page.dataframe[0].value["Question"]) == ["How often are laptops replaced?"]
    view(page, "Compare")
    assert list(page.dataframe[0].value["Change"]) == ["Fixed", "Fixed"]


def test_a_run_outlives_its_page_and_can_be_stopped_and_resumed(settings, cases, monkeypatch):
    entered, release, rehearse = threading.Event(), threading.Event(), Assistant.rehearse

    def held(*arguments, **options):
        entered.set()
        release.wait(120)
        return rehearse(*arguments, **options)

    monkeypatch.setattr(Assistant, "rehearse", held)
    open_page().button(key="evals_run").click().run()
    assert entered.wait(60)
    page = open_page()
    assert page.button(key="evals_run").disabled
    next(button for button in page.button if button.label == "Stop").click().run()
    release.set()
    finish(page)
    assert (len(page.dataframe[0].value), Runs(settings).get(1).status) == (1, "cancelled")
    page.button(key="evals_resume").click().run()
    finish(page)
    assert len(page.dataframe[0].value) == 4
    assert "Hallucination" not in html(page).partition("rc-cards")[2].partition("</div></div></div>")[0]


def test_errors_from_a_low_budget_offer_a_new_run_and_no_retry(settings, cases):
    evaluate(load_suite(settings), settings.replace(budget=30))
    page = open_page()
    assert "evals_resume" not in [button.key for button in page.button]
    page.button(key="evals_anew").click().run()
    finish(page)
    assert [(run.setup.budget.total, run.errors) for run in Runs(settings).recent()] == [(900, 0), (30, 4)]


def test_a_case_opens_with_its_cause_and_receipt(settings, cases):
    run = evaluate(load_suite(settings).first(1), settings.replace(budget={"caps": {"retrieval": 0}}))
    page = open_page()
    page.session_state.evals_open = (run, run.setup.cases[0])
    assert "Trimmed by the budget" in page.run().warning[0].value
    assert "Evidence, 0% sent" in html(page)
    assert "Trim log" in html(page)


def test_a_remote_model_shows_its_calls_and_a_quick_subset_first(settings, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "fake-key")
    page = open_page()
    assert page.button(key="evals_run").label.startswith("Run 10 cases")
    assert any("40 model calls" in caption.value for caption in page.caption)
    assert Runs(settings).recent() == []
