"""Where traces go, by our setting and by the standard Phoenix and OpenTelemetry variables."""

import os
import socket
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ragcore.network import is_loopback, is_proxied, without_credentials
from ragcore.settings import Settings
from ragcore.tracing import phoenix_database

if TYPE_CHECKING:
    import httpx

PROJECT = os.environ.get("PHOENIX_PROJECT") or os.environ.get("PHOENIX_PROJECT_NAME") or "ragcore"
LOCAL_PORT = 6006

_PATH = "/v1/traces"
_CONNECT_SECONDS = 0.5


def endpoint(settings: Settings) -> str | None:
    """Return the URL to which traces are posted, or None when tracing is off."""
    if settings.phoenix == "off" or _is_switched_off():
        return None
    base = _variable("PHOENIX_COLLECTOR_ENDPOINT") if settings.phoenix == "auto" else settings.phoenix
    # This one variable is a whole URL, whatever its path.
    if not base and (exact := _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return exact
    base = base or _variable("OTEL_EXPORTER_OTLP_ENDPOINT") or f"http://localhost:{LOCAL_PORT}"
    return base.rstrip("/").removesuffix(_PATH) + _PATH


def address(settings: Settings) -> str | None:
    """Return the base URL of the Phoenix that receives traces, or None when tracing is off."""
    url = endpoint(settings)
    return url and url.removesuffix(_PATH)


def is_ours(settings: Settings) -> bool:
    """Whether traces go to the Phoenix that the app starts, since no other collector is named."""
    return settings.phoenix == "auto" and address(settings) == f"http://localhost:{LOCAL_PORT}"


def describe_remaining_traces(settings: Settings) -> str:
    """Return a sentence on the traces that a deletion cannot reach, or "" if they go to the home's own Phoenix."""
    url = address(settings)
    if not url or phoenix_database.is_serving(settings.home, url):
        return ""
    if (is_ours(settings) or phoenix_database.has_served(settings.home, url)) and not listening(url):
        return ""
    return f"Traces that were sent to the collector at {without_credentials(url)} remain until they are deleted there."


def headers() -> dict[str, str]:
    """Return the collector's credentials; Phoenix's variables win over OpenTelemetry's."""
    from opentelemetry.util.re import parse_env_headers

    found = dict(parse_env_headers(_variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"), True))
    if key := _variable("PHOENIX_API_KEY"):
        found["authorization"] = f"Bearer {key}"
    return found | dict(parse_env_headers(_variable("PHOENIX_CLIENT_HEADERS"), True))


def trace_url(turn_id: str, settings: Settings) -> str | None:
    """Return the link to a turn's trace, without checking that Phoenix is running."""
    base = address(settings)
    return base and f"{base}/redirects/traces/{turn_id}"


def reachable(settings: Settings, *, timeout_seconds: float = _CONNECT_SECONDS) -> bool:
    """Whether Phoenix answers now; a closed port is found at once."""
    base = address(settings)
    if base is None or not listening(base):
        return False
    import httpx

    try:
        with client(base, timeout_seconds) as http:
            return http.get("/healthz").is_success
    except httpx.HTTPError, httpx.InvalidURL, ValueError:  # the last for an unusable proxy or header
        return False


def listening(url: str) -> bool:
    """Whether anything accepts connections at the URL's host and port; behind a proxy, it is taken to."""
    try:
        parts = urlsplit(url)
        if not parts.hostname:
            return False
        if not is_proxied(url):
            port = parts.port or (443 if parts.scheme == "https" else 80)
            socket.create_connection((parts.hostname, port), _CONNECT_SECONDS).close()
    except OSError, ValueError:
        return False
    return True


def client(base: str, timeout_seconds: float) -> httpx.Client:
    """Return an HTTP client for Phoenix's own API."""
    import httpx

    return httpx.Client(base_url=base, timeout=timeout_seconds, headers=headers(), trust_env=not is_loopback(base))


def is_sampled(trace_id: str) -> bool:
    """Whether OTEL_TRACES_SAMPLER, as OpenTelemetry reads it, lets a trace through."""
    from opentelemetry.sdk.trace import TracerProvider

    sampler = TracerProvider(shutdown_on_exit=False).sampler if _variable("OTEL_TRACES_SAMPLER") else None
    return sampler is None or sampler.should_sample(None, int(trace_id, 16), "turn").decision.is_sampled()


def _is_switched_off() -> bool:
    return (
        _variable("OTEL_SDK_DISABLED").lower() == "true"
        or _variable("OTEL_TRACES_EXPORTER").lower() == "none"
        or _variable("OTEL_TRACES_SAMPLER").lower().endswith("always_off")
    )


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
