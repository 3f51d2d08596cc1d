"""Conversations' filters and open questions in the store, including a store of release 0.3.0."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ragcore import Assistant, Settings
from ragcore.errors import InvalidInputError
from ragcore.knowledge.filters import format_choices, parse_choices
from ragcore.store.conversation_scopes import load_scope, save_filter
from ragcore.store.questions import OpenQuestions
from ragcore.store.users import holdings, users
from scripts.store_fixture import ARTICLES


@pytest.fixture
def released_store(home):
    home.mkdir()
    fixture = Path(__file__).parent / "fixtures" / "store-0.3.0.db.gz"
    (path := home / "ragcore.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    return path


@pytest.fixture
def assistant():
    return Assistant(Settings(collection="default", rerank=False))


def list_titles(assistant, user):
    return {conversation.id: conversation.title for conversation in assistant.conversations(user).newest()}


def test_a_released_conversation_has_its_last_turns_filter_until_one_is_saved(released_store, assistant):
    database = assistant.library.database
    assert json.loads(load_scope(database, "cy", "filtered").filter_json) == {"audience": "public"}
    assert load_scope(database, "ana", "first").filter_json is None
    assert load_scope(database, "ana", "filtered") is None
    save_filter(database, "cy", "filtered", None)
    assert load_scope(database, "cy", "filtered").filter_json is None
    assistant.conversations("cy").delete("filtered")
    save_filter(database, "cy", "filtered", {"audience": "staff"})
    assert load_scope(database, "cy", "filtered") is None


def test_a_released_orphan_question_is_listed_and_deleted(released_store, assistant):
    assert list_titles(assistant, "cy")["unanswered"] == "Is the canteen open?"
    assistant.conversations("cy").delete("unanswered")
    assert list_titles(assistant, "cy").keys() == {"filtered", "pending"}
    assert b"canteen open" not in released_store.read_bytes()


def test_a_released_override_is_undone_after_its_file_is_added_again(released_store):
    # What release 0.3.0 stored for `metadata={"audience": "public"}`.
    with closing(sqlite3.connect(released_store)) as db, db:
        db.execute(
            """UPDATE documents SET options = '{"metadata": {"audience": "public"}}',
               metadata = json_set(metadata, '$.audience', 'public', '$.tags', json('["a"]'))
               WHERE file = 'help.json'"""
        )
    collection = Assistant(Settings(rerank=False)).library.collection("default")
    assert collection.documents()[1].own_metadata == {
        "id": "2",
        "title": "Server room",
        "team": "facilities",
        "tags": ["a"],
    }
    with pytest.raises(InvalidInputError, match="Ingest its file again"):
        collection.restore_metadata("help.json")
    assert collection.add("help.json", json.dumps(ARTICLES).encode()).has_overrides
    assert collection.restore_metadata("help.json") == ["help.json#2"]
    assert [document.source for document in collection.filtered({"audience": "public"}).documents()] == ["help.json#1"]


def test_a_user_with_only_an_open_question_is_listed_counted_and_erased(assistant):
    database = assistant.library.database
    questions = OpenQuestions(database, "di", "c")
    questions.add("Is it\nopen?", 0, collection="shop")
    assert (users(database), holdings(database, "di").conversations) == (["di"], 1)
    assert (list_titles(assistant, "di"), load_scope(database, "di", "c").collection) == ({"c": "Is it open?"}, "shop")
    assert assistant.erase_user("di").conversations == 1
    assert (users(database), questions.all()) == ([], {})


def test_a_dismissed_question_leaves_no_title_and_no_empty_conversation(assistant):
    questions = OpenQuestions(assistant.library.database, "di", "c")
    for question in ("First?", "Second?"):
        questions.add(question, 0)
    questions.remove("First?")
    assert list_titles(assistant, "di") == {"c": "Second?"}
    questions.remove("Second?")
    assert list_titles(assistant, "di") == {}

    questions.add("Third?", 0)
    assistant.ask("Calculate 3 + 4", conversation="c", user="di")
    questions.remove("Third?")
    assert list_titles(assistant, "di") == {"c": "Calculate 3 + 4"}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"audience": "public"}, ["audience = public"]),
        ({"$and": [{"year": {"$gt": 1}}, {"a": {"$in": ["x", "y"]}}]}, ['{"year": {"$gt": 1}}', "a = x", "a = y"]),
        ({"$and": [{"tag": "x"}, {"tag": "y"}]}, None),
        ({"a": "x", "b": "y"}, None),
        ({"a=b": " x"}, None),
        ({"year": 2024}, None),
        ({"$or": [{"a": "x"}, {"b": "y"}]}, None),
    ],
)
def test_a_stored_filter_is_shown_as_choices_that_mean_the_same(where, expected):
    choices = format_choices(json.dumps(where))
    assert choices == (expected or [json.dumps(where)])
    assert parse_choices(choices) == where
