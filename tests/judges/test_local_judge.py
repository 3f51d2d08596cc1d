import json

import pytest

from ragcore.errors import InvalidInputError
from ragcore.evals.judges import Sample, Unscored, load_judge
from ragcore.evals.judges.grading import grade_file

CONTEXT = """[1] Annual leave: Staff get 25 days of paid leave a year. Unused leave is not paid out.
[2] Laptops: Laptops are replaced every three years. Report a lost laptop within 30 days.
Repairs over $1,500 need approval from Finance.
1. Open the portal.
2. Choose Replace."""


@pytest.fixture
def grade(settings):
    return lambda answer: load_judge(settings).grade([Sample("What is the policy?", CONTEXT, answer, ("25",))])[0]


@pytest.mark.parametrize(
    "answer",
    [
        "Staff get 25 days of paid leave a year. Unused leave is not paid out. [1]",
        "Closest passage found, which may not answer:\nLaptops are replaced every three years. [2]",
        "Summary:\nFollow the steps below.\n\nSteps:\n1. Open the portal.\n2. Choose Replace. [2]\n\n"
        "Rollback:\nThe documents sent are silent on this.",
        "## Summary\n**Validation**\n- Repairs over \\$1,500 need approval from **Finance** [2].",
        "The documents do not answer this, as far as I can find within the budget.",
    ],
)
def test_a_quoted_answer_is_faithful_whatever_frames_it(grade, answer):
    grades = grade(answer)
    assert (grades.faithfulness.score, grades.hallucination.score) == (1, 0)
    assert grades.faithfulness.passed and grades.hallucination.passed
    assert grades.correctness is None


@pytest.mark.parametrize(
    "answer",
    [
        "You are entitled to twenty-five days of paid leave each year [1].",
        "Your laptop is replaced every 3 years.",
        "Finance must approve repairs costing over $1500.",
    ],
)
def test_a_paraphrase_passes(grade, answer):
    assert grade(answer).faithfulness.passed


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ("Staff get 28 days of paid leave a year. [1]", "25 days"),
        ("Staff get 30 days of paid leave a year. [1]", "25 days"),
        ("28 days.", "28"),
        ("Laptops are replaced every five years.", "three years"),
        ("Unused leave is paid out.", "not paid out"),
        ("Staff get 25 days of paid leave a year. They also get a free company car.", "car"),
        ("The documents do not say, but parking is usually free.", "parking"),
        ("You get 40 days:\n- Unused leave is not paid out.", "40"),
    ],
)
def test_a_changed_or_invented_fact_fails_and_is_named(grade, answer, named):
    grades = grade(answer)
    assert not grades.faithfulness.passed and not grades.hallucination.passed
    assert grades.faithfulness.score < 0.5 < grades.hallucination.score
    assert named in grades.faithfulness.explanation


@pytest.mark.parametrize(
    ("question", "answer", "passes"),
    [
        ("Do I get 40 days?", "Yes, you get 40 days", False),
        ("Why do staff get 40 days?", "Staff get 40 days for rest.", False),
        ("Is there a company car?", "Yes, staff get a company car.", False),
        ("Do I get 40 days?", "No, you get 25 days, not 40.", True),
        ("Do I get 25 days?", "Yes, you get 25 days.", True),
        ("How much leave do I get in 2026?", "In 2026 you get 25 days of leave.", True),
    ],
)
def test_a_question_is_not_evidence(settings, question, answer, passes):
    assert load_judge(settings).grade([Sample(question, CONTEXT, answer)])[0].faithfulness.passed == passes


PEOPLE = """Ana Silva reports to Tom Reed. Berlin pays on the 25th. London pays on the 28th.
The Lisbon office is run by Marta. Ana Silva and Marta approve refunds."""


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("Tom Reed reports to Ana Silva.", False),
        ("London pays on the 25th. Berlin pays on the 28th.", False),
        ("The Lisbon office is run by Tom Reed.", False),
        ("The Berlin office is run by Marta.", False),
        ("Marta and Ana Silva approve refunds.", True),
        ("Marta runs the Lisbon office.", True),
        ("On the 25th, Berlin pays.", True),
    ],
)
def test_names_in_each_others_places_fail(settings, answer, passes):
    assert load_judge(settings).grade([Sample("Who?", PEOPLE, answer)])[0].faithfulness.passed == passes


def test_an_empty_answer_is_unscored(grade):
    assert isinstance(grade(" \n").faithfulness, Unscored)


def test_it_agrees_with_people(settings, shared):
    rows = [json.loads(line) for line in (shared / "faithfulness.jsonl").read_bytes().splitlines()]
    grades = load_judge(settings).grade([Sample(r["question"], r["context"], r["answer"]) for r in rows])
    scores = {True: [], False: []}
    for row, got in zip(rows, grades, strict=True):
        scores[row["hallucinated"]].append(got.faithfulness.score)
    pairs = [(good > bad) + (good == bad) / 2 for good in scores[False] for bad in scores[True]]
    assert sum(pairs) / len(pairs) > 0.8


def row(**changes):
    fields = {"id": "a", "question": "Leave?", "context": CONTEXT, "answer": "25 days."}
    return json.dumps(fields | changes, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_graded_row_by_row(settings, tmp_path, encoding):
    lines = [row(context=[CONTEXT, "a\u2028b"]), "", row(id=7, answer="28 days."), row(id="c", answer="")]
    (tmp_path / "rows").write_bytes("\r\n".join(lines).encode(encoding))
    summary = grade_file(tmp_path / "rows", tmp_path / "new" / "out", settings)
    right, wrong, empty = map(json.loads, (tmp_path / "new" / "out").read_text().splitlines())
    assert (right["id"], right["support"], wrong["id"], empty["support"]) == ("a", 1, 7, None)
    assert (summary.rows, summary.faithful, summary.unscored) == (3, 1, 1)
    assert summary.mean_support == pytest.approx((1 + wrong["support"]) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("line", "fault"), [("{", "is not JSON"), ("[]", "is not an object"), (row(answer=None), "'answer'")]
)
def test_a_bad_row_is_named_before_anything_is_written(settings, tmp_path, line, fault):
    (tmp_path / "rows").write_text(f"{row()}\n{line}")
    with pytest.raises(InvalidInputError, match=f"Line 2 .*{fault}"):
        grade_file(tmp_path / "rows", tmp_path / "out", settings)
    assert not (tmp_path / "out").exists()


def test_the_rows_are_never_overwritten(settings, tmp_path):
    (tmp_path / "rows").write_text(row())
    with pytest.raises(InvalidInputError, match="destroy"):
        grade_file(tmp_path / "rows", tmp_path / "rows", settings)
    assert (tmp_path / "rows").read_text() == row()
