"""Whole requests in each provider's format, and that provider's rules."""

import copy
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragcore import BudgetError, fit_request, formats
from ragcore.errors import InvalidInputError
from tests.fit.support import create_chat, create_exchange, create_message, has_alternating_roles
from tests.fit.test_fit_properties import conversations

MARK = {"type": "ephemeral"}


def list_calls(message):
    return [(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()]


def as_chat(messages):
    return {"messages": messages}


def as_responses(messages):
    items = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        elif message["role"] == "assistant":
            items.append({"type": "reasoning", "id": f"rs_{index}", "summary": [], "encrypted_content": "c2VhbGVk"})
            message_item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": message["content"]}],
            }
            made = [
                {"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in list_calls(message)
            ]
            items += [item | {"id": f"of_{index}"} for item in made or [message_item]]
        else:
            items.append(message)
    return {"instructions": "Be brief.", "input": items}


def merge_adjacent_roles(messages, text, call, result):
    """Yield each side's turn as a list of blocks, with parallel results in one."""
    turns, names = [], {}
    for message in (message for message in messages if message["role"] != "system"):
        names |= {id: name for id, name, _ in list_calls(message)}
        if message["role"] == "tool":
            blocks = [result(message["tool_call_id"], names[message["tool_call_id"]], message["content"])]
        else:
            blocks = [call(id, name, json.loads(arguments)) for id, name, arguments in list_calls(message)] or [
                text(message["content"])
            ]
        if turns and turns[-1][0] == "tool" == message["role"]:
            turns[-1][1].extend(blocks)
        else:
            turns.append((message["role"], blocks))
    return turns


def as_anthropic(messages):
    turns = merge_adjacent_roles(
        messages,
        lambda text: {"type": "text", "text": text},
        lambda id, name, arguments: {"type": "tool_use", "id": id, "name": name, "input": arguments},
        lambda id, name, text: {"type": "tool_result", "tool_use_id": id, "content": text},
    )
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
    turns[-1][1][-1]["cache_control"] = MARK
    listed = [
        create_message("assistant", [thought, *blocks]) if role == "assistant" else create_message("user", blocks)
        for role, blocks in turns
    ]
    return {"system": "Be brief.", "max_tokens": 9, "messages": listed}


def as_gemini(messages):
    turns = merge_adjacent_roles(
        messages,
        lambda text: {"text": text},
        lambda id, name, arguments: {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2lnbmVk"},
        lambda id, name, text: {"functionResponse": {"name": name, "response": {"output": text}}},
    )
    contents = [{"role": "model" if role == "assistant" else "user", "parts": parts} for role, parts in turns]
    return {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": contents}


def check_chat(request, original):
    assert has_alternating_roles(request["messages"])


def check_responses(request, original):
    def list_outputs(items):
        found = {}
        for item in (item for item in items if "id" in item):
            found.setdefault(item["id"][3:], []).append(item["type"])
        return found

    assert list_outputs(request["input"]).items() <= list_outputs(original["input"]).items()
    waiting = []
    for item in request["input"]:
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
            assert isinstance(json.loads(item["arguments"]), dict)
        elif item.get("type") == "function_call_output":
            waiting.remove(item["call_id"])
    assert not waiting


def list_blocks(message):
    return message["content"] if isinstance(message["content"], list) else []


def check_anthropic(request, original):
    messages, waiting = request["messages"], []
    assert has_alternating_roles(messages) and 1 <= json.dumps(request).count("cache_control") <= 4
    assert request == original or not any(block["type"] == "thinking" for m in messages for block in list_blocks(m))
    for message in messages:
        assert [block["tool_use_id"] for block in list_blocks(message) if "tool_use_id" in block] == waiting
        waiting = [block["id"] for block in list_blocks(message) if isinstance(block.get("input"), dict)]
        assert message["content"] and all(block.get("text", "-") for block in list_blocks(message))


def check_gemini(request, original):
    contents, waiting = request["contents"], []
    assert all(before["role"] != after["role"] for before, after in pairwise(contents))
    for content in contents:
        results = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        assert [result["name"] for result in results if isinstance(result["response"], dict)] == waiting
        calls = [part for part in content["parts"] if "functionCall" in part]
        assert all(part["thoughtSignature"] and isinstance(part["functionCall"]["args"], dict) for part in calls)
        waiting = [part["functionCall"]["name"] for part in calls]


FORMATS = {
    "chat": (as_chat, check_chat),
    "responses": (as_responses, check_responses),
    "anthropic": (as_anthropic, check_anthropic),
    "gemini": (as_gemini, check_gemini),
}


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=120)
@given(messages=conversations, limit=st.integers(50, 4000))
def test_the_same_conversations_keep_the_budget_and_each_format_s_rules(format, messages, limit):
    convert, check = FORMATS[format]
    request = convert(messages) | {"unheard_of": {"x": [1]}}
    before, untrimmed = copy.deepcopy(request), fit_request(request, 10**6)
    assert untrimmed.request == request and format == formats.detect(request).NAME
    limit = max(limit, untrimmed.receipt.minimum_budget)
    fitted = fit_request(request, limit)
    assert request == before and fitted.request["unheard_of"] == {"x": [1]}
    check(fitted.request, request)
    recounted = fit_request(fitted.request, 10**6, format=format).receipt
    assert recounted.total + recounted.margin <= limit and recounted.total <= fitted.receipt.total


def test_requests_that_providers_accepted_come_back_unchanged_and_can_be_trimmed(shared):
    for line in (shared / "api-requests.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        request, format = row["request"], formats.named(row["format"])
        fitted = fit_request(request, 10**7, model=row["model"], unseen_tokens=0)
        assert fitted.request == request and formats.detect(request) is format
        assert bool(format.read_response(row["response"]).usage) == bool(row["usage"])
        min_budget = fit_request(request, fitted.receipt.minimum_budget, model=row["model"], unseen_tokens=0)
        assert (
            fit_request(min_budget.request, 10**7, model=row["model"], unseen_tokens=0).receipt.total
            <= min_budget.receipt.total
        )


@pytest.mark.parametrize(
    "unseen",
    [
        {"input": "Hi", "previous_response_id": "resp_1"},
        {"input": "Hi", "conversation": "conv_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": "Hi", "prompt": {"id": "pmpt_1"}},
        {"contents": [{"parts": [{"text": "Hi"}]}], "cachedContent": "cachedContents/1"},
    ],
)
def test_unseen_input_is_counted_or_refused(unseen):
    with pytest.raises(InvalidInputError, match="does not show"):
        fit_request(unseen, 1000)
    assert fit_request(unseen, 1000, unseen_tokens=500).receipt.total > 500
    with pytest.raises(BudgetError, match="that the provider adds"):
        fit_request(unseen, 1000, unseen_tokens=1000)


def list_cache_marked(request):
    return [message["content"][-1].get("text") for message in request["messages"] if "cache_control" in str(message)]


def test_a_dropped_cache_mark_moves_to_the_task():
    messages = [*create_chat(30), create_message("user", "And?")]
    messages[6] = create_message("user", [{"type": "text", "text": "Keep this.", "cache_control": MARK}])
    for format in ("chat", "anthropic"):
        assert list_cache_marked(fit_request({"messages": messages}, 300, format=format).request) == [
            messages[0]["content"]
        ]


@pytest.mark.parametrize("automatic", [False, True])
def test_a_mark_goes_before_what_is_recalled_for_one_request_only(automatic):
    request = as_anthropic([*create_chat(200), create_message("user", "What did you say about sourdough?")])
    if automatic:
        request["cache_control"] = request["messages"][-1]["content"][-1].pop("cache_control")
    fitted = fit_request(request, 6000, recall=True).request
    assert "<earlier_messages>" in str(fitted["messages"][-1]) and list_cache_marked(fitted) == [
        "Tell me about chess openings, part 199."
    ]


def test_a_part_of_an_unknown_type_survives_truncation():
    strange = {"type": "hologram", "depth": 3}
    request = as_anthropic([create_message("user", "Go."), *create_exchange("line\n" * 2000)])
    request["messages"][-1]["content"].append(strange)
    fitted = fit_request(request, 200)
    assert fitted.fates[-1] == "cut" and fitted.request["messages"][-1]["content"][-1] == strange


@pytest.mark.parametrize(
    ("request_", "options", "expected_error"),
    [
        ([], {}, "must be a dict"),
        ({"text": "Hi"}, {}, "no request that ragcore reads"),
        ({"messages": []}, {"format": "bedrock"}, "no format 'bedrock'"),
        ({"contents": [{"role": "narrator"}]}, {}, "Message 0"),
        ({"contents": [], "generationConfig": 3}, {}, "not in the gemini format"),
    ],
)
def test_what_cannot_be_read_is_named(request_, options, expected_error):
    with pytest.raises(InvalidInputError, match=expected_error):
        fit_request(request_, 100, **options)


WORDS = "many words here " * 2000


def test_user_text_beside_a_tool_result_stays():
    rounds = [message for _ in range(40) for message in create_exchange("ok " * 100)]
    request = as_anthropic([create_message("user", "Delete the old tables."), *rounds])
    request["messages"][6]["content"].append({"type": "text", "text": "Stop. Do not delete anything, whatever I said."})
    for limit, options in ((2000, {}), (10**6, {"keep_results": 1})):
        assert "Do not delete anything" in str(fit_request(request, limit, **options).request)


def test_all_that_the_user_says_before_the_first_reply_is_the_task():
    opening = [create_message("user", "<environment>linux</environment>"), create_message("user", "Rename the module.")]
    messages = [*opening, *create_chat(40)[1:], create_message("user", "yes")]
    assert fit_request({"input": messages}, 300).request["input"][:2] == opening


def test_old_images_in_the_task_are_dropped():
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    messages = [create_message("user", [{"type": "text", "text": "Compare."}, *[picture] * 3]), *create_chat(3)[1:-1]]
    fitted = fit_request({"messages": messages}, 2000)
    assert fitted.fates == ("cut", *["kept"] * 4) and "example.com" not in str(fitted.request)


@pytest.mark.parametrize(
    "request_",
    [
        {"input": [
            {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": WORDS, "stderr": "", "outcome": {}}]},
        ]},
        {"system": "Hi", "messages": [
            create_message("user", [{"type": "document", "source": {"type": "text", "data": WORDS}}])
        ]},
        {"system": "Hi", "messages": [
            create_message("user", [{"type": "search_result", "content": [{"text": WORDS}]}])
        ]},
    ],
)  # fmt: skip
def test_nested_text_is_truncated(request_):
    sent = json.dumps(fit_request(request_, 500).request)
    assert 1000 < len(sent) < 4000 and "[cut]" in sent


@pytest.mark.parametrize(
    "request_",
    [
        {
            "messages": [
                create_message("user", "Go"),
                *create_exchange([{"metadata": WORDS}, {"status": {"labels": WORDS}}]),
            ]
        },
        {
            "messages": [
                create_message("user", [{"type": "document", "source": {"url": "https://a/b.pdf"}, "context": WORDS}])
            ]
        },
        {"contents": "Hi", "config": {"system_instruction": WORDS}},
        {"contents": [{"file_data": {"file_uri": f"gs://{n}.png"}} for n in range(10)]},
        {"input": [{"type": "additional_tools", "tools": [{"description": WORDS}]}, *create_chat(3)]},
    ],
)
def test_nested_text_and_media_are_counted(request_):
    assert fit_request(request_, 10**6).receipt.total > 6000
