"""Truncating one long text to its start, its end, its error lines and its relevant parts. JSON stays valid."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import Literal

from ragcore.budget.tokens import CUT_MARK, TokenCounter
from ragcore.text.caching import cache_by_hash
from ragcore.text.words import extract_terms, stem_word

# A text is split until no segment is longer than `max_tokens` characters, clamped to this range.
_MIN_SEGMENT_CHARS = 40
_MAX_SEGMENT_CHARS = 600
_MAX_LINE_CHARS = 200
# JSON below this depth is kept as the text of a string, which bounds both the recursion and the brackets to pay for.
_MAX_JSON_DEPTH = 24
# An object with no more fields than this is one record, whose scalar fields say what the rest belongs to.
_MAX_RECORD_FIELDS = 30
_NEIGHBOR_WEIGHT = 0.3
_MAX_KEYWORDS = 64
# Keywords come from this many characters at each end of a text.
_KEYWORD_SOURCE_CHARS = 1000
_CACHED_TEXTS = 256

_ERROR_LINE = re.compile(r"error|exception|traceback|fail|fatal|panic|^E  |not ok", re.IGNORECASE)
_TABLE_RULE = re.compile(r"[\s|:+]*-[\s|:+-]*")
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_JSON_SEPARATOR = re.compile(r"[ \t\r\n,:]*")
_JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


@dataclass(eq=False, slots=True)
class _Segment:
    """A span of the text. One that is too long has children; a leaf is kept or dropped whole."""

    text: str
    # In a JSON object, the field's name with its quotes and colon.
    key: str = ""
    kind: Literal["prose", "string", "array", "object"] = "prose"
    children: list[_Segment] = field(default_factory=list)
    score: float = 0.0
    # For a row of a table, the header without which it is never kept.
    dependencies: Sequence[_Segment] = ()

    def iter_leaves(self, parent_keys: str = "") -> Iterator[tuple[_Segment, str]]:
        """Yield each leaf, with the names of the fields that lead to it."""
        if not self.children:
            yield self, parent_keys + self.key
        for child in self.children:
            yield from child.iter_leaves(parent_keys + self.key)


@cache_by_hash(_CACHED_TEXTS)
def truncate_text(text: str, max_tokens: int, keywords: tuple[str, ...], counter: TokenCounter) -> str:
    """Return `text` within `max_tokens`, with a marker for each gap. Segments with rare `keywords` go last."""
    is_json = _is_json(text)
    max_chars = min(max(max_tokens, _MIN_SEGMENT_CHARS), _MAX_SEGMENT_CHARS)
    if is_json:
        root = _split_json(text.strip(), "", max_chars)
    else:
        root = _Segment(text, children=_split_prose(text, max_chars))
    _score_segments(root, keywords)
    if truncated := _render_best_segments(root, max_tokens, counter):
        return truncated
    return get_marker(text) if is_json else counter.truncate(text, max_tokens)


@cache_by_hash(_CACHED_TEXTS)
def get_marker(text: str) -> str:
    """Return what stands for a text that is removed whole. For JSON, it is JSON of the same type."""
    if not _is_json(text):
        return CUT_MARK
    marker = f'"{CUT_MARK.strip()}"'
    return {"{": f'{{"…": {marker}}}', "[": f"[{marker}]"}.get(text.lstrip()[0], marker)


def count_marker_tokens(text: str, counter: TokenCounter) -> int:
    """Return the size of the marker for `text`, or its own size if that is less."""
    return min(counter.count(text), counter.count(get_marker(text)))


def extract_keywords(texts: Iterable[str]) -> tuple[str, ...]:
    """Return, for each term of `texts`, the prefix that its other forms share."""
    return _extract_prefixes(
        " ".join(f"{text[:_KEYWORD_SOURCE_CHARS]} {text[-_KEYWORD_SOURCE_CHARS:]}" for text in texts)
    )


@cache_by_hash(_CACHED_TEXTS)
def _extract_prefixes(text: str) -> tuple[str, ...]:
    def get_prefix(term: str) -> str:
        stem = stem_word(term)
        prefixes = (stem.removesuffix("i"), stem[:-1])
        return next((prefix for prefix in prefixes if len(prefix) > 3 and prefix in term), term)

    terms = extract_terms(text)
    # A long question is asked at its end.
    return tuple(dict.fromkeys(map(get_prefix, terms[: _MAX_KEYWORDS // 2] + terms[-_MAX_KEYWORDS // 2 :])))


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[", '"')) and _JSON_DECODER.decode(text) is not None
    except ValueError, RecursionError:
        return False


def _split_json(text: str, key: str, max_chars: int, depth: int = 0) -> _Segment:
    """Split valid JSON by its own characters, so that no number or name is spelled differently."""
    if len(text) <= max_chars or text[0] not in '{["':
        return _Segment(text, key)
    if text[0] == '"':
        return _Segment(text, key, "string", _split_prose(_JSON_DECODER.decode(text), max_chars))
    if depth == _MAX_JSON_DEPTH:
        return _Segment(text, key, "string", _split_prose(text, max_chars))
    segment = _Segment(text, key, "object" if text[0] == "{" else "array")

    def skip_separator(offset: int) -> int:
        return match.end() if (match := _JSON_SEPARATOR.match(text, offset)) else offset

    end = 1
    while text[start := skip_separator(end)] not in "]}":
        value_start = skip_separator(_JSON_DECODER.raw_decode(text, start)[1]) if segment.kind == "object" else start
        end = _JSON_DECODER.raw_decode(text, value_start)[1]
        segment.children.append(_split_json(text[value_start:end], text[start:value_start], max_chars, depth + 1))
    return segment


def _split_prose(text: str, max_chars: int) -> list[_Segment]:
    """Split at each line, and a long line at a sentence's end, else at a space, else anywhere."""
    line = rf"[^\n]{{0,{min(max_chars, _MAX_LINE_CHARS)}}}+(?:\n++|\Z)"
    pattern = rf"{line}|.{{1,{max_chars}}}?(?:[.!?] |。)|.{{1,{max_chars}}} |.{{1,{max_chars}}}"
    segments = [_Segment(match) for match in re.findall(pattern, text) if match]
    if "|" in text:
        _link_rows_to_headers(segments)
    return segments


def _link_rows_to_headers(segments: Sequence[_Segment]) -> None:
    lines: list[list[_Segment]] = [[]]
    for segment in segments:
        lines[-1].append(segment)
        if segment.text.endswith("\n"):
            lines.append([])
    header: list[_Segment] = []
    for previous_line, line in pairwise(lines):
        text = "".join(segment.text for segment in line)
        if not header and _TABLE_RULE.fullmatch(text) and any("|" in segment.text for segment in previous_line):
            header = previous_line + line
        elif "|" in text:
            for segment in line:
                segment.dependencies = header
        else:
            header = []
        if text.endswith("\n\n"):
            header = []


def _score_segments(root: _Segment, keywords: Sequence[str]) -> None:
    """Score each leaf by the inverse document frequency of its keywords."""
    if keywords:
        alternatives = (
            re.escape(keyword) + (r"(?!\d)" if keyword[-1:].isdigit() else "")
            for keyword in sorted(keywords, key=len, reverse=True)
        )
        pattern = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(alternatives)})")
        matches = {
            leaf: set(pattern.findall(_unescape_json(keys + leaf.text).casefold())) for leaf, keys in root.iter_leaves()
        }
        frequencies = Counter(keyword for leaf_keywords in matches.values() for keyword in leaf_keywords)
        for leaf, leaf_keywords in matches.items():
            leaf.score = math.fsum(math.log(len(matches) / frequencies[keyword]) for keyword in leaf_keywords)
    _propagate_scores(root)


def _unescape_json(text: str) -> str:
    return _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _propagate_scores(segment: _Segment) -> float:
    """Raise what gives the best leaves their meaning: a first line, adjacent lines, and a record's scalar fields."""
    scores = [_propagate_scores(child) for child in segment.children]
    best_score = max(scores, default=segment.score)
    for index, child in enumerate(segment.children):
        if segment.kind in ("prose", "string"):
            child.score += _NEIGHBOR_WEIGHT * max(scores[index - 1 : index + 2]) if index else best_score
        elif segment.kind == "object" and len(scores) <= _MAX_RECORD_FIELDS and child.text[0] not in "{[":
            child.score += best_score * (1 + _NEIGHBOR_WEIGHT)
    return best_score


def _rank_leaves(leaves: Sequence[_Segment]) -> list[_Segment]:
    """Interleave four queues by weight: the leaves with keywords, the end, the start and the error lines."""
    relevant = sorted((leaf for leaf in leaves if leaf.score), key=lambda leaf: -leaf.score)
    errors = [leaf for leaf in reversed(leaves) if _ERROR_LINE.search(leaf.text)]
    ranks: dict[_Segment, float] = {}
    for queue, weight in ((relevant, 2), (leaves[::-1], 1), (leaves, 1), (errors, 2)):
        for leaf, offset in zip(queue, accumulate((len(leaf.text) for leaf in queue), initial=0), strict=False):
            ranks[leaf] = min(ranks.get(leaf, math.inf), offset / weight)
    return sorted(ranks, key=ranks.__getitem__)


def _render_best_segments(root: _Segment, max_tokens: int, counter: TokenCounter) -> str | None:
    """Render as many of the best leaves as fit, with their markers and brackets."""
    ranked = _rank_leaves([leaf for leaf, _ in root.iter_leaves()])
    # Leaves can count fewer tokens together than apart, but not half as many.
    candidates: dict[_Segment, None] = {}
    candidate_tokens = 0
    for leaf in ranked:
        new_segments = [segment for segment in (*leaf.dependencies, leaf) if segment not in candidates]
        tokens = sum(counter.count(segment.key + segment.text) for segment in new_segments)
        if tokens < max_tokens:
            candidate_tokens += tokens
            if candidate_tokens > 2 * max_tokens:
                break
            candidates |= dict.fromkeys(new_segments)
    order = list(candidates)
    low, high, best_text = 0, len(order) + 1, None
    # Each probe of this binary search counts the whole text, so it stops within a five-hundredth.
    while high - low > 1 + low // 500:
        middle = (low + high) // 2
        text = _render_segment(root, set(order[:middle])) or ""
        if middle == len(ranked):
            text = _mark_removed_spacing(text) if root.kind in ("array", "object") else root.text
        if counter.count(text) <= max_tokens:
            low, best_text = middle, text
        else:
            high = middle
    return best_text


def _mark_removed_spacing(text: str) -> str:
    key = '"…": ' if text[0] == "{" else ""
    return f'{text[:-1]}, {key}"spacing{CUT_MARK}"{text[-1]}'


def _render_segment(segment: _Segment, selected: Set[_Segment]) -> str | None:
    """Return a segment with a marker for each gap in it, or None if no leaf of it is selected."""
    if not segment.children:
        return segment.key + segment.text if segment in selected else None
    texts = [_render_segment(child, selected) for child in segment.children]
    if not any(texts):
        return None
    if segment.kind == "object":
        fields = [text for text in texts if text]
        if omitted_count := texts.count(None):
            fields.insert(texts.index(None), f'"…": "{omitted_count} more{CUT_MARK}"')
        return f"{segment.key}{{{', '.join(fields)}}}"
    runs = [list(run) for _, run in groupby(texts, key=bool)]
    if segment.kind == "array":
        elements = (", ".join(filter(None, run)) or f'"{len(run)} more{CUT_MARK}"' for run in runs)
        return f"{segment.key}[{', '.join(elements)}]"
    prose = "".join("".join(filter(None, run)) or f"{CUT_MARK}\n" for run in runs).removesuffix("\n")
    return segment.key + json.dumps(prose, ensure_ascii=segment.text.isascii()) if segment.kind == "string" else prose
