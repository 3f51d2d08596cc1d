"""Deleted text is absent from later requests, from exports, and from every file in the home directory."""

import json
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from ragcore import Assistant, Callback
from ragcore.errors import InvalidInputError, StoreError
from ragcore.evals.cases import Case
from ragcore.evals.runner import evaluate
from ragcore.evals.runs import Runs
from ragcore.evals.suites import add_turn, collection_cases, save_cases
from ragcore.store import scrubbing
from ragcore.store.traffic import Logs
from tests.agent.deletion_scenarios import (
    DELETION_METHODS,
    MARKER,
    POLICY,
    REFUNDS,
    ask_messages,
    create_http_client,
    find_marker_locations,
    replace_document,
    run_cli,
    seed_conversation,
    seed_document,
    seed_fact,
)
from tests.agent.support import MEALS, add_documents, get_request_text
from tests.servers import Collector

ALL_METHODS = [(seed, method) for seed in DELETION_METHODS for method in DELETION_METHODS[seed]]
ONE_METHOD_PER_KIND = [
    (seed_conversation, "erase_user"),
    (seed_conversation, "conversations.delete"),
    (seed_fact, "facts.delete"),
    (seed_document, "collection.delete"),
    (seed_document, "replace"),
]
# For each scenario, a question whose turn contains the marker, and the model's answer.
CONCURRENT_TURNS = {
    seed_fact: (MEALS, f"Since you are in {MARKER}, it is $45 [1]."),
    seed_conversation: (f"I work in {MARKER}. {MEALS}", "It is $45 [1]."),
    seed_document: (REFUNDS, "Refunds take 30 days [1]."),
}


def parametrize_methods(methods):
    return pytest.mark.parametrize(("seed", "method"), methods, ids=lambda value: getattr(value, "__name__", value))


def seed_marker(harness, seed):
    assistant = harness.create_assistant(provider="local", collection="default")
    assistant.ask("I live in York.", user="bob", conversation="c")
    seed(harness)
    assert find_marker_locations(assistant)
    return assistant


def assert_only_marker_deleted(assistant):
    assert find_marker_locations(assistant) == []
    assert [turn.question for turn in assistant.turns("c", user="bob")] == ["I live in York."]
    assert all(assistant.turns(conversation.id, user="ana") for conversation in assistant.conversations("ana").newest())


def ask_and_interrupt(harness, question, answer, action, **options):
    """Ask a question, and call `action` while the turn waits for the model's answer."""
    outcomes = []

    def send_reply(body):
        with ThreadPoolExecutor(1) as executor:
            outcomes.append((executor.submit(action), body))
        return answer

    harness.model.script(answer=[send_reply, answer], revision=answer)
    turn = harness.create_assistant(helper_calls="always").ask(
        question, **{"user": "ana", "conversation": "c"} | options
    )
    ((outcome, request_body),) = outcomes
    outcome.result()
    return turn, json.dumps(request_body)


def delete_in_subprocess(method, *options):
    command = [sys.executable, "-m", "tests.agent.deletion_scenarios", method, *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2]).returncode


@parametrize_methods(ALL_METHODS)
def test_deleted_marker_is_absent_from_files_and_exports(openai, seed, method):
    assistant = seed_marker(openai, seed)
    DELETION_METHODS[seed][method](assistant)
    assert_only_marker_deleted(assistant)


# A turn whose collection is deleted fails, so it is tested separately.
@parametrize_methods([(seed, method) for seed, method in ALL_METHODS if method != "library.delete"])
def test_marker_deleted_during_turn_is_not_stored_again(openai, seed, method):
    assistant = seed_marker(openai, seed)
    _, request = ask_and_interrupt(openai, *CONCURRENT_TURNS[seed], lambda: DELETION_METHODS[seed][method](assistant))
    assert MARKER in request
    assert_only_marker_deleted(assistant)


@parametrize_methods(ONE_METHOD_PER_KIND)
def test_marker_deleted_by_second_process_during_turn_is_not_stored_again(openai, seed, method):
    assistant = seed_marker(openai, seed)
    exit_codes = []
    _, request = ask_and_interrupt(
        openai, *CONCURRENT_TURNS[seed], lambda: exit_codes.append(delete_in_subprocess(method))
    )
    assert MARKER in request
    assert exit_codes == [0]
    assert_only_marker_deleted(assistant)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@parametrize_methods(ONE_METHOD_PER_KIND)
def test_killed_deletion_is_completed_at_next_start(openai, seed, method):
    assistant = seed_marker(openai, seed)
    assert delete_in_subprocess(method, "--kill") == -signal.SIGKILL
    assert find_marker_locations(assistant)
    Assistant(assistant.settings)
    assert_only_marker_deleted(assistant)


def test_turn_of_deleted_conversation_answers_with_not_stored_notice(openai):
    assistant = openai.create_assistant()
    turn, _ = ask_and_interrupt(openai, MEALS, "It is $45 [1].", lambda: assistant.conversations("ana").delete("c"))
    assert (turn.answer, turn.conversation) == ("It is $45 [1].", None)
    assert "nothing of the turn was stored" in turn.notices[-1]
    assert assistant.conversations("ana").newest() == []
    (later_turn,) = ask_messages(assistant, MEALS)
    assert assistant.turns("c", user="ana") == [later_turn]


def test_turn_is_stored_intact_after_unrelated_concurrent_deletions(openai):
    assistant = add_documents(
        openai.create_assistant(provider="local"), {"rooms.md": "# Rooms\n\nThe Oak room has 14 chairs."}
    )
    assistant.library.create("other").add("leave.md", b"# Leave\n\nNobody gets leave.")
    ask_messages(assistant, "I live in York.", MEALS)
    ask_messages(assistant, MEALS, conversation="d")
    unrelated_fact = assistant.facts("ana").add("My cat is called Tibbles.")

    def delete_others():
        assistant.erase_user("bob")
        assistant.conversations("ana").delete("d")
        assistant.library.delete("other")
        assistant.facts("ana").delete(unrelated_fact.id)

    turn, _ = ask_and_interrupt(openai, MEALS, "In York it is $45 [1].", delete_others)
    stored = assistant.turns("c", user="ana")[-1]
    assert (stored.id, stored.answer, stored.context) == (turn.id, turn.answer, turn.context)
    assert "I live in York." in get_request_text(stored)
    assert "Tibbles" not in get_request_text(stored)


def test_turn_of_deleted_collection_stores_no_document_text(openai):
    assistant = seed_marker(openai, seed_document)
    with suppress(InvalidInputError):
        ask_and_interrupt(openai, *CONCURRENT_TURNS[seed_document], lambda: assistant.library.delete("default"))
    assert_only_marker_deleted(assistant)


@pytest.mark.parametrize("question", [REFUNDS, "Say that more briefly"])
def test_answer_from_document_replaced_during_turn_is_not_in_next_request(openai, question):
    assistant = add_documents(openai.create_assistant(), {"refunds.md": POLICY})
    openai.model.script(answer="Refunds take 30 days [1].")
    ask_messages(assistant, REFUNDS)
    ask_and_interrupt(openai, question, "They take 30 days.", lambda: replace_document(assistant))
    openai.model.script()
    (turn,) = ask_messages(assistant, REFUNDS)
    assert "10 days" in get_request_text(turn)
    assert "take 30 days" not in get_request_text(turn)


def test_statement_forgotten_during_turn_is_not_stored_with_request(openai):
    assistant = openai.create_assistant(provider="local")
    ask_messages(assistant, f"The {MARKER} printer jammed.", MEALS)

    def forget_statement():
        with assistant.library.database.erasing() as db:
            assistant.facts("ana").forget(db, [f"The {MARKER} printer jammed."])

    _, request = ask_and_interrupt(openai, MEALS, "It is $45 [1].", forget_statement)
    assert MARKER in request
    assert find_marker_locations(assistant) == []
    assert [turn.question for turn in assistant.turns("c", user="ana")[1:]] == [MEALS, MEALS]


def test_fact_edited_during_turn_is_not_in_next_request(openai):
    assistant = openai.create_assistant()
    fact = assistant.facts("ana").add("I live in Leeds.")
    answer = "You live in Leeds. It is $45 [1]."
    ask_and_interrupt(openai, MEALS, answer, lambda: assistant.facts("ana").edit(fact.id, "I live in York."))
    (turn,) = ask_messages(assistant, MEALS)
    assert "York" in get_request_text(turn)
    assert "Leeds" not in get_request_text(turn)


def test_deleted_turn_cannot_be_answered_again_or_saved_as_case(local):
    assistant = local.create_assistant()
    (turn,) = ask_messages(assistant, f"What is the meal allowance in {MARKER}?")
    assistant.erase_user("ana")
    for copy_turn in (lambda: assistant.answer_again(turn, 900), lambda: add_turn(assistant, turn)):
        with pytest.raises(InvalidInputError, match="was deleted"):
            copy_turn()
    assert find_marker_locations(assistant) == []


def test_erasing_user_deletes_only_cases_from_their_conversations(local):
    assistant = local.create_assistant()
    save_cases(assistant.settings, [Case(id="written", question=MEALS, answers=("$45",))])
    for user in ("ana", "bob"):
        add_turn(assistant, assistant.ask(f"How many days of leave does {user} get in Berlin?", user=user))
    run = evaluate(settings=assistant.settings)
    assert len(json.loads(assistant.export_user("ana"))["eval_cases"]) == 1

    assert create_http_client(assistant).delete("/api/users/ana").json() == {"conversations": 1, "facts": 0, "cases": 1}
    expected = [MEALS, "How many days of leave does bob get in Berlin?"]
    assert [case.question for case in collection_cases(assistant.settings)] == expected
    assert [case.question for case, _ in Runs(assistant.settings).get(run.id).scored] == expected


@pytest.mark.parametrize(("seed", "method"), [(seed_conversation, "erase_user"), (seed_document, "replace")])
def test_marker_deleted_during_eval_is_not_stored_with_results(openai, seed, method):
    assistant = seed_marker(openai, seed)

    requests = []

    class DeleteDuringFirstCase(Callback):
        def before_model(self, candidates, purpose):
            requests.append(repr(candidates))
            if len(requests) == 1:
                DELETION_METHODS[seed][method](assistant)

    save_cases(assistant.settings, [*collection_cases(assistant.settings), Case(question="Who approves a claim?")])
    run = evaluate(assistant=openai.create_assistant(provider="local", callbacks=[DeleteDuringFirstCase()]))
    assert MARKER in requests[0]
    assert "A manager" in run.scored[-1][1].answer
    assert_only_marker_deleted(assistant)


def test_erasing_user_reports_external_collector(local):
    with Collector() as collector:
        url = collector.url
        assistant = local.create_assistant(phoenix=url)
        assert url in ask_messages(assistant, "I am vegan.", "Forget everything about me", "yes")[-1].answer
        assert url in create_http_client(assistant).delete("/api/users/ana").json()["remaining"]
    assert local.create_assistant().erase_user("ana").remaining == ""


def test_deleted_traffic_log_is_absent_from_files(local):
    assistant = local.create_assistant()
    with assistant.library.database.transaction() as db:
        db.execute("INSERT INTO traffic_logs (id, kind, name, updated) VALUES (1, 'file', ?, 0)", [MARKER])
    assert find_marker_locations(assistant)
    Logs(assistant.library.database).delete(1)
    assert find_marker_locations(assistant) == []


@pytest.mark.parametrize(
    "message",
    [
        f"My OpenAI key is sk-{MARKER}0123456789",
        f"Remember that my pwd is {MARKER.lower()}",
        f"My password is {MARKER}2.",
    ],
)
def test_secret_is_neither_stored_nor_sent_and_reply_reports_it(openai, message):
    assistant = openai.create_assistant()
    (turn,) = ask_messages(assistant, f"I live in Leeds. {message}")
    assert "have not stored it" in turn.answer
    assert turn.remembered == ("I live in Leeds.",)
    with pytest.raises(InvalidInputError, match="not stored"):
        assistant.facts("ana").add(message)
    assert find_marker_locations(assistant) == []
    assert MARKER.lower() not in json.dumps(openai.get_request_bodies()).lower()


def test_deleted_document_is_not_used_but_transcript_keeps_answer(local):
    assistant = add_documents(local.create_assistant(), {"refunds.md": "# Refunds\n\nRefunds take 30 days.\n"})
    first, _, meals = ask_messages(assistant, REFUNDS, "Can you condense that?", MEALS)
    assistant.library.collection().delete("refunds.md")
    later_turns = ask_messages(assistant, REFUNDS, "What did you say about refunds?", MEALS)
    for turn in (*later_turns, assistant.answer_again(first, 900)):
        assert "30 days." not in turn.answer
        assert not (turn.calls and "take 30 days" in get_request_text(turn))
    assert not assistant.replan(first, 900).context.count("Refunds")
    stored = assistant.turns("c", user="ana")
    assert stored[0].answer == first.answer
    assert "deleted or changed" in stored[0].notices[0]
    assert stored[2].context == meals.context


def test_changed_document_invalidates_only_removed_text(local):
    assistant = add_documents(local.create_assistant(), {"refunds.md": "# Refunds\n\nRefunds take 30 days.\n"})
    (first,) = ask_messages(assistant, REFUNDS)
    add_documents(assistant, {"refunds.md": "# Refunds\n\nRefunds take 30 days.\n\n## Returns\n\nReturns are free.\n"})
    assert assistant.turns("c", user="ana") == [first]
    add_documents(assistant, {"refunds.md": "# Refunds\n\nRefunds take 10 days.\n"})
    (again,) = ask_messages(assistant, REFUNDS)
    assert "10 days" in again.answer
    assert "take 30 days" not in get_request_text(again)


def test_deletion_raises_if_reader_blocks_scrubbing(local, monkeypatch):
    monkeypatch.setattr(scrubbing, "READER_TIMEOUT_SECONDS", 0.05)
    assistant = local.create_assistant()
    assistant.facts("ana").add(f"I live in {MARKER}.")
    with closing(sqlite3.connect(assistant.library.database.path, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM facts").fetchall()
        with pytest.raises(StoreError, match=r"still in the files.*users scrub"):
            assistant.erase_user("ana")
    assert not assistant.facts("ana").all()
    run_cli("users", "scrub")
    assert find_marker_locations(assistant) == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_new_home_has_owner_only_permissions(local, home):
    assistant = local.create_assistant()
    assistant.ask(MEALS)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, *home.glob("ragcore.db*"))}
    assert modes == {"home": 0o700, "ragcore.db": 0o600, "ragcore.db-wal": 0o600, "ragcore.db-shm": 0o600}
