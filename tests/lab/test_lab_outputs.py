import json
import re
import shutil
from html import unescape
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest
from typer.testing import CliRunner

from ragcore import Assistant, Settings
from ragcore.cli.main import app
from ragcore.evals.lab.figures import timeline
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.report import build_report
from ragcore.evals.lab.sweep import run_sweep
from ragcore.evals.runs import Runs
from ragcore.evals.suites import save_cases
from ragcore.models.pricing import Prices
from tests.agent.support import MEALS
from tests.lab.support import HOSTILE, SUITE
from tests.servers import OpenAIServer

ROOT = Path(__file__).parents[2]


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_the_commands_lead_from_no_cases_to_a_budget_and_a_report(small, tmp_path):
    toml, page = tmp_path / "lean.toml", tmp_path / "report.html"
    assert "Paste your users' questions" in str(cli("report", "--out", page).exception)
    assert "takes a language model" in str(cli("sweep", "--draft", 4).exception)
    save_cases(small, SUITE.cases)
    shown = cli("sweep", "--export", toml, "--answers-at", 400, "--input-price", 7).output
    budget = Settings.load(toml).budget
    assert f"A budget of {budget.total} tokens" in shown and "3 cases from a file" in shown and "At 400 tokens" in shown
    assert json.loads(cli("--settings", toml, "ask", MEALS, "--json").stdout)["receipt"]["budget"] == budget.total
    for _ in range(2):
        assert cli("report", "--out", page, "--input-price", 7).exit_code == 0
    report = unescape(page.read_text("utf-8"))
    for start in ("A budget of", "Measured on", "A model, at $7 for a million input"):
        assert next(line for line in shown.splitlines() if line.startswith(start)) in report
    assert re.search("<h1>(.*plain app.*)</h1>", report)[1] in shown and "Hallucination" not in report
    assert [run.setup.budget.total for run in Runs(small).recent()] == [budget.total, 400]
    assert "Name a .html file" in str(cli("report", "--out", tmp_path).exception)


def test_a_report_calls_no_model_and_keeps_text_as_text(small):
    with OpenAIServer() as server:
        page = build_report(SUITE, server.settings(), prices=Prices())
    assert server.requests == []
    assert "<img src=x" not in page and "&lt;img src=x" in page and "fake-key" not in page
    assert page.count("</script>") == 2


@pytest.mark.slow
def test_a_report_draws_offline_and_downloads_pictures(swept, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    path = tmp_path / "report.html"
    path.write_text(build_report(SUITE, swept[1], prices=Prices()), "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        assert page.locator(".js-plotly-plot").count() == 4 and page.locator("img").count() == 0
        assert HOSTILE in page.locator("#curve .gtitle").text_content()
        assert all(plot.bounding_box()["width"] > 200 for plot in page.locator(".nsewdrag").all())
        assert (requests, errors) == ([path.as_uri()], [])
        page.hover("#curve")
        with page.expect_download() as download:
            page.locator("#curve .modebar-btn").click()
        picture = download.value.path().read_bytes()
    assert (int.from_bytes(picture[16:20]), int.from_bytes(picture[20:24])) == (1920, 1080)


def test_the_timeline_and_notebook_views_read_the_receipts(small):
    assistant = Assistant(small)
    turns = [assistant.ask(f"{MEALS} {HOSTILE}", conversation="c", budget=total) for total in (900, 900, 240)]
    traces = {trace.name: trace for trace in timeline(turns).data}
    assert list(traces["History"].y) == [turn.receipt.zones["history"] for turn in turns]
    assert list(traces["Without the enforcer"].y) == [turn.receipt.untrimmed for turn in turns]
    assert (list(traces["Trimmed"].x), traces["Budget"].y[-1]) == ([3], 240)
    assert "<" not in "".join(traces["Without the enforcer"].text)
    turn = turns[-1]
    assert "<img" not in turn._repr_html_() and turn.receipt.trims[-1].text in turn._repr_html_()
    assert turn.to_frame()["kept_tokens"].sum() == turn.receipt.total
    assert sum(turn.figure().data[0].values) == 240


def test_a_turn_that_was_answered_again_has_a_bar_of_its_own(small):
    assistant = Assistant(small)
    assistant.answer_again(assistant.ask(MEALS, conversation="c"), 400)
    assert list(timeline(assistant.turns("c")).data[0].x) == [1, 2]


def test_a_sweep_displays_its_finding(swept):
    assert recommend(swept[0]).finding in swept[0]._repr_html_()
    assert "<img" not in swept[0].figure().layout.title.text


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    kinds = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert kinds.count("application/vnd.plotly.v1+json") == 2 and kinds.count("text/html") >= 5


def test_the_page_draws_every_tab_and_keeps_the_cap_when_a_budget_is_applied(small, monkeypatch):
    monkeypatch.setenv("RAGCORE_BUDGET", '{"caps": {"memory": 90}}')
    save_cases(small, SUITE.cases[:2])
    advice = recommend(run_sweep())
    page = AppTest.from_file(ROOT / "app.py", default_timeout=120).run().switch_page("pages/lab.py").run()
    assert not page.exception and page.subheader[0].value.replace("\\", "") == advice.finding
    page.button(key="lab_apply").click().run()
    assert (page.slider(key="total").value, page.session_state.cap_memory) == (advice.budget.total, 90)
    for view in ("Cost", "Timeline", "Cases", "Presets"):
        page.session_state.lab_view = view
        assert not page.run().exception and not page.error
    save_cases(small, SUITE.cases[:1])
    assert "have changed since this sweep" in page.run().warning[0].value
