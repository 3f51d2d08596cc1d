"""The routes for documents and users' data, and the API inside someone else's app."""

from typing import Annotated

import pytest
from fastapi import FastAPI, Header
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from ragcore import Caller, api
from ragcore.cli import main

BONUS, HOURS = "How large is the retention bonus?", "When does the shop open?"
OWNER = {"Authorization": "Bearer owners-token"}


def add_documents(client, prefix="", headers=None):
    for name, text, audience in (
        ("hr/bonus.md", "# Bonus\n\nThe retention bonus is $7,700.", "internal"),
        ("hours.md", "# Hours\n\nThe shop opens at nine.", "public"),
    ):
        added = client.put(f"{prefix}/api/documents/{name}?metadata=audience={audience}", content=text, headers=headers)
        assert (added.json()["source"], added.json()["status"]) == (name, "added")


@pytest.fixture
def alone(local):
    client = TestClient(api.create_app(local.create_assistant()), base_url="http://localhost")
    add_documents(client)
    return client


@pytest.fixture
def mounted(local):
    async def signed_in(x_user: Annotated[str | None, Header()] = None):
        return x_user and Caller(user=x_user, where={"audience": "public"})

    app = FastAPI()
    app.mount("/support", api.create_app(local.create_assistant(), caller=signed_in, token="owners-token"))
    client = TestClient(app, base_url="https://shop.example.com", headers={"X-User": "ana"})
    add_documents(client, "/support", OWNER)
    return client


def test_documents_are_added_filtered_listed_and_deleted(alone):
    def answer(**fields):
        return alone.post("/api/chat", json={"question": BONUS, **fields}).json()

    assert "7,700" in answer()["answer"] and answer(where={"audience": "public"})["declined"]
    assert answer(where={"audiense": "public"})["field"] == "where"
    assert {"source": "hours.md", "title": "Hours", "chunks": 1, "metadata": {"audience": "public"}} in alone.get(
        "/api/documents"
    ).json()
    assert [alone.delete("/api/documents/hr/bonus.md").status_code for _ in range(2)] == [204, 404]
    assert "7,700" not in answer()["answer"]
    assert alone.put("/api/documents/photo.exe", content=b"MZ\0\0").status_code == 422
    assert alone.put("/api/documents/big.txt", content=b" " * 2 * api.MAX_BODY_BYTES + b"Big.").status_code == 200


def test_a_transcript_is_read_and_a_user_is_exported_and_erased(alone):
    for question in ("I live in York.", HOURS):
        alone.post("/api/chat", json={"question": question, "user": "a/b", "conversation": "c"})
    transcript = alone.get("/api/conversations/c", params={"user": "a/b"}).json()
    assert [turn["question"] for turn in transcript] == ["I live in York.", HOURS] and transcript[1]["citations"]
    assert alone.get("/api/conversations/c").status_code == 404
    assert alone.get("/api/users/a/b").json()["facts"][0]["text"] == "I live in York."
    assert alone.delete("/api/users/a/b").json() == {"conversations": 1, "facts": 1}
    assert alone.get("/api/users/a/b").json()["conversations"] == []


def test_the_demos_user_is_refused_by_the_api_and_the_command_line(alone):
    refused = alone.post("/api/chat", json={"question": HOURS, "user": "guided-demo"})
    assert (refused.status_code, refused.json()["field"]) == (422, "user")
    assert "guided demo" in str(CliRunner().invoke(main.app, ["ask", HOURS, "--user", "guided-demo"]).exception)


def test_the_command_line_filters_too(alone):
    asked = (
        CliRunner().invoke(main.app, ["ask", BONUS, "--where", f"audience={who}"]) for who in ("internal", "public")
    )
    assert ["7,700" in result.stdout for result in asked] == [True, False]


def test_a_mounted_api_speaks_only_for_whom_the_app_signed_in(mounted, local):
    def ask(question, **fields):
        return mounted.post("/support/api/chat", json={"question": question, **fields})

    assert ask(HOURS, conversation="c").json()["user"] == "ana" and "nine" in ask(HOURS, stream=True).text
    assert (
        "7,700" not in ask(BONUS).text + ask(BONUS, where={"audience": "internal"}).text + ask(BONUS, history=[]).text
    )
    assert [found["source"] for found in mounted.get("/support/api/documents").json()] == ["hours.md"]
    assert mounted.get("/support/api/collections").json() == [{"name": "default", "documents": 1, "default": True}]
    assert len(mounted.get("/support/api/conversations/c").json()) == 1
    assert mounted.get("/support/api/conversations/c", headers={"X-User": "bob"}).status_code == 404
    refused = {
        "another user": ask(HOURS, user="bob"),
        "another collection": ask(HOURS, collection="demo"),
        "a larger budget": ask(HOURS, budget=10**6),
        "another's data": mounted.delete("/support/api/users/bob"),
        "a document": mounted.delete("/support/api/documents/hours.md"),
        "a stranger": mounted.get("/support/api/conversations", headers={"X-User": ""}),
    }
    assert [response.status_code for response in refused.values()] == [403, 403, 422, 403, 401, 401]
    assert mounted.delete("/support/api/users/ana").json()["conversations"] == 4


def test_a_metadata_override_can_be_undone(local):
    assistant = local.create_assistant()
    client = TestClient(api.create_app(assistant), base_url="http://localhost")
    client.put("/api/documents/codes.md?metadata=audience=public", content="---\naudience: staff\n---\nIt is 7731.")
    assert client.delete("/api/metadata-overrides/codes.md").json() == ["codes.md"]
    assert assistant.library.collection().metadata_fields() == {"audience": ["staff"]}
    assert client.delete("/api/metadata-overrides/absent.md").status_code == 422
