"""The built wheel works from anywhere, with the demo data, pages and theme inside it."""

import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts.dashboard import visit, wait_until_up

pytestmark = pytest.mark.slow


def test_the_wheel_answers_and_serves_the_app_outside_the_checkout(tmp_path, browser):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parent.parent, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "RAGCORE_RERANK": "false"}}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=True, **installed).stdout

    assert str(site).encode() in python("-c", "from ragcore.settings import BUNDLE; print(BUNDLE)")
    answer = json.loads(python("-m", "ragcore", "ask", "How long must my password be?", "--json"))
    assert "14 characters" in answer["answer"]

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    installed["env"]["STREAMLIT_SERVER_HEADLESS"] = "true"
    with subprocess.Popen([sys.executable, "-m", "ragcore", "app", "--port", str(port)], **installed) as app:
        try:
            wait_until_up(url := f"http://127.0.0.1:{port}")
            button = visit(browser, url).get_by_role("button", name="Run the demo conversation")
            assert button.evaluate("b => getComputedStyle(b).backgroundColor") == "rgb(11, 106, 168)"
        finally:
            app.terminate()
