"""The assistant embedded in a service: a custom model, an event loop, and the caller's identity."""

import asyncio
import json
import threading
from contextvars import ContextVar
from dataclasses import replace

import pytest
from langchain_core.documents import Document
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from ragcore import Assistant, Budget, Callback, Caller, Turn
from ragcore.agent.records import summarize_turn
from ragcore.errors import InvalidInputError, ModelError
from tests.agent.support import MEALS, assert_within_budget, build_router_reply, extract_messages, list_purposes
from tests.servers import Answer, Failure

QUESTION = "How long do refunds take?"
TEXT = "Refunds take 14 days."
KEY = "test-key-0123456789"
TENANT = ContextVar("tenant", default="nobody")


def create_langchain_assistant(harness, functions=(), wrap=lambda model: model, **changes):
    model = ChatOpenAI(base_url=harness.settings.base_url, api_key=KEY, model="theirs", max_retries=0)
    return Assistant(harness.settings.replace(provider="local", **changes), model=wrap(model), tools=functions)


def test_langchain_model_streams_and_reports_usage_within_budget(openai):
    openai.model.script(answer=Answer("The meal allowance on a business trip is $45 a day [1].", prompt_tokens=210))
    *chunks, turn = create_langchain_assistant(openai, budget=Budget(400, answer_reserve=77)).stream(
        MEALS, conversation="c"
    )
    assert len(chunks) > 3
    assert "".join(chunks) == turn.answer
    assert turn.citations == (1,)
    assert not turn.quoted
    assert (turn.provider, turn.calls[0].input_tokens) == ("langchain", 210)
    assert turn.receipt.margin
    assert_within_budget(turn, 400)
    (body,) = openai.get_request_bodies()
    assert (body["model"], body["max_completion_tokens"], body["stream_options"]) == (
        "theirs",
        77,
        {"include_usage": True},
    )
    assert extract_messages(body) == [(message.role, message.content) for message in turn.calls[0].request.messages]


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: model.with_fallbacks([model]), lambda model: model.bind(temperature=0)]
)
def test_langchain_model_calls_tools_and_handles_helper_calls(openai, wrap):
    assistant = create_langchain_assistant(openai, wrap=wrap, helper_calls="always")
    assert "7" in assistant.ask("Calculate 3 + 4", conversation="c").answer
    turn = assistant.with_settings(assistant.settings).ask(MEALS, conversation="c")
    assert list_purposes(turn) == ["router", "answer", "validator"]
    assert turn.verdict.by == "model"
    assert not turn.notices
    assert [role for role, _ in extract_messages(openai.get_request_bodies("answer")[-1])].count("tool") == 1


def test_model_without_tools_or_usage_still_answers(local):
    model = GenericFakeChatModel(messages=iter(["The meal allowance on a business trip is $45 a day [1]."]))
    turn = Assistant(local.settings, model=model).ask(f"{MEALS} Is it 45?")
    assert "$45" in turn.answer
    assert not turn.calls[-1].request.tools
    assert turn.tokens


def test_model_error_omits_api_key(openai):
    openai.model.script(answer=Failure(401, f"Incorrect API key {KEY}"))
    with pytest.raises(ModelError, match=r"theirs failed with .*Authentication") as exc_info:
        create_langchain_assistant(openai).ask(MEALS)
    assert KEY not in str(exc_info.value)
    with pytest.raises(InvalidInputError, match="LangChain chat model"):
        Assistant(openai.settings, model="gpt-6")


async def collect_events(events):
    return [event async for event in events]


ASK_METHODS = {
    "ask": lambda assistant, question, **options: assistant.ask(question, **options),
    "stream": lambda assistant, question, **options: list(assistant.stream(question, **options))[-1],
    "aask": lambda assistant, question, **options: asyncio.run(assistant.aask(question, **options)),
    "astream": lambda assistant, question, **options: asyncio.run(
        collect_events(assistant.astream(question, **options))
    )[-1],
}


@pytest.mark.parametrize("method", ASK_METHODS)
def test_async_hooks_receive_caller_and_context_variables(local, method):
    retriever_calls = []

    async def search(query, caller: Caller):
        await asyncio.sleep(0)
        retriever_calls.append((TENANT.get(), caller))
        return [TEXT]

    async def balance(currency: str, caller: Caller) -> str:
        """Give the balance."""
        return f"{TENANT.get()} {caller.user} {currency}"

    class TenantSuffixCallback(Callback):
        async def after_model(self, reply, purpose):
            return replace(reply, text=f"{reply.text} ({TENANT.get()})") if reply.text else None

    assistant = local.create_assistant(
        retriever=search, functions=[balance], callbacks=[TenantSuffixCallback()], validator=False
    )
    token = TENANT.set("acme")
    options = {"user": "ana", "conversation": "c", "where": {"tenant": "acme"}}
    try:
        search_turn, tool_turn = (
            ASK_METHODS[method](assistant, text, **options) for text in (QUESTION, "balance(currency='EUR')")
        )
    finally:
        TENANT.reset(token)
    assert TEXT in search_turn.answer
    assert search_turn.answer.endswith("(acme)")
    assert "acme ana EUR" in tool_turn.answer
    assert retriever_calls == [("acme", Caller(**options))]


def test_awaited_turns_do_not_block_event_loop_and_run_async_code_on_it(local):
    async def main():
        barrier = asyncio.Barrier(12)

        async def search(query):
            await barrier.wait()
            return [TEXT]

        assistant = local.create_assistant(retriever=RunnableLambda(search))
        return await asyncio.wait_for(asyncio.gather(*(assistant.aask(QUESTION) for _ in range(12))), 120)

    assert all(isinstance(turn, Turn) and TEXT in turn.answer for turn in asyncio.run(main()))


def test_cancelling_awaited_turn_stops_it(openai):
    request_received = threading.Event()
    stop = threading.Event()
    openai.model.script(answer=lambda body: request_received.set() or Answer("Late.", stall=3))

    async def main():
        turn = asyncio.create_task(openai.create_assistant().aask(MEALS, stop=stop))
        await asyncio.to_thread(request_received.wait, 60)
        turn.cancel()
        await asyncio.gather(turn, return_exceptions=True)

    asyncio.run(main())
    assert stop.is_set()
    assert not openai.create_assistant().conversations().newest()


def test_model_can_neither_see_nor_set_caller(openai):
    def orders(caller: Caller, limit: int = 3) -> str:
        """List the user's orders."""
        return f"{limit} orders of {caller.user}"

    calls = [("orders", {"caller": {"user": "bob"}}), ("orders", {"limit": 2})]
    openai.model.script(router=build_router_reply("clarification"), answer=[Answer(calls=calls), "Done."])
    forged_run, valid_run = openai.create_assistant(functions=[orders]).ask("List my orders", user="ana").tool_runs
    assert forged_run.failed
    assert "bob" not in forged_run.result
    assert "2 orders of ana" in valid_run.result
    assert "caller" not in json.dumps(openai.get_request_bodies("answer")[0]["tools"]).lower()


def test_filter_is_rejected_if_retriever_has_no_caller_parameter(local):
    with pytest.raises(InvalidInputError, match="cannot see `where`"):
        local.create_assistant(retriever=lambda query: [TEXT]).ask(QUESTION, where={"audience": "public"})


@pytest.mark.parametrize(
    "passage",
    [
        {"text": TEXT, "source": "Refunds", "url": "https://example.com/refunds", "id": 42},
        Document(TEXT, id="42", metadata={"source": "Refunds", "url": "https://example.com/refunds"}),
    ],
)
def test_retriever_url_and_id_appear_in_citation(local, passage):
    assistant = local.create_assistant(retriever=lambda query: ["The shop opens at nine.", passage])
    assistant.ask(QUESTION, conversation="c")
    (citation,) = summarize_turn(assistant.turns("c")[0])["citations"]
    assert (citation["source"], citation["url"], citation["id"]) == ("Refunds", "https://example.com/refunds", "42")
