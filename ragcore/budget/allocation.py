"""Stage 2: divide the available tokens among the zones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ragcore.budget.limits import ZONES
from ragcore.budget.receipt import TrimReason

# The order in which the zones shrink.
TRIM_ORDER = ("system", "history", "retrieval", "memory")

_EMERGENCY = TrimReason("emergency", "what must stay left no room, even within the zone's share")
_BUDGET_FULL = TrimReason("share", "the budget was full")


@dataclass(frozen=True, kw_only=True)
class ZoneDemand:
    """What a zone holds if only its cap and the relevance floor apply."""

    tokens: int = 0
    # The part that is trimmed only after everything else: the newest tool results, or the pinned facts.
    protected_tokens: int = 0
    # The part that is never trimmed.
    min_tokens: int = 0
    # The part that does not count against the zone's share: the question, or the tags around the sources.
    overhead_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """The tokens that each zone may use."""

    limits: Mapping[str, int]
    # The tokens that each zone could count on.
    shares: Mapping[str, int]
    # For each zone whose limit is below its demand, the reason.
    reasons: Mapping[str, TrimReason]


def allocate_tokens(
    available_tokens: int, demands: Mapping[str, ZoneDemand], percentages: Mapping[str, int]
) -> Allocation:
    """Shrink the zones, in `TRIM_ORDER`, until they fit in `available_tokens`.

    The zones first shrink to their shares, so a zone lends whatever it does not use. They then shrink to their
    protected parts, and last to their minimums. The result exceeds `available_tokens` only if the minimums do.
    """
    overhead_tokens = sum(demand.overhead_tokens for demand in demands.values())
    shares = compute_shares(available_tokens - overhead_tokens, demands["system"].min_tokens, percentages)
    limits = {zone: demand.tokens for zone, demand in demands.items()}
    reasons: dict[str, TrimReason] = {}

    def shrink_zone(zone: str, floor_tokens: int, reason: TrimReason) -> None:
        reduction = min(sum(limits.values()) - available_tokens, limits[zone] - floor_tokens)
        if reduction > 0:
            limits[zone] -= reduction
            reasons[zone] = _BUDGET_FULL if percentages["history"] == 100 and zone == "history" else reason

    for zone in TRIM_ORDER:
        demand = demands[zone]
        guaranteed_tokens = shares[zone] + demand.overhead_tokens
        floor_tokens = max(guaranteed_tokens, demand.protected_tokens, demand.min_tokens)
        shrink_zone(zone, floor_tokens, _describe_overage(zone, demand.tokens - guaranteed_tokens))
    for zone in TRIM_ORDER:
        shrink_zone(zone, max(demands[zone].protected_tokens, demands[zone].min_tokens), _EMERGENCY)
    for zone in TRIM_ORDER:
        shrink_zone(zone, demands[zone].min_tokens, _EMERGENCY)
    return Allocation(limits=limits, shares=shares, reasons=reasons)


def compute_shares(tokens: int, fixed_system_tokens: int, percentages: Mapping[str, int]) -> dict[str, int]:
    """Give the system zone the larger of its share and its fixed part, and divide the rest in proportion."""
    system_tokens = max(tokens * percentages["system"] / 100, fixed_system_tokens)
    tokens_per_percent = max(0, tokens - system_tokens) / (100 - percentages["system"] or 1)
    shares = {zone: system_tokens if zone == "system" else tokens_per_percent * percentages[zone] for zone in ZONES}
    return {zone: math.floor(round(share, 6)) for zone, share in shares.items()}


def _describe_overage(zone: str, tokens: int) -> TrimReason:
    unit = "token" if tokens == 1 else "tokens"
    return TrimReason("share", f"{zone} was {tokens:,} {unit} over its share")
