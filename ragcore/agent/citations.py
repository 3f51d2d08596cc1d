"""Citation markers such as [1] or [2, 3] in an answer."""

import re
from collections.abc import Container, Iterable

from ragcore.budget.candidates import Passage

# Code is matched only to be skipped. A subscript such as args[0], or a Markdown link, is not a citation.
_CITATION_OR_CODE = re.compile(
    r"(?<!\S)(?P<fence>`{3,}+|~{3,}+).*?(?:(?P=fence)|\Z)|(?<![\w`])`[^`\s][^`\n]*+`"
    r"|(?P<separator>[ \n]?)\[(?P<numbers>[1-9]\d{0,2}(?:, ?\d{1,3}+)*+)\](?!\()",
    re.DOTALL,
)
# A bracket was copied from a source if it occurs there with this many of its preceding characters.
_COPY_CONTEXT_CHARS = 4


def extract_citations(text: str, sources: Iterable[Passage] = ()) -> tuple[int, ...]:
    """Return the source numbers that `text` cites, in order of first use, ignoring brackets copied from `sources`."""
    source_text = _join_bracketed_sentences(sources)
    matches = _CITATION_OR_CODE.finditer(text)
    return tuple(dict.fromkeys(number for match in matches for number in _parse_numbers(match, source_text)))


def keep_citations(text: str, valid: Container[int] = (), sources: Iterable[Passage] = ()) -> str:
    """Remove from `text` the citation numbers that are not in `valid`. Brackets copied from `sources` stay."""
    source_text = _join_bracketed_sentences(sources)

    def filter_citation(match: re.Match[str]) -> str:
        numbers = _parse_numbers(match, source_text)
        valid_numbers = [number for number in numbers if number in valid]
        if valid_numbers == numbers:
            return match[0]
        return f"{match['separator']}{valid_numbers}" if valid_numbers else ""

    return _CITATION_OR_CODE.sub(filter_citation, text)


def _join_bracketed_sentences(sources: Iterable[Passage]) -> str:
    return "\n".join(sentence.text for passage in sources for sentence in passage.sentences if "[" in sentence.text)


def _parse_numbers(match: re.Match[str], source_text: str) -> list[int]:
    """Return the cited numbers, or [] if `match` is code or was copied from `source_text`."""
    if not match["numbers"]:
        return []
    if match.string[max(0, match.start() - _COPY_CONTEXT_CHARS) : match.end()] in source_text:
        return []
    return [int(number) for number in match["numbers"].split(",")]
