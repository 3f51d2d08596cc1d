"""How a server's limitations affect a whole turn."""

import pytest

from tests.agent.fixtures import gemini, openai, remote  # noqa: F401
from tests.agent.support import MEALS, assert_within_budget
from tests.servers import Answer, Failure


def test_a_server_without_tools_answers_and_is_not_offered_them_again(openai):  # noqa: F811
    openai.model.script(answer=lambda body: Failure(400, "m does not support tools") if "tools" in body else "$45 [1]")
    assistant = openai.create_assistant(validator=False)
    first, second = (assistant.ask("What is the meal allowance for 1 day?") for _ in range(2))
    assert first.answer == second.answer == "$45 [1]"
    assert "refused tools" in first.notices[0]
    assert not second.calls[-1].request.tools


def test_long_thinking_before_a_tool_call_does_not_end_the_turn(gemini):  # noqa: F811
    call = Answer(calls=[("calculator", {"a": 6, "b": 7, "operation": "multiply"})], thinking_tokens=700)
    gemini.model.script(answer=[call, "It is 42."])
    turn = gemini.create_assistant().ask("Calculate 6 * 7", budget=900)
    assert turn.answer == "It is 42."
    assert "thinking" in turn.notices[0]
    assert (
        gemini.get_request_bodies("answer")[-1]["contents"][-2]["parts"][0]["thoughtSignature"]
        == "skip_thought_signature_validator"
    )
    assert_within_budget(turn, 900)


@pytest.mark.parametrize("outlier_count", [1, 3])
def test_outlier_counts_do_not_make_every_request_exceed_the_budget(remote, outlier_count):  # noqa: F811
    counts = [4000] * outlier_count + [150] * 2
    remote.model.script(answer=[Answer("$45 a day [1].", prompt_tokens=count) for count in counts])
    assistant = remote.create_assistant(one_call=True)
    turns = [assistant.ask(MEALS, budget=500) for _ in counts]
    assert all("$45" in turn.answer for turn in turns)
    assert turns[-1].receipt.margin < 60
