"""Assembles a quantised ONNX graph of a BERT, RoBERTa or DeBERTa model from its safetensors, without PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

_MAX_POSITIONS = 512
_CONTRIB_DOMAIN = "com.microsoft"
# Full 8-bit weights overflow the 16-bit sums of x86 processors that lack VNNI.
_MAX_QUANTISED_WEIGHT = 64


def build_graph(weights: Path) -> ModelProto:
    """Return a model from one sequence of token ids to a classifier's logit, or else to a row for each token."""
    tensors = load_file(weights)
    family = next((name for name in _BUILDERS if any(key.startswith(f"{name}.") for key in tensors)), "bert")
    graph = _BUILDERS[family](
        {name.removeprefix(f"{family}."): tensor.astype(np.float32) for name, tensor in tensors.items()}
    )
    is_classifier = "classifier.weight" in graph.weights
    layer_count = sum(name.endswith("intermediate.dense.weight") for name in graph.weights)
    hidden = graph.add_embeddings()
    for layer in range(layer_count):
        hidden = graph.add_layer(
            f"encoder.layer.{layer}", hidden, first_token_only=is_classifier and layer == layer_count - 1
        )
    result = graph.add_classifier(hidden) if is_classifier else graph.add_token_head(hidden)
    shape = [1, 1] if is_classifier else [1, None, None]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, "pieces"])
        for name in ("input_ids", "token_type_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info(result, TensorProto.FLOAT, shape)
    return helper.make_model(
        helper.make_graph(graph.nodes, "bert", inputs, [output], graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)],
        ir_version=8,
    )


class _BertBuilder:
    """Collects the nodes of a BERT model; each method takes and returns the names of tensors."""

    head_count = 12
    epsilon = 1e-12

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._length = self._add_node("Shape", "input_ids", start=1)

    def add_embeddings(self) -> str:
        word_table = self._add_constant(self.weights["embeddings.word_embeddings.weight"].astype(np.float16))
        word_embeddings = self._add_node(
            "Cast", self._add_node("Gather", word_table, "input_ids"), to=TensorProto.FLOAT
        )
        affine = self._add_affine_constants("embeddings.LayerNorm")
        return self._add_node(
            "LayerNormalization", self._add_position_embeddings(word_embeddings), *affine, epsilon=self.epsilon
        )

    def add_layer(self, name: str, hidden: str, *, first_token_only: bool) -> str:
        attended = self._add_attention(f"{name}.attention.self", hidden)
        if first_token_only:
            # Only the first position reaches the classifier, so the others need not be computed.
            hidden, attended = (
                self._add_node("Gather", rows, self._add_constant([0]), axis=1) for rows in (hidden, attended)
            )
        attended = self._add_dense(f"{name}.attention.output.dense", attended)
        hidden = self._add_skip_layer_norm(f"{name}.attention.output", attended, hidden)
        intermediate = self._add_node(
            "Gelu", self._add_dense(f"{name}.intermediate.dense", hidden), domain=_CONTRIB_DOMAIN
        )
        return self._add_skip_layer_norm(
            f"{name}.output", self._add_dense(f"{name}.output.dense", intermediate), hidden
        )

    def add_classifier(self, hidden: str) -> str:
        first = self._add_node(
            "Gemm", self._add_node("Flatten", hidden), *self._add_affine_constants("pooler.dense"), transB=1
        )
        return self._add_node(
            "Gemm", self._add_pooler_activation(first), *self._add_affine_constants("classifier"), transB=1
        )

    def add_token_head(self, hidden: str) -> str:
        return self._add_dense("qa_outputs", hidden) if "qa_outputs.weight" in self.weights else hidden

    def _add_position_embeddings(self, word_embeddings: str) -> str:
        """Add the position and token type embeddings."""
        positions, types = (self.weights[f"embeddings.{name}_embeddings.weight"] for name in ("position", "token_type"))
        # RoBERTa leaves its first two positions unused, and has one type for both texts.
        positions = positions[-_MAX_POSITIONS:]
        types = types[[0, -1]]
        position = self._add_node("Slice", self._add_constant(positions), self._add_constant([0]), self._length)
        token_type = self._add_node("Gather", self._add_constant(types), "token_type_ids")
        return self._add_node("Add", word_embeddings, self._add_node("Add", token_type, position))

    def _add_attention(self, name: str, hidden: str) -> str:
        projected = (self._add_dense(f"{name}.{part}", hidden) for part in ("query", "key", "value"))
        return self._add_node("MultiHeadAttention", *projected, domain=_CONTRIB_DOMAIN, num_heads=self.head_count)

    def _add_pooler_activation(self, first: str) -> str:
        return self._add_node("Tanh", first)

    def _add_dense(self, name: str, source: str) -> str:
        weight = self.weights[f"{name}.weight"].T
        scale = np.abs(weight).max(axis=0) / _MAX_QUANTISED_WEIGHT
        quantised = self._add_constant(np.round(weight / scale).astype(np.int8))
        bias = self._add_constant(self.weights[f"{name}.bias"])
        return self._add_node(
            "DynamicQuantizeMatMul", source, quantised, self._add_constant(scale), "", bias, domain=_CONTRIB_DOMAIN
        )

    def _add_skip_layer_norm(self, name: str, source: str, residual: str) -> str:
        affine = self._add_affine_constants(f"{name}.LayerNorm")
        return self._add_node(
            "SkipLayerNormalization", source, residual, *affine, domain=_CONTRIB_DOMAIN, epsilon=self.epsilon
        )

    def _add_affine_constants(self, name: str) -> list[str]:
        return [self._add_constant(self.weights[f"{name}.{part}"]) for part in ("weight", "bias")]

    def _add_constant(self, value: NDArray[Any] | list[int]) -> str:
        array = np.array(value, dtype=np.int64) if isinstance(value, list) else value
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name


class _RobertaBuilder(_BertBuilder):
    epsilon = 1e-5


class _DebertaBuilder(_BertBuilder):
    """Tokens have no position embedding. Attention is biased by their relative distance instead."""

    head_count = 6
    epsilon = 1e-7

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        super().__init__(weights)
        table = weights["encoder.rel_embeddings.weight"]
        table = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + self.epsilon)
        self._distance_embeddings = table * weights["encoder.LayerNorm.weight"] + weights["encoder.LayerNorm.bias"]
        # Near distances have a row each, and far ones share rows on a logarithmic scale.
        distances = np.subtract.outer(np.arange(_MAX_POSITIONS), np.arange(_MAX_POSITIONS))
        exact_count = len(table) // 4
        log_buckets = exact_count + np.ceil(
            np.log(np.maximum(abs(distances), exact_count) / exact_count)
            / np.log((_MAX_POSITIONS - 1) / exact_count)
            * (exact_count - 1)
        )
        rows = (np.sign(distances) * np.minimum(abs(distances), log_buckets)).astype(np.int64) + len(table) // 2
        slice_end = self._add_node("Concat", self._length, self._length, axis=0)
        used = self._add_node("Slice", self._add_constant(rows), self._add_constant([0, 0]), slice_end)
        # A short text uses few rows, so only those are multiplied.
        first, last = (
            self._add_node("Squeeze", self._add_node(end, used), self._add_constant([0]))
            for end in ("ReduceMin", "ReduceMax")
        )
        self._used_range = first, self._add_node("Add", last, self._add_constant([1]))
        self._rows = self._add_node(
            "Expand", self._add_node("Sub", used, first), self._add_constant([1, self.head_count, 1, 1])
        )
        self._transposed_rows = self._add_transpose(self._rows)

    def _add_position_embeddings(self, word_embeddings: str) -> str:
        return word_embeddings

    def _add_attention(self, name: str, hidden: str) -> str:
        queries, keys, values = (self._add_dense(f"{name}.{part}_proj", hidden) for part in ("query", "key", "value"))
        head_size = self._distance_embeddings.shape[1] // self.head_count
        scale = (3 * head_size) ** -0.5

        def add_distance_scores(content: str, part: str, rows: str) -> str:
            table = (
                self._distance_embeddings @ self.weights[f"{name}.{part}.weight"].T
                + self.weights[f"{name}.{part}.bias"]
            )
            table = (scale * table).reshape(-1, self.head_count, head_size).transpose(1, 2, 0)
            used = self._add_node("Slice", self._add_constant(table), *self._used_range, self._add_constant([2]))
            by_head = self._add_node("Reshape", content, self._add_constant([1, -1, self.head_count, head_size]))
            scores = self._add_node("MatMul", self._add_node("Transpose", by_head, perm=[0, 2, 1, 3]), used)
            return self._add_node("GatherElements", scores, rows, axis=3)

        position_to_content = self._add_transpose(add_distance_scores(keys, "query_proj", self._transposed_rows))
        bias = self._add_node("Add", add_distance_scores(queries, "key_proj", self._rows), position_to_content)
        inputs = queries, keys, values, "", "", bias
        return self._add_node(
            "MultiHeadAttention", *inputs, domain=_CONTRIB_DOMAIN, num_heads=self.head_count, scale=scale
        )

    def _add_pooler_activation(self, first: str) -> str:
        return self._add_node("Gelu", first, domain=_CONTRIB_DOMAIN)

    def _add_transpose(self, square: str) -> str:
        return self._add_node("Transpose", square, perm=[0, 1, 3, 2])


_BUILDERS = {"bert": _BertBuilder, "roberta": _RobertaBuilder, "deberta": _DebertaBuilder}
