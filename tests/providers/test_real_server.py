"""Conversations with a real language model, served by scripts/local_model.py."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import httpx
import pytest

from ragcore import Assistant, Budget, Settings
from ragcore.budget.request import Request
from ragcore.errors import ContextOverflowError
from ragcore.messages import Message
from ragcore.models.providers import connect_model
from ragcore.traffic.check import Check, Endpoint
from tests.traffic.support import report_on

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "scripts" / "local_model.py"
QUESTIONS = (
    "How many days of annual leave do I get?",
    "Can I carry unused leave over to next year?",
    "How do I connect to the VPN?",
    "When must I submit an expense claim?",
)


@contextmanager
def serve_model(size):
    """Yield settings from the script's output, and check that its server stops when it does."""
    if missing := [name for name in ("ollama", "llama-server") if not shutil.which(name)]:
        abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort(f"{' and '.join(missing)} not on PATH; see docs/guides/use-a-model.md")
    command = [sys.executable, SCRIPT, "--model", size, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            exports = takewhile(lambda line: line.startswith("export"), script.stdout)
            variables = dict(line.strip().removeprefix("export RAGCORE_").lower().split("=") for line in exports)
            assert variables, "the server did not start"
            yield Settings(**variables, validator=False, few_shot_k=0, timeout_seconds=300)
        finally:
            script.terminate()
    assert script.returncode == 0
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(variables["base_url"], timeout=5)


@pytest.fixture(scope="module")
def small_model():
    with serve_model("135m") as settings:
        yield settings


def test_the_servers_own_counts_stay_within_the_budget(small_model, home):
    assistant = Assistant(small_model.replace(home=home, budget=Budget(450, answer_reserve=40)))
    turns = [assistant.ask(question, conversation="c") for question in QUESTIONS]
    calls = [call for turn in turns for call in turn.calls]
    assert len(calls) == len(QUESTIONS)
    for call in calls:
        assert call.reply.text
        assert call.usage.input_tokens <= call.receipt.budget == 450
    # The budget was binding: a request was trimmed, and used most of the budget.
    largest_call = max(calls, key=lambda call: call.receipt.trimmed_below)
    assert largest_call.receipt.trimmed_below > 450
    assert largest_call.usage.input_tokens > 300


def test_a_trim_is_checked_against_what_the_model_did_with_the_whole_request(small_model, monkeypatch):
    monkeypatch.setattr("ragcore.traffic.check._LEAST_REPLY_TOKENS", 1)  # this model's replies are long
    lines = []
    for motto in ("Blue herons fly over Porto at dawn.", "Nine copper kettles sing in Leeds."):
        question = f"Our motto is: {motto} Repeat our motto."
        texts = ("Hello.", "Hi.", question, motto, "Thanks.", "Welcome.", "Good.", "Yes.", "Repeat our motto.")
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        body = {"model": small_model.model, "messages": messages}
        response = httpx.post(f"{small_model.base_url}/chat/completions", json=body | {"max_tokens": 8}, timeout=300)
        lines.append(body | {"response": response.json()})
    report = report_on(*lines, budgets=[70], only="default")
    check = Check.plan(report.advice.replay, report.chosen.outcome, Endpoint(url=small_model.base_url))
    check.run()
    result = check.summary()
    assert (result["requests"], result["failed"]) == (2, 0)
    assert result["whole"]["agreed"] > result["trimmed"]["agreed"]


def test_structured_output_follows_the_schema(small_model):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    question = Message.of("user", "Is water wet?")
    request = Request(messages=(question,), response_schema=schema, max_output_tokens=30)
    *_, reply = connect_model(small_model.replace(model=None)).stream(request)
    assert json.loads(reply.text) in ({"ok": True}, {"ok": False})


def test_an_overflow_reports_the_servers_sizes(small_model):
    request = Request(messages=(Message.of("user", "word " * 5000),), max_output_tokens=5)
    with pytest.raises(ContextOverflowError) as caught:
        list(connect_model(small_model).stream(request))
    assert caught.value.prompt_tokens > 5000 > caught.value.window_tokens == small_model.context_window


def test_a_real_model_calls_the_calculator_and_reads_its_result():
    with serve_model("1.7b") as settings:
        turn = Assistant(settings.replace(budget=Budget(450, answer_reserve=60))).ask("Calculate 137 * 49")
    assert [json.loads(run.result) for run in turn.tool_runs] == [{"result": 6713}]
    assert "6713" in turn.answer.replace(",", "")
    assert all(call.usage.input_tokens <= 450 for call in turn.calls)
