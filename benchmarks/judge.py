"""Measures the local judge against people's labels, cross-validated by question.

python benchmarks/judge.py DATA
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut

from ragcore.evals.judges import Sample
from ragcore.evals.judges.local import PASS_MARK, WEIGHTS, compare, features, support
from ragcore.text.words import extract_stems

RESAMPLES = 1000


def fit(inputs, faithful):
    model = LogisticRegression().fit(inputs, faithful)
    return (*model.intercept_, *model.coef_[0])


def interval(faithful, scores, questions):
    """A 95% bootstrap interval that resamples questions, since answers to one question are alike."""
    groups = [np.flatnonzero(questions == question) for question in np.unique(questions)]
    draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    resamples = (np.concatenate([groups[at] for at in draw]) for draw in draws)
    return np.percentile([roc_auc_score(faithful[rows], scores[rows]) for rows in resamples], [2.5, 97.5])


def overlap(sample):
    answer = extract_stems(sample.answer)
    return len(answer & extract_stems(sample.context)) / max(len(answer), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with faithfulness.jsonl")
    with (parser.parse_args().data / "faithfulness.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    samples = [Sample(row["question"], row["context"], row["answer"]) for row in rows]
    faithful = np.array([not row["hallucinated"] for row in rows])
    questions = np.array([sample.question for sample in samples])

    started = time.process_time()
    compared = [compare(sample) for sample in samples]
    milliseconds = 1000 * (time.process_time() - started) / len(samples)
    inputs = np.array([features(claims) for claims in compared])
    held_out = np.empty(len(samples))
    for train, test in LeaveOneGroupOut().split(inputs, groups=questions):
        weights = fit(inputs[train], faithful[train])
        held_out[test] = [support(compared[row], weights) for row in test]

    print(f"{len(rows)} answers to {len(set(questions))} questions, {np.sum(~faithful)} hallucinated")
    for name, scores in {
        "Local judge, each question held out": held_out,
        "Share of words found in the context": np.array([overlap(sample) for sample in samples]),
        "Answer length alone": np.array([-len(sample.answer.split()) for sample in samples]),
    }.items():
        low, high = interval(faithful, scores, questions)
        print(f"{name:38} AUROC {roc_auc_score(faithful, scores):.3f} ({low:.3f} to {high:.3f})")
    failed = held_out < PASS_MARK
    print(f"It fails {failed[~faithful].mean():.0%} of hallucinated answers, {failed[faithful].mean():.0%} of others")
    print(f"{milliseconds:.1f} ms of CPU an answer")
    print(f"Weights fitted on all rows: {np.round(fit(inputs, faithful), 2).tolist()}; in use: {list(WEIGHTS)}")


if __name__ == "__main__":
    main()
