"""One real Phoenix, started as the app starts it. The last test kills its parent."""

import ipaddress
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from ragcore import Assistant, tracing
from ragcore.agent.spans import export_turn
from ragcore.errors import BudgetError, RagcoreError
from ragcore.evals.judges import Judgement
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import add_turn
from ragcore.evals.traces import attach_scores, judge_traces
from ragcore.settings import Settings
from ragcore.tracing import phoenix_server
from ragcore.traffic.logs import phoenix as phoenix_log
from tests.agent.deletion_scenarios import MARKER, POLICY, REFUNDS, run_cli
from tests.agent.fixtures import openai  # noqa: F401
from tests.agent.support import MEALS
from tests.servers import Answer, Failure
from tests.traffic.support import run
from tests.traffic.test_sources import BILL, GENAI, OPENINFERENCE, SENT

pytestmark = pytest.mark.slow

APP = """
import sys
from ragcore.tracing import collector, phoenix_server
from ragcore.settings import Settings
collector.LOCAL_PORT = int(sys.argv[1])
settings = Settings(phoenix="auto", home=sys.argv[2])
phoenix_server.start_in_background(settings)
phoenix_server.start_in_background(settings)
print(phoenix_server.status(settings), flush=True)
sys.stdin.read()
"""


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory, free_port):
    port, home = free_port(), tmp_path_factory.mktemp("phoenix")
    settings = Settings(home=home, provider="local", phoenix=f"http://127.0.0.1:{port}")
    with subprocess.Popen(
        [sys.executable, "-c", APP, str(port), home],
        env=os.environ | {"GEMINI_API_KEY": "secret"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as app:
        assert app.stdout.readline() == "starting\n"
        [child] = psutil.Process(app.pid).children()
        wait_for(lambda: phoenix_server.status(settings) == "running", 600)
        with httpx.Client(base_url=f"{settings.phoenix}/v1/projects/ragcore", timeout=60) as http:

            def read(path, **query):
                return http.get(path, params={"limit": 1000, **query}).json()["data"]

            yield SimpleNamespace(settings=settings, port=port, app=app, child=child, read=read)


def test_it_is_private(phoenix):
    processes = [phoenix.child, *phoenix.child.children(recursive=True)]
    listeners = [c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    (grpc_listener,) = set(listeners) - {("127.0.0.1", phoenix.port)}
    assert len(listeners) == 2 and ipaddress.ip_address(grpc_listener.ip).is_loopback and grpc_listener.port != 4317
    assert "secret" not in phoenix.child.environ().values()
    assert phoenix.child.environ()["PHOENIX_TELEMETRY_ENABLED"] == "false"
    assert (phoenix.settings.home / "phoenix" / "phoenix.db").is_file()


def test_every_recorded_turn_is_judged_across_pages(phoenix, make_turn):
    assert judge_traces(phoenix.settings).turns == 0
    wrong = make_turn(answer="Staff get 40 days of leave. [1]")
    turns = [wrong, make_turn(declined=True), *(make_turn() for _ in range(103))]
    for turn in turns:
        export_turn(turn, phoenix.settings)
    assert attach_scores(phoenix.settings, {turn.id: {"routed": 1.0} for turn in turns}) == 105

    summary = judge_traces(phoenix.settings)
    assert (summary.turns, summary.skipped, summary.attached) == (105, 1, 104)
    assert summary.hallucination_rate == pytest.approx(1 / 104)
    results = {a["name"]: a["result"] for a in phoenix.read("/span_annotations", span_ids=wrong.id[:16])}
    assert results.keys() == {"routed", "faithfulness", "hallucination"}
    assert results["faithfulness"]["label"] == "fail"
    assert "25 days" in results["faithfulness"]["explanation"]
    assert judge_traces(phoenix.settings, limit=3).turns == 3


def test_a_real_turn_reads_back_with_its_scores(phoenix, tmp_path):
    (tmp_path / "leave.md").write_text("# Annual leave\n\nStaff get 25 days of paid leave a year.")
    assistant = Assistant(phoenix.settings.replace(collection="notes"))
    list(assistant.library.create("notes").ingest([tmp_path / "leave.md"]))
    turn = assistant.ask("How many days of paid leave do staff get?", conversation="chat-2", user="user-2")
    assert attach_scores(phoenix.settings, {turn.id: {"correctness": Judgement(1, True, "It says 25.")}}) == 1

    count = 1 + len(turn.stages) + len(turn.searches) + len(turn.calls)
    wait_for(lambda: len(phoenix.read("/spans", trace_id=turn.id)) == count)
    spans = {span["name"]: span["attributes"] for span in phoenix.read("/spans", trace_id=turn.id)}
    assert spans.keys() >= {"turn", "router", "retrieval", "enforcer", "answer call", "validator", "memory"}
    assert {(span["session.id"], span["user.id"]) for span in spans.values()} == {("chat-2", "user-2")}
    assert "25 days" in spans["retrieval"]["retrieval.documents.0.document.content"]
    assert spans["retrieval"]["retrieval.documents.0.document.score"] > 0
    assert spans["enforcer"]["ragcore.tokens.retrieval"] == turn.receipt.zones["retrieval"]
    assert spans["answer call"]["llm.token_count.prompt"] == turn.receipt.total
    [annotation] = phoenix.read("/span_annotations", span_ids=turn.id[:16])
    assert annotation["result"] == {"label": "pass", "score": 1, "explanation": "It says 25."}


FAULT = json.dumps({"ok": False, "missing": ["the amount"], "notes": ""})
# The question, the model's replies, the spans that must be there, and those that must be marked as failed.
PATHS = {
    "lookup": (MEALS, {}, {"router call", "retrieval", "enforcer", "answer call", "validator call"}, set()),
    "small talk": ("Hello!", {}, {"router", "memory recall", "answer call"}, set()),
    "overview": ("Which documents do you have?", {}, {"router", "answer call"}, set()),
    "fact": ("I work in Berlin.", {}, {"router", "memory"}, set()),
    "declined": ("Who won the football?", {}, {"router", "retrieval"}, set()),
    "tool": ("Calculate 6 * 7", {}, {"generation", "calculator"}, set()),
    "revised": (MEALS, {"validator": FAULT}, {"validator", "revision call"}, set()),
    "helper failed": (MEALS, {"router": Failure(403)}, {"answer call"}, {"router call"}),
    "interrupted": (MEALS, {"answer": Answer("It is", finish=None)}, {"generation"}, {"turn", "answer call"}),
    "raised": (MEALS, {"answer": Failure(401)}, {"retrieval", "generation"}, {"turn", "answer call"}),
    "over budget": ("Why? " * 2000, {}, set(), {"turn"}),
}


def test_every_path_of_the_graph_leaves_a_trace(phoenix, openai):  # noqa: F811
    assistant = openai.create_assistant(phoenix=phoenix.settings.phoenix, helper_calls="always")
    for path, (question, replies, _, _) in PATHS.items():
        openai.model.script(**replies)
        with suppress(RagcoreError):
            assistant.ask(question, conversation=path)

    def traced(path):
        spans = [span for span in phoenix.read("/spans") if span["attributes"].get("session.id") == path]
        return {span["name"] for span in spans}, {span["name"] for span in spans if span["status_code"] == "ERROR"}

    for path, (_, _, names, failed) in PATHS.items():
        wanted = {"turn"} | names | failed
        wait_for(lambda path=path, wanted=wanted: traced(path)[0] >= wanted)
        assert traced(path)[1] == failed, path
    assert tracing.failure(assistant.settings) is None


def test_another_apps_project_is_read_as_a_log_across_pages(phoenix, monkeypatch):
    url, resource = phoenix.settings.phoenix, Resource({"openinference.project.name": "my agent"})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("agent", attributes={"openinference.span.kind": "AGENT"}):
        with tracer.start_as_current_span("wrapper", attributes=OPENINFERENCE):
            tracer.start_span("client", attributes=GENAI).end()
        for attributes in (OPENINFERENCE, GENAI):
            tracer.start_span("call", attributes=attributes).end()
    spans = f"{url}/v1/projects/my agent/spans"
    wait_for(lambda: len(listed.json()["data"] if (listed := httpx.get(spans, timeout=60)).is_success else ()) == 5)
    monkeypatch.setattr(phoenix_log, "_PAGE_SPANS", 2)
    file = phoenix_log.read_project(url, "my agent")
    assert [(line.record["messages"], line.requests[0].usage) for line in file.lines] == [(SENT, BILL)] * 3
    assert json.loads(run("replay", "--phoenix", url, "--project", "my agent", "--json").stdout)["billed_tokens"] == 300
    with pytest.raises(RagcoreError, match="has no project “other”"):
        phoenix_log.read_project(url, "other")


def find_marker_files(phoenix):
    files = (file for file in phoenix.settings.home.rglob("*") if file.is_file())
    return [file.name for file in files if MARKER.encode() in file.read_bytes()]


def get_trace_ids(phoenix):
    return {span["context"]["trace_id"] for span in phoenix.read("/spans", parent_id="null")}


def plant_marker_in_traces(phoenix, scenario):
    """Return a turn whose trace does not hold the marker, and a function that deletes the marker."""
    assistant = Assistant(phoenix.settings.replace(collection=scenario, rerank=False))
    collection, user = assistant.library.create(scenario), f"ana-{scenario}"
    collection.add("meals.md", b"# Meals\n\nThe meal allowance on a business trip is $45 a day.")
    unrelated_turn = assistant.ask(MEALS, user="bob" if scenario == "user" else user, conversation="unrelated")
    if scenario in ("document", "replacement"):
        collection.add("meals.md", b"# Meals\n\nThe meal allowance on a business trip is $45 a day.\n\n# Tea\n\nFree.")
        collection.add("refunds.md", POLICY.encode())
        assistant.ask(REFUNDS, user=user)
        assistant.rehearse(REFUNDS)
    else:
        assistant.ask(f"I live in {MARKER}.", user=user, conversation="c")
        add_turn(assistant, assistant.ask(MEALS, user=user, conversation="c"))
        evaluate(settings=assistant.settings)
        with pytest.raises(BudgetError):
            assistant.ask(f"I live in {MARKER}. " + "Why? " * 2000, user=user, conversation="c")
    delete = {
        "user": lambda: assistant.erase_user(user),
        "conversation": lambda: (assistant.conversations(user).delete("c"), delete_fact()),
        "fact": lambda: delete_fact(),
        "document": lambda: collection.delete("refunds.md"),
        "replacement": lambda: collection.add("refunds.md", b"# Refunds\n\nRefunds take 10 days."),
    }

    def delete_fact():
        assistant.facts(user).delete(assistant.facts(user).all()[0].id)

    return unrelated_turn, delete[scenario]


@pytest.mark.parametrize("scenario", ["user", "conversation", "fact", "document", "replacement"])
def test_a_deletion_reaches_the_traces_that_hold_its_text_and_no_others(phoenix, scenario):
    unrelated_turn, delete = plant_marker_in_traces(phoenix, scenario)
    tracing.flush(60)
    wait_for(lambda: any(name.startswith("phoenix.db") for name in find_marker_files(phoenix)))
    delete()
    assert find_marker_files(phoenix) == []
    assert MARKER not in json.dumps(phoenix.read("/spans"))
    assert unrelated_turn.id in get_trace_ids(phoenix)


@pytest.mark.parametrize("is_flushed", [False, True], ids=["queued in ragcore", "queued in Phoenix"])
def test_a_trace_that_is_on_its_way_does_not_outlive_its_user(phoenix, is_flushed):
    assistant = Assistant(phoenix.settings.replace(collection="user", rerank=False))
    assistant.ask(f"I live in {MARKER}.", user="cy")
    if is_flushed:
        tracing.flush(60)
    assert assistant.erase_user("cy").remaining == ""
    later_turn = assistant.ask(MEALS, user="cy")
    wait_for(lambda: later_turn.id in get_trace_ids(phoenix))
    assert find_marker_files(phoenix) == []


def test_it_stops_when_the_app_is_killed_and_its_traces_can_still_be_erased(phoenix, monkeypatch):
    def ended():
        try:
            return phoenix.child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assistant = Assistant(phoenix.settings.replace(collection="user", rerank=False))
    turn = assistant.rehearse(f"I live in {MARKER}.", user="only in traces")
    wait_for(lambda: turn.id in get_trace_ids(phoenix))
    phoenix.app.kill()
    wait_for(ended)
    assert not tracing.reachable(phoenix.settings)

    assert find_marker_files(phoenix)
    monkeypatch.setenv("RAGCORE_HOME", str(phoenix.settings.home))
    run_cli("users", "erase", "only in traces", "--yes")
    assert find_marker_files(phoenix) == []
