"""What is particular to Gemini, including real recorded exchanges replayed through the SDK."""

import base64
import json
from dataclasses import replace

import google.auth
import google.oauth2.credentials
import numpy as np
import pytest
from pydantic import TypeAdapter

from benchmarks.margin import filter_generations, get_chunks, get_response_parts, load_recordings, rebuild_request
from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError, ModelError, QuotaError
from ragcore.formats.base import Response
from ragcore.messages import Message, ToolCall, ToolSpec
from ragcore.models.embedding import embed_documents
from ragcore.models.providers import connect_model
from ragcore.models.providers.endpoint import GEMINI_URL, get_gemini_endpoint
from ragcore.models.providers.gemini_embedder import GeminiEmbedder
from ragcore.settings import Settings
from tests.servers import Answer, Failure, GeminiServer, Raw

QUESTION = Message.of("user", "Add.")
REQUEST = Request(messages=(QUESTION,), max_output_tokens=64)


@pytest.fixture(scope="module")
def recordings(shared):
    return load_recordings(shared)


def replay_recording(recording):
    """A recorded response; a whole one has the shape of a stream's only chunk."""
    body = recording["response_body"]
    if recording["status"] == 200 and recording["response_format"] == "json":
        body = f"data: {json.dumps(body)}\n\n"
    return Raw(body, recording["status"])


def capture_request(request, **settings):
    with GeminiServer() as server:
        list(connect_model(server.settings(**settings)).stream(request))
    return server.requests[0]


def append_tool_round(message):
    results = [Message.result(call, "7") for call in message.tool_calls]
    return replace(REQUEST, messages=(QUESTION, message, *results))


def test_exactly_the_request_is_sent():
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}, "additionalProperties": False}
    request = Request(
        messages=(Message.of("system", "Rules."), QUESTION),
        tools=(ToolSpec(name="find", description="Finds.", parameters=schema),),
        response_schema=schema,
        max_output_tokens=50,
    )
    received = capture_request(request, model=None)
    assert received.path == "/v1beta/models/gemini-flash-latest:streamGenerateContent?alt=sse"
    assert received.headers["x-goog-api-key"] == "fake-key"
    thinking = received.body["generationConfig"].pop("thinkingConfig")
    assert list(thinking.values()) == ["LOW"]
    function = {"name": "find", "description": "Finds.", "parameters_json_schema": schema}
    assert received.body == {
        "contents": [{"role": "user", "parts": [{"text": "Add."}]}],
        "systemInstruction": {"role": "user", "parts": [{"text": "Rules."}]},
        "tools": [{"functionDeclarations": [function]}],
        "generationConfig": {
            "maxOutputTokens": 50,
            "responseMimeType": "application/json",
            "responseJsonSchema": schema,
        },
    }


def test_an_older_model_gets_no_thinking_level():
    assert "thinkingConfig" not in capture_request(REQUEST, model="gemini-2.5-flash").body["generationConfig"]


def test_a_model_name_cannot_change_the_path():
    with pytest.raises(InvalidInputError, match="RAGCORE_MODEL"):
        capture_request(REQUEST, model="../files?x=")


def test_a_signed_call_is_saved_reloaded_and_answered_with_the_same_signature():
    with GeminiServer(Answer(calls=[("add", {"first_number": 3}), ("now", {})])) as server:
        (reply,) = connect_model(server.settings()).stream(REQUEST)
    reloaded = TypeAdapter(Message).validate_json(TypeAdapter(Message).dump_json(reply.to_message()))
    _, calls, results = capture_request(append_tool_round(reloaded)).body["contents"]
    assert calls["parts"] == [
        {"functionCall": {"name": "add", "args": {"first_number": 3}}, "thoughtSignature": "c2lnbmF0dXJl"},
        {"functionCall": {"name": "now", "args": {}}},
    ]
    assert results["parts"] == [
        {"functionResponse": {"name": name, "response": {"output": 7}}} for name in ("add", "now")
    ]


def test_another_providers_call_is_marked_as_foreign():
    call = ToolCall(id="call_1", name="add", arguments='{"a": 3')
    replay = '{"http://elsewhere/v1": {"reasoning_content": "Hm."}}'
    _, calls, _ = capture_request(append_tool_round(Response(tool_calls=(call,), replay=replay).to_message())).body[
        "contents"
    ]
    assert calls["parts"] == [
        {
            "functionCall": {"name": "add", "args": {"input": '{"a": 3'}},
            "thoughtSignature": "skip_thought_signature_validator",
        }
    ]


def test_a_continuation_is_never_requested():
    candidate = {"content": {"parts": [{"text": "So"}]}, "finishReason": "CONTINUATION"}
    with GeminiServer(Raw(f"data: {json.dumps({'candidates': [candidate]})}\n\n")) as server:
        *_, reply = connect_model(server.settings()).stream(REQUEST)
    assert reply.is_truncated
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("chunk", "pattern"),
    [
        ({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "blocked the request"),
        ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED_FUNCTION_CALL"),
    ],
)
def test_other_finish_reasons_are_explained(chunk, pattern):
    with (
        GeminiServer(Raw(f"data: {json.dumps(chunk)}\n\n")) as server,
        pytest.raises(ModelError, match=pattern),
    ):
        list(connect_model(server.settings()).stream(REQUEST))


RECORDED_FAILURES = {
    "24_max_tokens_empty_thinking": "on thinking.*answer reserve",
    "26_safety_block": "blocked the reply.*SAFETY",
    "29_error_400_bad_key": "rejected the API key",
    "31_error_404_model": "fake-model.*RAGCORE_MODEL",
    "32_stream_error_404": "fake-model.*RAGCORE_MODEL",
}


@pytest.mark.parametrize(("name", "pattern"), RECORDED_FAILURES.items())
def test_recorded_failures(recordings, name, pattern):
    with GeminiServer(replay_recording(recordings[name])) as server, pytest.raises(ModelError, match=pattern):
        list(connect_model(server.settings()).stream(REQUEST))
    assert len(server.requests) == 1


def test_the_recorded_rate_limit_is_waited_for(recordings):
    with GeminiServer(replay_recording(recordings["30_error_429_quota"])) as server:
        assert next(connect_model(server.settings()).stream(REQUEST)).seconds == 48


def test_recorded_replies(recordings):
    replies = {
        name: recording for name, recording in filter_generations(recordings).items() if name not in RECORDED_FAILURES
    }
    assert len(replies) == 25
    with GeminiServer(*map(replay_recording, replies.values())) as server:
        for name, recording in replies.items():
            *text_chunks, reply = connect_model(server.settings()).stream(rebuild_request(recording, recordings))
            parts, last = get_response_parts(recording), get_chunks(recording)[-1]
            text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            assert "".join(text_chunks) == reply.text == text, name
            assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [
                (call["name"], call["args"]) for call in calls
            ], name
            assert reply.usage.input_tokens == last["usageMetadata"]["promptTokenCount"], name
            assert reply.usage.thinking_tokens == last["usageMetadata"].get("thoughtsTokenCount", 0), name
            assert reply.model == last["modelVersion"], name
            assert reply.is_truncated == ("max_tokens" in name), name


@pytest.mark.parametrize("name", ["10_tool_loop_step1", "13_parallel_calls", "16_stream_tool_call"])
def test_recorded_signatures_and_ids_go_back_on_the_same_parts(recordings, name):
    def get_call_and_signature(part):
        return part["functionCall"], base64.urlsafe_b64decode(part.get("thoughtSignature", ""))

    with GeminiServer(replay_recording(recordings[name])) as server:
        (reply,) = connect_model(server.settings()).stream(REQUEST)
    _, calls, results = capture_request(append_tool_round(reply.to_message())).body["contents"]
    original = [part for part in get_response_parts(recordings[name]) if "functionCall" in part]
    assert list(map(get_call_and_signature, calls["parts"])) == list(map(get_call_and_signature, original))
    assert [part["functionResponse"].get("id") for part in results["parts"]] == [
        part["functionCall"].get("id") for part in original
    ]


@pytest.mark.parametrize(("count", "batches"), [(0, []), (3, [3]), (101, [100, 1])])
def test_each_text_gets_its_own_unit_vector(count, batches):
    texts = [f"Text {number}" for number in range(count)]
    with GeminiServer() as server:
        embedder = GeminiEmbedder(server.settings())
        vectors = embedder.embed(texts)
        assert [len(request.body["requests"]) for request in server.requests] == batches
        assert np.array_equal(vectors[-1:], embedder.embed(texts[-1:]))
    assert (vectors.shape, vectors.dtype) == ((count, 768), np.float32)
    assert len(np.unique(vectors, axis=0)) == count
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)


def test_a_query_is_marked_and_a_rate_limit_is_retried():
    with GeminiServer(Failure(429, retry_after=0.01), "") as server:
        assert GeminiEmbedder(server.settings()).embed(["Leave?"], query=True).shape == (1, 768)
    assert server.requests[1].body["requests"][0]["content"]["parts"] == [
        {"text": "task: search result | query: Leave?"}
    ]


@pytest.mark.parametrize(("name", "count"), [("34_embed_2_preview_768_dims", 1), ("35_embed_2_batch", 2)])
def test_recorded_embeddings(recordings, name, count):
    with GeminiServer(Raw(recordings[name]["response_body"])) as server:
        embedder = GeminiEmbedder(server.settings())
        assert np.linalg.norm(embedder.embed(["a", "b"][:count]), axis=1) == pytest.approx([1] * count)
        with pytest.raises(ModelError, match="one vector"):
            embedder.embed(["c", "d", "e"])


def test_recorded_vectors_of_another_size_are_refused(recordings):
    short = Raw(recordings["33_embed_001_256_dims"]["response_body"])
    with GeminiServer(short) as server, pytest.raises(ModelError, match="768 numbers"):
        GeminiEmbedder(server.settings()).embed(["a", "b", "c"])


def test_another_providers_address_and_key_are_not_used_for_embeddings(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "google-key")
    settings = Settings(provider="openai", base_url="http://127.0.0.1:1/v1", api_key="other-key")
    endpoint = get_gemini_endpoint(settings, "model")
    assert (endpoint.url, endpoint.key) == (GEMINI_URL, "google-key")


@pytest.mark.parametrize(
    ("limit", "pattern"), [(0, "no quota for fake-model, so waiting will not help"), (20, "daily.*flash-lite-latest")]
)
def test_a_free_keys_quota_is_explained(limit, pattern):
    metric = f"Quota exceeded for metric: generate_content_free_tier_requests, limit: {limit}, model: fake-model"
    with (
        GeminiServer(Failure(429, metric, daily=True, retry_after=25)) as server,
        pytest.raises(QuotaError, match=pattern),
    ):
        list(connect_model(server.settings()).stream(REQUEST))
    assert len(server.requests) == 1


def test_embedding_shows_its_waits_and_resumes_after_a_spent_quota():
    texts, statuses = [f"Text {number}" for number in range(150)], []
    vectors = Raw({"embeddings": [{"values": [1.0] * 768}] * 100})
    with GeminiServer(Failure(429, retry_after=0.01), vectors, Failure(429, daily=True), "") as server:
        with pytest.raises(QuotaError, match=r"RAGCORE_EMBEDDER=minilm.*kept") as caught:
            embed_documents(GeminiEmbedder(server.settings()), texts, statuses.append)
        assert GeminiEmbedder(server.settings()).embed(texts).shape == (150, 768)
    assert "RAGCORE_PROVIDER" not in str(caught.value)
    assert [len(request.body["requests"]) for request in server.requests] == [100, 100, 50, 50]
    assert "limiting the rate" in statuses[0]


@pytest.fixture
def vertex(monkeypatch):
    """The SDK's usual settings, with made-up credentials in place of its search for real ones."""
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    credentials = google.oauth2.credentials.Credentials("made-up-token")
    monkeypatch.setattr(google.auth, "default", lambda **options: (credentials, "acme"))


def test_vertex_is_called_with_the_projects_credentials(vertex, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "for-the-other-api")
    received = capture_request(REQUEST, api_key=None)
    assert received.path.startswith(
        "/v1beta1/projects/acme/locations/europe-west4/publishers/google/models/fake-model:"
    )
    assert received.headers["authorization"] == "Bearer made-up-token"
    assert "x-goog-api-key" not in received.headers


def test_vertex_takes_a_key_in_place_of_a_project(vertex):
    received = capture_request(REQUEST)
    assert received.path.startswith("/v1beta1/publishers/google/models/fake-model:")
    assert received.headers["x-goog-api-key"] == "fake-key"


def test_vertex_embeds_one_text_a_request(vertex):
    with GeminiServer(Raw({"embedding": {"values": [1.0] * 768}})) as server:
        assert GeminiEmbedder(server.settings(api_key=None)).embed(["a", "b"]).shape == (2, 768)
    assert [request.path.rpartition(":")[2] for request in server.requests] == ["embedContent"] * 2


def test_vertex_without_credentials_says_how_to_sign_in(vertex, monkeypatch):
    def raise_no_credentials(**options):
        raise google.auth.exceptions.DefaultCredentialsError("none")

    monkeypatch.setattr(google.auth, "default", raise_no_credentials)
    with pytest.raises(ModelError, match="gcloud auth application-default login"):
        capture_request(REQUEST, api_key=None, model="signed-out")
