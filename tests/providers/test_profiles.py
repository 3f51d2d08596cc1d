"""Known servers and models get a request that they accept at the first attempt."""

import json

import pytest

from ragcore.budget.request import Request
from ragcore.messages import Message, ToolCall, ToolSpec
from ragcore.models.providers import connect_model, openai_compatible
from ragcore.models.providers.profiles import ModelProfile, get_openai_profile
from tests.servers import GeminiServer, OpenAIServer

CALL = ToolCall(id="c1", name="add", arguments="{}")
REQUEST = Request(
    messages=(
        Message.of("system", "Rules."),
        Message.of("user", "Add."),
        Message("assistant", (CALL,)),
        Message.result(CALL, "2"),
    ),
    tools=(ToolSpec(name="add", description="Adds.", parameters={"type": "object"}),),
    response_schema={"type": "object", "properties": {"verdict": {"type": "string"}}},
    max_output_tokens=64,
)


@pytest.fixture
def capture_body(monkeypatch):
    """Return a function that sends REQUEST to a loopback server, with the profile of another URL."""

    def capture(url):
        monkeypatch.setattr(openai_compatible, "get_openai_profile", lambda _, model: get_openai_profile(url, model))
        with OpenAIServer() as server:
            list(connect_model(server.settings()).stream(REQUEST))
        (request,) = server.requests
        return request.body

    return capture


@pytest.mark.parametrize(
    ("url", "model", "expected"),
    [
        ("https://api.openai.com/v1", "any", "responses"),
        ("https://eu.api.openai.com/v1", "any", "responses"),
        ("https://acme.openai.azure.com/openai/v1", "gpt-5.6-luna", "responses"),
        ("https://acme.openai.azure.com/openai/v1", "our-deployment", "chat_completions"),
        ("https://openrouter.ai/api/v1", "openai/gpt-6-astra", "responses"),
        ("http://localhost:4000/v1", "gpt-5.2-pro", "responses"),
        ("http://localhost:4000/v1", "gpt-5.2", "chat_completions"),
        ("http://localhost:11434/v1", "gpt-oss:20b", "chat_completions"),
    ],
)
def test_the_api_depends_on_the_server_and_the_model(url, model, expected):
    assert get_openai_profile(url, model).api == expected


@pytest.mark.parametrize("url", ["http://localhost:11434/v1", "https://notdeepseek.com/v1", "https://x.test/azure.com"])
def test_an_unknown_server_gets_the_default_profile(url):
    assert get_openai_profile(url, "deepseek-r1:7b") == ModelProfile()


def test_deepseek_gets_a_thinking_field_and_the_schema_in_the_prompt(capture_body):
    body = capture_body("https://api.deepseek.com")
    assert (body["messages"][2]["reasoning_content"], body["max_tokens"]) == ("", 64)
    assert "response_format" not in body
    assert "verdict" in body["messages"][0]["content"]


def test_azure_gets_max_completion_tokens(capture_body):
    body = capture_body("https://acme.openai.azure.com/openai/v1")
    assert body["max_completion_tokens"] == 64
    assert "max_tokens" not in body


def test_geminis_compatible_endpoint_gets_a_placeholder_signature(capture_body):
    body = capture_body("https://generativelanguage.googleapis.com/v1beta/openai")
    (call,) = body["messages"][2]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


def test_gemma_3_gets_plain_messages_with_the_instructions_and_the_schema():
    with GeminiServer() as server:
        model = connect_model(server.settings(model="gemma-3-27b-it"))
        list(model.stream(REQUEST))
    (request,) = server.requests
    assert not model.capabilities.supports_tools
    assert request.body.keys() == {"contents", "generationConfig"}
    assert request.body["generationConfig"] == {"maxOutputTokens": 64}
    assert all(text in json.dumps(request.body["contents"][0]) for text in ("Rules.", "verdict", "Add."))
