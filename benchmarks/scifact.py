"""nDCG@10 on SciFact, with and without the reranker.

Usage: python benchmarks/scifact.py DATA [--home FOLDER]

Embedding the abstracts takes minutes. With --home they are embedded once and kept.
"""

import argparse
import csv
import math
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from memo import workspace
from suites import figure, read_rows

from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import Library
from ragcore.knowledge.search import search
from ragcore.settings import Settings


def index(corpus: Path, home: Path) -> Collection:
    """Ingest each abstract as a Markdown file named after its id."""
    collection = Library(Settings(home=home)).create("scifact")
    with tempfile.TemporaryDirectory() as folder:
        for row in read_rows(corpus):
            Path(folder, f"{row['_id']}.md").write_text(f"# {row['title']}\n\n{row['text']}\n", "utf-8")
        for result in collection.ingest([folder]):
            if result.reason:
                raise SystemExit(f"{result.source} was refused: {result.reason}")
    return collection


def ndcg_at_10(ranked: Sequence[str], relevant: set[str]) -> float:
    """Return the discounted gain of the first ten documents, as a share of the best possible."""
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    found = sum(gain for gain, document in zip(gains, ranked, strict=False) if document in relevant)
    return found / sum(gains[: len(relevant)])


def main() -> None:
    parser = argparse.ArgumentParser(description="nDCG@10 on SciFact.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--home", type=Path, help="keep the index in this folder")
    arguments = parser.parse_args()
    folder = arguments.data / "scifact"
    relevant = defaultdict(set)
    for query, document, grade in list(csv.reader((folder / "qrels.tsv").open(), delimiter="\t"))[1:]:
        if int(grade):
            relevant[query].add(document)
    queries = [row for row in read_rows(folder / "queries.jsonl") if row["_id"] in relevant]
    with workspace(arguments.home) as home:
        collection = index(folder / "corpus.jsonl", home)
        print(f"{len(queries)} queries over {collection.size:,} chunks", flush=True)
        for rerank in (False, True):
            scores = []
            for query in queries:
                passages = search(collection, query["text"], rerank=rerank).passages
                ranked = list(dict.fromkeys(Path(passage.source).stem for passage in passages))
                scores.append(ndcg_at_10(ranked, relevant[query["_id"]]))
            print(f"nDCG@10 {'with' if rerank else 'without'} the reranker: {figure(scores)}", flush=True)


if __name__ == "__main__":
    main()
