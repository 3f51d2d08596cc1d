"""Metadata overrides, article replacement, and conversations' filters and open questions, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from ragcore import Assistant, Settings
from ragcore.store.conversation_scopes import load_scope
from ragcore.store.users import users
from scripts.dashboard import ask, choose, click_cell, press
from tests.library.test_library_articles import EXPORT, RECORDS, build_record, encode_records, list_public_sources
from tests.pages.test_documents_page import upload, write
from tests.servers import Answer, Failure, OpenAIServer

pytestmark = pytest.mark.slow
METADATA_BOX = "Metadata for the next files"
QUESTION = "What is the vault code?"
REMOTE_SETTINGS = {"rerank": False, "provider": "openai", "one_call": True, "validator": False}


@pytest.fixture
def assistant():
    return Assistant(Settings(rerank=False))


@pytest.fixture
def collection(assistant):
    return assistant.library.create("default")


@pytest.fixture
def vault(collection):
    collection.add("open.md", b"The vault code is not given to visitors.", metadata={"audience": "public"})
    collection.add("staff.md", b"The vault code is 7731.", metadata={"audience": "internal"})
    return collection


def get_filter_box(page):
    return page.get_by_test_id("stSidebar").get_by_test_id("stMultiSelect")


def wait_for_turn(page, number):
    expect(page.locator(".rc-inspected")).to_contain_text(f"Turn {number}")


def test_the_metadata_box_applies_once_and_an_override_is_confirmed_and_undone(tab, collection):
    page = tab("/documents", rerank=False)
    write(page, METADATA_BOX, "audience=public")
    upload(page, ("hours.md", "We open at nine."))
    expect(page.get_by_role("cell", name="hours.md").first).to_be_visible()
    expect(page.get_by_role("textbox", name=METADATA_BOX)).to_have_value("")
    upload(page, ("help.json", EXPORT.decode()))
    expect(page.get_by_role("cell", name="read as 3 articles")).to_be_visible()
    assert list_public_sources(collection) == ["help.json#1", "hours.md"]

    override_text = "audience=public overrides audience=internal in 1 document: help.json#2"
    write(page, METADATA_BOX, "audience=public")
    upload(page, ("help.json", EXPORT.decode()))
    expect(page.get_by_role("alert").filter(has_text=override_text)).to_be_visible()
    assert list_public_sources(collection) == ["help.json#1", "hours.md"]
    press(page, "Override them")
    expect(page.get_by_role("cell", name=override_text)).to_be_visible()
    assert "help.json#2" in list_public_sources(collection)

    upload(page, ("help.json", EXPORT.decode()))
    press(page, "Keep their own values")
    expect(page.get_by_role("cell", name="does not override")).to_be_visible()
    assert list_public_sources(collection) == ["help.json#1", "help.json#3", "hours.md"]


def test_an_override_is_undone_without_its_file(tab, collection):
    collection.add("help.json", EXPORT, metadata={"audience": "partner"})
    page = tab("/documents", rerank=False)
    press(page, "Restore own values")
    page.get_by_role("dialog").get_by_role("button", name="Restore").click()
    expect(page.get_by_text("Restored the own metadata")).to_be_visible()
    assert [document.metadata["audience"] for document in collection.documents()] == ["public", "internal", "partner"]


def test_replace_changes_one_article_and_a_shorter_file_names_what_it_removes(tab, collection):
    collection.add("help.json", EXPORT)
    page = tab("/documents", rerank=False)
    click_cell(page, 1, 0)
    press(page, "Replace")
    upload(page.get_by_role("dialog"), ("one.json", encode_records([build_record(2, code="new")]).decode()))
    expect(page.get_by_role("cell", name="Replaced")).to_be_visible()
    assert ["is new" in collection.document(item.source)[0].text for item in collection.documents()] == [
        False,
        True,
        False,
    ]

    upload(page, ("help.json", encode_records(RECORDS[:2]).decode()))
    expect(page.get_by_text("removes 1 article that the upload lacks: “Topic 3”")).to_be_visible()
    assert len(collection.documents()) == 3
    press(page, "Replace with the new")
    expect(page.get_by_role("cell", name="removes 1 stored article")).to_be_visible()
    assert len(collection.documents()) == 2


def test_a_conversation_keeps_its_filter_in_other_tabs_until_it_is_cleared(tab, assistant, vault):
    assistant.ask("Calculate 3 + 4", conversation="unfiltered")
    first_tab = tab(rerank=False)
    choose(first_tab, "Answer only from", "audience = public")
    ask(first_tab, QUESTION)
    wait_for_turn(first_tab, 1)
    conversation = assistant.conversations().newest()[0].id

    page = tab(rerank=False)
    choose(page, "Conversation", QUESTION)
    expect(get_filter_box(page)).to_contain_text("audience = public")
    choose(page, "Conversation", "Calculate")
    expect(get_filter_box(page).get_by_placeholder("All documents")).to_be_visible()
    choose(page, "Conversation", QUESTION)
    ask(page, QUESTION)
    wait_for_turn(page, 2)
    assert "7731" not in page.content()

    get_filter_box(page).get_by_role("button", name="Clear all").click()
    expect(page.get_by_text("The chat sees")).to_have_count(0)
    ask(first_tab, QUESTION)
    wait_for_turn(first_tab, 3)
    assert [turn.where for turn in assistant.turns(conversation)] == [{"audience": "public"}] * 2 + [None]


def test_a_filter_chosen_after_the_last_question_applies_to_answer_again_and_is_deleted(tab, assistant, vault):
    assistant.ask(QUESTION, conversation="c")
    page = tab("/?conversation=c", rerank=False)
    choose(page, "Answer only from", "audience = public")
    expect(page.get_by_text("The chat sees 1 document of 2.")).to_be_visible()

    page = tab("/?conversation=c", rerank=False)
    page.get_by_role("slider").first.press("ArrowLeft")
    page.get_by_role("button", name="Answer again at this budget").click()
    wait_for_turn(page, 2)
    last_turn = assistant.turns("c")[-1]
    assert last_turn.where == {"audience": "public"} and "7731" not in last_turn.context + last_turn.answer

    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(get_filter_box(page).get_by_placeholder("All documents")).to_be_visible()
    assert load_scope(assistant.library.database, "default", "c") is None


def test_a_filter_that_cannot_be_applied_fails_the_question(tab, assistant, vault):
    assistant.ask(QUESTION, conversation="c", where={"audience": "public"})
    vault.delete("open.md")
    vault.add("staff.md", b"The vault code is 7731.", metadata={})
    page = tab("/?conversation=c", rerank=False)
    expect(page.get_by_test_id("stSidebar")).to_contain_text("filter cannot be applied")
    ask(page, "Tell me the vault code.")
    expect(page.locator(".st-key-transcript")).to_contain_text(re.compile('cannot be applied.*field "audience"'))
    assert len(assistant.turns("c")) == 1 and "7731" not in page.content()


def test_the_conversation_picker_counts_each_turn_when_it_is_answered(tab, vault):
    with OpenAIServer(Answer("First answer.", stall=2), "Second answer.") as server:
        page = tab(base_url=server.url, **REMOTE_SETTINGS)
        picker = page.get_by_role("combobox", name="Conversation")
        ask(page, QUESTION)
        expect(picker).to_have_value(re.compile(r"\(1 turn, "))
        ask(page, "Is there a vault?")
        expect(picker).to_have_value(re.compile(r"\(2 turns, "))


def test_a_failed_first_question_is_listed_reopened_with_its_filter_and_deleted(tab, assistant, vault):
    with OpenAIServer(Failure(400, "Resting.")) as server:
        page = tab(base_url=server.url, **REMOTE_SETTINGS)
        choose(page, "Answer only from", "audience = public")
        ask(page, QUESTION)
        expect(page.get_by_test_id("stAlert")).to_contain_text("Resting")
        press(page, "New")
        expect(get_filter_box(page)).to_contain_text("audience = public")
    page = tab(rerank=False)
    choose(page, "Conversation", f"{QUESTION} (no answer")
    expect(page.get_by_role("button", name="Ask again")).to_be_visible()
    expect(get_filter_box(page)).to_contain_text("audience = public")
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_test_id("stToast")).to_contain_text("Deleted")
    assert users(assistant.library.database) == []


@pytest.mark.parametrize(
    ("path", "button", "verb"), [("/", "Delete", "Delete"), ("/memory", "Erase everything", "Erase")]
)
def test_deleting_stops_running_and_queued_questions(tab, assistant, vault, path, button, verb):
    with OpenAIServer(Answer("Never sent.", stall=600), "Not expected.") as server:
        chat_tab = tab("/?conversation=c", base_url=server.url, **REMOTE_SETTINGS)
        ask(chat_tab, QUESTION)
        expect(chat_tab.get_by_role("button", name="Stop")).to_be_visible()
        ask(chat_tab, "Is there a vault?")
        expect(chat_tab.get_by_role("button", name="Withdraw")).to_be_visible()
        page = tab(f"{path}?conversation=c", base_url=server.url, **REMOTE_SETTINGS)
        page.get_by_role("button", name=button).click()
        page.get_by_role("dialog").get_by_role("button", name=verb).click()
        expect(page.get_by_test_id("stToast")).to_contain_text(f"{verb}d")
        expect(chat_tab.get_by_role("heading", name="Ask a question")).to_be_visible()
    assert users(assistant.library.database) == [] and "Is there a vault?" not in repr(server.requests)


def test_a_queued_question_does_not_recreate_a_user_that_another_process_erased(tab, assistant, vault):
    with OpenAIServer(Answer("Never sent.", stall=600), "Not expected.") as server:
        page = tab(base_url=server.url, **REMOTE_SETTINGS)
        ask(page, QUESTION)
        expect(page.get_by_role("button", name="Stop")).to_be_visible()
        ask(page, "Is there a vault?")
        expect(page.get_by_role("button", name="Withdraw")).to_be_visible()
        assistant.erase_user("default")
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("heading", name="Ask a question")).to_be_visible()
    assert users(assistant.library.database) == [] and "Is there a vault?" not in repr(server.requests)
