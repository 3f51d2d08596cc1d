import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from ragcore import Assistant
from ragcore.cli import main, services
from ragcore.errors import DownloadError
from ragcore.models import downloads
from ragcore.settings import BUNDLE, Settings
from tests.agent.support import MEALS
from tests.servers import Answer, Failure

HEAVY = {"chromadb", "langgraph", "phoenix", "onnx", "onnxruntime", "streamlit", "pandas", "fastapi", "openai"}


@pytest.fixture
def ragcore(monkeypatch, capsys):
    """Run the console script in this process."""
    monkeypatch.setenv("RAGCORE_RERANK", "false")

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["ragcore", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as stop:
            main.run()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.mark.parametrize("arguments", [["-c", "import ragcore"], ["-m", "ragcore", "--help"]])
def test_import_and_help_load_nothing_heavy(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "ragcore" in loaded and not loaded & HEAVY


def test_ingest_reports_each_file_and_leaves_the_demo_alone(ragcore, tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "[bold]a.md").write_text("Refunds take 30 days.")
    (folder / "b.exe").write_bytes(b"MZ")
    first = ragcore("ingest", folder)
    assert first.code == 0 and "added     [bold]a.md: 1 chunk" in first.out and "refused   b.exe: " in first.out
    assert "unchanged" in ragcore("ingest", folder).out
    (folder / "[bold]a.md").write_text("Refunds take 14 days.")
    assert "replaced" in ragcore("ingest", folder).out
    assert ragcore("ingest", "--rebuild").out.startswith("1 rebuilt")
    assert "14 days" in ragcore("ask", "How long do refunds take?").out
    assert ragcore("ingest", folder, "--collection", "other").code == 0
    library = Assistant().library
    assert [library.collection(name).size for name in library.names()] == [0, 1, 1]


def test_ingest_fails_only_if_a_path_is_missing_or_nothing_could_go_in(ragcore, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.md").write_text("")
    for arguments, complaint in [
        ([tmp_path / "nowhere"], "no file or folder"),
        ([tmp_path / "empty"], "no files were found"),
        ([tmp_path / "blank.md"], "every file was refused"),
        ([tmp_path / "blank.md", "--collection", "demo"], "kept apart"),
        ([], "Name the files"),
    ]:
        result = ragcore("ingest", *arguments)
        assert result.code == 1 and complaint in result.err


def test_ask_prints_the_answer_its_sources_and_its_cost(ragcore, local):
    result = ragcore("ask", MEALS, "--budget", 600, "--persona")
    assert result.code == 0 and not result.err and result.out.count("$45") == 1 and result.out.startswith("Summary")
    assert "[1] expenses.md, Meals\n" in result.out and re.search(r"Budget: \d+ of 600 tokens \(system", result.out)


def test_json_is_alone_on_stdout_even_when_the_provider_makes_us_wait(ragcore, openai, tmp_path):
    openai.model.script(answer=[Failure(429, retry_after=0), "It is $45 [1]."])
    (file := tmp_path / "s.toml").write_text(f'provider = "openai"\nbase_url = "{openai.server.url}"\nbudget = 900')
    result = ragcore("--settings", file, "ask", MEALS, "--json", "--user", "a", "--conversation", "c")
    turn = json.loads(result.out)
    assert {"intent", "answer", "declined", "context", "context_sources"} <= turn.keys() and "Waiting" in result.err
    assert {"budget", "total", "margin", "tokenizer", "zones", "items"} <= turn["receipt"].keys()
    assert (turn["provider"], turn["user"], turn["conversation"], turn["receipt"]["budget"]) == (
        "openai",
        "a",
        "c",
        900,
    )


def test_an_error_is_one_plain_line(ragcore, local):
    for arguments, complaint in [
        (["ask", MEALS, "--budget", 20, "--json"], "allows 20"),
        (["ask", " "], "empty"),
        (["ask", MEALS, "--collection", "[red]x"], '"[red]x"'),
        (["--settings", "absent.toml", "ask", MEALS], "absent.toml"),
        (["grade", "absent.jsonl", "--out", "x"], "absent.jsonl"),
    ]:
        result = ragcore(*arguments)
        assert (result.code, result.out, result.err.count("\n")) == (1, "", 1) and complaint in result.err


def test_markup_and_control_characters_stay_out_of_the_terminals_hands(ragcore, openai, monkeypatch):
    openai.model.script(answer="It is [/bold] :smile: \x1b[2J\x1b]0;title\x07\x9b1m\r\u202e $45 [1].")
    monkeypatch.setenv("RAGCORE_PROVIDER", "openai")
    monkeypatch.setenv("RAGCORE_BASE_URL", openai.server.url)
    out = ragcore("ask", MEALS).out
    assert "[/bold] :smile:" in out and out.replace("\n", "").isprintable()


def test_chat_with_one_kept_exchange_gives_7_49_59_and_prints_calls_and_trims(ragcore, local):
    result = ragcore("chat", "-n", 1, typed="Calculate 3 + 4\nNow multiply that by 7\n\nNow add 10 to that\n")
    assert result.code == 0 and re.findall(r"The result is (\d+)", result.out) == ["7", "49", "59"]
    assert result.out.count("Tool: calculator") == 3 and len(re.findall("Trim: .*tool exchange", result.out)) == 2


def test_errors_do_not_end_a_chat(ragcore, openai, monkeypatch):
    monkeypatch.setenv("RAGCORE_PROVIDER", "openai")
    monkeypatch.setenv("RAGCORE_BASE_URL", openai.server.url)
    openai.model.script(answer=[Answer("It", finish=None), "It is $45 [1]."])
    result = ragcore("chat", typed=f"{'word ' * 3000}\n{MEALS}\n{MEALS}\nexit\nHello\n")
    assert result.code == 0 and result.err.count("Error:") == 2 and "$45" in result.out and "Hello" not in result.out


def test_a_first_run_reports_downloads_and_goes_on_without_an_optional_one(ragcore, local, monkeypatch):
    def offline(self, progress):
        raise DownloadError("No network.")

    monkeypatch.setattr(downloads.Download, "fetch", offline)
    for optional, code in ((True, 0), (False, 1)):
        lacking = [downloads.Download(label="Some model", megabytes=9, files=(), optional=optional)]
        monkeypatch.setattr(downloads, "list_missing_models", lambda settings, lacking=lacking: lacking)
        result = ragcore("ask", MEALS)
        assert result.code == code and "downloading the some model (9 MB)" in result.err and "No network" in result.err


def test_grade_writes_each_rows_support(ragcore, tmp_path):
    context = "The meal allowance is $45 a day."
    answers = {"good": context, "bad": "Flights are always booked in first class, for $9,000."}
    rows = [json.dumps({"id": id, "question": MEALS, "context": context, "answer": a}) for id, a in answers.items()]
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    assert "of 2 answers" in ragcore("grade", tmp_path / "rows.jsonl", "--out", tmp_path / "out.jsonl").out
    good, bad = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert good["support"] > bad["support"]


def test_app_hands_the_settings_file_to_a_private_streamlit(ragcore, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "environ", dict(os.environ, RAGCORE_BUDGET="900", SUPPORT_PERSONA="0"))
    monkeypatch.setattr(services.runpy, "run_module", lambda *_, **__: seen.extend([sys.argv, Settings()]))
    (tmp_path / "s.toml").write_text("budget = 640\npersona = true")
    assert ragcore("--settings", tmp_path / "s.toml", "app", "--port", 8600).code == 0
    arguments, settings = seen
    assert {str(BUNDLE / "app.py"), "--server.address=127.0.0.1", "--server.port=8600"} <= set(arguments)
    assert (settings.budget.total, settings.persona) == (640, True)


@contextmanager
def running(command, health, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, "-m", "ragcore", command, "--port", str(port)]
    with (
        subprocess.Popen(arguments, cwd=folder, stdin=subprocess.DEVNULL) as child,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False) as client,
    ):
        try:
            for _ in range(600):
                try:
                    client.get(health).raise_for_status()
                    break
                except httpx.TransportError:
                    assert child.poll() is None
                    time.sleep(0.2)
            yield client
        finally:
            child.terminate()


@pytest.mark.slow
def test_serve_takes_its_token_from_the_environment(local, tmp_path, monkeypatch):
    monkeypatch.setenv("RAGCORE_API_TOKEN", "s3cret")
    with running("serve", "/api/health", tmp_path) as client:
        assert client.post("/api/chat", json={"question": MEALS}).status_code == 401
        response = client.post("/api/chat", json={"question": MEALS}, headers={"Authorization": "Bearer s3cret"})
        assert "$45" in response.json()["answer"]


@pytest.mark.slow
def test_app_starts_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMLIT_SERVER_HEADLESS", "true")
    with running("app", "/_stcore/health", tmp_path) as client:
        assert "<html" in client.get("/").text


@pytest.mark.slow
def test_a_real_handbook_is_ingested_and_answers(ragcore, shared, monkeypatch):
    monkeypatch.delenv("RAGCORE_RERANK")
    assert ragcore("ingest", shared / "suites" / "handbook" / "documents").code == 0
    for question, fact, source in [
        ("How many weeks of paid leave do new parents get?", "12 weeks", "New Parent Leave.md"),
        ("After how many years can I take a sabbatical?", "5 years", "Sabbatical.md"),
        ("How many days of paid vacation do I get each year?", "15 days", "Vacation and Sick Leave.md"),
    ]:
        turn = json.loads(ragcore("ask", question, "--json").out)
        assert fact in turn["answer"] and any(source in citation["source"] for citation in turn["citations"])
