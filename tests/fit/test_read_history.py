"""`read_history` returns what trimming removed: verbatim, within its limit, and with every omission marked."""

import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import convert_to_messages
from openai.types.chat import ChatCompletionMessage

from ragcore import fit_messages, fit_request, read_history
from ragcore.errors import InvalidInputError
from ragcore.models.counters import load_counter

CONTINUATION = re.compile(r' …\[cut\] Continue with index=(\d+), query="(offset=\d+)"\.')
PAGE = re.compile(r"\[\d+\] \w+(?:, characters (\d+)-(\d+) of \d+)?:\n")
TASK = {"role": "user", "content": "Repair the deployment."}


def count_tokens(text):
    return load_counter().count(text)


def create_exchange(name, arguments, *results):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": f"call_{number}", "type": "function", "function": function} for number in range(len(results))]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": f"call_{number}", "content": text} for number, text in enumerate(results)),
    ]


def create_file_text(number, line_count=30):
    return "\n".join(f"    option_{number}_{line} = {number * 1000 + line}" for line in range(line_count))


def create_run(file_count):
    exchanges = (create_exchange("read", {"path": f"conf/{n}.py"}, create_file_text(n)) for n in range(file_count))
    return [{"role": "system", "content": "You are an agent."}, TASK, *(m for exchange in exchanges for m in exchange)]


def find_logged_index(sent, description):
    log = next(text for message in sent if "by message index" in (text := json.dumps(message, ensure_ascii=False)))
    return int(re.search(rf"\[(\d+)\] {re.escape(description)}", log)[1])


def read_all_pages(messages, index, max_tokens):
    """Follow the continuations of one message, and return its text without the labels and markers."""
    query, text = None, ""
    while True:
        page = read_history(messages, index=index, query=query, max_tokens=max_tokens)
        assert count_tokens(page) <= max_tokens
        label = PAGE.match(page)
        body = page[label.end() :].removeprefix("…[cut]\n" if query else "")
        if label[1] is None:
            return body
        start, end = int(label[1]), int(label[2])
        assert len(text) == start < end
        text += body[: end - start]
        if not body[end - start :]:
            return text
        query = CONTINUATION.fullmatch(body[end - start :])[2]


def test_action_log_index_returns_the_dropped_call_and_its_result():
    messages = create_run(40)
    original = copy.deepcopy(messages)
    sent = fit_messages(messages, 6000).messages
    assert create_file_text(7) not in [message["content"] for message in sent]

    reply = read_history(messages, index=find_logged_index(sent, "read conf/7.py"))

    assert reply == f'[16] assistant:\n(call) read {{"path": "conf/7.py"}}\n\n[17] result:\n{create_file_text(7)}'
    assert messages == original


def test_action_log_index_returns_the_output_of_a_command_written_as_text():
    messages = [TASK]
    for number in range(40):
        messages.append({"role": "assistant", "content": f"Action: cat conf/{number}.py"})
        messages.append({"role": "user", "content": f"Observation:\n{create_file_text(number)}"})
    index = find_logged_index(fit_messages(messages, 6000).messages, "Action: cat conf/7.py")

    reply = read_history(messages, index=index)

    assert "cat conf/7.py" in reply
    assert reply.endswith(create_file_text(7))


def test_other_indexes_return_one_message():
    messages = [*create_run(2), {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks."}]
    assert read_history(messages, index=0) == "[0] system:\nYou are an agent."
    assert read_history(messages, index=3) == f"[3] result:\n{create_file_text(0)}"
    assert read_history(messages, index=6) == "[6] assistant:\nDone."


def test_reused_call_ids_do_not_mix_results():
    reply = read_history(create_run(3), index=4)
    assert create_file_text(1) in reply
    assert "option_0_" not in reply and "option_2_" not in reply


def test_result_that_refers_to_a_dropped_read_can_be_resolved():
    expected_line = "retry_limit = 7  # never raise this"
    messages = [TASK, *create_exchange("read", {"path": "src/client.py"}, f"{create_file_text(99)}\n{expected_line}")]
    messages += create_run(40)[2:]
    messages += create_exchange("read", {"path": "src/client.py"}, "File unchanged since your last read.")
    sent = fit_messages(messages, 8000).messages
    assert expected_line not in json.dumps(sent)

    assert expected_line in read_history(messages, index=find_logged_index(sent, "read src/client.py"))
    # Once the call has left the log too, a search for the path shows the index of each call.
    assert "[1] assistant" in read_history(messages, query="src/client.py")


def test_escaped_arguments_are_decoded():
    code = 'if name == "a\\b":\n\tprint("é")'
    messages = [TASK, *create_exchange("edit", {"path": "a.py", "edits": [{"new": code, "all": True}]}, "OK")]
    reply = read_history(messages, index=1)
    assert f"edits[0].new:\n{code}\nedits[0].all: true" in reply
    assert code in read_history(messages, query='if name == "a\\b":')


def test_query_matches_escaped_text_in_a_json_result():
    messages = [TASK, *create_exchange("fetch", {}, json.dumps({"body": 'x\nmode = "é"\ny'}))]
    assert read_history(messages, query='mode = "é"').startswith("[2] result of [1] fetch:\n")


def test_attachments_and_empty_results_are_visible():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Look."}, image]}, *create_exchange("ls", {}, "")]
    assert read_history(messages, index=0) == "[0] user:\nLook.\n(attachment, which cannot be shown as text)"
    assert read_history(messages, index=1).endswith("[2] result:\n(empty)")


@pytest.mark.parametrize(
    "text",
    [create_file_text(1, 900), "word " * 5000, "x7" * 6000, "漢字と🙂" * 1500, "=" * 50_000, "a\r\n\n\n" * 2000],
    ids=["lines", "one line", "one word", "multibyte", "one character", "blank lines"],
)
def test_continuations_return_all_of_a_long_result(text):
    assert read_all_pages([TASK, *create_exchange("read", {}, text)], 2, 300) == text


@settings(max_examples=60)
@given(st.text(min_size=1, max_size=300), st.integers(1, 6), st.integers(60, 200))
def test_continuations_return_any_text(text, repeat_count, max_tokens):
    assert read_all_pages([{"role": "user", "content": text * repeat_count}], 0, max_tokens) == text * repeat_count


def test_long_result_does_not_displace_parallel_results():
    messages = [TASK, *create_exchange("read", {}, create_file_text(1, 900), "short result", create_file_text(2, 900))]
    reply = read_history(messages, index=1, max_tokens=500)
    assert "[3] result:\nshort result" in reply
    assert [index for index, _ in CONTINUATION.findall(reply)] == ["2", "4"]
    assert 400 < count_tokens(reply) <= 500


def test_results_that_do_not_fit_are_listed():
    messages = [TASK, *create_exchange("read", {}, *map(create_file_text, range(50)))]
    reply = read_history(messages, index=1, max_tokens=400)
    assert "[5] result" in reply
    assert reply.endswith("Read 46 more results with index=6 to 51.")


@pytest.mark.parametrize("max_tokens", [1, 3, 10, 25, 45, 70, 120, 333, 2000])
def test_reply_never_exceeds_max_tokens(max_tokens):
    messages = [*create_run(5), *create_exchange("read", {"text": "a\n" * 900}, *map(create_file_text, range(20)))]
    queries = (None, "option", "option_3_7 = 3007", "value of option 3", "zebra", "offset=20", create_file_text(2))
    for index in (None, -1, 3, 12, 10**30):
        for query in queries:
            assert count_tokens(read_history(messages, index=index, query=query, max_tokens=max_tokens)) <= max_tokens


def test_query_returns_the_line_with_its_context_and_its_source():
    messages = [*create_run(30), *create_exchange("read", {"path": "big.py"}, create_file_text(77, 900))]
    reply = read_history(messages, query="option_77_450 =")
    label = re.match(r"\[63\] result of \[62\] read big.py, characters (\d+)-(\d+) of \d+:\n…\[cut\]\n", reply)
    excerpt = messages[63]["content"][int(label[1]) : int(label[2])]
    assert reply[label.end() :].startswith(f"{excerpt} …[cut]")
    assert "option_77_445 = 77445\n" in excerpt and "option_77_455 = 77455\n" in excerpt
    assert f'index=63, query="offset={label[2]}"' in reply


def test_matches_are_ranked_exact_then_relaxed_then_partial():
    texts = ["the Connection  Timeout is 9", "connection timeout: 30", "timeouts of each connection: 5", "unrelated"]
    messages = [{"role": "user", "content": text} for text in texts]
    labels = re.findall(r"^\[\d+\].*", read_history(messages, query="connection timeout"), re.MULTILINE)
    assert labels == ["[1] user:", "[0] user:", "[2] user, partial match:"]


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("what was the option for replicated databases?", "database_replication = eu-west"),
        ("pool size", "maxPoolSize: 12"),
        ("数据库的密码", "这是数据库密码文件"),
    ],
)
def test_words_find_a_line_with_no_literal_match(query, line):
    messages = [*create_run(20), *create_exchange("read", {"path": "a"}, line), *create_run(20)[2:]]
    assert read_history(messages, query=query).startswith(f"[43] result of [42] read a, partial match:\n{line}")


@pytest.mark.parametrize("query", [".*", "(a+)+$", "[", "\\", "%s {0}"])
def test_query_is_not_a_regular_expression(query):
    messages = [{"role": "user", "content": "aaaa"}, {"role": "assistant", "content": f"<{query}>"}]
    assert read_history(messages, query=query) == f"[1] assistant:\n<{query}>"


def test_latest_question_does_not_displace_its_answer():
    question = {"role": "user", "content": "What was the database port?"}
    messages = [TASK, *create_exchange("read", {}, "db_port = 5432"), question]
    reply = read_history(messages, query="database port")
    assert reply.startswith("[2] result of [1] read, partial match:\ndb_port = 5432\n\n[3] user:")


def test_index_limits_a_query_to_one_exchange():
    messages = create_run(10)
    reply = read_history(messages, index=8, query="_29 =")
    assert "option_3_29 = 3029" in reply
    assert set(re.findall(r"option_(\d+)_", reply)) == {"3"}


def test_mistaken_index_names_the_index_of_the_exact_text():
    reply = read_history(create_run(10), index=8, query="option_5_29 = 5029")
    assert reply.startswith("The exact text is not at index 8, but it is at index 13.\n\n[9] result of [8]")


def test_one_message_with_many_matches_does_not_displace_others():
    messages = [TASK, *create_exchange("a", {}, "ERROR: disk full"), *create_exchange("b", {}, "ERROR: again\n" * 3000)]
    reply = read_history(messages, query="ERROR", max_tokens=400)
    assert "ERROR: disk full" in reply
    assert re.search(r"Matches not shown: \d+, at index 4\. ", reply)


@pytest.mark.parametrize("is_native", [True, False])
def test_earlier_reads_are_not_searched(is_native):
    def append_read(query):
        result = read_history(messages, query=query)
        if is_native:
            messages.extend(create_exchange("read_history", {"query": query}, result))
        else:
            messages.append({"role": "assistant", "content": f"```\nread_history query='{query}'\n```"})
            messages.append({"role": "user", "content": result})
        return result

    messages = create_run(5)
    first_result = append_read("option_2_5 = 2005")
    assert "option_2_5 = 2005" in first_result
    assert [append_read("option_2_5 = 2005") for _ in range(3)] == [first_result] * 3
    assert all(append_read("zebra").startswith("No match") for _ in range(2))
    assert read_history(messages, index=13).endswith(first_result)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "Give an index from 0 to 5 to read a message or a tool call, or a query"),
        ({"query": " \n"}, "Give an index from 0 to 5"),
        ({"index": 6}, "Index 6 is out of range. Give an index from 0 to 5"),
        ({"index": -1, "query": "option"}, "Index -1 is out of range. Give an index from 0 to 5"),
        ({"query": "zebra"}, "No match for the query. Try fewer or other words"),
        ({"index": 0, "query": "option"}, "No match for the query at index 0. Omit index"),
        ({"index": 2, "query": "offset=500"}, "has 33 characters. Give a smaller offset, or index=3 for its result"),
    ],
)
def test_model_error_returns_a_remedy(arguments, expected):
    assert expected in read_history(create_run(2), **arguments)


def test_empty_conversation_returns_a_message():
    assert "no messages" in read_history([], index=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("messages", "text"),
        ("messages", None),
        ("messages", {"messages": []}),
        ("messages", [{"role": "robot", "content": "Hello."}]),
        ("messages", [5]),
        ("index", "3"),
        ("index", 1.5),
        ("index", True),
        ("query", 5),
        ("max_tokens", 0),
        ("max_tokens", None),
    ],
)
def test_invalid_argument_is_named(name, value):
    with pytest.raises(InvalidInputError, match=f"^{name} "):
        read_history(**{"messages": [TASK], name: value})


def test_langchain_and_sdk_messages_read_as_dicts_do():
    messages = create_run(3)
    sdk_messages = [ChatCompletionMessage(**m) if m["role"] == "assistant" else m for m in messages]
    for arguments in ({"index": 4}, {"query": "option_1_3 ="}):
        expected = read_history(messages, **arguments)
        assert "option_1_3 = 1003" in expected
        assert read_history(convert_to_messages(messages), **arguments) == expected
        assert read_history(sdk_messages, **arguments) == expected


def create_anthropic_exchange(number, arguments, text):
    call = {"type": "tool_use", "id": f"id{number}", "name": "read", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": f"id{number}", "content": text}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def create_responses_exchange(number, arguments, text):
    return [
        {"type": "reasoning", "id": f"rs_{number}", "summary": []},
        {"type": "function_call", "call_id": f"id{number}", "name": "read", "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": f"id{number}", "output": text},
    ]


def create_gemini_exchange(number, arguments, text):
    return [
        {"role": "model", "parts": [{"functionCall": {"name": "read", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"output": text}}}]},
    ]


@pytest.mark.parametrize(
    ("field", "task", "create_format_exchange"),
    [
        ("messages", TASK, create_anthropic_exchange),
        ("input", TASK, create_responses_exchange),
        ("contents", {"role": "user", "parts": [{"text": "Repair it."}]}, create_gemini_exchange),
    ],
    ids=["anthropic", "responses", "gemini"],
)
def test_action_log_index_resolves_in_each_request_format(field, task, create_format_exchange):
    exchanges = (create_format_exchange(n, {"path": f"conf/{n}.py"}, create_file_text(n)) for n in range(40))
    messages = [task, *(message for exchange in exchanges for message in exchange)]
    sent = fit_request({field: messages}, 6000).request[field]

    reply = read_history(messages, index=find_logged_index(sent, "read conf/7.py"))

    assert re.findall(r"option_\d+_\d+ = \d+", reply) == re.findall(r"\S+ = \d+", create_file_text(7))


def test_parallel_results_in_one_message_are_labelled():
    first, second = (create_anthropic_exchange(n, {"path": f"{n}.py"}, f"text {n}") for n in range(2))
    messages = [TASK, *(a | {"content": a["content"] + b["content"]} for a, b in zip(first, second, strict=True))]
    assert read_history(messages, index=1).endswith("(result of read 0.py)\ntext 0\n(result of read 1.py)\ntext 1")


@pytest.mark.parametrize("file_name", ["coding-runs.jsonl", "agent-runs.jsonl"])
def test_every_logged_index_of_a_real_run_returns_its_output(shared, file_name):
    messages = json.loads((shared / file_name).read_bytes().splitlines()[1])["messages"]
    sent_text = "\n".join(message["content"] or "" for message in fit_messages(messages, 16_000).messages)
    indexes = set(map(int, re.findall(r"^\[(\d+)\] .* → ", sent_text, re.MULTILINE)))
    assert len(indexes) > 10
    for index in indexes:
        output = next(message for message in messages[index + 1 :] if message["role"] != "assistant")
        assert output["content"] in read_history(messages, index=index, max_tokens=100_000)
