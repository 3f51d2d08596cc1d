"""Which documents each stored turn drew on, so that their text can follow them when they are deleted or changed."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from ragcore.store import deletions

DELETED = "(deleted)"
# What later requests see in place of an answer that they may not use.
WITHHELD = "(This answer is left out: its documents have changed or are not available.)"
# The source of a text that describes the whole collection: the list of documents, or the router's outline.
WHOLE_COLLECTION = ""
LISTING_ID = "overview:list"
_NOTICE = "A document that this turn drew on was deleted or changed, so its text was taken out of this record."

_Record = dict[str, Any]


def link(db: sqlite3.Connection, turn: str, collection: str, sent_by_source: Mapping[str, bool]) -> None:
    """Note the documents whose text is in a turn's record, and whether each was in its answer's request."""
    rows = [(turn, collection, source, sent) for source, sent in sent_by_source.items()]
    db.executemany("INSERT INTO turn_sources VALUES (?, ?, ?, ?)", rows)


class CurrentDocuments:
    """The current text of the documents, read on demand."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._get_text = cache(partial(_read_text, db))

    def contains(self, collection: str, source: str, text: str) -> bool:
        """Return whether a document still holds `text`. White space is ignored, since a reader may change it."""
        return "".join(text.split()) in self._get_text(collection, source)


def forget_documents(db: sqlite3.Connection, collection: str, sources: Iterable[str]) -> None:
    """Remove from stored turns and eval runs whatever these documents no longer say. The answers stay."""
    sources = set(sources)
    document_scopes = (deletions.document_scope(collection, source) for source in sources)
    deletions.record_deletion(db, deletions.ANY_DOCUMENT, deletions.collection_scope(collection), *document_scopes)
    documents = CurrentDocuments(db)
    affected_turns = db.execute(
        """SELECT DISTINCT turn FROM turn_sources
           WHERE collection = ? AND source IN (SELECT value FROM json_each(?))""",
        (collection, json.dumps([WHOLE_COLLECTION, *sources])),
    )
    for (turn_id,) in affected_turns.fetchall():
        forget_in_turn(db, turn_id, sources, documents)
    _forget_in_eval_runs(db, collection, sources, documents)


def forget_in_turn(db: sqlite3.Connection, turn_id: str, sources: set[str], documents: CurrentDocuments) -> None:
    """Remove from one stored turn whatever the documents named by `sources` no longer say."""
    record = json.loads(db.execute("SELECT record FROM turn_records WHERE turn = ?", (turn_id,)).fetchone()[0])
    if remove_passages(record, sources, documents):
        withhold_answer(db, turn_id)
    db.execute("UPDATE turn_records SET record = ? WHERE turn = ?", (json.dumps(record, ensure_ascii=False), turn_id))
    db.execute("DELETE FROM turn_sources WHERE turn = ? AND source = ?", (turn_id, WHOLE_COLLECTION))


def _forget_in_eval_runs(
    db: sqlite3.Connection, collection: str, sources: set[str], documents: CurrentDocuments
) -> None:
    results = db.execute(
        """SELECT eval_results.rowid FROM eval_results JOIN eval_runs ON eval_runs.id = run
           JOIN collections ON collections.id = collection WHERE name = ? AND turn NOTNULL""",
        (collection,),
    )
    for (rowid,) in results.fetchall():
        (packed,) = db.execute("SELECT turn FROM eval_results WHERE rowid = ?", (rowid,)).fetchone()
        text = zlib.decompress(packed)
        record = json.loads(text)
        remove_passages(record, sources, documents)
        if record != json.loads(text):
            packed = zlib.compress(json.dumps(record).encode())
            db.execute("UPDATE eval_results SET turn = ? WHERE rowid = ?", (packed, rowid))


def _read_text(db: sqlite3.Connection, collection: str, source: str) -> str:
    """Return a document's headings and text, without white space."""
    chunks = db.execute(
        """SELECT headings, text FROM chunks JOIN documents ON documents.id = document
           JOIN collections ON collections.id = collection WHERE name = ? AND source = ? ORDER BY position""",
        (collection, source),
    )
    return "".join("".join(part.split()) for headings, text in chunks for part in (*json.loads(headings), text))


def remove_passages(record: _Record, sources: set[str], documents: CurrentDocuments) -> bool:
    """Remove from a turn's `record` the passages that `sources` no longer hold, and any outline of the collection.

    Returns:
        Whether the answer's request had any of those passages.
    """

    def is_gone(passage: _Record) -> bool:
        changed = passage["source"] in sources and not all(
            documents.contains(record["collection"], passage["source"], sentence["text"])
            for sentence in passage["sentences"]
        )
        return changed or passage["id"] == LISTING_ID

    for call in record["calls"]:
        if call["purpose"] == "router" and call["receipt"]:
            call["request"] = None
            _unlabel(call["receipt"], ["outline"])
    passages = record["candidates"]["passages"] if record["candidates"] else []
    if not (gone := [passage["id"] for passage in passages if is_gone(passage)]):
        return False
    passages[:] = [passage for passage in passages if passage["id"] not in gone]
    receipts = [record["receipt"], *(call["receipt"] for call in record["calls"] if call["receipt"])]
    if not sum(_unlabel(receipt, gone) for receipt in receipts):
        return False
    record.update(context=DELETED, draft=None, verdict=None, decisions=[])
    record["notices"] = list(dict.fromkeys([*record["notices"], _NOTICE]))
    for call in record["calls"]:
        call["request"] = None
        if call["reply"]:
            call["reply"].update(text="", also_relevant="", replay=None)
    return True


def _unlabel(receipt: _Record, passages: Sequence[str]) -> int:
    """Clear the opening words of some passages from a receipt, and count the tokens of theirs that were sent."""
    ids = tuple(f"{kind}:{id}:" for id in passages for kind in ("sentence", "label"))
    items = [item for item in receipt["items"] if f"{item['id']}:".startswith(ids)]
    for item in items:
        item["label"] = DELETED
    return sum(item["kept_tokens"] for item in items)


def withhold_answer(db: sqlite3.Connection, turn: str) -> None:
    """Keep a turn's answer out of later requests, with the later answers that had only the conversation to go on."""
    conversation, position = db.execute("SELECT conversation, position FROM turns WHERE id = ?", (turn,)).fetchone()
    withheld = db.execute(
        """UPDATE turns SET answer = :withheld WHERE conversation = :chat AND position >= :position AND (
               id = :turn OR NOT EXISTS (SELECT 1 FROM turn_sources WHERE turn = turns.id AND sent))
           RETURNING id""",
        {"withheld": WITHHELD, "chat": conversation, "position": position, "turn": turn},
    )
    db.executemany("DELETE FROM turn_vectors WHERE turn = ?", withheld.fetchall())
    db.execute("UPDATE conversations SET summary = '', summarised = 0 WHERE id = ?", (conversation,))
