"""The bill, our model of it, and where its money goes."""

import pytest

from ragcore import fit_messages
from ragcore.formats.base import Usage
from ragcore.models.pricing import get_listed_prices
from ragcore.traffic import spending
from ragcore.traffic.bill import Rates
from ragcore.traffic.summary import summary
from tests.traffic.support import MODEL, agent, assistant, chat, completion, exchange, report_on, system, user


def size(messages):
    return fit_messages(messages, 10**6).receipt.total


def billed(messages, *, scale=1.2, unseen=0, missed=(), model="gemini-3.8-flash", times=None):
    """A conversation's requests, billed by a provider that caches each one for the next from 4,096 tokens."""
    lines, before = [], 0
    for n, end in enumerate(at for at, message in enumerate(messages) if message["role"] == "assistant"):
        tokens = round(scale * size(messages[:end])) + unseen
        response = completion("", tokens, before * (before >= 4096 and n not in missed))
        response["choices"][0]["message"], before = messages[end], tokens
        lines.append({"model": model, "messages": messages[:end], "response": response, "time": times and times[n]})
    return lines


def test_as_logged_is_the_bill_and_its_parts_add_up_to_it():
    lines = billed(agent(30), missed={20, 25})
    report = report_on(*lines, budgets=[8000])
    figures, usages = summary(report), [line["response"]["usage"] for line in lines]
    tokens = sum(usage["prompt_tokens"] for usage in usages)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert (figures["billed_tokens"], figures["tokens_before"], figures["billed_cached_tokens"]) == (
        tokens,
        tokens,
        cached,
    )
    listed = get_listed_prices("gemini-3.8-flash")
    assert figures["logged_input_cost"] == pytest.approx(((tokens - cached) + cached / 10) * listed.input_price / 1e6)
    assert 0.85 < figures["cache_hit_rate"] < 0.95 and abs(figures["model_gap"]) < 0.01
    whole = figures["logged_input_cost"] + figures["logged_output_cost"]
    assert sum(figures["by_kind"].values()) == pytest.approx(whole) == figures["by_run"][0]["cost"]
    assert sum(figures["by_tool"].values()) == pytest.approx(figures["by_kind"]["tools"])
    assert [(one["request"], one["cause"]) for one in figures["cache_breaks"]] == [
        (n, "The cache missed") for n in (26, 21)
    ]


def test_a_log_with_no_usage_is_an_estimate():
    report = report_on(chat(3))
    figures = summary(report)
    assert figures["billed_tokens"] is figures["billed_cached_tokens"] is figures["model_gap"] is None
    assert figures["tokens_before"] == sum(size(chat(3)[:end]) for end in (2, 4, 6))
    assert "estimated" in report.cards[0][1] and "only an example" in report.advice.cautions(None)[0]


def test_input_that_the_log_lacks_is_named_and_takes_its_room_in_the_budget():
    report = report_on(*billed(agent(30), unseen=3000), budgets=[8000], only="default")
    histories, option = report.advice.replay.histories, report.chosen
    rows = spending.timeline(histories, option.outcome.policy, 8000)
    assert all(row["unseen"] == pytest.approx(3000, rel=0.02) and sum(row.values()) <= 8000 for row in rows)
    assert sum(sum(row.values()) for row in rows) == pytest.approx(option.tokens, abs=1)


def test_each_provider_has_its_own_cache_minimum_and_write_fee():
    usage = {
        model: report_on({"model": model, "messages": agent(5)}).advice.bill.usage
        for model in ("gemini-3.8-flash", MODEL)
    }
    assert usage["gemini-3.8-flash"].cache_read_tokens == usage["gemini-3.8-flash"].cache_write_tokens == 0
    assert usage[MODEL].cache_read_tokens > 0 and usage[MODEL].cache_write_tokens > 0


def test_each_request_has_its_own_models_prices_unless_others_are_given():
    lines = [
        {"model": m, "messages": [user("Hi.")], "response": completion(prompt=1000, output=0)}
        for m in (MODEL, "gpt-4o")
    ]
    assert report_on(*lines).advice.bill.input_cost == pytest.approx(0.002 + 0.0025)
    assert report_on(*lines, rates=Rates(input=5)).advice.bill.input_cost == pytest.approx(0.01)


def test_a_request_has_the_prices_of_its_own_time():
    line = {"model": "o3", "messages": [user("Hi")], "response": completion("Hello", 1000, 0)}
    charges = report_on(line | {"time": "2025-05-01T00:00:00Z"}, line | {"time": "2025-07-01T00:00:00Z"}).advice.bill
    assert [charge.input_cost for charge in charges.charges] == pytest.approx([0.01, 0.002])


def test_a_cache_that_lasts_an_hour_costs_more_to_write():
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 3000, "output_tokens": 1}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    response = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hello"}], "usage": usage}
    line = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [user("Hi")], "response": response}
    assert report_on(line).advice.bill.input_cost == pytest.approx((1000 * 3.75 + 2000 * 6) / 1e6)


def test_one_given_price_leaves_the_others_for_long_requests():
    assert Rates(output=1).prices("claude-sonnet-4-5", None).compute_cost(Usage(input_tokens=300_000)) == pytest.approx(
        1.8
    )


def test_failed_requests_are_set_apart():
    failed = [{"messages": chat(9), "response": None, "ragcore": {"status": status}} for status in (500, 401, 500)]
    report = report_on(*failed, *billed(chat(2)))
    assert (summary(report)["requests"], summary(report)["failed_requests"]) == (2, 3)
    assert "2 with status 500, 1 with status 401" in " ".join(report.advice.cautions(None))


def test_a_request_that_the_proxy_trimmed_keeps_its_bill_and_is_replayed_whole():
    *lines, last = billed(agent(20))
    last |= {"response": completion(prompt=900), "ragcore": {"budget": 1000, "tokens": 10_000, "sent_tokens": 800}}
    report = report_on(*lines, last)
    figures = summary(report)
    assert figures["tokens_before"] > figures["billed_tokens"] + 10_000
    assert "already trimmed 1 request" in " ".join(figures["cautions"])


def test_shell_output_in_user_messages_is_tool_output_under_its_programs_name():
    messages = [user("Fix the bug.")]
    for command, lines in (("cd src && cat big.py", 400), ("LANG=C grep -r x .", 20), ("ls -a", 5)):
        messages += [
            assistant(f"Let me see.\n```bash\n{command}\n```"),
            user("<returncode>0</returncode>\n" + "a line\n" * lines),
        ]
    spent = report_on([*messages, assistant("Done.")]).spending
    history = spent.outputs[0].first.history
    assert spending.keeping(history, 4) is None and spending.keeping(history, 6) == (
        "ls",
        "pinned_text",
        "```bash\nls ",
    )
    assert list(spent.by_tool) == ["cat", "grep", "ls"] and spent.by_kind["tools"] > 10 * spent.by_kind["user"]
    assert (spent.outputs[0].asked, spent.outputs[0].first.number, spent.outputs[0].requests) == (
        "cd src && cat big.py",
        2,
        3,
    )


def test_a_break_of_the_cache_says_what_changed():
    long = agent(12)[:-1]
    grown = [long + [m for n in range(steps) for m in exchange("ping", "pong", id=f"p{n}")] for steps in range(1, 7)]
    tool = {"tools": [{"type": "function", "function": {"name": "ping"}}]}
    masked = [*grown[4][:5], grown[4][5] | {"content": "[cleared]"}, *grown[4][6:]]
    bodies = [
        {"messages": grown[0]},
        {"messages": [system("It is 09:00."), *grown[1][1:]]},
        {"messages": [system("It is 09:00."), *grown[2][1:]], **tool},
        {"messages": [system("It is 09:00."), grown[3][1], *grown[3][4:]], **tool},
        {"messages": [system("It is 09:00."), masked[1], *masked[4:]], **tool},
    ]
    found = sorted(report_on(*({"model": MODEL} | body for body in bodies)).breaks, key=lambda one: one.counted.number)
    causes = [
        "The instructions changed",
        "The tools changed",
        "Old messages were removed",
        "An earlier message changed",
    ]
    assert [one.cause for one in found] == causes and found[0].change == "“Be careful.” → “It is 09:00.”"


def test_a_pause_is_named_and_an_unused_cache_is_the_first_advice():
    paused = report_on(*billed(agent(12), missed={12}, times=[1e9 + 10 * n + 600 * (n >= 12) for n in range(14)]))
    assert [(one.cause, one.change) for one in paused.breaks] == [("The cache expired", "after a pause of 10 minutes")]
    unused = report_on(*billed(agent(20), missed=range(99), model=MODEL))
    assert not unused.breaks and abs(unused.advice.bill.gap) < 0.01
    assert "A prompt cache that works would save" in unused.advice.details[-1]
