"""Convert Granite 4.0's small dense model for llama.cpp, which Ollama cannot do."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from safetensors import deserialize

from ragcore.models.downloads import fetch_file

# llama.cpp's name for each part of a layer.
NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "shared_mlp.output_linear": "ffn_down",
}


def convert(repository: str, target: Path) -> None:
    """Download the weights and write them as an 8-bit GGUF file."""
    config = json.loads(fetch_file(repository, "config.json").read_bytes())
    partial = target.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, "granite")
    describe(writer, config)
    add_tokenizer(writer, repository, config)
    for name, weights in tensors(repository, config):
        if weights.ndim == 1:
            writer.add_tensor(f"{name}.weight", weights)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


def describe(writer: gguf.GGUFWriter, config: dict) -> None:
    """Write the network's shape, and Granite's four multipliers."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, repository: str, config: dict) -> None:
    """Write the vocabulary and the chat template."""
    tokenizer = json.loads(fetch_file(repository, "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    added = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(fetch_file(repository, "chat_template.jinja").read_text("utf-8"))


def tensors(repository: str, config: dict) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor under llama.cpp's name and in its layout."""
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for name, tensor in deserialize(fetch_file(repository, "model.safetensors").read_bytes()):
        # A bfloat16 is the upper half of a float32.
        weights = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        name = name.removeprefix("model.").removesuffix(".weight")
        if not name.startswith("layers."):
            yield {"embed_tokens": "token_embd", "norm": "output_norm"}[name], weights
            continue
        _, layer, part = name.split(".", 2)
        if part == "shared_mlp.input_linear":
            yield from zip((f"blk.{layer}.ffn_gate", f"blk.{layer}.ffn_up"), np.split(weights, 2), strict=True)
        elif count := heads.get(NAMES[part]):
            # llama.cpp rotates neighbouring pairs of a head's dimensions, where Transformers pairs its two halves.
            paired = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2)
            yield f"blk.{layer}.{NAMES[part]}", paired.reshape(weights.shape)
        else:
            yield f"blk.{layer}.{NAMES[part]}", weights
