import json

import pytest

from ragcore.evals.suites import load_suite
from ragcore.settings import Settings

DOCUMENTS = {
    "leave.md": "# Leave\n\nStaff get 25 days of paid leave a year. Unused leave expires on 31 March.",
    "laptops.md": "# Laptops\n\nLaptops are replaced every three years. Report a stolen laptop to the service desk.",
}
CASES = [
    {
        "id": "leave",
        "question": "How many days of paid leave do staff get?",
        "intent": "policy_lookup",
        "sources": ["leave.md"],
        "evidence": ["Staff get 25 days of paid leave a year."],
        "answers": ["25 days"],
        "tags": ["day", "holiday"],
    },
    {"id": "laptop", "question": "How often are laptops replaced?", "answers": ["three years"]},
    {"id": "cup", "question": "Who won the 2018 World Cup?", "intent": "out_of_scope", "answerable": False},
    {"id": "hello", "question": "Good morning!", "intent": "clarification"},
]


@pytest.fixture
def settings(home, monkeypatch):
    monkeypatch.setenv("RAGCORE_RERANK", "false")
    return Settings()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "tiny"
    (folder / "documents").mkdir(parents=True)
    for name, text in DOCUMENTS.items():
        (folder / "documents" / name).write_text(text)
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    return folder


@pytest.fixture
def suite(settings, folder):
    return load_suite(settings, folder)


@pytest.fixture
def collection(settings, folder):
    """The same documents, as the user's own."""
    from ragcore.knowledge.library import Library

    collection = Library(settings).create("default")
    list(collection.ingest([folder / "documents"]))
    return collection
