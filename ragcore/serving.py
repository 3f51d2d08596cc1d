"""What the chat API and the proxy share: where they may listen, and the server that runs them."""

import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp

from ragcore.errors import InvalidInputError

# How long requests under way may go on once a server is told to stop.
_GRACE_SECONDS = 5


def listen(host: str, port: int, *, token: str | None) -> socket.socket:
    """Open the server's socket, refusing any address but loopback unless there is a token."""
    if not token and not only_this_machine(host):
        raise InvalidInputError(
            f"Other machines could reach the address {host!r}, so it needs a token. "
            "Set RAGCORE_API_TOKEN to a long random secret, or use 127.0.0.1."
        )
    try:
        opened = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on {host} port {port} ({error.strerror}). Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, a small write can wait 40 ms for the one before it to be acknowledged.
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for the app, to be run on a socket from `listen`."""
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE_SECONDS))


def address(host: str, port: int) -> str:
    """Return the URL of a server."""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def only_this_machine(host: str | None) -> bool:
    """Say whether a name or an address is loopback. 0.0.0.0 is not: a server there is open to every network."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
