"""Serve a small model on loopback through llama.cpp's OpenAI-compatible server, until interrupted."""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ragcore.errors import RagcoreError
from ragcore.models.downloads import fetch_file

REPOSITORIES = {
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    # For tests of the helper calls. It answers worse than the keyless provider's quotes do.
    "granite": "ibm-granite/granite-4.0-350m",
}
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
CACHE = platformdirs.user_cache_path("ragcore") / "local-model"
HOST = "127.0.0.1"
WINDOW_TOKENS = 4096
START_SECONDS = 180

# SmolLM2's own template has no tools. This one adds them, in the form that it was trained to call them in.
# Given a bare result it repeats its call, so the template also tells it to answer.
TEMPLATE = r"""
{%- set system = messages[0].content if messages[0].role == 'system' else '' -%}
{{- '<|im_start|>system\n' + system -}}
{%- if tools -%}
    {{- '\n\nYou have access to the following tools:\n<tools>' -}}
    {{- tools | map(attribute='function') | list | tojson -}}
    {{- '</tools>\nTo call a tool, reply only with:\n<tool_call>' -}}
    {{- '[{"name": "tool name", "arguments": {"argument": "value"}}]</tool_call>' -}}
{%- endif -%}
{{- '<|im_end|>\n' -}}
{%- for message in messages if message.role != 'system' -%}
    {%- if message.role == 'tool' -%}
        {{- '<|im_start|>user\nThe tool returned ' + message.content -}}
        {{- '. Now answer me in a plain sentence.' -}}
    {%- else -%}
        {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
    {%- endif -%}
    {%- if message.tool_calls -%}
        {{- '<tool_call>[' -}}
        {%- for call in message.tool_calls -%}
            {{- '{"name": "' + call.function.name + '", "arguments": ' -}}
            {{- call.function.arguments | tojson -}}
            {{- '}' if loop.last else '}, ' -}}
        {%- endfor -%}
        {{- ']</tool_call>' -}}
    {%- endif -%}
    {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
"""


def program(name: str) -> str:
    """Return a program's path, or say how to install it."""
    if path := shutil.which(name):
        return path
    raise RagcoreError(
        f"{name} is not on PATH. Install it with\n"
        '  micromamba create -n llm -c conda-forge "ollama=*=cpu*" "llama.cpp=*=cpu*"\n'
        "(conda takes the same arguments) and add that environment's bin folder to PATH."
    )


def claim_port(port: int) -> int:
    """Return the port if it is free, or any free port for 0."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise RagcoreError(f"Port {port} cannot be used ({error}). Choose another with --port.") from None


@contextmanager
def serving(command: list[str], ready_url: str, environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server for the length of the block, which starts once the server answers."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    ending = log.read()[-2000:].decode(errors="replace")
                    raise RagcoreError(f"{command[0]} did not start. Its log ends:\n{ending}")
                time.sleep(0.2)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def answers(url: str) -> bool:
    """Return whether a loopback address answers, going round any proxy."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2):
            return True
    except OSError:
        return False


def place(file: Path, target: Path) -> None:
    """Put a file where Ollama, which refuses symbolic links, can read it; copy only across disks."""
    try:
        target.hardlink_to(file.resolve())
    except OSError:
        shutil.copyfile(file, target)


def convert(repository: str, target: Path) -> None:
    """Download the weights and have a private Ollama turn them into an 8-bit GGUF file."""
    ollama = program("ollama")
    print(f"Downloading and converting {repository}; this happens once.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        source, store = Path(scratch, "source"), Path(scratch, "store")
        source.mkdir()
        for name in FILES:
            place(fetch_file(repository, name), source / name)
        (source / "Modelfile").write_text("FROM .\n")
        address = f"{HOST}:{claim_port(0)}"
        private = {
            "HOME": scratch,
            "OLLAMA_HOST": address,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
        }
        environment = os.environ | private
        with serving([ollama, "serve"], f"http://{address}", environment):
            create = [ollama, "create", "model", "--quantize", "q8_0"]
            result = subprocess.run(create, cwd=source, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise RagcoreError(f"Ollama could not convert {repository}:\n{result.stderr[-500:]}")
        manifest = json.loads(next(path for path in store.glob("manifests/**/latest")).read_text())
        digest = next(layer["digest"] for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
        (store / "blobs" / digest.replace(":", "-")).replace(target)


def serve(size: str, port: int) -> None:
    """Start the server, print the settings that select it, and wait."""
    is_granite = size == "granite"
    server, name = program("llama-server"), "granite-4.0-350m" if is_granite else f"smollm2-{size}"
    weights = CACHE / f"{name}-q8_0.gguf"
    claim_port(port)  # fail before a long download
    weights.parent.mkdir(parents=True, exist_ok=True)
    if is_granite and not weights.exists():
        import granite_gguf  # it needs the gguf package

        granite_gguf.convert(REPOSITORIES[size], weights)
    elif not weights.exists():
        convert(REPOSITORIES[size], weights)
    port = claim_port(port)
    command = [server, "--model", str(weights), "--alias", name, "--host", HOST, "--port", str(port)]
    command += ["--ctx-size", str(WINDOW_TOKENS), "--parallel", "1", "--temp", "0"]
    command += ["--jinja"] if is_granite else ["--jinja", "--chat-template", TEMPLATE.strip()]
    # Threads that spin while they wait make the server crawl whenever the app wants a core too.
    environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
    with serving(command, f"http://{HOST}:{port}/health", environment) as process:
        print("export RAGCORE_PROVIDER=openai")
        print(f"export RAGCORE_BASE_URL=http://{HOST}:{port}/v1")
        print(f"export RAGCORE_MODEL={name}")
        print(f"export RAGCORE_CONTEXT_WINDOW={WINDOW_TOKENS}")
        print(f"export RAGCORE_ONE_CALL={'false' if is_granite else 'true'}")
        # Offered a tool, the small model starts calls that it cannot finish.
        print(f"export RAGCORE_TOOLS={'false' if size == '135m' else 'true'}")
        print("# Ready. Paste these lines into another terminal; Ctrl+C here stops the server.", flush=True)
        raise RagcoreError(f"llama-server stopped by itself, with status {process.wait()}.")


def main() -> None:
    """Run until Ctrl+C or a signal, stopping the server either way."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=str.lower, choices=REPOSITORIES, default="1.7b", help="default: 1.7b")
    parser.add_argument("--port", type=int, default=8080, help="default: 8080; 0 picks a free one")
    arguments = parser.parse_args()
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        serve(arguments.model, arguments.port)
    except KeyboardInterrupt:
        pass
    except (RagcoreError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
