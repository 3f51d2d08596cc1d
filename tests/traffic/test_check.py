"""Checking a trim with the user's model."""

import json

import pytest

from ragcore.errors import InvalidInputError, ModelError
from ragcore.formats import chat
from ragcore.traffic.check import Check, Endpoint, agrees
from tests.servers import Answer, Failure, OpenAIServer, Raw
from tests.traffic.support import MODEL, agent, assistant, exchange, jsonl, report_on, run, user
from tests.traffic.support import chat as small_talk


def planned(line, url, budget=4000, size=20):
    report = report_on(line, budgets=[budget], only="default")
    return Check.plan(report.advice.replay, report.chosen.outcome, Endpoint(url=url, key="sk-check"), size)


def test_actions_agree_by_their_tools_and_most_of_their_words():
    def alike(first, second):
        return agrees([chat.read_message(first)], [chat.read_message(second)])

    def call(name, **arguments):
        return exchange(name, "", **arguments)[0]

    assert alike(call("get", order="FC-1", full=True), call("get", full=True, order="FC-1"))
    assert not alike(call("get", order="first"), call("get", order="second"))
    assert not alike(call("get", order="FC-1"), call("delete", order="FC-1"))
    assert not alike(call("get", order="FC-1"), assistant("FC-1"))
    assert alike(assistant("Hm.\n```bash\ncat src/a.py\n```"), assistant("Next.\n```sh\ncd . && cat src/a.py\n```"))
    assert alike(assistant("It ships on Monday."), assistant("It ships Monday."))


def test_nothing_is_sent_before_a_yes_and_a_model_that_needs_the_history_is_found_out(tmp_path, monkeypatch):
    def model(body):
        pages = sum(message["role"] == "tool" for message in body["messages"]) - 1
        is_whole = any("Line 5 of page 0 " in message["content"] for message in body["messages"])
        return Answer(calls=[("get_page", {"after": f"FC-{6997 + pages}"})] if is_whole else [("give_up", {})])

    messages = agent()[:-1]
    messages[2]["usage"] = {"prompt_tokens": 20, "completion_tokens": 9}
    (tmp_path / "log").write_bytes(jsonl({"model": MODEL, "messages": messages}))
    monkeypatch.setenv("RAGCORE_CHECK_KEY", "sk-check")
    with OpenAIServer(model) as server:
        arguments = "replay", tmp_path / "log", "--budget", 4000, "--check", server.url, "--check-size", 12, "--json"
        declined = run(*arguments, answer="n\n")
        assert declined.exit_code and "costs about $" in declined.stderr and not server.requests
        result = json.loads(run(*arguments, "--yes").stdout)["check"]
    assert (result["requests"], result["whole"]["agreed"], result["trimmed"]["agreed"]) == (12, 1, 0)
    assert 0.7 < result["whole"]["low"] < 0.8 and "less often than chance explains" in result["findings"][1]
    assert len(server.requests) == 24 and server.requests[0].headers["authorization"] == "Bearer sk-check"
    assert "usage" not in server.requests[0].body["messages"][2]


@pytest.mark.parametrize(
    ("body", "route", "response"),
    [
        (lambda said: {"input": said}, "/responses", {"output": [assistant("x") | {"type": "message"}]}),
        (lambda said: {"system": "Hi.", "messages": said}, "/messages", {"content": [{"type": "text", "text": "x"}]}),
        (
            lambda said: {
                "contents": [
                    {"role": m["role"].replace("assistant", "model"), "parts": [{"text": m["content"]}]} for m in said
                ]
            },
            "/models/m:generateContent",
            {"candidates": [{"content": {"parts": [{"text": "x"}]}}]},
        ),
    ],
)
def test_each_format_goes_to_its_own_route(body, route, response):
    with OpenAIServer(Raw(response)) as server:
        check = planned({"model": "m"} | body([*small_talk(3)[1:], user("Well?"), assistant("x")]), server.url, 400, 1)
        check.run()
    assert check.agreed == [(True, True)] and server.requests[0].path.endswith(route)
    assert len(json.dumps(server.requests[0].body)) > len(json.dumps(server.requests[1].body))


def test_a_refused_request_is_counted_apart_and_a_wrong_key_stops_the_check():
    with OpenAIServer(Failure(400, "Too long."), "Fine.") as server:
        (check := planned(agent(), server.url, size=3)).run()
    assert len(check.agreed) == 2 and "1 request got no answer: status 400. Too long." in check.findings
    with OpenAIServer(Failure(401)) as server, pytest.raises(ModelError, match="the key"):
        planned(agent(), server.url).run()
    assert len(server.requests) == 1
    with pytest.raises(InvalidInputError, match="nothing to check"):
        planned(small_talk(2), server.url)
