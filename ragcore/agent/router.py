"""The routes that a message can take, and the router call to a language model."""

from dataclasses import replace
from itertools import accumulate
from typing import Literal

from pydantic import BaseModel

from ragcore.agent import memory, prompts
from ragcore.agent.conversation_state import ConversationState
from ragcore.agent.state import TurnContext
from ragcore.agent.turn import Intent, Route
from ragcore.budget.candidates import Candidates, Passage, Sentence
from ragcore.knowledge.search.retrieval import Retrieval
from ragcore.text.words import extract_terms

_OUTLINE_TOKENS = 200
_MAX_OUTLINE_LINE_TOKENS = 40
_HISTORY_TURNS = 2
# From this relatedness up, the headings of the best passages are a sufficient outline.
_CONFIDENT_RELATEDNESS = 0.6
_INTENTS_BY_KIND: dict[str, Intent] = {
    "list_documents": "policy_lookup",
    "outline": "policy_lookup",
    "person": "out_of_scope",
}
# Each completes the sentence "The message …".
_REASONS_BY_KIND = {
    "tool": "is arithmetic or a tool call",
    "fact": "tells something about the user",
    "correction": "corrects something",
    "secret": "holds a secret",
    "forget": "asks for a change to memory",
    "last_answer": "is about the last answer",
    "source": "asks where the last answer came from",
    "list_documents": "asks which documents there are",
    "outline": "asks what a document says",
    "person": "asks for a person",
    **dict.fromkeys(
        ("conversation", "look_back", "own_answer", "about_me", "last_question", "recap"), "is about the conversation"
    ),
}

UNROUTED = Route(intent="policy_lookup", by="nobody")
LOOKUP = Route(intent="policy_lookup", by="local", reason="The documents cover this subject.")
UNRELATED = Route(intent="out_of_scope", by="local", reason="Nothing in the documents is related.")


def get_local_route(kind: str) -> Route:
    """Return the route for a `kind` of message that is not a search question."""
    reason = f"The message {_REASONS_BY_KIND.get(kind, 'is small talk')}."
    return Route(intent=_INTENTS_BY_KIND.get(kind, "clarification"), by="local", reason=reason, kind=kind)


class RouterReply(BaseModel):
    """The router's reply."""

    intent: Literal["policy_lookup", "clarification", "out_of_scope", "overview", "person"]
    query: str

    @property
    def route(self) -> Route:
        """The reply as the turn records it."""
        if self.intent == "person":
            return replace(get_local_route("person"), by="model")
        if self.intent == "clarification":
            return Route(intent=self.intent, by="model", kind="conversation")
        return Route(intent="policy_lookup" if self.intent == "overview" else self.intent, by="model")


class RouterReplyWithEdits(memory.MemoryEdits, RouterReply):
    """The router's reply, with the changes to memory that it proposes."""


def request_routing(
    message: str,
    conversation: ConversationState,
    retrieval: Retrieval | None,
    context: TurnContext,
    *,
    include_memory_edits: bool,
) -> RouterReply | None:
    """Ask a model to route `message` and rewrite it as a standalone query. Return None if the call fails."""
    rules = [prompts.ROUTER]
    if context.toolbox.user_specs:
        rules.append(prompts.ROUTER_TOOLS.format(", ".join(spec.name for spec in context.toolbox.user_specs)))
    if include_memory_edits:
        rules.append(prompts.MEMORY)
    candidates = Candidates(
        rules=" ".join(rules),
        question=message,
        passages=(_build_collection_outline(message, retrieval, context),),
        facts=conversation.facts,
        history=tuple(replace(turn, exchanges=()) for turn in conversation.history.turns[-_HISTORY_TURNS:]),
    )
    return context.model_client.request_json(
        "router", candidates, RouterReplyWithEdits if include_memory_edits else RouterReply
    )


def request_memory_edits(
    message: str, conversation: ConversationState, context: TurnContext
) -> memory.MemoryEdits | None:
    """Ask a model only for memory edits. A small model finds no facts if it also has to route."""
    candidates = Candidates(
        rules=f"{prompts.MEMORY_ALONE} {prompts.MEMORY}", question=message, facts=conversation.facts
    )
    return context.model_client.request_json("router", candidates, memory.MemoryEdits)


def _build_collection_outline(message: str, retrieval: Retrieval | None, context: TurnContext) -> Passage:
    """Describe the documents in a few lines, so that the model knows their scope."""
    collection = context.collection
    counter = context.model_client.counter
    if context.retriever:
        lines = [
            f"{passage.label} {passage.sentences[0].text}" for passage in (retrieval.passages if retrieval else ())
        ]
    elif retrieval and retrieval.relatedness >= _CONFIDENT_RELATEDNESS and context.settings.helper_calls != "always":
        lines = [" > ".join(passage.headings) for passage in retrieval.passages[:2]]
    else:
        # A large collection's outline is truncated, so the headings that match the message come first.
        chunk_ids = [chunk_id for chunk_id, _ in collection.matching(extract_terms(message)[:30], 3)]
        matching_headings = [" > ".join(chunk.headings) for chunk in collection.chunks(chunk_ids)]
        lines = [collection.profile().description, *matching_headings, *collection.summary()]
    lines = [counter.truncate(line, _MAX_OUTLINE_LINE_TOKENS) for line in dict.fromkeys(lines) if line][
        :_OUTLINE_TOKENS
    ]
    cumulative_tokens = accumulate(counter.count(line) + 1 for line in lines)
    sentences = tuple(
        Sentence(text=line, score=1 - tokens / _OUTLINE_TOKENS, own_line=True)
        for line, tokens in zip(lines, cumulative_tokens, strict=True)
        if tokens <= _OUTLINE_TOKENS
    )
    return Passage(id="outline", number=1, source="", label="Outline", score=1, sentences=sentences)
