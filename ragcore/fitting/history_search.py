"""Finding a query in a transcript: as literal text first, and then by its words."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ragcore.budget.text_truncation import extract_keywords
from ragcore.fitting.transcript import TranscriptEntry

# A longer line is ranked in segments of this length.
_MAX_SEGMENT_CHARS = 300
# A segment is a match if it scores at least this fraction of the best segment's score.
_MIN_SCORE_RATIO = 0.6
# A shorter keyword matches only as a whole word.
_MIN_PREFIX_CHARS = 4
# A longer query is matched exactly, and not with other case or spacing, which costs its length at every offset.
_MAX_RELAXED_QUERY_CHARS = 500
# A longer question may have been truncated.
_MAX_SHORT_QUESTION_CHARS = 600

_SEGMENT = re.compile(rf"[^\n]{{1,{_MAX_SEGMENT_CHARS}}}(?!\w)|[^\n]{{1,{_MAX_SEGMENT_CHARS}}}")


@dataclass(frozen=True, slots=True)
class Match:
    """A span of an entry's text that matches a query."""

    entry: TranscriptEntry
    start: int
    end: int
    is_literal: bool


def find_matches(entries: Sequence[TranscriptEntry], query: str) -> list[Match]:
    """Return the matches for `query`, best first.

    Exact matches come first, then those that differ only in case or spacing, then lines with the query's rarest words.
    A short latest question comes last: it is never dropped, and a model often takes its query from there.
    """
    question = next((e for e in entries if e.is_latest_question and len(e.text) <= _MAX_SHORT_QUESTION_CHARS), None)
    matches = _search_entries([entry for entry in entries if entry is not question], query)
    return matches + _search_entries([question], query) if question else matches


def _search_entries(entries: Sequence[TranscriptEntry], query: str) -> list[Match]:
    # In a result that is JSON, quotes and line breaks are escaped.
    spellings = dict.fromkeys([query, json.dumps(query, ensure_ascii=False)[1:-1], json.dumps(query)[1:-1]])
    matches = [match for spelling in spellings for match in _iter_exact_matches(entries, spelling)]
    matches = _sort_tied_matches(matches)
    if len(query) <= _MAX_RELAXED_QUERY_CHARS:
        exact_starts = {(match.entry, match.start) for match in matches}
        relaxed = _iter_relaxed_matches(entries, query)
        matches += _sort_tied_matches([match for match in relaxed if (match.entry, match.start) not in exact_starts])
    return matches + _rank_segments(entries, query, matches)


def _iter_exact_matches(entries: Sequence[TranscriptEntry], text: str) -> Iterator[Match]:
    for entry in entries:
        end = 0
        while (start := entry.text.find(text, end, entry.searchable_chars)) >= 0:
            end = start + len(text)
            yield Match(entry, start, end, is_literal=True)


def _iter_relaxed_matches(entries: Sequence[TranscriptEntry], query: str) -> Iterator[Match]:
    pattern = re.compile(r"\s++".join(map(re.escape, query.split())), re.IGNORECASE)
    for entry in entries:
        for occurrence in pattern.finditer(entry.text, 0, entry.searchable_chars):
            yield Match(entry, *occurrence.span(), is_literal=True)


def _sort_tied_matches(matches: Sequence[Match]) -> list[Match]:
    """Order equally good matches so that neither one message nor one repeated line displaces the others.

    Whole words come before parts of words, and newer messages before older ones.
    """
    line_counts: Counter[str] = Counter()
    entry_counts: Counter[TranscriptEntry] = Counter()
    sort_keys = {}
    for match in sorted(matches, key=lambda match: (_is_inside_word(match), -match.entry.index)):
        line = _get_line(match)
        sort_keys[match] = (_is_inside_word(match), line_counts[line] > 0, entry_counts[match.entry])
        line_counts[line] += 1
        entry_counts[match.entry] += 1
    return sorted(sort_keys, key=sort_keys.__getitem__)


def _is_inside_word(match: Match) -> bool:
    text = match.entry.text
    edges = (text[offset - 1 : offset + 1] for offset in (match.start, match.end) if 0 < offset < len(text))
    return any(edge.isalnum() for edge in edges)


def _get_line(match: Match) -> str:
    text = match.entry.text
    before = text[max(0, match.start - _MAX_SEGMENT_CHARS) : match.start].rpartition("\n")[2]
    after = text[match.end : match.end + _MAX_SEGMENT_CHARS].partition("\n")[0]
    return before + text[match.start : match.end] + after


def _rank_segments(entries: Sequence[TranscriptEntry], query: str, literal_matches: Sequence[Match]) -> list[Match]:
    """Score each segment by the inverse document frequency of its keywords. Leave out those with a literal match."""
    keywords = sorted(extract_keywords([query]), key=len, reverse=True)
    if not keywords:
        return []
    pattern = re.compile("|".join(map(_build_keyword_pattern, keywords)))
    segment_count = 0
    segment_keywords: dict[Match, set[str]] = {}
    for entry in entries:
        for segment in _SEGMENT.finditer(entry.text, 0, entry.searchable_chars):
            segment_count += 1
            if occurrences := set(pattern.findall(segment[0].casefold())):
                segment_keywords[Match(entry, *segment.span(), is_literal=False)] = occurrences
    frequencies = Counter(keyword for occurrences in segment_keywords.values() for keyword in occurrences)
    matches_by_score: defaultdict[float, list[Match]] = defaultdict(list)
    for match, occurrences in segment_keywords.items():
        score = math.fsum(math.log(1 + segment_count / frequencies[keyword]) for keyword in occurrences)
        matches_by_score[score].append(match)

    min_score = _MIN_SCORE_RATIO * max(matches_by_score, default=0)
    literal_starts: defaultdict[TranscriptEntry, set[int]] = defaultdict(set)
    for match in literal_matches:
        literal_starts[match.entry].add(match.start)
    return [
        match
        for score in sorted(matches_by_score, reverse=True)
        if score >= min_score
        for match in _sort_tied_matches(matches_by_score[score])
        if literal_starts[match.entry].isdisjoint(range(match.start, match.end))
    ]


def _build_keyword_pattern(keyword: str) -> str:
    """A keyword may be part of a word, as in camelCase or Chinese, unless it is a number or is short."""
    pattern = re.escape(keyword)
    if keyword.isascii() and (keyword.isdigit() or len(keyword) < _MIN_PREFIX_CHARS):
        return rf"(?<![a-z0-9]){pattern}(?![a-z0-9])"
    return pattern
