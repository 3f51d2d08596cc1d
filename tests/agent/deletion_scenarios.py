"""Scenarios that seed the store with a marker and delete it. Run as a module, it deletes from a second process."""

import json
import os
import signal
import sys
import zlib

from fastapi.testclient import TestClient
from typer.testing import CliRunner

from ragcore import Assistant, Settings, api
from ragcore.cli import main
from ragcore.evals.cases import Case
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import add_turn, collection_cases, save_cases
from ragcore.store import scrubbing, tabs
from ragcore.store.questions import OpenQuestions
from tests.agent.support import MEALS, add_documents, build_router_reply
from tests.servers import Answer

MARKER = "Zqxvandor"
REFUNDS = "How long do refunds take?"
# The marker is in every part except the answering sentence, because answers are kept after a deletion.
POLICY = f"# Refunds\n\n## {MARKER} desk\n\nRefunds take 30 days. The refunds desk is run by {MARKER} staff.\n"


def find_marker_locations(assistant):
    """List the files in the home directory, the exports and the compressed records that contain the marker."""
    contents_by_location = {
        str(file): file.read_bytes() for file in assistant.settings.home.rglob("*") if file.is_file()
    }
    contents_by_location |= {f"export of {user}": assistant.export_user(user) for user in ("ana", "bob")}
    results = assistant.library.database.query("SELECT case_id, turn FROM eval_results WHERE turn NOTNULL")
    contents_by_location |= {f"eval of {case}": zlib.decompress(turn) for case, turn in results}
    return [name for name, data in contents_by_location.items() if MARKER.lower().encode() in data.lower()]


def run_cli(*arguments):
    result = CliRunner().invoke(main.app, arguments)
    assert result.exit_code == 0, result.exception


def create_http_client(assistant):
    return TestClient(api.create_app(assistant), base_url="http://localhost")


def ask_messages(assistant, *messages, conversation="c"):
    return [assistant.ask(message, user="ana", conversation=conversation) for message in messages]


def save_and_evaluate(assistant, turn):
    """Copy a turn's history into an eval case, a run of it, and an unsaved edit of the cases."""
    add_turn(assistant, turn)
    evaluate(settings=assistant.settings)
    rows = [case.to_cells() for case in collection_cases(assistant.settings)]
    draft = {"draft_cases_default": {"cases": {"was": rows, "now": [*rows, {"question": "Is it open?"}]}}}
    tabs.write(assistant.settings.home, "editor", json.dumps(draft))


def seed_fact(harness):
    """Put the marker in a fact, its earlier versions, an unsaved edit, and other conversations' requests."""
    assistant = harness.create_assistant(provider="local")
    turns = ask_messages(
        assistant, f"I live in Old {MARKER}.", f"Actually, I live in {MARKER}.", "Where do I live?", MEALS
    )
    save_and_evaluate(assistant, turns[-1])
    (fact,) = assistant.facts("ana").all()
    assistant.facts("ana").edit(fact.id, f"I live in New {MARKER}.")
    tabs.write(assistant.settings.home, "tab", json.dumps({f"draft_fact_{fact.id}": {"text": MARKER}}))
    OpenQuestions(assistant.library.database, "ana", "c").add(f"I live in {MARKER}. {MEALS}", 4)
    harness.model.script(answer=f"Since you are in {MARKER}, it is $45 [1].", revision=f"In {MARKER} it is $45 [1].")
    ask_messages(harness.create_assistant(helper_calls="always"), MEALS, "What do you know about me?", conversation="d")
    # Chroma writes uninitialized memory into the files of an index that it builds now.
    assistant.library.create("later").add("rooms.md", b"# Rooms\n\nThe Oak room has 14 chairs.")


def seed_conversation(harness):
    """Put the marker in questions, a title, a tool call and its result, a summary and a pending change."""

    def order(name: str) -> str:
        """Look an order up."""
        return f"Order {name} has shipped."

    harness.model.script(
        router=build_router_reply("clarification"),
        answer=lambda body: f"About {MARKER}." if body["messages"][-1]["role"] == "tool" else order_call,
    )
    order_call = Answer(calls=[("order", {"name": MARKER})])
    ask_messages(harness.create_assistant(functions=[order]), f"Has the parcel for {MARKER} shipped?")
    assistant = harness.create_assistant(provider="local")
    turns = ask_messages(assistant, f"I am vegan. The {MARKER} printer jammed.", MEALS, f"Forget {MARKER}")
    save_and_evaluate(assistant, turns[1])
    assistant.conversations("ana").save_summary("c", f"They asked about {MARKER}.", 1)
    OpenQuestions(assistant.library.database, "ana", "c").add(f"Is {MARKER} open?", 4)


def seed_document(harness):
    """Put the marker in a document, requests, receipts, the router's outline, a document list and an eval run."""
    assistant = add_documents(harness.create_assistant(helper_calls="always"), {"refunds.md": POLICY})
    harness.model.script(answer="Refunds take 30 days [1].")
    ask_messages(assistant, REFUNDS, "Which documents do you have?", "Summarise the refunds document", MEALS)
    save_cases(assistant.settings, [Case(id="refunds", question=REFUNDS, answers=("30 days",))])
    evaluate(settings=assistant.settings.replace(provider="local"))


def forget_in_chat(assistant):
    assert MARKER in ask_messages(assistant, "Please forget where I live", conversation="d")[0].answer


def replace_document(assistant):
    assistant.library.collection().add("refunds.md", b"# Refunds\n\nRefunds take 10 days.")


USER_ERASURE_METHODS = {
    "erase_user": lambda assistant: assistant.erase_user("ana"),
    "users erase": lambda assistant: run_cli("users", "erase", "ana", "--yes"),
    "DELETE user": lambda assistant: create_http_client(assistant).delete("/api/users/ana").raise_for_status(),
    "forget everything": lambda assistant: ask_messages(
        assistant, "Forget everything about me", "yes", conversation="d"
    ),
}
DELETION_METHODS = {
    seed_fact: {
        **USER_ERASURE_METHODS,
        "facts.delete": lambda assistant: assistant.facts("ana").delete(assistant.facts("ana").all()[0].id),
        "forget in chat": forget_in_chat,
    },
    seed_conversation: {
        **USER_ERASURE_METHODS,
        "conversations.delete": lambda assistant: assistant.conversations("ana").delete("c"),
        "DELETE conversation": lambda assistant: create_http_client(assistant).delete("/api/conversations/c?user=ana"),
    },
    seed_document: {
        "collection.delete": lambda assistant: assistant.library.collection().delete("refunds.md"),
        "DELETE document": lambda assistant: create_http_client(assistant).delete("/api/documents/refunds.md"),
        "library.delete": lambda assistant: assistant.library.delete("default"),
        "replace": replace_document,
    },
}


if __name__ == "__main__":
    method, *options = sys.argv[1:]
    if "--kill" in options:  # after the rows are deleted, and before any file is scrubbed
        scrubbing.scrub_home = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
    delete = next(methods[method] for methods in DELETION_METHODS.values() if method in methods)
    delete(Assistant(Settings(provider="local", collection="default")))
