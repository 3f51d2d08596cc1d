"""What both remote providers must do, through their real SDKs."""

import json
import os
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ragcore.budget.request import Request
from ragcore.errors import ContextOverflowError, InvalidInputError, ModelError, QuotaError
from ragcore.formats.base import Usage
from ragcore.messages import Message
from ragcore.models.chat import Wait
from ragcore.models.providers import check_connection, connect_model, list_models, retries
from ragcore.settings import Settings
from tests.servers import Answer, Failure, GeminiServer, OpenAIServer, Raw

REQUEST = Request(messages=(Message.of("user", "Hello?"),), max_output_tokens=64)
KEY = "sk-very-secret-0123456789"


@pytest.fixture(params=[GeminiServer, OpenAIServer])
def server_class(request):
    return request.param


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0.001, 0.002, 0.004))


def stream_events(server, **settings):
    return list(connect_model(server.settings(**settings)).stream(REQUEST))


def test_text_streams_then_one_reply_with_usage(server_class):
    with server_class(Answer("Twenty five días.", prompt_tokens=12, thinking_tokens=7)) as server:
        *chunks, reply = stream_events(server)
    assert chunks == ["Twenty", " five", " días."]
    assert (reply.text, reply.model, reply.is_truncated) == ("Twenty five días.", "fake-model-001", False)
    assert reply.usage == Usage(input_tokens=12, output_tokens=10, thinking_tokens=7)


def test_text_is_yielded_before_the_response_is_complete(server_class):
    with server_class(Answer("First second", pause=600)) as server:
        stream = connect_model(server.settings(timeout_seconds=20)).stream(REQUEST)
        assert next(stream) == "First"
        stream.close()


def test_parallel_calls_keep_their_order_and_arguments(server_class):
    calls = [("add", {"first_number": 1, "b": 2.5}), ("now", {})]
    with server_class(Answer(calls=calls)) as server:
        (reply,) = stream_events(server)
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == calls
    assert len({call.id for call in reply.tool_calls}) == 2


def test_partial_text_at_the_limit_is_marked(server_class):
    with server_class(Answer("Once upon", finish="length")) as server:
        reply = stream_events(server)[-1]
    assert (reply.text, reply.is_truncated) == ("Once upon", True)


@pytest.mark.parametrize(
    ("reply", "error_class", "pattern"),
    [
        (Failure(401), ModelError, "rejected the API key.*_API_KEY"),
        (Failure(403, "Wrong region"), ModelError, "denied access.*Wrong region"),
        (Failure(429, daily=True, retry_after=3), QuotaError, "is spent.*local"),
        (Failure(429, "Limit of requests per day reached"), QuotaError, "daily quota.*local"),
        (Failure(429, retry_after=3600), QuotaError, "3600 seconds.*local"),
        (Answer(finish="blocked"), ModelError, "blocked the reply"),
        (Answer(" "), ModelError, "empty reply"),
        (Answer(finish="length", thinking_tokens=64), ModelError, "64 tokens on thinking.*answer reserve"),
        (Answer("Half an", finish=None), ModelError, "stopped without finishing part-way"),
        (Raw("data: {not json\n\n"), ModelError, "cannot be read"),
    ],
)
def test_permanent_failures_are_explained_and_not_retried(server_class, reply, error_class, pattern):
    with server_class(reply) as server, pytest.raises(error_class, match=pattern):
        stream_events(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "pattern"),
    [
        (Failure(404), "no model 'fake-model'.*RAGCORE_MODEL"),
        (Failure(400, "Tools are unsupported"), "refused.*Tools are unsupported"),
    ],
)
def test_a_rejected_request_is_explained_and_not_sent_again(server_class, reply, pattern):
    with server_class(reply) as server, pytest.raises(ModelError, match=pattern):
        stream_events(server)
    assert sum("Hello?" in json.dumps(request.body) for request in server.requests) == 1


def test_a_web_page_in_place_of_the_api_points_to_the_address(server_class):
    page = Raw("<html>Welcome</html>", headers={"Content-Type": "text/html"})
    with server_class(page) as server, pytest.raises(ModelError, match="RAGCORE_BASE_URL"):
        stream_events(server)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."},
        {"message": "The maximum context length is 8192 tokens. Your messages resulted in 9000 tokens."},
        {"message": "request exceeds the available context size", "n_prompt_tokens": 9000, "n_ctx": 8192},
    ],
)
def test_overflow_carries_the_servers_sizes(server_class, error):
    with server_class(Raw({"error": error}, 400)) as server, pytest.raises(ContextOverflowError) as caught:
        stream_events(server)
    assert (caught.value.prompt_tokens, caught.value.window_tokens) == (9000, 8192)


def test_the_servers_delay_is_yielded_before_sleeping(server_class, monkeypatch):
    sleep_durations = []
    monkeypatch.setattr(retries, "time", type("Clock", (), {"sleep": sleep_durations.append}))
    with server_class(Failure(429, retry_after=48), Failure(503), "Done.") as server:
        stream = connect_model(server.settings()).stream(REQUEST)
        assert (next(stream).seconds, sleep_durations) == (48, [])
        assert list(stream)[-1].text == "Done."
    assert sleep_durations == [48, 0.002]


@pytest.mark.parametrize("reply", [Failure(503), Failure(429), Answer(finish=None)])
def test_retries_are_bounded(server_class, reply):
    with server_class(reply) as server, pytest.raises(ModelError, match="after 4 tries"):
        stream_events(server)
    assert len(server.requests) == 4


def test_a_connection_dropped_after_text_is_not_retried(server_class):
    chunk = next(server_class()._chunks(Answer("Half")))
    truncated = Raw(f"data: {json.dumps(chunk)}\n\n", headers={"Content-Length": "9999"})
    with server_class(truncated, "Whole.") as server:
        stream = connect_model(server.settings()).stream(REQUEST)
        assert next(stream) == "Half"
        with pytest.raises(ModelError, match="dropped the connection part-way"):
            next(stream)
    assert len(server.requests) == 1


def test_an_error_event_inside_a_stream_is_retried(server_class):
    with server_class(Raw('data: {"error": {"code": 503, "message": "Overloaded"}}\n\n'), "Done.") as server:
        wait, *_, reply = stream_events(server)
    assert "Overloaded" in wait.reason
    assert reply.text == "Done."


@pytest.mark.parametrize("answer", [Answer("Late", stall=30), Answer("Early late", pause=30)])
def test_a_stalled_stream_times_out(server_class, answer):
    with server_class(answer) as server, pytest.raises(ModelError, match=r"timed out.*RAGCORE_TIMEOUT_SECONDS"):
        stream_events(server, timeout_seconds=0.3)


def test_a_server_that_is_down_is_named(server_class):
    with server_class() as server, socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{url} cannot be reached"):
            stream_events(server, base_url=url)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500])
def test_an_echoed_key_reaches_no_error_or_wait(server_class, status):
    events = []
    with server_class(Failure(status, f"Bad {KEY}, or sk-very***********6789")) as server:
        model = connect_model(server.settings(api_key=KEY))
        with pytest.raises(ModelError) as caught:
            events.extend(model.stream(REQUEST))
    visible_text = "".join(traceback.format_exception(caught.value)) + repr(events) + repr(vars(model))
    assert "sk-very" not in visible_text


def test_the_sdks_take_nothing_from_the_environment(server_class, monkeypatch):
    with server_class() as server, server_class() as other:
        for name in ("GOOGLE_API_KEY", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Token: {KEY}")
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", other.url)
        monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
        stream_events(server, environment_keys=False, api_key="typed" if server_class is GeminiServer else None)
    assert KEY not in repr(server.requests[0])
    assert server.requests[0].path.startswith(("/v1beta/models/", "/v1/chat/"))
    assert not other.requests


def test_a_redirect_does_not_forward_the_key(server_class):
    with server_class() as other, server_class(Raw({}, 307, {"Location": other.url + "/stream"})) as server:
        with suppress(ModelError):
            stream_events(server, api_key=KEY)
        assert KEY in repr(server.requests)
        assert KEY not in repr(other.requests)


def test_each_key_gets_its_own_client(server_class):
    with server_class() as server:
        stream_events(server, api_key="first-key")
        stream_events(server, api_key=" second-key\n")
    assert ["second-key" in repr(request.headers) for request in server.requests] == [False, True]


@pytest.mark.parametrize(
    "changes",
    [{"base_url": "localhost:8080"}, {"base_url": f"http://me:{KEY}@127.0.0.1"}, {"api_key": f"{KEY}\nx"}],
)
def test_a_malformed_address_or_key_is_refused_without_repeating_it(server_class, changes):
    with server_class() as server, pytest.raises(InvalidInputError) as caught:
        connect_model(server.settings(**changes))
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"provider": "gemini"}, "GOOGLE_API_KEY"),
        ({"provider": "openai"}, "OPENAI_API_KEY"),
        ({"provider": "openai", "api_key": KEY}, "RAGCORE_MODEL"),
    ],
)
def test_a_missing_key_or_model_is_named(settings, pattern):
    with pytest.raises(ModelError, match=pattern):
        connect_model(Settings(**settings))


def test_the_rate_limit_is_shared_by_threads_and_instances(server_class, monkeypatch):
    clock = type("Clock", (), {"monotonic": lambda: 0.0, "sleep": lambda seconds: None})
    monkeypatch.setattr(retries, "time", clock)
    with server_class() as server, ThreadPoolExecutor(5) as pool:
        runs = list(pool.map(lambda _: stream_events(server, requests_per_minute=2), range(5)))
    waits = sorted(event.seconds for run in runs for event in run if isinstance(event, Wait))
    assert waits == [61, 61, 122]


def test_a_cancelled_wait_releases_its_slot(server_class):
    with server_class() as server:
        model = connect_model(server.settings(requests_per_minute=1, model="abandoned"))
        list(model.stream(REQUEST))
        for _ in range(2):
            stream = model.stream(REQUEST)
            assert 0 < next(stream).seconds <= 61
            stream.close()
    assert len(server.requests) == 1


def test_closing_a_stream_closes_its_connection(server_class):
    with server_class(Answer("word " * 2000, pause=0.02)) as server:
        stream = connect_model(server.settings()).stream(REQUEST)
        next(stream)
        stream.close()
        assert server.hung_up.wait(30)


@pytest.fixture
def set_proxy(monkeypatch):
    """Return a function that sets a proxy variable to a closed port."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield lambda variable, scheme: monkeypatch.setenv(
            variable, f"{scheme}://127.0.0.1:{closed_socket.getsockname()[1]}"
        )


PROXIES = [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5"), ("ALL_PROXY", "socks")]


@pytest.mark.parametrize(("variable", "scheme"), PROXIES)
def test_a_server_on_this_machine_is_never_reached_through_a_proxy(server_class, set_proxy, variable, scheme):
    set_proxy(variable, scheme)
    with server_class("Direct.") as server:
        assert stream_events(server)[-1].text == "Direct."


@pytest.mark.parametrize(("variable", "scheme"), PROXIES)
def test_a_proxy_that_fails_is_named(server_class, set_proxy, variable, scheme):
    set_proxy(variable, scheme)
    with server_class() as server, pytest.raises(ModelError, match=r"through the proxy.*ALL_PROXY"):
        stream_events(server, base_url=f"http://{scheme}.invalid")


def test_models_are_listed_and_a_connection_is_checked(server_class):
    with server_class(models=["gemma-b", "gemini-a"]) as server:
        assert list_models(server.settings()) == ["gemini-a", "gemma-b"]
        assert check_connection(server.settings()) == "fake-model"


@pytest.mark.parametrize(("reply", "pattern"), [(Failure(401), "API key"), (Failure(429, retry_after=50), "limiting")])
def test_a_check_reports_the_error_without_waiting(server_class, reply, pattern):
    with server_class(reply) as server, pytest.raises(ModelError, match=pattern):
        check_connection(server.settings())
    assert len(server.requests) == 1
