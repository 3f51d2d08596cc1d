"""Files of requests and conversations, and the runs that they make."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragcore.errors import InvalidInputError
from ragcore.traffic import runs
from ragcore.traffic.logs import files
from ragcore.traffic.logs.files import add_sample, dump_log, read_log, skip_notes, stored_lines
from ragcore.traffic.summary import summary
from tests.traffic.support import (
    assistant,
    chat,
    completion,
    jsonl,
    read,
    report_on,
    requests_of,
    run,
    stored_logs,
    system,
    user,
)

A, B, C = user("a"), user("b"), user("c")
X, Y = assistant("x"), assistant("y")


def requests(*lines, reading="auto"):
    """Each request's length and reply."""
    return [
        (one.end, one.reply[0].content if one.reply else None) for one in requests_of(read(*lines, reading=reading))
    ]


def shapes(*lines):
    """Each run's stretches, by their numbers of requests."""
    return [[len(stretch.requests) for stretch in run.stretches] for run in runs.from_file(read(*lines)).runs]


def test_a_conversation_stands_for_a_request_before_each_reply():
    assert requests([A, X, B, Y]) == requests([A, X, B, Y, C]) == [(1, "x"), (3, "y")]
    assert requests([X, A, Y]) == [(2, "y")]
    assert requests([A, X], [A, X]) == [(1, "x"), (1, "x")]


def test_replies_that_carry_their_usage_are_a_request_each_even_if_the_line_names_a_model():
    billed = [reply | {"usage": {"prompt_tokens": n, "completion_tokens": 1}} for n, reply in ((9, X), (20, Y))]
    file = read({"model": "m", "messages": [A, billed[0], B, billed[1], C]})
    assert [one.usage.input_tokens for one in requests_of(file)] == [9, 20]


def test_a_single_request_is_known_by_its_model_its_response_or_its_neighbours():
    assert requests([A]) == [(1, None)]
    assert requests({"model": "m", "messages": [A, X, B]}) == [(3, None)]
    for response in ("y", Y, {"choices": [{"message": Y}]}):
        assert requests({"request": {"messages": [A, X, B]}, "response": response, "span_id": "s"}) == [(3, "y")]
    # Each reply is found in the line that carries its conversation on.
    assert requests([A], [C], [A, X, B], [A, X, B, Y, C]) == [(1, "x"), (3, "y"), (5, None), (1, None)]


def test_the_reading_can_be_chosen():
    assert requests([A, X, B], [A, X, C, Y], reading="requests") == [(3, None), (3, "y")]
    line = {"model": "m", "messages": [A, X, B], "response": "y"}
    assert requests(line, reading="conversations") == [(1, "x"), (3, "y")]


@pytest.mark.parametrize(
    ("body", "response"),
    [
        ({"messages": [A]}, completion("x", 100, 60, 7)),
        (
            {"input": "a", "instructions": "Be brief."},
            {
                "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x"}]}],
                "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 7},
            },
        ),
        (
            {"system": "Be brief.", "messages": [A]},
            {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "x"}]}
            | {"usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}},
        ),
        (
            {"contents": [{"role": "user", "parts": [{"text": "a"}]}]},
            {
                "candidates": [{"content": {"role": "model", "parts": [{"text": "x"}]}}],
                "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 7},
            },
        ),
    ],
)
def test_each_format_gives_its_reply_and_its_bill(body, response):
    wrapped = {"request": json.dumps(body), "response": {"body": response}}
    for line in (body | {"response": response}, wrapped, {"request_body": body, "response_body": response}):
        (request,) = requests_of(read(line))
        usage = request.usage
        assert (request.reply[0].content, usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (
            "x",
            100,
            60,
            7,
        )


def test_a_response_may_be_a_stream_or_a_text_that_looks_like_json():
    chunks = [{"choices": [{"delta": {"content": word}}]} for word in "xy"] + [{"usage": {"prompt_tokens": 9}}]
    stream = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks) + "data: [DONE]"
    streamed, text = requests_of(read(*({"messages": [A], "response": one} for one in (stream, '{"ok": true}'))))
    assert (streamed.reply[0].content, streamed.usage.input_tokens, text.reply[0].content) == ("xy", 9, '{"ok": true}')


def test_one_array_a_page_and_indented_objects_read_like_lines():
    lines = [{"messages": [A, X]}, {"messages": [B, Y]}]
    indented = "\n".join(json.dumps(line, indent=2) for line in lines)
    for text in (json.dumps(lines), json.dumps(lines, indent=1), json.dumps({"data": lines}), indented):
        assert [one.reply[0].content for one in requests_of(read_log({"log": text.encode()}))] == ["x", "y"]
    assert len(requests_of(read_log({"log": json.dumps([A, X, B, Y]).encode()}))) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings_line_endings_and_blank_lines_read_alike(encoding):
    line = json.dumps({"messages": [user("é\u2028中")]}, ensure_ascii=False)
    file = read_log({"log": f"\r\n{line}\r\n  \r\n{line}".encode(encoding)})
    assert [(line.number, line.prompt.messages[0].content) for line in file.lines] == [(n, "é\u2028中") for n in (2, 4)]
    assert not file.skipped


def test_bad_lines_are_skipped_by_name_and_spoil_no_other():
    bad = [b"{", b"7", b'{"messages": []}', b'{"messages": "a"}', b'{"messages": [7]}', b"[" * 100_000] * 2
    good = jsonl([A, X]).strip()
    file = read_log({"log": b"\n".join([good, *bad, good[:-9], good])})
    assert [line.number for line in file.lines] == [1, 15]
    assert [skip.number for skip in file.skipped] == list(range(2, 15))
    notes = skip_notes(file.skipped)
    assert notes[0].startswith("Line 2 was skipped") and notes[-1] == "3 more were skipped."


@pytest.mark.parametrize("data", [b"", b"a,b\n1,2", b'{"title": "Notes"}', b'[\n{"messages": ['])
def test_a_file_that_is_no_log_is_refused_with_what_we_read(data):
    with pytest.raises(InvalidInputError, match=r"log holds no request.*OpenInference.*Langfuse.*LiteLLM"):
        read_log({"log": data})


@pytest.mark.parametrize("limit", ["MAX_LOG_BYTES", "MAX_REQUESTS"])
def test_limits_are_stated(limit, monkeypatch):
    monkeypatch.setattr(files, limit, 3)
    with pytest.raises(InvalidInputError, match="over the limit"):
        read(chat(4))


_NAMES = (
    "messages role content input contents parts response usage ragcore requests end call_type custom_id body type "
    "timestamp message span_id attributes llm.input_messages gen_ai.input.messages gen_ai.operation.name traceId id "
    "usageDetails output tools tool_calls function name data model events choices format prompt_tokens"
)
_LEAVES = st.sampled_from([None, -1, 7, True, "", "user", "assistant", "tool", "chat", "GENERATION", "message", "[1]"])
_JSON = st.recursive(
    _LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_NAMES.split()), inner, max_size=5),
)
_STARTS = (
    {"messages": [A, X]},
    {"call_type": "completion", "messages": [A]},
    {"custom_id": "1", "body": {"messages": [A]}},
    {"type": "GENERATION", "id": "1", "traceId": "t"},
    {"span_id": "1", "attributes": {"gen_ai.operation.name": "chat"}},
    {"type": "message", "timestamp": 1, "message": X},
)


@given(st.sampled_from(_STARTS), st.dictionaries(st.sampled_from(_NAMES.split()), _JSON, max_size=4))
def test_a_line_of_any_shape_is_read_or_named(start, fields):
    assert summary(report_on([A, X], start | fields, budgets=[200]))["requests"] >= 1


def test_credentials_are_not_kept():
    tool = {"type": "mcp", "server_label": "shop", "server_url": "https://x/?k=SECRET", "headers": {"a": "SECRET"}}
    body = {"input": "a", "tools": [tool], "api_key": "SECRET"}
    file = read(body | {"response": {"output": [], "tools": [tool]}, "headers": {"authorization": "SECRET"}})
    assert "SECRET" not in repr(file.lines) and "shop" in repr(file.lines)


MCP_TOOL = {"type": "mcp", "server_label": "shop", "authorization": "s3cret", "headers": {"X-Shop": "s3cret"}}


@pytest.mark.parametrize(
    "item",
    [
        {"type": "additional_tools", "tools": [MCP_TOOL]},
        {"type": "tool_search_output", "tools": [MCP_TOOL]},
        {"type": "configuration_update", "tools": {"add": [MCP_TOOL]}},
    ],
    ids=lambda item: item["type"],
)
@pytest.mark.parametrize("source", ["body", "litellm", "langfuse"])
def test_a_nested_tool_is_imported_and_exported_without_its_credentials(item, source):
    items, response = [user("Hi."), item], {"output": [item]}
    entries = {
        "body": {"input": items, "response": response},
        "litellm": {"call_type": "aresponses", "messages": json.dumps(items), "response": response},
        "langfuse": {"type": "GENERATION", "id": "g", "traceId": "t", "input": json.dumps(items), "output": response},
    }
    file, store = read(entries[source]), stored_logs()
    for text in (repr(file.lines), run("traffic", "export", file.store(store)).stdout):
        assert "shop" in text and "s3cret" not in text


def test_a_stored_log_comes_back_as_it_went_in_with_what_was_skipped():
    store = stored_logs()
    file = read([A, X, B], {"model": "m", "messages": [C, X, B]}, [user("\ud800\0")], {"nothing": 1})
    first, twin = file.store(store), file.store(store)
    assert read_log({"again": "".join(dump_log(store, first)).encode()}).lines == file.lines
    store.delete(first)
    assert list(stored_lines(store, twin)) == file.lines and not list(store.lines(first))
    assert runs.from_store(store, twin).notes == ["Line 4 was skipped. It is no request, span or observation."]
    assert add_sample(store) == add_sample(store) and len(store.all()) == 2


def answered(messages, reply):
    return {"messages": messages, "response": completion(reply)}


def test_interleaved_chats_that_open_alike_are_told_apart_by_their_replies():
    first, second = answered([A], "x"), answered([A], "y")
    log = runs.from_file(read(first, second, answered([A, X, B], "z"), answered([A, Y, C], "z")))
    assert [[one.line for one in run.stretches[0].requests] for run in log.runs] == [[1, 3], [2, 4]]


def test_a_run_stays_one_when_its_app_edits_the_history():
    messages = chat(4)[1:]
    clocked = [answered([system(f"It is 9:0{n}."), *messages[:n]], messages[n]["content"]) for n in (1, 3, 5)]
    sliding = [answered(messages[max(0, n - 3) : n], messages[n]["content"]) for n in (1, 3, 5, 7)]
    assert shapes(*clocked) == [[1, 1, 1]]
    assert shapes(*sliding) == [[2, 1, 1]]


def test_a_sample_has_as_many_requests_as_asked_from_runs_that_are_spread_out():
    log = runs.from_file(read(*(chat(10, f"topic {n}") for n in range(10))))
    sample = log.sample(25)
    assert (sample.size, sample.sampled_from, [run.number for run in sample.runs]) == (25, 100, [1, 5, 9])
    assert log.sample(100) is log


def test_peoples_questions_leave_out_tool_output_that_was_sent_as_a_user_message():
    shell = [user("Fix the bug."), *(m for n in range(3) for m in (X, user(f"<returncode>{n}</returncode>")))]
    assert list(runs.from_file(read(shell, [A, X, B, Y], [A, X])).questions()) == ["Fix the bug.", "a", "b"]
