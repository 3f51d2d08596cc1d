"""Fit the classifier of messages to its examples, and save its weights beside them."""

import hashlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from ragcore.agent.classifier import EXAMPLES_DIRECTORY, WEIGHTS_PATH, extract_features, extract_ngrams

FILES = sorted(EXAMPLES_DIRECTORY.glob("*.txt"))
# The inverse of the penalty on large weights, chosen by cross-validation on the examples.
FREEDOM = 15
# The kinds whose examples are labelled with their subjects. A remark has none.
WITH_SUBJECTS = ("fact", "look_back", "forget", "remark")


def examples() -> Iterator[tuple[str, str, set[str]]]:
    """Yield each example with its kind and subjects, from sections headed `[kind]` or `[kind: subject, subject]`."""
    for file in FILES:
        for line in file.read_text("utf-8").splitlines():
            if line.startswith("["):
                kind, _, subjects = line.strip("[]").partition(":")
            elif line and not line.startswith("#"):
                yield line, kind, set(subjects.replace(",", " ").split())


def digest() -> str:
    """Return a hash of the examples, by which a test sees that the weights are out of date."""
    return hashlib.sha256(repr([(text, kind, sorted(of)) for text, kind, of in examples()]).encode()).hexdigest()


def fit(inputs: csr_matrix, labels: list, **options: object) -> np.ndarray:
    """Return a logistic regression's weights. The last input is the intercept's."""
    return LogisticRegression(C=FREEDOM, fit_intercept=False, max_iter=1000, **options).fit(inputs, labels).coef_


def main() -> None:
    """Fit one model for the kinds and one for each subject."""
    # Each example is also learnt as a hurried typist would write it.
    rows = [(form, kind, of) for text, kind, of in examples() for form in (text, text.rstrip(".?!").lower())]
    counts = Counter(term for text, _, _ in examples() for term in extract_ngrams(text))
    terms = sorted(term for term, count in counts.items() if count > 1)
    columns = {term: at for at, term in enumerate(terms)}
    inputs = csr_matrix(np.array([extract_features(text, columns) for text, _, _ in rows]))
    kinds = [kind for _, kind, _ in rows]
    subjects = sorted({subject for _, _, of in rows for subject in of})
    labelled = [at for at, kind in enumerate(kinds) if kind in WITH_SUBJECTS]
    by_subject = [
        fit(inputs[labelled], [subject in rows[at][2] for at in labelled], class_weight="balanced")[0]
        for subject in subjects
    ]
    np.savez_compressed(
        WEIGHTS_PATH,
        digest=digest(),
        terms=terms,
        kinds=sorted(set(kinds)),
        kind_weights=fit(inputs, kinds).astype(np.float16),
        subjects=subjects,
        subject_weights=np.array(by_subject, np.float16),
    )
    print(f"Fitted {len(rows) // 2:,} examples of {len(set(kinds))} kinds, and wrote {WEIGHTS_PATH}.")


if __name__ == "__main__":
    main()
