"""Other tools' logs, written here after their specs."""

import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ragcore.formats.base import Usage
from ragcore.traffic import runs
from ragcore.traffic.logs import messages
from ragcore.traffic.logs.files import dump_log, load_log, read_log
from tests.traffic.support import (
    assistant,
    completion,
    exchange,
    jsonl,
    read,
    report_on,
    requests_of,
    stored_logs,
    system,
    user,
)

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "weather", "description": "Look it up.", "parameters": SCHEMA}}
SENT = [system("Be brief."), user("Rain in Porto?"), *exchange("weather", "Sunny.", city="Porto")]
ARGUMENTS = '{"city": "Porto"}'
BILL = Usage(input_tokens=100, cache_read_tokens=60, cache_write_tokens=10, output_tokens=7)

OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "m",
    "llm.tools.0.tool.json_schema": json.dumps(TOOL),
    "llm.input_messages.0.message.role": "system",
    "llm.input_messages.0.message.content": "Be brief.",
    "llm.input_messages.1.message.role": "user",
    "llm.input_messages.1.message.contents.0.message_content.type": "text",
    "llm.input_messages.1.message.contents.0.message_content.text": "Rain in Porto?",
    "llm.input_messages.2.message.role": "assistant",
    "llm.input_messages.2.message.tool_calls.0.tool_call.id": "c1",
    "llm.input_messages.2.message.tool_calls.0.tool_call.function.name": "weather",
    "llm.input_messages.2.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
    "llm.input_messages.10.message.role": "tool",
    "llm.input_messages.10.message.content": "Sunny.",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.content": "No.",
    "llm.token_count.prompt": 100,
    "llm.token_count.prompt_details.cache_read": 60,
    "llm.token_count.prompt_details.cache_write": 10,
    "llm.token_count.completion": 7,
}
GENAI_BILL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.cache_read.input_tokens": 60,
    "gen_ai.usage.cache_creation.input_tokens": 10,
    "gen_ai.usage.output_tokens": 7,
}
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Rain in Porto?"}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Porto"}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Sunny."}]},
]
DEFINED = GENAI_BILL | {"gen_ai.tool.definitions": json.dumps([{"type": "function", **TOOL["function"]}])}
GENAI = DEFINED | {
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
    "gen_ai.input.messages": json.dumps(PARTS),
    "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "No."}]}]),
}
NUMBERED = GENAI_BILL | {
    **{f"llm.request.functions.0.{name}": json.dumps(v) if v is SCHEMA else v for name, v in TOOL["function"].items()},
    **{f"gen_ai.prompt.{n}.{name}": v for n, one in enumerate(SENT) for name, v in one.items() if isinstance(v, str)},
    "gen_ai.prompt.2.tool_calls.0.id": "c1",
    "gen_ai.prompt.2.tool_calls.0.name": "weather",
    "gen_ai.prompt.2.tool_calls.0.arguments": ARGUMENTS,
    "gen_ai.completion.0.content": "No.",
}
EVENTS = [
    ("gen_ai.system.message", {"content": "Be brief."}),
    ("gen_ai.user.message", {"content": '[{"text": "Rain in Porto?"}]'}),
    ("gen_ai.assistant.message", {"tool_calls": json.dumps(SENT[2]["tool_calls"])}),
    ("gen_ai.tool.message", {"id": "c1", "content": "Sunny."}),
    ("gen_ai.choice", {"index": 0, "message": '[{"text": "No."}]'}),
]


def span(id, attributes, parent=None, **fields):
    return {"trace_id": "t", "span_id": id, "parent_span_id": parent, "attributes": attributes, **fields}


def assert_is_the_call(file):
    (line,), (request,) = file.lines, requests_of(file)
    assert (line.record["messages"], line.record["tools"]) == (SENT, [TOOL])
    assert (request.model, request.reply[0].content, request.usage) == ("m", "No.", BILL)


@pytest.mark.parametrize(
    ("attributes", "events"), [(OPENINFERENCE, []), (GENAI, []), (NUMBERED, []), (DEFINED, EVENTS)]
)
def test_each_convention_reads_alike_from_each_container(attributes, events):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("GET /"), tracer.start_as_current_span("call", attributes=attributes) as call:
        for name, fields in events:
            call.add_event(name, fields)
    spans = exporter.get_finished_spans()

    def tags(fields):
        return [{"key": key, "type": "string", "value": value} for key, value in fields.items()]

    logs = [{"fields": tags({"event": name} | fields)} for name, fields in events]
    jaeger = {"data": [{"spans": [{"traceID": "t", "spanID": "a", "tags": tags(attributes), "logs": logs}]}]}
    records = [{"spanId": "a", "timeUnixNano": 1, "eventName": name, "body": fields} for name, fields in events]
    for text in (
        json.dumps(MessageToDict(encode_spans(spans))),
        "\n".join(one.to_json() for one in spans),
        json.dumps(jaeger),
        json.dumps([span("a", attributes), {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}]),
    ):
        assert_is_the_call(read_log({"spans.json": text.encode()}))


def test_a_call_that_nested_spans_record_counts_once_with_what_each_knows():
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 100}
    unbilled = {name: value for name, value in OPENINFERENCE.items() if "token_count" not in name}
    spans = span("agent", agent), span("outer", unbilled, "agent"), span("http", {"a": 1}, "outer")
    assert_is_the_call(read(*spans, span("inner", GENAI_BILL, "http")))


def test_a_call_inside_a_tool_and_a_retry_are_not_the_call_around_them():
    tool = span("tool", {"gen_ai.operation.name": "execute_tool"}, "a")
    failed = span("c", {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}, status={"code": 2})
    log = runs.from_file(read(span("a", GENAI), tool, span("b", GENAI, "tool"), span("a", GENAI), failed))
    assert (log.size, log.failures.total()) == (2, 1)


def test_spans_with_no_messages_still_give_the_bill_and_embeddings_are_named():
    report = report_on(span("a", GENAI_BILL), span("e", {"openinference.span.kind": "EMBEDDING"}))
    cautions = " ".join(report.advice.cautions(None))
    assert report.advice.bill.billed == BILL and set(report.spending.by_kind) == {"unseen", "output"}
    assert "only the bill for 1 request" in cautions and "embedding model (1 in all) was skipped" in cautions


CALL = {"id": "c1", "name": "weather"}


@pytest.mark.parametrize(
    "given",
    [
        SENT,
        {"messages": PARTS, "system": "Be brief."},
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                SENT[1],
                assistant([CALL | {"type": "tool_use", "input": {"city": "Porto"}}]),
                user([{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Sunny."}]}]),
            ],
        },
        {
            "instructions": "Be brief.",
            "input": [
                SENT[1],
                {"type": "function_call", "id": "fc", "call_id": "c1", "name": "weather", "arguments": ARGUMENTS},
                {"type": "function_call_output", "call_id": "c1", "output": "Sunny."},
            ],
        },
        {
            "config": {"system_instruction": {"parts": [{"text": "Be brief."}]}},
            "contents": [
                {"role": "user", "parts": [{"text": "Rain in Porto?"}]},
                {"role": "model", "parts": [{"function_call": CALL | {"args": {"city": "Porto"}}}]},
                {"role": "user", "parts": [{"function_response": {"name": "weather", "response": "Sunny."}}]},
            ],
        },
        [
            [
                {"lc": 1, "id": ["langchain", "SystemMessage"], "kwargs": {"content": "Be brief."}},
                {"type": "human", "content": "Rain in Porto?"},
                {"type": "ai", "content": "", "tool_calls": [CALL | {"args": {"city": "Porto"}, "type": "tool_call"}]},
                {"type": "tool", "content": "Sunny.", "tool_call_id": "c1"},
            ]
        ],
        [
            *SENT[:2],
            assistant([{"type": "tool-call", "toolCallId": "c1", "toolName": "weather", "input": {"city": "Porto"}}]),
            {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", "result": "Sunny."}]},
        ],
    ],
    ids=["chat", "genai", "anthropic", "responses", "gemini", "langchain", "vercel"],
)
def test_every_frameworks_messages_read_alike_in_a_langfuse_generation(given):
    assert messages.request(json.dumps(given))["messages"] == SENT
    details = {"input": 30, "input_cached_tokens": 60, "cache_creation_input_tokens": 10, "output": 7, "total": 107}
    generation = {"type": "GENERATION", "id": "g", "trace_id": "t", "provided_model_name": "m", "input": given}
    fields = {"output": "No.", "usage_details": details, "model_parameters": json.dumps({"tools": [TOOL]})}
    assert_is_the_call(read(generation | fields))


def test_a_tools_data_is_not_taken_for_parts():
    data = json.dumps([{"type": "function", "line": 7}, {"type": "class", "line": 9}])
    assert messages.request([user("Outline it."), *exchange("outline", data)])["messages"][-1]["content"] == data


def test_langfuse_gives_its_own_cost_and_overlapping_buckets_count_once():
    details = {"input": 100, "output": 7, "total": 107, "prompt_details.cache_read": 60}
    generation = {"type": "GENERATION", "id": "g", "traceId": "t", "model": "gpt-4.1", "usageDetails": details}
    whole = generation | {"input": "Hi.", "output": "Hello.", "costDetails": {"total": 0.25, "output": 0.05}}
    bill = report_on({"trace": {"observations": [generation]}, "observations": [whole]}).advice.bill
    assert bill.billed == Usage(input_tokens=100, cache_read_tokens=60, output_tokens=7)
    assert (bill.input_cost, bill.output_cost) == pytest.approx((0.2, 0.05))


def test_litellm_has_its_tools_counted_and_what_no_provider_billed_set_apart():
    usage = {"prompt_tokens_details": {"cached_tokens": 60}, "cache_creation_input_tokens": 10}
    row = {"call_type": "acompletion", "model": "m", "prompt_tokens": 100, "completion_tokens": 7}
    payload = row | {
        "messages": SENT,
        "model_parameters": {"tools": [TOOL]},
        "response": completion("No.") | {"usage": usage},
    }
    spend = row | {"messages": "{}", "proxy_server_request": json.dumps({"messages": SENT, "tools": [TOOL]})}
    assert_is_the_call(read(payload))
    assert_is_the_call(read(spend | {"response": completion("No."), "metadata": {"usage_object": usage}}))
    failure = {"call_type": "acompletion", "messages": SENT, "status": "failure"}
    log = runs.from_file(read(payload, payload | {"cache_hit": True}, row | {"call_type": "aembedding"}, failure))
    assert (log.size, log.failures.total(), len(log.notes)) == (1, 1, 2)


def test_a_batchs_results_find_their_requests_and_cost_half():
    def asked(id, url="/v1/chat/completions", **body):
        return {"custom_id": id, "url": url, "body": {"model": "claude-sonnet-5"} | (body or {"messages": [user(id)]})}

    def result(id, tokens):
        return {
            "custom_id": id,
            "response": {"status_code": 200, "body": completion(id, tokens, output=0)},
            "error": None,
        }

    requests = asked("a"), asked("b"), asked("c", "/v1/responses", input="c"), asked("d", "/v1/embeddings", input="d")
    results = result("b", 200), result("a", 300), {"custom_id": "c", "response": None, "error": {"code": "expired"}}
    file = read_log({"in.jsonl": jsonl(*requests), "out.jsonl": jsonl(*results)})
    assert [(one.reply[0].content, one.usage.input_tokens) for one in requests_of(file)] == [("a", 300), ("b", 200)]
    assert "Line 4 of in.jsonl was skipped" in str(file.skipped[0])
    assert report_on(*requests, *results).advice.bill.input_cost == pytest.approx(500 * 2 / 1e6 / 2)


def test_a_pi_session_follows_its_branches_and_compactions_and_bills_a_broken_reply():
    def entry(id, parent, message=None, **fields):
        return {"type": "message", "id": id, "parentId": parent, "timestamp": "2026-01-01", "message": message} | fields

    def reply(text, tokens, **fields):
        usage = {"input": 1, "cacheRead": tokens - 1, "output": 2, "cost": {"total": 0.5}}
        return assistant([{"type": "text", "text": text}]) | {"model": "m", "usage": usage} | fields

    file = read(
        {"type": "session", "id": "s", "timestamp": "2026-01-01"},
        entry("1", None, user("a")),
        entry("2", "1", reply("x", 10)),
        entry("3", "2", user("b")),
        entry("4", "3", reply("broke", 20, stopReason="aborted")),
        entry("5", "2", user("c")),
        entry("6", "5", reply("y", 30)),
        entry("7", "6", type="compaction", summary="So far.", firstKeptEntryId="5"),
        entry("8", "7", user("d")),
        entry("9", "8", reply("z", 40)),
    )
    (run,) = runs.from_file(file).runs
    said = [" ".join(message.content for message in stretch.prompt.messages) for stretch in run.stretches]
    assert said == ["a x b", "a x c y", "So far. c y d z"]
    assert [(one.usage.input_tokens, one.cost, bool(one.reply)) for one in requests_of(file)] == [
        (tokens, 0.5, tokens != 20) for tokens in (10, 20, 30, 40)
    ]


@pytest.mark.parametrize(
    ("name", "requests", "billed", "cached", "output"),
    [
        ("logs/langfuse-a.json", 2, 168, 0, 66),
        ("logs/langfuse-b.json", 2, 140, 0, 44),
        ("logs/openai-completions.json", 1, 52_529, 0, 9_090),
        ("logs/openai-responses.json", 2, 0, 0, 0),
        ("logs/openinference-otlp.json", 1, 629, 0, 19),
        ("logs/openinference-spans.json", 5, 1_228, 0, 194),
        ("logs/otel-genai-spans.json", 8, 1_870, 0, 253),
        ("logs/otel-tempo.json", 2, 4_648, 0, 129),
        ("logs/pi-agent.jsonl", 439, 47_526_750, 43_229_469, 83_156),
        ("agent-runs.jsonl", 1_561, 45_420_395, 40_482_365, 632_020),
    ],
)
def test_real_exports_give_their_own_totals(shared, name, requests, billed, cached, output):
    imported, logs = load_log([shared / name]), stored_logs()
    exported = read_log({"export": "".join(dump_log(logs, imported.store(logs))).encode()})
    for file in (imported, exported):
        found = requests_of(file)
        usage = sum([request.usage for request in found if request.usage], Usage())
        assert (len(found), usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (
            requests,
            billed,
            cached,
            output,
        )
        assert not file.skipped and all(request.end for request in found)
