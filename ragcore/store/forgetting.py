"""Taking a statement out of stored conversations, because it is forgotten or no longer true."""

import json
import re
import sqlite3
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ragcore.store import deletions, saved_cases
from ragcore.text.sentences import split_message
from ragcore.text.words import compute_coverage, extract_stems, extract_terms, split_written_words

FORGOTTEN, OUTDATED = "(forgotten)", "(outdated)"
# A sentence with this share of a statement's terms repeats it.
_REPEATS = 0.75
_LITTLE_ELSE = 0.5
# Five or more characters with a digit, unlike an age, an amount or a year.
_IDENTIFIER = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{5,}")
# The fields of a turn's record that hold no one's words, or only a document's.
_NOT_SAID = frozenset(
    """id call_id of type role kind zone fate cause purpose name intent by conversation user collection where provider
    model model_version tokenizer passages context context_sources examples tools rules response_schema
    """.split()  # noqa: SIM905
)
_THEIR_TURNS = """turns JOIN conversations ON conversations.id = conversation
                  WHERE user = :user AND turns.id = coalesce(:turn, turns.id)"""


def blank_out(
    text: str, statements: Sequence[str], *, mark: str = FORGOTTEN, answer: bool = False, quotable: str = ""
) -> str:
    """Put a mark in place of each statement, and of each sentence that repeats one and is not `quotable`.

    What is forgotten also takes the sentences that only hint at it.
    """
    if not (suspects := [one for one in statements if _may_hold(text, one)]):
        return text
    for statement in suspects:
        text = re.sub(rf"(?<!\w){re.escape(statement.rstrip('.'))}(?:\.(?!\w)|(?![\w-]))", mark, text, flags=re.I)
    # The splitter straightens apostrophes, which moves nothing.
    straight, kept, end = text.replace("’", "'"), [], 0
    for sentence in split_message(straight):
        start = straight.index(sentence, end)
        kept.append(text[end:start])
        end = start + len(sentence)
        goes = (
            any(_repeats(sentence, one) or (mark == FORGOTTEN and _hints_at(sentence, one, answer)) for one in suspects)
            and text[start:end] not in quotable
        )
        kept.append(mark if goes else text[start:end])
    return "".join(kept) + text[end:]


def mark_outdated(db: sqlite3.Connection, user: str, statements: Sequence[str], turn_id: str | None = None) -> None:
    """Keep statements that are no longer true out of later requests. The transcripts still show them.

    With `turn_id`, only that turn is rewritten.
    """
    if statements:
        _blank_history(db, user, turn_id, lambda text, answer: blank_out(text, statements, mark=OUTDATED))


def forget_said(db: sqlite3.Connection, user: str, statements: Sequence[str]) -> None:
    """Take statements out of everything that is stored of a user's conversations."""
    deletions.record_deletion(db, deletions.statement_scope(user))
    forget_in_turns(db, user, statements)
    saved_cases.rewrite_cases(db, get_turn_ids(db, user), partial(_blank_case, statements=statements))


def forget_in_turns(db: sqlite3.Connection, user: str, statements: Sequence[str], turn_id: str | None = None) -> None:
    """Take statements out of a user's turns, or only out of `turn_id`, and out of what was derived from them."""
    _blank_history(db, user, turn_id, lambda text, answer: blank_out(text, statements, answer=answer))
    records = db.execute(
        f"SELECT turn, record FROM turn_records WHERE turn IN (SELECT turns.id FROM {_THEIR_TURNS})",
        {"user": user, "turn": turn_id},
    )
    for id, record in [row for row in records if any(_may_hold(row[1], one) for one in statements)]:
        turn = json.loads(record)
        blanked = _blanked_json(turn, statements, turn["context"], answer=True)
        blanked["question"] = blank_out(turn["question"], statements)
        if blanked != turn:
            record = json.dumps(blanked, ensure_ascii=False)
            db.execute("UPDATE turn_records SET record = ? WHERE turn = ?", (record, id))
            deletions.record_deletion(db, deletions.turn_scope(id))
    for table, column in (("facts", "said"), ("conversations", "title"), ("open_questions", "question")):
        rows = db.execute(
            f"SELECT rowid, {column} FROM {table} WHERE user = ? AND {column} NOTNULL", (user,)
        ).fetchall()
        changes = [(rest, id) for id, text in rows if (rest := blank_out(text, statements)) != text]
        db.executemany(f"UPDATE OR REPLACE {table} SET {column} = ? WHERE rowid = ?", changes)
    db.execute("UPDATE conversations SET pending = NULL, summary = '', summarised = 0 WHERE user = ?", (user,))


def get_turn_ids(db: sqlite3.Connection, user: str) -> set[str]:
    """Return the ids of all the stored turns of `user`."""
    return {id for (id,) in db.execute(f"SELECT turns.id FROM {_THEIR_TURNS}", {"user": user, "turn": None})}


def _blank_case(case: saved_cases.CaseFields, statements: Sequence[str]) -> saved_cases.CaseFields:
    blanked = case | {"question": blank_out(case["question"], statements)}
    if case.get("history"):
        blanked["history"] = [
            message | {"content": blank_out(message["content"], statements, answer=message["role"] == "assistant")}
            for message in case["history"]
        ]
    return blanked


def _blank_history(db: sqlite3.Connection, user: str, turn_id: str | None, blank: Callable[[str, bool], str]) -> None:
    """Rewrite the turns that later requests are made from."""
    turns = db.execute(
        f"SELECT turns.id, conversation, question, answer, exchanges FROM {_THEIR_TURNS}",
        {"user": user, "turn": turn_id},
    )
    for id, conversation, question, answer, exchanges in turns.fetchall():
        blanked = (
            blank(question, False),
            blank(answer, True),
            exchanges if blank(exchanges, True) == exchanges else "[]",
        )
        if blanked != (question, answer, exchanges):
            db.execute("UPDATE turns SET question = ?, answer = ?, exchanges = ? WHERE id = ?", (*blanked, id))
            db.execute("DELETE FROM turn_vectors WHERE turn = ?", (id,))
            # A summary may put it in other words, so it is written again from the start.
            db.execute("UPDATE conversations SET summary = '', summarised = 0 WHERE id = ?", (conversation,))


def _blanked_json(value: Any, statements: Sequence[str], quotable: str, *, answer: bool) -> Any:
    if isinstance(value, str):
        return blank_out(value, statements, answer=answer, quotable=quotable)
    if isinstance(value, list):
        return [_blanked_json(item, statements, quotable, answer=answer) for item in value]
    if isinstance(value, dict):
        return {
            key: item if key in _NOT_SAID else _blanked_json(item, statements, quotable, answer=answer)
            for key, item in value.items()
        }
    return value


def _may_hold(text: str, statement: str) -> bool:
    """A quick test that spares most texts from being split into sentences."""
    lowered = text.casefold()
    return any(word[:4] in lowered for word in extract_terms(statement) or [statement.casefold()])


def _repeats(sentence: str, statement: str) -> bool:
    """Whether a sentence holds a statement's identifier, or most of its words with its name and numbers."""
    shared = extract_stems(sentence) & extract_stems(statement)
    if shared and compute_coverage(statement, shared) >= _REPEATS and _value(statement, sentence) <= shared:
        return True
    return any(code in sentence for code in _IDENTIFIER.findall(statement))


def _hints_at(sentence: str, statement: str, answer: bool) -> bool:
    """Whether a sentence says little but what a statement tells. An answer may put that in any words."""
    if not (shared := extract_stems(sentence) & extract_stems(statement)):
        return False
    value, asks = _value(statement, sentence), sentence.endswith("?")
    if shared == extract_stems(sentence) and (value or extract_stems(extract_terms(statement)[-1])) <= shared:
        return not asks
    is_named = any(not word.isdigit() for word in value & shared)
    return is_named and (answer or (compute_coverage(sentence, shared) >= _LITTLE_ELSE and not asks))


def _value(statement: str, sentence: str) -> frozenset[str]:
    """Return what a statement tells: its numbers and last name. One in lower case shows as a name in the sentence."""
    name = extract_stems(" ".join(_names(statement)[-1:])) or extract_stems(
        extract_terms(statement)[-1]
    ) & extract_stems(" ".join(_names(sentence)))
    return name | {word for word in extract_stems(statement) if word.isdigit()}


def _names(sentence: str) -> list[str]:
    return [token for token in split_written_words(sentence)[1:] if token[0].isupper() and extract_stems(token)]
