"""Sends finished traces by OpenTelemetry's batch processor, from a thread that no turn waits for."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ragcore.network import is_loopback
from ragcore.settings import Settings
from ragcore.tracing import collector, phoenix_database

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

_EXIT_SECONDS = 1.5
_RETRY_SECONDS = 1.0
_BATCH_SECONDS = 0.2
# About 500 turns.
_HELD_SPANS = 5000

_log = logging.getLogger(__name__)
# `failure` says what went wrong, so the exporter need not print each of its retries.
logging.getLogger("opentelemetry.exporter.otlp.proto.http").addHandler(logging.NullHandler())

Attributes = Mapping[str, str | int | float | bool | None]


@dataclass(frozen=True, kw_only=True)
class FinishedSpan:
    """A span with hexadecimal ids; attributes that are None are left out."""

    trace_id: str
    id: str
    parent_id: str | None
    name: str
    started: float
    seconds: float
    attributes: Attributes
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Origin:
    """Where a queued span came from."""

    home: Path
    is_deleted: Callable[[], bool]


def send(build: Callable[[], Sequence[FinishedSpan]], settings: Settings, is_deleted: Callable[[], bool]) -> None:
    """Queue a trace and return at once; with tracing off it is not even built.

    `is_deleted` is called just before the trace leaves the queue, and discards it by returning True.
    """
    if not (url := collector.endpoint(settings)):
        return
    try:
        if not (spans := build()) or not collector.is_sampled(spans[0].trace_id):
            return
        with _outboxes_lock:
            if url not in _outboxes:
                _outboxes[url] = _Outbox(url)
        _outboxes[url].put(spans, _Origin(home=settings.home, is_deleted=is_deleted))
    except Exception as error:  # an answer is worth more than its trace
        _log.warning("A turn could not be traced (%s: %s).", type(error).__name__, error)


@atexit.register
def flush(timeout_seconds: float = _EXIT_SECONDS) -> None:
    """Wait for queued traces to leave, unless nothing is listening."""
    deadline = time.monotonic() + timeout_seconds
    for url, outbox in list(_outboxes.items()):
        if outbox.waiting and collector.listening(url):
            while outbox.waiting and time.monotonic() < deadline:
                time.sleep(0.01)


def failure(settings: Settings) -> str | None:
    """Say why the latest traces have not arrived. It is no failure that the app's own Phoenix is not running."""
    url = collector.endpoint(settings)
    if not url or not (outbox := _outboxes.get(url)):
        return None
    if outbox.waiting and not collector.listening(url):
        cause = None if collector.is_ours(settings) else "does not answer. Check that it is running, and its address"
    elif outbox.status in (401, 403):
        cause = f"refuses them with HTTP {outbox.status}. Check PHOENIX_API_KEY or OTEL_EXPORTER_OTLP_HEADERS"
    elif outbox.status and outbox.status >= 300:
        cause = (
            f"refuses them with HTTP {outbox.status}. Check its log and its limits, and that it takes OTLP over HTTP"
        )
    else:
        cause = "did not accept them. Check that it takes OTLP over HTTP" if outbox.failed else None
    return cause and f"Traces are not being delivered: the collector at {url.rpartition('@')[2]} {cause}."


class _Outbox:
    """OpenTelemetry's batch processor and exporter for one collector, with what they lack.

    The exporter gives up on a Phoenix that is still starting and reports no cause, and the processor's flush
    ignores its timeout. So this stands between the two, to hold a batch back and to see what becomes of it.
    """

    def __init__(self, url: str) -> None:
        import requests
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        self.waiting, self.failed = 0, False
        self.status: int | None = None
        self._url, self._lock = url, threading.Lock()
        # By the `id` of each queued span object.
        self._origins: dict[int, _Origin] = {}
        # OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES come in through `create`.
        resource = Resource.create({"openinference.project.name": collector.PROJECT})
        unnamed = str(resource.attributes["service.name"]).startswith("unknown_service")
        self._resource = resource.merge(Resource({"service.name": "ragcore"})) if unnamed else resource
        session = requests.Session()
        session.trust_env = not is_loopback(url)
        session.hooks["response"].append(lambda response, **_: setattr(self, "status", response.status_code))
        self._exporter = OTLPSpanExporter(url, headers=collector.headers(), session=session)
        self._processor = BatchSpanProcessor(cast("SpanExporter", self), _HELD_SPANS, _BATCH_SECONDS * 1000)

    def put(self, spans: Sequence[FinishedSpan], origin: _Origin) -> None:
        """Queue a whole trace, or none of it when the queue is full."""
        readable = [self._readable(span) for span in spans]
        with self._lock:
            if self.waiting + len(spans) > _HELD_SPANS:
                self.failed = True
                return
            self.waiting += len(spans)
        for span in readable:
            self._origins[id(span)] = origin
            self._processor.on_end(span)

    def export(self, spans: Sequence[ReadableSpan]) -> None:
        """Send a batch, on the processor's thread."""
        origins = [self._origins.pop(id(span)) for span in spans]
        try:
            while not collector.listening(self._url):
                time.sleep(_RETRY_SECONDS)
            homes = {origin.home for origin in origins}
            local_home = next((home for home in homes if phoenix_database.is_serving(home, self._url)), None)
            # A deletion either comes before this check, or waits for the lock and then finds the spans in Phoenix.
            with phoenix_database.lock_export(local_home) if local_home else nullcontext():
                deleted = {origin for origin in set(origins) if origin.is_deleted()}
                if kept := [span for span, origin in zip(spans, origins, strict=True) if origin not in deleted]:
                    self.failed = self._exporter.export(kept).name != "SUCCESS"
                    if local_home and not self.failed:
                        phoenix_database.record_last_span(local_home, f"{kept[-1].context.span_id:016x}")
        finally:
            with self._lock:
                self.waiting -= len(spans)

    def _readable(self, span: FinishedSpan) -> ReadableSpan:
        from opentelemetry.sdk.trace import ReadableSpan
        from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

        def context(span_id: str) -> SpanContext:
            return SpanContext(int(span.trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

        # One lone surrogate would stop the whole batch from being encoded.
        def clean(text: str) -> str:
            return text.encode(errors="replace").decode()

        given = {name: value for name, value in span.attributes.items() if value is not None}
        return ReadableSpan(
            clean(span.name),
            context(span.id),
            context(span.parent_id) if span.parent_id else None,
            self._resource,
            attributes={name: clean(value) if isinstance(value, str) else value for name, value in given.items()},
            status=Status(StatusCode.ERROR, clean(span.failure)) if span.failure else Status(StatusCode.OK),
            start_time=round(span.started * 1e9),
            end_time=round((span.started + span.seconds) * 1e9),
        )


_outboxes: dict[str, _Outbox] = {}
_outboxes_lock = threading.Lock()
