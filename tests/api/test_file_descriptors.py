"""`ragcore serve` under the file descriptor limit that macOS gives a shell."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.agent.support import MEALS

CLIENT_COUNT, REQUESTS_PER_CLIENT = 20, 15
SERVE_WITH_LIMIT = """
import gc, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
gc.disable()  # so that a descriptor which only a collection would close counts as leaked
from ragcore.cli.main import run
run()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_concurrent_clients_do_not_exhaust_256_file_descriptors(openai):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    provider = {"RAGCORE_PROVIDER": "openai", "RAGCORE_BASE_URL": openai.settings.base_url, "RAGCORE_MODEL": "fake"}
    command = [sys.executable, "-c", SERVE_WITH_LIMIT, "serve", "--port", str(port)]

    def send_requests(client_index):
        transport = httpx.HTTPTransport(retries=10)  # it retries only connecting, while the server starts
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=300) as client:
            body = {"question": MEALS, "user": f"user-{client_index}"}
            responses = [
                client.post("/api/chat", json=body | {"stream": index % 2 == 1}) for index in range(REQUESTS_PER_CLIENT)
            ]
        return [(response.status_code, "$45" in response.text) for response in responses]

    with subprocess.Popen(command, env=os.environ | provider) as server, ThreadPoolExecutor(CLIENT_COUNT) as executor:
        try:
            outcomes = list(executor.map(send_requests, range(CLIENT_COUNT)))
            descriptor_count = psutil.Process(server.pid).num_fds()
        finally:
            server.terminate()
    assert outcomes == [[(200, True)] * REQUESTS_PER_CLIENT] * CLIENT_COUNT
    assert descriptor_count < 128
