from dataclasses import replace

import pytest

from ragcore.agent.turn import Call, Route, Turn
from ragcore.budget.candidates import Candidates, Fact, Passage, Sentence
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.limits import Budget
from ragcore.budget.request import NO_MARGIN
from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.errors import InvalidInputError
from ragcore.evals.cases import Case
from ragcore.evals.evidence import Labels, Sent, is_correct, source_coverage, tag_coverage
from ragcore.evals.judges import Grades, Judgement, Unscored
from ragcore.evals.metrics import measure, parse_threshold, shortfalls
from ragcore.evals.results import Result, score
from ragcore.intervals import estimate_rate
from ragcore.models.counters import load_counter

QUOTE = "Staff get 25 days of paid leave a year."
CASE = Case(question="How much leave?", intent="policy_lookup", evidence=(QUOTE,), answers=("25 days",))


def turn_at(budget, *, facts=(), **changes):
    """A wrongly answered turn whose evidence scores 0.3, below eight other sentences."""
    filler = [Sentence(text=f"Rule {n} is about something else entirely.", score=0.9) for n in range(8)]
    sentences = (*filler, Sentence(text=QUOTE, score=0.3))
    passage = Passage(id="1", number=1, source="leave.md", label="Leave", score=0.9, sentences=sentences)
    candidates = Candidates(rules="Answer.", question=CASE.question, passages=(passage,), facts=facts)
    plan = enforce_budget(candidates, budget, load_counter(DEFAULT_TOKENIZER))
    turn = Turn(
        **dict.fromkeys(("id", "user", "collection", "provider", "model"), "x"),
        **dict.fromkeys(("position", "started", "seconds"), 0),
        conversation=None,
        question=CASE.question,
        route=Route(intent="policy_lookup", by="local"),
        answer="Rule 1 is about something else entirely.",
        budget=budget,
        margin=NO_MARGIN,
        receipt=plan.receipt,
        context=plan.context,
        candidates=candidates,
        calls=(Call(purpose="answer", started=0, request=plan.request),),
    )
    return replace(turn, **changes)


def evidence_kept(case, context, conversation=""):
    return Labels(case).evidence(Sent(context=context, conversation=conversation))


@pytest.mark.parametrize(
    ("kind", "quote", "garbled"),
    [
        ("code", "rm -rf ./build", "rm rf build"),
        ("", "```yaml\nretry:\n  limit: 3\n```", "retry:\nlimit: 3"),
        ("", "retry:\n  limit: 3", "retry: limit: 3"),
        ("", 'Read rows[0]["id"] first.', 'Read rows(0)["id"] first.'),
        ("", "Pass `--dry-run` to see it.", "Pass dry run to see it."),
        ("code", "a = 1\nb = 2\nc = 3\nd = 4\ne = 5\nf = 6", "a = 1\nb = 2\nc = 3\nd = 4\ne = 5\n…[cut]"),
    ],
)
def test_code_counts_only_when_intact(kind, quote, garbled):
    case = Case(question="q", kind=kind, evidence=(quote,))
    assert (evidence_kept(case, f"[1] Setup:\n{quote}\nMore."), evidence_kept(case, garbled)) == (1, 0)


def test_a_quote_from_the_conversation_counts_there_and_no_other_does():
    said = "My ticket is SD-48213."
    case = Case(question="q", history=({"role": "user", "content": said},), evidence=(said, QUOTE))
    assert (evidence_kept(case, "", f"{said} {QUOTE}"), evidence_kept(case, QUOTE, said)) == (0.5, 1)


def test_labels_match_in_a_script_without_spaces():
    case = Case(question="q", answers=("二十五天",), evidence=("每年有二十五天假期",))
    assert is_correct(case, "员工有二十五天假期") and evidence_kept(case, "员工每年有二十五天假期。") == 1


def test_evidence_ignores_markup_and_gives_a_split_quote_its_part():
    case = Case(question="q", evidence=("See the [leave policy](http://x/y) for **all** details", "Yes"))
    assert evidence_kept(case, "[1] see the leave policy [2] for all details. yes") == 1
    assert evidence_kept(case, "See the leave policy. Yesterday") == pytest.approx((2 / 5 + 0) / 2)
    assert evidence_kept(Case(question="q"), "text") is None


def test_answers_sources_and_tags_match_whole_words():
    case = Case(question="q", answers=("25 days", "March"), sources=("hr\\a.md", "b.md"), tags=("expire", "pay"))
    assert is_correct(case, "You get 25 days [1].")
    assert not is_correct(case, "You get 125 days.")
    assert not is_correct(case, "25 days", declined=True)
    assert not is_correct(replace(case, kind="multi"), "You get 25 days.")
    assert source_coverage(case, ["hr/a.md"]) == 0.5
    assert tag_coverage(case, "It expires with the payroll.") == 0.5


def test_intervals_match_published_wilson_values():
    found = estimate_rate([1] * 8 + [0] * 2 + [None])
    assert (found.cases, found.mean) == (10, 0.8)
    assert (found.low, found.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert estimate_rate([None]) is None


@pytest.mark.parametrize(
    ("case", "budget", "changes", "cause"),
    [
        (CASE, Budget(), {"route": Route(intent="out_of_scope", by="local"), "declined": True}, "misrouted"),
        (replace(CASE, evidence=("Laptops last three years.",)), Budget(80), {}, "never_retrieved"),
        (CASE, Budget(80, relevance_floor=0.5), {}, "below_floor"),
        (CASE, Budget(80), {}, "trimmed"),
        (CASE, Budget(), {"declined": True}, "declined"),
        (CASE, Budget(), {}, "wrong_answer"),
        (Case(question="q", answerable=False), Budget(), {}, "not_declined"),
    ],
)
def test_each_failure_gets_the_first_cause(case, budget, changes, cause):
    result = score(case, turn_at(budget, **changes), Grades())
    assert (result.outcome, result.blame.cause) == ("failed", cause)


def test_trimmed_evidence_returns_at_exactly_the_budget_named():
    tokens = score(CASE, turn_at(Budget(80)), Grades()).blame.returns_at_tokens
    assert QUOTE in turn_at(Budget(tokens)).context
    assert QUOTE not in turn_at(Budget(tokens - 1)).context


def test_a_cap_is_named_as_the_limit():
    blame = score(CASE, turn_at(Budget(caps={"retrieval": 40})), Grades()).blame
    assert (blame.cause, blame.returns_at_tokens) == ("trimmed", None)
    assert "retrieval cap of 40" in blame.detail


def test_a_trimmed_memory_is_blamed_on_the_budget():
    turn = turn_at(Budget(50), facts=(Fact(id="1", text="I work in the Berlin office. " * 5),))
    assert score(Case(question="Where?", answers=("Berlin",)), turn, Grades()).blame.cause == "trimmed"


def test_a_judge_can_pass_a_paraphrase_and_fail_an_invention():
    agreed, invented = Judgement(1, True, "Same."), Judgement(1, False, "Invented.")
    assert score(CASE, turn_at(Budget()), Grades(correctness=agreed)).outcome == "passed"
    assert score(CASE, turn_at(Budget(), answer="25 days"), Grades(hallucination=invented)).blame.cause == "unsupported"


def test_missing_persona_sections_are_listed():
    result = score(CASE, turn_at(Budget(), persona=True, answer="Summary:\na\nSteps:\nb\nNotes:\nc"), Grades())
    assert (result.missing_sections, result.scores["structure"]) == (("Validation", "Rollback"), pytest.approx(0.6))


def test_errors_and_unscored_cases_are_neither_passes_nor_zeros():
    turn = turn_at(Budget(), answer="25 days")
    grades = Grades(Judgement(0.8, True, "")), Grades(Unscored("Cut off."))
    measures = measure([*(score(CASE, turn, g) for g in grades), Result(outcome="error", error="Timed out.")])
    assert (measures["faithfulness"].mean, measures["faithfulness"].cases_text) == (0.8, "1 case, 1 unscored")
    assert (measures["passed"].mean, measures["passed"].cases) == (1, 2)


def test_thresholds_follow_each_metrics_direction():
    measures = measure([Result(outcome="passed", scores={"correct": 0.7, "hallucination": 0.2})])
    assert not shortfalls(measures, dict(map(parse_threshold, ["correct=70%", "hallucination=0.2"])))
    assert len(shortfalls(measures, {"correct": 0.8, "hallucination": 0.1, "evidence": 0.1})) == 3
    for bad in ("correct", "correct=80", "correct=nan", "right=0.5"):
        with pytest.raises(InvalidInputError):
            parse_threshold(bad)
