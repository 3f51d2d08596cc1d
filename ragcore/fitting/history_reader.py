"""`read_history`: the text that trimming dropped or truncated, verbatim."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ragcore.budget.limits import require_integer
from ragcore.budget.tokens import TokenCounter
from ragcore.errors import InvalidInputError
from ragcore.fitting.history_excerpts import OFFSET_PREFIX, render_exchange, render_matches, render_page
from ragcore.fitting.history_search import find_matches
from ragcore.fitting.transcript import TranscriptEntry, build_transcript
from ragcore.models.counters import load_counter

DEFAULT_MAX_TOKENS = 2000

_OFFSET_QUERY = re.compile(rf"{OFFSET_PREFIX}(\d{{1,12}})")


def read_history(
    messages: Sequence[Any],
    *,
    index: int | None = None,
    query: str | None = None,
    max_tokens: int = DEFAULT_MAX_TOKENS,
) -> str:
    """Return text from an untrimmed conversation, verbatim and within `max_tokens`, for a model to read.

    Every omission is marked, with the arguments that read it. An `index` out of range, a `query` with no match, or
    neither argument returns a message that tells the model what to try.

    Args:
        messages: The untrimmed list that `fit_messages` was given, or the list of messages in a request that
            `fit_request` was given. Later messages may have been appended.
        index: An index in `messages`, as the action log shows it. A call is returned with its results.
        query: Text to find, which is never a regular expression. With `index`, only that message and its results are
            searched, and "offset=N" reads the message from character N on.
        max_tokens: The limit on the whole reply, by the default tokenizer.

    Raises:
        InvalidInputError: An argument has the wrong type, `max_tokens` is below 1, or a message cannot be read.
    """
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InvalidInputError(f"messages must be a list, not {type(messages).__name__}.")
    if isinstance(index, bool):
        raise InvalidInputError(f"index must be a whole number, not {index!r}.")
    if index is not None:
        index = require_integer(index, "index")
    if not isinstance(query, str | None):
        raise InvalidInputError(f"query must be a string or None, not {type(query).__name__}.")
    max_tokens = require_integer(max_tokens, "max_tokens")
    if max_tokens < 1:
        raise InvalidInputError(f"max_tokens must be at least 1, not {max_tokens}.")
    try:
        transcript = build_transcript(list(messages))
    except RecursionError:
        raise InvalidInputError("messages is nested too deeply to be read. Pass deep values as JSON strings.") from None
    counter = load_counter()
    reply = _build_reply(transcript, index, (query or "").strip(), max_tokens, counter)
    # Only a limit that is too small for a label and its marker truncates here.
    return counter.truncate(reply, max_tokens)


def _build_reply(
    transcript: Sequence[TranscriptEntry], index: int | None, query: str, max_tokens: int, counter: TokenCounter
) -> str:
    if not transcript:
        return "The conversation has no messages, so there is nothing to read."
    valid_range = f"an index from 0 to {len(transcript) - 1}"
    if index is None:
        if not query:
            return f"Give {valid_range} to read a message or a tool call, or a query to search for."
        if matches := find_matches(transcript, query):
            return render_matches(matches, max_tokens, counter)
        return f"No match for the query. Try fewer or other words, or give {valid_range}."
    if not 0 <= index < len(transcript):
        return f"Index {index} is out of range. Give {valid_range}, or a query with no index."

    entry = transcript[index]
    exchange = [entry, *(transcript[result_index] for result_index in entry.result_indexes)]
    if not query:
        return render_exchange(exchange, max_tokens, counter)
    if offset_query := _OFFSET_QUERY.fullmatch(query):
        return _read_from_offset(exchange, int(offset_query[1]), max_tokens, counter)
    return _search_exchange(transcript, exchange, query, max_tokens, counter)


def _search_exchange(
    transcript: Sequence[TranscriptEntry],
    exchange: Sequence[TranscriptEntry],
    query: str,
    max_tokens: int,
    counter: TokenCounter,
) -> str:
    index = exchange[0].index
    matches = find_matches(exchange, query)
    if not matches:
        return f"No match for the query at index {index}. Omit index to search everything, or omit query to read it."
    # Partial matches at a mistaken index would pass for the answer.
    best_match = matches[0] if matches[0].is_literal else find_matches(transcript, query)[0]
    if matches[0].is_literal or not best_match.is_literal:
        return render_matches(matches, max_tokens, counter)
    note = f"The exact text is not at index {index}, but it is at index {best_match.entry.index}.\n\n"
    return note + render_matches(matches, max(1, max_tokens - counter.count(note)), counter)


def _read_from_offset(exchange: Sequence[TranscriptEntry], offset: int, max_tokens: int, counter: TokenCounter) -> str:
    entry, *results = exchange
    if offset < len(entry.text):
        return render_page(entry, offset, max_tokens, counter)
    remedy = f"Give a smaller offset, or index={results[0].index} for its result." if results else "Give a smaller one."
    return f"Offset {offset} is out of range: message {entry.index} has {len(entry.text)} characters. {remedy}"
