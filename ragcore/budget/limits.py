"""The budget: a total, and how the zones divide it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ragcore.errors import InvalidInputError

ZONES = ("system", "retrieval", "memory", "history")
DEFAULT_SHARES = {"system": 10, "retrieval": 50, "memory": 15, "history": 25}
# Far beyond any model's window, so it also stands for no limit.
MAX_TOKENS = 10**9


@dataclass(frozen=True)
class Budget:
    """A cap in tokens on the whole rendered request."""

    total: int = 900
    _: KW_ONLY
    # The percentage that each zone is guaranteed when the request is trimmed; they sum to 100.
    shares: Mapping[str, int] = field(default_factory=DEFAULT_SHARES.copy)
    # Hard limits in tokens, for any of the zones.
    caps: Mapping[str, int] = field(default_factory=dict)
    # Retrieved sentences that score lower are dropped even if they would fit.
    relevance_floor: float = 0.15
    # The output limit, on top of `total`. A thinking model spends part of it on thinking.
    answer_reserve: int = 1024

    def __post_init__(self) -> None:
        object.__setattr__(self, "total", require_integer(self.total, "The budget"))
        object.__setattr__(self, "answer_reserve", require_integer(self.answer_reserve, "The answer reserve"))
        object.__setattr__(self, "shares", {z: require_integer(n, f"The {z} share") for z, n in self.shares.items()})
        object.__setattr__(self, "caps", {z: require_integer(n, f"The {z} cap") for z, n in self.caps.items()})
        zones = ", ".join(ZONES)
        if self.total < 1 or self.answer_reserve < 1:
            raise InvalidInputError(
                f"The budget and the answer reserve must each be at least 1 token, "
                f"not {self.total} and {self.answer_reserve}."
            )
        if set(self.shares) != set(ZONES) or sum(self.shares.values()) != 100 or min(self.shares.values()) < 0:
            raise InvalidInputError(
                f"Shares must give each of {zones} a percentage, summing to 100, not {self.shares}."
            )
        if not set(self.caps) <= set(ZONES) or min(self.caps.values(), default=0) < 0:
            raise InvalidInputError(f"Caps must be 0 or more tokens for any of {zones}, not {self.caps}.")
        if not 0 <= self.relevance_floor <= 1:
            raise InvalidInputError(f"The relevance floor must be from 0 to 1, not {self.relevance_floor}.")


def require_integer(value: Any, name: str) -> int:
    """Return `value` as an int. A fraction raises InvalidInputError, since a receipt could not store it."""
    with suppress(TypeError, ValueError, OverflowError):
        if value == int(value):
            return int(value)
    raise InvalidInputError(f"{name} must be a whole number, not {value!r}.")
