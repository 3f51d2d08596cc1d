"""Recall of old messages, and the running summary."""

import json
import re

import pytest

from ragcore.agent import prompts, summary
from ragcore.agent.inputs import to_messages
from ragcore.budget.templates import IDENTIFIERS_HEADING
from tests.agent.support import (
    MEALS,
    add_documents,
    assert_within_budget,
    extract_messages,
    get_request_text,
    list_purposes,
)
from tests.agent.test_agent_memory import record_embedded_texts

FIRST_MESSAGES = [
    "My laptop won't connect to the dock. The ticket is INC-48213.",
    "I already tried restarting it and swapping the cable.",
    "The order number for the dock is 77120-B.",
    "OK, let's go with a replacement rather than a repair.",
]
FILLER_QUESTIONS = [
    MEALS,
    "How do I reset the VPN certificate?",
    "How much annual leave do staff in Austin get?",
    "Who approves a claim?",
]
ORDERS = {"orders.md": "# Orders\n\nTickets are handled in priority order. Each order gets a number from Finance.\n"}
EXPECTED_BY_QUESTION = {
    "What was my ticket number?": "INC-48213",
    "What have I already tried?": "swapping the cable",
    "What is the order number I gave you?": "77120-B",
    "What did we decide?": "replacement",
}


def run_long_conversation(assistant, turns=23):
    return [
        assistant.ask(message, conversation="c") for message in [*FIRST_MESSAGES, *FILLER_QUESTIONS * turns][:turns]
    ]


def test_first_turns_are_recalled_in_turn_24_at_700_tokens(every_provider):
    run_long_conversation(add_documents(every_provider.create_assistant(provider="local", budget=700), ORDERS))
    history = to_messages(every_provider.create_assistant().conversations().dialogue("c"))
    assistant = every_provider.create_assistant(budget=700, memory=False)
    for question, expected in EXPECTED_BY_QUESTION.items():
        for turn in (assistant.rehearse(question, history=history), assistant.ask(question, conversation="c")):
            assert expected in get_request_text(turn), question
            assert not turn.context, question
            assert every_provider.model or expected in turn.answer
            assert_within_budget(turn, 700)
    assert any(item.kind == "recalled" for item in assistant.replan(turn, 500).receipt.items)

    # Without recall, no old message is restored, and only the digest's list of identifiers has the ticket number.
    assistant = every_provider.create_assistant(budget=700, recall=False)
    for question in ("Hello", *EXPECTED_BY_QUESTION):
        turn = assistant.rehearse(question, history=history)
        assert not any(item.kind == "recalled" for item in turn.receipt.items)
    lines = get_request_text(assistant.rehearse("Hello", history=history)).splitlines()
    assert [line for line in lines if "INC-48213" in line] == [f"{IDENTIFIERS_HEADING.strip()} INC-48213"]


@pytest.mark.parametrize(
    ("statement", "question"),
    [
        ("I have used 10 days of annual leave.", "How many days of annual leave do I get in Austin?"),
        ("My VPN certificate expired.", "How do I reset the VPN certificate?"),
        ("I spent $60 on a meal on my business trip.", MEALS),
        (MEALS, MEALS),
    ],
)
def test_document_question_is_not_answered_from_user_messages(local, statement, question):
    assistant = local.create_assistant()
    assistant.ask(statement, conversation="c")
    assert assistant.ask(question, conversation="c").citations


def test_each_message_is_embedded_once_even_if_stored_without_vector(local, monkeypatch):
    run_long_conversation(local.create_assistant(recall=False), turns=6)
    embedded = record_embedded_texts(monkeypatch)
    local.create_assistant().ask(MEALS, conversation="c")
    assert embedded.count(FIRST_MESSAGES[0]) == 1
    embedded = record_embedded_texts(monkeypatch)
    local.create_assistant().ask(MEALS, conversation="c")
    assert not set(FIRST_MESSAGES) & set(embedded)


def test_conversation_records_its_collection(local):
    local.create_assistant().ask(MEALS)
    assert [conversation.collection for conversation in local.create_assistant().conversations().newest()] == [
        "default"
    ]


def test_evicted_turns_are_summarized_in_batches_and_forgetting_resets_summary(openai):
    def is_summary_request(body):
        return extract_messages(body)[0][1].startswith(prompts.SUMMARY)

    def build_reply(body):
        if not is_summary_request(body):
            return "Staff get some days. [1]"
        return json.dumps(
            {"summary": " ".join(re.findall(r"INC-\d+", extract_messages(body)[-1][1])) + " meal leave" * 200}
        )

    openai.model.script(answer=build_reply)
    assistant = openai.create_assistant(budget=500, summary=True, validator=False)
    turns = run_long_conversation(assistant, turns=26)
    text, summarized_count = assistant.conversations().summary("c")
    assert summarized_count == summary.BATCH_TURNS * sum("summary" in list_purposes(turn) for turn in turns) >= 12
    (item,) = (item for item in turns[-1].receipt.items if item.kind == "summary")
    assert "INC-48213" in text
    assert text in get_request_text(turns[-1])
    assert item.tokens < 90
    for turn in turns:
        assert_within_budget(turn, 500)

    openai.create_assistant(provider="local").ask("Forget my ticket", conversation="c")
    later_turns = [assistant.ask(MEALS, conversation="c") for _ in range(2)]
    assert "summary" in list_purposes(later_turns[0])
    assert "48213" not in get_request_text(later_turns[1])


def test_excerpts_of_recalled_message_keep_their_order(local):
    padding = " This is checked by a second engineer before anyone goes on to the next part of the job." * 5
    steps = ("back up the database", "stop the database service", "wipe the database disk")
    dialogue = [(" ".join(f"Step {n}: {step}.{padding}" for n, step in enumerate(steps)), "OK.")]
    dialogue += [(f"What is lunch option {n}?", "Sandwiches are served at noon, in the canteen.") for n in range(60)]
    history = to_messages(("", *pair) for pair in dialogue)
    turn = local.create_assistant().rehearse("What did I say about when to wipe the database disk?", history=history)
    assert re.findall(r"Step (\d)", get_request_text(turn)) == ["0", "1", "2"]


def test_answer_spanning_an_old_message_is_recalled(local):
    statement = (
        "It is about Odile. She keeps bees. The hives are old. A chapel is near. A swarm came. "
        "A neighbour was stung. He rang the mayor."
    )
    history = [{"role": "user", "content": statement}, {"role": "assistant", "content": "I am sorry to hear that."}]
    history += [{"role": "user", "content": "When is payday?"}, {"role": "assistant", "content": "On the 25th."}] * 30
    question = "Which official heard about Odile, her hives, the swarm and the neighbour?"
    assert "the mayor" in local.create_assistant().rehearse(question, history=history, budget=500).answer


def test_repeated_unrelated_question_stays_out_of_scope(local):
    assistant = local.create_assistant()
    for prefix in ("Who", "So who", "But who", "Well, who"):
        assert assistant.ask(f"{prefix} painted the Mona Lisa?", conversation="c").intent == "out_of_scope"
