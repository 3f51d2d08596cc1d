"""Thinking that a Chat Completions server puts in the content, or leaves out of its token counts."""

import math
from dataclasses import replace

from ragcore.formats.base import Response, Usage

_OPEN_TAG = "<think>"
_CLOSE_TAG = "</think>"
# Deliberately low, since the margin must cover the thinking when it is replayed.
_CHARS_PER_TOKEN = 3


class ThinkTagFilter:
    """Removes a think block from the start of a streamed answer, however its tags are split between chunks."""

    def __init__(self) -> None:
        self._buffer = ""
        self._is_thinking = False
        self._is_answering = False

    def feed_chunk(self, chunk: str) -> str:
        """Return the answer text that `chunk` makes available."""
        if self._is_answering:
            return chunk
        buffer = self._buffer + chunk
        if self._is_thinking or buffer.lstrip().startswith(_OPEN_TAG):
            _, close_tag, remainder = buffer.partition(_CLOSE_TAG)
            self._is_thinking = not close_tag
            if self._is_thinking:
                self._buffer = buffer[-len(_CLOSE_TAG) :]
                return ""
            buffer = remainder
        buffer = buffer.lstrip()
        if _OPEN_TAG.startswith(buffer):
            self._buffer = buffer
            return ""
        self._is_answering = True
        return buffer


def strip_think_block(content: str) -> str:
    """Return a complete message's content without its thinking."""
    if content.lstrip().startswith(_OPEN_TAG):
        content = content.partition(_CLOSE_TAG)[2]
    # If the chat template writes the opening tag, the content has only the closing one.
    return content.rpartition(f"\n{_CLOSE_TAG}\n")[2].lstrip()


def estimate_thinking_tokens(response: Response, thinking_chars: int) -> Response:
    """Return `response` with `thinking_tokens` estimated from `thinking_chars`, unless the server reported them."""
    usage = response.usage or Usage()
    if usage.thinking_tokens or not thinking_chars:
        return response
    if not usage.output_tokens:
        thinking_tokens = thinking_chars // _CHARS_PER_TOKEN + 1
        return replace(response, usage=replace(usage, output_tokens=thinking_tokens, thinking_tokens=thinking_tokens))
    answer_chars = len(response.text) + sum(len(call.name + call.arguments) for call in response.tool_calls)
    thinking_tokens = math.ceil(usage.output_tokens * thinking_chars / (thinking_chars + answer_chars))
    return replace(response, usage=replace(usage, thinking_tokens=thinking_tokens))
