"""Tools and callbacks."""

import json
import logging
from dataclasses import replace

import pytest

from ragcore import Callback
from ragcore.agent.steps.answer import MAX_TOOL_ROUNDS
from ragcore.agent.tools import calculator
from ragcore.budget.candidates import Fact, PastTurn
from ragcore.errors import BudgetError, InvalidInputError
from tests.agent.support import MEALS, assert_within_budget, build_router_reply, extract_messages, get_request_text
from tests.servers import Answer

ADDITION_CALL = ("calculator", {"a": 3, "b": 4, "operation": "add"})


def seats_left(plan: str, used: int) -> int:
    """Count a plan's free seats."""
    return {"team": 10}[plan] - used


def test_chained_calculations_continue_while_older_calls_are_trimmed_and_logged(every_provider, caplog):
    caplog.set_level(logging.INFO, "ragcore.tools")
    assistant = every_provider.create_assistant(keep_tool_calls=1)
    for message, result in (("Calculate 3 + 4", 7), ("Now multiply that by 7", 49), ("Now add 10 to that", 59)):
        turn = assistant.ask(message, conversation="c")
        assert f" {result}." in turn.answer
        assert json.loads(turn.tool_runs[0].result) == {"result": result}
        request = [call.request for call in turn.calls if call.purpose == "answer"][-1]
        assert [message.role for message in request.messages].count("tool") == 1
    assert [item.cause for item in turn.receipt.items if item.kind == "exchange"].count("callback") == 2
    assert all(text in caplog.text for text in ("Calling calculator", 'returned {"result": 59}', "Trimmed an old"))


def test_user_function_is_a_tool(every_provider):
    if every_provider.model:
        call = Answer(calls=[("seats_left", {"plan": "team", "used": 4})])
        every_provider.model.script(
            router=build_router_reply("clarification"), answer=[call, lambda body: extract_messages(body)[-1][1]]
        )
    turn = every_provider.create_assistant(functions=[seats_left]).ask("seats_left(plan='team', used=4)")
    assert "6" in turn.answer
    assert not turn.tool_runs[0].failed
    assert not every_provider.model or "Count a plan's free seats." in json.dumps(
        every_provider.get_request_bodies("answer")[0]
    )


def test_tool_exception_is_sent_to_model_as_result(every_provider):
    if every_provider.model:
        call = Answer(calls=[("calculator", {"a": 1, "b": 0, "operation": "divide"})])
        every_provider.model.script(answer=[call, lambda body: extract_messages(body)[-1][1]])
    turn = every_provider.create_assistant().ask("Calculate 1 / 0")
    assert turn.tool_runs[0].failed
    assert json.loads(turn.tool_runs[0].result)["type"] == "ZeroDivisionError"
    assert "by zero" in turn.answer


def test_unknown_tool_and_invalid_arguments_are_reported_to_model(remote):
    remote.model.script(answer=[Answer(calls=[("shell", {}), ("calculator", {"a": "x"})]), "Sorry."])
    unknown_run, invalid_run = remote.create_assistant().ask("Calculate 3 + 4").tool_runs
    assert "no tool 'shell'" in unknown_run.result
    assert "bad arguments" in invalid_run.result


def test_tool_loop_is_bounded(remote):
    remote.model.script(answer=Answer(calls=[ADDITION_CALL]))
    turn = remote.create_assistant().ask("Calculate 3 + 4")
    assert len(turn.tool_runs) == MAX_TOOL_ROUNDS
    assert turn.declined
    assert "stopped" in turn.answer
    assert [bool(call.request.tools) for call in turn.calls if call.purpose == "answer"][:3] == [True, True, False]


def test_parallel_calls_are_trimmed_together_and_history_starts_with_user(openai):
    assistant = openai.create_assistant(one_call=True)
    for _ in range(3):
        openai.model.script(answer=[Answer(calls=[ADDITION_CALL, ADDITION_CALL]), "It is 7."])
        turn = assistant.ask("Calculate 3 + 4", conversation="c")
    message_counts = set()
    for total in range(turn.receipt.minimum_budget, turn.receipt.trimmed_below + 5, 4):
        sent = assistant.replan(turn, total).request.messages
        assert sent[1].role == "user"
        assert [call.id for message in sent for call in message.tool_calls] == [
            result.call_id for message in sent for result in message.tool_results
        ]
        message_counts.add(len(sent))
    assert len(message_counts) > 3


def test_gemini_thought_signature_is_stored_and_resent(gemini):
    gemini.model.script(answer=[Answer(calls=[ADDITION_CALL, ADDITION_CALL]), "It is 7."])
    gemini.create_assistant().ask("Calculate 3 + 4", conversation="c")
    gemini.create_assistant().ask("Hello", conversation="c")
    for body in gemini.get_request_bodies("answer")[1:]:
        calls = [part for content in body["contents"] for part in content["parts"] if "functionCall" in part]
        assert [part.get("thoughtSignature") for part in calls] == ["c2lnbmF0dXJl", None]


def test_oversized_tool_result_is_truncated(every_provider):
    def dump() -> str:
        """Return the log."""
        return "line of log " * 5000

    if every_provider.model:
        every_provider.model.script(
            router=build_router_reply("clarification"), answer=[Answer(calls=[("dump", {})]), "Done."]
        )
    turn = every_provider.create_assistant(functions=[dump]).ask("dump()")
    assert_within_budget(turn, 1200)
    assert "truncated" in {item.fate for item in turn.receipt.items}


def test_callbacks_run_around_each_call_and_can_modify_it(every_provider):
    hook_calls = []

    class RecordingCallback(Callback):
        def before_model(self, candidates, purpose):
            hook_calls.append(f"before {purpose}")

        def after_model(self, reply, purpose):
            hook_calls.append(f"after {purpose}")
            return replace(reply, text=reply.text + " Done.") if purpose == "answer" and reply.text else None

        def before_tool(self, call):
            hook_calls.append("before tool")
            return replace(call, arguments=call.arguments.replace("add", "multiply"))

        def after_tool(self, call, result):
            hook_calls.append("after tool")

    turn = every_provider.create_assistant(callbacks=[RecordingCallback()], one_call=True).ask("Calculate 3 + 4")
    assert turn.answer.endswith("12. Done.")
    assert hook_calls == ["before answer", "after answer", "before tool", "after tool", "before answer", "after answer"]


def test_callback_cannot_exceed_budget(every_provider):
    class OversizedContextCallback(Callback):
        def before_model(self, candidates, purpose):
            facts = tuple(Fact(id=f"f{n}", text="filler " * 60, pinned=True) for n in range(30))
            history = tuple(PastTurn(id=f"h{n}", user="more " * 90, assistant="yes") for n in range(30))
            return replace(candidates, facts=facts, history=history)

    class OversizedRulesCallback(Callback):
        def before_model(self, candidates, purpose):
            return replace(candidates, rules=candidates.rules + " rule" * 3000)

    assert_within_budget(every_provider.create_assistant(callbacks=[OversizedContextCallback()]).ask(MEALS), 1200)
    request_count = len(every_provider.get_request_bodies()) if every_provider.server else 0
    with pytest.raises(BudgetError):
        every_provider.create_assistant(callbacks=[OversizedRulesCallback()]).ask(MEALS)
    assert not every_provider.server or len(every_provider.get_request_bodies()) == request_count


def test_tools_can_be_disabled(every_provider):
    if every_provider.model:
        every_provider.model.script(answer="I cannot.")
    turn = every_provider.create_assistant(one_call=True).ask("Calculate 3 + 4")
    disabled_turn = every_provider.create_assistant(tools=False, one_call=True).ask("Calculate 3 + 4")
    assert turn.calls[0].request.tools
    assert not disabled_turn.calls[0].request.tools
    assert not disabled_turn.tool_runs
    assert "tool" not in get_request_text(disabled_turn)


def test_tool_must_be_a_named_function(local):
    with pytest.raises(InvalidInputError, match="plain function"):
        local.create_assistant(functions=[lambda x: x])


def test_calculator_rounds_to_significant_digits_and_rejects_overflow():
    assert calculator(0.1, 0.2, "add") == 0.3
    assert str(calculator(1e20, 1e3, "multiply")) == "1e+23"
    with pytest.raises(OverflowError):
        calculator(1e308, 10, "multiply")


@pytest.mark.parametrize("turns_between", [3, 16])
def test_callback_that_redacts_history_also_applies_to_recall(local, turns_between):
    class RedactingCallback(Callback):
        def before_model(self, candidates, purpose):
            masked = (replace(turn, user=turn.user.replace("TCK-48213", "***")) for turn in candidates.history)
            return replace(candidates, history=tuple(masked))

    assistant = local.create_assistant(memory=False, budget=260)
    for message in ("The meal claim has the ticket TCK-48213.", *[MEALS] * turns_between):
        assistant.ask(message, conversation="c")
    turn = assistant.ask("Which ticket did I say the meal claim has?", conversation="c")
    assert "TCK-48213" in get_request_text(turn)
    plan = local.create_assistant(callbacks=[RedactingCallback()]).replan(turn, 260)
    assert "TCK-48213" not in " ".join(message.content for message in plan.request.messages)


def test_answer_again_excludes_forgotten_text(local):
    assistant = local.create_assistant()
    first = assistant.ask(f"I live in Leeds. {MEALS}", conversation="c")
    assistant.ask("Please forget where I live", conversation="c")
    for turn in (assistant.answer_again(first, 900), assistant.ask(MEALS, conversation="c")):
        assert "Leeds" not in get_request_text(turn)
