"""What the migrations change inside a released store's JSON."""

import gzip
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from ragcore.evals.case_files import dump_cases
from ragcore.evals.cases import Case
from ragcore.formats import chat, gemini
from ragcore.models.providers.conversion import restore_messages
from ragcore.store.conversations import Conversations
from ragcore.store.database import Database
from ragcore.store.traffic import Logs

CALL = {"id": "c1", "name": "add", "arguments": '{"a": 1}'}


def released(home, sql, *values, version="0.2.0"):
    home.mkdir()
    (home / "ragcore.db").write_bytes(
        gzip.decompress((Path(__file__).parent / f"fixtures/store-{version}.db.gz").read_bytes())
    )
    with closing(sqlite3.connect(home / "ragcore.db")) as db, db:
        db.execute(sql, values)
    return Database(home)


def test_a_recorded_tool_loses_its_credentials_and_nothing_else(home):
    tools = [{"type": "mcp", "mcp": {"accessToken": "s3cret"}}, {"type": "function", "function": {"name": "add"}}]
    record = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": tools, "response": None}
    # Stored without compression, so that a search of the files would find it.
    logs = Logs(released(home, "UPDATE traffic_lines SET record = ?", zlib.compress(json.dumps(record).encode(), 0)))
    (log,) = logs.all()
    assert next(logs.lines(log.id))[1] == record | {"tools": [{"type": "mcp"}, tools[1]]}
    assert not any(b"s3cret" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_nested_and_embedded_credentials_are_removed_from_a_0_3_0_log(home):
    def build_record(tool, secret):
        items = [
            {"type": "configuration_update", "tools": {"add": [tool]}},
            {"role": "user", "content": "Tools:\n" + json.dumps({"type": "tool_search_output", "tools": [tool]})},
            {"type": "function_call_output", "call_id": "c1", "output": f"PORT=80\nDB_PASSWORD={secret}\n"},
        ]
        return {"input": items, "response": {"usage": {"input_tokens": 9}}}

    record = build_record({"type": "mcp", "authorization": "s3cret", "headers": {"X-Shop": "s3cret"}}, "s3cret")
    uncompressed = zlib.compress(json.dumps(record).encode(), 0)
    database = released(home, "UPDATE traffic_lines SET record = ?", uncompressed, version="0.3.0")
    logs = Logs(database)
    records = [record for log in logs.all() for _, record in logs.lines(log.id)]
    assert records and all(record == build_record({"type": "mcp"}, "(secret)") for record in records)
    ((stored_bytes,),) = database.query("SELECT sum(length(record)) FROM traffic_lines")
    assert sum(log.bytes for log in logs.all()) == stored_bytes
    assert not any(b"s3cret" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_only_eval_cases_that_came_from_a_log_are_redacted(home):
    imported = Case(question="Why does DB_PASSWORD=plainword fail?", came_from="traffic")
    pasted = Case(question="Is DB_PASSWORD=example valid?", came_from="pasted")
    sql = "REPLACE INTO eval_cases SELECT id, ? FROM collections"
    database = released(home, sql, dump_cases([imported, pasted]), version="0.3.0")
    lines = database.query("SELECT cases FROM eval_cases")[0][0].splitlines()
    assert [json.loads(line)["question"] for line in lines] == ["Why does DB_PASSWORD=(secret) fail?", pasted.question]


@pytest.mark.parametrize(
    ("format", "server", "replay"),
    [
        (chat, "http://llm/v1", {"http://llm/v1": {"reasoning_content": "signed", "extra_content": {}}}),
        (
            gemini,
            "gemini",
            {
                "role": "model",
                "parts": [{"function_call": {"name": "add", "args": {"a": 1}}, "thought_signature": "signed"}],
            },
        ),
    ],
)
def test_a_stored_call_still_goes_back_to_its_server_with_its_signature(home, format, server, replay):
    blank = {"content": "", "tool_calls": [], "tool_call_id": None, "name": None, "replay": None, "thinking_tokens": 0}
    call = blank | {"role": "assistant", "tool_calls": [CALL], "replay": json.dumps(replay), "thinking_tokens": 9}
    result = blank | {"role": "tool", "content": "2", "tool_call_id": "c1", "name": "add"}
    database = released(
        home, "UPDATE turns SET exchanges = ?", json.dumps([{"id": "e", "call": call, "results": [result]}])
    )
    (exchange,) = Conversations(database, "ana").history("first", reach_tokens=10**6).turns[0].exchanges
    assert (exchange.call.thinking_tokens, exchange.results[0].content) == (9, "2")
    assert "signed" in json.dumps(format.write({}, list(restore_messages(exchange.messages, format, server))))
