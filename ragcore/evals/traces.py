"""Scores attached to traces in Phoenix, and the judging of traces recorded earlier."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any

import httpx

from ragcore import tracing
from ragcore.agent.spans import CONTEXT_ATTRIBUTE, DECLINED_ATTRIBUTE, ROOT_SPAN_NAME, get_root_span_id
from ragcore.errors import InvalidInputError, RagcoreError
from ragcore.evals.judges import Grades, Judgement, Sample, load_judge
from ragcore.models.providers import get_provider_capabilities
from ragcore.settings import Settings

Scores = Mapping[str, float | Judgement]

_SPANS = f"/v1/projects/{tracing.PROJECT}/spans"
_PAGE = 100
_JUDGED_TOGETHER = 8
_ANSWER_SECONDS = 3
_REQUEST_SECONDS = 30
# Phoenix stores spans some time after it accepts them; the wait ends when none has come for this long.
_ARRIVAL_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class TraceSummary:
    """What judging the recorded turns found; the means are None when nothing was scored."""

    judge: str
    turns: int
    # Declined, or answered without any context to be faithful to.
    skipped: int
    unscored: int
    attached: int
    faithfulness: float | None
    hallucination_rate: float | None


def attach_scores(settings: Settings, scores: Mapping[str, Scores]) -> int:
    """Annotate each turn's root span, and return how many turns got their scores."""
    base = tracing.address(settings)
    waiting = {get_root_span_id(turn_id): named for turn_id, named in scores.items() if named}
    if not base or not waiting or not tracing.reachable(settings, timeout_seconds=_ANSWER_SECONDS):
        return 0
    tracing.flush(_REQUEST_SECONDS)
    attached = 0
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    try:
        with tracing.client(base, _REQUEST_SECONDS) as http:
            while waiting and time.monotonic() < deadline:
                for stored in _stored(http, list(waiting)):
                    _annotate(http, {span_id: waiting.pop(span_id) for span_id in stored}, settings)
                    attached += len(stored)
                    deadline = time.monotonic() + _ARRIVAL_SECONDS
                time.sleep(0.2 if waiting else 0)
    except httpx.HTTPError:
        pass  # the run has its own record of the scores, and the count shows the shortfall
    return attached


def judge_traces(
    settings: Settings, limit: int | None = None, progress: Callable[[int], None] = lambda done: None
) -> TraceSummary:
    """Judge the recorded turns, newest first, and attach the scores as they come."""
    if limit is not None and limit < 1:
        raise InvalidInputError(f"The limit is {limit}. Give 1 or more, or none to judge every turn.")
    base = tracing.address(settings)
    if not base or not tracing.reachable(settings, timeout_seconds=_ANSWER_SECONDS):
        cause = f"Phoenix does not answer at {base}" if base else "Tracing is off"
        raise RagcoreError(f"{cause}. Run `ragcore phoenix`, and set RAGCORE_PHOENIX to auto or its address.")
    judge = load_judge(settings)
    turns = 0
    grades: list[Grades] = []
    attached = 0
    try:
        with tracing.client(base, _REQUEST_SECONDS) as http:
            recorded = islice(_recorded_turns(http), limit)
            while batch := list(islice(recorded, _JUDGED_TOGETHER)):
                samples = {span["context"]["span_id"]: sample for span in batch if (sample := _sample(span))}
                graded = dict(zip(samples, judge.grade(list(samples.values())), strict=True))
                scored = {span_id: named for span_id, got in graded.items() if (named := _judgements(got))}
                _annotate(http, scored, settings)
                grades += graded.values()
                attached += len(scored)
                turns += len(batch)
                progress(turns)
    except httpx.HTTPError as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else "no reply"
        raise RagcoreError(
            f"Phoenix at {base} failed ({cause}) after {turns} turns, whose scores are kept. "
            "Check that it is running, and set PHOENIX_API_KEY if it needs signing in."
        ) from None
    supports = [got.faithfulness.score for got in grades if isinstance(got.faithfulness, Judgement)]
    invented = [not got.hallucination.passed for got in grades if isinstance(got.hallucination, Judgement)]
    return TraceSummary(
        judge=judge.name,
        turns=turns,
        skipped=turns - len(grades),
        unscored=len(grades) - attached,
        attached=attached,
        faithfulness=fmean(supports) if supports else None,
        hallucination_rate=fmean(invented) if invented else None,
    )


def _page(http: httpx.Client, **query: Any) -> dict[str, Any]:
    response = http.get(_SPANS, params={"limit": _PAGE, **query})
    # The project exists only once it has a span.
    if response.status_code == httpx.codes.NOT_FOUND:
        return {"data": [], "next_cursor": None}
    return dict(response.raise_for_status().json())


def _recorded_turns(http: httpx.Client) -> Iterator[dict[str, Any]]:
    position: dict[str, str] = {}
    while True:
        page = _page(http, parent_id="null", name=ROOT_SPAN_NAME, **position)
        yield from page["data"]
        if not page["next_cursor"]:
            return
        position = {"cursor": page["next_cursor"]}


def _stored(http: httpx.Client, span_ids: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(span_ids), _PAGE):
        if spans := _page(http, span_id=span_ids[start : start + _PAGE])["data"]:
            yield [span["context"]["span_id"] for span in spans]


def _sample(span: Mapping[str, Any]) -> Sample | None:
    attributes = span["attributes"]
    if attributes.get(DECLINED_ATTRIBUTE) or not attributes.get(CONTEXT_ATTRIBUTE):
        return None
    return Sample(attributes.get("input.value", ""), attributes[CONTEXT_ATTRIBUTE], attributes.get("output.value", ""))


def _judgements(grades: Grades) -> Scores:
    return {name: grade for name, grade in vars(grades).items() if isinstance(grade, Judgement)}


def _annotate(http: httpx.Client, scores: Mapping[str, Scores], settings: Settings) -> None:
    def kind(score: float | Judgement) -> str:
        return (
            "LLM"
            if isinstance(score, Judgement) and get_provider_capabilities(settings.provider).can_generate
            else "CODE"
        )

    annotations = [
        {"span_id": span_id, "name": name, "annotator_kind": kind(score), "result": _result(score)}
        for span_id, named in scores.items()
        for name, score in named.items()
    ]
    http.post("/v1/span_annotations", params={"sync": True}, json={"data": annotations}).raise_for_status()


def _result(score: float | Judgement) -> dict[str, Any]:
    if isinstance(score, Judgement):
        label = "pass" if score.passed else "fail"
        return {"score": score.score, "label": label, "explanation": score.explanation}
    return {"score": float(score)}
