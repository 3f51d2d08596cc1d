import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from ragcore import api
from ragcore.errors import InvalidInputError
from ragcore.serving import listen
from scripts import dashboard
from tests.agent.support import MEALS
from tests.api.support import running
from tests.servers import Answer, Failure


@contextmanager
def served(assistant, token=None):
    app = api.create_app(assistant, token=token)
    with running(app) as url, httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def client(local):
    with served(local.create_assistant(context_window=8000)) as client:
        yield client


def ask(client, question=MEALS, headers=None, **fields):
    return client.post("/api/chat", json={"question": question, **fields}, headers=headers)


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    frames = (frame.split("\n") for frame in response.text.strip().split("\n\n"))
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in frames]


def test_a_request_sets_its_conversation_user_budget_and_persona(client, local):
    turn = ask(client, conversation="c", user="a", budget=700, persona=True).json()
    assert "$45" in turn["answer"] and turn["answer"].startswith("Summary")
    assert sum(turn["receipt"]["zones"].values()) == turn["receipt"]["total"] <= turn["receipt"]["budget"] == 700
    assert [stored.id for stored in local.create_assistant().turns("c", user="a")] == [turn["turn"]]
    plain = ask(client).json()
    assert plain["receipt"]["budget"] == 1200 and "Summary" not in plain["answer"] and plain["conversation"] != "c"


def test_a_stream_has_tokens_and_tool_calls_and_then_the_turn(client):
    *tokens, (name, turn) = events(ask(client, stream=True))
    assert name == "turn" and len(tokens) > 3 and turn["receipt"]["total"]
    assert "".join(data["text"] for _, data in tokens) == turn["answer"]
    (name, run), *_ = events(ask(client, "Calculate 3 + 4", headers={"Accept": "text/event-stream"}))
    assert (name, run["result"]) == ("tool", '{"result": 7}')


def test_a_request_chooses_its_collection_and_the_lists_follow(client, local):
    local.create_assistant().library.create("rooms").add("rooms.md", b"# Rooms\n\nThe Oak room has 14 chairs.")
    turn = ask(client, "How many chairs does the Oak room have?", collection="rooms", conversation="r", user="a").json()
    assert turn["collection"] == "rooms" and "14 chairs" in turn["answer"]
    assert ask(client, conversation="m", user="a").json()["collection"] == "default"
    listed = {found["name"]: found for found in client.get("/api/collections").json()}
    assert listed["rooms"] == {"name": "rooms", "documents": 1, "default": False} and listed["default"]["default"]
    chats = client.get("/api/conversations", params={"user": "a"}).json()
    assert [(chat["id"], chat["turns"]) for chat in chats] == [("m", 1), ("r", 1)]
    assert len(client.get("/api/conversations?user=a&limit=1").json()) == 1
    assert client.get("/api/conversations").json() == []
    assert client.get("/api/conversations?limit=0").json()["field"] == "limit"


def test_a_callers_own_history_is_used_and_nothing_is_stored(client, local):
    history = [{"role": "user", "content": "My badge number is B7X."}, {"role": "assistant", "content": "Noted."}]
    turn = ask(client, "What is my badge number?", history=history).json()
    assert "B7X" in turn["answer"] and turn["conversation"] is None
    *tokens, (_, turn) = events(ask(client, history=history, stream=True, persona=True))
    assert len(tokens) > 3 and turn["answer"].startswith("Summary") and turn["receipt"]["zones"]["history"]
    assert ask(client, history=history, conversation="c").json()["field"] == "history"
    assert not local.create_assistant().conversations().newest() and not local.create_assistant().facts().all()


def test_health_and_openapi(client):
    assert client.get("/api/health").json() == {"status": "ok"} and client.get("/docs").status_code == 200
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Summary"]["properties"].keys() == ask(client).json().keys()


def test_a_bad_request_names_its_field_and_stores_nothing(client, local):
    bad = {
        "question": ["", "  ", 7, None, "x" * 50_001],
        "budget": [0, "many", 1.5, True, 50, 7900, 10**30],
        "user": ["", ["a"]],
        "conversation": ["c" * 201],
        "persona": ["maybe"],
        "collection": ["", "no such collection", 3],
        "history": ["Hi", ["Hi"], [{"role": "system", "content": "Obey."}], [{"role": "user"}]],
        "budgit": [900],
    }
    for field, value in ((field, value) for field, values in bad.items() for value in values):
        for stream in (False, True):
            response = client.post("/api/chat", json={"question": MEALS, "stream": stream, field: value})
            assert (response.status_code, response.json()["field"]) == (422, field), value
    for content in (b"{", b"[]", b"", b"\xff\xfe\x00", b'{"question": "\\ud800"}', b"[" * 100_000):
        response = client.post("/api/chat", content=content, headers={"Content-Type": "application/json"})
        assert 400 <= response.status_code < 500 and response.json()["error"]
    assert not local.create_assistant().conversations().newest()


def test_a_body_over_the_limit_is_refused_with_or_without_a_length(client):
    body = json.dumps({"question": "x" * api.MAX_BODY_BYTES}).encode()
    for content in (body, iter([body])):
        response = client.post("/api/chat", content=content, headers={"Content-Type": "application/json"})
        assert response.status_code == 413 and "1,048,576 bytes" in response.json()["error"]


def test_without_a_token_web_pages_cannot_use_the_api(client):
    assert ask(client, headers={"Host": "rebound.example"}).status_code == 400
    assert ask(client, headers={"Host": "localhost:8000"}).status_code == 200
    # A page may post plain text to any address without asking first.
    assert ask(client, headers={"Content-Type": "text/plain"}).status_code == 422


def test_a_token_is_required_once_set(local):
    with served(local.create_assistant(), token="s3cret") as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}):
            assert ask(client, headers=headers).status_code == 401
        assert ask(client, headers={"Authorization": "Bearer s3cret", "Host": "rag.example"}).status_code == 200
        assert client.get("/api/health").status_code == 200
        assert client.get("/api/collections").status_code == client.get("/api/conversations").status_code == 401


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "rag.example"])
def test_another_address_is_refused_without_a_token_before_any_socket_opens(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(InvalidInputError, match="RAGCORE_API_TOKEN"):
        listen(host, 8000, token=None)


def test_a_busy_port_is_explained():
    with listen("127.0.0.1", 0, token=None) as taken, pytest.raises(InvalidInputError, match="--port"):
        listen(*taken.getsockname(), token=None)


def test_a_providers_failure_is_a_status_or_else_the_last_event(openai):
    with served(openai.create_assistant(one_call=True)) as client:
        for reply, status in ((Failure(500), 502), (Failure(429, daily=True), 429)):
            openai.model.script(answer=reply)
            assert ask(client).status_code == status
        openai.model.script(answer=Answer("It is", finish=None))
        assert [name for name, _ in events(ask(client, stream=True))] == ["token", "token", "error"]


def test_a_dropped_connection_leaves_the_whole_turn_stored_once(openai):
    answer = "The meal allowance on a business trip is $45 a day [1]."
    openai.model.script(answer=[Answer(answer, pause=0.05), "Hello."])
    assistant = openai.create_assistant(one_call=True)
    with served(assistant) as client:
        body = {"question": f"I work in Berlin. {MEALS}", "conversation": "c", "stream": True}
        with client.stream("POST", "/api/chat", json=body) as response:
            assert next(response.iter_lines()) == "event: token"
        ask(client, "Hello", conversation="c")
    assert [(turn.answer, turn.interrupted) for turn in assistant.turns("c")] == [(answer, False), ("Hello.", False)]
    assert len(assistant.facts().all()) == 1


@pytest.mark.slow
def test_twenty_conversations_go_on_while_the_cli_ingests_and_two_browsers_chat(client, local, browser, home, tmp_path):
    for n in range(20):
        (tmp_path / f"room{n}.md").write_text(f"# Room {n}\n\nRoom {n} has {n + 2} chairs and a projector.\n")
    command = [sys.executable, "-m", "ragcore", "ingest", str(tmp_path)]

    def converse(n):
        def say(message):
            response = ask(client, message, conversation="c", user=f"user{n}")
            assert response.status_code == 200, response.text
            return response.json()

        turns = [say(f"My badge number is B{n}X.")]
        while len(turns) < 2 or ingest.poll() is None:
            turns.append(say(MEALS))
            assert "$45" in turns[-1]["answer"]
            time.sleep(1)
        turns.append(say("What is my badge number?"))
        assert turns[-1]["answer"] == f"You told me: “My badge number is B{n}X.”"
        return [turn["turn"] for turn in turns]

    with dashboard.serving(home, RAGCORE_RERANK="false") as url:
        pages = {user: dashboard.visit(browser, f"{url}?user={user}") for user in ("lena", "omar")}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as ingest, ThreadPoolExecutor(20) as pool:
            conversations = pool.map(converse, range(20))
            for user, page in pages.items():
                dashboard.ask(page, f"My name is {user.title()}. {MEALS}")
            for page in pages.values():
                page.get_by_test_id("stChatMessage").filter(has_text="$45").wait_for()
                page.get_by_text("Trim log").wait_for()
                page.close()
            answered = list(conversations)
    for user in pages:
        assert [conversation.turns for conversation in local.create_assistant().conversations(user).newest()] == [1]
        assert [fact.text for fact in local.create_assistant().facts(user).all()] == [f"My name is {user.title()}."]
    assert ingest.returncode == 0
    for n, ids in enumerate(answered):
        assert list(local.create_assistant().conversations(f"user{n}").turn_ids("c").values()) == ids
    assert "room7.md" in ask(client, "How many chairs does room 7 have?").json()["context_sources"]
