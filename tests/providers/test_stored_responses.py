"""A released store's replies, read as `Response` and `Usage`."""

import json
import zlib

import pytest

from ragcore.agent.records import load_turn, summarize_turn
from ragcore.formats.base import Response, Usage
from tests.test_store_upgrades import released

STORED_REPLY = {
    "text": "Hi.",
    "prompt_tokens": 470,
    "cached_tokens": 400,
    "output_tokens": 2,
    "thinking_tokens": 5,
    "model_version": "model-001",
    "cut_off": True,
}


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_stored_reply_keeps_its_counts_model_and_finish_reason(home, version):
    sql = "UPDATE turn_records SET record = json_replace(record, '$.calls[0].reply', json(?))"
    database = released(home, sql, json.dumps(STORED_REPLY), version=version)
    turns = [load_turn(record) for (record,) in database.query("SELECT record FROM turn_records")]
    turn = next(turn for turn in turns if turn.calls)
    usage = Usage(input_tokens=470, cache_read_tokens=400, output_tokens=7, thinking_tokens=5)
    assert turn.calls[0].reply == Response(text="Hi.", usage=usage, model="model-001", finish_reason="length")
    assert (turn.calls[0].input_tokens, turn.calls[0].output_tokens) == (470, 7)
    summary = summarize_turn(turn)["calls"][0]
    assert (summary["provider_tokens"], summary["output_tokens"]) == (470, 2)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_the_replies_in_eval_results_are_migrated_too(home, version):
    rows = released(home, "SELECT 1", version=version).query("SELECT turn FROM eval_results")
    replies = [call.reply for (record,) in rows for call in load_turn(zlib.decompress(record).decode()).calls]
    assert {(reply.model, reply.finish_reason, reply.usage) for reply in replies} == {("extractive", "stop", None)}
