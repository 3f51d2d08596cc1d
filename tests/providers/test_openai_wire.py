"""What is particular to OpenAI-compatible servers."""

import json
from dataclasses import replace

import pytest

from ragcore.budget.request import Request
from ragcore.errors import ModelError
from ragcore.formats.base import Response, Usage
from ragcore.messages import Message, ToolCall, ToolSpec
from ragcore.models.providers import connect_model
from tests.servers import Answer, Failure, OpenAIServer, Raw

REQUEST = Request(messages=(Message.of("user", "Hello?"),), max_output_tokens=64)


def test_exactly_the_request_is_sent():
    call = ToolCall(id="c1", name="add", arguments='{"a": 1}')
    request = Request(
        messages=(
            Message.of("system", "Rules."),
            Message.of("user", "Add."),
            Response(tool_calls=(call,), replay='{"server": "gemini"}').to_message(),
            Message.result(call, "2"),
        ),
        tools=(ToolSpec(name="add", description="Adds.", parameters={"type": "object"}),),
        response_schema={"type": "object"},
        max_output_tokens=50,
    )
    with OpenAIServer() as server:
        list(connect_model(server.settings()).stream(request))
    sent_call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    tool = {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}
    assert server.requests[0].body == {
        "model": "fake-model",
        "messages": [
            {"role": "system", "content": "Rules."},
            {"role": "user", "content": "Add."},
            {"role": "assistant", "content": "", "tool_calls": [sent_call]},
            {"role": "tool", "content": "2", "tool_call_id": "c1"},
        ],
        "tools": [{"type": "function", "function": tool}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": {"type": "object"}, "strict": True},
        },
        "max_tokens": 50,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_keyless_servers_only_model_is_used():
    with OpenAIServer(models=["only-one"]) as server:
        model = connect_model(server.settings(model=None, api_key=None))
        list(model.stream(REQUEST))
    assert model.name == server.requests[0].body["model"] == "only-one"


@pytest.mark.parametrize(("models", "pattern"), [(["a", "b"], "lists a, b"), ([], "lists none")])
def test_any_other_number_of_models_needs_a_name(models, pattern):
    with OpenAIServer(models=models) as server, pytest.raises(ModelError, match=f"{pattern}.*RAGCORE_MODEL"):
        connect_model(server.settings(model=None))


@pytest.mark.parametrize("index_field", [{"index": 0}, {}])
def test_calls_that_share_an_index_are_not_merged(index_field):
    fragments = [
        {"id": "a", "function": {"name": "one", "arguments": '{"x":'}},
        {"function": {"arguments": "1}"}},
        {"id": "b", "function": {"name": "two"}},
    ]
    choices = [{"delta": {"tool_calls": [fragment | index_field]}} for fragment in fragments] + [
        {"finish_reason": "stop"}
    ]
    with OpenAIServer(Raw("".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices))) as server:
        (reply,) = connect_model(server.settings()).stream(REQUEST)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("one", '{"x":1}'), ("two", "{}")]
    assert reply.usage is None


def test_a_call_truncated_by_the_output_limit_is_not_run():
    truncated = Answer(calls=[("add", {"a": 1})], finish="length")
    with OpenAIServer(truncated) as server, pytest.raises(ModelError, match="answer reserve"):
        list(connect_model(server.settings()).stream(REQUEST))


def build_stream(*deltas, finish="stop", usage=None):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage})
    return Raw("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))


def stream_events(*replies, request=REQUEST):
    with OpenAIServer(*replies) as server:
        return list(connect_model(server.settings()).stream(request))


def test_a_schema_is_sent_in_strict_form():
    fact = {"type": "object", "properties": {"default": {"type": "string", "default": ""}}}
    schema = {"type": "object", "properties": {"facts": {"type": "array", "items": fact}}}
    with OpenAIServer() as server:
        list(connect_model(server.settings()).stream(replace(REQUEST, response_schema=schema)))
    sent = server.requests[0].body["response_format"]["json_schema"]["schema"]
    assert (sent["required"], sent["additionalProperties"]) == (["facts"], False)
    assert sent["properties"]["facts"]["items"] == {
        "type": "object",
        "properties": {"default": {"type": "string"}},
        "required": ["default"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 500])
@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("\n<think>Maybe [2] or {this}.</think>\n\nIt is 25 [1].", "It is 25 [1]."),
        ("<think></think><b>Bold</b>", "<b>Bold</b>"),
        ("<thing> is a tag, like <think>.", "<thing> is a tag, like <think>."),
    ],
)
def test_thinking_in_the_content_is_never_shown(content, answer, chunk_size):
    *fragments, reply = stream_events(
        build_stream(
            *({"content": content[start : start + chunk_size]} for start in range(0, len(content), chunk_size))
        )
    )
    assert "".join(fragments) == reply.text == answer


def test_thinking_whose_tag_the_template_opened_is_left_out_of_the_reply():
    assert stream_events(build_stream({"content": "Maybe [2].\n</think>\n\nIt is 25."}))[-1].text == "It is 25."


@pytest.mark.parametrize("delta", [{"content": "<think>" + "Hm. " * 20}, {"reasoning": "Hm. " * 20}])
def test_thinking_that_uses_the_whole_limit_is_named(delta):
    with pytest.raises(ModelError, match=r"on thinking.*answer reserve"):
        stream_events(build_stream(delta, finish="length", usage={"completion_tokens": 64}))


CALL = {"id": "c1", "index": 0, "function": {"name": "add", "arguments": "{}"}}
SIGNATURE = {"google": {"thought_signature": "c2ln"}}


def append_tool_round(message):
    return replace(REQUEST, messages=(*REQUEST.messages, message, Message.result(message.tool_calls[0], "2")))


def test_thinking_and_signatures_go_back_to_their_own_server_only():
    round_one = build_stream(
        {"reasoning_content": "Add "},
        {"reasoning_content": "them."},
        {"tool_calls": [CALL | {"extra_content": SIGNATURE}]},
    )
    with OpenAIServer(round_one, "Two.") as server, OpenAIServer() as other:
        *_, reply = connect_model(server.settings()).stream(REQUEST)
        for target_server in (server, other):
            list(connect_model(target_server.settings()).stream(append_tool_round(reply.to_message())))
    call = server.requests[1].body["messages"][1]
    assert (call["reasoning_content"], call["tool_calls"][0]["extra_content"]) == ("Add them.", SIGNATURE)
    assert reply.to_message().thinking_tokens > 0
    assert "_content" not in json.dumps(other.requests[0].body)


@pytest.mark.parametrize(
    ("error_message", "placeholder"),
    [
        ("Missing `reasoning_content` field in the assistant message at message index 1.", '"reasoning_content": ""'),
        ("Function call is missing a thought_signature in functionCall parts.", "skip_thought_signature_validator"),
    ],
)
def test_another_models_call_gets_a_placeholder_where_one_is_required(error_message, placeholder):
    foreign = Message("assistant", (ToolCall(id="c1", name="add", arguments="{}"),))

    def respond(body):
        has_call = any("tool_calls" in message for message in body["messages"])
        return Failure(400, error_message) if has_call and placeholder not in json.dumps(body) else "Two."

    *_, reply = stream_events(respond, request=append_tool_round(foreign))
    assert reply.text == "Two."


def test_an_error_finish_is_no_answer():
    with pytest.raises(ModelError, match="part-way"):
        stream_events(build_stream({"content": "It is"}, finish="error"))


@pytest.mark.parametrize(("value", "expected"), [("12", 12), (12.4, 12), ("many", 0), (-3, 0), (1e99, 0), ([], 0)])
def test_malformed_counts_are_read_or_ignored(value, expected):
    usage = {"prompt_tokens": value, "completion_tokens": value, "prompt_tokens_details": {"cached_tokens": value}}
    reply = stream_events(build_stream({"content": "OK"}, usage=usage))[-1]
    assert reply.usage == Usage(input_tokens=expected, output_tokens=expected, cache_read_tokens=expected)


def test_non_string_call_fields_become_strings():
    (reply,) = stream_events(build_stream({"tool_calls": [{"id": 1, "function": {"name": 7, "arguments": {"a": 1}}}]}))
    assert reply.tool_calls == (ToolCall(id="1", name="7", arguments='{"a": 1}'),)


@pytest.mark.parametrize(
    ("text", "billed_tokens", "expect_notice"), [("word ", 300, True), ("word ", 1000, False), ("年假", 300, False)]
)
def test_a_server_that_drops_input_is_detected_but_a_better_tokenizer_is_not(text, billed_tokens, expect_notice):
    request = replace(REQUEST, messages=(Message.of("user", text * 1000),))
    reply = stream_events(Answer("OK", prompt_tokens=billed_tokens), request=request)[-1]
    assert ("dropped part" in "".join(reply.notices)) == expect_notice
