"""Token counters by name, and the closest one for a model."""

import logging
import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ragcore.budget.tokens import DEFAULT_TOKENIZER, TokenCounter
from ragcore.errors import DownloadError
from ragcore.models.downloads import GPT2, create_corrupt_file_error, fetch_file

_OPENAI_MODEL = re.compile(r"(?:^|[/:.])(?:chatgpt|gpt-(?!2)|o\d\b|codex|computer-use)")
_CL100K_MODEL = re.compile(r"gpt-(?:3|4(?:-|$))")
# How many more tokens than the default vocabulary a model may count, in percent, by the first pattern that matches.
# Gemini gives each digit a token, and Claude has had a smaller vocabulary since Opus 4.7.
_MARGIN_PERCENTS = (("gemini|gemma", 25), (r"claude-(?:3|\w+-4(?:[-.][0-6]\b|-\d{8}|$))", 25), ("claude", 60), ("", 15))


def select_counter(model: str, tokenizer: str | None = None, *, use_hub: bool = False) -> TokenCounter:
    """Return the counter for a model's requests: `tokenizer`, or else the model's own if it can be loaded.

    Only with `use_hub` is a name such as `owner/name` looked up on Hugging Face.
    """
    if tokenizer is None or tokenizer == "auto":
        model_tokenizer = _get_model_tokenizer(model, use_hub)
        tokenizer = model_tokenizer if model_tokenizer and _is_available(model_tokenizer) else DEFAULT_TOKENIZER
    return load_counter(tokenizer)


def is_exact_tokenizer(model: str, tokenizer: str) -> bool:
    """Return whether `tokenizer` is the one that `model` uses."""
    return tokenizer == _get_model_tokenizer(model, True)


def get_default_margin_percent(model: str) -> int:
    """Return the percentage by which a model's count may exceed that of the default vocabulary."""
    return next(margin for pattern, margin in _MARGIN_PERCENTS if re.search(pattern, model.lower()))


def may_use_chat_template(model: str) -> bool:
    """Return whether `model` may be served with a chat template, unlike OpenAI's models, Gemini and Claude."""
    return not (_OPENAI_MODEL.search(model.lower()) or re.search("gemini|claude", model.lower()))


def load_counter(name: str = DEFAULT_TOKENIZER) -> TokenCounter:
    """Load `gpt2`, a tiktoken encoding, or the tokenizer of a Hugging Face model (`owner/name`).

    Raises:
        DownloadError: The tokenizer is unknown, corrupt, or neither cached nor downloadable.
    """
    return _load_cached_counter(DEFAULT_TOKENIZER if name == "auto" else name)


@cache
def _load_cached_counter(name: str) -> TokenCounter:
    repo = GPT2 if name == "gpt2" else name
    encode = load_tokenizer(fetch_file(repo, "tokenizer.json")) if "/" in repo else _load_tiktoken(name)
    return TokenCounter(name, lambda text: len(encode(text)))


def load_tokenizer(path: Path) -> Callable[..., list[int]]:
    """Return a function from a text to its token ids. With `add_special_tokens`, it adds the start and end tokens."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises plain `Exception`
        raise create_corrupt_file_error(error, path) from error
    options: dict[str, object] = {}
    # LiteLLM and others still need tokenizers 0, where these options are set on the tokenizer itself.
    encoder: Any = tokenizer
    if hasattr(tokenizer, "compile"):
        encoder = tokenizer.compile()
        options |= {"encode_special_tokens": True, "padding": None, "truncation": None}
    else:
        encoder.encode_special_tokens = True
        encoder.no_padding()
        encoder.no_truncation()

    def encode(text: str, *, add_special_tokens: bool = False) -> list[int]:
        # A lone surrogate, as in a badly decoded file, makes the tokenizer raise.
        ids: list[int] = encoder.encode(
            text.encode(errors="replace").decode(), add_special_tokens=add_special_tokens, **options
        ).ids
        return ids

    return encode


def _get_model_tokenizer(model: str, use_hub: bool) -> str | None:
    if _OPENAI_MODEL.search(model.lower()):
        return "cl100k_base" if _CL100K_MODEL.search(model.lower()) else "o200k_base"
    is_hub_model = use_hub and re.fullmatch(r"[\w.-]+/[\w.-]+", model) and not re.search("gemini|claude", model.lower())
    return model if is_hub_model else None


@lru_cache(maxsize=64)
def _is_available(tokenizer: str) -> bool:
    try:
        load_counter(tokenizer)
    except DownloadError as error:
        logging.getLogger("ragcore").warning(
            "Could not download tokenizer %r (%s). Counting with %s and a wider margin.",
            tokenizer,
            type(error.__cause__ or error).__name__,
            DEFAULT_TOKENIZER,
        )
        return False
    return True


def _load_tiktoken(name: str) -> Callable[[str], list[int]]:
    import tiktoken

    try:
        return tiktoken.get_encoding(name).encode_ordinary
    except Exception as error:  # an unknown name, or any failure of tiktoken's own download
        raise DownloadError(
            f"The tokenizer {name!r} is unknown or could not be downloaded. Set RAGCORE_TOKENIZER to gpt2, "
            "o200k_base, cl100k_base or a Hugging Face model; offline, fill TIKTOKEN_CACHE_DIR first."
        ) from error
