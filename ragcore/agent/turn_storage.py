"""Storage of a finished turn, serialized with the deletions that happened while it ran.

The turn is ordered first, so each of those deletions is applied to it in the transaction that stores it.
"""

import sqlite3
from dataclasses import replace

from ragcore.agent.conversation_state import StoredConversation
from ragcore.agent.records import dump_turn
from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.turn import Turn
from ragcore.budget.candidates import Fact, PastTurn
from ragcore.errors import StoreError
from ragcore.store import deletions, forgetting, turn_sources, users
from ragcore.store.deletions import Scope
from ragcore.text.sentences import split_message

_NOT_STORED_NOTICE = "The conversation was deleted while this turn ran, so nothing of the turn was stored."


def store_turn(
    turn: Turn, state: TurnState, store: StoredConversation, context: TurnContext, *, answer: str, history_answer: str
) -> Turn:
    """Store `turn` and its change to memory in one transaction, and scrub the files if that deleted anything.

    Args:
        answer: The answer as the transcript shows it.
        history_answer: The answer as later requests show it.

    Returns:
        The turn for its caller, with a notice if it was not stored or the scrub failed.
    """
    database = context.model_client.database
    change = state.message.memory_change
    with database.transaction() as db:
        sequence = deletions.get_sequence(db)
        scopes = deletions.get_scopes_since(db, context.deletion_sequence)
        if change.everything:
            users.delete_user(db, turn.user)
        if scopes & {deletions.user_scope(turn.user), deletions.conversation_scope(turn.user, store.name)}:
            store.facts.forget(db, change.forgotten)
            turn = replace(turn, conversation=None, remembered=(), notices=(*turn.notices, _NOT_STORED_NOTICE))
        else:
            _insert_turn(db, replace(turn, answer=answer), history_answer, state, store, context, scopes)
        if change.forgotten or turn.conversation is None:  # the trace contains text that the record omits
            deletions.record_deletion(db, deletions.turn_scope(turn.id))
        has_deleted = deletions.get_sequence(db) != sequence
    try:
        if has_deleted:
            database.scrub_pending()
    except StoreError as error:
        return replace(turn, notices=(*turn.notices, str(error)))
    return turn


def _insert_turn(
    db: sqlite3.Connection,
    turn: Turn,
    history_answer: str,
    state: TurnState,
    store: StoredConversation,
    context: TurnContext,
    scopes: set[Scope],
) -> None:
    """Insert the turn's rows, and apply to them the deletions in `scopes`."""
    change = state.message.memory_change
    # A turn from `answer_again` repeats the original's exchanges, which need new ids.
    exchanges = state.candidates.exchanges if state.candidates else ()
    past_turn = PastTurn(
        id=turn.id,
        user=change.format_for_history(turn.question),
        assistant=history_answer,
        exchanges=tuple(replace(exchange, id=f"{turn.id}.{index}") for index, exchange in enumerate(exchanges)),
    )
    superseded_facts, deleted_facts = _find_changed_facts(state, store)
    # Before this turn is stored, since a correction may repeat what it corrects.
    store.conversations.mark_outdated(db, change.outdated)
    store.conversations.append(
        db,
        store.name,
        past_turn,
        dump_turn(turn),
        context.model_client.counter,
        collection=turn.collection,
        where=turn.where,
    )
    # A retriever's documents are in no collection.
    turn_sources.link(db, turn.id, "" if context.retriever else turn.collection, _get_sources(turn))
    change.exclude_facts(deleted_facts).save(db, store.facts, message=turn.question, conversation=store.name)
    store.conversations.save_pending(db, store.name, change.serialize_pending())

    forgetting.mark_outdated(db, turn.user, superseded_facts, turn.id)
    if deletions.statement_scope(turn.user) in scopes:
        statements = [*deleted_facts, *_find_removed_sentences(state, store)]
        forgetting.forget_in_turns(db, turn.user, statements, turn.id)
        deletions.record_deletion(db, deletions.OTHER_ROWS)
    if deletions.ANY_DOCUMENT in scopes:
        _apply_document_deletions(db, turn, state, store, scopes)


def _has_collection_overview(turn: Turn) -> bool:
    """Return whether a turn holds the list of all documents, or the router's outline of them."""
    return turn.route.kind == "list_documents" or any(call.purpose == "router" for call in turn.calls)


def _get_sources(turn: Turn) -> dict[str, bool]:
    """Map each document that has text in the turn to whether it was in the answer's request."""
    if turn.route.kind == "list_documents":
        return {turn_sources.WHOLE_COLLECTION: True}
    passages = turn.candidates.passages if turn.candidates else ()
    sources = {passage.source: passage.source in turn.context_sources for passage in passages}
    return {turn_sources.WHOLE_COLLECTION: False} | sources if _has_collection_overview(turn) else sources


def _find_changed_facts(state: TurnState, store: StoredConversation) -> tuple[list[str], list[str]]:
    """Return the texts of the facts that the turn read and that have since been superseded, and deleted."""
    facts: list[Fact] = [*state.conversation.facts, *(state.candidates.facts if state.candidates else ())]
    if not facts:
        return [], []
    current_texts = {fact.text for fact in store.facts.shortlist([int(fact.id) for fact in facts])}
    changed_texts = {fact.text for fact in facts} - current_texts
    stored_texts = {fact.text for fact in store.facts.versions(list(changed_texts))} if changed_texts else set()
    return sorted(changed_texts & stored_texts), sorted(changed_texts - stored_texts)


def _find_removed_sentences(state: TurnState, store: StoredConversation) -> list[str]:
    """Return the sentences of the conversation that the turn read and that have since been blanked out."""
    texts = [text for turn in state.conversation.history.turns for text in (turn.user, turn.assistant)]
    texts += [message.text for message in state.candidates.recollections] if state.candidates else []
    # The last turn is the one that is being stored.
    earlier_turns = store.conversations.dialogue(store.name)[:-1]
    stored_texts = (text for _, question, answer in earlier_turns for text in (question, answer))
    stored_sentences = {sentence for text in (*stored_texts, turn_sources.WITHHELD) for sentence in split_message(text)}
    return sorted({sentence for text in texts for sentence in split_message(text)} - stored_sentences)


def _apply_document_deletions(
    db: sqlite3.Connection, turn: Turn, state: TurnState, store: StoredConversation, scopes: set[Scope]
) -> None:
    sources = deletions.select_deleted_sources(scopes, turn.collection, _get_sources(turn))
    if sources or (_has_collection_overview(turn) and deletions.collection_scope(turn.collection) in scopes):
        turn_sources.forget_in_turn(db, turn.id, sources, turn_sources.CurrentDocuments(db))
        deletions.record_deletion(db, deletions.OTHER_ROWS)
    # This turn may repeat an earlier answer that has been withheld since it was read.
    read_answers = {past_turn.id: past_turn.assistant for past_turn in state.conversation.history.turns}
    for turn_id, _, answer in store.conversations.dialogue(store.name):
        if answer == turn_sources.WITHHELD != read_answers.get(turn_id, answer):
            turn_sources.withhold_answer(db, turn_id)
