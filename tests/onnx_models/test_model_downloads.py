"""The hub client reads its settings at import, so each case runs in a process of its own."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ragcore.errors import DownloadError
from ragcore.models.counters import _load_cached_counter
from ragcore.models.downloads import GPT2, REVISIONS, list_missing_models

PRELUDE = """
import json, sys
from ragcore.errors import DownloadError
from ragcore.models.downloads import list_missing_models
from ragcore.settings import Settings
"""


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def empty(tmp_path):
    return {"HF_HUB_CACHE": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}


class Hub(BaseHTTPRequestHandler):
    size = 12_000_000

    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.path.split("/")[4].replace("main", "a" * 40))
        self.send_header("ETag", f'"{abs(hash(self.path))}"')
        self.send_header("Content-Length", str(self.size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(bytes(self.size))

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_models_on_disk_load_without_a_request(settings, hub):
    for download in list_missing_models(settings):
        download.fetch(lambda share: None)
    script = """
absent = list_missing_models(Settings())
heavy = sorted({"onnx", "onnxruntime", "numpy", "tokenizers"} & set(sys.modules))
from ragcore.models.local.minilm import load_minilm
from ragcore.models.local.reranker import load_reranker
print(json.dumps([absent, heavy, load_minilm().embed(["leave"]).shape, load_reranker().count("leave")]))
"""
    assert run(script, HF_ENDPOINT=hub.url) == [[], [], [1, 384], 1]
    assert hub.requests == []


def test_with_no_files_and_no_network_each_model_says_how_to_supply_it(empty):
    script = """
found = {}
for download in list_missing_models(Settings()):
    try:
        download.fetch(print)
    except DownloadError as error:
        found[download.label] = [download.optional, str(error)]
print(json.dumps(found))
"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        found = run(script, HF_ENDPOINT=f"http://127.0.0.1:{closed.getsockname()[1]}", **empty)
    assert {label: optional for label, (optional, _) in found.items()} == {
        "Token counter": False,
        "Embedding model": False,
        "Small embedding model": False,
        "Reranking model": True,
        "Reading model": True,
    }
    assert "hf download Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/" in found["Small embedding model"][1]
    assert all("HF_HOME" in message for _, message in found.values())


def test_progress_follows_the_bytes(hub, empty):
    script = """
settings, shares = Settings(tokenizer="o200k_base", embedder="minilm", rerank=False), []
[download] = list_missing_models(settings)
download.fetch(shares.append)
print(json.dumps([shares, list_missing_models(settings)]))
"""
    shares, left = run(script, HF_ENDPOINT=hub.url, **empty)
    assert shares == sorted(shares)
    assert 0.5 in shares
    assert (shares[-1], left) == (1, [])


def test_downloads_are_pinned_and_outlast_a_move_of_the_main_branch(hub, empty):
    script = """
settings = Settings(rerank=False)
for download in list_missing_models(settings):
    download.fetch()
for repository in download.fetch()[0].parents[3].glob("models--*"):
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text("b" * 40)
print(json.dumps(list_missing_models(settings)))
"""
    assert run(script, HF_ENDPOINT=hub.url, **empty) == []
    assert {path.split("/")[4] for path in hub.requests if "MiniLM" in path} == {REVISIONS["Xenova/all-MiniLM-L6-v2"]}


def test_a_truncated_vocabulary_is_named(tmp_path, monkeypatch):
    name, repo, file = "gpt2", GPT2, "tokenizer.json"
    path = tmp_path / f"models--{repo.replace('/', '--')}" / "snapshots" / REVISIONS[GPT2] / file
    path.parent.mkdir(parents=True)
    path.write_text('{"!": 0, "#')
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", tmp_path)
    with pytest.raises(DownloadError, match=f"{file} is damaged.*Delete it"):
        _load_cached_counter.__wrapped__(name)


def test_a_metadata_timeout_too_large_for_the_operating_system_still_downloads(hub, empty):
    script = """
from ragcore.models.downloads import GPT2, fetch_file
print(fetch_file(GPT2, "vocab.json").stat().st_size)
"""
    assert run(script, HF_ENDPOINT=hub.url, HF_HUB_ETAG_TIMEOUT="1500000000", **empty) == Hub.size
