"""`TokenBudgetMiddleware` with a real and very small language model, served by llama.cpp."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from ragcore.integrations.langchain import TokenBudgetMiddleware
from tests.providers.test_real_server import serve_model

pytestmark = pytest.mark.slow

BUDGET = 1600
DOOR_COLORS = {
    "Lisbon": "green",
    "Oslo": "purple",
    "Vienna": "orange",
    "Dublin": "yellow",
    "Prague": "silver",
    "Madrid": "brown",
    "Warsaw": "pink",
    "Athens": "black",
}


def describe_door(city):
    return f"The door of the {city} office is {DOOR_COLORS[city]}."


def create_history():
    messages = [HumanMessage("Collect the notes on our offices.")]
    for city in DOOR_COLORS:
        desks = [f"Desk {number} is on floor {number % 3 + 1} and is free on most days." for number in range(10)]
        notes = "\n".join([f"Notes on the {city} office.", *desks[:5], describe_door(city), *desks[5:]])
        call = {"id": f"call_{city}", "name": "get_office", "args": {"city": city}}
        messages += [AIMessage("", tool_calls=[call]), ToolMessage(notes, tool_call_id=call["id"])]
    return [*messages, AIMessage("Done.")]


def test_model_reads_a_dropped_line_within_the_servers_own_count():
    """Which line it reads and what it answers are not checked: it often adds a wrong index, or ignores the result."""
    sent_texts = []

    @wrap_model_call
    def record_request(request, handler):
        sent_texts.append("\n".join(message.text for message in request.messages))
        return handler(request)

    question = HumanMessage('Use read_history with the query "door of the Oslo office", and tell me its color.')
    history = [*create_history(), question]
    with serve_model("granite") as settings:
        model = ChatOpenAI(
            model=settings.model, base_url=settings.base_url, api_key="none", temperature=0, max_tokens=60
        )
        middleware = [TokenBudgetMiddleware(BUDGET, max_history_tokens=200), record_request]
        state = create_agent(model, middleware=middleware).invoke({"messages": history}, {"recursion_limit": 8})

    new_messages = state["messages"][len(history) :]
    call, result = new_messages[:2]
    assert [tool_call["name"] for tool_call in call.tool_calls] == ["read_history"]
    dropped_lines = [line for line in map(describe_door, DOOR_COLORS) if line not in sent_texts[0]]
    assert any(line in result.text for line in dropped_lines)
    assert result.text in sent_texts[1]
    assert max(message.usage_metadata["input_tokens"] for message in new_messages if message.type == "ai") <= BUDGET
