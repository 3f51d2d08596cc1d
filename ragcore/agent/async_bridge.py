"""The bridge between a turn, which is synchronous code on one thread, and a caller's async code."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import cast

# The event loop that awaits the turn. The caller's clients and connection pools work only on that loop.
caller_event_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("caller_event_loop", default=None)


def run_in_thread[T](function: Callable[[], T], loop: asyncio.AbstractEventLoop | None = None) -> Future[T]:
    """Call `function` on a new thread, with a copy of the current context variables.

    A shared pool is not used, because turns that wait for a model would block all others.

    Args:
        loop: The event loop on which `resolve_awaitable` runs awaitables from that thread.
    """
    context = copy_context()
    context.run(caller_event_loop.set, loop)
    executor = ThreadPoolExecutor(1, "ragcore-turn")
    future = executor.submit(context.run, function)
    executor.shutdown(wait=False)
    return future


def resolve_awaitable[T](result: T | Awaitable[T]) -> T:
    """Return `result`, or if it is awaitable, block until it completes and return its value."""
    if not inspect.isawaitable(result):
        return result

    async def wait_for_result() -> T:
        caller_event_loop.set(None)  # a nested turn must not wait for the loop that it blocks
        return cast(T, await result)

    loop = caller_event_loop.get() or _get_background_loop()
    return asyncio.run_coroutine_threadsafe(wait_for_result(), loop).result()


@cache
def _get_background_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that all synchronous turns share, so that an async client can be reused."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ragcore-async", daemon=True).start()
    return loop
