"""Loading eval suites and measuring results, without the product's own metrics."""

import json
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

CAPS = (64, 128, 256, 512, 1024)
DEMO = Path(__file__).parent.parent / "data" / "handbook"
# More questions about the demo, model-written and model-labelled: casual ones, follow-ups and double ones.
CASUAL = Path(__file__).with_name("casual_cases.jsonl")

Case = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A folder of documents and the cases asked of them."""

    name: str
    documents: Path
    cases: list[Case]


def read_rows(path: Path) -> list[Case]:
    """Read a JSON Lines file."""
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


def load_suites(data: Path, names: Sequence[str] = ()) -> list[Suite]:
    """Load the suites in DATA/suites and the demo's, or only those named."""
    folders = {path.parent.name: path.parent for path in sorted(data.glob("suites/*/cases.jsonl"))}
    folders["demo"] = DEMO
    if unknown := set(names) - set(folders):
        raise SystemExit(f"No suite called {', '.join(sorted(unknown))}. Choose from {', '.join(folders)}.")
    extra = {"demo": read_rows(CASUAL)}
    return [
        Suite(name=name, documents=folder / "documents", cases=read_rows(folder / "cases.jsonl") + extra.get(name, []))
        for name, folder in folders.items()
        if name in names or not names
    ]


def words(text: str) -> list[str]:
    """Return lower-case words or Han characters, without link targets or citation marks."""
    plain = re.sub(r"(?<=\])\([^)]*\)|\[\d+(?:, ?\d+)*\]", " ", text)
    return re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", plain.lower())


@lru_cache(maxsize=50_000)
def trigrams(text: str) -> frozenset[tuple[str, ...]]:
    """Return each run of three words, or all the words of a shorter text."""
    found = words(text)
    return frozenset(tuple(found[at : at + 3]) for at in range(max(1, len(found) - 2)))


def evidence(case: Case, context: str) -> float | None:
    """Return the mean share of each gold quote's word trigrams that is in the context, if there are quotes."""
    body = _spaced(words(context))
    shares = [
        fmean(_spaced(quote[at : at + 3]) in body for at in range(max(1, len(quote) - 2)))
        for quote in map(words, case.get("evidence", ()))
        if quote
    ]
    return fmean(shares) if shares else None


def source_in_top_3(case: Case, sources: Sequence[str]) -> bool | None:
    """Tell whether a gold source is among the first three, if the case has any."""
    return bool(set(case["sources"]) & set(sources[:3])) if case.get("sources") else None


def correct(case: Case, answer: str) -> bool | None:
    """Tell whether the answer holds an accepted answer (all of them, in a multi case), if there are any."""
    found = [_spaced(words(accepted)) in _spaced(words(answer)) for accepted in case.get("answers", ())]
    return (all if case.get("kind") == "multi" else any)(found) if found else None


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Return a 95% interval for the mean: Wilson's for yes-or-no values, else a bootstrap's."""
    n, mean, z = len(values), fmean(values), 1.96
    if set(values) <= {0, 1}:
        centre = mean + z * z / (2 * n)
        spread = z * math.sqrt(mean * (1 - mean) / n + z * z / (4 * n * n))
        return max(0, centre - spread) / (1 + z * z / n), (centre + spread) / (1 + z * z / n)
    draw = random.Random(0)
    means = sorted(fmean(draw.choices(values, k=n)) for _ in range(2000))
    return means[50], means[1949]


def figure(values: Sequence[float]) -> str:
    """Format a mean with its interval."""
    if not values:
        return ""
    low, high = interval(values)
    digits = 0 if max(values) > 1 else 3
    return f"{fmean(values):.{digits}f} ({low:.{min(digits, 2)}f}–{high:.{min(digits, 2)}f})"


def _spaced(parts: Sequence[str]) -> str:
    return f" {' '.join(parts)} "
