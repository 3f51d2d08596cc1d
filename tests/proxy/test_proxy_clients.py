"""Real clients, which change nothing but their base URL."""

import json
from dataclasses import dataclass

import anthropic
import openai
import pytest
from google import genai
from typer.testing import CliRunner

from ragcore import fit_request, formats
from ragcore.cli.main import app
from tests.providers.test_real_server import serve_model
from tests.proxy.support import KEY, chat, proxying, recorded, user
from tests.servers import Answer, AnthropicServer, Failure, GeminiServer, OpenAIServer, ResponsesServer

ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}
TICKET = [user("My ticket is TK-48213, and my badge is purple."), {"role": "assistant", "content": "Noted."}]
LONG = [*chat(1), *TICKET, *chat(20), user("What colour is my badge?")]


def with_chat(url, messages, rules, stream, client=None):
    client = client or openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    messages, usage = [{"role": "system", "content": rules}, *messages], {"stream_options": {"include_usage": True}}
    reply = client.chat.completions.create(
        model="m", messages=messages, max_tokens=5, stream=stream, **usage if stream else {}
    )
    return (
        "".join(c.delta.content or "" for chunk in reply for c in chunk.choices)
        if stream
        else reply.choices[0].message.content
    )


def with_azure(url, *request):
    return with_chat(url, *request, openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="1", max_retries=0))


def with_responses(url, messages, rules, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    reply = client.responses.create(
        model="m",
        input=[m | {"type": "message"} for m in messages],
        instructions=rules,
        max_output_tokens=16,
        stream=stream,
    )
    return "".join(e.delta for e in reply if e.type == "response.output_text.delta") if stream else reply.output_text


def with_anthropic(url, messages, rules, stream):
    client = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)
    request = {"model": "m", "max_tokens": 5, "system": rules, "messages": messages}
    if not stream:
        return client.messages.create(**request).content[0].text
    with client.messages.stream(**request) as reply:
        return "".join(reply.text_stream)


def with_gemini(url, messages, rules, stream):
    client = genai.Client(api_key=KEY, http_options={"base_url": url})
    contents = [{"role": m["role"].replace("assistant", "model"), "parts": [{"text": m["content"]}]} for m in messages]
    request = {"model": "m", "contents": contents, "config": {"system_instruction": rules}}
    chunks = client.models.generate_content_stream(**request) if stream else [client.models.generate_content(**request)]
    return "".join(chunk.text or "" for chunk in chunks)


@dataclass
class Client:
    ask: object
    server: type
    format: str
    path: str
    error: type
    overflow: str


CLIENTS = {
    "chat": Client(
        with_chat, OpenAIServer, "chat", "/v1/chat/", openai.BadRequestError, "maximum context length is 500"
    ),
    "azure": Client(
        with_azure, OpenAIServer, "chat", "/openai/deployments/m/", openai.BadRequestError, "context_length_exceeded"
    ),
    "responses": Client(
        with_responses, ResponsesServer, "responses", "/v1/responses", openai.BadRequestError, "context_length_exceeded"
    ),
    "anthropic": Client(
        with_anthropic, AnthropicServer, "anthropic", "/v1/messages", anthropic.BadRequestError, "prompt is too long"
    ),
    "gemini": Client(
        with_gemini, GeminiServer, "gemini", "/v1", genai.errors.ClientError, "INVALID_ARGUMENT.*input token count"
    ),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_each_sdk_is_fitted_recorded_and_refused_in_its_own_words(client, stream, home):
    with (
        client.server(Answer("It is purple.", prompt_tokens=400)) as upstream,
        proxying(upstream.url, budget=500) as url,
    ):
        assert client.ask(url, LONG, "Be brief.", stream) == "It is purple."
        with pytest.raises(client.error, match=client.overflow):
            client.ask(url, [user("Hi")], "word " * 600, stream)
    (sent,) = upstream.requests
    assert sent.path.startswith(client.path) and KEY in str(sent.headers)
    assert fit_request(sent.body, 500, format=client.format).request == sent.body
    assert "my badge is purple" in json.dumps(sent.body)
    answered, refused = recorded()
    format = formats.named(answered["ragcore"]["format"])
    response = format.read_response(answered["response"])
    assert (format.NAME, answered["model"], len(format.read(answered).messages) >= len(LONG)) == (
        client.format,
        "m",
        True,
    )
    assert (response.messages[0].content, response.usage.input_tokens) == ("It is purple.", 400)
    assert (refused["ragcore"]["status"], refused["response"]) == (400, None) and "broken" not in answered["ragcore"]
    assert KEY not in json.dumps(recorded()) and not any(
        KEY.encode() in file.read_bytes() for file in home.glob("*.db*")
    )


def test_the_upstreams_errors_and_other_routes_pass_through():
    with OpenAIServer(Failure(429, f"Slow down, {KEY}", retry_after=7)) as upstream, proxying(upstream.url) as url:
        with pytest.raises(openai.RateLimitError) as limited:
            with_chat(url, [user("Hi")], "", False)
        assert limited.value.response.headers["retry-after"] == "7"
        assert [model.id for model in openai.OpenAI(base_url=f"{url}/v1", api_key=KEY).models.list()] == ["fake-model"]
    assert recorded()[0]["ragcore"]["status"] == 429 and KEY not in json.dumps(recorded())


def test_the_margin_is_learnt_from_the_bill_and_then_holds_still():
    def billed(body):
        return fit_request(body, 10**6).receipt.total * 3 // 2

    with (
        OpenAIServer(lambda body: Answer("OK.", prompt_tokens=billed(body))) as upstream,
        proxying(upstream.url, budget=5000, recall=False) as url,
    ):
        for turns in range(5, 60):
            with_chat(url, chat(turns)[:-1], "Be brief.", turns % 2 == 0)
    assert 4500 < max(billed(request.body) for request in upstream.requests) <= 5000
    assert 1 < len({json.dumps(request.body["messages"][3:4]) for request in upstream.requests}) <= 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_previous_response_is_counted_from_its_usage_or_refused(stream):
    replies = Answer("One.", prompt_tokens=200), Answer("Two.", prompt_tokens=990)
    with ResponsesServer(*replies) as upstream, proxying(upstream.url, budget=1000) as url:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0).responses.create
        with_responses(url, [user("Hi")], "", stream)
        assert create(model="m", input="More", previous_response_id="resp_1").output_text == "Two."
        with pytest.raises(openai.BadRequestError, match="input that the provider adds"):
            create(model="m", input="More", previous_response_id="resp_2")
        for unseen in ({"previous_response_id": "resp_9"}, {"conversation": "c", "previous_response_id": "resp_1"}):
            with pytest.raises(openai.BadRequestError, match="has not seen"):
                create(model="m", input="More", **unseen)
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(("server", "responses"), [(OpenAIServer, False), (ResponsesServer, True)])
def test_langchain_streams_calls_tools_and_understands_a_refusal(server, responses):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    replies = Answer(calls=[("add", {"a": 1})], prompt_tokens=5), Answer("It is 3.", prompt_tokens=5)
    with server(*replies) as upstream, proxying(upstream.url, budget=500) as url:
        model = ChatOpenAI(base_url=f"{url}/v1", api_key=KEY, model="m", max_retries=0, use_responses_api=responses)
        asked = model.bind_tools([ADD]).invoke(LONG)
        result = {"role": "tool", "tool_call_id": asked.tool_calls[0]["id"], "content": "3"}
        assert "".join(piece.text for piece in model.stream([*LONG, asked, result])) == "It is 3."
        with pytest.raises(ContextOverflowError):
            model.invoke([("system", "word " * 600), ("user", "Hi")])
    sent = formats.detect(upstream.requests[1].body).read(upstream.requests[1].body).messages
    assert len(sent) < len(LONG) and sent[-1].content == "3" and sent[-2].tool_calls


def test_the_proxy_is_never_its_own_upstream():
    result = CliRunner().invoke(app, ["proxy", "--upstream", "http://localhost:8787/v1"])
    assert "proxy's own address" in str(result.exception)


def test_a_smaller_keep_asks_before_it_deletes():
    with OpenAIServer() as upstream, proxying(upstream.url) as url:
        for _ in range(3):
            with_chat(url, [user("Hi")], "", False)
    result = CliRunner().invoke(app, ["proxy", "--upstream", upstream.url, "--keep", "1"], input="n\n")
    assert result.exit_code and "Delete the oldest 2" in result.output and len(recorded()) == 3


@pytest.mark.slow
def test_a_real_server_answers_on_its_three_routes_what_overflows_it_without_the_proxy():
    messages = [*chat(60), user("Say hello.")]
    with serve_model("135m") as settings:
        with proxying(settings.base_url, keep=0) as url, pytest.raises(openai.BadRequestError, match="context"):
            with_chat(url, messages, "Be brief.", False)
        with proxying(settings.base_url, budget=300, recall=False) as url:
            askers = (with_chat, with_responses, with_anthropic)
            said = [ask(url, messages, "Be brief.", stream) for ask in askers for stream in (False, True)]
    responses = [formats.named(one["ragcore"]["format"]).read_response(one["response"]) for one in recorded()]
    assert all(said) and [response.messages[0].content for response in responses] == said
    # The server has another tokenizer and a template of its own, which the first bill teaches.
    assert all(100 < response.usage.input_tokens <= 300 for response in responses[1:])
