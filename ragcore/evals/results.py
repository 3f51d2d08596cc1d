"""One case's scores and outcome."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from ragcore.agent import prompts
from ragcore.agent.turn import Turn
from ragcore.evals.blame import Blame, blame
from ragcore.evals.cases import Case
from ragcore.evals.evidence import Labels, Sent, answer_precision, is_correct, source_coverage, tag_coverage
from ragcore.evals.judges import Grades, Judgement, Sample, Unscored

Outcome = Literal["passed", "failed", "error", "unchecked"]
OUTCOMES: dict[Outcome, str] = {"passed": "Passed", "failed": "Failed", "error": "Error", "unchecked": "No labels"}
_Scores = dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """How one case fared. A metric that does not apply, or that the judge could not score, has no score."""

    outcome: Outcome
    turn_id: str | None = None
    answer: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    # By metric: the judge's reasoning, and why it gave no verdict.
    explanations: dict[str, str] = field(default_factory=dict)
    unscored: dict[str, str] = field(default_factory=dict)
    missing_sections: tuple[str, ...] = ()
    blame: Blame | None = None
    error: str | None = None
    # The least budget that the request needs, if the error was that it did not fit.
    needs_tokens: int | None = None
    awaits_judge: bool = False

    @property
    def finding(self) -> dict[str, Any]:
        """The outcome and its cause, as exported rows have them."""
        blame = self.blame
        return {
            "outcome": self.outcome,
            "cause": blame and blame.cause,
            "cause_detail": blame and blame.detail,
            "returns_at_tokens": blame and blame.returns_at_tokens,
            "error": self.error,
        }


def to_sample(case: Case, turn: Turn) -> Sample | None:
    """Return what a judge should see, or None for a refusal or small talk, which claim nothing."""
    if turn.declined or turn.intent != "policy_lookup":
        return None
    reference = (" and ".join(case.answers),) if case.kind == "multi" and case.answers else case.answers
    known = [Sent.of(turn).conversation] if case.history else []
    context = "\n".join([turn.context, *known, *(run.result for run in turn.tool_runs)])
    return Sample(turn.question, context, turn.answer, reference)


def score(case: Case, turn: Turn, grades: Grades | None, *, guarded: bool = True) -> Result:
    """Score a turn against its case; `grades` is None while the judge has yet to see it."""
    found = vars(grades or Grades(*[Unscored("It has not been judged yet.")] * 2))
    judged = {name: grade for name, grade in found.items() if isinstance(grade, Judgement)}
    structured = turn.persona and turn.intent == "policy_lookup" and not turn.declined
    missing = prompts.find_missing_sections(turn.answer) if structured else ()
    labels = Labels(case, turn)
    scores = _against_labels(labels, turn, guarded) | _of_turn(case, turn) | _of_judge(judged)
    scores["structure"] = 1 - len(missing) / len(prompts.PERSONA_SECTIONS) if structured else None

    passed = _meets_labels(labels, turn, scores)
    fault = blame(labels, turn, guarded=guarded) if passed is False else None
    if not fault and scores.get("hallucination"):
        passed, fault = False, Blame(cause="unsupported", detail=judged["hallucination"].explanation)
    scores["passed"] = passed
    return Result(
        outcome="unchecked" if passed is None else "passed" if passed else "failed",
        turn_id=turn.id,
        answer=turn.answer,
        scores={name: float(value) for name, value in scores.items() if value is not None},
        explanations={name: grade.explanation for name, grade in judged.items()},
        unscored={name: grade.reason for name, grade in found.items() if isinstance(grade, Unscored)},
        missing_sections=missing,
        blame=fault,
        awaits_judge=grades is None,
    )


def retrieval_statistics(turn: Turn | None) -> dict[str, Any]:
    """Return the retrieved chunks' scores, and the best and mean of their similarities to the query."""
    passages = turn.candidates.passages if turn and turn.candidates else ()
    similarities = [passage.signals["semantic"] for passage in passages if "semantic" in passage.signals]
    return {
        "best_similarity": max(similarities, default=None),
        "mean_similarity": fmean(similarities) if similarities else None,
        "chunks": [{"number": p.number, "source": p.source, "score": p.score, **p.signals} for p in passages],
    }


def _against_labels(labels: Labels, turn: Turn, guarded: bool) -> _Scores:
    case, sent = labels.case, Sent.of(turn)
    scores: _Scores = {}
    if case.intent and guarded:  # the baseline has no router to score
        scores["router"] = scores[f"router_{case.intent}"] = turn.intent == case.intent
    if case.answerable is False:
        off_topic = "out_of_scope" in (case.intent, case.kind)
        return scores | {"out_of_scope_declined" if off_topic else "trap_declined": turn.declined}
    scores["tag_coverage"] = tag_coverage(case, turn.answer)
    if not case.expects_answer:
        return scores
    top = source_coverage(case, turn.context_sources[:3])
    return scores | {
        "answerable_declined": turn.declined,
        "evidence": labels.evidence(sent),
        "needs_kept": labels.needs_kept(sent) if case.measurable else None,
        "answer_precision": answer_precision(case, turn.answer) if turn.quoted else None,
        "correct": is_correct(case, turn.answer, declined=turn.declined),
        "source_coverage": source_coverage(case, turn.context_sources),
        "source_in_top_3": None if top is None else top > 0,
    }


def _of_turn(case: Case, turn: Turn) -> _Scores:
    retrieval, receipt = retrieval_statistics(turn), turn.receipt
    lookup = case.expects_answer or (case.answerable is None and (case.intent or turn.intent) == "policy_lookup")
    return {
        "best_similarity": retrieval["best_similarity"],
        "mean_similarity": retrieval["mean_similarity"],
        "answer_words": len(turn.answer.split()) if lookup else None,
        "revised": turn.revised if turn.verdict else None,
        "overflow": receipt.total > receipt.budget or any(call.over_budget for call in turn.calls),
        "request_tokens": receipt.total or None,
        "context_tokens": receipt.zones["retrieval"] if lookup else None,
        "turn_tokens": sum(call.receipt.total for call in turn.calls if call.receipt) if receipt.total else None,
        "model_calls": sum(call.request is not None for call in turn.calls),
        "output_tokens": sum(call.output_tokens for call in turn.calls),
        "seconds": turn.seconds,
    }


def _of_judge(judged: dict[str, Judgement]) -> _Scores:
    scores: _Scores = {name: grade.score for name, grade in judged.items()}
    if "hallucination" in judged:
        scores["hallucination"] = not judged["hallucination"].passed
    return scores


def _meets_labels(labels: Labels, turn: Turn, scores: _Scores) -> bool | None:
    case = labels.case
    if case.answerable is False:
        return turn.declined
    if not case.expects_answer:
        return turn.intent == case.intent if case.intent else None
    if turn.declined:
        return False
    if case.answers:
        # A judge can recognise a paraphrase, or a right word in a wrong answer, where matching cannot.
        return bool(scores.get("correctness", scores["correct"]))
    return labels.held(Sent.of(turn)) and case.intent in (None, turn.intent)
