"""Compares search over 100,000 chunks with search over 10,000, and a filtered search with an unfiltered one.

python benchmarks/scale.py DATA [--chunks 100000]

Only the first SciFact abstracts are really embedded. The collections repeat their text, with noise added to
each copy's vectors. So every term's frequency grows with the collection, which is hard on keyword search.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import count, islice
from pathlib import Path

import numpy as np
from ingest import abstracts, alone, peak_megabytes

from ragcore.knowledge.library import Library
from ragcore.knowledge.search import search
from ragcore.models.local.minilm import load_minilm
from ragcore.settings import Settings
from ragcore.text.words import extract_terms

# A copy's cosine with its original is about 0.9.
NOISE = 0.025
K = 50
FILTERS = {
    "one copy": {"copy": 0},
    "half": {"copy": {"$in": list(range(0, 200, 2))}},
    "nearly all": {"copy": {"$ne": 1}},
}


class PerturbingEmbedder:
    """Embeds a text once, and adds fresh noise each time that it is asked for again."""

    def __init__(self):
        self._real = load_minilm()
        self._known = {}
        self._random = np.random.default_rng(0)
        self.name = self._real.name

    def embed(self, texts, *, query=False):
        new = [text for text in texts if text not in self._known]
        noise = NOISE * np.array([[text in self._known] for text in texts])
        self._known.update(zip(new, self._real.embed(new), strict=True))
        vectors = np.array([self._known[text] for text in texts])
        vectors += noise * self._random.normal(size=vectors.shape)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def build(data, home, sizes, files):
    library = Library(Settings(home=home), embedder=PerturbingEmbedder())
    originals = list(abstracts(data, files))
    for size in sizes:
        collection = library.create(str(size))
        for copy in count():
            folder = home.parent / f"{size}-{copy}"
            folder.mkdir()
            for name, text in originals:
                (folder / f"{copy}-{name}").write_bytes(text)
            if any(collection.size >= size for _ in collection.ingest([folder], metadata={"copy": copy})):
                break
        collection.prepare()


def measure(home, size, questions):
    collection = Library(Settings(home=home, embedder="minilm")).collection(str(size))
    vectors = collection.embedder.embed(questions, query=True)
    search(collection, "Loading the models and the index is left out of the timings.")
    seconds = defaultdict(list)

    def timed(name, function, *arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        seconds[name].append(time.perf_counter() - started)
        return result

    def filtered(where, question):
        return search(collection.filtered(where), question)

    for name, where in FILTERS.items():
        timed(f"first filtered search, {name}", filtered, where, "The first search loads the matching vectors.")
    found = []
    for question, vector in zip(questions, vectors, strict=True):
        timed("search", search, collection, question)
        for name, where in FILTERS.items():
            timed(f"filtered search, {name}", filtered, where, question)
        timed("search, no reranker", search, collection, question, rerank=False)
        found.append([chunk for chunk, _ in timed("nearest", collection.nearest, vector, K)])
        timed("matching", collection.matching, extract_terms(question), K)
        timed("frequencies", collection.frequencies, extract_terms(question))
        timed("chunks and vectors", lambda ids: (collection.chunks(ids), collection.vectors(ids)), found[-1])
    figures = {"Chunks": collection.size}
    figures |= {f"{name}, median ms": 1000 * statistics.median(times) for name, times in seconds.items()}
    slowest = max(statistics.median(seconds[f"filtered search, {name}"]) for name in FILTERS)
    figures["Slowest filtered search over unfiltered, %"] = 100 * slowest / statistics.median(seconds["search"])
    figures["Peak MB"] = peak_megabytes()

    ids = np.array([chunk.id for chunk in collection.sample(collection.size)])
    exact = ids[np.argsort(-vectors @ collection.vectors(ids.tolist()).T)[:, :K]]
    shared = [len(set(ours) & set(best)) / K for ours, best in zip(found, exact.tolist(), strict=True)]
    return figures | {f"Recall of the exact top {K}, %": 100 * statistics.mean(shared)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds scifact/")
    parser.add_argument("--chunks", type=int, default=100_000, help="the smaller collection has a tenth")
    parser.add_argument("--files", type=int, default=2000, help="abstracts that are really embedded")
    parser.add_argument("--questions", type=int, default=50)
    arguments = parser.parse_args()
    with (arguments.data / "scifact" / "queries.jsonl").open(encoding="utf-8") as lines:
        questions = [json.loads(line)["text"] for line in islice(lines, arguments.questions)]
    sizes = arguments.chunks // 10, arguments.chunks
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        alone(build, arguments.data, home, sizes, arguments.files)
        small, large = (alone(measure, home, size, questions) for size in sizes)
    print(f"{'':48}{'smaller':>12}{'larger':>12}{'ratio':>8}")
    for name in small:
        print(f"{name:48}{small[name]:12,.1f}{large[name]:12,.1f}{large[name] / small[name]:8.2f}")


if __name__ == "__main__":
    main()
