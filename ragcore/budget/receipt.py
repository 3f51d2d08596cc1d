"""The account of every token that a request kept or dropped."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from html import escape
from typing import TYPE_CHECKING, Literal, NamedTuple

from ragcore.budget.limits import ZONES

if TYPE_CHECKING:
    import pandas as pd

Fate = Literal["kept", "truncated", "dropped"]
TrimCause = Literal["callback", "floor", "cap", "reach", "share", "emergency", "recall"]
ItemKind = Literal[
    "rules",
    "schema",
    "example",
    "sentence",
    "fact",
    "turn",
    "exchange",
    "message",
    "task",
    "digest",
    "results",
    "earlier",
    "recalled",
    "user_message",
    "latest_call",
    "quote",
    "action_log",
    "identifiers",
    "stub",  # only in the receipts of turns that release 0.3 stored
    "summary",
    "pinned",
    "question",
    "framing",
]
# These are no part of the untrimmed request: they stand in for history that was left out.
STAND_IN_KINDS = frozenset[ItemKind]({"summary", "recalled", "quote", "action_log", "identifiers", "digest", "stub"})

_LABEL_CHARS = 80


class TrimReason(NamedTuple):
    """Why an item was dropped or truncated."""

    cause: TrimCause
    text: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Item:
    """One candidate and what became of it. A zone's `kept_tokens` sum to the zone's size."""

    # `kind:id` of the candidate; for a sentence, see `get_sentence_id`.
    id: str
    zone: str
    kind: ItemKind
    # The opening words, for display.
    label: str
    tokens: int
    kept_tokens: int
    score: float | None = None
    fate: Fate = "kept"
    cause: TrimCause | None = None
    reason: str = ""
    # For a recalled message or a quote, the number of its turn.
    turn: int | None = None


@dataclass(frozen=True, kw_only=True)
class Trim:
    """One line of the trim log, with the request's size before and after it."""

    zone: str
    cause: TrimCause
    text: str
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """What a request holds. `total` is exact for `tokenizer`, and `total + margin` is within `budget`."""

    budget: int
    total: int
    margin: int
    tokenizer: str
    # Tokens for system, retrieval, memory, history and question; they sum to `total`.
    zones: Mapping[str, int]
    # The tokens that each of the four zones could count on.
    shares: Mapping[str, int]
    items: tuple[Item, ...] = ()
    trims: tuple[Trim, ...] = ()
    # The request's size had nothing been left out.
    untrimmed: int = 0
    # Below this budget the request is trimmed; below `minimum_budget` it is refused.
    trimmed_below: int = 0
    minimum_budget: int = 0

    @property
    def free(self) -> int:
        """Tokens of the budget that went unused."""
        return max(0, self.budget - self.total - self.margin)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each item."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.items), columns=[field.name for field in fields(Item)])

    def _repr_html_(self) -> str:
        sizes = {**self.zones, "margin": self.margin, "free": self.free}
        head = "".join(f"<th>{escape(name.title())}</th>" for name in sizes)
        cells = "".join(f"<td>{tokens:,}</td>" for tokens in sizes.values())
        trims = "".join(f"<li>{escape(t.text)} ({t.tokens_before:,} → {t.tokens_after:,})</li>" for t in self.trims)
        return (
            f"<div><p><strong>{self.total:,} of {self.budget:,} tokens</strong> by {escape(self.tokenizer)}</p>"
            f"<table><tr>{head}</tr><tr>{cells}</tr></table><ul>{trims}</ul></div>"
        )


def create_empty_receipt(budget: int, tokenizer: str) -> Receipt:
    """Return the receipt of a question that had no request."""
    zones, shares = dict.fromkeys((*ZONES, "question"), 0), dict.fromkeys(ZONES, 0)
    return Receipt(budget=budget, total=0, margin=0, tokenizer=tokenizer, zones=zones, shares=shares)


def get_sentence_id(passage_id: str, index: int) -> str:
    """Return the receipt id of a passage's sentence."""
    return f"sentence:{passage_id}:{index}"


def create_label(text: str) -> str:
    """Return an item's label."""
    words = " ".join(text[: _LABEL_CHARS * 2].split())
    return words if len(words) <= _LABEL_CHARS else words[: _LABEL_CHARS - 1] + "…"


def create_item(
    id: str,
    zone: str,
    kind: ItemKind,
    text: str,
    tokens: int,
    *,
    kept_tokens: int | None = None,
    reason: TrimReason | None = None,
    score: float | None = None,
    turn: int | None = None,
) -> Item:
    """Return an item that is labelled with the start of `text`. Without a `reason` it was kept whole."""
    fate: Fate = "kept" if reason is None else "truncated" if kept_tokens else "dropped"
    return Item(
        id=id,
        zone=zone,
        kind=kind,
        label=create_label(text),
        tokens=tokens,
        kept_tokens=tokens if kept_tokens is None else kept_tokens,
        score=score,
        fate=fate,
        cause=reason and reason.cause,
        reason=reason.text if reason else "",
        turn=turn,
    )
