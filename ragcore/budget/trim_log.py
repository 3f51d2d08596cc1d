"""The trim log: what left the request and what stood in for it, in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, get_args

from ragcore.budget.receipt import STAND_IN_KINDS, Item, ItemKind, Trim, TrimCause
from ragcore.budget.templates import Digest

_MAX_RECALL_LINES = 3
# In the order of trimming: the line for one dropped item of a kind, and for several.
_DROP_LINES: dict[ItemKind, tuple[str, str]] = {
    "example": ("Dropped the least similar example", "Dropped the {} least similar examples"),
    "exchange": ("Dropped an old tool exchange", "Dropped {} old tool exchanges"),
    "message": ("Dropped an old message", "Dropped {} old messages"),
    "earlier": ("Left out {label}", ""),
    "turn": ("Dropped the oldest turn", "Dropped the {} oldest turns"),
    "sentence": ("Dropped the lowest-scoring excerpt", "Dropped the {} lowest-scoring excerpts"),
    "fact": ("Dropped the least relevant fact", "Dropped the {} least relevant facts"),
}
# What the log calls the truncated items of a kind.
_TRUNCATED_NAMES: dict[ItemKind, str] = {
    "sentence": "the best excerpt",
    "results": "the newest tool results",
    "exchange": "tool exchanges",
    "latest_call": "the latest calls of tools",
    "message": "long messages",
    "user_message": "the user's earlier messages",
    "task": "the task",
    "question": "the question",
    "pinned": "pinned messages",
}
# A heading or a label joins the line of what it introduces.
_INTRODUCED_KINDS: dict[str, ItemKind] = {"heading:examples": "example", "heading:facts": "fact"}


class _Line(NamedTuple):
    zone: str
    cause: TrimCause
    text: str
    token_change: int


def build_trim_log(items: Sequence[Item], total: int, stand_in_tokens: int, digest: Digest) -> tuple[Trim, ...]:
    """Count down through what was left out, and then up through what stood in for it, ending at `total`.

    Args:
        stand_in_tokens: The exact size of all stand-ins, with the tags around them.
    """
    lines = list(_iter_loss_lines(items))
    lines += [_Line("history", "recall", text, 0) for text in _iter_retention_texts(items)]
    gains = dict(_iter_gains([item for item in items if item.kind in STAND_IN_KINDS and not item.cause], digest))
    tag_tokens = stand_in_tokens - sum(gains.values())
    for text, tokens in gains.items():
        lines.append(_Line("history", "recall", text, tokens + tag_tokens))
        tag_tokens = 0
    size = total - sum(line.token_change for line in lines)
    trims = []
    for zone, cause, text, token_change in lines:
        trims.append(Trim(zone=zone, cause=cause, text=text, tokens_before=size, tokens_after=size + token_change))
        size += token_change
    return tuple(trims)


def _iter_loss_lines(items: Sequence[Item]) -> Iterator[_Line]:
    groups: defaultdict[tuple[TrimCause, ItemKind], list[Item]] = defaultdict(list)
    for item in items:
        if item.cause and item.kind not in STAND_IN_KINDS:
            kind = _INTRODUCED_KINDS.get(item.id, "sentence") if item.kind == "framing" else item.kind
            groups[item.cause, kind].append(item)
    for cause, kind in product(get_args(TrimCause), _DROP_LINES | _TRUNCATED_NAMES):
        if group := groups.get((cause, kind)):
            candidates = [item for item in group if item.kind == kind]
            first = (candidates or group)[0]
            loss = _describe_loss(kind, candidates) if candidates else "Dropped a label"
            yield _Line(first.zone, cause, f"{loss}: {first.reason}", sum(i.kept_tokens - i.tokens for i in group))


def _describe_loss(kind: ItemKind, items: Sequence[Item]) -> str:
    dropped_count = sum(item.fate == "dropped" for item in items)
    if not dropped_count or kind not in _DROP_LINES:
        return f"Shortened {_TRUNCATED_NAMES[kind]}"
    singular, plural = _DROP_LINES[kind]
    text = singular.format(label=items[0].label) if dropped_count == 1 else plural.format(dropped_count)
    if dropped_count == len(items):
        return text
    return f"{text} and shortened {'the best' if kind == 'sentence' else 'others'}"


def _iter_retention_texts(items: Sequence[Item]) -> Iterator[str]:
    """Name the old messages that stay where they were, and so change no size."""
    if message_count := sum(item.kind == "user_message" for item in items):
        yield f"Kept {_format_count(message_count, 'earlier message')} from the user"
    if call_count := sum(item.kind == "latest_call" for item in items):
        yield f"Kept the latest call of {_format_count(call_count, 'tool')}"


def _iter_gains(items: Sequence[Item], digest: Digest) -> Iterator[tuple[str, int]]:
    """Yield the text and the tokens of each line for what stood in. The best recalled turns get a line each."""
    by_kind: defaultdict[ItemKind, list[Item]] = defaultdict(list)
    for item in items:
        by_kind[item.kind].append(item)
    texts: dict[ItemKind, str] = {
        "summary": "Added a generated summary of earlier turns",
        "quote": f"Kept {_format_count(len(by_kind['quote']), 'earlier message')} from the user",
        "action_log": f"Added a log of {_format_count(digest.logged_call_count, 'dropped tool call')}",
        "identifiers": f"Added {_format_count(len(digest.identifiers), 'identifier')} from dropped messages",
        "digest": "Added notes where messages were left out",
    }
    for kind, text in texts.items():
        if by_kind[kind]:
            yield text, sum(item.tokens for item in by_kind[kind])

    by_turn: defaultdict[int | None, list[Item]] = defaultdict(list)
    for item in sorted(by_kind["recalled"], key=lambda item: -(item.score or 0)):
        by_turn[item.turn].append(item)
    turns = list(by_turn.values())
    named_turns = turns if len(turns) <= _MAX_RECALL_LINES else turns[: _MAX_RECALL_LINES - 1]
    for turn in named_turns:
        yield f"Recalled turn {turn[0].turn} (score {turn[0].score:.2f})", sum(item.tokens for item in turn)
    if other_turns := turns[len(named_turns) :]:
        yield f"Recalled {len(other_turns)} more turns", sum(item.tokens for turn in other_turns for item in turn)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
