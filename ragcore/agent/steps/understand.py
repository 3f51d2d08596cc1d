"""Step 1: decide, once, the route of a message, its search query, and its change to memory.

The classifier runs first. The search runs if the message may be about the documents, and a language model is called
only if the result is still uncertain.
"""

from dataclasses import replace

from ragcore.agent import arithmetic, lookback, memory, overview, router
from ragcore.agent.conversation_state import ConversationState
from ragcore.agent.message_analysis import (
    LOOKBACK_KINDS,
    SMALL_TALK_KINDS,
    MessageAnalysis,
    analyze_message,
    extract_topic_stems,
    redact_secrets,
)
from ragcore.agent.state import RoutedMessage, SearchQuery, TurnContext, TurnState
from ragcore.agent.tools import parse_explicit_call
from ragcore.knowledge.search.retrieval import Retrieval
from ragcore.text.words import extract_stems

_SEARCHED_KINDS = ("question", "remark", "foreign")
_UNSEARCHED_KINDS = (*SMALL_TALK_KINDS, "last_answer", "last_question", "recap", "about_me", "secret", "person")
_MAX_QUERY_TURNS = 4
_MAX_QUERY_FACTS = 5
# Between these values of relatedness, the search cannot decide whether a question is about the documents.
_MIN_RELATEDNESS = 0.05
_CONFIDENT_RELATEDNESS = 0.6
# A clause with this probability of changing memory justifies a call to a language model.
_MIN_MEMORY_PROBABILITY = 0.2
# The documents answer a message that is not a question if a sentence has this confidence and this coverage of it.
_MIN_ANSWER_CONFIDENCE = 0.5
_MIN_ANSWER_COVERAGE = 0.65


def route_message(state: TurnState, context: TurnContext) -> TurnState:
    """Set the routed message, and the conversation state that it was interpreted in."""
    if not context.guarded:
        conversation = context.load_conversation(state.message.text)
        query = _build_query(state.message.text, conversation)
        return replace(state, conversation=conversation, message=replace(state.message, query=query))

    text = redact_secrets(state.message.text)
    analysis = analyze_message(text)
    conversation = context.load_conversation(text)
    message = RoutedMessage(
        text=text,
        route=router.LOOKUP,
        memory_change=conversation.derive_memory_change(analysis, memory_enabled=context.settings.memory),
        has_numbers=any(map(str.isdigit, text)) or bool(arithmetic.parse_calculations(text)),
    )
    if message.memory_change.is_memory_command:
        message = replace(message, route=router.get_local_route("forget"), skips_answer=True)
        return replace(state, conversation=conversation, message=message)

    routed_message = _route_without_search(message, analysis, conversation, context)
    message = routed_message or _route_with_search(message, analysis, conversation, context)
    may_change_memory = context.settings.memory and _has_possible_memory_edit(message, analysis, conversation)
    call_reason = _describe_route_uncertainty(message, context)
    if not call_reason and may_change_memory:
        call_reason = "The message may tell something to remember."
    if context.should_call_helper("router", call_reason, skip_reason=message.route.reason):
        if may_change_memory and not analysis.has_question and not context.toolbox.user_specs:
            message = _extract_facts_with_model(message, analysis, conversation, context)
        else:
            message = _route_with_model(message, analysis, conversation, context, may_change_memory)
    message = replace(message, skips_answer=message.route.intent == "out_of_scope")
    return replace(state, conversation=conversation, message=message)


def _route_without_search(
    message: RoutedMessage, analysis: MessageAnalysis, conversation: ConversationState, context: TurnContext
) -> RoutedMessage | None:
    """Route a message that clearly needs no search. Return None for any other."""
    kind = analysis.kind
    history = conversation.history.turns
    if arithmetic.parse_calculations(message.text) or parse_explicit_call(message.text, context.toolbox.specs):
        return replace(message, route=router.get_local_route("tool"))
    if kind == "outline" and not context.retriever:
        source = overview.resolve_document(context.collection, message.text, history)
        if source:
            return replace(message, route=router.get_local_route("outline"), outline_source=source)
        if not overview.has_document_name(message.text):
            return replace(message, route=router.get_local_route("list_documents"))
    if message.memory_change.amended_text and message.memory_change.stated:
        return replace(message, route=router.get_local_route("fact"))
    if not analysis.is_confident:
        return None
    if kind in ("last_answer", "source") and not history and extract_topic_stems(message.text):
        return None
    # The last question is searched again, because history contains no citations.
    if kind == "source" and (query := _rebuild_last_query(conversation)):
        return replace(message, route=router.get_local_route(kind), query=query)
    # A fact with no known subject, such as "I am pregnant", may be a request for help. A name or a workplace is not.
    is_profile_fact = kind == "fact" and all(fact.subjects for fact in analysis.facts)
    lists_documents = kind == "list_documents" and not context.retriever
    if is_profile_fact or lists_documents or kind in _UNSEARCHED_KINDS:
        return replace(message, route=router.get_local_route(kind))
    return None


def _route_with_search(
    message: RoutedMessage, analysis: MessageAnalysis, conversation: ConversationState, context: TurnContext
) -> RoutedMessage:
    """Route a message by comparing the search results with its kind and with the conversation."""
    change = message.memory_change
    kind = analysis.kind
    if change.amended_text:
        query = _build_query(change.amended_text, conversation, skipped_turn_count=1)
    else:
        query = _build_query(message.text, conversation)
    retrieval = context.search(query)
    message = replace(message, query=query)

    if change.replaced and not change.stated:  # a corrected remark, which may have been a request for help
        if _is_answered_by_documents(change.amended_text, retrieval):
            return message
        return replace(message, route=router.get_local_route("fact"))
    if kind not in (*_SEARCHED_KINDS, *LOOKBACK_KINDS, "correction", "forget", "outline"):
        # If the classifier is not confident, the documents need to cover less of the message.
        min_coverage = _MIN_ANSWER_COVERAGE if analysis.is_confident else _MIN_ANSWER_COVERAGE / 2
        is_answered = _is_answered_by_documents(message.text, retrieval, min_coverage)
        if is_answered or (context.retriever and kind == "list_documents"):
            return replace(message, memory_change=memory.keep_first_person_facts(change))
        return replace(message, route=router.get_local_route(kind))
    if not change.amended_text and lookback.is_about_conversation(analysis, conversation, retrieval):
        return replace(message, route=router.get_local_route(kind if kind in LOOKBACK_KINDS else "conversation"))
    if retrieval.in_scope:
        return message
    if change.stated and not analysis.has_question:
        return replace(message, route=router.get_local_route("fact"))
    if kind == "correction" and not change.amended_text:
        return replace(message, route=router.get_local_route(kind))
    return replace(message, route=replace(router.UNRELATED, kind="question" if analysis.has_question else "remark"))


def _is_answered_by_documents(text: str, retrieval: Retrieval, min_coverage: float = _MIN_ANSWER_COVERAGE) -> bool:
    """Return whether a confident sentence in `retrieval` contains `min_coverage` of the topic stems of `text`."""
    topic_stems = extract_topic_stems(text)
    min_stem_count = max(min_coverage * len(topic_stems), 1)
    return retrieval.in_scope and any(
        len(topic_stems & extract_stems(sentence.text)) >= min_stem_count
        for passage in retrieval.passages
        for sentence in passage.sentences
        if sentence.confidence >= _MIN_ANSWER_CONFIDENCE
    )


def _describe_route_uncertainty(message: RoutedMessage, context: TurnContext) -> str | None:
    """Return why a language model should route `message`, or None if it need not."""
    if not message.query or message.route.intent == "clarification":
        return None
    retrieval = context.search(message.query)
    if retrieval.analysis.follow_up:
        return "A follow-up needs rewriting for the search."
    if retrieval.relatedness < _CONFIDENT_RELATEDNESS and context.toolbox.user_specs:
        return "The message may be for one of your tools."
    if _MIN_RELATEDNESS <= retrieval.relatedness < _CONFIDENT_RELATEDNESS:
        return f"The search is unsure that the documents cover this ({retrieval.relatedness:.0%})."
    return None


def _has_possible_memory_edit(
    message: RoutedMessage, analysis: MessageAnalysis, conversation: ConversationState
) -> bool:
    """Return whether `message` may change memory in a way that the classifier missed."""
    if analysis.kind == "foreign":  # only a model can distinguish a polite forget request from another question
        return bool(conversation.facts) or not all(clause.is_question for clause in analysis.clauses)
    if message.memory_change.amended_text:
        return False
    fact_texts = {fact.text.rstrip(".").lower() for fact in analysis.facts}
    return any(
        clause.get_probability("fact", "correction", "forget") >= _MIN_MEMORY_PROBABILITY
        for clause in analysis.clauses
        if not clause.is_question and not any(text in clause.text.lower() for text in fact_texts)
    )


def _extract_facts_with_model(
    message: RoutedMessage, analysis: MessageAnalysis, conversation: ConversationState, context: TurnContext
) -> RoutedMessage:
    """Ask a language model for the facts in a message that contains no question."""
    change = message.memory_change
    if edits := router.request_memory_edits(message.text, conversation, context):
        change = memory.apply_edits(change, edits, analysis, conversation.facts)
        message = replace(message, memory_change=change)
    if not message.query or message.route.intent == "clarification":
        return message
    retrieval = context.search(message.query)
    if (change.stated or change.pending) and not _is_answered_by_documents(message.text, retrieval):
        return replace(message, route=replace(router.get_local_route("fact"), by="model"))
    # No model has routed the message, so an uncertain search result counts as in scope.
    if retrieval.relatedness >= _MIN_RELATEDNESS:
        return replace(message, route=router.LOOKUP)
    return message


def _route_with_model(
    message: RoutedMessage,
    analysis: MessageAnalysis,
    conversation: ConversationState,
    context: TurnContext,
    include_memory_edits: bool,
) -> RoutedMessage:
    """Ask a language model for the route, and optionally for memory edits. A confident local route is kept."""
    retrieval = context.search(message.query) if message.query else None
    reply = router.request_routing(
        message.text, conversation, retrieval, context, include_memory_edits=include_memory_edits
    )
    if not reply:
        return message
    if isinstance(reply, memory.MemoryEdits):
        change = memory.apply_edits(message.memory_change, reply, analysis, conversation.facts)
        message = replace(message, memory_change=change)

    route = reply.route
    # A small model may misroute a clear question, which could then not be answered from its sources.
    is_in_scope = retrieval and retrieval.relatedness >= _CONFIDENT_RELATEDNESS
    is_clear_question = analysis.kind == "question" and analysis.is_confident and is_in_scope
    if is_clear_question and not context.toolbox.user_specs and reply.intent not in ("policy_lookup", "out_of_scope"):
        return message
    if message.route.intent == "clarification" and (not message.query or route.intent != "policy_lookup"):
        return message
    if route.intent == "out_of_scope" and message.memory_change.stated and not analysis.has_question:
        return replace(message, route=replace(router.get_local_route("fact"), by="model"))
    if reply.intent == "overview" and not context.retriever:
        source = overview.resolve_document(context.collection, reply.query, ())
        route = replace(route, kind="outline" if source else "list_documents")
        return replace(message, route=route, outline_source=source)
    if route.intent != "policy_lookup":
        return replace(message, route=route)

    query = message.query or _build_query(message.text, conversation)
    topic_stems = extract_topic_stems(message.text)
    # A small model may return the previous question as its rewrite.
    keeps_topic = not topic_stems or bool(topic_stems & extract_stems(reply.query))
    if conversation.history.turns and reply.query.strip() and keeps_topic:
        query = replace(query, rewritten=reply.query)
    return replace(message, route=route, query=query)


def _rebuild_last_query(conversation: ConversationState) -> SearchQuery | None:
    """Return the query of the latest turn whose message was of a searched kind."""
    for turn_count, turn in enumerate(reversed(conversation.history.turns), 1):
        if analyze_message(turn.user).kind in _SEARCHED_KINDS:
            return _build_query(turn.user, conversation, skipped_turn_count=turn_count)
    return None


def _build_query(text: str, conversation: ConversationState, *, skipped_turn_count: int = 0) -> SearchQuery:
    """Return a query for `text` in the context of `conversation`, without its `skipped_turn_count` newest turns."""
    turns = conversation.history.turns[: len(conversation.history.turns) - skipped_turn_count]
    facts = sorted(conversation.facts, key=lambda fact: not fact.pinned)[:_MAX_QUERY_FACTS]
    return SearchQuery(text, turns[-_MAX_QUERY_TURNS:], tuple(fact.text for fact in facts))
