"""Measures a real `ragcore proxy` process: its added time, and small requests beside large ones.

python benchmarks/proxy.py DATA

The upstream is a loopback server that answers at once. Added time is the time through the proxy less the time
straight to that server, measured in turn.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx
import psutil
from fit_messages import load_long_requests
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from ragcore import serving

BUDGET, ROUNDS, LARGE = 16_000, 60, 40
SMALL = json.dumps({"messages": [{"role": "user", "content": "Hello?"}]})


async def answer(request):
    await request.body()
    return JSONResponse({"choices": [{"message": {"role": "assistant", "content": "Fine."}}]})


def start_upstream():
    listener = serving.listen("127.0.0.1", 0, token=None)
    server = serving.create_server(Starlette(routes=[Route("/v1/chat/completions", answer, methods=["POST"])]))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


@contextmanager
def proxy(upstream, home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--upstream={upstream}", f"--port={port}", f"--budget={BUDGET}", "--keep=1000"]
    command, environment = [sys.executable, "-m", "ragcore", "proxy", *options], os.environ | {"RAGCORE_HOME": home}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "base URL" in line)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield f"http://127.0.0.1:{port}/v1", psutil.Process(process.pid)
        finally:
            process.terminate()


def timed(client, url, body):
    started = time.perf_counter()
    client.post(f"{url}/chat/completions", content=body).raise_for_status()
    return (time.perf_counter() - started) * 1000


def added_time(client, upstream, url, name, messages):
    """Each round asks a new question of a chat, so that recall has to score it again."""
    times = []
    for number in range(ROUNDS + 1):
        last = messages[-1] | {"content": f"{messages[-1]['content']} {number}"}
        body = json.dumps({"messages": [*messages[:-1], last]})
        times.append(timed(client, url, body) - timed(client, upstream, body))
        time.sleep(0.05)  # for the recording
    print(f"A warm {name} of {len(messages):,} messages: the proxy adds {median(times[1:]):.1f} ms")


def beside_large(client, url, process, messages):
    """Send large chats that recall has never seen, and small requests beside them; then abandon the large ones."""
    callers = [socket.create_connection(("127.0.0.1", httpx.URL(url).port)) for _ in range(LARGE)]
    for number, caller in enumerate(callers):
        body = json.dumps({"messages": [m | {"content": f"{number}. {m['content']}"} for m in messages]})
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        caller.sendall((head + body).encode())
    times, peak = [], 0
    for _ in range(200):
        times.append(timed(client, url, SMALL))
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    print(f"Beside {LARGE} large ones, a small request takes {median(times):.0f} ms, and at most {max(times):.0f} ms")
    print(f"The proxy holds at most {peak / 1e6:.0f} MB")
    for caller in callers:
        caller.close()
    time.sleep(2)
    print(f"Two seconds after their callers left, it uses {process.cpu_percent(1):.0f}% of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    requests, upstream = load_long_requests(parser.parse_args().data), start_upstream()
    with (
        tempfile.TemporaryDirectory() as home,
        httpx.Client(timeout=300, trust_env=False) as client,
        proxy(upstream, home) as (url, process),
    ):
        for name, messages in requests.items():
            added_time(client, upstream, url, name, messages)
        beside_large(client, url, process, requests["chat"])


if __name__ == "__main__":
    main()
