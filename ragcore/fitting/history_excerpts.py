"""Rendering spans of a transcript within a token limit. Every omission is marked, with the call that reads it."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ragcore.budget.tokens import CUT_MARK, TokenCounter
from ragcore.budget.truncation import divide_evenly
from ragcore.fitting.history_search import Match
from ragcore.fitting.transcript import TranscriptEntry

# With `index`, a query of this prefix and a number reads the message from that character on.
OFFSET_PREFIX = "offset="

# The characters of context on each side of a match: the first of these at which all the shown matches fit.
_CONTEXT_CHARS = (900, 450, 200, 80)
_MAX_SHOWN_MATCHES = 12
_MAX_PARTIAL_MATCHES = 6
_MAX_LISTED_INDEXES = 8
# A truncated message of an exchange gets at least this many tokens, or it is only listed.
_MIN_ENTRY_TOKENS = 80
# No text averages more characters a token, apart from runs of one character. This bounds how much text is counted.
_MAX_CHARS_PER_TOKEN = 16
_SEPARATOR = "\n\n"


@dataclass(frozen=True)
class _Excerpt:
    entry: TranscriptEntry
    start: int
    end: int
    is_literal: bool


def render_exchange(entries: Sequence[TranscriptEntry], max_tokens: int, counter: TokenCounter) -> str:
    """Render a message and its results. If they are too long, each gets an even share and is truncated at its end."""
    demands = [counter.count(_render_start(entry, max_tokens)) for entry in entries[:max_tokens]]
    separator_tokens = counter.count(_SEPARATOR)
    shown_count = len(entries)
    if sum(demands) + separator_tokens * (len(entries) - 1) > max_tokens:
        shown_count = min(len(entries), max(1, max_tokens // _MIN_ENTRY_TOKENS))
    notes = [_render_omitted_results(entries[shown_count:])] if entries[shown_count:] else []
    available_tokens = max_tokens - sum(map(counter.count, notes)) - separator_tokens * (shown_count + len(notes) - 1)
    while True:
        grants = divide_evenly(demands[:shown_count], available_tokens)
        pages = [render_page(entry, 0, grant, counter) for entry, grant in zip(entries, grants, strict=False)]
        text = _SEPARATOR.join(pages + notes)
        # Token counts do not add up exactly across joined texts.
        excess_tokens = counter.count(text) - max_tokens
        if excess_tokens <= 0 or available_tokens <= 0:
            return text
        available_tokens -= excess_tokens


def render_page(entry: TranscriptEntry, start: int, max_tokens: int, counter: TokenCounter) -> str:
    """Render as much of `entry` from character `start` on as fits, and how to read the rest."""
    last_end = min(len(entry.text), start + max_tokens * _MAX_CHARS_PER_TOKEN)

    def count_page(end: int) -> int:
        return counter.count(_render_page(entry, start, end))

    if count_page(last_end) <= max_tokens:
        return _render_page(entry, start, last_end)
    end = start + bisect_right(range(start + 1, last_end), max_tokens, key=count_page)
    # End after a line, or else after a word, unless that loses over half of the page.
    for separator in ("\n", " "):
        boundary = entry.text.rfind(separator, (start + end) // 2, end) + 1
        if boundary and count_page(boundary) <= max_tokens:
            return _render_page(entry, start, boundary)
    return _render_page(entry, start, end)


def render_matches(matches: Sequence[Match], max_tokens: int, counter: TokenCounter) -> str:
    """Render the best of `matches` with as much context as fits, and say where the others are."""
    partial_matches = set([match for match in matches if not match.is_literal][:_MAX_PARTIAL_MATCHES])
    top_matches = [match for match in matches if match.is_literal or match in partial_matches][:_MAX_SHOWN_MATCHES]
    attempts = [(len(top_matches), context_chars) for context_chars in _CONTEXT_CHARS]
    attempts += [(match_count, _CONTEXT_CHARS[-1]) for match_count in range(len(top_matches) - 1, 0, -1)]
    for match_count, context_chars in attempts:
        # After a literal match, a partial one is only a hint.
        partial_chars = _CONTEXT_CHARS[-1] if matches[0].is_literal else context_chars
        selected = top_matches[:match_count]
        excerpts = _merge_excerpts(
            [_add_context(m, context_chars if m.is_literal else partial_chars) for m in selected]
        )
        if sum(excerpt.end - excerpt.start for excerpt in excerpts) > max_tokens * _MAX_CHARS_PER_TOKEN:
            continue
        text = _SEPARATOR.join([*map(_render_excerpt, excerpts), *_render_search_notes(matches, excerpts)])
        if counter.count(text) <= max_tokens:
            return text
    return render_page(matches[0].entry, matches[0].start, max_tokens, counter)


def _render_start(entry: TranscriptEntry, max_tokens: int) -> str:
    return _render_page(entry, 0, min(len(entry.text), max_tokens * _MAX_CHARS_PER_TOKEN))


def _render_page(entry: TranscriptEntry, start: int, end: int) -> str:
    label = f"[{entry.index}] {entry.role}" if entry.call_index is None else f"[{entry.index}] result"
    text = _render_span(label, entry, start, end)
    if end == len(entry.text):
        return text
    return f'{text} Continue with index={entry.index}, query="{OFFSET_PREFIX}{end}".'


def _render_excerpt(excerpt: _Excerpt) -> str:
    entry = excerpt.entry
    label = f"[{entry.index}] {entry.role}"
    if entry.call_index is not None:
        label = f"[{entry.index}] result of [{entry.call_index}] {entry.call_description}"
    if not excerpt.is_literal:
        label += ", partial match"
    return _render_span(label, entry, excerpt.start, excerpt.end)


def _render_span(label: str, entry: TranscriptEntry, start: int, end: int) -> str:
    if end - start == len(entry.text):
        return f"{label}:\n{entry.text or '(empty)'}"
    opening = f"{CUT_MARK.strip()}\n" if start else ""
    ending = CUT_MARK if end < len(entry.text) else ""
    return f"{label}, characters {start}-{end} of {len(entry.text)}:\n{opening}{entry.text[start:end]}{ending}"


def _render_omitted_results(entries: Sequence[TranscriptEntry]) -> str:
    if len(entries) == 1:
        return f"Read the result with index={entries[0].index}."
    return f"Read {len(entries)} more results with index={entries[0].index} to {entries[-1].index}."


def _add_context(match: Match, context_chars: int) -> _Excerpt:
    """Extend `match` by up to `context_chars` on each side, to whole lines where a line break is in that range."""
    text = match.entry.text
    start = max(0, match.start - context_chars)
    end = min(match.entry.searchable_chars, match.end + context_chars)
    if start:
        start = _find_boundary(text, start, match.start, is_forward=True)
    if end < match.entry.searchable_chars:
        end = _find_boundary(text, match.end, end, is_forward=False)
    return _Excerpt(match.entry, start, end, match.is_literal)


def _find_boundary(text: str, start: int, end: int, *, is_forward: bool) -> int:
    """Return the offset after a range's first or last line break, or else space, or else the range's edge."""
    for separator in ("\n", " "):
        offset = text.find(separator, start, end) if is_forward else text.rfind(separator, start, end)
        if offset >= 0:
            return offset + 1
    return start if is_forward else end


def _merge_excerpts(excerpts: Sequence[_Excerpt]) -> list[_Excerpt]:
    """Join the excerpts that overlap, each at the position of the best of them."""
    ranked: list[tuple[int, _Excerpt]] = []
    for rank, excerpt in sorted(enumerate(excerpts), key=lambda pair: (pair[1].entry.index, pair[1].start)):
        if ranked and ranked[-1][1].entry is excerpt.entry and excerpt.start <= ranked[-1][1].end:
            previous_rank, previous = ranked.pop()
            is_literal = previous.is_literal or excerpt.is_literal
            merged = replace(previous, end=max(previous.end, excerpt.end), is_literal=is_literal)
            ranked.append((min(rank, previous_rank), merged))
        else:
            ranked.append((rank, excerpt))
    return [excerpt for _, excerpt in sorted(ranked, key=lambda pair: pair[0])]


def _render_search_notes(matches: Sequence[Match], excerpts: Sequence[_Excerpt]) -> list[str]:
    """Say which matches are not shown, and how to read more. Partial matches count only if the best is one."""
    omitted = [
        match
        for match in matches
        if match.is_literal == matches[0].is_literal
        and not any(e.entry is match.entry and e.start <= match.start and match.end <= e.end for e in excerpts)
    ]
    sentences = []
    if omitted:
        indexes = list(dict.fromkeys(str(match.entry.index) for match in omitted))
        listed = ", ".join(indexes[:_MAX_LISTED_INDEXES]) + (", …" if indexes[_MAX_LISTED_INDEXES:] else "")
        sentences.append(f"Matches not shown: {len(omitted)}, at index {listed}. Narrow the query or give an index.")
    if truncated := next((excerpt for excerpt in excerpts if excerpt.end < len(excerpt.entry.text)), None):
        arguments = f'index={truncated.entry.index}, query="{OFFSET_PREFIX}{truncated.end}"'
        sentences.append(f"To read from any character on, use for example {arguments}.")
    if call_entry := next((excerpt.entry for excerpt in excerpts if excerpt.entry.result_indexes), None):
        sentences.append(f"To read a call with its results, use for example index={call_entry.index} alone.")
    return [" ".join(sentences)] if sentences else []
