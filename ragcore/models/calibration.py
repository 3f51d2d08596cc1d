"""The margin estimator: how many tokens to leave free, given the input tokens that a provider billed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ragcore.budget.request import NO_MARGIN, Margin, Size
from ragcore.models.counters import get_default_margin_percent, may_use_chat_template

# Our size of a request, and the input tokens that the provider billed for it.
Observation = tuple[Size, int]

# Chat templates add a default system prompt or a date, and a paragraph on how to call tools.
_CHAT_TEMPLATE_MARGIN = Margin(
    text_ratio=0.08,
    schema_ratio=0.3,
    thinking_ratio=1.0,
    tokens_per_message=1,
    tokens_per_request=20,
    tokens_with_schema=90,
)
# With tools, llama.cpp's template for Granite adds about 190 tokens, which no ratio covers at a small budget.
_TOOL_INSTRUCTION_TOKENS = 200
_INITIAL_MARGINS = {
    # The library, the proxy and replay know only the model's name.
    "": NO_MARGIN,
    # Gemini counts a schema with many $refs at over twice its length.
    "gemini": Margin(text_ratio=0.05, schema_ratio=1.5, thinking_ratio=1.0),
    "openai": _CHAT_TEMPLATE_MARGIN,
    "langchain": _CHAT_TEMPLATE_MARGIN,
}

# A changed margin can move the cached prefix, so estimates are rounded up to multiples of these.
_RATIO_STEP = 0.1
_TOKEN_STEP = 25
# The lowest step, which is also the initial ratio for a model's own tokenizer.
_MIN_RATIO = 0.03
# Added before rounding, since the next request differs from every observed one.
_RATIO_HEADROOM = 0.02

# The number of newest observations used, separately for requests with and without a schema.
_WINDOW_SIZE = 10
# An initial allowance is lowered only after this many observations that measure it.
_MIN_SAMPLE_COUNT = 3
# A request measures the text ratio if it has this many tokens, and this fraction of them is text.
_MIN_SAMPLE_TOKENS = 200
_MIN_TEXT_FRACTION = 0.8
# No tokenizer or chat template explains a bill above `_OUTLIER_RATIO * tokens + _OUTLIER_TOKENS`.
_OUTLIER_RATIO = 3
_OUTLIER_TOKENS = 100


def margin_for(
    provider: str, observations: Sequence[Observation], model: str = "", *, is_exact_tokenizer: bool = False
) -> Margin:
    """Return a margin that covers the recent observations.

    Long, mostly textual requests set the text ratio. Whatever a request was billed beyond that raises the term that
    explains it: thinking, schemas or the constant. `provider` and `model` select only the initial margin, which
    applies until the observations replace it.

    Args:
        provider: The assistant's provider, or "" for another app's requests. `local` needs no margin.
        observations: Each earlier request's size and billed input tokens, oldest first.
        model: The model's name, which determines the initial text ratio.
        is_exact_tokenizer: Whether the sizes were counted with the model's own tokenizer.
    """
    if provider not in _INITIAL_MARGINS:
        return NO_MARGIN
    observations = _remove_outliers(observations)
    without_schema = [(size, billed) for size, billed in observations if not size.schema_tokens][-_WINDOW_SIZE:]
    with_schema = [(size, billed) for size, billed in observations if size.schema_tokens][-_WINDOW_SIZE:]
    recent = without_schema + with_schema

    margin = _estimate_text_ratio(_get_initial_margin(provider, model, is_exact_tokenizer), recent, observations)
    if len(with_schema) >= _MIN_SAMPLE_COUNT:
        margin = replace(margin, schema_ratio=margin.text_ratio, tokens_with_schema=0)
    for size, billed_tokens in recent:
        margin = _cover_observation(margin, size, billed_tokens)
    return margin


def _get_initial_margin(provider: str, model: str, is_exact_tokenizer: bool) -> Margin:
    margin = _INITIAL_MARGINS[provider]
    if not model:
        return margin
    if not provider and may_use_chat_template(model):
        margin = replace(margin, tokens_with_schema=_TOOL_INSTRUCTION_TOKENS)
    ratio = _MIN_RATIO if is_exact_tokenizer else get_default_margin_percent(model) / 100
    return replace(margin, text_ratio=max(margin.text_ratio, ratio), schema_ratio=max(margin.schema_ratio, ratio))


def _remove_outliers(observations: Sequence[Observation]) -> Sequence[Observation]:
    """Remove implausible bills, unless the last two both are: then the server really adds that many tokens."""

    def is_outlier(observation: Observation) -> bool:
        size, billed_tokens = observation
        return billed_tokens > _OUTLIER_RATIO * (size.tokens + size.thinking_tokens) + _OUTLIER_TOKENS

    if len(observations) > 1 and all(map(is_outlier, observations[-2:])):
        return observations
    return [observation for observation in observations if not is_outlier(observation)]


def _estimate_text_ratio(initial: Margin, recent: Sequence[Observation], observations: Sequence[Observation]) -> Margin:
    """Return `initial` with the text ratio that `recent` measures, if that is higher or has enough samples."""
    recent_ratios = _measure_text_ratios(recent)
    if not recent_ratios:
        return initial
    # Hysteresis: older samples up to a step higher still count, so the ratio does not alternate between two steps.
    cutoff_ratio = max(recent_ratios) + _RATIO_STEP
    peak_ratio = max(ratio for ratio in _measure_text_ratios(observations) if ratio <= cutoff_ratio)
    text_ratio = _round_up_ratio(peak_ratio + _RATIO_HEADROOM)
    if peak_ratio <= initial.text_ratio:
        if len(recent_ratios) < _MIN_SAMPLE_COUNT:
            return initial
        text_ratio = min(text_ratio, initial.text_ratio)
    # A measured ratio includes the chat template's tokens.
    return replace(
        initial,
        text_ratio=text_ratio,
        schema_ratio=max(initial.schema_ratio, text_ratio),
        tokens_per_message=0,
        tokens_per_request=0,
    )


def _measure_text_ratios(observations: Sequence[Observation]) -> list[float]:
    """Return the fraction by which each long, mostly textual request was billed above our count."""
    ratios = []
    for size, billed_tokens in observations:
        text_tokens = size.tokens - size.schema_tokens
        is_mostly_text = text_tokens >= _MIN_TEXT_FRACTION * (size.tokens + size.thinking_tokens)
        if is_mostly_text and size.tokens >= _MIN_SAMPLE_TOKENS:
            ratios.append((billed_tokens - size.thinking_tokens - size.tokens) / size.tokens)
    return ratios


def _cover_observation(margin: Margin, size: Size, billed_tokens: int) -> Margin:
    """Return `margin`, with one term raised if a request of `size` was billed more than it allows."""
    missing_tokens = billed_tokens - size.tokens - margin.tokens(size)
    if missing_tokens <= 0:
        return margin
    # `Margin.tokens` rounds up, so the exact shortfall is up to one token larger.
    missing_tokens += 1
    if size.thinking_tokens > size.schema_tokens:
        ratio = margin.thinking_ratio + missing_tokens / size.thinking_tokens
        return replace(margin, thinking_ratio=_round_up_ratio(ratio))
    if size.schema_tokens:
        ratio = margin.schema_ratio + missing_tokens / size.schema_tokens
        return replace(margin, schema_ratio=_round_up_ratio(ratio))
    step_count = math.ceil((margin.tokens_per_request + missing_tokens) / _TOKEN_STEP)
    return replace(margin, tokens_per_request=step_count * _TOKEN_STEP)


def _round_up_ratio(ratio: float) -> float:
    if ratio <= _MIN_RATIO:
        return _MIN_RATIO
    step_count = math.ceil(round(ratio / _RATIO_STEP, 6))
    return round(step_count * _RATIO_STEP, 6)
