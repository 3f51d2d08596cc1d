"""Whatever a release stored opens, whole, in this version. scripts/store_fixture.py wrote the stores."""

import gzip
from dataclasses import replace
from pathlib import Path

import pytest

from ragcore import Assistant, Budget, Settings
from ragcore.evals.lab.sweep import last_sweep
from ragcore.evals.runs import Runs
from ragcore.evals.suites import load_suite
from ragcore.store.presets import Presets
from ragcore.store.questions import OpenQuestions
from ragcore.store.traffic import Logs
from ragcore.traffic import runs
from ragcore.traffic.replay import Replay

STORES = sorted((Path(__file__).parent / "fixtures").glob("store-*.db.gz"))


@pytest.mark.parametrize("store", STORES, ids=lambda path: path.name)
def test_a_released_store_opens_whole(store, home):
    home.mkdir()
    (home / "ragcore.db").write_bytes(gzip.decompress(store.read_bytes()))
    settings = Settings(collection="default", rerank=False)
    assistant = Assistant(settings)

    assert assistant.library.collection().profile().rules == "Be kind."
    assert [(f.text, f.pinned) for f in assistant.facts("ana").all()] == [("I work in the Lisbon office.", True)]
    _, sum_turn, lookup = assistant.turns("first", user="ana")
    assert sum_turn.tool_runs[0].result == '{"result": 7}'
    assert "7" in assistant.answer_again(replace(sum_turn, conversation=None), 900).answer
    assert "25 days" in assistant.replan(lookup, 500).context
    assert Presets(assistant.library.database).all() == {"Lean": Budget(500, caps={"retrieval": 128})}
    suite = load_suite(settings)
    (run,) = Runs(settings).recent()
    assert "25 days" in run.turn(suite.cases[0].id).answer
    assert not last_sweep(suite, settings).to_frame().empty
    if store.name != "store-0.1.0.db.gz":
        assert [fact.text for fact in assistant.facts("bo").superseded()] == ["I live in Leeds."]
        (log,) = (logs := Logs(assistant.library.database)).all()
        assert len(Replay(runs.from_store(logs, log.id)).requests) == log.requests > 0
    if store.name not in ("store-0.1.0.db.gz", "store-0.2.0.db.gz"):
        public_articles = assistant.library.collection().filtered({"audience": "public"}).documents()
        assert [(article.source, article.metadata["team"]) for article in public_articles] == [
            ("help.json#1", "facilities")
        ]
        assert [turn.where for turn in assistant.turns("filtered", user="cy")] == [{"audience": "public"}]
        assert assistant.conversations("cy").pending("pending") == '{"everything":true}'
        assert OpenQuestions(assistant.library.database, "cy", "unanswered").all() == {"Is the canteen open?": 0}
        assert [case.came_from for case in suite.cases] == [None, "chat"]

    # The fixture has no vector index, so this also rebuilds one.
    turn = assistant.ask("Which form do I report sickness on?", conversation="first", user="ana")
    assert "HR-7" in turn.answer
    assert turn.position == 3
