"""Where the connections of an ingest, a turn and an eval go."""

import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from ragcore.models.downloads import list_missing_models
from tests.servers import Collector, OpenAIServer

SCRIPT = """
import json, os, sys
addresses = set()

def record_connection(event, args):
    if event == "socket.getaddrinfo":
        address = args[:2]
    elif event in ("socket.connect", "socket.sendto"):
        address = args[1][:2]
    else:
        return
    addresses.add(f"{address[0]}:{address[1]}")
    if address[0] != "127.0.0.1":
        raise OSError("not on this machine")

def check_import(event, args):
    if event == "import" and args[0] == "onnxruntime":
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"

sys.addaudithook(record_connection)
sys.addaudithook(check_import)

import psutil
from langchain_core.tracers.langchain import wait_for_all_tracers
from ragcore import Assistant, tracing
from ragcore.evals.cases import Case
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import Suite

assistant, question = Assistant(), "How many days of paid leave do staff get?"
list(assistant.library.create("default").ingest([sys.argv[1]]))
assert "25 days" in assistant.ask(question).answer
evaluate(Suite(name="leave", cases=(Case(question=question, answers=("25 days",)),)), assistant.settings)
tracing.flush(30)
wait_for_all_tracers()
# Native code bypasses the audit hook, but psutil lists its open connections.
remote_addresses = [connection.raddr for connection in psutil.Process().net_connections() if connection.raddr]
addresses |= {f"{address.ip}:{address.port}" for address in remote_addresses}
print(json.dumps(sorted(addresses)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_configured", [False, True])
def test_connections_go_only_to_the_provider_and_collector_that_were_chosen(settings, tmp_path, is_configured):
    for download in list_missing_models(settings):
        download.fetch()
    (tmp_path / "leave.md").write_text("# Leave\n\nStaff get 25 days of paid leave a year.")
    with OpenAIServer("Staff get 25 days [1].") as model, OpenAIServer() as unselected, Collector() as traces:
        third_party_variables = {
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_API_KEY": "made-up",
            "LANGSMITH_ENDPOINT": unselected.url,
            "OPENAI_BASE_URL": unselected.url,
            "HTTP_PROXY": unselected.url,
            "NO_PROXY": "",
            "no_proxy": "",
        }
        ragcore_variables = {"RAGCORE_PROVIDER": "openai", "RAGCORE_BASE_URL": model.url, "RAGCORE_PHOENIX": traces.url}
        inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
        environment = inherited | third_party_variables | (ragcore_variables if is_configured else {})
        command = [sys.executable, "-c", SCRIPT, tmp_path / "leave.md"]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    expected = sorted(urlsplit(url).netloc for url in (model.url, traces.url)) if is_configured else []
    assert json.loads(process.stdout) == expected
    assert bool(traces.spans) == is_configured
