"""The Memory page in Chromium: each control twice, after a reload and from two tabs, checked against the store."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from ragcore import Assistant, Settings
from scripts.dashboard import choose, press, reload, settle

pytestmark = pytest.mark.slow


@pytest.fixture
def assistant(demo_home):
    return Assistant(Settings(rerank=False))


def stored(assistant, user="default"):
    return {fact.text: fact.pinned for fact in assistant.facts(user).all()}


def card(page, text):
    return page.locator("[class*=st-key-fact_]").filter(has=page.get_by_text(text, exact=True))


def click(page, text, label):
    card(page, text).get_by_role("button").filter(has=page.get_by_text(label, exact=True)).first.click()
    settle(page)


def fill(page, label, text):
    box = page.get_by_role("textbox", name=label, exact=True)
    box.fill(text)
    box.blur()
    settle(page)


def test_facts_are_added_pinned_edited_and_restored(tab, assistant):
    page = tab("/memory", rerank=False)
    for text in ("I am a nurse.", "I am a diabetic.", "I am a diabetic.", " "):
        fill(page, "Add a fact", text)
        press(page, "Add")
    expect(page.get_by_text("A fact must have 1 to 500 characters")).to_be_visible()
    for label in ("Pin", "Pinned", "Pin"):
        click(page, "I am a nurse.", label)
    assert stored(assistant) == {"I am a nurse.": True, "I am a diabetic.": False}

    click(page, "I am a nurse.", "Edit")
    fill(page, "Fact", "I am a *midwife* <b>.")
    reload(page)
    press(page, "Save")
    click(page, "I am a *midwife* <b>.", "Edit")
    fill(page, "Fact", "I am a doctor.")
    press(page, "Save")
    assert stored(assistant) == {"I am a doctor.": True, "I am a diabetic.": False}
    press(page, "Restore")
    press(page, "Restore")
    assert len(stored(assistant)) == 4 and not assistant.facts().superseded()


def test_two_tabs_neither_overwrite_nor_forget_the_wrong_fact(tab, assistant):
    for text in ("I speak French.", "I use Outlook.", "I live in Leeds."):
        assistant.facts().add(text)
    first, second = tab("/memory", rerank=False), tab("/memory", rerank=False)
    for page, text in ((first, "I speak Dutch."), (second, "I speak Welsh.")):
        click(page, "I speak French.", "Edit")
        fill(page, "Fact", text)
    press(first, "Save")
    press(second, "Save")
    expect(second.get_by_text("changed elsewhere")).to_be_visible()
    assert "I speak Dutch." in stored(assistant)
    press(second, "Discard my changes")

    for page in (first, second):
        click(page, "I live in Leeds.", "Forget")
    for page in (first, second):
        expect(page.get_by_role("dialog")).to_contain_text("I live in Leeds.")
        press(page, "Forget")
        expect(page.get_by_role("dialog")).to_have_count(0)
    click(first, "I use Outlook.", "Forget")
    press(first, "Cancel")
    assert set(stored(assistant)) == {"I speak Dutch.", "I use Outlook."}


def test_a_fact_is_restored_once_from_two_tabs_and_keeps_its_time(tab, assistant):
    for said in ("I work in Berlin.", "I work in Austin now.", "Actually, I moved to Lisbon."):
        assistant.ask(said, conversation="c")
    austin, berlin = assistant.facts().superseded()
    first, second = tab("/memory", rerank=False), tab("/memory", rerank=False)
    expect(first.get_by_text("1 conversation and 1 fact, with 2 replaced ones")).to_be_visible()
    for page in (first, second):
        page.locator(f".st-key-restore_{berlin.id} button").dblclick()
        expect(card(page, berlin.text)).to_be_visible()
        settle(page)
    assert assistant.facts().superseded() == [austin]
    assert assistant.facts().all()[1] == replace(berlin, replaced_by=None)


def test_a_users_chat_opens_and_all_their_data_is_exported_and_erased(tab, assistant):
    assistant.ask("I work in the Berlin office.", conversation="c", user="ana")
    assistant.ask("Actually, I moved to Lisbon.", conversation="c", user="ana")
    assistant.ask("I live in York.", user="bob")
    page = tab("/memory", rerank=False)
    choose(page, "User", "ana")
    for _ in range(2):
        press(page, "Open chat")
        expect(page.get_by_test_id("stChatMessage").first).to_contain_text("I work in the Berlin office.")
        page.get_by_role("link", name="Memory").click()
        expect(page.get_by_text("Replaced: I work in the Berlin office.")).to_be_visible()
        reload(page)
        with page.expect_download() as download:
            press(page, "Export")
        exported = json.loads(download.value.path().read_bytes())
        assert [fact["text"] for fact in exported["facts"]] == ["I moved to Lisbon."]
    press(page, "Erase everything")
    expect(page.get_by_role("dialog")).to_contain_text("1 conversation and 1 fact, with 1 replaced one")
    press(page, "Erase")
    expect(page.get_by_text("Nothing is remembered")).to_be_visible()
    assert not stored(assistant, "ana") and not assistant.conversations("ana").newest() and stored(assistant, "bob")


def test_many_facts_are_searched_rather_than_all_drawn(tab, assistant):
    for n in range(50):
        assistant.facts().add(f"I look after robot R{n}.")
    page = tab("/memory", rerank=False)
    expect(page.get_by_text("Showing 20 of 50.")).to_be_visible()
    fill(page, "Find a fact", "r7.")
    reload(page)
    click(page, "I look after robot R7.", "Pin")
    assert [text for text, pinned in stored(assistant).items() if pinned] == ["I look after robot R7."]
