"""Replies to messages that need no documents, built only from the contents of the request."""

import re
from collections.abc import Sequence

from ragcore.agent import lookback
from ragcore.agent.corrections import is_correction
from ragcore.agent.lookback import ScoredStatement
from ragcore.agent.memory import quote_texts
from ragcore.agent.message_analysis import extract_statements, extract_topic_stems
from ragcore.agent.recall_index import CONFIDENT_MATCH_SCORE
from ragcore.budget.candidates import Candidates, PastTurn
from ragcore.formats.base import Response
from ragcore.recall import compute_match_scores
from ragcore.store.turn_sources import WITHHELD
from ragcore.text.sentences import split_message

_FIXED_REPLIES = {
    "greeting": "Hello! Ask me about the documents, and I will quote the passages that answer. "
    "I can also list them, or outline one.",
    "thanks": "You're welcome. Ask me anything else about the documents.",
    **dict.fromkeys(("yes", "no", "aside"), "All right. Ask me anything about the documents."),
    "correction": "I cannot tell what that corrects. Please say it again in full.",
    # The `remember` step reports what was stored and what was not.
    **dict.fromkeys(("fact", "secret"), ""),
}
_NOT_RECALLED_REPLY = Response(
    text="Nothing in this request tells me that. It was never said, or it was trimmed to fit the budget.", declined=True
)
_CANNOT_REWORD_NOTICE = "With no language model, an answer can be cut to its key sentence but not reworded."
# Without a confident match, this many statements are quoted at most.
_MAX_UNCERTAIN_QUOTES = 3
# A statement whose score is within this of the best is an equally good match.
_SCORE_TOLERANCE = 0.25
# A message of at most this length is quoted in full.
_MAX_FULL_QUOTE_WORDS = 45
_SUBQUESTION_BOUNDARY = re.compile(r"(?i)\? |, (?:and )?| and (?=what|which|who|when|where|how|my|the)")


def compose_reply(request: Candidates, kind: str) -> Response:
    """Reply to the question in `request`, which the router classified as `kind`."""
    if kind in _FIXED_REPLIES:
        return Response(text=_FIXED_REPLIES[kind])
    if kind == "about_me":
        facts = [fact.text for fact in request.facts]
        return Response(text=f"You told me: {quote_texts(facts)}") if facts else _NOT_RECALLED_REPLY
    if kind == "last_question":
        return (
            Response(text=f"You last asked: “{request.history[-1].user}”") if request.history else _NOT_RECALLED_REPLY
        )
    if kind == "recap":
        user_messages = list(dict.fromkeys(lookback.list_user_messages(request.history, request.recollections)))
        if not user_messages:
            return _NOT_RECALLED_REPLY
        return Response(text="\n- ".join(["You said, as far back as this request goes:", *user_messages]))
    if kind in ("last_answer", "source"):
        return _quote_key_sentence(request.history)
    return _quote_conversation(request, kind)


def _quote_key_sentence(history: Sequence[PastTurn]) -> Response:
    if not history or history[-1].assistant == WITHHELD:
        return _NOT_RECALLED_REPLY
    last_turn = history[-1]
    sentences = [sentence for sentence in split_message(last_turn.assistant) if not sentence.endswith(":")]
    sentences = sentences or [last_turn.assistant]
    best_index = compute_match_scores(last_turn.user, sentences).argmax()
    return Response(text=sentences[best_index], notices=(_CANNOT_REWORD_NOTICE,))


def _quote_conversation(request: Candidates, kind: str) -> Response:
    """Answer each subquestion by quoting the user, or the assistant if the question refers to an earlier answer."""
    user_messages = lookback.list_user_messages(request.history, request.recollections)
    answers = [message.text for message in request.recollections if message.role != "user"]
    answers += [turn.assistant for turn in request.history]
    answers = [answer for answer in answers if answer != WITHHELD]
    user_quotes: list[str] = []
    assistant_quotes: list[str] = []
    is_confident = True
    for question in _split_subquestions(request.question):
        user_matches = lookback.find_closest_statements(question, user_messages, request.facts)
        assistant_matches = lookback.find_closest_statements(question, answers)
        only_assistant_matches = _is_confident_match(assistant_matches) and not _is_confident_match(user_matches)
        if (kind == "own_answer" and assistant_matches) or (kind == "look_back" and only_assistant_matches):
            assistant_quotes.append(assistant_matches[0].text)
            is_confident = is_confident and _is_confident_match(assistant_matches)
        else:
            for statement in _select_statements(user_matches):
                user_quotes += _expand_statement(statement, user_messages)
            is_confident = is_confident and _is_confident_match(user_matches)

    lines = []
    if user_quotes:
        lines.append(f"You told me: {quote_texts(_remove_substrings(user_quotes))}")
    if assistant_quotes:
        lines.append(f"I said: {quote_texts(list(dict.fromkeys(assistant_quotes)))}")
    if not lines:
        return _NOT_RECALLED_REPLY
    if not is_confident:
        lines.insert(0, "This is the closest in our conversation.")
    return Response(text="\n".join(lines), weak_evidence=not is_confident)


def _split_subquestions(question: str) -> list[str]:
    subquestions = [part for part in _SUBQUESTION_BOUNDARY.split(question) if extract_topic_stems(part)]
    return subquestions if len(subquestions) > 1 else [question]


def _remove_substrings(texts: Sequence[str]) -> list[str]:
    """Return the unique `texts` that are not contained in another."""
    return [text for text in dict.fromkeys(texts) if not any(text != other and text in other for other in texts)]


def _is_confident_match(statements: Sequence[ScoredStatement]) -> bool:
    return bool(statements) and statements[0].score >= CONFIDENT_MATCH_SCORE


def _select_statements(statements: Sequence[ScoredStatement]) -> list[ScoredStatement]:
    """Of the statements that score about as well as the best, return the latest if confident, and otherwise a few."""
    top_statements = [statement for statement in statements if statement.score > statements[0].score - _SCORE_TOLERANCE]
    if _is_confident_match(statements):
        return [max(top_statements, key=lambda statement: statement.position)]
    return top_statements[:_MAX_UNCERTAIN_QUOTES]


def _expand_statement(statement: ScoredStatement, user_messages: Sequence[str]) -> list[str]:
    """Return `statement`, or its whole message if that is short, and the next message if that is a correction."""
    is_short = len(statement.full_text.split()) <= _MAX_FULL_QUOTE_WORDS
    texts = [statement.full_text if is_short else statement.text]
    indexes = [index for index, message in enumerate(user_messages) if statement.text in message]
    if indexes and indexes[-1] + 1 < len(user_messages):
        next_message = user_messages[indexes[-1] + 1]
        if is_correction(next_message) and extract_statements(next_message):
            texts.append(" ".join(extract_statements(next_message)))
    return texts
