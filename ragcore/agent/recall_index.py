"""A conversation's messages with their stored embeddings, and the assistant's filters on what is recalled.

The scoring itself is in `ragcore.recall`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ragcore.agent.corrections import is_correction
from ragcore.agent.message_analysis import extract_statements, extract_topic_words
from ragcore.budget.candidates import PastTurn, RecalledMessage
from ragcore.models.local.bert import Vectors
from ragcore.models.local.similarity import PACKED_BYTES, embed_texts, pack_vectors, unpack_vectors
from ragcore.recall import Excerpt, compute_match_scores, recall_messages, split_excerpts
from ragcore.store.conversations import Conversations
from ragcore.store.forgetting import FORGOTTEN, OUTDATED
from ragcore.store.turn_sources import WITHHELD

# From this match score up, a text is taken to be the one that a question asks for.
CONFIDENT_MATCH_SCORE = 1.3
# From this match score up, a message is relevant to a question regardless of its neighbours.
_RELEVANT_MATCH_SCORE = 0.7
_MAX_RECALLED_MESSAGES = 32
_MAX_PROMOTED_STATEMENTS = 16

# A turn's id, question and answer.
_DialogueRow = tuple[str, str, str]


@dataclass(frozen=True)
class _EmbeddedDialogue:
    """Turns and their excerpts, with a row of `vectors` for each excerpt."""

    turns: Sequence[_DialogueRow] = ()
    excerpts: tuple[Excerpt, ...] = ()
    vectors: Vectors = field(default_factory=lambda: embed_texts(()))

    def extend(
        self, turns: Sequence[_DialogueRow], stored_vectors: Mapping[str, bytes]
    ) -> tuple[_EmbeddedDialogue, dict[str, bytes]]:
        """Return the dialogue of `turns`, which must start with `self.turns`, and the new vectors by turn id."""
        excerpts = list(self.excerpts)
        packed_vectors = []
        new_vectors = {}
        for number, turn in enumerate(turns[len(self.turns) :], len(self.turns) + 1):
            turn_id = turn[0]
            turn_excerpts = _split_turn(turn, number)
            excerpts += turn_excerpts
            if turn_id not in stored_vectors or len(stored_vectors[turn_id]) != len(turn_excerpts) * PACKED_BYTES:
                new_vectors[turn_id] = pack_vectors(embed_texts(excerpt.text for excerpt in turn_excerpts))
            packed_vectors.append(new_vectors[turn_id] if turn_id in new_vectors else stored_vectors[turn_id])
        vectors = np.concatenate([self.vectors, unpack_vectors(packed_vectors)])
        return _EmbeddedDialogue(turns, tuple(excerpts), vectors), new_vectors


@dataclass
class _CacheEntry:
    dialogue: _EmbeddedDialogue = field(default_factory=_EmbeddedDialogue)


class RecallIndex:
    """The messages that a turn may recall."""

    def __init__(
        self,
        turns: Sequence[_DialogueRow] = (),
        load_dialogue: Callable[[], _EmbeddedDialogue] = _EmbeddedDialogue,
        *,
        withheld_ids: Collection[str] = (),
        sourced_ids: Collection[str] = (),
    ) -> None:
        """Create an index that calls `load_dialogue` on the first search.

        Args:
            withheld_ids: The turns whose answers must not be recalled.
            sourced_ids: The turns whose answers came from documents.
        """
        self.user_messages = [question for _, question, _ in turns]
        self._load_dialogue = load_dialogue
        turn_ids = [turn_id for turn_id, _, _ in turns]
        self._withheld_turns = {number for number, turn_id in enumerate(turn_ids, 1) if turn_id in withheld_ids}
        self._sourced_turns = {number for number, turn_id in enumerate(turn_ids, 1) if turn_id in sourced_ids}

    @classmethod
    def from_store(
        cls, conversations: Conversations, name: str, withheld_ids: Collection[str], sourced_ids: Collection[str]
    ) -> RecallIndex:
        """Index the stored conversation `name`. Each message is embedded once, and its vector is stored."""
        turns = conversations.dialogue(name)
        if not turns:
            return cls()

        def load_dialogue() -> _EmbeddedDialogue:
            cache_entry = _get_cache_entry(turns[0][0])
            cached = cache_entry.dialogue
            if cached.turns != turns[: len(cached.turns)]:  # forgetting has rewritten an old turn
                cached = _EmbeddedDialogue()
            dialogue, new_vectors = cached.extend(turns, conversations.vectors(name, len(cached.turns)))
            if new_vectors:
                conversations.save_vectors(new_vectors)
            cache_entry.dialogue = dialogue
            return dialogue

        return cls(turns, load_dialogue, withheld_ids=withheld_ids, sourced_ids=sourced_ids)

    @classmethod
    def from_turns(cls, history: Sequence[PastTurn]) -> RecallIndex:
        """Index turns that are not stored."""
        turns = [(turn.id, turn.user, turn.assistant) for turn in history]
        return cls(turns, lambda: _EmbeddedDialogue().extend(turns, {})[0])

    def find_related(self, question: str, *, include_sourced_answers: bool = False) -> tuple[RecalledMessage, ...]:
        """Return the messages that are related to `question`, by default without answers from documents."""
        hidden_turns = self._withheld_turns
        if not include_sourced_answers:
            hidden_turns = hidden_turns | self._sourced_turns
        excerpts = self._dialogue.excerpts
        rows = [
            row for row, excerpt in enumerate(excerpts) if excerpt.role == "user" or excerpt.turn not in hidden_turns
        ]
        return recall_messages(
            question,
            [excerpts[row] for row in rows],
            vectors=self._dialogue.vectors[rows],
            limit=_MAX_RECALLED_MESSAGES,
        )

    def find_relevant_statements(self, question: str) -> tuple[RecalledMessage, ...]:
        """Return the messages with a statement that may change the documents' answer to `question`."""
        statements = [message for message in self.find_related(question) if extract_statements(message.text)]
        return self._filter_matches(question, statements)

    def find_lookback_messages(self, question: str) -> tuple[RecalledMessage, ...]:
        """Return the messages for a `question` that explicitly refers to the conversation."""
        messages_by_id = {message.id: message for message in self.find_related(question, include_sourced_answers=True)}
        excerpts = self._dialogue.excerpts
        user_excerpts = [excerpt for excerpt in excerpts if excerpt.role == "user" and excerpt.text != question]
        match_scores = self._compute_match_scores(question, user_excerpts)
        statement_indexes = [
            index for index in np.argsort(-match_scores).tolist() if extract_statements(user_excerpts[index].text)
        ]
        # Such a question usually refers to the user's statements, so those get scores of at least 0.5.
        for index in statement_indexes[:_MAX_PROMOTED_STATEMENTS]:
            excerpt = user_excerpts[index]
            score = (1 + float(np.tanh(match_scores[index]))) / 2
            messages_by_id[excerpt.id] = RecalledMessage(**excerpt._asdict(), score=score)
        messages = [messages_by_id[excerpt.id] for excerpt in excerpts if excerpt.id in messages_by_id]
        if statement_indexes and match_scores[statement_indexes[0]] >= CONFIDENT_MATCH_SCORE:
            return self._filter_matches(question, messages)
        # "What did we decide?" shares no term with the decision, so nothing is filtered out.
        return tuple(messages)

    @cached_property
    def _dialogue(self) -> _EmbeddedDialogue:
        return self._load_dialogue()

    def _filter_matches(self, question: str, messages: Sequence[RecalledMessage]) -> tuple[RecalledMessage, ...]:
        """Keep the `messages` that match without their neighbours, and the user's corrections after the first."""
        scored_messages = list(zip(messages, self._compute_match_scores(question, messages), strict=True))
        matching_turns = [message.turn for message, score in scored_messages if score >= _RELEVANT_MATCH_SCORE]
        if not matching_turns:
            return ()
        first_turn = min(matching_turns)
        return tuple(
            message
            for message, score in scored_messages
            if score >= _RELEVANT_MATCH_SCORE
            or (message.turn > first_turn and message.role == "user" and is_correction(message.text))
        )

    def _compute_match_scores(
        self, question: str, messages: Sequence[Excerpt | RecalledMessage]
    ) -> NDArray[np.float64]:
        """Score `messages`, which must be in conversation order, against the topic of `question`."""
        ids = {message.id for message in messages}
        rows = [row for row, excerpt in enumerate(self._dialogue.excerpts) if excerpt.id in ids]
        texts = [message.text for message in messages]
        return compute_match_scores(extract_topic_words(question), texts, self._dialogue.vectors[rows])


def _split_turn(turn: _DialogueRow, number: int) -> list[Excerpt]:
    """Return the excerpts of a turn, without those that are only a redaction marker."""
    turn_id, question, answer = turn
    parts = [
        (role, text)
        for role, content in (("user", question), ("assistant", answer))
        for text in split_excerpts(content)
        if text not in (FORGOTTEN, OUTDATED, WITHHELD)
    ]
    return [Excerpt(f"{turn_id}.{index}", number, role, text) for index, (role, text) in enumerate(parts)]


@lru_cache(maxsize=16)
def _get_cache_entry(first_turn_id: str) -> _CacheEntry:
    """Return the entry that keeps a conversation in memory, so that each turn loads only the new messages."""
    return _CacheEntry()
