"""The requests at which the prompt cache broke, and what changed there."""

from dataclasses import dataclass, replace
from itertools import pairwise

from ragcore.traffic.bill import Bill, Charge
from ragcore.traffic.counting import Counted
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.risk import text_of

# Providers keep an entry for about this long, unless they are asked to keep it longer.
_CACHE_SECONDS = 300
# Providers cache in blocks, so the end of a request is often missed. Only a loss of this share is a break.
_LOST_UNCHANGED, _LOST_CHANGED = 0.5, 0.1
_SHOWN_CHARS, _CONTEXT_CHARS = 50, 15


@dataclass(frozen=True, kw_only=True)
class Break:
    """A request that paid again for tokens that the one before it had sent."""

    counted: Counted
    tokens: int
    cost: float
    cause: str
    # The old and the new text, where a text changed.
    change: str = ""


def breaks(bill: Bill) -> list[Break]:
    """Return the breaks, the costliest first. A log whose cache never served anything has only those that it caused."""
    found = []
    for before, after in pairwise(bill.charges):
        old, new = before.counted, after.counted
        expected = min(before.usage.input_tokens, after.usage.input_tokens)
        if (
            old.history.run is not new.history.run
            or expected < after.prices.min_cacheable_tokens
            or not new.request.end
        ):
            continue
        cause, change = _cause(old, new)
        lost = expected - (
            after.usage.cache_read_tokens if bill.usage.cache_read_tokens else round(new.repeated * new.scale)
        )
        if lost > expected * (_LOST_UNCHANGED if old.history is new.history else _LOST_CHANGED):
            found.append(Break(counted=new, tokens=lost, cost=_extra_cost(after, lost), cause=cause, change=change))
    return sorted(found, key=lambda one: -one.cost)


def _extra_cost(charge: Charge, lost: int) -> float:
    usage, prices = replace(charge.usage, output_tokens=0), charge.prices
    cached = min(usage.input_tokens, usage.cache_read_tokens + lost)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    unbroken = replace(
        usage,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written),
    )
    return (
        charge.input_cost * (1 - prices.compute_cost(unbroken) / prices.compute_cost(usage))
        if prices.compute_cost(usage)
        else 0
    )


def _cause(old: Counted, new: Counted) -> tuple[str, str]:
    before, after = old.history.conversation.request, new.history.conversation.request
    if old.request.model != new.request.model:
        return "The model changed", f"{old.request.model} → {new.request.model}"
    if old.history is new.history:
        pause = new.request.time - old.request.time if new.request.time and old.request.time else 0
        if pause > _CACHE_SECONDS:
            return "The cache expired", f"after a pause of {pause / 60:,.0f} minutes"
        return ("The proxy trimmed it", "") if new.was_trimmed else ("The cache missed", "the log shows no change")
    if before.schemas != after.schemas:
        return "The tools changed", _change(*(" ".join(one.readable for one in p.schemas) for p in (before, after)))
    earlier, later = (
        [*filter(None, [p.instructions]), *p.messages[: one.request.end]] for p, one in ((before, old), (after, new))
    )
    at = next((at for at, (a, b) in enumerate(zip(earlier, later, strict=False)) if a != b), None)
    if at is None:
        return "The history was rewound", ""
    if later[at] in earlier[at + 1 :]:
        return "Old messages were removed", f"from message {at + 1}"
    cause = "The instructions changed" if later[at].role == "system" else "An earlier message changed"
    return cause, _change(text_of([earlier[at]]), text_of([later[at]]))


def _change(old: str, new: str) -> str:
    same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    start = max(0, same - _CONTEXT_CHARS)
    return " → ".join(f"“{'…' * bool(start)}{opening(text[start:], _SHOWN_CHARS)}”" for text in (old, new))
