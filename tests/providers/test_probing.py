"""The fallback for servers that reject a part of a request."""

import json
from dataclasses import replace

import pytest

from ragcore.budget.request import Request
from ragcore.errors import ContextOverflowError, ModelError, QuotaError
from ragcore.messages import Message, ToolSpec
from ragcore.models.providers import check_connection, connect_model, list_fallbacks, retries
from tests.servers import Answer, Failure, GeminiServer, OpenAIServer, Raw, ResponsesServer

REQUEST = Request(
    messages=(Message.of("system", "Rules."), Message.of("user", "Hello?")),
    tools=(ToolSpec(name="add", description="Adds.", parameters={"type": "object"}),),
    response_schema={"type": "object", "properties": {"verdict": {"type": "string"}}},
    max_output_tokens=64,
)
REASONING_ERROR = (
    "Function tools with reasoning_effort are not supported for gpt-5.6-luna in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
REJECTIONS = [
    (OpenAIServer, "tools", 400, "gemma3:latest does not support tools"),
    (OpenAIServer, "tools", 400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
    (OpenAIServer, "tools", 500, "tools param requires --jinja flag"),
    (OpenAIServer, "tools", 404, "No endpoints found that support tool use."),
    (OpenAIServer, "response_format", 400, "This response_format type is unavailable now"),
    (OpenAIServer, "stream_options", 422, "body.stream_options: Extra inputs are not permitted"),
    (OpenAIServer, "max_tokens", 400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    (OpenAIServer, "system", 400, "System role not supported"),
    (GeminiServer, "tools", 400, "Function calling is not enabled for models/gemma-3"),
    (GeminiServer, "responseJsonSchema", 400, "JSON mode is not enabled for models/gemma-3"),
    (GeminiServer, "systemInstruction", 400, "Developer instruction is not enabled for models/gemma-3"),
    (GeminiServer, "thinkingConfig", 400, "Thinking level is not supported for this model."),
]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0, 0, 0))


def send_request(server, request=REQUEST, **settings):
    return list(connect_model(server.settings(**settings)).stream(request))[-1]


def has_field(body, field):
    return f'"{field}"' in json.dumps(body)


def reject_fields(*fields, status=400, message="Fehler."):
    return lambda body: Failure(status, message) if any(has_field(body, field) for field in fields) else "Hello."


def list_user_requests(server):
    return [request.body for request in server.requests if "Hello?" in json.dumps(request.body)]


@pytest.mark.parametrize("is_descriptive", [True, False])
@pytest.mark.parametrize(("server_class", "field", "status", "message"), REJECTIONS)
def test_a_rejected_feature_is_omitted_cached_and_reported(server_class, field, status, message, is_descriptive):
    message = message if is_descriptive else "Fehler."
    with server_class(reject_fields(field, status=status, message=message)) as server:
        first = send_request(server, model="gemini-x")
        request_count = len(server.requests)
        second = send_request(server, model="gemini-x")
        settings = server.settings(model="gemini-x")
        assert list_fallbacks(settings) == list(first.notices)
        assert connect_model(settings).capabilities.supports_tools == (field != "tools")
    assert (first.text, second.text, second.notices) == ("Hello.", "Hello.", ())
    assert len(server.requests) == request_count + 1
    (notice,) = first.notices
    assert message.rstrip(".") in notice
    # Only the rejected feature is lost, and the model still gets its instructions and the schema.
    rejected_body, *_, body = list_user_requests(server)
    other_fields = {row[1] for row in REJECTIONS} - {field}
    assert all(has_field(body, other) == has_field(rejected_body, other) for other in other_fields)
    assert all(content in json.dumps(body) for content in ("Rules.", "Hello?", "verdict"))


def test_several_features_are_found_without_resending_the_users_text():
    fields = ("tools", "response_format", "system", "stream_options", "max_tokens")
    with OpenAIServer(reject_fields(*fields)) as server:
        response = send_request(server)
    assert (response.text, len(response.notices)) == ("Hello.", 4)
    assert len(list_user_requests(server)) == 2
    assert all(content in json.dumps(server.requests[-1].body) for content in ("Rules.", "Hello?", "verdict"))


def test_a_schema_that_is_rejected_only_with_tools_moves_to_the_prompt():
    with OpenAIServer(lambda body: Failure(400) if {"tools", "response_format"} <= body.keys() else "Hi.") as server:
        assert "response schemas" in send_request(server).notices[0]
    assert server.requests[-1].body["tools"]


def test_a_reasoning_model_keeps_its_tools():
    def respond(body):
        return Failure(400, REASONING_ERROR) if "tools" in body and body.get("reasoning_effort") != "none" else "Hi."

    with OpenAIServer(respond) as server:
        assert "reasoning is off" in send_request(server).notices[0]
    assert server.requests[-1].body["tools"]


def test_a_model_that_cannot_stop_reasoning_loses_its_tools():
    with OpenAIServer(reject_fields("tools", message=REASONING_ERROR)) as server:
        assert send_request(server).text == "Hello."
    assert "reasoning_effort" not in server.requests[-1].body


@pytest.mark.parametrize("responses_reply", [Raw({"error": "Unexpected endpoint"}), Failure(403), Raw("data: {\n\n")])
def test_a_broken_responses_route_is_not_selected(responses_reply):
    with OpenAIServer(lambda body: responses_reply if "input" in body else reject_fields("tools")(body)) as server:
        assert "refused tools" in send_request(server).notices[0]
    assert server.requests[-1].path == "/v1/chat/completions"


@pytest.mark.parametrize(
    ("failure", "pattern", "max_request_count"),
    [
        (Failure(400, "Invalid tool_call_id"), "HTTP 400.*Invalid tool_call_id", 6),
        (Failure(404), "no model 'fake-model'.*RAGCORE_MODEL", 6),
        (Failure(500, "Crashed"), "Crashed.*after 4 tries", 9),
    ],
)
@pytest.mark.parametrize("server_class", [OpenAIServer, GeminiServer])
def test_the_original_error_is_raised_if_no_workaround_helps(server_class, failure, pattern, max_request_count):
    with server_class(failure) as server:
        with pytest.raises(ModelError, match=pattern):
            send_request(server)
        assert list_fallbacks(server.settings()) == []
    assert len(server.requests) <= max_request_count


@pytest.mark.parametrize(
    ("failure", "error_class", "pattern"),
    [
        (Failure(401), ModelError, "rejected the API key"),
        (Failure(400, "API key not valid"), ModelError, "rejected the API key"),
        (Failure(403), ModelError, "denied access"),
        (Failure(429, daily=True), QuotaError, "is spent"),
        (Failure(400, "Tools exceed the context length"), ContextOverflowError, "too long"),
    ],
)
def test_a_failure_with_a_known_cause_is_not_probed(failure, error_class, pattern):
    with OpenAIServer(failure) as server, pytest.raises(error_class, match=pattern):
        send_request(server)
    assert len(server.requests) == 1


def test_a_rejection_of_the_text_loses_no_feature_and_is_probed_only_once():
    with OpenAIServer(lambda body: Failure(400, "Bad text") if "Hello?" in json.dumps(body) else "OK.") as server:
        request_counts = []
        for _ in range(2):
            with pytest.raises(ModelError, match="Bad text"):
                send_request(server)
            request_counts.append(len(server.requests))
        assert list_fallbacks(server.settings()) == []
    assert request_counts == [5, 6]


def test_a_workaround_that_does_not_fix_the_request_is_not_cached():
    with OpenAIServer(reject_fields("tools", "Hello?")) as server:
        with pytest.raises(ModelError, match="Fehler"):
            send_request(server)
        assert connect_model(server.settings()).capabilities.supports_tools


def test_a_probe_that_fails_for_another_reason_does_not_replace_the_original_error():
    with OpenAIServer(Failure(400, "Bad text"), Failure(503)) as server, pytest.raises(ModelError, match="Bad text"):
        send_request(server)


def test_one_server_error_is_retried_and_not_probed():
    with OpenAIServer(Failure(500), "Hi.") as server:
        assert send_request(server).notices == ()
    assert [request.body for request in server.requests] == [server.requests[0].body] * 2


def test_checking_the_connection_clears_the_probe_results():
    with OpenAIServer(reject_fields("tools", message="Tools are not supported")) as server:
        send_request(server)
        server.replies = ["Hi."]
        send_request(server)
        assert "tools" not in server.requests[-1].body
        check_connection(server.settings())
        send_request(server)
    assert "tools" in server.requests[-1].body


@pytest.mark.parametrize(("model_name", "is_declared"), [("gpt-6-astra", True), ("our-alias", False)])
def test_a_model_that_takes_tools_only_through_responses_gets_them_and_its_reasoning_back(model_name, is_declared):
    def respond(body):
        if "reasoning_effort" in body:
            return Failure(400, "'reasoning_effort' does not support 'none'")
        if "messages" in body:
            return Failure(400, REASONING_ERROR)
        return Answer(calls=[("add", {"a": 1})], prompt_tokens=30) if len(body["input"]) == 2 else "It is 2."

    with ResponsesServer(respond) as server:
        model = connect_model(server.settings(model=model_name))
        *_, first = model.stream(REQUEST)
        result = Message.result(first.tool_calls[0], "2")
        *chunks, second = model.stream(replace(REQUEST, messages=(*REQUEST.messages, first.to_message(), result)))
    assert (first.usage.input_tokens, "".join(chunks), second.text) == (30, "It is 2.", "It is 2.")
    assert (len(server.requests) == 2) == is_declared
    body = server.requests[-1].body
    assert [item["type"] for item in body["input"][2:]] == ["reasoning", "function_call", "function_call_output"]
    assert (body["store"], body["tools"][0]["name"], body["text"]["format"]["strict"]) == (False, "add", True)


def test_a_gateway_with_no_responses_route_is_called_through_chat_completions():
    with OpenAIServer(lambda body: Failure(404) if "input" in body else "Hi.") as server:
        assert "Chat Completions is used" in send_request(server, model="gpt-6-sol").notices[0]
    assert server.requests[-1].body["max_completion_tokens"] == 64


def test_deepseek_behind_a_gateway_gets_a_thinking_field_on_every_earlier_reply():
    def respond(body):
        replies = [message for message in body["messages"] if message["role"] == "assistant"]
        if all("reasoning_content" in reply for reply in replies):
            return "Hi."
        return Failure(400, "The `reasoning_content` in the thinking mode must be passed back")

    messages = (*REQUEST.messages, Message.of("assistant", "Hello."), Message.of("user", "And?"))
    with OpenAIServer(respond) as server:
        send_request(server)
        assert send_request(server, replace(REQUEST, messages=messages)).text == "Hi."
    assert server.requests[-1].body["tools"]
