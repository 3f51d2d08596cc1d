"""A turn as the terminal shows it."""

from textwrap import indent
from typing import Self

import typer

from ragcore.agent.citations import keep_citations
from ragcore.agent.turn import Event, Restart, ToolRun, Turn
from ragcore.budget.receipt import Receipt
from ragcore.cli.common import aside, note, say
from ragcore.models.chat import Wait


class Transcript:
    """A listener that prints the answer as it arrives."""

    def __init__(self) -> None:
        self._shown = ""
        self._line_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._end_line()

    def __call__(self, event: Event) -> None:
        """Print one event."""
        if isinstance(event, str):
            self._shown += event
            self._line_open = True
            say(event, end="")
            return
        self._end_line()
        announce_wait(event)
        if isinstance(event, ToolRun):
            aside(f"Tool: {event.call.name} {event.call.arguments} -> {event.result}")
        elif isinstance(event, Restart):
            self._shown = ""
            aside(f"({event.reason})")

    def conclude(self, turn: Turn, *, trims: bool = False) -> None:
        """Print the sources, what was remembered and what the request cost."""
        # A revision can fail after it has begun, which leaves the draft as the answer.
        if keep_citations(self._shown).strip() != keep_citations(turn.answer).strip():
            say(turn.answer)
        if turn.weak_evidence:
            typer.secho("[?] Doubtful: the documents may not answer this.", fg="yellow", bold=True)
        if turn.also_relevant:
            aside("\nAlso relevant:\n" + indent(turn.also_relevant, "  "))
        if turn.citations:
            say()
        for passage in turn.cited_passages:
            place = [passage.source, " > ".join(passage.headings[1:]), f"page {passage.page}" if passage.page else ""]
            say(f"[{passage.number}] {', '.join(filter(None, dict.fromkeys([*place, passage.url])))}")
        for trim in turn.receipt.trims if trims else ():
            if trim.cause != "floor":
                aside(f"Trim: {trim.text} ({trim.tokens_before:,} -> {trim.tokens_after:,} tokens)")
        for fact in turn.remembered:
            aside(f"Remembered: {fact}")
        aside(_spending(turn.receipt))
        if len(turn.calls) > 1:
            aside(f"Whole turn: {turn.tokens:,} tokens in {len(turn.calls)} calls.")
        for notice in turn.notices:
            note(f"Note: {notice}")

    def _end_line(self) -> None:
        if self._line_open:
            say()
        self._line_open = False


def announce_wait(event: Event) -> None:
    """Say on stderr why nothing is happening, if the event is a wait."""
    if isinstance(event, Wait):
        note(f"Waiting {event.seconds:.0f} s: {event.reason}")


def _spending(receipt: Receipt) -> str:
    if not receipt.total:
        return "Budget: nothing was sent for an answer."
    zones = ", ".join(f"{zone} {tokens:,}" for zone, tokens in receipt.zones.items() if tokens)
    margin = f", plus a margin of {receipt.margin:,}" if receipt.margin else ""
    return f"Budget: {receipt.total:,} of {receipt.budget:,} tokens ({zones}){margin}."
