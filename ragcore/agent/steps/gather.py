"""Step 2: gather the candidates for the request: passages, history, recalled messages, facts and examples."""

from dataclasses import replace
from itertools import accumulate

from ragcore.agent import overview, prompts
from ragcore.agent.examples import select_examples
from ragcore.agent.message_analysis import LOOKBACK_KINDS
from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.turn import Decision
from ragcore.budget.candidates import Candidates, Fact, Passage, RecalledMessage
from ragcore.knowledge.search import whole_chunks
from ragcore.messages import ToolSpec

# The unguarded baseline sends as much as LangChain does by default: four chunks of 1,000 characters.
_BASELINE_CHARS = 4000
# For a question about earlier messages, more facts than this would displace those messages.
_MAX_FACTS_WITH_RECALL = 3


def gather_candidates(state: TurnState, context: TurnContext) -> TurnState:
    """Set the candidates and the analysis of the search query."""
    message = state.message
    history = state.conversation.history
    settings = context.settings
    query_analysis = context.search(message.query).analysis if message.query else None
    passages = _gather_passages(state, context)
    if not context.guarded:
        return replace(state, query_analysis=query_analysis, candidates=_build_baseline_candidates(state, passages))

    is_grounded = message.route.intent == "policy_lookup" or bool(passages)
    profile = context.collection.profile()
    tools = _select_tools(state, context)
    candidates = Candidates(
        rules=prompts.build_answer_rules(
            grounded=is_grounded,
            collection_rules=profile.rules,
            persona=is_grounded and settings.persona,
            # Together with sources, this rule makes small models do unrequested arithmetic.
            tools=bool(tools) and not is_grounded,
        ),
        question=message.text,
        tools=tools,
        examples=select_examples(message.text, profile.examples, settings, context.model_client.counter),
        passages=whole_chunks(passages) if settings.packing == "chunks" else passages,
        facts=_select_facts(state),
        history=history.turns,
        earlier_turns=history.earlier_turns,
        earlier_tokens=history.earlier_tokens,
        recall=settings.recall,
        recollections=_recall_messages(state),
        summary=history.summary if settings.summary else "",
        stable=settings.stable_prefix,
    )
    return replace(state, query_analysis=query_analysis, candidates=message.memory_change.apply_to(candidates))


def _gather_passages(state: TurnState, context: TurnContext) -> tuple[Passage, ...]:
    message = state.message
    if message.outline_source:
        return overview.build_outline(context.collection, message.outline_source)
    if message.route.kind == "list_documents":
        return overview.build_document_list(context.collection)
    needs_sources = message.route.intent == "policy_lookup" or message.route.kind == "source"
    return context.search(message.query).passages if message.query and needs_sources else ()


def _select_facts(state: TurnState) -> tuple[Fact, ...]:
    facts = state.conversation.facts
    if state.message.route.kind != "conversation":
        return facts
    return tuple(fact for rank, fact in enumerate(facts) if fact.pinned or rank < _MAX_FACTS_WITH_RECALL)


def _recall_messages(state: TurnState) -> tuple[RecalledMessage, ...]:
    recall_index = state.conversation.recall_index
    kind = state.message.route.kind
    if kind in LOOKBACK_KINDS:
        return recall_index.find_lookback_messages(state.message.text)
    if kind == "conversation":
        return recall_index.find_related(state.message.text)
    if kind == "question":
        return recall_index.find_relevant_statements(state.message.text)
    return ()


def _select_tools(state: TurnState, context: TurnContext) -> tuple[ToolSpec, ...]:
    """Return the tools for the request, and record the decision."""
    tools, reason = _choose_tools(state, context)
    context.decisions["tools"] = Decision(purpose="tools", made=bool(tools), reason=reason)
    return tools


def _choose_tools(state: TurnState, context: TurnContext) -> tuple[tuple[ToolSpec, ...], str]:
    """Return the user's tools, plus the calculator if it may be needed, and the reason."""
    toolbox = context.toolbox
    if not toolbox.specs:
        return (), "Tools are switched off."
    if not context.model_client.model.capabilities.supports_tools:
        return (), "This model does not take tools."
    if context.settings.helper_calls == "always":
        return toolbox.specs, "Helper calls are set to always."
    if context.settings.stable_prefix:
        return toolbox.specs, "A stable prefix needs the same schemas on every turn."
    if state.message.has_numbers:
        return toolbox.specs, "The message has a number, so the calculator may be needed."
    if any(turn.exchanges for turn in state.conversation.history.turns[-1:]):
        return toolbox.specs, "The last turn used a tool."
    if toolbox.user_specs:
        return toolbox.user_specs, "Your own tools are always offered."
    return (), "There is nothing to calculate."


def _build_baseline_candidates(state: TurnState, passages: tuple[Passage, ...]) -> Candidates:
    """Return what a pipeline with no budget would send: the best few chunks and the whole history."""
    chunks = whole_chunks(passages)
    cumulative_chars = accumulate(len(chunk.sentences[0].text) for chunk in chunks)
    chunk_count = sum(chars <= _BASELINE_CHARS for chars in cumulative_chars)
    return Candidates(
        rules=prompts.UNGUARDED,
        question=state.message.text,
        passages=chunks[: max(chunk_count, 1)],
        history=state.conversation.history.turns,
    )
