"""The proxy's promises about bytes, streams, access and recording."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ragcore.errors import InvalidInputError
from ragcore.store.database import Database
from ragcore.store.traffic import Logs
from ragcore.traffic.proxy import app, fitting, recording
from ragcore.traffic.proxy.routes import base_url, find_route
from tests.api.support import running
from tests.proxy.support import chat, proxying, recorded, stored_logs, user

CHAT = "/chat/completions"
HI = {"messages": [user("Hi")]}


@contextmanager
def wired(respond=None, **options):
    """Yield a client of a proxy, and what reached its upstream. By default the upstream echoes the body."""
    seen = []

    async def upstream(scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            seen.append(request)
            body = await request.body()
            await (respond(body) if respond else Response(body))(scope, receive, send)

    with (
        running(upstream) as address,
        proxying(f"{address}/api/v2", **{"recall": False} | options) as url,
        httpx.Client(base_url=f"{url}/v1", timeout=120, trust_env=False) as client,
    ):
        yield client, seen


def event(text):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"


def said_in(record):
    return record["response"]["choices"][0]["message"]


def titles():
    return [(n, line["messages"][-1]["content"]) for n, line in stored_logs().lines(stored_logs().all()[0].id)]


def streaming(events):
    return lambda body: StreamingResponse(events(body), media_type="text/event-stream")


@pytest.mark.parametrize("budget", [None, 100])
def test_a_request_that_fits_is_forwarded_byte_for_byte(budget):
    odd = '{ "z":1.10,\n"messages" : [{"content":"é\\u00e9\\ud800","role":"user"}], "new":1e2 }'.encode()
    unreadable = b'{"messages": [{"role": "narrator", "content": [7]}]}', b"{", b"[]", b""
    with wired(budget=budget) as (client, _):
        assert client.post(CHAT, content=odd).content == odd
        for body in unreadable:
            response = client.post(CHAT, content=body)
            assert response.json()["error"]["code"] == "unreadable_request" if budget else response.content == body


def test_with_no_budget_nothing_is_trimmed_and_with_one_nothing_escapes():
    long = {"messages": [*chat(20), user("And?")]}
    with wired() as (client, _):
        assert client.post(CHAT, json=long).json() == client.post("/responses", json=long).json() == long
    with wired(budget=300) as (client, seen):
        for path in (CHAT, f"{CHAT}/", "/chat//completions", "/chat%2Fcompletions", "/Chat/Completions"):
            assert 1 < len(client.post(path, json=long).json()["messages"]) < 10
        packed = {"content": gzip.compress(json.dumps(long).encode()), "headers": {"Content-Encoding": "gzip"}}
        assert len(client.post(CHAT, **packed).json()["messages"]) < 10 and "content-encoding" not in seen[-1].headers
        assert len(client.post("/responses/compact", json={"input": long["messages"]}).json()["input"]) < 10
        seen.clear()
        dangling = {"messages": [*chat(20), {"role": "tool", "tool_call_id": "x", "content": "1"}]}
        assert "no call just before it" in client.post(CHAT, json=dangling).json()["error"]["message"]
        for body in (gzip.compress(json.dumps(long).encode()), b"[" * 100_000):
            assert client.post(CHAT, content=body).json()["error"]["code"] == "unreadable_request"
        for path in ("/interactions", "/completions", "/messages/batches", "/models/m:batchGenerateContent"):
            assert "cannot be held to a budget" in client.post(path, json=long).text
        for field in ("system", "documents"):
            assert "maximum context length" in client.post(CHAT, json=HI | {field: "word " * 8000}).text
        assert not seen


def test_headers_and_queries_pass_but_redirects_cookies_and_other_paths_do_not(monkeypatch):
    headers = {"Location": "/elsewhere", "Set-Cookie": "who=first", "X-Request-Id": "r1"}
    with socket.create_server(("127.0.0.1", 0)) as trap:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{trap.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "")
        with wired(lambda body: Response(b"moved", 307, headers)) as (client, seen):
            response = client.post(f"{CHAT}?api-version=2026-01&q=a%20b", json=HI, headers={"OpenAI-Project": "p"})
            assert (response.status_code, response.text, response.headers["x-request-id"]) == (307, "moved", "r1")
            assert len(response.headers.get_list("date")) == 1
            client.cookies.clear()
            client.get("/models")
            assert client.get("/%2e%2e/admin").status_code == client.get(client.base_url.join("/x")).status_code == 404
    first, second = seen
    assert (first.url.path, first.url.query) == (f"/api/v2{CHAT}", "api-version=2026-01&q=a%20b")
    assert first.headers["openai-project"] == "p" and "cookie" not in second.headers


def test_twenty_streams_are_open_at_once_and_none_is_buffered_lost_or_mixed():
    # No stream ends until every client has read its first event.
    everyone, go = threading.Barrier(20, timeout=120), threading.Event()

    async def events(body):
        name = json.loads(body)["messages"][-1]["content"]
        yield event(name)
        while not go.is_set():
            await anyio.sleep(0.01)
        for n in range(30):
            yield event(f" {name}.{n}")

    def read(name):
        with client.stream("POST", CHAT, json={"messages": [*chat(5), user(name)]}) as response:
            pieces = response.iter_text()
            first = next(pieces)
            everyone.wait()
            go.set()
            return first + "".join(pieces)

    said = {f"s{n}": [f"s{n}", *(f" s{n}.{at}" for at in range(30))] for n in range(20)}
    with wired(streaming(events), budget=200) as (client, _), ThreadPoolExecutor(20) as pool:
        assert list(pool.map(read, said)) == ["".join(map(event, words)) for words in said.values()]
    replies = {record["messages"][-1]["content"]: said_in(record)["content"] for record in recorded()}
    assert replies == {name: "".join(words) for name, words in said.items()}


def test_a_caller_who_hangs_up_ends_the_upstreams_work():
    ended = threading.Event()

    async def events(body):
        try:
            yield event("So far")
            await anyio.sleep_forever()
        finally:
            ended.set()

    with wired(streaming(events)) as (client, _):
        with client.stream("POST", CHAT, json=HI) as response:
            next(response.iter_raw())
        assert ended.wait(60)
    assert said_in(recorded()[0])["content"] == "So far" and recorded()[0]["ragcore"]["broken"]


def test_an_upstream_that_breaks_off_or_is_down_is_never_taken_for_an_answer():
    async def events(body):
        yield event("Half")
        raise ConnectionError

    with wired(streaming(events)) as (client, _), pytest.raises(httpx.RemoteProtocolError):
        client.post(CHAT, json=HI)
    assert recorded()[0]["ragcore"]["broken"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with proxying(f"http://127.0.0.1:{closed.getsockname()[1]}") as url:
            response = httpx.post(f"{url}/v1{CHAT}", json=HI, trust_env=False)
    assert response.status_code == 502 and "--upstream" in response.json()["error"]["message"]


def test_web_pages_are_refused_and_a_token_is_required_once_set():
    with wired() as (client, seen):
        for headers in ({"Host": "rebound.example"}, {"Origin": "https://page.example"}, {"Origin": "null"}):
            assert client.post(CHAT, json=HI, headers=headers).status_code == 403
        assert not seen and client.post(CHAT, json=HI, headers={"Origin": "http://localhost:3000"}).is_success
    with wired(token="s3cret") as (client, seen):
        for headers in ({}, {app.TOKEN_HEADER: "é".encode()}, {"Authorization": "Bearer s3cret"}):
            assert client.post(CHAT, json=HI, headers=headers).status_code == 401
        assert client.post(CHAT, json=HI, headers={app.TOKEN_HEADER: "s3cret", "Host": "rag.example"}).is_success
    assert len(seen) == 1 and "s3cret" not in str(seen[0].headers)


def test_a_body_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUEST_BYTES", 1000)
    with wired() as (client, seen):
        for body in (b"x" * 1001, iter([b"x" * 600] * 2)):
            response = client.post(CHAT, content=body)
            assert response.status_code == 413 and "1,000 bytes" in response.json()["error"]["message"]
    assert not seen


def test_a_recording_keeps_the_newest_within_both_limits_and_counts_the_rest(monkeypatch):
    with wired(keep=3) as (client, _):
        for n in range(5):
            client.post(CHAT, json={"messages": [user(f"Q{n}")]})
    assert titles() == [(3, "Q2"), (4, "Q3"), (5, "Q4")]
    (log,) = stored_logs().all()
    assert (log.requests, log.expired) == (3, 2)
    stored_logs().delete(log.id)
    monkeypatch.setattr(recording, "KEEP_BYTES", log.bytes * 5 // 6)
    with wired() as (client, _):
        for n in range(5):
            client.post(CHAT, json={"messages": [user(f"Q{n}")]})
    assert titles() == [(4, "Q3"), (5, "Q4")] and stored_logs().all()[0].id != log.id


def test_a_broken_or_locked_store_fails_no_request(tmp_path, home, monkeypatch, caplog):
    (tmp_path / "file").touch()
    with wired(logs=Logs(Database(tmp_path / "file"))) as (client, _):
        assert client.post(CHAT, json=HI).json() == HI
    assert "served but not recorded" in caplog.text
    monkeypatch.setattr(recording, "MAX_WAITING", 5)
    with wired() as (client, _), Database(home).transaction():
        assert all(client.post(CHAT, json=HI).json() == HI for _ in range(20))
    assert "not keeping up" in caplog.text and len(recorded()) == 5


def test_the_upstream_is_a_plain_base_url():
    assert base_url("http://localhost:11434/") == "http://localhost:11434/v1"
    assert base_url(" https://llm.example/openai/v1/chat/completions") == "https://llm.example/openai/v1"
    for bad in ("", "llm.example/v1", "ftp://llm.example", "https://me:pw@llm.example", "http://a:b", "http://a?key=k"):
        with pytest.raises(InvalidInputError, match="--upstream"):
            base_url(bad)


@pytest.mark.parametrize(
    ("upstream", "path", "url", "format"),
    [
        ("https://a/v1", "/v1/chat/completions", "https://a/v1/chat/completions", "chat"),
        ("https://a/v1beta/openai", "/v1/responses", "https://a/v1beta/openai/responses", "responses"),
        ("https://a/v1", "/v1/messages", "https://a/v1/messages", "anthropic"),
        ("https://a/anthropic", "/v1/v1/messages", "https://a/anthropic/v1/messages", "anthropic"),
        ("https://a/v1", "/v1beta/models/m:generateContent", "https://a/v1beta/models/m:generateContent", "gemini"),
        (
            "https://a/v1",
            "/openai/deployments/m/chat/completions",
            "https://a/openai/deployments/m/chat/completions",
            "chat",
        ),
        ("https://a/openai/v1", "/openai/responses", "https://a/openai/responses", "responses"),
        (
            "https://a/openai",
            "/v1/deployments/m/chat/completions",
            "https://a/openai/deployments/m/chat/completions",
            "chat",
        ),
        ("https://a/v1", "/v1/threads/t/messages", "https://a/v1/threads/t/messages", None),
        ("https://a/v1", "/v1/embeddings", "https://a/v1/embeddings", None),
    ],
)
def test_each_sdk_s_path_reaches_the_upstream(upstream, path, url, format):
    route = find_route(upstream, "POST", path, {})
    assert (route.url, route.format.NAME if route.prompts else None, route.unfittable) == (url, format, False)


def test_a_hosted_tools_credentials_are_sent_on_and_not_recorded():
    function = {"type": "function", "function": {"name": "get", "parameters": {"properties": {"headers": {}}}}}
    hosted = {"server_url": "https://mcp.example/s3cret/sse", "accessToken": "s3cret", "mcp": {"headers": "s3cret"}}
    tools = [{"type": "mcp"} | hosted, function]
    with wired(budget=300) as (client, _):
        assert client.post(CHAT, json={"messages": [*chat(20), user("And?")], "tools": tools}).json()["tools"] == tools
        client.post("/responses", json={"input": "Hi", "tools": tools})
        client.post("/messages", json=HI | {"mcp_servers": [{"authorization_token": "s3cret"}]})
    assert recorded()[0]["tools"] == [{"type": "mcp"}, function]
    assert len(recorded()) == 3 and "s3cret" not in json.dumps(recorded())


def test_credentials_in_messages_and_replies_are_forwarded_and_not_recorded():
    def build_request(secret):
        call = {"id": "c1", "function": {"name": "log_in", "arguments": json.dumps({"password": secret})}}
        result = {"role": "tool", "tool_call_id": "c1", "content": f"1\tDB_PASSWORD={secret}\n2\tPORT=80"}
        return {"messages": [user("Read .env"), {"role": "assistant", "tool_calls": [call]}, result]}

    received = []
    reply = event("Use postgres://app:plain") + event("word@db")
    with wired(streaming(lambda body: received.append(body) or iter([reply]))) as (client, _):
        body = json.dumps(build_request("plainword")).encode()
        assert client.post(CHAT, content=body).text == reply
    (record,) = recorded()
    assert received == [body]
    assert record["messages"] == build_request("(secret)")["messages"]
    assert said_in(record)["content"] == "Use postgres://app:(secret)@db"


def test_a_reply_does_not_wait_for_redaction(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("ragcore.store.traffic.redact_credentials", lambda record: released.wait(120) and record)
    with wired() as (client, _):
        assert [client.post(CHAT, json=HI).json() for _ in range(2)] == [HI, HI]
        assert not recorded()
        released.set()
    assert len(recorded()) == 2


def test_odd_streams_are_recorded_as_they_were_meant():
    calls = [{"index": 0, "id": id, "function": {"name": "look", "arguments": "{}"}} for id in "ab"]
    deltas = [{"content": [{"type": "text", "text": "Hm."}]}, *({"tool_calls": [call]} for call in calls)]
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls"}]
    whole = "".join(f"data: {json.dumps({'choices': [choice]})}\r\n\r\n" for choice in choices)
    with wired(streaming(lambda body: (whole[at : at + 7] for at in range(0, len(whole), 7)))) as (client, _):
        client.post(CHAT, json=HI)
    (record,) = recorded()
    assert said_in(record)["content"] == "Hm." and [call["id"] for call in said_in(record)["tool_calls"]] == ["a", "b"]
    assert "broken" not in record["ragcore"]


def test_headers_and_one_log_line_say_what_was_trimmed_and_pins_hold(caplog):
    messages = [*chat(3), user("I am allergic to peanuts."), *chat(37)[1:], user("And?")]
    with caplog.at_level("INFO", "ragcore.proxy"), wired(budget=400, pinned_text=["allergic"]) as (client, _):
        response = client.post(CHAT, json={"messages": messages})
        assert client.post(CHAT, json=HI).headers["x-ragcore-messages-dropped"] == "0"
        assert client.get(client.base_url.join("/health")).json()["status"] == "ok"
    sent, headers = response.json()["messages"], response.headers
    assert messages[6] in sent
    assert int(headers["x-ragcore-messages-dropped"]) == len(messages) - sum(message in messages for message in sent)
    assert int(headers["x-ragcore-tokens-after"]) <= 400 < int(headers["x-ragcore-tokens-before"])
    (line,) = [record.message for record in caplog.records if record.name == "ragcore.proxy"]
    assert f"Of 81 messages, {headers['x-ragcore-messages-dropped']} were dropped" in line


def test_slow_fits_hold_up_no_other_are_refused_past_a_limit_and_stop_when_abandoned(monkeypatch):
    batches, go = [], threading.Event()
    monkeypatch.setattr(fitting, "MAX_WAITING", 3)
    monkeypatch.setattr(
        "ragcore.models.local.similarity.embed_texts", lambda texts: batches.append(texts) or go.wait(60)
    )

    def waiting(count):
        while client.get(client.base_url.join("/health")).json()["waiting"] != count:
            go.wait(0.01)

    with wired(budget=300, recall=True) as (client, seen):
        callers = [socket.create_connection((client.base_url.host, client.base_url.port)) for _ in range(3)]
        for n, caller in enumerate(callers):
            body = json.dumps({"messages": [*chat(60, f"unheard-of thing {n}"), user("And?")]})
            caller.sendall(
                f"POST /v1{CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
        waiting(3)
        assert client.post(CHAT, json=HI).json() == HI
        refused = client.post(CHAT, content=body)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        for caller in callers:
            caller.close()
        waiting(len(batches))
        go.set()
        waiting(0)
    assert len(batches) <= 2 and len(seen) == 1
