"""Recall, the digest and the stable prefix."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from ragcore import Budget, fit_messages
from ragcore.budget.candidates import Candidates, Example, PastTurn, RecalledMessage
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.templates import IDENTIFIERS_HEADING
from ragcore.models.cost import compute_prefix_share
from ragcore.models.counters import load_counter
from ragcore.models.local.minilm import MiniLM
from ragcore.recall import split_excerpts
from ragcore.text.identifiers import extract_identifiers
from tests.fit.support import count_messages, create_chat, create_exchange, create_turn, dump_messages


def build_question(question):
    return [{"role": "user", "content": question}]


CHAT = [*create_turn("Hello."), *create_turn("I have already tried restarting the router twice."), *create_chat(30)]


def test_old_message_is_recalled_verbatim_with_its_score():
    messages = [*CHAT, *build_question("What did I do to fix the internet?")]
    fitted = fit_messages(messages, 300, recall=True)
    assert "Turn 2, user: I have already tried restarting the router twice.\n" in fitted.messages[-1]["content"]
    assert fitted.messages[-3:-1] == CHAT[-2:]
    assert fitted.fates[2] == "recalled"
    assert any(trim.text.startswith("Recalled turn 2 (score 0.") for trim in fitted.receipt.trims)
    assert fitted.receipt.untrimmed == count_messages(messages)
    assert "router" not in json.dumps(fit_messages(messages, 300).messages)


@pytest.mark.parametrize(("before", "between"), [(10, 0), (10, 6), (0, 6)])
@pytest.mark.parametrize(
    ("statement", "correction", "question"),
    [
        ("Ship it to 12 Oak Street.", "Scrap that, I am at Elm Cottage now.", "Where does it ship?"),
        ("Book the table for Friday at seven.", "Sorry, make it Saturday.", "When is the table booked?"),
        ("The invoice should go to Priya.", "Actually Tom handles the bills these days.", "Who gets the invoice?"),
    ],
)
def test_recalled_statement_includes_its_correction(statement, correction, question, before, between):
    messages = [
        *CHAT[:before],
        *create_turn(statement),
        *create_chat(between),
        *create_turn(correction),
        *create_chat(30),
        *build_question(question),
    ]
    assert correction in dump_messages(fit_messages(messages, 300, recall=True).messages).partition(statement)[2]


def test_recall_is_stable_across_tool_steps_of_one_question():
    messages = [*CHAT, *create_chat(80), *build_question("What did I do to fix the internet?")]
    steps = [message for n in range(6) for message in create_exchange(f"Checked port {n}.")]
    sent = [fit_messages(messages + steps[:end], 3000, recall=True).messages for end in range(2, 13, 2)]
    assert "restarting the router" in dump_messages(sent[0])
    assert all(after[: len(before)] == before for before, after in pairwise(sent))


def test_newest_turns_use_recall_allocation_if_nothing_is_relevant():
    messages = [*CHAT, *build_question("Is the invoice overdue?")]
    assert fit_messages(messages, 300, recall=True).messages == fit_messages(messages, 300).messages


def test_excerpt_of_long_message_is_recalled():
    notes = " ".join(f"Item {n} of the agenda was noted." for n in range(200))
    messages = [
        *create_turn("Hello."),
        *create_turn(f"{notes} The safe's key hangs behind the clock. {notes}"),
        *create_chat(10),
    ]
    content = fit_messages([*messages, *build_question("Where is the key to the safe?")], 500, recall=True).messages[
        -1
    ]["content"]
    assert "The safe's key hangs behind the clock." in content
    assert "…[cut]" in content


def test_each_message_is_embedded_once_and_fitting_request_is_unchanged(monkeypatch):
    embedded = []
    embed = MiniLM.embed
    monkeypatch.setattr(MiniLM, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    messages = [
        message for n in range(20) for message in create_turn(f"A note of its own, number {n}.", f"Noted as {n}.")
    ]
    assert fit_messages(messages[:-1], 10_000, recall=True, stable=True).messages == messages[:-1]
    assert not embedded
    for end in range(21, 40, 2):
        fit_messages(messages[:end], 100, recall=True)
    assert len(embedded) == len(set(embedded)) == 39


@pytest.mark.parametrize(
    "statement",
    [
        "Hi. Whatever you do, do not cancel order A-48213. Bye.",
        f"Do not, {'for any reason at all, ' * 8}cancel order A-48213.",
        f"Do not, {'for any reason at all, ' * 22}cancel order A-48213.",
    ],
)
def test_dropped_user_message_is_never_partially_quoted(statement):
    # A part of a sentence can mean its opposite, so what stays is either the whole message or the bare identifier.
    later_turns = (PastTurn(id=str(n), user=f"Question {n}?", assistant="word " * 200) for n in range(2, 22))
    history = (PastTurn(id="1", user=statement, assistant="OK."), *later_turns)
    remnants = set()
    for total in range(100, 4000, 50):
        plan = enforce_budget(Candidates(rules="", question="?", history=history), Budget(total), load_counter())
        assert history[0] not in plan.kept.history
        lines = [line for message in plan.request.messages for line in message.content.splitlines()]
        remnants.add(tuple(line for line in lines if "A-48213" in line or line.startswith("Turn 1,")))
    # Where the newest turn leaves tokens for only one line, a newer message from the user takes them.
    assert remnants - {()} == {(f"Turn 1, user: {statement}",), (f"{IDENTIFIERS_HEADING.strip()} A-48213",)}


def test_identifiers_exclude_dates_times_and_amounts():
    codes = ("#W2378156", "TK-48213", "8538875209", "ann@example.com", "3FRNFB", "550e8400-e29b-41d4-a716-446655440000")
    prose = (
        "On 2024-05-11T01:28:41, at 10:30am or 02:00:00+1, the 21st paid 1250.50 in 2026 for a 30-day well-known plan"
    )
    assert extract_identifiers(f"{prose}: {', '.join(codes)}.") == codes
    assert extract_identifiers(json.dumps("first\nAB123")) == ("AB123",)


@pytest.mark.parametrize("run", ["a", "1", " ", "\n", ".", "1-", "a.", "\\", "。"])
def test_excerpts_cover_any_text(run):
    full = f"start {run * 50_000} end"
    parts = [part.removeprefix("… ").removesuffix(" …[cut]") for part in split_excerpts(full)]
    assert "".join("".join(parts).split()) == "".join(full.split())
    assert max(map(len, parts)) < 710
    assert not extract_identifiers(full)


def build_assistant_candidates(count, *, loaded_turn_count=60, **fields):
    turns = [PastTurn(id=str(n), user=f"Question {n:03}?", assistant="word " * 30) for n in range(count)]
    example = Example(id="e", user=f"Like question {count}", assistant="So.")
    earlier_turn_count = max(0, count - loaded_turn_count)
    earlier_plan = enforce_budget(
        Candidates(rules="", question="", history=tuple(turns[:earlier_turn_count])), Budget(10**6), load_counter()
    )
    return Candidates(
        rules="Be brief.",
        question="why " * (count % 7),
        examples=(example,),
        history=tuple(turns[earlier_turn_count:]),
        earlier_turns=earlier_turn_count,
        earlier_tokens=earlier_plan.receipt.zones["history"],
        **fields,
    )


@pytest.mark.parametrize(("stable", "expected_repeat_counts"), [(False, range(1)), (True, range(32, 40))])
def test_assistant_prefix_is_stable_only_if_requested(stable, expected_repeat_counts):
    # The assistant loads every turn for a stable prefix, and otherwise only the newest.
    options = {"stable": stable, "loaded_turn_count": 110 if stable else 60}
    plans = [
        enforce_budget(build_assistant_candidates(n, **options), Budget(2000), load_counter()) for n in range(70, 110)
    ]
    shares = [compute_prefix_share(before.request, after.request, load_counter()) for before, after in pairwise(plans)]
    assert sum(share > 0.5 for share in shares) in expected_repeat_counts


def test_summary_and_unloaded_turn_are_planned_at_any_budget():
    old, new = (
        RecalledMessage(id=str(n), turn=n, role="user", text=f"Question {n - 1:03}?", score=0.8) for n in (2, 100)
    )
    candidates = build_assistant_candidates(100, recollections=(old, new), summary="They asked many things.")
    for total in (200, 900, 5000):
        plan = enforce_budget(candidates, Budget(total), load_counter())
        assert plan.kept.recollections == (old,)
        assert plan.kept.history[-1] == candidates.history[-1]
        assert "Summary (generated): They asked many things.\nTurn 2," in plan.request.messages[-1].content
    full = enforce_budget(
        replace(candidates, earlier_turns=0, earlier_tokens=0, recollections=()), Budget(5000), load_counter()
    )
    assert full.kept.summary == ""
    assert full.receipt.trims == ()
