"""The demo handbook, its eval cases and its few-shot examples agree with each other."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

HANDBOOK = Path(__file__).parents[1] / "data" / "handbook"
KINDS = {
    "single",
    "multi",
    "follow_up",
    "topic_change",
    "memory",
    "long_chat",
    "procedure",
    "trap",
    "out_of_scope",
    "clarification",
}
SECTIONS = ("Summary:", "Steps:", "Validation:", "Rollback:", "Notes:")


def read_rows(name):
    return [json.loads(line) for line in (HANDBOOK / name).read_text(encoding="utf-8").splitlines()]


def words(text):
    return tuple(re.findall(r"\w+", text.lower()))


@pytest.fixture(scope="module")
def documents():
    folder = HANDBOOK / "documents"
    return {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in folder.rglob("*.md")}


@pytest.fixture(scope="module")
def cases():
    return read_rows("cases.jsonl")


@pytest.fixture(scope="module")
def answerable(cases):
    return [case for case in cases if case.get("answerable")]


@pytest.fixture(scope="module")
def examples():
    return read_rows("examples.jsonl")


@pytest.fixture(scope="module")
def collection():
    return tomllib.loads((HANDBOOK / "collection.toml").read_text(encoding="utf-8"))


def test_documents_are_titled_and_of_realistic_length(documents):
    assert len(documents) >= 20
    for name, text in documents.items():
        assert text.startswith("# "), name
        assert 450 <= len(text.split()) <= 900, name


def test_ids_are_unique(cases, examples):
    for rows in (cases, examples):
        assert [name for name, count in Counter(row["id"] for row in rows).items() if count > 1] == []


def test_the_suite_covers_every_kind(cases):
    assert len(cases) >= 60
    assert {case["kind"] for case in cases} == KINDS


def test_every_source_exists_and_every_document_is_asked_about(cases, documents):
    assert {source for case in cases for source in case.get("sources", [])} == set(documents)


def test_every_quote_is_in_one_of_its_sources_or_early_in_its_long_chat(answerable, documents):
    for case in answerable:
        assert case["evidence"], case["id"]
        early = [message["content"] for message in case.get("history", [])[:-30]]
        texts = early if case["kind"] == "long_chat" else [documents[source] for source in case["sources"]]
        for quote in case["evidence"]:
            assert any(quote in text for text in texts), (case["id"], quote)


def test_every_accepted_answer_is_in_the_evidence(answerable):
    for case in answerable:
        assert case["answers"], case["id"]
        for answer in case["answers"]:
            assert any(answer in quote for quote in case["evidence"]), (case["id"], answer)


def test_multi_cases_span_documents(cases):
    for case in cases:
        if case["kind"] == "multi":
            assert len(case["sources"]) > 1, case["id"]


def test_memory_cases_do_not_give_the_answer_away_in_later_turns(cases):
    for case in cases:
        if case["kind"] == "memory":
            later = [message["content"] for message in case["history"][2:]]
            assert len(later) >= 20, case["id"]
            assert not any(answer in text for answer in case["answers"] for text in later), case["id"]


def test_no_example_asks_an_eval_question(cases, examples):
    assert not {words(case["question"]) for case in cases} & {words(row["user"]) for row in examples}


def test_examples_are_complete_and_cite_nothing(examples):
    assert len(examples) >= 20
    for row in examples:
        assert set(row) == {"id", "user", "assistant", "tags", "difficulty"}, row["id"]
        assert row["difficulty"] in {"easy", "medium", "hard"}, row["id"]
        assert not re.search(r"\[\d+\]", row["assistant"]), row["id"]


def test_some_examples_show_the_persona_sections(examples):
    assert sum(all(section in row["assistant"] for section in SECTIONS) for row in examples) >= 5


def test_the_collection_has_what_the_empty_page_offers(collection):
    for key in ("description", "rules", "suggestions", "demo_conversation"):
        assert collection[key], key


def test_the_comparison_question_shares_a_word_with_a_policy_but_has_no_answer(collection, documents):
    assert {"adopting", "giraffe"} <= set(words(collection["comparison_question"]))
    vocabulary = set(words(" ".join(documents.values())))
    assert "adopting" in vocabulary
    assert not {"giraffe", "animal", "animals", "pet", "pets"} & vocabulary
