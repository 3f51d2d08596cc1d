"""fit_messages on the messages that people have."""

import base64
import random
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import OpenAI

from ragcore import BudgetError, fit_messages
from ragcore.errors import InvalidInputError
from ragcore.models.counters import load_counter
from tests.servers import Answer, OpenAIServer

BLOB = base64.b64encode(random.Random(0).randbytes(150_000)).decode()
PROSE = "Let me think. " * 200
ENCODED = base64.b64encode(PROSE.encode() * 5).decode()
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "ok"}


def count_tokens(*messages):
    return fit_messages(messages, 10**6).receipt.total


def with_part(part):
    return {"role": "user", "content": [{"type": "text", "text": "See"}, part]}


@pytest.mark.parametrize(
    ("part", "estimate"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BLOB}"}}, 765),
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}, 85),
        ({"type": "image", "base64": BLOB, "mime_type": "image/png"}, 765),
        ({"type": "input_audio", "input_audio": {"data": BLOB, "format": "wav"}}, 301),
        ({"type": "file", "file": {"file_data": BLOB, "filename": "a.pdf"}}, 3000),
        ({"type": "file", "file": {"file_id": "file-1"}}, 1000),
        ({"type": "refusal", "refusal": "No"}, 3),
    ],
    ids=["picture", "small picture", "LangChain's picture", "audio", "file", "uploaded file", "refusal"],
)
def test_each_part_counts_by_its_estimate_and_is_passed_on(part, estimate):
    assert count_tokens(with_part(part)) == count_tokens({"role": "user", "content": "See"}) + estimate
    (packed,) = fit_messages([with_part(part)], 5000, passages=["See the sea."]).messages
    assert packed["content"][1:] == with_part(part)["content"]


def test_prose_counts_wherever_it_is_and_a_signature_counts_as_what_it_replays():
    def extra(call):
        messages = ({"role": "assistant", "tool_calls": [each]} for each in (call, CALL))
        return count_tokens(next(messages), RESULT) - count_tokens(next(messages), RESULT)

    prose = load_counter().count(PROSE)
    for call in (CALL | {"notes": PROSE}, CALL | {"function": CALL["function"] | {"why": PROSE}}):
        assert prose <= extra(call) <= prose + 2  # its name counts too
    assert count_tokens(with_part({"type": "text", "text": "", "notes": PROSE})) > prose
    assert 200 <= extra(CALL | {"extra_content": {"google": {"thought_signature": BLOB[:1000]}}}) < 210


@pytest.mark.parametrize(
    "part",
    [
        {"type": "document", "source": {"type": "text", "data": PROSE * 5}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": PROSE * 5}]}},
        {"type": "file", "source_type": "text", "text": PROSE * 5},
        {"type": "text-plain", "text": PROSE * 5},
    ],
    ids=["document", "document in parts", "file", "plain text"],
)
def test_an_attachment_that_is_text_counts_as_text(part):
    assert 0 < count_tokens(with_part(part)) - load_counter().count(PROSE * 5) < 30


@pytest.mark.parametrize(
    "part",
    [
        {"type": "file", "file": {"file_data": f"data:text/plain;base64,{ENCODED}"}},
        {"type": "file", "file": {"file_data": f"data:application/json;charset=utf-8;base64,{ENCODED}"}},
        {"type": "file", "file": {"file_data": f"data:text/csv,{quote(PROSE * 5)}"}},
        {"type": "file", "file": {"file_data": ENCODED, "filename": "notes.txt"}},
        {"type": "file", "base64": ENCODED, "mime_type": "text/markdown"},
        {"type": "text", "text": "", "id": PROSE * 5},
        {"type": "text", "text": "", "annotations": [PROSE * 5]},
    ],
    ids=["text", "JSON", "not base64", "by name", "LangChain's", "id", "annotations"],
)
def test_text_counts_as_text_however_it_is_wrapped(part):
    assert 0 < count_tokens(with_part(part)) - load_counter().count(PROSE * 5) < 30


def test_the_older_function_role_and_custom_tools_stay_with_their_calls():
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "function_call": CALL["function"]},
        {"role": "function", "name": "look", "content": PROSE},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]},
        RESULT | {"content": [{"type": "text", "text": "ok"}]},
    ]
    assert fit_messages(messages, 100).fates == ("kept", "kept", "kept", "cut", "kept", "kept")


def test_a_loop_on_the_openai_sdk():
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    messages = [{"role": "user", "content": "Why is the disk full?"}]
    with OpenAIServer(*[Answer(calls=[("look", {})])] * 3, Answer("Logs.")) as server:
        client = OpenAI(base_url=server.url, api_key="test")
        for _ in range(4):
            fitted = fit_messages(messages, 300, tools=tools)
            reply = client.chat.completions.create(model="m", messages=fitted.messages, tools=tools).choices[0].message
            assert fitted.receipt.total <= 300 and server.requests[-1].body["messages"] == fitted.messages
            messages += [reply, *(RESULT | {"tool_call_id": c.id, "content": PROSE} for c in reply.tool_calls or ())]
    assert reply.content == "Logs."
    assert [message["role"] for message in fitted.messages] == ["user", "assistant", "user", "assistant", "tool"]
    assert "[1] look → Let me think." in fitted.messages[2]["content"]


def test_a_langgraph_agent_gets_its_own_messages_back():
    @tool
    def look(page: int) -> str:
        """Read a page."""
        return f"Page {page} is about order ZX{page}77Q. {PROSE}"

    sent = []

    def call_model(state):
        sent.append(fit_messages([SystemMessage("Be brief."), *state["messages"]], 400, tools=[look], recall=True))
        calls = [{"id": f"c{len(sent)}", "name": "look", "args": {"page": len(sent)}}] * (len(sent) < 4)
        return {"messages": AIMessage("", tool_calls=calls, additional_kwargs={"signature": "abc"})}

    graph = StateGraph(MessagesState).add_node("agent", call_model).add_node("tools", ToolNode([look]))
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    question, *_, call, result, _ = graph.compile().invoke({"messages": [("user", "Read on.")]})["messages"]
    last = sent[-1].messages
    assert list(map(type, last)) == [SystemMessage, HumanMessage, AIMessage, HumanMessage, AIMessage, ToolMessage]
    assert last[-2] == call and last[-1].id == result.id and "…[cut]" in last[-1].content
    assert "ZX177Q" in last[3].content and question.content == "Read on."
    assert all(fitted.receipt.total <= 400 for fitted in sent)


NAMES = st.sampled_from(
    [
        *("role", "content", "name", "tool_calls", "tool_call_id", "function_call", "function", "custom", "id"),
        *("arguments", "type", "text", "image_url", "input_audio", "file", "data", "audio", "tool", "\ud800"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300)
@given(role=st.sampled_from(["user", "assistant"]), fields=st.dictionaries(NAMES, VALUES, max_size=3), tools=VALUES)
def test_any_json_is_fitted_or_refused_by_name(role, fields, tools):
    for options in ({}, {"tools": tools}):
        try:
            assert fit_messages([{"role": role} | fields], 2000, **options).receipt.total <= 2000
        except (InvalidInputError, BudgetError) as error:
            assert str(error)


def test_claude_s_signed_thinking_leaves_a_trimmed_langchain_conversation():
    block = {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "signed"}}
    kwargs = {"thinking_blocks": [{"type": "thinking", "thinking": PROSE, "signature": "signed"}]}
    replies = AIMessage([block, {"type": "text", "text": "Yes. " * 30}]), AIMessage("No.", additional_kwargs=kwargs)
    messages = [message for reply in replies * 8 for message in (HumanMessage("Well?"), reply)]
    fitted = fit_messages([*messages, HumanMessage("And?")], 300)
    assert "Yes." in str(fitted.messages) and "signed" not in str(fitted.messages)
