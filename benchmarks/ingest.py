"""Compares ingest with the bare embedder on the same chunks, and its memory on two sizes of folder.

python benchmarks/ingest.py DATA [--files 4000]
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from ragcore.knowledge.library import Library
from ragcore.settings import Settings


def abstracts(data, count=None):
    """Yield SciFact abstracts as the names and bytes of Markdown files."""
    with (data / "scifact" / "corpus.jsonl").open(encoding="utf-8") as lines:
        for row in map(json.loads, islice(lines, count)):
            yield f"{row['_id']}.md", f"# {row['title']}\n\n{row['text']}\n".encode()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def alone(function, *arguments):
    """Run in a fresh process, so that its caches and peak memory are its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(data, files):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "documents")
        folder.mkdir()
        for name, text in abstracts(data, files):
            (folder / name).write_bytes(text)
        collection = Library(Settings(home=Path(scratch, "home"))).create("benchmark")
        collection.embedder.embed(["Loading the model is left out of both rates."])

        started = time.perf_counter()
        for _ in collection.ingest([folder]):
            stored_megabytes = peak_megabytes()
        ingest_seconds, indexed_megabytes = time.perf_counter() - started, peak_megabytes()

        texts = [chunk.search_text for chunk in collection.sample(collection.size)]
        started = time.perf_counter()
        collection.embedder.embed(texts)
        bare_seconds = time.perf_counter() - started

        started = time.perf_counter()
        assert all(result.status == "unchanged" for result in collection.ingest([folder]))
        return {
            "Files": f"{len(collection.documents()):,}",
            "Chunks": f"{len(texts):,}",
            "Ingest, chunks/s": f"{len(texts) / ingest_seconds:.1f}",
            "Bare embedder, chunks/s": f"{len(texts) / bare_seconds:.1f}",
            "Ratio": f"{bare_seconds / ingest_seconds:.2f}",
            "Peak MB, stored": f"{stored_megabytes:.0f}",
            "Peak MB, with Chroma": f"{indexed_megabytes:.0f}",
            "Again, unchanged, s": f"{time.perf_counter() - started:.2f}",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds scifact/")
    parser.add_argument("--files", type=int, default=4000, help="the smaller folder has a quarter as many")
    arguments = parser.parse_args()
    small, large = (alone(measure, arguments.data, arguments.files // part) for part in (4, 1))
    for name in small:
        print(f"{name:26}{small[name]:>10}{large[name]:>10}")


if __name__ == "__main__":
    main()
