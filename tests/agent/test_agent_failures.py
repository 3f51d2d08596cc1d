"""Provider errors, storage errors and killed processes."""

import json
import logging
import signal
import subprocess
import sys
import traceback

import pytest

from ragcore.agent.records import dump_turn, summarize_turn
from ragcore.errors import ModelError, QuotaError, StoreError
from ragcore.models.chat import Wait
from tests.agent.support import MEALS
from tests.servers import Answer, Failure

KEY = "sk-test-0123456789abcdefSECRET"


def test_rate_limited_helpers_do_not_affect_answer_or_history(remote):
    assistant = remote.create_assistant(helper_calls="always")
    first = assistant.ask("Hello", conversation="c")
    remote.model.script(**dict.fromkeys(("router", "validator"), Failure(429, retry_after=0)))
    turn = assistant.ask(f"I work in Berlin. {MEALS}", conversation="c")
    assert "$45" in turn.answer
    assert turn.verdict.ok
    assert turn.remembered == ("I work in Berlin.",)
    assert [call.purpose for call in turn.calls if call.failure] == ["router", "validator"]
    assert len(turn.notices) == 2
    assert assistant.turns("c") == [first, turn]


def test_helper_over_budget_is_skipped_with_notice(openai):
    assistant = openai.create_assistant(helper_calls="always")
    openai.model.script(answer="The meal allowance on a business trip is $45 a day [1]. " * 80)
    turn = assistant.ask(MEALS)
    assert turn.verdict.by == "checks"
    assert "budget allows 1,200" in turn.notices[0]
    assert not openai.get_request_bodies("validator")


def test_rate_limited_answer_emits_wait_and_retries(remote):
    remote.model.script(answer=[Failure(429, retry_after=0.01), "It is $45 [1]."])
    wait, *_, turn = remote.create_assistant(one_call=True).stream(MEALS)
    assert isinstance(wait, Wait)
    assert turn.answer == "It is $45 [1]."


@pytest.mark.parametrize(
    ("reply", "error_type", "error_pattern"),
    [
        (Answer(finish="length", thinking_tokens=1024), ModelError, "(?i)thinking"),
        (Answer(), ModelError, "(?i)empty"),
        (Answer("Late.", stall=5), ModelError, "(?i)time"),
        (Failure(429, daily=True), QuotaError, "local"),
        (Failure(404), ModelError, "RAGCORE_MODEL"),
    ],
)
def test_failed_answer_raises_descriptive_error_and_stores_no_turn(remote, reply, error_type, error_pattern):
    remote.model.script(answer=reply)
    assistant = remote.create_assistant(one_call=True, timeout_seconds=0.1 if getattr(reply, "stall", 0) else 60)
    with pytest.raises(error_type, match=error_pattern):
        assistant.ask(f"I work in Berlin. {MEALS}")
    assert not assistant.conversations().newest()
    assert not assistant.facts().all()


def test_truncated_stream_is_stored_once_as_interrupted(remote):
    assistant = remote.create_assistant()
    remote.model.script(answer=[Answer("The allowance is", finish=None), "It is $45 [1]."])
    with pytest.raises(ModelError):
        assistant.ask(MEALS, conversation="c")
    assistant.ask(MEALS, conversation="c")
    stored = [(turn.answer, turn.interrupted) for turn in assistant.turns("c")]
    assert stored == [("The allowance is", True), ("It is $45 [1].", False)]


def test_full_disk_raises_store_error_and_loses_no_data(local):
    assistant = local.create_assistant()
    first = assistant.ask(MEALS, conversation="c")
    # SQLite's page limit raises the same error as a full disk.
    database = assistant.library.database
    database.query("VACUUM")
    database.query("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match=r"disk is full.*free space"):
        assistant.ask(f"I work in Berlin. {MEALS}", conversation="c")
    assert assistant.turns("c") == [first]
    assert not assistant.facts().all()
    database.query("PRAGMA max_page_count = 1000000")
    assert assistant.ask(MEALS, conversation="c").position == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_finished_turns_survive_sigkill(local):
    script = (
        "import itertools, ragcore\n"
        "assistant = ragcore.Assistant()\n"
        "for n in itertools.count():\n"
        "    print(assistant.ask(f'My badge number is {n}.', conversation='c').id, flush=True)\n"
    )
    finished_ids = []
    for turn_count in (3, 11):
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child:
            finished_ids += [child.stdout.readline().strip() for _ in range(turn_count)]
            child.send_signal(signal.SIGKILL)
            finished_ids += child.stdout.read().split()
    assistant = local.create_assistant()
    stored = assistant.turns("c")
    assert set(finished_ids) <= {turn.id for turn in stored}
    assert [turn.position for turn in stored] == list(range(len(stored)))
    assert [fact.text for fact in assistant.facts().all()] == [stored[-1].question]
    assert assistant.library.database.query("PRAGMA integrity_check")[0][0] == "ok"
    assert "$45" in assistant.ask(MEALS, conversation="c").answer


def test_echoed_api_key_is_absent_from_store_logs_exports_and_errors(remote, home, caplog):
    caplog.set_level(logging.DEBUG)
    assistant = remote.create_assistant(api_key=KEY, helper_calls="always")
    echo = Failure(400, f"Request with key {KEY} is wrong.")
    remote.model.script(router=echo, validator=Failure(401, f"Incorrect API key: {KEY}"))
    turn = assistant.ask(MEALS)
    remote.model.script(answer=echo)
    with pytest.raises(ModelError) as exc_info:
        assistant.ask(MEALS)
    assert KEY in json.dumps(remote.server.requests[0].headers)
    assert turn.notices
    outputs = [dump_turn(turn), json.dumps(summarize_turn(turn)), caplog.text, repr(assistant.settings)]
    assert not any(KEY in text for text in [*outputs, *traceback.format_exception(exc_info.value)])
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())
