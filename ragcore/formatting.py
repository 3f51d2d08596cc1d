"""Counts and tables, as the terminal, the pages and notebooks all show them."""

from collections.abc import Iterable, Sequence
from html import escape


def counted(number: int, noun: str) -> str:
    """Return "1 turn" or "2 turns"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table_html(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a short table."""
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
    lines += ["".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows]
    return '<table class="rc-table">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
