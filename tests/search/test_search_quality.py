"""A floor under the search's quality on the demo, and the answers that a newcomer sees first."""

from statistics import fmean

import pytest

from ragcore import Assistant, Budget, Settings
from ragcore.evals.evidence import Labels, Sent
from ragcore.evals.suites import load_suite
from ragcore.ui.text import answer_html

LAPTOPS = "Tag,Office,Price\n" + "".join(f"LT-{n:03},{('Porto', 'Leeds')[n % 2]},{900 + n}\n" for n in range(60))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Assistant(Settings(home=tmp_path_factory.mktemp("demo"), provider="local", phoenix="off"))


@pytest.mark.parametrize(("kind", "floor"), [("single", 0.85), ("follow_up", 0.9), ("multi", 0.85)])
def test_the_demos_cases_keep_their_evidence_in_a_small_request(demo, kind, floor):
    shares = []
    for case in (case for case in load_suite(demo.settings).cases if case.kind == kind):
        turn = demo.rehearse(case.question, history=case.history, budget=Budget(2000, caps={"retrieval": 128}))
        shares.append(Labels(case).evidence(Sent.of(turn)))
    assert fmean(shares) >= floor


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How long is parental leave?", ("16 weeks", "26 weeks", "20 weeks")),
        ("How much maternity leave do I get?", ("16 weeks", "26 weeks", "20 weeks")),
        ("When is payday?", ("second Friday", "25th", "last working day")),
        ("When do I get paid?", ("second Friday", "25th", "last working day")),
        ("Do I need a receipt for a $15 lunch?", ("over $25",)),
    ],
)
def test_a_casual_question_leads_with_the_whole_rule(demo, question, expected):
    lead = demo.rehearse(question).answer.split("\n\n")[0]
    assert all(words in lead for words in expected)


def test_rows_are_answered_as_a_table(demo):
    answer = demo.rehearse("What is my notice period?").answer
    assert "| Office | Notice during probation | Notice after probation |\n| --- |" in answer
    assert "<td>Three months</td>" in answer_html(answer, quoted=True)


def test_only_the_row_that_was_named_is_quoted():
    assistant = Assistant(Settings(rerank=False))
    assistant.library.create("default").add("a.csv", b"Item,Price\nDesk lamp,49\nFloor lamp,120\nClip lamp,27")
    assert assistant.ask("How much is the clip lamp?").answer.endswith("| --- | --- |\n| Clip lamp | 27 |\n\n[1]")


def test_two_passages_that_match_alike_are_both_shown_with_doubt():
    assistant = Assistant(Settings(rerank=False))
    for name, days in (("Lamps", 30), ("Desks", 60)):
        assistant.library.create("default").add(
            f"{name}.md", f"# {name}\n\nReturns are taken for {days} days.".encode()
        )
    turn = assistant.ask("How long are returns taken for?")
    assert turn.weak_evidence and all(text in turn.answer for text in ("Closest passages", "30 days", "60 days"))
    assert not assistant.ask("How long are returns of lamps taken for?").weak_evidence


@pytest.mark.parametrize(
    ("question", "needs_all"),
    [
        ("How many laptops are in Porto?", True),
        ("What is the average price of the laptops in Leeds?", True),
        ("Which laptop in Porto has the highest price?", True),
        ("What is the price of LT-017?", False),
    ],
)
def test_a_question_about_all_the_rows_is_not_answered_from_some(question, needs_all):
    assistant = Assistant(Settings(rerank=False))
    assistant.library.create("default").add("laptops.csv", LAPTOPS.encode())
    turn = assistant.ask(question)
    assert ("cannot count" in turn.answer, "some rows only" in turn.context) == (needs_all, needs_all)
    assert turn.weak_evidence or not needs_all
