"""Detection of questions about the conversation itself, and ranking of the statements that may answer them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ragcore.agent import corrections
from ragcore.agent.classifier import FIRST_PERSON, Kind, classify_clause
from ragcore.agent.conversation_state import ConversationState
from ragcore.agent.message_analysis import (
    LOOKBACK_KINDS,
    MessageAnalysis,
    extract_statements,
    extract_topic_stems,
    extract_topic_words,
)
from ragcore.budget.candidates import Fact, PastTurn, RecalledMessage, Sentence
from ragcore.knowledge.search.retrieval import Retrieval
from ragcore.recall import compute_match_scores

_MAX_QUESTION_CHARS = 1000
# Only this many statements are scored, preferring those that share the most terms with the question.
_MAX_SCORED_STATEMENTS = 32
# Added to the score of a fact that has the question's subject, even in other words.
_SAME_SUBJECT_BONUS = 1.3
# The conversation's score is its best statement's plus the weighted probability of a lookback question. It must
# exceed the weighted score of the documents by the margin.
_LOOKBACK_PROBABILITY_WEIGHT = 2.0
_DOCUMENT_WEIGHT = 0.7
_MIN_SCORE_MARGIN = 1.1
# Below this probability, the wording of a question does not refer to the conversation.
_MIN_LOOKBACK_PROBABILITY = 0.1
_MAX_COMPARED_SENTENCES = 3
# A document's sentence with less confidence is unlikely to be an answer.
_MIN_ANSWER_CONFIDENCE = 0.3
# A whole message seldom has this recall score unless the question is about it.
_STRONG_RECALL_SCORE = 0.45
# Other kinds, such as thanks or a request to forget, contain no information to quote.
_INFORMATIVE_KINDS: tuple[Kind, ...] = ("fact", "remark", "correction", "question", "foreign")


@dataclass(frozen=True, kw_only=True)
class ScoredStatement:
    """A fact, or a sentence of an earlier message, with its match score for a question."""

    text: str
    # All statements of its message, which give it context.
    full_text: str
    score: float = 0.0
    # Its chronological index. Facts come last, because they are current.
    position: int = 0


def is_about_conversation(message: MessageAnalysis, conversation: ConversationState, retrieval: Retrieval) -> bool:
    """Return whether `conversation` answers `message` better than the passages in `retrieval` do."""
    if not _can_refer_to_conversation(message):
        return False
    question = message.text
    sentences = [sentence for passage in retrieval.passages for sentence in passage.sentences]
    top_sentences = []
    if retrieval.in_scope:
        top_sentences = sorted(sentences, key=lambda sentence: -sentence.score)[:_MAX_COMPARED_SENTENCES]
    has_document_answer = bool(top_sentences) and (
        retrieval.analysis.follow_up or any(sentence.confidence >= _MIN_ANSWER_CONFIDENCE for sentence in top_sentences)
    )
    recalled = conversation.recall_index.find_related(question)
    # An answer that spans a whole message matches none of its sentences well.
    if not has_document_answer and _has_strong_match(question, recalled):
        return True

    lookback_probability = message.get_probability(*LOOKBACK_KINDS)
    statements = find_closest_statements(
        question,
        list_user_messages(conversation.history.turns, recalled),
        conversation.facts,
        require_shared_term=lookback_probability <= _MIN_LOOKBACK_PROBABILITY,
    )
    best_score = max((statement.score for statement in statements), default=0)
    conversation_score = best_score + _LOOKBACK_PROBABILITY_WEIGHT * lookback_probability
    if conversation_score <= _MIN_SCORE_MARGIN:
        return False
    return bool(conversation_score > _MIN_SCORE_MARGIN + _DOCUMENT_WEIGHT * _score_documents(question, top_sentences))


def list_user_messages(history: Iterable[PastTurn], recalled: Iterable[RecalledMessage]) -> list[str]:
    """Return the user's messages in `recalled` and then those in `history`."""
    return [*(message.text for message in recalled if message.role == "user"), *(turn.user for turn in history)]


def find_closest_statements(
    question: str, messages: Sequence[str], facts: Sequence[Fact] = (), *, require_shared_term: bool = False
) -> list[ScoredStatement]:
    """Score `facts` and the statements in `messages` against `question`, and return them best first.

    Args:
        messages: Oldest first.
        require_shared_term: Exclude statements that share no topic term with `question`.
    """
    full_texts = _collect_statements(messages, facts)
    positions = {text: position for position, text in enumerate(full_texts)}
    question_stems = extract_topic_stems(question)
    shared_term_counts = {text: len(question_stems & extract_topic_stems(text)) for text in full_texts}
    texts = sorted(full_texts, key=lambda text: (-shared_term_counts[text], -positions[text]))[:_MAX_SCORED_STATEMENTS]
    if require_shared_term:
        texts = [text for text in texts if shared_term_counts[text]]
    texts = [text for text in texts if classify_clause(text).get_probability(*_INFORMATIVE_KINDS) > 0.5]
    if not texts:
        return []

    same_subject_facts = _find_same_subject_facts(question, facts)
    scores = compute_match_scores(extract_topic_words(question), texts).tolist()
    statements = []
    for text, score in zip(texts, scores, strict=True):
        if text in same_subject_facts:
            score += _SAME_SUBJECT_BONUS
        statements.append(ScoredStatement(text=text, full_text=full_texts[text], score=score, position=positions[text]))
    return sorted(statements, key=lambda statement: -statement.score)


def _can_refer_to_conversation(message: MessageAnalysis) -> bool:
    if len(message.text) > _MAX_QUESTION_CHARS:
        return False
    if message.kind in LOOKBACK_KINDS:
        return True
    questions = [clause for clause in message.clauses if clause.is_question]
    # "Can I…?" and "Do I get…?" are questions for the documents, regardless of earlier messages.
    is_first_person = any(FIRST_PERSON.search(clause.text) for clause in questions)
    if is_first_person and message.get_probability(*LOOKBACK_KINDS) < _MIN_LOOKBACK_PROBABILITY:
        return False
    return bool(questions)


def _has_strong_match(question: str, recalled: Iterable[RecalledMessage]) -> bool:
    """Return whether a message with a high recall score has a statement on the topic of `question`."""
    question_stems = extract_topic_stems(question)
    return any(
        question_stems & extract_topic_stems(statement)
        for message in recalled
        if message.score >= _STRONG_RECALL_SCORE
        for statement in extract_statements(message.text)
    )


def _score_documents(question: str, sentences: Sequence[Sentence]) -> float:
    if not sentences:
        return 0
    # A short question is searched as a follow-up, so a confident sentence may contain none of its terms.
    scores = compute_match_scores(extract_topic_words(question), [sentence.text for sentence in sentences])
    return float(max(sentence.confidence * score for sentence, score in zip(sentences, scores, strict=True)))


def _collect_statements(messages: Sequence[str], facts: Sequence[Fact]) -> dict[str, str]:
    """Map each statement to the full text of its message, ordered by latest occurrence, with `facts` last."""
    full_texts: dict[str, str] = {}
    for message in messages:
        for statement in extract_statements(message):
            full_texts.pop(statement, None)
            full_texts[statement] = " ".join(extract_statements(message))
    for fact in sorted(facts, key=lambda fact: int(fact.id) if fact.id.isdigit() else 0):
        full_texts.pop(fact.text, None)
        full_texts[fact.text] = fact.text
    return full_texts


def _find_same_subject_facts(question: str, facts: Sequence[Fact]) -> set[str]:
    clause = classify_clause(question)
    subjects = corrections.get_subjects(clause)
    if clause.kind not in LOOKBACK_KINDS or not subjects:
        return set()
    return {fact.text for fact in facts if subjects & corrections.get_subjects(classify_clause(fact.text))}
