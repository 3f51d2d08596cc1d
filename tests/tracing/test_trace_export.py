import pickle
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from ragcore import Assistant, tracing
from ragcore.agent.spans import build_spans, export_turn
from ragcore.agent.turn import Call, Stage, ToolRun
from ragcore.budget.receipt import Trim
from ragcore.errors import RagcoreError
from ragcore.evals.traces import attach_scores, judge_traces
from ragcore.formats.base import Response, Usage
from ragcore.messages import ToolCall
from ragcore.tracing import phoenix_server
from tests.servers import Collector

SHORT_PROCESS = """
import pickle, sys
from ragcore.agent.spans import export_turn
from ragcore.settings import Settings
export_turn(pickle.load(sys.stdin.buffer), Settings(phoenix=sys.argv[1]))
assert "phoenix" not in sys.modules
"""


def run_short_process(turn, port):
    command = [sys.executable, "-c", SHORT_PROCESS, f"http://127.0.0.1:{port}"]
    done = subprocess.run(command, input=pickle.dumps(turn), capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_calls_and_tools_nest_under_their_stages_with_their_own_receipts(make_turn):
    trim = Trim(zone="history", cause="share", text="Dropped a turn", tokens_before=600, tokens_after=480)
    first = make_turn().receipt
    second = replace(first, total=480, zones={"history": 90}, trims=(trim,))
    names = ("fit", "answer", "check", "fit", "answer")
    tool = ToolCall(id="1", name="calculator", arguments="{}")
    reply = Response(text="4", usage=Usage(input_tokens=470, output_tokens=7, thinking_tokens=5))
    turn = make_turn(
        stages=tuple(Stage(name=name, started=at, seconds=0.9) for at, name in enumerate(names)),
        calls=(
            Call(purpose="answer", started=1.1, receipt=first, failure="Timed out"),
            Call(purpose="answer", started=4.1, receipt=second, reply=reply),
        ),
        tool_runs=(ToolRun(call=tool, result="4", failed=False, started=1.5, seconds=0.1),),
    )
    root, enforce, generate, check, enforce_again, generate_again, failed, answered, run = built = build_spans(turn)
    assert (root.id, root.parent_id, len({span.id for span in built})) == (turn.id[:16], None, 9)
    assert [span.parent_id for span in (check, failed, answered, run)] == [
        span.id for span in (root, generate, generate_again, generate)
    ]
    assert [span.attributes["ragcore.tokens.total"] for span in (enforce, enforce_again)] == [40, 480]
    assert "Dropped a turn" in enforce_again.attributes["output.value"]
    assert (failed.failure, failed.attributes["llm.token_count.total"]) == ("Timed out", None)
    assert answered.attributes["llm.token_count.total"] == 477


def test_a_short_process_delivers_its_trace(make_turn, free_port):
    turn, port = make_turn(), free_port()
    with Collector(port) as received:
        run_short_process(turn, port)
    assert [span.trace_id.hex() for span in received.spans] == [turn.id]
    assert received.spans[0].start_time_unix_nano == pytest.approx(turn.started * 1e9, abs=1e3)


@pytest.mark.parametrize("hung", [False, True])
def test_a_missing_or_hung_collector_lets_a_process_end_in_silence(make_turn, hung):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hung:
            port.listen()
        run_short_process(make_turn(), port.getsockname()[1])


def test_traces_wait_for_a_collector_that_is_starting(make_turn, settings, free_port):
    turn, port = make_turn(), free_port()
    export_turn(turn, settings.replace(phoenix=f"http://127.0.0.1:{port}/v1/traces"))
    tracing.flush(30)
    with Collector(port) as received:
        tracing.flush(30)
    assert [span.trace_id.hex() for span in received.spans] == [turn.id]


def test_links_follow_the_setting(settings):
    links = [tracing.trace_url("ab", settings.replace(phoenix=to)) for to in ("off", "auto", "https://p.test/")]
    assert links == [None, "http://localhost:6006/redirects/traces/ab", "https://p.test/redirects/traces/ab"]


def test_without_phoenix_scores_are_skipped_and_judging_says_why(settings, free_port):
    down = settings.replace(phoenix=f"http://127.0.0.1:{free_port()}")
    assert (phoenix_server.status(settings), phoenix_server.status(down)) == ("off", "stopped")
    assert attach_scores(down, {"a" * 32: {"correct": 1.0}}) == 0
    with pytest.raises(RagcoreError, match="ragcore phoenix"):
        judge_traces(down)


def test_running_phoenix_on_a_busy_port_is_refused(settings, free_port):
    port = free_port()
    with Collector(port), pytest.raises(RagcoreError, match=f"Port {port} is in use"):
        phoenix_server.run(settings, port)


@pytest.mark.parametrize(
    ("status", "words"), [(401, "HTTP 401. Check PHOENIX_API_KEY"), (429, "HTTP 429"), (200, None)]
)
def test_a_refusal_is_visible(make_turn, settings, free_port, monkeypatch, status, words):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")  # too short for a retry
    port = free_port()
    settings = settings.replace(phoenix=f"http://127.0.0.1:{port}/{status}")
    export_turn(make_turn(question="Half a pair \ud800"), settings)
    assert "does not answer" in tracing.failure(settings)
    with Collector(port, status) as received:
        tracing.flush(30)
        assert received.spans
        assert words in tracing.failure(settings) if words else tracing.failure(settings) is None


@pytest.mark.parametrize(
    ("variable", "given", "path"),
    [
        ("PHOENIX_COLLECTOR_ENDPOINT", "/a/", "/a/v1/traces"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "/b", "/b/v1/traces"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "/c", "/c"),
    ],
)
def test_the_standard_variables_are_honoured(make_turn, settings, free_port, monkeypatch, variable, given, path):
    port, auto = free_port(), settings.replace(phoenix="auto")
    monkeypatch.setenv(variable, f"http://127.0.0.1:{port}{given}")
    monkeypatch.setenv("PHOENIX_CLIENT_HEADERS", "x-team=help%20desk")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=7")
    monkeypatch.setenv("PHOENIX_API_KEY", "key")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    with Collector(port) as received:
        export_turn(make_turn(), auto)
        tracing.flush(30)
    [(posted, headers, resource)] = received.posts
    headers = {name.lower(): value for name, value in headers.items()}
    assert posted == path
    assert [headers[name] for name in ("x-team", "x-tenant", "authorization")] == ["help desk", "7", "Bearer key"]
    assert {each.key: each.value.string_value for each in resource.attributes}["service.name"] == "support"
    assert tracing.address(settings) is None
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert tracing.address(auto) is None


@pytest.mark.parametrize(
    "variables",
    [{"EXPORTER": "none"}, {"SAMPLER": "always_off"}, {"SAMPLER": "parentbased_traceidratio", "SAMPLER_ARG": "0"}],
)
def test_opentelemetry_s_own_switches_are_obeyed(variables, settings, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_TRACES_{name}", value)
    with Collector() as received:
        with pytest.raises(RagcoreError, match="absent"):
            Assistant(settings.replace(phoenix=received.url, collection="absent")).ask("How much leave do I get?")
        tracing.flush(30)
    assert not received.spans


def test_a_turn_that_fails_before_its_first_step_leaves_a_trace(settings):
    with Collector() as received:
        assistant = Assistant(settings.replace(phoenix=received.url, collection="absent"))
        for call in (assistant.ask, assistant.rehearse):
            with pytest.raises(RagcoreError, match="absent"):
                call("How much leave do I get?")
        tracing.flush(30)
        assert len(received.spans) == 2
