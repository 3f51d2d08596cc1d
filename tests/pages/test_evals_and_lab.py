"""The Evals and Budget Lab pages in Chromium: second clicks, reloads, twins and two tabs, checked in the store."""

import re
from dataclasses import replace
from html import unescape

import pytest
from playwright.sync_api import expect

from ragcore import Assistant, Budget, Settings
from ragcore.evals.case_files import open_cases
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.sweep import last_sweep, run_sweep
from ragcore.evals.runner import evaluate
from ragcore.evals.runs import Runs
from ragcore.evals.suites import collection_cases, load_suite, save_cases
from ragcore.store.database import Database
from ragcore.store.presets import Presets
from ragcore.store.traffic import Logs
from scripts.dashboard import choose, click_cell, covered_titles, edit_cell, press, reload, settle
from tests.agent.support import MEALS
from tests.lab.support import FOLLOW_UP, SINGLE, TRAP, stocked

pytestmark = pytest.mark.slow


@pytest.fixture
def settings(home):
    settings = stocked(Settings(rerank=False))
    save_cases(settings, [SINGLE, FOLLOW_UP, TRAP])
    return settings


def view(page, name):
    page.bring_to_front()
    page.get_by_role("tab", name=name).click()
    settle(page)


def twice(page, label):
    page.get_by_role("button", name=label).first.dblclick()
    settle(page)


def reply(page, label):
    """Answer a confirmation with a double click, and wait for it to close."""
    page.get_by_role("dialog").get_by_role("button", name=label).dblclick()
    expect(page.get_by_role("dialog")).to_have_count(0)
    settle(page)


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).first.click()
    return download.value.path().read_bytes()


def upload(page, text):
    page.locator("input[type=file]").set_input_files(
        {"name": "more.csv", "mimeType": "text/csv", "buffer": text.encode()}
    )
    expect(page.get_by_text("Columns used")).to_be_visible()
    settle(page)


def test_a_run_starts_once_survives_a_reload_and_only_the_named_one_is_deleted(tab, settings, job_gate):
    first, second = tab("/evals", rerank=False), tab("/evals", rerank=False)
    job_gate.block_at("Running the cases")
    twice(first, "Run before and after")
    reload(first)
    expect(first.get_by_role("button", name="Stop")).to_be_visible()
    job_gate.release()
    expect(first.get_by_text("3 cases. Click one")).to_be_visible()
    assert [(run.id, run.status) for run in Runs(settings).recent()] == [(2, "finished"), (1, "finished")]
    expect(first.locator(".rc-cards")).not_to_contain_text("Hallucination")
    for _ in range(2):
        click_cell(first, 1, 2)
        expect(first.get_by_role("dialog")).to_contain_text("Expected")
        first.keyboard.press("Escape")
        settle(first)
    assert downloaded(first, "CSV").count(b"case-00") == 3

    choose(first, "Run", "Run 2")
    reload(first)
    press(first, "Delete")
    reload(second)
    choose(second, "Run", "Run 2")
    press(second, "Delete")
    for page in (first, second):
        expect(page.get_by_role("dialog")).to_contain_text("Delete run 2?")
        reply(page, "Delete")
        assert [run.id for run in Runs(settings).recent()] == [1]


def test_runs_are_read_filtered_and_compared_even_as_another_tab_deletes_one(tab, settings):
    for total in (900, 900, 90):
        evaluate(settings=settings.replace(budget=total))
    page = tab("/evals", rerank=False)
    choose(page, "Run", "Run 2")
    for label, row in (("All metrics", "Needed context kept"), ("Settings", "Budget total")) * 2:
        press(page, label)
        expect(page.get_by_role("cell", name=row)).to_be_visible()
        page.keyboard.press("Escape")
    choose(page, "Kind", "Follow up")
    expect(page.get_by_text("1 case. Click one")).to_be_visible()
    assert downloaded(page, "JSONL").count(b"\n") == 3

    view(page, "Compare")
    expect(page.get_by_text("0 fixed, 2 broken")).to_be_visible()
    for _ in range(2):
        click_cell(page, 0, 1)
        expect(page.get_by_role("dialog")).to_contain_text("run 3")
        page.keyboard.press("Escape")
        settle(page)
    choose(page, "After", "Run 1")
    expect(page.get_by_role("dialog")).to_have_count(0)
    choose(page, "Before", "Run 3")
    reload(page)
    expect(page.get_by_text("2 fixed, 0 broken")).to_be_visible()
    Runs(settings).delete(3)
    click_cell(page, 0, 1)
    expect(page.get_by_text("0 fixed, 0 broken")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_an_edit_of_the_cases_is_marked_kept_and_never_overwrites_another_tabs(tab, settings):
    untouched = collection_cases(settings)[1]
    first, second = tab("/evals", rerank=False), tab("/lab", rerank=False)
    for page, text in ((first, "From the first?"), (second, "From the second?")):
        view(page, "Cases")
        edit_cell(page, 0, 0, text)
    view(first, "Results")
    reload(first)
    expect(first.get_by_text("The cases have unsaved changes")).to_be_visible()
    view(first, "Cases")
    twice(first, "Save cases")
    second.bring_to_front()
    press(second, "Save cases")
    expect(second.get_by_text("changed elsewhere")).to_be_visible()
    assert collection_cases(settings)[0].question == "From the first?"
    press(second, "Save mine over it")
    edit_cell(second, 2, 0, "And again?")
    press(second, "Save cases")
    saved = collection_cases(settings)
    assert [case.question for case in saved[::2]] == ["From the second?", "And again?"]
    assert saved[1] == untouched
    assert open_cases("cases.csv", downloaded(second, "CSV")).cases() == saved


def test_a_file_is_mapped_and_previewed_before_anything_changes(tab, settings):
    before, page = collection_cases(settings), tab("/evals", rerank=False)
    view(page, "Cases")
    upload(page, f"Ask,Expected\n{MEALS},\n{TRAP.question},none\nIs lunch free?,Fridays")
    choose(page, "Ask", "Question")
    expect(page.get_by_text("1 new, 1 altered, 1 already the same")).to_be_visible()
    assert collection_cases(settings) == before
    twice(page, "Apply these changes")
    after = collection_cases(settings)
    assert (after[:3], len(after)) == ((*before[:2], replace(before[2], answers=("none",))), 4)

    upload(page, "question,answer\nOnly this?,yes")
    for answer, left in (("Cancel", 4), ("Replace", 1)):
        press(page, "Replace all 4 with them")
        reply(page, answer)
        assert len(collection_cases(settings)) == left


def test_the_lab_agrees_with_its_report_and_keeps_the_cap_and_the_prices(tab, settings):
    capped = settings.replace(budget=Budget(caps={"memory": 90}))
    run_sweep(settings=settings)
    page = tab("/lab", rerank=False, **{"budget.caps.memory": 90})
    total = recommend(last_sweep(load_suite(settings), settings)).budget.total
    press(page, "Apply this budget")
    expect(page.get_by_text("Your memory cap of 90 stays")).to_be_visible()
    view(page, "Cost")
    page.get_by_label("Input, $ a million", exact=True).fill("0.075")
    page.keyboard.press("Enter")
    reload(page)
    expect(page.get_by_label("Input, $ a million", exact=True)).to_have_value("0.075")
    assert page.get_by_role("slider").first.input_value() == str(total)

    for cases in ([SINGLE, FOLLOW_UP], [SINGLE]):
        save_cases(settings, cases)
        twice(page, "Sweep again")
        expect(page.get_by_role("button", name="Prepare the report")).to_be_enabled()
        twice(page, "Prepare the report")
        report = unescape(downloaded(page, "Download report").decode())
        sweep = last_sweep(load_suite(settings), capped)
        assert (sweep.cases, sweep.limits.caps) == (len(cases), {"memory": 90})
        assert recommend(sweep).finding in report and "at $0.075 for a million" in report
        expect(page.get_by_role("heading", name=re.search("<h1>(.*)</h1>", report)[1])).to_be_visible()


def test_each_tab_keeps_its_target_and_the_answers_are_checked_once(tab, settings, job_gate):
    sweep = run_sweep(settings=settings)
    first, second = tab("/lab", rerank=False), tab("/lab", rerank=False)
    first.get_by_role("slider", name="Quality to keep").press("Home")
    expect(first.get_by_role("heading", name=recommend(sweep, 0.5).finding)).to_be_visible()
    for page, target in ((first, 0.5), (second, None)):
        reload(page)
        advice = recommend(sweep, target)
        expect(page.get_by_role("heading", name=advice.finding)).to_be_visible()
        assert downloaded(page, "Settings file").decode() == advice.settings_file
    second.get_by_text("Check the answers").click()
    job_gate.block_at("Starting")
    twice(second, "Answer, with no model calls")
    job_gate.release()
    expect(second.get_by_text(f"At {advice.budget.total} tokens with local")).to_be_visible()
    assert [run.setup.budget for run in Runs(settings).recent()] == [advice.budget]
    expect(second.get_by_role("button", name="Download report")).to_be_visible()
    expect(second.locator(".legend")).to_contain_text("Correct answers")
    assert covered_titles(second) == []


def test_presets_are_replaced_and_deleted_only_when_confirmed(tab, settings):
    presets = Presets(Database(settings.home))
    presets.save("Lean", Budget(400))
    presets.save("lean", Budget(500))
    page = tab("/lab", rerank=False)
    view(page, "Presets")
    page.get_by_placeholder("Name").fill(" Lean ")
    for answer, total in (("Cancel", 400), ("Replace", 900)):
        press(page, "Save preset")
        reply(page, answer)
        assert presets.all()["Lean"].total == total
    page.locator(".st-key-lab_delete_Lean button").click()
    expect(page.get_by_role("dialog")).to_contain_text("Delete the preset “Lean”?")
    reply(page, "Delete")
    assert presets.all() == {"lean": Budget(500)}


def test_the_lab_tells_twin_conversations_apart(tab, settings):
    turns = [
        Assistant(settings).ask(MEALS, conversation=name, budget=total) for name, total in (("a", 700), ("b", 800))
    ]
    page = tab("/lab", rerank=False)
    view(page, "Timeline")
    for position, turn in ((1, turns[0]), (0, turns[1])):
        choose(page, "Conversation", position)
        reload(page)
        budgets = page.locator(".js-plotly-plot").evaluate("plot => plot.data.find(t => t.name == 'Budget').y")
        assert budgets[0] == turn.budget.total


def test_real_questions_become_cases_and_the_lab_names_them(tab, settings):
    save_cases(settings, [])
    Assistant(settings).ask("How much annual leave do staff in Austin get?", conversation="a")
    page = tab("/lab", rerank=False)
    page.get_by_role("textbox", name="Questions that your users ask").fill(f"{MEALS}\nIs there a pool?")
    press(page, "Add these questions")
    page.get_by_text("on a business trip is $45").click()
    settle(page)
    twice(page, "Save and go on")
    reload(page)
    expect(page.get_by_role("heading", name="Is there a pool?")).to_be_visible()
    press(page, "Unanswerable")

    view(page, "Cases")
    page.get_by_text("Add real questions").click()
    press(page, "From the chat's history")
    page.get_by_role("textbox", name="Not there?").fill("Austin leave")
    page.keyboard.press("Enter")
    settle(page)
    page.get_by_text("Staff in Austin get 18 days").click()
    settle(page)
    press(page, "Save and go on")
    labels = [(case.evidence, case.answerable) for case in collection_cases(settings)]
    assert labels == [(SINGLE.evidence, True), ((), False), (FOLLOW_UP.evidence, True)]

    view(page, "Recommendation")
    press(page, "Find the smallest budget")
    expect(page.get_by_text("Measured on 2 cases: 1 pasted in, 1 from the chat's history.")).to_be_visible()


def test_questions_are_taken_from_a_traffic_log(tab, settings):
    save_cases(settings, [])
    logs = Logs(Database(settings.home))
    said = {"messages": [{"role": "user", "content": MEALS}], "response": None, "ragcore": {"time": 1, "status": 200}}
    logs.record("shop", [said], max_requests=10, max_bytes=10_000)
    page = tab("/lab", rerank=False)
    press(page, "From a traffic log")
    page.get_by_role("button", name="shop").click()
    expect(page.get_by_role("heading", name=MEALS)).to_be_visible()
    assert [case.came_from for case in collection_cases(settings)] == ["traffic"]


def test_the_table_fits_a_small_screen(tab, settings):
    evaluate(settings=settings)
    page = tab("/evals", rerank=False)
    page.set_viewport_size({"width": 1280, "height": 720})
    settle(page)
    assert page.locator(".dvn-scroller").evaluate("grid => grid.scrollWidth <= grid.clientWidth")


@pytest.mark.parametrize(
    ("path", "start", "result"),
    [("/evals", "Run 1 case", "Cases passed"), ("/lab", "Find the smallest budget", "Recommended budget")],
)
def test_a_first_upload_elsewhere_leaves_the_demos_results_in_view(tab, demo_home, path, start, result):
    demo = Settings(collection="demo", rerank=False)
    save_cases(demo, collection_cases(demo)[:1])
    page = tab(path, rerank=False)
    twice(page, start)
    expect(page.get_by_text(result).first).to_be_visible()
    stocked(Settings(rerank=False))
    reload(page)
    expect(page.get_by_role("combobox", name="Collection")).to_have_value("Demo handbook")
    expect(page.get_by_text(result).first).to_be_visible()
