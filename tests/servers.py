"""Scriptable loopback fakes of the providers' HTTP APIs, for the real SDKs to talk to.

    with OpenAIServer("Hello.", Failure(429), Answer(calls=[("add", {"a": 1, "b": 2})])) as server:
        settings = server.settings(one_call=True)  # or use server.url
        ...
        assert server.requests[0].body["messages"][0]["role"] == "system"

Each reply is a string, an `Answer`, a `Failure`, a `Raw`, or a function from the request's JSON body to one
of those. They are used in order, and the last one repeats. Model lists, and Gemini's embeddings unless the
next reply is a `Failure` or a `Raw`, are answered without using one up.
"""

import json
import random
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ragcore.models.providers import remote
from ragcore.settings import Settings


@dataclass
class Answer:
    """A model's reply, streamed word by word when the client asks for a stream."""

    text: str = ""
    # (name, arguments) pairs; Gemini signs the first.
    calls: list = field(default_factory=list)
    # None reports no prompt count, so that the margin learns nothing.
    prompt_tokens: int | None = None
    thinking_tokens: int = 0
    # "stop", "length", "blocked", or None for a stream that just ends.
    finish: str | None = "stop"
    # Seconds of silence before the reply, and before each later chunk.
    stall: float = 0
    pause: float = 0


@dataclass
class Failure:
    """An HTTP error in the API's own format; `daily` makes a 429 a spent quota."""

    status: int
    message: str = "Something went wrong."
    retry_after: float | None = None
    daily: bool = False


@dataclass
class Raw:
    """An exact response: a string is sent as an event stream, anything else as JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    """A request that reached the server; header names are in lower case."""

    path: str
    headers: dict
    body: dict


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake = self.server.fake
        first = fake.replies[0]
        self.send(fake._error(first) if isinstance(first, Failure) and first.status == 401 else Raw(fake._listing()))

    def do_POST(self):
        fake = self.server.fake
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Received(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        fake.requests.append(request)
        reply = fake._reply(request)
        try:
            if isinstance(reply, Answer):
                self.answer(fake, reply, request)
            else:
                self.send(fake._error(reply) if isinstance(reply, Failure) else reply)
        except ConnectionError:
            fake.hung_up.set()

    def answer(self, fake, answer, request):
        fake._closing.wait(answer.stall)
        if not (request.body.get("stream") or "stream" in request.path):
            return self.send(Raw(fake._whole(answer)))
        self.send(Raw(""))
        for chunk in fake._chunks(answer):
            named = f"event: {chunk['type']}\n" if "type" in chunk else ""
            self.wfile.write(f"{named}data: {json.dumps(chunk)}\n\n".encode())
            fake._closing.wait(answer.pause)
        return None

    def send(self, raw):
        events = isinstance(raw.body, str)
        self.send_response(raw.status)
        kind = "text/event-stream" if events else "application/json"
        for name, value in ({"Content-Type": kind} | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((raw.body if events else json.dumps(raw.body)).encode())

    def log_message(self, *args):
        pass


class _Server:
    def __init__(self, *replies, models=("fake-model",)):
        self.replies = list(replies) or ["OK."]
        self.models = models
        self.requests = []
        # Set when a client closes its connection before the reply is whole.
        self.hung_up = threading.Event()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.request_queue_size = 64
        self._http.server_bind()
        self._http.server_activate()
        self._http.fake = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{self._prefix}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        # A later server may get the same port.
        for url, model in list(remote._model_states):
            if url == self.url:
                del remote._model_states[url, model]

    def settings(self, **changes):
        """Return settings that select this server."""
        ours = {
            "provider": self._provider,
            "base_url": self.url,
            "model": "fake-model",
            "api_key": "fake-key",
        }
        return Settings(**ours | changes)

    def _reply(self, request):
        with self._lock:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(request.body) if callable(reply) else reply
        return Answer(reply) if isinstance(reply, str) else reply


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


class GeminiServer(_Server):
    """The generateContent and batchEmbedContents methods."""

    _provider, _prefix = "gemini", ""

    def _listing(self):
        models = [{"name": f"models/{name}", "supportedGenerationMethods": ["generateContent"]} for name in self.models]
        return {"models": [*models, {"name": "models/gemini-tuner", "supportedGenerationMethods": ["countTokens"]}]}

    def _reply(self, request):
        if "Embed" not in request.path or isinstance(self.replies[0], Failure | Raw):
            return super()._reply(request)
        # Equal texts get equal vectors, which are not of unit length.
        sources = [random.Random(json.dumps(item["content"]["parts"])) for item in request.body["requests"]]
        return Raw({"embeddings": [{"values": [rng.gauss() for _ in range(768)]} for rng in sources]})

    def _chunks(self, answer):
        for word in _words(answer.text):
            yield {"candidates": [{"content": {"role": "model", "parts": [{"text": word}]}}]}
        if answer.finish:
            yield self._whole(answer, streamed=True)

    def _whole(self, answer, streamed=False):
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.calls]
        if parts:
            parts[0]["thoughtSignature"] = "c2lnbmF0dXJl"
        if answer.text and not streamed:
            parts.insert(0, {"text": answer.text})
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "blocked": "SAFETY"}.get(answer.finish)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "modelVersion": "fake-model-001",
            "usageMetadata": {
                "promptTokenCount": answer.prompt_tokens,
                "candidatesTokenCount": len(answer.text.split()),
                "thoughtsTokenCount": answer.thinking_tokens,
            },
        }

    def _error(self, failure):
        rpc, details = "type.googleapis.com/google.rpc.", []
        if failure.daily:
            quota = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}
            details.append({"@type": rpc + "QuotaFailure", "violations": [quota]})
        if failure.retry_after is not None:
            details.append({"@type": rpc + "RetryInfo", "retryDelay": f"{failure.retry_after}s"})
        error = {"code": failure.status, "message": failure.message, "details": details}
        return Raw({"error": error}, failure.status)


class OpenAIServer(_Server):
    """The chat completions and models routes; `models=` sets the names listed."""

    _provider, _prefix = "openai", "/v1"

    def _listing(self):
        return {"object": "list", "data": [{"id": name} for name in self.models]}

    def _chunks(self, answer):
        whole = self._whole(answer)
        choice = whole["choices"][0]
        deltas = [{"content": word} for word in _words(answer.text)]
        for index, call in enumerate(choice["message"]["tool_calls"]):
            name, arguments = call["function"].values()
            deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name}}]})
            for piece in (arguments[:5], arguments[5:]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        for delta in deltas:
            yield {"model": whole["model"], "choices": [{"index": 0, "delta": delta}]}
        if answer.finish:
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
            yield whole | {"choices": []}

    def _whole(self, answer):
        calls = [
            {
                "id": f"call_{len(self.requests)}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(answer.calls)
        ]
        finishes = {
            "stop": "tool_calls" if calls else "stop",
            "length": "length",
            "blocked": "content_filter",
        }
        message = {"role": "assistant", "content": answer.text, "tool_calls": calls}
        return {
            "model": "fake-model-001",
            "choices": [{"index": 0, "message": message, "finish_reason": finishes.get(answer.finish)}],
            "usage": {
                "prompt_tokens": answer.prompt_tokens,
                "completion_tokens": len(answer.text.split()) + answer.thinking_tokens,
                "completion_tokens_details": {"reasoning_tokens": answer.thinking_tokens},
            },
        }

    def _error(self, failure):
        error = {"message": failure.message, "code": "insufficient_quota" if failure.daily else None}
        headers = {} if failure.retry_after is None else {"Retry-After": str(failure.retry_after)}
        return Raw({"error": error}, failure.status, headers)


class ResponsesServer(OpenAIServer):
    """OpenAI's Responses. A call comes after a sealed reasoning item."""

    def _chunks(self, answer):
        whole = self._whole(answer)
        yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            yield {"type": "response.output_item.added", "item": item | {"content": []}} | at
            for word in _words(answer.text) if item["type"] == "message" else ():
                yield {"type": "response.output_text.delta", "delta": word} | at
            if answer.finish:
                yield {"type": "response.output_item.done", "item": item} | at
        if answer.finish:
            yield {"type": "response.completed", "response": whole}

    def _whole(self, answer):
        n = len(self.requests)
        block = {"type": "output_text", "text": answer.text, "annotations": []}
        output = [{"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [block]}] * bool(answer.text)
        output += [{"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "c2VhbGVk"}] * bool(
            answer.calls
        )
        for index, (name, arguments) in enumerate(answer.calls):
            call = {"type": "function_call", "id": f"fc_{n}_{index}", "call_id": f"call_{n}_{index}"}
            output.append(call | {"name": name, "arguments": json.dumps(arguments)})
        tokens = answer.prompt_tokens or 0, len(answer.text.split())
        usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
        fields = {"id": f"resp_{n}", "object": "response", "model": "fake-model-001", "status": "completed"}
        return fields | {
            "created_at": 0,
            "output": output,
            "usage": usage,
            "tools": self.requests[-1].body.get("tools"),
        }


class AnthropicServer(_Server):
    """Anthropic's Messages."""

    _prefix = ""

    def _chunks(self, answer):
        whole = self._whole(answer)
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            is_text = block["type"] == "text"
            empty = {"text": ""} if is_text else {"input": {}}
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for word in _words(answer.text if is_text else json.dumps(block["input"])):
                delta = (
                    {"type": "text_delta", "text": word}
                    if is_text
                    else {"type": "input_json_delta", "partial_json": word}
                )
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if answer.finish:
            yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
            yield {"type": "message_stop"}

    def _whole(self, answer):
        content = [{"type": "text", "text": answer.text}] * bool(answer.text)
        content += [
            {"type": "tool_use", "id": f"toolu_{n}", "name": c[0], "input": c[1]} for n, c in enumerate(answer.calls)
        ]
        usage = {"input_tokens": answer.prompt_tokens or 0, "output_tokens": 3}
        fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": "fake-model-001"}
        return fields | {"content": content, "stop_reason": "end_turn", "usage": usage}


class _TraceHandler(_Handler):
    def do_GET(self):
        self.send(Raw({}, 404))

    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.spans += request.resource_spans[0].scope_spans[0].spans
        self.server.posts.append((self.path, dict(self.headers), request.resource_spans[0].resource))
        self.send(Raw({}, self.server.status))


class Collector(ThreadingHTTPServer):
    """An OTLP/HTTP collector that answers with one status and keeps what it is sent."""

    def __init__(self, port=0, status=200):
        super().__init__(("127.0.0.1", port), _TraceHandler)
        self.url, self.status, self.spans, self.posts = f"http://127.0.0.1:{self.server_port}", status, [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
