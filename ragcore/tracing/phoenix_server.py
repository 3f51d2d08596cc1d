"""Runs a local Phoenix as a child process that listens on loopback only and ends with its parent."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal

from ragcore.errors import InvalidInputError, RagcoreError
from ragcore.settings import Settings, make_home
from ragcore.tracing import collector, phoenix_database

Status = Literal["off", "not installed", "starting", "running", "stopped"]
NOT_INSTALLED = 'Phoenix is not installed. Install it with: pip install "arize-phoenix>=23.7,<24"'

# The child gets these variables and no others, so that no key can reach it.
_INHERITED = (
    *("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"),
    *("SYSTEMROOT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"),
)
_PRIVATE = {
    "PHOENIX_HOST": "127.0.0.1",
    # The gRPC server cannot be disabled. Port 0 keeps it off 4317, which the user's own collector may need.
    "PHOENIX_GRPC_PORT": "0",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_AGENTS_DISABLE_BASH": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
}
_BACKGROUND_NICENESS = 10

# Never released: taking it is what makes a start the process's only one.
_once = threading.Lock()
# Holding the child keeps its pipe open, and so keeps it running.
_background: list[subprocess.Popen[bytes]] = []


def start_in_background(settings: Settings) -> None:
    """Start the local Phoenix if the settings ask for it and none is running; return at once."""
    base = collector.address(settings)
    if not collector.is_ours(settings) or not base or not _installed() or not _once.acquire(blocking=False):
        return
    if not collector.listening(base):
        # The app works without traces, and `status` reports the failure as "stopped".
        with suppress(RagcoreError):
            _background.append(_start(settings, collector.LOCAL_PORT, _BACKGROUND_NICENESS))


def run(settings: Settings, port: int = collector.LOCAL_PORT) -> None:
    """Run Phoenix until it is interrupted."""
    if not _installed():
        raise RagcoreError(NOT_INSTALLED)
    if not 0 < port < 65536:
        raise InvalidInputError(f"{port} is not a port. Choose one from 1 to 65535.")
    if collector.listening(f"http://127.0.0.1:{port}"):
        raise RagcoreError(f"Port {port} is in use. Open http://localhost:{port}, or choose another port.")
    with suppress(KeyboardInterrupt), _start(settings, port, niceness=0) as child:
        if child.wait() > 0:
            raise RagcoreError(f"Phoenix stopped with an error. The cause is in {log_path(settings)}.")


def status(settings: Settings) -> Status:
    """Say whether traces have anywhere to go."""
    if not collector.address(settings):
        return "off"
    if collector.reachable(settings):
        return "running"
    if not collector.is_ours(settings):
        return "stopped"
    if not _installed():
        return "not installed"
    return "starting" if any(child.poll() is None for child in _background) else "stopped"


def log_path(settings: Settings) -> Path:
    """Return the file to which the local Phoenix writes its log, beside its database."""
    return phoenix_database.get_directory(settings.home) / "server.log"


@cache
def _installed() -> bool:
    # Importing Phoenix to find out would take ten seconds.
    return any(metadata.distributions(name="arize-phoenix"))


def _start(settings: Settings, port: int, niceness: int) -> subprocess.Popen[bytes]:
    folder = log_path(settings).parent
    script = Path(__file__).with_name("phoenix_child.py")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    own = {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(folder), "PYTHONUTF8": "1"}
    try:
        make_home(settings.home)
        folder.mkdir(exist_ok=True)
        with log_path(settings).open("wb") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    script,
                    str(niceness),
                    phoenix_database.get_server_lock_path(settings.home, port),
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=inherited | _PRIVATE | own,
                start_new_session=True,
            )
    except OSError as error:
        raise RagcoreError(
            f"Phoenix could not be started in {folder} ({error}). Set RAGCORE_HOME to a writable folder."
        ) from error
