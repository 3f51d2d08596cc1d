"""Remembering model outputs on disk, for benchmarks that measure quality and not time."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from ragcore.models.local.minilm import MiniLM
from ragcore.models.local.reader import Reader
from ragcore.models.local.reranker import Reranker


@contextmanager
def workspace(kept: Path | None) -> Iterator[Path]:
    """Yield a home, temporary unless one is given, in which each text is read by a model only once."""
    with tempfile.TemporaryDirectory() as temporary:
        home = kept or Path(temporary)
        home.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(home / "model-outputs.db", timeout=60, check_same_thread=False)) as db:
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
                "CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, output BLOB)"
            )
            embed, score, read = MiniLM.embed, Reranker.score, Reader.read

            def embed_once(model: MiniLM, texts: Sequence[str], *, query: bool = False) -> Any:
                return np.array(_once(db, (model.name, query), texts, lambda new: embed(model, new, query=query)))

            def score_once(model: Reranker, query: str, texts: Sequence[str]) -> Any:
                return np.ravel(_once(db, (model.name, query), texts, lambda new: score(model, query, new)))

            def read_once(model: Reader, query: str, passages: Sequence[Sequence[str]]) -> Any:
                return _once(db, (model.name, query), list(map(tuple, passages)), lambda new: read(model, query, new))

            with (
                patch.object(MiniLM, "embed", embed_once),
                patch.object(Reranker, "score", score_once),
                patch.object(Reader, "read", read_once),
            ):
                yield home


def _once(db: sqlite3.Connection, task: object, texts: Sequence[Any], run: Callable[[list[Any]], Any]) -> Any:
    if not texts:
        return run([])
    keys = {text: hashlib.sha256(ascii((task, text)).encode()).digest()[:16] for text in texts}
    rows = {text: db.execute("SELECT output FROM outputs WHERE key = ?", [keys[text]]).fetchone() for text in keys}
    if new := [text for text in rows if not rows[text]]:
        rows |= {text: (output.tobytes(),) for text, output in zip(new, run(new), strict=True)}
        with db:
            db.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", [(keys[text], *rows[text]) for text in new])
    return [np.frombuffer(rows[text][0], np.float32) for text in texts]
