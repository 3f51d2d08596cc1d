"""What is left of a text that is too long for its allocation."""

import json

import pytest

from ragcore import fit_messages
from tests.fit.support import count_messages, create_exchange, create_message, create_turn, fit_and_validate

TEST_LOG = (
    "collected 900 items\n"
    + "".join(
        f"FAILED tests/test_{n}.py - KeyError\n" if n in (300, 301, 650) else f"tests/test_{n}.py ok\n"
        for n in range(900)
    )
    + "897 passed, 3 failed"
)


@pytest.mark.parametrize("limit", [200, 1000, 3000])
@pytest.mark.parametrize(
    "output",
    [
        create_exchange(TEST_LOG),
        create_exchange(json.dumps({"stdout": TEST_LOG})),
        [create_message("assistant", "Run it."), create_message("user", TEST_LOG)],
    ],
    ids=["result", "in JSON", "user message"],
)
def test_output_keeps_its_start_its_end_and_its_error_lines(output, limit):
    truncated = fit_and_validate([create_message("user", "Run the tests"), *output], limit).messages[-1]["content"]
    assert all(
        line in truncated for line in ("collected 900", "897 passed, 3 failed", "FAILED tests/test_300", "test_650")
    )


@pytest.mark.parametrize("recall", [False, True])
def test_a_long_draft_is_truncated_to_the_budget(recall):
    draft = " ".join(f"Paragraph {n} makes its point." for n in range(900))
    fitted = fit_and_validate(
        [*create_turn("Write an essay.", draft), create_message("user", "Make that shorter")], 1000, recall=recall
    )
    assert fitted.fates == ("kept", "cut", "kept") and fitted.receipt.total > 950
    assert "Paragraph 0 " in fitted.messages[1]["content"] and "Paragraph 899 " in fitted.messages[1]["content"]


def test_a_task_that_is_too_long_is_truncated_and_leaves_tokens_for_the_work():
    task = "Fix this. " + "The trace goes on. " * 3000 + "Reply with a patch."
    alone, working = (
        fit_and_validate([create_message("user", task), *rest], 2000) for rest in ([], create_exchange("line\n" * 200))
    )
    assert alone.receipt.total > 1950 and working.fates == ("cut", "kept", "kept")
    assert working.messages[0]["content"].startswith("Fix this.") and working.messages[0]["content"].endswith("patch.")


def test_arguments_are_truncated_and_stay_an_object():
    arguments = json.dumps({"path": "src/app.py", "content": "print('hello')\n" * 5000})
    fitted = fit_and_validate(
        [create_message("user", "Write it."), *create_exchange("Saved.", arguments=arguments)], 500
    )
    truncated = json.loads(fitted.messages[1]["tool_calls"][0]["function"]["arguments"])
    assert (
        truncated["path"] == "src/app.py"
        and "…[cut]" in truncated["content"]
        and fitted.messages[2]["content"] == "Saved."
    )


def test_json_that_only_lost_its_spacing_says_so():
    rows = [{"id": n, "tags": ["a", "b"]} for n in range(8)]
    messages = [create_message("user", "List them."), *create_exchange(json.dumps({"rows": rows}, indent=16))]
    for limit in range(60, count_messages(messages), 7):
        assert "…[cut]" in fit_and_validate(messages, limit).messages[-1]["content"]


def test_json_in_two_parts_stays_valid_and_a_cache_mark_stays_with_its_part():
    parts = [{"type": "text", "text": json.dumps([f"row {n}" for n in range(900)])} for _ in range(2)]
    parts[1]["cache_control"] = {"type": "ephemeral"}
    first, second = fit_messages([create_message("user", "Go."), *create_exchange(parts)], 300).messages[-1]["content"]
    assert json.loads(first["text"])[0] == json.loads(second["text"])[0] == "row 0"
    assert "cache_control" in second and "cache_control" not in first


def test_a_huge_result_fills_the_budget():
    fitted = fit_messages([create_message("user", "Go."), *create_exchange("alpha beta gamma\n" * 75_000)], 290_000)
    assert 289_000 < fitted.receipt.total <= 290_000


ORDERS = [
    {"id": f"A{n}", "city": "里昂 Lyon" if n == 321 else "Paris", "note": "Left at the door."} for n in range(500)
]
LOG = "".join(f"{n} the deliveries to Lyon failed\n" if n == 700 else f"{n} all is well\n" for n in range(1000))


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (json.dumps(ORDERS), ["A321"]),
        (json.dumps({"orders": ORDERS, "total": 500}, indent=2), ["A321", '"total": 500']),
        (json.dumps({f"order {n}": order for n, order in enumerate(ORDERS)}), ["A321"]),
        (json.dumps({"log": LOG})[:-1] + ', "price": 1.10}', ["700 the deliveries", '"price": 1.10']),
        (LOG, ["700 the deliveries"]),
        (LOG.replace("\n", ". "), ["700 the deliveries"]),
    ],
    ids=["array", "indented", "keyed", "string", "lines", "one line"],
)
def test_a_long_result_loses_its_least_relevant_parts_and_json_stays_valid(result, expected):
    messages = [create_message("user", "What about the delivery to Lyon?"), *create_exchange(result)]
    for limit in (40, 50, 80, 200, 2000):
        fitted = fit_messages(messages, limit)
        truncated = fitted.messages[-1]["content"]
        assert count_messages(fitted.messages) <= limit and "…[cut]" in truncated.replace("\\u2026", "…")
        assert limit < 200 or all(text in truncated for text in expected)
        if result[0] in "[{":
            json.loads(truncated)
    assert fitted.receipt.total > 1800 and fitted.fates[-1] == "cut"


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"report": text})], ids=["prose", "in JSON"])
def test_a_row_of_a_truncated_table_stays_under_its_own_header(wrap):
    def create_table(header, name):
        return f"{header}\n|---|---|\n" + "".join(f"| {name if n == 50 else 'plum'} | {n} |\n" for n in range(99))

    notes = "This was generated overnight.\n" * 12
    result = wrap(f"{notes}{create_table('| crop | acres |', 'fig')}\n{create_table('| name | retail |', 'kiwi')}")
    for limit in range(40, 200, 5):
        truncated = fit_messages([create_message("user", "Price of kiwi?"), *create_exchange(result)], limit).messages[
            -1
        ]["content"]
        assert "kiwi" not in truncated or "| name | retail |" in truncated.partition("kiwi")[0]
    assert "kiwi" in truncated
