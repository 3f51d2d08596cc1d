import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from tests.library.support import open_collection


@pytest.fixture(scope="session")
def chroma_server(tmp_path_factory):
    """The address of a real `chroma run` on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = shutil.which("chroma", path=Path(sys.executable).parent) or "chroma"
    folder = tmp_path_factory.mktemp("chroma")
    command = [program, "run", "--path", str(folder), "--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    httpx.get(f"{url}/api/v2/heartbeat")
                    break
                except httpx.TransportError:
                    assert server.poll() is None and time.monotonic() < deadline, "chroma run did not start"
                    time.sleep(0.1)
            yield url
        finally:
            server.kill()


@pytest.fixture(params=["embedded", pytest.param("server", marks=pytest.mark.slow)])
def indexed(request, monkeypatch):
    """An empty collection, once with each kind of Chroma. Child processes inherit the choice."""
    if request.param == "server":
        monkeypatch.setenv("RAGCORE_CHROMA_URL", request.getfixturevalue("chroma_server"))
    return open_collection()


@pytest.fixture
def collection():
    return open_collection()
