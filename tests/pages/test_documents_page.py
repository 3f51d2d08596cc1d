"""The Documents page in Chromium. Each test checks the store as well as the screen."""

import json
import re

import pytest
from playwright.sync_api import expect

from ragcore import Assistant
from scripts.dashboard import ask, choose, click_cell, edit_cell, press, reload, settle
from tests.library.support import open_collection, sections

pytestmark = pytest.mark.slow
CODE = "retry:\n  attempts: rows[0] <b>"


@pytest.fixture
def library():
    library = Assistant().library
    for name in ("Shop", "default"):
        for source in ("a.md", "b.md"):
            library.create(name).add(source, f"# {name} {source}\n\nSet it:\n\n```yaml\n{CODE}\n```".encode())
    return library


def sources(library, name):
    return [document.source for document in library.collection(name).documents()]


def upload(within, *files):
    payload = [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in files]
    within.locator("input[type=file]").set_input_files(payload)


def write(page, label, text):
    page.get_by_role("textbox", name=label).fill(text)
    page.keyboard.press("Tab")
    settle(page)


def test_uploads_go_on_without_the_page_and_their_results_wait(tab, library):
    page = tab("/documents", rerank=False)
    notes = [(f"note {n}.txt", f"Note {n} is short.") for n in range(8)]
    upload(page, ("twin.md", "One."), ("twin.md", "Two."), ("log.jsonl", '{"a": 1}\n{'), ("old.doc", "x"), *notes)
    page.get_by_text(re.compile("Adding 12 files|ready to search")).wait_for()
    page.close()
    page = tab("/documents", rerank=False)
    expect(page.get_by_text("11 files ready to search, 1 of them read only in part, 1 not added")).to_be_visible()
    assert {"twin.md", "twin (2).md"} < set(sources(library, "default")) and len(sources(library, "default")) == 13
    choose(page, "Collection", "Shop")
    expect(page.get_by_text("ready to search")).to_have_count(0)
    choose(page, "Collection", "My documents")
    press(page, "Dismiss")
    click_cell(page, 2, 0)
    reload(page)
    expect(page.get_by_role("alert").filter(has_text="line 2")).to_be_visible()


def test_a_document_is_shown_replaced_and_deleted_by_its_own_name(tab, library):
    page, other = (tab("/documents?collection=Shop", rerank=False) for _ in range(2))
    assert page.locator(".rc-code code").text_content() == CODE
    click_cell(page, 1, 0)
    press(page, "Replace")
    upload(page.get_by_role("dialog"), ("new.md", "Newer words."))
    expect(page.get_by_text("Newer words.")).to_be_visible()
    assert library.collection("Shop").document("b.md")[0].text == "Newer words."

    for each in (page, other):
        click_cell(each, 0, 0)
        press(each, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").dblclick()
    expect(page.get_by_text("Deleted “a.md”.")).to_be_visible()
    expect(page.get_by_text("ready to search")).to_have_count(0)
    press(other, "Delete")
    assert (sources(library, "Shop"), sources(library, "default")) == (["b.md"], ["a.md", "b.md"])


def test_an_upload_is_stopped_from_another_tab_and_names_the_files_that_it_did_not_reach(tab, library, job_gate):
    job_gate.block_at("Adding 60 files")
    page, other = (tab("/documents", rerank=False) for _ in range(2))
    upload(page, *((f"part{n}.md", sections(f"part{n}", 200).decode()) for n in range(60)))
    expect(page.get_by_text("Adding 60 files")).to_be_visible()
    reload(other)
    other.get_by_role("button", name="Stop").dblclick()
    for each in (page, other):
        expect(each.get_by_text(re.compile(r"\d+ not added"))).to_be_visible()
    missed = page.get_by_role("cell", name="Not reached").count()
    assert missed > 0 and len(sources(library, "default")) == 62 - missed


def test_a_rebuild_goes_on_in_the_background_and_can_be_stopped_and_taken_up_again(tab, library, job_gate):
    open_collection("Old", embedder="words").add("old.md", sections("old", 1500))
    page = tab("/documents?collection=Old", rerank=False)
    rebuild = page.get_by_role("button", name="Rebuild with the selected embeddings")
    job_gate.block_at("Rebuilding")
    rebuild.dblclick()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Rebuilding Old: not finished")).to_be_visible()
    assert library.collection("Old").embedded_with == "words"
    rebuild.click()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    reload(page)
    job_gate.release()
    expect(page.get_by_text("Rebuilding Old: done")).to_have_count(1)
    expect(rebuild).to_have_count(0)
    assert library.collection("Old").embedded_with == library.collection("Shop").embedded_with


def test_an_upload_with_a_stored_name_asks_first(tab, library):
    page = tab("/documents", rerank=False)
    for answer, names in (("Cancel", []), ("Keep both", ["a (2).md"]), ("Replace with the new", ["a (2).md"])):
        upload(page, ("a.md", f"Words of {answer}."))
        expect(page.get_by_text("already has “a.md”")).to_be_visible()
        assert "Set it" in library.collection("default").document("a.md")[0].text
        press(page, answer)
        expect(page.get_by_text("1 file ready to search")).to_have_count(len(names))
        assert sources(library, "default") == [*names, "a.md", "b.md"]
    expect(page.get_by_role("cell", name="Replaced")).to_be_visible()
    assert library.collection("default").document("a.md")[0].text == "Words of Replace with the new."


def test_records_are_previewed_read_by_other_fields_and_filtered_in_the_chat(tab):
    rows = [
        {"id": 1, "topic": "Door codes", "for": "staff", "says": "The door code is 7731."},
        {"id": 2, "topic": "Door hours", "for": "all", "says": "The door opens at nine, with no code."},
    ]
    page = tab("/documents", rerank=False)
    write(page, "Metadata for the next files", "site=Leeds")
    upload(page, ("help.json", json.dumps(rows)))
    expect(page.get_by_role("cell", name="read as a table of 2 rows")).to_be_visible()
    press(page, "Choose the fields")
    choose(page, "Title", "topic")
    choose(page, "Text", "says")
    page.get_by_text("would be read as 2 articles").click(force=True)
    press(page, "Read it this way")
    expect(page.get_by_role("cell", name="read as 2 articles")).to_be_visible()
    library = Assistant().library
    assert [(d.title, d.metadata["site"]) for d in library.collection().documents()] == [
        ("Door codes", "Leeds"),
        ("Door hours", "Leeds"),
    ]

    page = tab("/", rerank=False)
    choose(page, "Answer only from", "for = all")
    reload(page)
    expect(page.get_by_text("The chat sees 1 document of 2.")).to_be_visible()
    ask(page, "What is the door code?")
    expect(page.get_by_text("The door opens at nine").first).to_be_visible()
    assert "7731" not in page.content() and "Door codes" not in page.content()


def test_a_name_in_use_is_refused_and_only_the_named_collection_goes(tab, library):
    library.create("My documents")
    page = tab("/documents", rerank=False)
    press(page, "New collection")
    for name in ("my documents", "SHOP ", "Manuals"):
        write(page, "Name", name)
        press(page, "Create")
    assert library.names() == ["demo", "default", "Manuals", "My documents", "Shop"]

    choose(page, "Collection", 3)
    reload(page)
    press(page, "Delete collection")
    page.get_by_role("dialog").get_by_role("button", name="Delete").dblclick()
    expect(page.get_by_text("Deleted “My documents”.")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert library.names() == ["demo", "default", "Manuals", "Shop"] and sources(library, "default")


def test_rules_and_examples_are_saved_every_time_and_never_over_another_tab(tab, library):
    page, other = (tab("/documents", rerank=False) for _ in range(2))
    for each in (page, other):
        each.get_by_role("tab", name="Rules and examples").click()
    write(page, "Assistant rules", "Be brief.")
    click_cell(page, 0, 1)
    edit_cell(page, 0, 0, "Hello?")
    page.keyboard.press("Escape")
    edit_cell(page, 0, 1, "Hello.")
    press(page, "Save")
    profile = library.collection().profile()
    assert (profile.rules, [(e.user, e.assistant) for e in profile.examples]) == ("Be brief.", [("Hello?", "Hello.")])

    write(page, "Assistant rules", "Be kind.")
    write(page, "Contact", "help@a.example")
    choose(page, "Language", "Danish")
    page.get_by_role("tab", name="Documents").click()
    reload(page)
    expect(page.get_by_text("Unsaved changes under Rules and examples")).to_be_visible()
    page.get_by_role("tab", name="Rules and examples").click()
    press(page, "Save")

    write(other, "Assistant rules", "Be formal.")
    expect(other.get_by_text("changed elsewhere")).to_be_visible()
    profile = library.collection().profile()
    assert (profile.rules, profile.contact, profile.language) == ("Be kind.", "help@a.example", "da")
