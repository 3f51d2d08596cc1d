"""Judges a file of anyone's answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ragcore.errors import InvalidInputError, QuotaError
from ragcore.evals.judges import Judgement, Sample, Unscored, load_judge
from ragcore.settings import Settings

_JUDGED_TOGETHER = 8


@dataclass(frozen=True, kw_only=True)
class GradingSummary:
    """How a file's answers fared; unscored rows count in neither `faithful` nor `mean_support`."""

    judge: str
    rows: int
    faithful: int
    unscored: int
    mean_support: float | None


def grade_file(
    rows: Path, out: Path, settings: Settings, progress: Callable[[int, int], None] = lambda done, total: None
) -> GradingSummary:
    """Write each row's id, support and explanation as a JSON line, as soon as it is judged."""
    samples = _read(rows)
    if out.exists() and out.samefile(rows):
        raise InvalidInputError(f"Writing to {out} would destroy the rows. Choose another output file.")
    judge = load_judge(settings, faithfulness_only=True)
    together = max(_JUDGED_TOGETHER, settings.judge_concurrency)
    found: list[Judgement | Unscored | None] = []
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w", encoding="utf-8") as file:
            for start in range(0, len(samples), together):
                ids, batch = zip(*samples[start : start + together], strict=True)
                for row_id, grades in zip(ids, judge.grade(batch), strict=True):
                    found.append(grades.faithfulness)
                    print(json.dumps({"id": row_id} | _fields(grades.faithfulness)), file=file, flush=True)
                progress(len(found), len(samples))
    except QuotaError as error:
        raise QuotaError(f"{error} The first {len(found)} of {len(samples)} rows are in {out}.") from None
    except OSError as error:
        raise InvalidInputError(f"{out} cannot be written ({error.strerror}). Choose another file.") from error
    scored = [grade for grade in found if isinstance(grade, Judgement)]
    return GradingSummary(
        judge=judge.name,
        rows=len(found),
        faithful=sum(grade.passed for grade in scored),
        unscored=len(found) - len(scored),
        mean_support=fmean(grade.score for grade in scored) if scored else None,
    )


def _fields(grade: Judgement | Unscored | None) -> dict[str, Any]:
    if isinstance(grade, Judgement):
        return {"support": round(grade.score, 6), "explanation": grade.explanation}
    return {"support": None, "explanation": grade.reason if grade else ""}


def _read(path: Path) -> list[tuple[Any, Sample]]:
    try:
        data = path.read_bytes()
        # JSON's own detection covers byte-order marks and the UTF-16 that PowerShell writes.
        lines = data.decode(json.detect_encoding(data)).split("\n")
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"{path} cannot be read ({error}). Give a JSONL file in UTF-8.") from error
    samples = [_row(line, number, path) for number, line in enumerate(lines, 1) if line.strip()]
    if not samples:
        raise InvalidInputError(f"{path} has no rows. Give one JSON object a line.")
    return samples


def _row(line: str, number: int, path: Path) -> tuple[Any, Sample]:
    def bad(fault: str) -> InvalidInputError:
        return InvalidInputError(
            f"Line {number} of {path} {fault}. Each line is a JSON object with id, question, context and answer."
        )

    try:
        row = json.loads(line)
    except ValueError:
        raise bad("is not JSON") from None
    if not isinstance(row, dict):
        raise bad("is not an object")
    # Other RAG tools export the context as a list of passages.
    if isinstance(passages := row.get("context"), list) and all(isinstance(text, str) for text in passages):
        row["context"] = "\n\n".join(passages)
    for name in ("question", "context", "answer"):
        if not isinstance(row.get(name), str):
            raise bad(f"has no text under {name!r}")
    return row.get("id", number), Sample(row["question"], row["context"], row["answer"])
