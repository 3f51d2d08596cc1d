"""The policy's promises, on generated conversations and on real ones."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragcore import BudgetError, fit_messages
from ragcore.budget.policy import Policy
from ragcore.budget.request import NO_MARGIN
from ragcore.fitting.fitter import Fitter, group_request
from ragcore.formats import chat
from tests.fit.support import create_exchange, create_message, create_shell_run, fit_and_validate

WORDS = ["leave", "src/app.py", "ZX4821", "days.", "\n", "  ", "你好", "🦒", "<|endoftext|>", "error:", "get_user", "a"]


def generate_conversation(rng):
    def generate_text(max_words):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, rng.choice([max_words, max_words, 12 * max_words]))))

    def generate_result():
        return rng.choice(
            [generate_text(40), json.dumps({"rows": [generate_text(8) for _ in range(rng.randint(1, 9))]}, indent=1)]
        )

    messages = [create_message("system", generate_text(4))] * rng.randint(0, 1) + [
        create_message("assistant", "Hello!")
    ] * (rng.random() < 0.2)
    for _ in range(rng.randint(1, 12)):
        messages.append(create_message("user", generate_text(20)))
        for _ in range(rng.choice([0, 0, 1, 6])):
            results = [generate_result() for _ in range(rng.randint(1, 2))]
            name = rng.choice(["look", "look", "look", "login"])
            messages += create_exchange(*results, name=name, arguments=json.dumps({"q": generate_text(6)}))
        messages += [create_message("system", "Be brief.")] * (rng.random() < 0.05)
        messages.append(create_message("assistant", generate_text(30)))
    return messages[:-1]


conversations = st.randoms(use_true_random=True).map(generate_conversation)
options = st.fixed_dictionaries(
    {},
    optional={
        "stable": st.booleans(),
        "keep_tool_calls": st.integers(1, 3),
        "keep_results": st.integers(1, 3),
        "pinned": st.just([0, -1]),
        "pinned_tools": st.just(["login"]),
    },
)


@settings(max_examples=400)
@given(messages=conversations, limit=st.integers(20, 4000), options=options)
def test_any_conversation_is_fitted_or_refused_with_what_it_needs(messages, limit, options):
    try:
        fitted = fit_and_validate(messages, limit, **options)
    except BudgetError as error:
        assert error.needed > error.allowed == limit and error.largest
        fitted = fit_and_validate(messages, error.needed, **options)
    question_indexes = [index for index, message in enumerate(messages) if message["role"] == "user"]
    assert {fitted.fates[index] for index in (question_indexes[0], question_indexes[-1], -1)} <= {"kept", "cut"}
    for call in (call for message in fitted.messages for call in message.get("tool_calls") or ()):
        assert isinstance(json.loads(call["function"]["arguments"]), dict)
    for result in (m["content"] for m in fitted.messages if m["role"] == "tool" and m["content"].startswith("{")):
        json.loads(result)


@settings(max_examples=40)
@given(messages=conversations, limit=st.integers(200, 4000))
def test_recall_keeps_the_same_invariants(messages, limit):
    fit_and_validate(messages, max(limit, fit_messages(messages, 10**6).receipt.minimum_budget), recall=True)


@settings(max_examples=100)
@given(messages=conversations, limit=st.integers(1200, 4000))
def test_the_newest_messages_are_contiguous(messages, limit):
    fitted = fit_messages(messages, limit)
    retained_ids = {item.id for item in fitted.receipt.items if item.kind == "latest_call"}
    reply_fates = [
        fate
        for index, (message, fate) in enumerate(zip(messages, fitted.fates, strict=True))
        if message["role"] == "assistant" and f"message:{index}" not in retained_ids
    ]
    assert all(after != "dropped" for before, after in pairwise(reply_fates) if before != "dropped")


def test_one_pass_over_a_run_gives_what_each_call_gives():
    messages = create_shell_run(80)
    ends = range(6, len(messages), 2)
    fitter = Fitter(group_request(chat.read({"messages": messages}), Policy()), 3000, NO_MARGIN)
    for end in ends:
        assert chat.write_messages(fitter.fit(end).messages) == fit_messages(messages[:end], 3000).messages


def test_real_agent_conversations_at_many_budgets(shared):
    for line in (shared / "tool-traces.jsonl").read_text("utf-8").splitlines()[::3]:
        messages = json.loads(line)["messages"]
        for end in (index for index, message in enumerate(messages) if message["role"] == "assistant" and index > 1):
            min_budget = fit_messages(messages[:end], 10**6).receipt.minimum_budget
            for limit in (min_budget, min_budget + 60, min_budget + 500, min_budget + 2000):
                fit_and_validate(messages[:end], limit)
            with pytest.raises(BudgetError):
                fit_messages(messages[:end], min_budget - 1)
