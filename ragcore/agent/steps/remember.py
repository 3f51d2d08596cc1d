"""Step 6: report memory changes to the user, build the turn's record, and store both in one transaction."""

import time
from dataclasses import replace

from ragcore import tracing
from ragcore.agent import prompts, summary
from ragcore.agent.citations import extract_citations, keep_citations
from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.turn import Turn
from ragcore.agent.turn_storage import store_turn
from ragcore.budget.receipt import create_empty_receipt

_REFUSALS_BY_KIND = {"person": prompts.NO_PERSON, "remark": prompts.NOT_COVERED}
_ACKNOWLEDGEMENT = "Noted."


def finalize_turn(state: TurnState, context: TurnContext) -> TurnState:
    """Set the finished turn, and store it unless it is a rehearsal."""
    store = state.conversation.store
    change = state.message.memory_change
    if store and change.forgotten:
        # The earlier versions of a forgotten fact are deleted with it, so the reply lists them too.
        versions = [fact.text for fact in store.facts.versions(change.forgotten)]
        change = replace(change, forgotten=tuple(dict.fromkeys([*change.forgotten, *versions])))
    else:
        # The store still contains what a turn forgets, so only other turns update the summary.
        _update_summary(state, context)

    turn = _build_turn(state, context)
    body = _append_and_stream(turn.answer, _format_refusal(turn, context), context)
    # The answer to a question does not acknowledge facts. The dashboard and `turn.remembered` show them.
    acknowledge_facts = turn.route.kind == "fact" or turn.declined or not change.has_question
    memory_note = change.describe(acknowledge_facts=acknowledge_facts)
    if store and (change.everything or change.forgotten):
        memory_note = f"{memory_note} {tracing.describe_remaining_traces(context.settings)}".strip()
    if not (body or memory_note):  # a fact that was stated with memory off, which only the history keeps
        body = _append_and_stream("", _ACKNOWLEDGEMENT, context)
    turn = replace(turn, answer=_append_and_stream(body, memory_note, context), remembered=change.added)
    if store:
        history_answer = keep_citations(body, sources=turn.cited_passages) or _ACKNOWLEDGEMENT
        # A stored answer that quoted the forgotten text would be a copy of it.
        stored_note = change.describe(acknowledge_facts=acknowledge_facts, quote_forgotten=False)
        stored_answer = "\n\n".join(filter(None, [body, stored_note]))
        turn = store_turn(turn, state, store, context, answer=stored_answer, history_answer=history_answer)
    return replace(state, turn=turn)


def _update_summary(state: TurnState, context: TurnContext) -> None:
    conversation = state.conversation
    store = conversation.store
    is_enabled = context.settings.summary and context.has_helper
    if is_enabled and store and state.plan and not conversation.has_withheld_answers:
        dropped_turn_count = len(conversation.history) - len(state.plan.kept.history)
        summary.update_summary(context.model_client, store.conversations, store.name, before=dropped_turn_count)


def _format_refusal(turn: Turn, context: TurnContext) -> str:
    """Return the refusal for an out-of-scope message, and the collection's contact if `turn` was declined."""
    paragraphs = []
    if turn.intent == "out_of_scope":
        paragraphs.append(_REFUSALS_BY_KIND.get(turn.route.kind, prompts.OUT_OF_SCOPE))
    if turn.declined and turn.intent != "clarification":
        contact = context.collection.profile().contact.strip()
        if contact:
            paragraphs.append(f"For more help: {contact}")
    return "\n\n".join(paragraphs)


def _append_and_stream(answer: str, paragraph: str, context: TurnContext) -> str:
    """Return `answer` with `paragraph` appended, and send the appended text to the listener."""
    if not paragraph:
        return answer
    suffix = f"\n\n{paragraph}" if answer else paragraph
    context.model_client.listener(suffix)
    return answer + suffix


def _build_turn(state: TurnState, context: TurnContext) -> Turn:
    """Build the turn from the model's reply, without citations of sources that were not in the request."""
    client = context.model_client
    plan = state.plan
    reply = state.reply
    message = state.message
    sent_passages = plan.kept.passages if plan else ()
    answer = keep_citations(reply.text, {passage.number for passage in sent_passages}, sent_passages).strip()
    if answer != reply.text.strip():
        client.add_notices("A citation of a source that was not in the request was removed.")
    candidates = state.candidates
    if candidates and state.conversation.store:
        candidates = replace(candidates, history=(), earlier_turns=0, earlier_tokens=0)
    *finished_stages, current_stage = context.stages
    return Turn(
        id=context.turn_id,
        conversation=context.caller.conversation,
        position=0 if message.memory_change.everything else len(state.conversation.history),
        user=context.caller.user,
        collection=context.collection.name,
        where=context.caller.where,
        provider=client.provider,
        model=reply.model or client.model.name,
        started=context.started,
        seconds=time.time() - context.started,
        question=message.text,
        route=message.route,
        answer=answer,
        also_relevant=reply.also_relevant,
        declined=reply.declined or message.route.intent == "out_of_scope",
        weak_evidence=reply.weak_evidence,
        interrupted=state.interruption is not None,
        persona=context.settings.persona,
        citations=extract_citations(f"{answer}\n{reply.also_relevant}", sent_passages),
        budget=client.budget,
        margin=client.answer_margin,
        receipt=plan.receipt if plan else create_empty_receipt(client.budget.total, client.counter.name),
        context=plan.context if plan else "",
        context_sources=plan.context_sources if plan else (),
        candidates=candidates,
        analysis=state.query_analysis or (context.search(message.query).analysis if message.query else None),
        stages=(*finished_stages, replace(current_stage, seconds=time.time() - current_stage.started)),
        searches=tuple(context.searches),
        calls=tuple(client.calls),
        decisions=tuple(context.decisions.values()),
        tool_runs=state.tool_runs,
        verdict=state.verdict,
        draft=state.draft,
        notices=tuple(client.notices),
    )
