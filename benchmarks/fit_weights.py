"""Fit the search's weights on all the suites, and write them into the package.

Usage: python benchmarks/fit_weights.py DATA [SUITE ...] [--home FOLDER]

Every question is searched once and its signals are recorded. The weights for a search without some model
are fitted on the same records, with that model's signals hidden. With --home, the weights fitted without each
suite are kept there for `quality.py --left-out`. The weights choose what the models read, so after a large
change run this twice.
"""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from memo import workspace
from quality import index, options
from suites import Case, Suite, correct, load_suites, trigrams

from ragcore.agent.inputs import to_turns
from ragcore.knowledge import search
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search import followups, judging, weights
from ragcore.knowledge.search.query import read_asks
from ragcore.knowledge.search.ranking import Ranking, rank
from ragcore.knowledge.search.retrieval import MIN_RELATEDNESS
from ragcore.knowledge.search.scoring import Candidate, score
from ragcore.knowledge.search.searcher import Searcher
from ragcore.knowledge.search.vocabulary import corrected, corrections

Signals = Mapping[str, float]
Table = dict[str, float]

BY_RERANKER = {"rerank", "answer", "answer_yes_or_no"}
BY_EMBEDDER = {
    "semantic",
    "document_semantic",
    "similarity",
    "subject",
    "missing_words",
    "alone",
    "gain",
    "leads_to_topic",
    "chance",
    "elsewhere",
    "follow_semantic",
    "follow_answer",
}
BY_WORDS = {"keyword", "document_keyword", "synonym", "background", "phrase", "coverage", "chunk_coverage"}
BY_WORDS |= {"topic", "document_topic", "missing_words", "topic_has_terms", "unknown"}
BY_WORDS |= {"near", "follow_keyword", "terms_anywhere"}
BY_ENGLISH = {
    "cue",
    "unconnected",
    "synonym",
    "first_person",
    "number_wanted",
    "variants",
    "step_wanted",
    "special_case",
}
HIDDEN = {
    "full": set(),
    "no_reranker": BY_RERANKER,
    "keywords": BY_RERANKER | BY_EMBEDDER | BY_ENGLISH,
    "meaning": BY_RERANKER | BY_WORDS | BY_ENGLISH,
}
# The suites have too few cases of these to fit them, so they are set by judgement and held by tests.
SET = {
    "chunk": {"code": 5.0, "other_edition": -10.0},
    "sentence": {
        "code": 1.5,
        "personal": 5.0,
        "address": 3.0,
        "code_wanted": 1.5,
        "clause": 6.0,
        "only_subject": 4.0,
        "repeated": -3.0,
        "special_case": -3.0,
        "variants": 1.5,
        "answer_yes_or_no": -0.13,
    },
    "related": {"code_found": 2.0},
    "answered": {"code_found": 1.0, "code_missing": -5.0, "follow_up": 1.5},
    "follows": {},
}
UNUSED = {"related": {"lead", "missing_words", "length", "first_person", "code_missing"}, "answered": {"subject"}}
# The shares of any suite's answerable questions that may be doubted and declined, and of its topical ones refused.
DOUBTED, DECLINED, REFUSED = 0.19, 0.035, 0.045


@dataclass(kw_only=True)
class Record:
    """The search for one case that asks one thing, with how much of the gold evidence each candidate is."""

    case: Case
    searcher: Searcher
    ranking: Ranking
    gold: dict[Candidate, float]


@dataclass(kw_only=True)
class Recording:
    """What one suite teaches."""

    mode: str = "full"
    records: list[Record] = field(default_factory=list)
    # The evidence that a question follows a conversation, whether it does, and what the example counts for.
    turns: list[tuple[Signals, bool, float]] = field(default_factory=list)


def record(suite: Suite, collection: Collection, unrelated: Sequence[Case]) -> Recording:
    """Search for every case, and put questions that stand alone after other cases' conversations."""
    cases = [case for case in suite.cases if case["kind"] not in ("clarification", "memory", "long_chat")]
    searcher, _ = search.searcher_for(collection, "", rerank=True)
    recording = Recording(mode=searcher.mode)
    # A suite without changes of topic calls every later turn a follow-up.
    has_topic_changes = any(case["kind"] == "topic_change" for case in cases)
    for case in cases:
        asks = read_asks(corrected(case["question"], corrections(searcher, case["question"])), searcher.language)
        history = to_turns(case.get("history", ()))
        if len(asks) > 1 or case["kind"] == "multi":
            continue
        # Each is read as its label says, so that ranking is not fitted to the mistakes of another stage.
        earlier, answered = followups.thread(searcher, history), history[-1].assistant if history else ""
        follows = case["kind"] == "follow_up"
        if follows and not has_topic_changes:
            follows = followups.follow_chance(searcher, asks[0].text, earlier, answered) > 0.5
        [(ask, _)] = followups.readings(asks[0], earlier, answered, float(follows))
        ranking = rank(searcher, ask)
        gold = {candidate: gold_share(case, candidate) for candidate in score(searcher, ranking)}
        recording.records.append(Record(case=case, searcher=searcher, ranking=ranking, gold=gold))
    if has_topic_changes:
        draw, talks = random.Random(0), [case for case in cases if case.get("history")]
        for case in [*cases, *draw.sample(unrelated, min(60, len(unrelated)))]:
            before = case if case.get("history") else draw.choice(talks)
            if before is case or not set(before.get("sources", ())) & set(case.get("sources", ())):
                history = to_turns(before["history"])
                earlier = [turn.user for turn in history]
                evidence = followups.evidence(searcher, case["question"], earlier, history[-1].assistant)
                recording.turns.append((evidence, case["kind"] == "follow_up", 4 if before is case else 1))
    return recording


def gold_share(case: Case, candidate: Candidate) -> float:
    """Return how far a sentence is a gold quote or part of one; double if it holds an accepted answer."""
    if candidate.hit.chunk.source not in case.get("sources", ()):
        return 0.0
    own = trigrams(candidate.text)
    quotes = map(trigrams, case.get("evidence", ()))
    share = max((len(own & quote) / min(len(own), len(quote)) for quote in quotes), default=0.0)
    return share * (share >= 0.5) * (1 + bool(correct(case | {"kind": "single"}, candidate.text)))


def matrix(rows: Sequence[Signals], names: Sequence[str]) -> Any:
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], np.float32).reshape(-1, len(names))


def newton(width: int, step: Callable[[Any], tuple[Any, Any]], penalty: float) -> Any:
    """Minimise a convex loss with an L2 penalty, given its gradient and Hessian."""
    found = np.zeros(width)
    for _ in range(12):
        gradient, hessian = step(found)
        move = np.linalg.solve(hessian + penalty * np.eye(width), gradient + penalty * found)
        found -= move / max(1, np.abs(move).max())
    return found


def softmax_fit(suites: Sequence[Sequence[tuple[Any, Any]]], names: Sequence[str]) -> Table:
    """Fit the weights under which the gold rows lead their question's rows. Each suite counts alike."""
    groups = [(rows, gold / gold.sum(), 1 / len(suite) / len(suites)) for suite in suites for rows, gold in suite]
    rows, sizes = np.concatenate([group[0] for group in groups]), np.array([len(group[1]) for group in groups])
    counts, starts = np.array([group[2] for group in groups]), np.cumsum(sizes) - sizes
    wanted, scale = np.concatenate([gold * count for _, gold, count in groups]), np.maximum(rows.std(0), 0.15)
    rows = rows / scale

    def step(found: Any) -> tuple[Any, Any]:
        odds = rows @ found
        shares = np.exp(odds - np.maximum.reduceat(odds, starts).repeat(sizes))
        shares /= np.add.reduceat(shares, starts).repeat(sizes)
        means, mass = np.add.reduceat(rows * shares[:, None], starts), shares * counts.repeat(sizes)
        return rows.T @ (mass - wanted), (rows.T * mass) @ rows - (means.T * counts) @ means

    return dict(zip(names, newton(len(names), step, 0.004) / scale, strict=True))


def logistic_fit(examples: Sequence[tuple[Signals, bool, float]], names: Sequence[str]) -> Table:
    """Fit the log odds of a yes, from examples that each count for some amount."""
    signals, answers, counts = zip(*examples, strict=True)
    rows = matrix(signals, names)
    centre, scale = rows.mean(0), rows.std(0) + 1e-6
    # A large constant column escapes the penalty.
    rows = np.c_[(rows - centre) / scale, np.full(len(rows), 10)]

    def step(found: Any) -> tuple[Any, Any]:
        yes = 1 / (1 + np.exp(-rows @ found))
        return rows.T @ (counts * (yes - answers)), (rows.T * (counts * yes * (1 - yes))) @ rows

    *slopes, bias = newton(len(names) + 1, step, 5.0)
    return dict(zip(names, slopes / scale, strict=True)) | {"bias": 10 * bias - (slopes / scale) @ centre}


def weigh(table: Table, signals: Signals) -> float:
    return sum(weight * signals.get(name, 0.0) for name, weight in table.items())


def balanced(signals: Sequence[Signals], answers: Sequence[bool]) -> Iterator[tuple[Signals, bool, float]]:
    """Make a suite's yeses and noes count alike, unless one kind is very scarce."""
    for row, answer in zip(signals, answers, strict=True):
        yield row, answer, min(4, 80 / answers.count(answer))


class Fit:
    """The weights of one mode: fitted on all the suites, under the key "", and without each in turn."""

    def __init__(self, mode: str, recordings: Mapping[str, Recording]) -> None:
        self.hidden = HIDDEN[mode]
        self.suites = {name: found for name, found in recordings.items() if found.mode in ("full", mode)}
        self.tables: dict[str, dict[str, Table]] = {name: {} for name in ("", *recordings)}
        self._fit_ranking("chunk", self._chunks)
        self._fit_ranking("sentence", lambda one: (self._sentences(one), list(one.gold.values())))
        self._fit_judgements()

    def _names(self, table: str, signals: Signals) -> list[str]:
        unfitted = self.hidden | SET[table].keys() | UNUSED.get(table, set()) | {"bias"}
        return [name for name in signals if name not in unfitted]

    def _set(self, table: str) -> Table:
        return {name: weight for name, weight in SET[table].items() if name not in self.hidden}

    def _chunks(self, one: Record) -> tuple[list[Signals], list[float]]:
        gold = {candidate.hit for candidate, share in one.gold.items() if share}
        return [hit.signals for hit in one.ranking.hits], [float(hit in gold) for hit in one.ranking.hits]

    def _sentences(self, one: Record) -> list[Signals]:
        fused = {hit: weigh(self.tables[""]["chunk"], hit.signals) for hit in one.ranking.hits}
        return [{**c.signals, "chunk": fused[c.hit]} for c in one.gold]

    def _fit_ranking(self, table: str, read: Callable[[Record], tuple[list[Signals], list[float]]]) -> None:
        suites = {name: [one for one in found.records if any(one.gold.values())] for name, found in self.suites.items()}
        names = self._names(table, read(next(one for suite in suites.values() for one in suite))[0][0])
        data = {n: [(matrix(rows, names), np.array(gold)) for rows, gold in map(read, s)] for n, s in suites.items()}
        for left_out, tables in self.tables.items():
            used = [data[name] for name in self.suites if data[name] and name != left_out]
            # The suites that are really searched in this mode count for about as much as all the others.
            native = [data[name] for name, found in self.suites.items() if found.mode != "full" and name != left_out]
            tables[table] = softmax_fit(used + 2 * native, names)
            tables[table] |= self._set(table)

    def _measures(self, one: Record) -> Signals:
        odds = [weigh(self.tables[""]["sentence"], signals) for signals in self._sentences(one)]
        return judging.measure(one.searcher, one.ranking, dict(zip(one.gold, odds, strict=True)))

    def _fit_judgements(self) -> None:
        related, answered = {}, {}
        for name, found in self.suites.items():
            measured = [(self._measures(one), one.case) for one in found.records]
            topical = [(measures, case) for measures, case in measured if case["kind"] != "out_of_scope"]
            related[name] = list(balanced([m for m, _ in measured], [c["kind"] != "out_of_scope" for _, c in measured]))
            answered[name] = list(balanced([m for m, _ in topical], [c["answerable"] for _, c in topical]))
        turns = {name: found.turns for name, found in self.suites.items()}
        for left_out, tables in self.tables.items():
            for table, data in (("follows", turns), ("related", related), ("answered", answered)):
                # A suite with no noes would teach only what its own documents and questions look like.
                mixed = [suite for name, suite in data.items() if name != left_out and not all(e[1] for e in suite)]
                examples = [example for suite in mixed for example in suite]
                tables[table] = logistic_fit(examples, self._names(table, examples[0][0])) | self._set(table)

            def cut(table: Table, data: Mapping[str, Any], share: float, left_out: str = left_out) -> float:
                """Return the highest log odds that turn away no more than a share of any suite's yeses."""
                suites = (suite for name, suite in data.items() if name != left_out)
                return min(np.quantile([weigh(table, row) for row, yes, _ in suite if yes], share) for suite in suites)

            tables["related"]["bias"] -= min(0, cut(tables["related"], related, REFUSED) - logit(MIN_RELATEDNESS))
            doubt, decline = (cut(tables["answered"], answered, share) for share in (DOUBTED, DECLINED))
            stretch = (logit(judging.STRONG) - logit(judging.WEAK)) / (doubt - decline)
            tables["answered"]["bias"] += logit(judging.STRONG) / stretch - doubt
            tables["answered"] = {name: weight * stretch for name, weight in tables["answered"].items()}


def logit(chance: float) -> float:
    return float(np.log(chance / (1 - chance)))


def fit(recordings: Mapping[str, Recording]) -> dict[str, str]:
    """Return the weights as JSON: of all the suites under the key "", and of the others under each one's name."""
    fits = {mode: Fit(mode, recordings).tables for mode in HIDDEN}

    def rounded(tables: Mapping[str, Table]) -> dict[str, Table]:
        return {table: {name: round(float(w), 3) for name, w in tables[table].items()} for table in tables}

    return {
        name: json.dumps({mode: rounded(fits[mode][name]) for mode in fits}, indent=1) + "\n"
        for name in ("", *recordings)
    }


def main() -> None:
    arguments = options("Fit the search's weights.").parse_args()
    with workspace(arguments.home) as home:
        suites = load_suites(arguments.data, arguments.suites)
        unrelated = [c for suite in suites for c in suite.cases if c["kind"] == "out_of_scope" and not c.get("history")]
        recordings = {suite.name: record(suite, index(suite, home), unrelated) for suite in suites}
        for name, text in fit(recordings).items():
            (home / f"weights-without-{name}.json" if name else weights.FILE).write_text(text)


if __name__ == "__main__":
    main()
