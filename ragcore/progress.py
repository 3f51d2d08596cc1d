"""How slow work reports its progress."""

from collections.abc import Callable

# Called with the steps done, the steps in all, and a few words on the work in hand.
Progress = Callable[[int, int, str], object]


def ignore_progress(done: int, total: int, label: str) -> None:
    """Report nothing."""
