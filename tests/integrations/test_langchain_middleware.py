"""`TokenBudgetMiddleware` in a real `create_agent` agent, judged by the requests that a loopback server receives."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt, wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field

from ragcore import BudgetError, fit_request
from ragcore.errors import InvalidInputError
from ragcore.integrations.langchain import TokenBudgetMiddleware
from ragcore.models.counters import load_counter
from tests.servers import Answer, OpenAIServer

FILE_COUNT = 12
BUDGET = 1800


def read_file(path: str, line_count: int = 25) -> str:
    """Read a file."""
    return "\n".join(f"line {line} of {path} has the value {line * 7}" for line in range(line_count))


def create_model(server, name="fake-model"):
    return ChatOpenAI(model=name, base_url=server.url, api_key="fake-key", max_retries=0, use_responses_api=False)


def count_request(body):
    return fit_request(body, 10**9).receipt.total


def create_input(text):
    return {"messages": [{"role": "user", "content": text}]}


def create_agent_reply(body):
    """Read the files of the directory that the task names, then read the third again by the action log's index."""
    text = "\n".join(message["content"] or "" for message in body["messages"])
    directory = re.search(r"Review (\w+)", text)[1]
    calls = [call["function"] for message in body["messages"] for call in message.get("tool_calls") or ()]
    if calls and calls[-1]["name"] == "read_history":
        return body["messages"][-1]["content"]
    number = int(re.search(r"\d+", calls[-1]["arguments"])[0]) + 1 if calls else 0
    if number < FILE_COUNT:
        return Answer(calls=[("read_file", {"path": f"{directory}/{number}.txt"})])
    assert read_file(f"{directory}/2.txt") not in text
    index = int(re.search(rf"\[(\d+)\] read_file {directory}/2.txt", text)[1])
    return Answer(calls=[("read_history", {"index": index})])


@dynamic_prompt
def add_system_prompt(request):
    return "You review files."


@wrap_model_call
def add_context_messages(request, handler):
    context = [HumanMessage("Today is Monday."), HumanMessage("The user is Ana.")]
    return handler(request.override(messages=[*context, *request.messages]))


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("system_prompt", [None, "You review files."])
def test_agent_stays_within_budget_and_reads_a_dropped_result(is_async, system_prompt):
    receipts = []
    middleware = TokenBudgetMiddleware(BUDGET, on_receipt=receipts.append)
    with OpenAIServer(create_agent_reply) as server:
        agent = create_agent(create_model(server), [read_file], system_prompt=system_prompt, middleware=[middleware])
        task = create_input("Review docs.")
        state = asyncio.run(agent.ainvoke(task)) if is_async else agent.invoke(task)

    assert state["messages"][-1].text.endswith(read_file("docs/2.txt"))
    assert list(state) == ["messages"]
    results = [message.text for message in state["messages"] if message.name == "read_file"]
    assert results == [read_file(f"docs/{number}.txt") for number in range(FILE_COUNT)]
    assert len(state["messages"]) == 2 * FILE_COUNT + 4
    assert receipts[-1].untrimmed > 2 * BUDGET
    for request, receipt in zip(server.requests, receipts, strict=True):
        assert count_request(request.body) <= receipt.total <= BUDGET - receipt.margin
        assert [tool["function"]["name"] for tool in request.body["tools"]] == ["read_history", "read_file"]
        system_texts = [message["content"] for message in request.body["messages"] if message["role"] == "system"]
        assert system_texts == ([system_prompt] if system_prompt else [])


@pytest.mark.parametrize("other_middleware", [add_system_prompt, add_context_messages])
def test_index_resolves_when_other_middleware_adds_messages(other_middleware):
    with OpenAIServer(create_agent_reply) as server:
        middleware = [other_middleware, TokenBudgetMiddleware(BUDGET)]
        state = create_agent(create_model(server), [read_file], middleware=middleware).invoke(
            create_input("Review docs.")
        )
    assert state["messages"][-1].text.endswith(read_file("docs/2.txt"))


@pytest.mark.parametrize("is_async", [False, True], ids=["threads", "tasks"])
def test_concurrent_runs_share_one_middleware(is_async):
    middleware = [TokenBudgetMiddleware(BUDGET)]
    prompts = {"north": None, "south": "You review files.", "east": None, "west": "Be brief."}
    with OpenAIServer(create_agent_reply) as server:
        runs = [
            (create_agent(create_model(server), [read_file], system_prompt=prompt, middleware=middleware), directory)
            for directory, prompt in prompts.items()
        ]

        async def run_all():
            return await asyncio.gather(*(agent.ainvoke(create_input(f"Review {name}.")) for agent, name in runs))

        with ThreadPoolExecutor(len(runs)) as executor:
            if is_async:
                states = asyncio.run(run_all())
            else:
                states = list(executor.map(lambda run: run[0].invoke(create_input(f"Review {run[1]}.")), runs))
    for directory, state in zip(prompts, states, strict=True):
        assert state["messages"][-1].text.endswith(read_file(f"{directory}/2.txt"))


@pytest.mark.parametrize("model_name", ["fake-model", "claude-sonnet-5"])
@pytest.mark.parametrize(("budget", "read_count"), [(900, 1), (1200, 2), (1500, 1), (2500, 3), (9000, 1)])
@pytest.mark.parametrize("other_call_count", [0, 1])
def test_history_results_are_sent_whole_under_a_small_budget(budget, read_count, model_name, other_call_count):
    long_call = ("read_file", {"path": "a.txt", "line_count": 900})
    reads = [("read_history", {"index": 3, "query": f"offset={number * 999}"}) for number in range(read_count)]
    task = "Find the value. " + "It matters a great deal to us. " * 15
    parallel_calls = reads + [long_call] * other_call_count
    with OpenAIServer(Answer(calls=[long_call]), Answer(calls=parallel_calls), "Done.") as server:
        middleware = [TokenBudgetMiddleware(budget)]
        agent = create_agent(create_model(server, model_name), [read_file], system_prompt="Go.", middleware=middleware)
        state = agent.invoke(create_input(task))

    results = [message.text for message in state["messages"] if message.name == "read_history"]
    sent_texts = [message["content"] for message in server.requests[-1].body["messages"]]
    assert len(results) == read_count
    assert task in sent_texts
    for result in results:
        assert "of a.txt has the value" in result and "Continue with index=3" in result
        assert result in sent_texts


def test_max_history_tokens_limits_the_result():
    replies = [("read_file", {"path": "a.txt", "line_count": 900}), ("read_history", {"index": 1})]
    with OpenAIServer(*(Answer(calls=[call]) for call in replies), "Done.") as server:
        middleware = [TokenBudgetMiddleware(8000, max_history_tokens=300)]
        create_agent(create_model(server), [read_file], middleware=middleware).invoke(create_input("Go."))
    assert 250 < load_counter().count(server.requests[-1].body["messages"][-1]["content"]) <= 300


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"index": 99}, "Index 99 is out of range. Give an index from 0 to 0"),
        ({"query": "zebra"}, "No match for the query."),
        ({}, "Give an index from 0 to 0"),
        ({"index": "last"}, "index must be a whole number, not 'last'. Call read_history again"),
        ({"query": ["a"]}, "query must be a string"),
        ({"index": "[0]", "query": None, "reason": "to check"}, "[0] user:\nHello."),
        ({"index": 0, "runtime": "fast"}, "[0] user:\nHello."),
    ],
)
def test_model_gets_a_reply_to_any_arguments(arguments, expected):
    with OpenAIServer(Answer(calls=[("read_history", arguments)]), "Done.") as server:
        create_agent(create_model(server), middleware=[TokenBudgetMiddleware(BUDGET)]).invoke(create_input("Hello."))
    assert server.requests[-1].body["messages"][-1]["content"].startswith(expected)


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"type": "approve"}, "[0] user:\nHello."),
        (
            {"type": "edit", "edited_action": {"name": "read_history", "args": {"query": "Hello"}}},
            'Call read_history again with {"index": null, "query": "Hello"}.',
        ),
    ],
    ids=["approve", "edit"],
)
def test_call_resumes_from_a_checkpoint_in_a_new_agent(decision, expected):
    checkpointer = InMemorySaver()
    config = {"configurable": {"thread_id": "1"}}
    with OpenAIServer(Answer(calls=[("read_history", {"index": 0})]), "Done.") as server:
        for agent_input in (create_input("Hello."), Command(resume={"decisions": [decision]})):
            middleware = [HumanInTheLoopMiddleware({"read_history": True}), TokenBudgetMiddleware(BUDGET)]
            agent = create_agent(create_model(server), middleware=middleware, checkpointer=checkpointer)
            agent.invoke(agent_input, config)
    assert expected in server.requests[-1].body["messages"][-1]["content"]


def test_options_are_passed_to_fit_messages():
    def read_rules() -> str:
        """Read the rules."""
        return read_file("rules.txt", 50)

    calls = [("read_rules", {}), *(("read_file", {"path": f"{number}.txt"}) for number in range(FILE_COUNT))]
    for options, expected in (({}, False), ({"pinned_tools": iter(["read_rules"])}, True)):
        with OpenAIServer(*(Answer(calls=[call]) for call in calls), "Done.") as server:
            middleware = [TokenBudgetMiddleware(2400, **options)]
            create_agent(create_model(server), [read_file, read_rules], middleware=middleware).invoke(
                create_input("Go.")
            )
        sent_texts = [message["content"] for message in server.requests[-1].body["messages"]]
        assert (read_rules() in sent_texts) == expected


def test_model_name_selects_the_tokenizer():
    hub_name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    receipts = []
    with OpenAIServer("Done.") as server:
        for model_name, override in ((hub_name, None), ("fake-model", hub_name), ("fake-model", None)):
            middleware = [TokenBudgetMiddleware(BUDGET, model=override, on_receipt=receipts.append)]
            create_agent(create_model(server, model_name), middleware=middleware).invoke(create_input("Hello."))
    assert [receipt.tokenizer for receipt in receipts] == [hub_name, hub_name, load_counter().name]


class Verdict(BaseModel):
    """The outcome of a review."""

    summary: str = Field(description="What the review found, in full sentences. " * 30)


@pytest.mark.parametrize("response_format", [Verdict, ToolStrategy(Verdict), ProviderStrategy(Verdict)])
def test_response_schema_counts_against_the_budget(response_format):
    def create_verdict_reply(body):
        verdict = {"summary": "Fine."}
        return json.dumps(verdict) if "response_format" in body else Answer(calls=[("Verdict", verdict)])

    with OpenAIServer(create_verdict_reply) as server:
        middleware = [TokenBudgetMiddleware(900 + 200)]  # an unknown model's chat template may add 200 tokens
        agent = create_agent(create_model(server), response_format=response_format, middleware=middleware)
        state = agent.invoke(create_input(read_file("pasted.txt", 200)))
    assert state["structured_response"] == Verdict(summary="Fine.")
    assert 700 < count_request(server.requests[0].body) <= 900 / 1.1


def test_request_that_cannot_fit_is_not_sent():
    with OpenAIServer("Done.") as server:
        agent = create_agent(
            create_model(server), system_prompt="Rule. " * 900, middleware=[TokenBudgetMiddleware(500)]
        )
        with pytest.raises(BudgetError, match="system prompt"):
            agent.invoke(create_input("Hello."))
    assert server.requests == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 0),
        ("max_tokens", "many"),
        ("max_history_tokens", -1),
        ("model", 5),
        ("on_receipt", []),
        ("pinned_tools", 5),
        ("pinned_tool", ["read_file"]),
    ],
)
def test_invalid_argument_is_named(name, value):
    with pytest.raises(InvalidInputError, match=f"^{name} "):
        TokenBudgetMiddleware(**{"max_tokens": BUDGET, name: value})


def test_missing_langchain_error_names_the_remedy():
    script = "import sys; sys.modules['langchain'] = None; import ragcore.integrations.langchain"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stderr.strip().endswith('Install it with: pip install "langchain>=1.7"')
