"""The changes that a message makes to memory. Only the user's words become facts, never a document's or an answer's."""

import re
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from ragcore.agent import corrections
from ragcore.agent.classifier import FIRST_PERSON, Clause, classify_clause, is_question
from ragcore.agent.message_analysis import (
    MessageAnalysis,
    analyze_message,
    extract_statements,
    extract_topic_stems,
    extract_topic_words,
)
from ragcore.budget.candidates import Candidates, Fact, PastTurn
from ragcore.models.local.similarity import compute_similarities
from ragcore.recall import compute_match_scores
from ragcore.store import secrets
from ragcore.store.facts import MAX_FACT_CHARS, Facts
from ragcore.store.forgetting import FORGOTTEN, blank_out
from ragcore.text.words import compute_coverage, extract_stems

# The fraction of a model-proposed fact's terms that must come from the user's message.
_MIN_TERM_COVERAGE = 0.6
# From this score up, two statements are related, and so are a forget request and a fact.
_MIN_RELATED_SCORE = 0.45
# Below this probability of a kind, the classifier overrides a language model.
_MIN_PLAUSIBLE_PROBABILITY = 0.1
# From this probability up, a forget request can be applied without confirmation.
_EXPLICIT_REQUEST_PROBABILITY = 0.6
# Without one of these, "delete my address" may be a question for the documents.
_MEMORY_CUE = re.compile(r"\b(?:forget|memory|I (?:just )?(?:said|told))\b", re.IGNORECASE)
_FORGET_NON_REQUEST = re.compile(r"(?:n't|\bnot|\bnever|\bI)(?: \w+)? forg[eo]t", re.IGNORECASE)


# Without maxItems, a small model generates items until its output limit. A longer list is still accepted.
_FactList = Annotated[list[str], Field(json_schema_extra={"maxItems": 3})]


class MemoryEdits(BaseModel):
    """What a language model proposes to change in memory. The router's reply extends it."""

    add: _FactList = []
    outdated: _FactList = []
    forget: _FactList = []


@dataclass(frozen=True, kw_only=True)
class MemoryChange:
    """The change that one message makes. Facts are identified by their text.

    A pending change is stored as JSON, so the fields that it uses must keep their names: `stated`, `replaced`,
    `forgotten`, `everything` and `touches_a_pin`.
    """

    # The facts that the message states.
    stated: tuple[str, ...] = ()
    # Those of `stated` that were not known.
    added: tuple[str, ...] = ()
    # Each fact or earlier sentence that is no longer true, paired with its replacement.
    replaced: tuple[tuple[str, str], ...] = ()
    # For a correction such as "I meant Lisbon": the earlier sentence with the new value.
    amended_text: str = ""
    forgotten: tuple[str, ...] = ()
    # Whether all of the user's facts and conversations are erased.
    everything: bool = False
    # A change that awaits confirmation, because it is irreversible or affects a pinned fact.
    pending: MemoryChange | None = None
    # Whether `forgotten` includes a pinned fact.
    touches_a_pin: bool = False
    has_secret: bool = False
    # Whether the message also contains a question.
    has_question: bool = False
    # Whether the message is only a forget request or a confirmation, and so needs no other answer.
    is_memory_command: bool = False

    @property
    def outdated(self) -> list[str]:
        """The statements that are no longer true."""
        return [old for old, _ in self.replaced]

    def describe(self, *, acknowledge_facts: bool, quote_forgotten: bool = True) -> str:
        """Return the text that tells the user what changed, and asks them to confirm any pending change.

        Args:
            acknowledge_facts: Whether to quote the stated facts.
            quote_forgotten: Whether to quote the forgotten statements, which a stored answer must not do.
        """
        notes = []
        if acknowledge_facts and (self.stated or self.replaced):
            notes.append(f"Noted: {quote_texts(self.stated or [self.amended_text])}")
        replaced_facts = [old for old, new in self.replaced if new in self.stated]
        if replaced_facts:
            notes.append(f"This replaces {quote_texts(replaced_facts)} You can restore that on the Memory page.")
        if self.forgotten and quote_forgotten:
            notes.append(f"I have forgotten: {quote_texts(self.forgotten)}")
        elif self.forgotten:
            notes.append("I have forgotten that, for good.")
        if self.everything:
            notes.append("I have forgotten everything.")
        if self.has_secret:
            notes.append("That looked like a password or a key, so I have not stored it.")
        if self.pending:
            notes.append(self.pending._format_confirmation_prompt())
        if not notes and self.is_memory_command:
            return "I hold nothing about that, so there is nothing to forget."
        return " ".join(notes)

    def apply_to(self, candidates: Candidates) -> Candidates:
        """Return `candidates` without the replaced facts, and without any forgotten text."""
        removed_texts = {*self.outdated, *self.forgotten}
        candidates = replace(
            candidates, facts=tuple(fact for fact in candidates.facts if fact.text not in removed_texts)
        )
        if not self.forgotten:
            return candidates
        history = tuple(redact_turn(turn, self.forgotten) for turn in candidates.history)
        return replace(candidates, history=history, recollections=(), summary="")

    def exclude_facts(self, deleted_facts: Collection[str]) -> MemoryChange:
        """Return the change without restating any of `deleted_facts`."""
        return replace(self, stated=tuple(text for text in self.stated if text not in deleted_facts))

    def format_for_history(self, message: str) -> str:
        """Return `message` with the amended sentence, because a bare correction is meaningless without its target."""
        return f"{message}\n{self.amended_text}" if self.amended_text else message

    def save(self, db: sqlite3.Connection, facts: Facts, *, message: str, conversation: str) -> None:
        """Store the change in the transaction `db`. Call it after storing the turn, which may repeat forgotten text."""
        ids = {text: facts.learn(db, text, said=message, conversation=conversation) for text in self.stated}
        for old, new in self.replaced:
            if new in ids:
                facts.supersede(db, old, ids[new])
        facts.forget(db, self.forgotten)

    def serialize_pending(self) -> str | None:
        """Return the pending change as JSON, or None if there is none."""
        return _CHANGE_ADAPTER.dump_json(self.pending, exclude_defaults=True).decode() if self.pending else None

    def _format_confirmation_prompt(self) -> str:
        if self.everything:
            return "Shall I erase every fact about you and all our conversations, for good? Reply “yes” to do so."
        if self.forgotten:
            prefix = "That is pinned. " if self.touches_a_pin else ""
            return f"{prefix}Shall I forget {quote_texts(self.forgotten)}, for good? Reply “yes” to do so."
        return f"{quote_texts(self.outdated)} is pinned, so I kept it too. Reply “yes” to replace it."


_CHANGE_ADAPTER = TypeAdapter(MemoryChange)


def load_change(text: str) -> MemoryChange:
    """Parse the JSON from `MemoryChange.serialize_pending`."""
    return _CHANGE_ADAPTER.validate_json(text)


def derive_change(
    message: MessageAnalysis,
    facts: Sequence[Fact],
    user_messages: Sequence[str],
    pending: MemoryChange | None,
    *,
    memory_enabled: bool = True,
) -> MemoryChange:
    """Return the change that `message` makes to memory, using only the classifier and rules.

    Args:
        user_messages: The user's earlier messages, oldest first.
        pending: The change that the previous turn asked the user to confirm.
        memory_enabled: If False, no fact is added or forgotten, but a correction still amends the conversation.
    """
    if pending and message.is_confirmation:
        return replace(pending, is_memory_command=True)
    if memory_enabled and message.get_clauses("forget", "forget_all"):
        forget_change = _derive_forget_change(message, facts, user_messages)
        if forget_change:
            return forget_change

    known_facts = [fact.text for fact in facts]
    stated_facts = [fact.text for fact in message.facts] if memory_enabled else []
    change = _derive_statement_change(stated_facts, known_facts, message.text)
    if not change.replaced and (correction := corrections.resolve_correction(message, known_facts, user_messages)):
        old, new = correction
        is_fact = old in known_facts or (memory_enabled and bool(analyze_message(new).facts) and not is_question(new))
        added = (new,) if is_fact else ()
        replaced = () if is_question(old) else (correction,)
        change = MemoryChange(stated=added, added=added, amended_text=new, replaced=replaced)
    change = replace(change, has_secret=secrets.MARK in message.text, has_question=message.has_question)
    return _defer_pinned_replacements(change, facts)


def apply_edits(
    change: MemoryChange, edits: MemoryEdits, message: MessageAnalysis, facts: Sequence[Fact]
) -> MemoryChange:
    """Add to `change` those of a language model's `edits` that `message` supports. A wrong edit cannot lose data."""
    known_facts = [fact.text for fact in facts]
    outdated_facts = _match_known_facts(edits.outdated, known_facts)
    forgotten_facts = _match_known_facts(edits.forget, known_facts)
    added_facts = [
        " ".join(text.split())
        for text in edits.add
        if _is_supported_by_message(text, message, outdated_facts)
        and not _match_known_facts([text], known_facts)
        and not any(compute_coverage(text, extract_stems(fact)) >= _MIN_TERM_COVERAGE for fact in change.stated)
    ]
    if added_facts:
        combined = _derive_statement_change([*change.stated, *added_facts], known_facts, message.text)
        change = replace(change, stated=combined.stated, added=combined.added, replaced=combined.replaced)
    if change.added:
        for old in outdated_facts:
            similarity, new = max(zip(compute_similarities(old, change.added), change.added, strict=True))
            if similarity >= _MIN_RELATED_SCORE and old not in change.outdated and corrections.can_supersede(new, old):
                change = replace(change, replaced=(*change.replaced, (old, new)))
    may_request_forgetting = message.kind == "foreign" or message.get_probability("forget") > _MIN_PLAUSIBLE_PROBABILITY
    if forgotten_facts and not change.stated and may_request_forgetting:
        # Forgetting is irreversible, so a model's edit always needs confirmation.
        return replace(change, pending=MemoryChange(forgotten=tuple(forgotten_facts)))
    return _defer_pinned_replacements(change, facts)


def keep_first_person_facts(change: MemoryChange) -> MemoryChange:
    """Return `change` if all its facts are in the first person. Otherwise discard it: the message is a query."""
    if all(map(FIRST_PERSON.search, change.stated)):
        return change
    return MemoryChange(has_secret=change.has_secret)


def redact_turn(turn: PastTurn, statements: Sequence[str], marker: str = FORGOTTEN) -> PastTurn:
    """Return `turn` with each of `statements` replaced by `marker`."""
    answer = blank_out(turn.assistant, statements, mark=marker, answer=marker == FORGOTTEN)
    return replace(turn, user=blank_out(turn.user, statements, mark=marker), assistant=answer)


def quote_texts(texts: Sequence[str]) -> str:
    """Put each text in quotation marks."""
    return " ".join(f"“{text}”" for text in texts)


def _match_known_facts(texts: Sequence[str], known_facts: Sequence[str]) -> list[str]:
    """Return the `known_facts` that equal one of `texts`, ignoring case and punctuation."""
    normalized_texts = set(map(corrections.normalize_statement, texts))
    return [fact for fact in known_facts if corrections.normalize_statement(fact) in normalized_texts]


def _is_supported_by_message(fact: str, message: MessageAnalysis, outdated_facts: Sequence[str]) -> bool:
    """Return whether a model-proposed `fact` is storable, and consists of words from the user's statements."""
    if len(fact) > MAX_FACT_CHARS or is_question(fact) or secrets.holds_secret(fact):
        return False
    statements = [
        clause.text
        for clause in message.clauses
        if not clause.is_question
        and clause.get_probability("fact", "correction", "foreign") > _MIN_PLAUSIBLE_PROBABILITY
    ]
    user_stems = extract_stems(" ".join(statements))
    # A correction ("Lisbon now") may reuse words of the fact that it replaces, but must add one from the message.
    if not extract_stems(fact) & user_stems:
        return False
    return compute_coverage(fact, user_stems.union(*map(extract_stems, outdated_facts))) >= _MIN_TERM_COVERAGE


def _derive_statement_change(stated_facts: Sequence[str], known_facts: Sequence[str], message: str) -> MemoryChange:
    """Return the change that `stated_facts` make. A later one may correct an earlier one of the same message."""
    current_facts = list(known_facts)
    successors: dict[str, str] = {}
    for new in stated_facts:
        for old, successor in corrections.find_superseded_facts(new, current_facts, message):
            current_facts.remove(old)
            successors |= {fact: successor for fact, replacement in successors.items() if replacement == old}
            successors[old] = successor
            if successor != new:
                current_facts.append(successor)
        if not _match_known_facts([new], current_facts):
            current_facts.append(new)
    added = tuple(fact for fact in current_facts if fact not in known_facts)
    restated = tuple(fact for fact in _match_known_facts(stated_facts, current_facts) if fact in known_facts)
    replaced = tuple((old, new) for old, new in successors.items() if old in known_facts)
    return MemoryChange(stated=restated + added, added=added, replaced=replaced)


def _derive_forget_change(
    message: MessageAnalysis, facts: Sequence[Fact], user_messages: Sequence[str]
) -> MemoryChange | None:
    """Return the change that a forget request makes, or None if `message` is probably not one."""
    if message.kind == "forget_all":
        return MemoryChange(pending=MemoryChange(everything=True), is_memory_command=True)
    is_command = message.kind == "forget"
    requests = [clause for clause in message.get_clauses("forget") if not _FORGET_NON_REQUEST.search(clause.text)]
    # "Forget London. What about Berlin?" only changes the subject.
    explicit_requests = [clause for clause in requests if _is_explicit_request(clause)]
    certainty_by_target = {
        text: is_certain and request in explicit_requests
        for request in (requests if is_command else explicit_requests)
        for text, is_certain in _find_forget_targets(request, facts, user_messages)
    }
    # "Forget my password" is a support request, unless something stored matches it.
    is_explicit_command = explicit_requests and is_command and not secrets.is_named_in(message.text)
    if not certainty_by_target and not is_explicit_command:
        return None
    pinned = {fact.text for fact in facts if fact.pinned} & certainty_by_target.keys()
    immediate = tuple(text for text, is_certain in certainty_by_target.items() if is_certain and text not in pinned)
    deferred = tuple(text for text in certainty_by_target if text not in immediate)
    pending = MemoryChange(forgotten=deferred, touches_a_pin=bool(pinned)) if deferred else None
    return MemoryChange(forgotten=immediate, pending=pending, is_memory_command=is_command)


def _is_explicit_request(clause: Clause) -> bool:
    """Return whether `clause` refers to memory clearly enough to be applied without confirmation."""
    is_personal = FIRST_PERSON.search(clause.text) or not extract_topic_stems(clause.text)
    if not (is_personal and _MEMORY_CUE.search(clause.text)):
        return False
    return clause.get_probability("forget") >= _EXPLICIT_REQUEST_PROBABILITY


def _find_forget_targets(
    request: Clause, facts: Sequence[Fact], user_messages: Sequence[str]
) -> list[tuple[str, bool]]:
    """Return the facts or sentences that `request` refers to, each with whether the match is certain."""
    topic_stems = extract_topic_stems(request.text)
    if not topic_stems:  # "Forget that" refers to the last message.
        last_message = user_messages[-1] if user_messages else ""
        last_facts = [fact.text for fact in analyze_message(last_message).facts]
        return [(text, True) for text in last_facts or extract_statements(last_message)]

    known_facts = [fact.text for fact in facts]
    subjects = corrections.get_subjects(request)
    subject_matches = [fact for fact in known_facts if subjects & corrections.get_subjects(classify_clause(fact))]
    # "Where I work" is exactly a subject, whereas "my dog's name" only resembles one.
    if subject_matches and len(topic_stems) == 1:
        return [(fact, True) for fact in subject_matches]

    statements = [statement for message in user_messages for statement in extract_statements(message)]
    for texts in (known_facts, statements):
        term_matches = [text for text in texts if topic_stems <= extract_stems(text)]
        if term_matches:
            return [(text, True) for text in term_matches]

    scores = compute_match_scores(extract_topic_words(request.text), known_facts)
    best_score, closest_fact = max(zip(scores, known_facts, strict=True), default=(0, ""))
    if best_score >= _MIN_RELATED_SCORE:
        return [(closest_fact, False)]
    return [(fact, False) for fact in subject_matches]


def _defer_pinned_replacements(change: MemoryChange, facts: Sequence[Fact]) -> MemoryChange:
    """Move the replacements of pinned facts to the pending change."""
    pinned = {fact.text for fact in facts if fact.pinned}
    deferred = tuple((old, new) for old, new in change.replaced if old in pinned)
    if not deferred:
        return change
    pending = MemoryChange(stated=tuple(dict.fromkeys(new for _, new in deferred)), replaced=deferred)
    return replace(change, replaced=tuple(pair for pair in change.replaced if pair not in deferred), pending=pending)
