"""Rate limiting and bounded retries of a streamed call."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator

from ragcore.errors import ModelError, QuotaError
from ragcore.models.chat import Wait
from ragcore.models.providers.endpoint import Endpoint
from ragcore.models.providers.failures import RequestRejectedError, TransientError

# The delay before each retry, if the server specifies none.
BACKOFF_SECONDS = (1.0, 2.0, 4.0)
# Per-minute limits reset within this time. A server that asks for longer will not be ready while the user waits.
MAX_DELAY_SECONDS = 65.0
# One second more than a minute, since the server timestamps each request slightly later than we do.
WINDOW_SECONDS = 61.0

# By server and model, the start times of recent and reserved requests in all threads.
_start_times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
_lock = threading.Lock()


def stream_with_retries[Event](
    endpoint: Endpoint, send: Callable[[], Iterator[Event]], *, retry_rejections: bool = True
) -> Generator[Event | Wait]:
    """Yield the events of `send()`, calling it again after a transient failure unless it has produced output.

    Args:
        endpoint: The model that `send` calls, with its rate limit.
        send: Makes one attempt.
        retry_rejections: Whether to retry a server error that may be a rejection of the request.

    Raises:
        RequestRejectedError: The server rejected the request before any output.
        QuotaError: The server asks for a delay of over `MAX_DELAY_SECONDS` because of a rate limit.
        ModelError: Every attempt failed, or one failed after some output.
    """
    for backoff_seconds in (*BACKOFF_SECONDS, None):
        yield from _wait_for_slot(endpoint)
        has_output = False
        try:
            for event in send():
                has_output = has_output or not isinstance(event, str) or bool(event)
                yield event
            return
        except RequestRejectedError as error:
            if has_output:
                raise ModelError(
                    f"{endpoint.host} failed part-way through its reply ({error.server_message}). Ask again."
                ) from None
            raise
        except TransientError as error:
            failure = error
        if has_output:
            raise ModelError(f"{failure.cause} part-way through its reply. Ask again.")
        if (failure.delay_seconds or 0) > MAX_DELAY_SECONDS:
            error_class = QuotaError if failure.is_rate_limit else ModelError
            raise error_class(
                f"{failure.cause} and asks for a wait of {failure.delay_seconds:.0f} seconds. "
                f"Try again then, or {endpoint.quota_remedy}."
            )
        if failure.rejection_message and not retry_rejections:
            raise RequestRejectedError(str(failure), failure.rejection_message)
        if backoff_seconds is None:
            message = f"{failure.cause}, after {len(BACKOFF_SECONDS) + 1} tries. {failure.remedy}"
            if failure.rejection_message:
                raise RequestRejectedError(message, failure.rejection_message)
            raise ModelError(message)
        delay_seconds = backoff_seconds if failure.delay_seconds is None else failure.delay_seconds
        yield Wait(seconds=delay_seconds, reason=failure.cause)
        time.sleep(delay_seconds)


def _wait_for_slot(endpoint: Endpoint) -> Iterator[Wait]:
    """Reserve the next start time that `requests_per_minute` allows, yield the delay, and sleep until then."""
    limit = endpoint.requests_per_minute
    if limit is None:
        return
    with _lock:
        now = time.monotonic()
        start_times = _start_times[endpoint.url, endpoint.model]
        start_times[:] = sorted(start for start in start_times if start > now - WINDOW_SECONDS)
        start_time = start_times[-limit] + WINDOW_SECONDS if len(start_times) >= limit else now
        start_times.append(start_time)
    if start_time > now:
        try:
            yield Wait(seconds=start_time - now, reason=f"Staying under {limit} requests a minute")
        except GeneratorExit:
            # The request is cancelled, so later requests must not wait for its slot.
            with _lock:
                if start_time in start_times:
                    start_times.remove(start_time)
            raise
        time.sleep(max(0.0, start_time - time.monotonic()))
