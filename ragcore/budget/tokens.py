"""Token counters, each exact for the tokenizer it names."""

import re
from bisect import bisect_right
from collections.abc import Callable

from ragcore.text.caching import cache_by_hash

# 100,000 tokens, in the style of today's providers'. Only its tokenizer file is downloaded.
DEFAULT_TOKENIZER = "ibm-granite/granite-4.0-350m"
CUT_MARK = " …[cut]"

# tiktoken's regex engine panics on runs of about a million characters.
_SLICE_CHARS = 100_000
_CACHED_COUNTS = 50_000
_WORD_END = re.compile(r" ?(?<![A-Za-z0-9])[A-Za-z0-9]{1,24}\Z")


class TokenCounter:
    """Counts and truncates text, treating special tokens such as <|endoftext|> as plain text."""

    def __init__(self, name: str, count_slice: Callable[[str], int]) -> None:
        self.name = name

        @cache_by_hash(_CACHED_COUNTS)
        def count_tokens(text: str) -> int:
            offsets = range(0, len(text), _SLICE_CHARS)
            return sum(count_slice(text[offset : offset + _SLICE_CHARS]) for offset in offsets)

        self.count = count_tokens

    def truncate(self, text: str, max_tokens: int) -> str:
        """Return `text`, or a prefix and `CUT_MARK` within `max_tokens`, or "" if the marker does not fit."""
        if self.count(text) <= max_tokens:
            return text
        if self.count(CUT_MARK) > max_tokens:
            return ""

        def count_prefix(end: int) -> int:
            return self.count(text[:end] + CUT_MARK)

        # Searching over characters, not tokens, never splits an emoji or a Chinese character.
        upper_bound = max_tokens * 4 + 1
        while upper_bound < len(text) and count_prefix(upper_bound) <= max_tokens:
            upper_bound *= 2
        end = bisect_right(range(1, min(upper_bound, len(text))), max_tokens, key=count_prefix)
        # Half of a number or a code would read as another.
        partial_word = _WORD_END.search(text, max(0, end - 25), end) if text[end].isalnum() else None
        if partial_word and count_prefix(partial_word.start()) <= max_tokens:
            end = partial_word.start()
        return text[:end] + CUT_MARK
