"""The editor, the row picker, the number field and the job, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from ragcore.settings import BUNDLE
from scripts.dashboard import click_cell, edit_cell, press, reload, serving, settle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    file = tmp_path_factory.mktemp("server") / "settings.toml"
    with serving(None, script=BUNDLE / "tests/pages/pieces_app.py", RAGCORE_SETTINGS=str(file)) as url:
        yield url, file


@pytest.fixture(autouse=True)
def stored(home):
    home.mkdir()
    (home / "thing.json").write_text(json.dumps({"rules": "", "rows": [{"name": "Ann", "note": ""}]}))
    return lambda: json.loads((home / "thing.json").read_text())


def test_a_draft_outlives_its_widgets_and_every_save_is_stored(tab, stored):
    page = tab()
    for rules in ("Be brief.", "Be kind."):
        page.get_by_label("Rules").fill(rules)
        press(page, "Save")
        assert stored()["rules"] == rules

    edit_cell(page, 0, 1, "First")
    page.get_by_label("Rules").fill("Be exact.")
    for _ in range(2):
        page.get_by_text("Show the editor").click()
        settle(page)
    reload(page)
    expect(page.get_by_text("Unsaved changes")).to_be_visible()
    assert stored()["rules"] == "Be kind."
    edit_cell(page, 0, 0, "Anna")
    press(page, "Save")
    assert stored() == {"rules": "Be exact.", "rows": [{"name": "Anna", "note": "First"}]}


def test_two_tabs_merge_different_fields_and_are_told_of_a_clash(tab, stored):
    first, second = tab(), tab()
    edit_cell(second, 0, 0, "Bea")
    first.get_by_label("Rules").fill("From the first.")
    press(first, "Save")
    second.get_by_label("Rules").fill("From the second.")
    press(second, "Save")
    expect(second.get_by_text("changed elsewhere")).to_be_visible()
    assert stored()["rules"] == "From the first."
    press(second, "Save mine over it")
    assert stored() == {"rules": "From the second.", "rows": [{"name": "Bea", "note": ""}]}


def test_rows_are_picked_by_id_and_a_number_keeps_its_digits(tab):
    page = tab()
    for row in (1, 1, 0):
        click_cell(page, row, 0, grid=1)
    expect(page.get_by_text("Clicked: b b a.")).to_be_visible()

    price = page.get_by_label("Price")
    price.fill("0.075")
    price.press("Enter")
    settle(page)
    expect(page.get_by_text("Clicked: b b a.")).to_be_visible()
    reload(page)
    expect(price).to_have_value("0.075")
    price.fill("")
    price.press("Enter")
    expect(price).to_have_value("0.3")


def test_a_job_can_be_stopped_and_outlives_a_reload(tab, home):
    page = tab()
    press(page, "Look")
    press(page, "Stop")
    expect(page.get_by_text("Nothing found")).to_be_visible()
    press(page, "Look")
    reload(page)
    expect(page.get_by_text("A search. Looking")).to_be_visible()
    (home / "go").touch()
    expect(page.get_by_text("Found it")).to_be_visible()
    expect(tab().get_by_text("Found it")).to_be_visible()


def test_a_picker_that_the_app_moves_stays_moved_and_an_open_one_stays_open_under_reruns(tab):
    page = tab()
    page.get_by_text("Keep rerunning").click()
    for step in [*range(1, 10)] * 2:
        page.get_by_label("Move to").fill(str(step))
        page.get_by_label("Move to").press("Enter")
        expect(page.get_by_role("combobox", name="Step")).to_have_value(f"Step {step}")
    page.get_by_role("combobox", name="Step").click()
    get_run_count = "Number(document.querySelector('#run-count')?.textContent)"
    opened_at = page.wait_for_function(get_run_count).json_value()
    page.wait_for_function(f"{get_run_count} >= {opened_at + 10}")
    page.get_by_role("option", name="Step 8").click()
    expect(page.get_by_text("Picks: [8]")).to_be_visible()
