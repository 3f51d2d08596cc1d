"""The model of the `local` provider. It quotes the budgeted request, so trimming changes its answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ragcore.agent import overview
from ragcore.agent.local import chat, layout
from ragcore.agent.local.quotes import select_quotes
from ragcore.agent.local.tool_calls import use_tools
from ragcore.agent.turn import Turn
from ragcore.budget.candidates import Candidates
from ragcore.budget.request import Request
from ragcore.errors import ModelError
from ragcore.formats.base import Response
from ragcore.models import providers
from ragcore.models.chat import ModelCapabilities

_NOT_FOUND = "The documents do not answer this, as far as I can find within the budget."
_PREFACES_BY_STRENGTH = {
    "weak": "Closest passage found, which may not answer:\n",
    "close": "Closest passages found, which match about equally:\n",
    "partial": "I cannot count, add up or rank the rows of a table. These are some of those that match:\n",
}


@dataclass(kw_only=True)
class LocalModel:
    """An extractive answerer behind the ChatModel interface."""

    name: str = "extractive"
    capabilities: ModelCapabilities = providers.get_provider_capabilities("local")  # noqa: RUF009 (it is frozen)
    persona: bool = False
    # If False, it never declines, and quotes the closest passage.
    guarded: bool = True
    # The kind of the message that it answers.
    message_kind: str = "question"
    # The number of completed rounds of tool calls, some of which may have been trimmed from the request.
    completed_tool_rounds: int = 0

    @classmethod
    def from_turn(cls, turn: Turn) -> LocalModel:
        """Return the model in the state in which it answered `turn`."""
        round_count = len(turn.candidates.exchanges) if turn.candidates else 0
        return cls(persona=turn.persona, message_kind=turn.route.kind, completed_tool_rounds=round_count)

    def stream(self, request: Request) -> Iterator[str | Response]:
        """Yield the answer word by word, and then the complete reply."""
        if request.kept is None:
            raise ModelError("The local provider answers only requests that the enforcer planned.")
        reply = replace(self.generate_reply(request.kept), model=self.name)
        yield from re.findall(r"\s*\S+", reply.text.rstrip())
        yield reply

    def generate_reply(self, request: Candidates) -> Response:
        """Answer using only the contents of `request`."""
        if overview_text := overview.format_overview(request.passages):
            return Response(text=overview_text)
        if request.passages:
            return self._quote_passages(request)
        if self.message_kind == "tool" and (tool_reply := use_tools(request, self.completed_tool_rounds)):
            return tool_reply
        if self.message_kind in ("question", "tool", "outline", "list_documents"):
            return Response(text=_NOT_FOUND, declined=True)
        return chat.compose_reply(request, self.message_kind)

    def _quote_passages(self, request: Candidates) -> Response:
        quotes = select_quotes(request.question, request.passages)
        if not quotes.passages or (self.guarded and quotes.strength == "none"):
            return Response(text=_NOT_FOUND, declined=True)
        is_weak = self.guarded and quotes.strength in _PREFACES_BY_STRENGTH
        preface = _PREFACES_BY_STRENGTH[quotes.strength] if is_weak else ""
        if self.persona:
            return Response(
                text=layout.format_sections(quotes.passages, request.passages, preface), weak_evidence=is_weak
            )
        return Response(
            text=preface + layout.format_quotes(quotes.passages),
            weak_evidence=is_weak,
            also_relevant=layout.format_quotes(quotes.runners_up),
        )
