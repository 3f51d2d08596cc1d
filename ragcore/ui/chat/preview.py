"""The turn under inspection, and what it would have been at the sliders' budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.agent.local.model import LocalModel
from ragcore.agent.turn import Turn
from ragcore.budget.enforcer import Plan
from ragcore.budget.receipt import Item, Receipt
from ragcore.errors import RagcoreError
from ragcore.formats.base import Response
from ragcore.formatting import counted
from ragcore.ui import session
from ragcore.ui.chat import asking
from ragcore.ui.inspector import get_item_noun
from ragcore.ui.text import in_page_words


@dataclass(frozen=True)
class Inspection:
    """A turn as it was sent, or with a plan that was not sent, or with the reason why there can be none."""

    position: int
    turn: Turn
    plan: Plan | None = None
    refusal: str = ""

    @property
    def previewing(self) -> bool:
        """Whether this shows the sliders' budget rather than the turn's own."""
        return bool(self.plan or self.refusal)

    @property
    def receipt(self) -> Receipt | None:
        """The receipt to draw, if any request fits."""
        return self.plan.receipt if self.plan else None if self.refusal else self.turn.receipt

    @cached_property
    def reply(self) -> Response | None:
        """What the keyless answerer would quote from the plan."""
        reply = (
            LocalModel.from_turn(self.turn).generate_reply(self.plan.kept) if self.plan and self.turn.quoted else None
        )
        return reply if reply and reply.text else None


def inspect(assistant: Assistant, turns: dict[int, Turn]) -> Inspection:
    """Take the selected turn, or the newest, and plan it again if a slider has moved since it was picked."""
    position = st.session_state.selected if st.session_state.selected in turns else max(turns)
    turn, budget = turns[position], assistant.settings.budget
    if not st.session_state.previewing or turn.candidates is None:
        return Inspection(position, turn)
    try:
        plan = assistant.replan(turn, budget)
    except RagcoreError as error:
        return Inspection(position, turn, refusal=in_page_words(str(error)))
    unchanged = budget == turn.budget and plan.receipt.total == turn.receipt.total
    return Inspection(position, turn, plan=None if unchanged else plan)


def banner(view: Inspection, *, busy: bool) -> None:
    """Mark the inspector as a preview, and say what would enter or leave."""
    turn = view.turn
    words, buttons = st.columns([13, 7], vertical_alignment="center", gap="xsmall")
    tag = f'<span class="rc-tag">Preview at {st.session_state.total:,}</span>, not sent. '
    body = _changes(turn.receipt, view.plan.receipt, tag) if view.plan else tag + escape(view.refusal)
    words.html(f'<div class="rc-preview">{body}</div>')
    with buttons.container(gap="xxsmall"):
        st.button(
            "Answer again at this budget",
            type="primary",
            width="stretch",
            disabled=not view.plan or busy,
            on_click=asking.ask_again,
            args=(turn,),
        )
        st.button(
            f"Show as sent at {turn.receipt.budget:,}",
            type="tertiary",
            width="stretch",
            on_click=session.select,
            args=(view.position,),
        )


def _changes(sent: Receipt, planned: Receipt, tag: str) -> str:
    leaving, entering = _lost(sent, planned), _lost(planned, sent)
    if not leaving and not entering:
        return tag + _why_unchanged(planned)
    sides = [(verb, items) for verb, items in (("leave", leaving), ("enter", entering)) if items]
    summary = " ".join(f"Would {verb}: {_tally(items)}." for verb, items in sides)
    lines = "".join(
        f'<div class="rc-clip rc-muted">{"−" if verb == "leave" else "+"} {escape(item.label)}</div>'
        for verb, items in sides
        for item in items
    )
    return f"<details><summary>{tag}{summary}</summary>{lines}</details>"


def _lost(before: Receipt, after: Receipt) -> list[Item]:
    kept = {item.id: item.kept_tokens for item in after.items}
    return [item for item in before.items if item.kind != "framing" and item.kept_tokens > kept.get(item.id, 0)]


def _tally(items: Sequence[Item]) -> str:
    return ", ".join(counted(n, get_item_noun(kind)) for kind, n in Counter(item.kind for item in items).items())


def _why_unchanged(planned: Receipt) -> str:
    if planned.budget >= planned.trimmed_below:
        return (
            f"Nothing changes: this turn needs {planned.trimmed_below:,} tokens, so only a budget below that trims it."
        )
    return "Nothing changes: things come and go whole, and this move is too small to swap one. Move further."
