"""The state before a turn: the history, the user's facts, and any memory change that awaits confirmation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from ragcore.agent import memory
from ragcore.agent.memory import MemoryChange
from ragcore.agent.message_analysis import MessageAnalysis, analyze_message
from ragcore.agent.recall_index import RecallIndex
from ragcore.budget.candidates import Candidates, Fact, PastTurn, RecalledMessage
from ragcore.budget.limits import MAX_TOKENS
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import Where
from ragcore.models.local.bert import Vectors
from ragcore.models.local.similarity import embed_text, embed_texts, pack_vectors, unpack_vectors
from ragcore.recall import split_excerpts
from ragcore.settings import Settings
from ragcore.store.conversations import Conversations, History
from ragcore.store.facts import Facts
from ragcore.store.forgetting import FORGOTTEN, OUTDATED
from ragcore.store.secrets import holds_secret
from ragcore.store.turn_sources import WHOLE_COLLECTION, WITHHELD

# History is loaded up to this multiple of the budget, because older turns could never fit.
_HISTORY_BUDGET_MULTIPLE = 2
# At least this much is loaded, so that what the digest covers does not depend on a small budget.
_MIN_HISTORY_TOKENS = 4000
# The number of facts that are candidates for a request, in addition to the pinned ones.
_MAX_CANDIDATE_FACTS = 24
_RECENCY_WEIGHT = 0.2


@dataclass(frozen=True, kw_only=True)
class ConversationState:
    """The current state, without anything that has been corrected, forgotten, deleted or filtered out."""

    history: History = field(default_factory=History)
    # Most relevant to the new message first.
    facts: tuple[Fact, ...] = ()
    recall_index: RecallIndex = field(default_factory=RecallIndex)
    pending_change: MemoryChange | None = None
    has_withheld_answers: bool = False
    # None if the turn is not to be stored.
    store: StoredConversation | None = None

    def derive_memory_change(self, message: MessageAnalysis, *, memory_enabled: bool) -> MemoryChange:
        """Return the change that `message` makes to this state."""
        user_messages = self.recall_index.user_messages or [turn.user for turn in self.history.turns]
        return memory.derive_change(
            message, self.facts, user_messages, self.pending_change, memory_enabled=memory_enabled
        )


@dataclass(frozen=True, kw_only=True)
class StoredConversation:
    """A stored conversation, as it is visible to a caller with the filter `where`."""

    conversations: Conversations
    facts: Facts
    name: str
    where: Where | None
    # None with a custom retriever, because it is unknown whether its documents still exist.
    collection: Collection | None

    def load_state(self, message: str, settings: Settings) -> ConversationState:
        """Load the state for a new `message`."""
        withheld_ids, sourced_ids = self._classify_answers()
        pending_json = self.conversations.pending(self.name)
        history = self._load_history(settings.budget.total, withheld_ids, is_stable=settings.stable_prefix)
        facts = _load_candidate_facts(message, self.facts) if settings.memory else ()
        recall_index = RecallIndex()
        if settings.recall:
            recall_index = RecallIndex.from_store(self.conversations, self.name, withheld_ids, sourced_ids)
        return ConversationState(
            history=history,
            facts=facts,
            recall_index=recall_index,
            pending_change=memory.load_change(pending_json) if pending_json and settings.memory else None,
            has_withheld_answers=bool(withheld_ids),
            store=self,
        )

    def refresh_candidates(self, candidates: Candidates, turn_id: str, position: int, budget_tokens: int) -> Candidates:
        """Add history to a stored turn's `candidates`, and remove what has since been changed or deleted.

        Args:
            position: The number of turns before that turn.
            budget_tokens: The budget that determines how much history is loaded.
        """
        withheld_ids, _ = self._classify_answers()
        history = self._load_history(budget_tokens, withheld_ids, is_stable=candidates.stable, before=position)
        question = candidates.question
        for _, stored_question, _ in self.conversations.dialogue(self.name, position, position + 1):
            if question not in stored_question:
                question = stored_question
        fact_texts = {fact.text for fact in self.facts.shortlist([int(fact.id) for fact in candidates.facts])}
        passage_ids = self.conversations.passage_ids(turn_id)
        is_summary_current = not withheld_ids and candidates.summary == self.conversations.summary(self.name)[0]
        return replace(
            candidates,
            question=question,
            passages=tuple(passage for passage in candidates.passages if passage.id in passage_ids),
            facts=tuple(fact for fact in candidates.facts if fact.text in fact_texts),
            history=history.turns,
            earlier_turns=history.earlier_turns,
            earlier_tokens=history.earlier_tokens,
            recollections=tuple(
                message for message in candidates.recollections if self._contains_message(message, withheld_ids)
            ),
            summary=candidates.summary if is_summary_current else "",
        )

    def _contains_message(self, message: RecalledMessage, withheld_ids: set[str]) -> bool:
        """Return whether the text of `message` is still stored and visible."""
        for turn_id, question, answer in self.conversations.dialogue(self.name, message.turn - 1, message.turn):
            texts = [question] if turn_id in withheld_ids else [question, answer]
            if any(message.text in split_excerpts(text) for text in texts):
                return True
        return False

    def _classify_answers(self) -> tuple[set[str], set[str]]:
        """Return the ids of the turns whose answers this caller must not see, and of all that used documents."""
        withheld_ids = self.conversations.asked_otherwise(self.name, self.where) if self.where else set()
        sent_documents = self.conversations.sent_documents(self.name)
        if self.collection:
            sources = {source for _, collection, source in sent_documents if collection == self.collection.name}
            sources.discard(WHOLE_COLLECTION)
            hidden = {(self.collection.name, source) for source in sources if not self.collection.shows(source)}
            withheld_ids |= {
                turn_id for turn_id, collection, source in sent_documents if (collection, source) in hidden
            }
        return withheld_ids, {turn_id for turn_id, _, _ in sent_documents}

    def _load_history(
        self, budget_tokens: int, withheld_ids: set[str], *, is_stable: bool, before: int | None = None
    ) -> History:
        # A stable window is computed by replaying the conversation from its first turn.
        max_tokens = MAX_TOKENS if is_stable else max(_HISTORY_BUDGET_MULTIPLE * budget_tokens, _MIN_HISTORY_TOKENS)
        history = self.conversations.history(self.name, reach_tokens=max_tokens, before=before)
        turns = tuple(
            replace(turn, assistant=WITHHELD, exchanges=()) if turn.id in withheld_ids else turn
            for turn in history.turns
        )
        return replace(history, turns=turns, summary="" if withheld_ids else history.summary)


def build_from_turns(turns: Sequence[PastTurn], message: str, settings: Settings) -> ConversationState:
    """Return the state that storing `turns` would have produced, with its facts ranked for `message`."""
    state = ConversationState(history=History(turns=tuple(turns)))
    if settings.memory:
        state = _replay_memory_changes(turns, message)
    if settings.recall:
        state = replace(state, recall_index=RecallIndex.from_turns(state.history.turns))
    return state


def _replay_memory_changes(turns: Sequence[PastTurn], message: str) -> ConversationState:
    # Each current fact, newest last, with the earlier versions that it replaced.
    versions_by_fact: dict[str, list[str]] = {}
    history: list[PastTurn] = []
    pending_change = None
    for turn in turns:
        facts = [Fact(id="", text=text) for text in list(reversed(versions_by_fact))[:_MAX_CANDIDATE_FACTS]]
        user_messages = [earlier_turn.user for earlier_turn in history]
        change = memory.derive_change(analyze_message(turn.user), facts, user_messages, pending_change)
        if change.everything:
            versions_by_fact = {}
            history = []
        if change.outdated:
            history = [memory.redact_turn(earlier_turn, change.outdated, OUTDATED) for earlier_turn in history]
        history.append(replace(turn, user=change.format_for_history(turn.user)))
        # Removing and reinserting a restated fact makes it the newest.
        versions_by_fact |= {text: versions_by_fact.pop(text, []) for text in change.stated}
        for old, new in change.replaced:
            versions_by_fact.get(new, []).extend([old, *versions_by_fact.pop(old, ())])
        forgotten = [version for text in change.forgotten for version in (text, *versions_by_fact.pop(text, ()))]
        if forgotten:
            history = [memory.redact_turn(earlier_turn, forgotten, FORGOTTEN) for earlier_turn in history]
        pending_change = change.pending

    texts = list(reversed(versions_by_fact))
    scores = _score_facts(embed_texts(texts), message).tolist() if texts else []
    facts = [Fact(id=str(index), text=text, score=scores[index]) for index, text in enumerate(texts)]
    return ConversationState(
        history=History(turns=tuple(history)),
        facts=_sort_by_score(facts)[:_MAX_CANDIDATE_FACTS],
        pending_change=pending_change,
    )


def _load_candidate_facts(message: str, facts: Facts) -> tuple[Fact, ...]:
    """Return the stored facts that best match `message`, best first, without secrets that an old release stored."""
    version = facts.version()
    if not version[0]:  # the user has no facts
        return ()
    ids, vectors = _load_fact_vectors(facts, version)
    scores = _score_facts(vectors, message)
    shortlist = facts.shortlist(ids[np.argsort(-scores)[:_MAX_CANDIDATE_FACTS]].tolist())
    return _sort_by_score(
        [
            Fact(id=str(fact.id), text=fact.text, pinned=fact.pinned, score=float(scores[ids == fact.id].sum()))
            for fact in shortlist
            if not holds_secret(fact.text)
        ]
    )


@lru_cache(maxsize=8)
def _load_fact_vectors(facts: Facts, version: object) -> tuple[np.ndarray, Vectors]:
    """Return the ids and vectors of `facts`, newest first, embedding only new ones. `version` is a cache key."""
    rows = facts.vectors()
    unembedded_texts = [text for _, text, vector in rows if vector is None]
    new_vectors = dict(zip(unembedded_texts, map(pack_vectors, embed_texts(unembedded_texts)), strict=True))
    if new_vectors:
        facts.save_vectors(new_vectors)
    ids = np.array([fact_id for fact_id, _, _ in rows])
    return ids, unpack_vectors(vector or new_vectors[text] for _, text, vector in rows)


def _score_facts(vectors: Vectors, message: str) -> Vectors:
    """Score facts by similarity to `message` and by recency. `vectors` is newest first."""
    recency = 1 / (1 + np.arange(len(vectors), dtype=np.float32) / 5)
    scores: Vectors = (1 - _RECENCY_WEIGHT) * (vectors @ embed_text(message)).clip(0) + _RECENCY_WEIGHT * recency
    return scores


def _sort_by_score(facts: Sequence[Fact]) -> tuple[Fact, ...]:
    return tuple(sorted(facts, key=lambda fact: -fact.score))
