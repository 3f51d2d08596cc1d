"""What the proxy saw, stored away from the path of its requests."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from ragcore import formats
from ragcore.formats.base import MALFORMED
from ragcore.messages import Json
from ragcore.store.traffic import Logs
from ragcore.traffic.proxy.exchange import Exchange

log = logging.getLogger("ragcore.proxy")

KEEP_REQUESTS = 10_000
KEEP_BYTES = 500 * 2**20
# No more than this waits to be stored, so no more is lost if the proxy is killed.
MAX_WAITING, MAX_WAITING_BYTES = 100, 64 * 2**20


class Recorder:
    """Stores requests on a thread of its own. One that cannot be stored is reported, and nothing else suffers."""

    def __init__(self, logs: Logs, name: str, *, keep: int = KEEP_REQUESTS) -> None:
        self._logs, self._name, self._keep = logs, name, keep
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="ragcore-recorder")
        self._lock = threading.Lock()
        self._waiting: list[Exchange] = []
        self.lost = 0

    def add(self, exchange: Exchange) -> None:
        """Queue a request, without waiting."""
        with self._lock:
            size = sum(len(one.body) + one.reply_bytes for one in self._waiting)
            if len(self._waiting) >= MAX_WAITING or size > MAX_WAITING_BYTES:
                return self._lose(1, "the store is not keeping up.")
            self._waiting.append(exchange)
        self._writer.submit(self._store)
        return None

    def close(self) -> None:
        """Store what is still waiting."""
        self._writer.shutdown()

    def _store(self) -> None:
        """Store all that waits in one transaction, so that a busy proxy does not wait for the disk each time."""
        batch = self._waiting.copy()
        lines = [line for line in map(self._line, batch) if line]
        try:
            if lines:
                self._logs.record(self._name, lines, max_requests=self._keep, max_bytes=KEEP_BYTES)
        except Exception as error:  # nobody waits for this thread, so the log is the only place to say it
            self._lose(len(lines), error)
        with self._lock:
            del self._waiting[: len(batch)]

    def _line(self, exchange: Exchange) -> Json | None:
        try:
            body = ({"model": exchange.model} if exchange.model else {}) | exchange.request()
            formats.read(body, exchange.format)  # what cannot be read could not be replayed
            return _record(body, exchange)
        except MALFORMED as error:
            self._lose(1, error)
            return None

    def _lose(self, requests: int, why: object) -> None:
        self.lost += requests
        log.warning("%s served but not recorded: %s", "A request was" if requests == 1 else f"{requests} were", why)


def _record(body: Json, exchange: Exchange) -> Json:
    response, trimming = exchange.response(), exchange.trimming
    notes: Json = {"time": exchange.time, "budget": exchange.budget, "status": exchange.status}
    notes["format"] = exchange.format.NAME
    if trimming:
        notes |= {"tokens": trimming.tokens, "sent_tokens": trimming.sent_size.tokens}
    if exchange.is_broken:
        notes["broken"] = True
    return formats.stored(body, exchange.format) | {
        "response": response and formats.stored_response(response),
        "ragcore": notes,
    }
