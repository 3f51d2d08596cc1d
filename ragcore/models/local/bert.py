"""Runs small BERT models on ONNX Runtime, one text at a time."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from ragcore.errors import DownloadError
from ragcore.models.counters import load_tokenizer
from ragcore.models.downloads import create_corrupt_file_error

# A model has 512 positions, three of which are special tokens.
MAX_PAIR_TOKENS = 509
MAX_QUERY_TOKENS = 128
# No model here reads more than 512 tokens, so tokenising a longer text would be wasted.
_MAX_CHARS = 20_000
_MAX_THREADS = 8
# Increment the suffix whenever bert_graph.py would assemble a different graph.
_GRAPH_DIRECTORY = platformdirs.user_cache_path("ragcore") / "graphs-2"

Vectors = NDArray[np.float32]


def map_in_parallel[Text, Result](function: Callable[[Text], Result], texts: Sequence[Text]) -> list[Result]:
    """Apply a model to each text, one per thread, which scales better than intra-op parallelism."""
    thread_count = min(len(texts), os.cpu_count() or 1, _MAX_THREADS)
    if thread_count < 2:
        return [function(text) for text in texts]
    with ThreadPoolExecutor(thread_count, thread_name_prefix="ragcore-model") as pool:
        return list(pool.map(function, texts))


class Bert:
    """A tokenizer and its model, safe to share between threads.

    Texts are never batched: dynamic quantisation picks one scale for a whole batch, so a text's
    result would depend on its neighbours and on padding.
    """

    def __init__(self, tokenizer: Path, weights: Path) -> None:
        # The runtime reads this as it starts; its official builds otherwise send telemetry.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # Windows builds have a second channel
        model = weights if weights.suffix == ".onnx" else _ensure_graph(weights)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # With no intra-op thread pool, the runtime has no idle threads that spin-wait.
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # the library raises plain `Exception`
            raise create_corrupt_file_error(error, model) from error
        self._encode = load_tokenizer(tokenizer)
        self._start_id, self.separator_id = self._encode("", add_special_tokens=True)

    def tokenize(self, text: str) -> list[int]:
        """Return the text's token ids, without special tokens."""
        return self._encode(text[:_MAX_CHARS])

    def run_inference(self, first_ids: Sequence[int], second_ids: Sequence[int] | None = None) -> NDArray[np.float32]:
        """Return the model's output for one sequence of token ids, or for a pair."""
        head = [self._start_id, *first_ids, self.separator_id]
        tail = [] if second_ids is None else [*second_ids, self.separator_id]
        ids = np.array([head + tail], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "token_type_ids": np.array([[0] * len(head) + [1] * len(tail)], dtype=np.int64),
            "attention_mask": np.ones_like(ids),
        }
        return np.asarray(self._session.run(None, inputs)[0][0], dtype=np.float32)


def _ensure_graph(weights: Path) -> Path:
    """Return the path of the weights' ONNX graph, which is built on first use and named after their revision."""
    path = _GRAPH_DIRECTORY / f"{weights.parent.name}.onnx"
    if path.is_file():
        return path
    from safetensors import SafetensorError

    from ragcore.models.local.bert_graph import build_graph

    try:
        _GRAPH_DIRECTORY.mkdir(parents=True, exist_ok=True)
        # Renaming is atomic, so another process sees the whole graph or none.
        with tempfile.TemporaryDirectory(dir=_GRAPH_DIRECTORY) as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            temporary_path.write_bytes(build_graph(weights).SerializeToString())
            temporary_path.replace(path)
    except SafetensorError as error:
        raise create_corrupt_file_error(error, weights) from error
    except OSError as error:
        raise DownloadError(
            f"Could not write the ONNX graph of {weights} ({error}). Make {_GRAPH_DIRECTORY} writable."
        ) from error
    return path
