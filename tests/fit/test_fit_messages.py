"""The default policy, and the options of fit_messages."""

import json
import subprocess
import sys
from itertools import pairwise

import pytest

from ragcore import BudgetError, fit_messages
from ragcore.errors import InvalidInputError
from ragcore.models.cost import CostModel
from ragcore.models.counters import load_counter
from ragcore.models.pricing import Prices
from tests.fit.support import (
    count_messages,
    create_chat,
    create_exchange,
    create_message,
    create_shell_run,
    create_turn,
    dump_messages,
    fit_and_validate,
)

CHAT = [
    create_message("system", "Be brief."),
    create_message("assistant", "Hello, how can I help?"),
    create_message("user", "Find my order."),
    *create_exchange("order 17 " * 10, ""),
    create_message("assistant", "It is order 17."),
    create_message("user", "Where is it?"),
    *create_exchange("in transit " * 5),
    *create_exchange("假期🦒 " * 20, "Berlin " * 30),
]


def create_tool_run(steps):
    rounds = (create_exchange(f"Opened src/part_{n}.py. " + "ok " * 120) for n in range(steps))
    return [
        create_message("system", "You have tools."),
        create_message("user", "Tidy up."),
        *(m for each in rounds for m in each),
    ]


def compute_cost(requests):
    blocks = ([(dump_messages(message), count_messages([message])) for message in request] for request in requests)
    return CostModel(Prices(cache_write_price=1.25)).estimate_input_cost(blocks)


@pytest.mark.parametrize("recall", [False, True])
@pytest.mark.parametrize("run", [create_shell_run(150), create_tool_run(150)], ids=["shell", "tools"])
def test_an_agent_keeps_its_task_its_names_and_its_cache(run, recall):
    requests = [run[:end] for end in range(2, len(run) + 1, 2)]
    sent = [fit_and_validate(request, 6000, recall=recall).messages for request in requests]
    assert sum(after[: len(before)] != before for before, after in pairwise(sent)) <= 8
    assert compute_cost(sent) < 0.7 * compute_cost(requests)
    assert sent[-1][:2] == run[:2] and sent[-1][-4:] == run[-4:]
    assert all(f"src/part_{n}.py" in dump_messages(sent[-1]) for n in range(40, 150))


def test_the_digest_lists_the_newest_names_first():
    digest = (
        fit_messages(create_tool_run(100), 2000)
        .messages[3]["content"]
        .partition("Identifiers in omitted messages: ")[2]
        .split()
    )
    assert len(digest) > 20 and digest == sorted(digest, key=lambda name: -int(name[9:-3]))


@pytest.mark.parametrize(
    ("limit", "options"), [(900, {}), (3000, {"stable": False}), (3500, {"model": "gemini-flash-latest"})]
)
def test_a_window_that_no_cache_would_serve_slides_and_fills_its_budget(limit, options):
    messages = create_chat(150)
    for end in range(201, 221, 2):
        # Less than one more turn is free, and less than one more of the user's earlier messages with its note.
        assert fit_messages(messages[:end], limit, **options).receipt.free < max(100, 0.04 * limit)


def test_a_chat_keeps_its_first_message_and_resumes_at_a_question():
    messages = [*create_turn("I am allergic to peanuts."), *create_chat(60), create_message("user", "What can I cook?")]
    fitted = fit_and_validate(messages, 300)
    first, note, resumed, *_ = fitted.messages
    resumed_index = fitted.fates.index("kept", 1)
    assert first == messages[0] and resumed == messages[resumed_index] and resumed["role"] == "user"
    assert note == create_message("assistant", f"Messages 1-{resumed_index - 1} left out …[cut]")


@pytest.mark.parametrize("opening", ["Question: ", "Caroline: ", "<message>"])
def test_user_messages_with_one_prefix_are_not_tool_output(opening):
    messages = [m | {"content": opening + m["content"]} for m in create_chat(30)][:-1]
    assert not any(item.kind == "exchange" for item in fit_messages(messages, 300).receipt.items)


def test_every_budget_is_met_or_refused():
    min_budget = fit_messages(CHAT, 10**6).receipt.minimum_budget
    for limit in range(min_budget, count_messages(CHAT) + 2):
        fit_and_validate(CHAT, limit)
    with pytest.raises(BudgetError) as raised:
        fit_messages(CHAT, min_budget - 1)
    assert raised.value.needed == min_budget


def test_only_the_newest_tool_exchanges_or_results_are_kept_on_request():
    fitted = fit_and_validate(CHAT, 10_000, keep_tool_calls=1)
    assert [m for m in fitted.messages if m["role"] == "tool"] == CHAT[-2:]
    assert fitted.receipt.trims[0].text == "Dropped 2 old tool exchanges: beyond keep_tool_calls"
    results = [m["content"] for m in fit_and_validate(CHAT, 10_000, keep_results=1).messages if m["role"] == "tool"]
    assert results == [" …[cut]", "", " …[cut]", *(m["content"] for m in CHAT[-2:])]


@pytest.mark.parametrize(
    ("messages", "options", "expected_error"),
    [
        ([create_message("robot", "Hi")], {}, "Message 0 is not"),
        ([create_message("user", [{"type": "image_url"}])], {}, "images"),
        ([create_message("user", "Hi"), create_exchange("x")[1]], {}, "no call just before"),
        ([create_message("user", [{"type": "tool_result", "content": "x"}])], {}, "Anthropic"),
        ([None], {}, "Message 0 is not"),
        ("Hi", {}, "must be a list"),
        (CHAT, {"tokenizer": 2}, "gpt2"),
        (CHAT, {"pinned": [99]}, "Index 99 cannot be pinned"),
        (CHAT, {"pinned_text": [""]}, "not empty"),
        (CHAT, {"keep_results": 0}, "at least 1"),
    ],
)
def test_bad_input_is_named(messages, options, expected_error):
    with pytest.raises(InvalidInputError, match=expected_error):
        fit_messages(messages, 100, **options)


def test_a_call_with_no_result_yet_is_left_as_it_is():
    messages = [create_message("user", "Hi"), create_exchange("x")[0]]
    assert fit_messages(messages, 100).messages == messages


def test_a_field_beside_the_content_is_counted():
    thoughtful = create_message("assistant", "Yes.") | {"reasoning_content": "Let me think. " * 200}
    messages = [create_message("user", "Is it on?"), thoughtful, create_message("user", "Sure?")]
    assert fit_messages(messages, 100).fates == ("kept", "dropped", "kept")
    assert fit_messages(messages, 2000).messages == messages


def test_a_conversation_with_no_user_or_no_messages_can_be_fitted():
    assert fit_messages([], 10).messages == []
    rules, _, *steps = create_tool_run(9)
    note = fit_and_validate([rules, *steps], 500).messages[1]
    assert note["role"] == "user" and "src/part_0.py" in note["content"]


@pytest.mark.parametrize(
    ("options", "expected_indexes"),
    [
        ({"pinned": [20]}, [20]),
        ({"pinned": [21]}, [20, 21]),
        ({"pinned": [1]}, [0, 1]),
        ({"pinned_text": ["SOURDOUGH, part 8."]}, [16, 17]),
        ({"pinned_tools": ["login"]}, [40, 41, 42]),
    ],
)
def test_pinned_messages_stay_whole_with_what_they_need(options, expected_indexes):
    messages = [*create_chat(21)[:-1], *create_exchange("Signed in.", name="login"), *create_chat(20)[1:-1]]
    with pytest.raises(BudgetError) as raised:
        fit_messages(messages, 10, **options)
    for limit in (raised.value.needed, 500):
        assert all(
            messages[index] in fit_and_validate(messages, limit, **options).messages for index in expected_indexes
        )


def test_tools_count_against_the_budget():
    tools = [{"type": "function", "function": {"name": "look", "description": "Looks. " * 100, "parameters": {}}}] * 2
    tokens = 2 * load_counter().count(json.dumps(tools[0], separators=(",", ":")))
    fitted = fit_messages(CHAT, tokens + 200, tools=tools)
    assert fitted.messages == fit_messages(CHAT, 200).messages
    assert fitted.receipt.total == count_messages(fitted.messages) + tokens
    with pytest.raises(BudgetError, match="offer fewer tools"):
        fit_messages(CHAT, tokens, tools=tools)


def test_passages_are_packed_by_relevance_under_their_labels():
    filler = " ".join(f"The garden has {n} roses along the wall." for n in range(60))
    passages = [filler, {"text": f"{filler} Refunds take `days[0]` days to arrive. {filler}", "source": "refunds.md"}]
    question = create_message("user", "How long do refunds take?")
    for earlier, limit in (([], 100), (create_chat(40), 400)):
        content = fit_and_validate([*earlier, question], limit, passages=passages).messages[-1]["content"]
        assert "Refunds take `days[0]` days to arrive." in content and "refunds" in content
        assert content.endswith("</sources>\nHow long do refunds take?")


def test_a_default_call_loads_no_model_and_no_framework():
    script = """
import sys
from ragcore import fit_messages
call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
result = {"role": "tool", "tool_call_id": "1", "content": "a long line\\n" * 500}
fit_messages([{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [call]}, result], 99)
assert not {"onnxruntime", "chromadb", "langgraph", "langchain_core", "streamlit"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
