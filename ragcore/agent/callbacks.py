"""Hooks around each model call and tool call, and the built-in callbacks."""

import json
import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace

from ragcore.agent.async_bridge import resolve_awaitable
from ragcore.budget.candidates import Candidates, PastTurn
from ragcore.formats.base import Response
from ragcore.messages import ToolCall
from ragcore.recall import split_excerpts

logger = logging.getLogger("ragcore.tools")


class Callback:
    """Override any hook, with `def` or `async def`. Return a replacement, or None to keep the original."""

    def before_model(self, candidates: Candidates, purpose: str) -> Candidates | None:
        """Change the candidates for a request. The enforcer runs afterwards, so the budget still holds.

        `purpose` is router, answer, validator, revision or summary; or preview, when nothing will be sent.
        """
        return None

    def after_model(self, reply: Response, purpose: str) -> Response | None:
        """Change a model's reply."""
        return None

    def before_tool(self, call: ToolCall) -> ToolCall | None:
        """Change a tool call before it runs."""
        return None

    def after_tool(self, call: ToolCall, result: str | Exception) -> str | None:
        """Change a tool's JSON result, or turn its exception into one."""
        return None


def build_callback_chain(user_callbacks: Sequence[Callback], keep_tool_calls: int) -> list[Callback]:
    """Return `user_callbacks` and the built-in callbacks, in the order in which they run."""
    built_in_callbacks = [ToolCallLimit(keep_tool_calls), ErrorRecovery(), ToolLogger()]
    if not user_callbacks:
        return built_in_callbacks
    return [_UserCallbacks(user_callbacks), *built_in_callbacks]


def apply_before_model(purpose: str, candidates: Candidates, callbacks: Sequence[Callback]) -> Candidates:
    """Return `candidates` after each callback's `before_model` hook."""
    for callback in callbacks:
        candidates = resolve_awaitable(callback.before_model(candidates, purpose)) or candidates
    return candidates


class _UserCallbacks(Callback):
    """Runs the user's callbacks as one synchronous callback. Each of their hooks may be async."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks

    def before_model(self, candidates: Candidates, purpose: str) -> Candidates:
        # The summary and the messages recalled from unloaded turns are passed as temporary turns, so that a callback
        # that redacts or drops history applies to them too.
        unloaded_texts = [
            message.text for message in candidates.recollections if message.turn <= candidates.earlier_turns
        ]
        temporary_turns = [
            PastTurn(id=uuid.uuid4().hex, user=text, assistant="")
            for text in (candidates.summary, *unloaded_texts)
            if text
        ]
        temporary_ids = {turn.id for turn in temporary_turns}
        candidates = replace(candidates, history=(*temporary_turns, *candidates.history))
        candidates = apply_before_model(purpose, candidates, self._callbacks)

        # Text that a callback changed or removed in history must not be recalled.
        remaining_texts = {text for turn in candidates.history for text in (turn.user, turn.assistant)}
        if candidates.recollections:
            remaining_texts |= {excerpt for text in remaining_texts for excerpt in split_excerpts(text)}
        return replace(
            candidates,
            history=tuple(turn for turn in candidates.history if turn.id not in temporary_ids),
            recollections=tuple(message for message in candidates.recollections if message.text in remaining_texts),
            summary=candidates.summary if candidates.summary in remaining_texts else "",
        )

    def after_model(self, reply: Response, purpose: str) -> Response:
        for callback in self._callbacks:
            reply = resolve_awaitable(callback.after_model(reply, purpose)) or reply
        return reply

    def before_tool(self, call: ToolCall) -> ToolCall:
        for callback in self._callbacks:
            call = resolve_awaitable(callback.before_tool(call)) or call
        return call

    def after_tool(self, call: ToolCall, result: str | Exception) -> str | None:
        last_replacement = None
        for callback in self._callbacks:
            if (replacement := resolve_awaitable(callback.after_tool(call, result))) is not None:
                result = last_replacement = replacement
        return last_replacement


class ToolCallLimit(Callback):
    """Limits a request to the newest `keep_count` tool exchanges."""

    def __init__(self, keep_count: int) -> None:
        self.keep_count = keep_count

    def before_model(self, candidates: Candidates, purpose: str) -> Candidates | None:
        """Set the limit, and log each exchange beyond it."""
        exchanges = [*(exchange for turn in candidates.history for exchange in turn.exchanges), *candidates.exchanges]
        if purpose != "preview":
            for exchange in exchanges[: -self.keep_count]:
                logger.info(
                    "Trimmed an old tool exchange, keeping the newest %d: %s",
                    self.keep_count,
                    exchange.describe_calls(),
                )
        return replace(candidates, keep_tool_calls=self.keep_count)


class ToolLogger(Callback):
    """Logs each tool call and its result."""

    def before_tool(self, call: ToolCall) -> None:
        """Log the call."""
        logger.info("Calling %s %s", call.name, call.arguments)

    def after_tool(self, call: ToolCall, result: str | Exception) -> None:
        """Log the result."""
        logger.info("%s returned %s", call.name, result)


class ErrorRecovery(Callback):
    """Converts a tool's exception to a result that the model can react to."""

    def after_tool(self, call: ToolCall, result: str | Exception) -> str | None:
        """Describe the exception in JSON."""
        if isinstance(result, Exception):
            return json.dumps({"error": str(result), "type": type(result).__name__}, ensure_ascii=False)
        return None
