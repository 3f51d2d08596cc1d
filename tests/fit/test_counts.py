"""Counts that are close to the model's own."""

import base64
import io
import wave

import pytest
from langchain_core.messages import AIMessage
from PIL import Image

from ragcore import fit_messages
from ragcore.budget.request import Size
from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.models import counters
from ragcore.models.calibration import margin_for
from tests.fit.support import count_messages, create_chat, create_message

CHAT = create_chat(80)[:-1]


def count_tokens(part, model=None):
    return fit_messages([create_message("user", [part])], 10**6, model=model, tokenizer="gpt2").receipt.total - 7


def create_image(width, height, detail="auto"):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": detail}}


@pytest.mark.parametrize(
    ("shape", "model", "expected"),
    [
        ((1024, 1024), None, 765),
        ((2048, 4096), None, 1105),
        ((300, 300), None, 255),
        ((4096, 4096, "low"), None, 85),
        ((1024, 1024), "gpt-6-astra", 1229),
        ((6000, 6000, "high"), "gpt-6-astra", 3000),
        ((6000, 6000, "original"), "gpt-6-astra", 12000),
        ((1000, 1000), "claude-sonnet-5", 1296),
        ((3840, 2160), "claude-haiku-4-5", 1568),
        ((300, 300), "gemini-flash-latest", 1120),
    ],
)
def test_a_picture_counts_by_its_size_and_detail(shape, model, expected):
    assert count_tokens(create_image(*shape), model) == expected


def test_sound_counts_by_its_length_and_unknown_media_never_as_text():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(range(256)) * 1250)
    data = base64.b64encode(file.getvalue()).decode()
    part = {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    assert (count_tokens(part), count_tokens(part, "gemini-flash-latest")) == (100, 320)
    for unknown in (
        {"type": "scan", "scan": {"url": f"data:model/gltf;base64,{data}"}},
        {"type": "x", "a": [{"b": data}]},
    ):
        assert 1000 <= count_tokens(unknown) < 7000


@pytest.mark.parametrize(
    ("model", "percent"), [(None, 0), ("gemini-flash-latest", 25), ("claude-sonnet-5", 60), ("m", 15)]
)
def test_a_named_model_gets_a_margin_which_the_receipt_states(model, percent):
    receipt = fit_messages(CHAT, 1000, model=model).receipt
    assert receipt.tokenizer == DEFAULT_TOKENIZER and receipt.total + receipt.margin <= 1000
    assert receipt.margin == pytest.approx(receipt.total * percent / 100, abs=1)


def test_a_model_s_own_tokenizer_is_used_where_it_is_available(monkeypatch):
    assert fit_messages(CHAT, 1000, model="openai-community/gpt2").receipt.tokenizer == "openai-community/gpt2"
    for available, expected in ((True, ("o200k_base", 0.03)), (False, (DEFAULT_TOKENIZER, 0.15))):
        monkeypatch.setattr(counters, "_is_available", lambda name, available=available: available)
        monkeypatch.setattr(counters, "load_counter", str)
        for model in ("gpt-6-astra", "openai/o4-mini"):
            tokenizer = counters.select_counter(model)
            margin = margin_for("", [], model, is_exact_tokenizer=counters.is_exact_tokenizer(model, tokenizer))
            assert (tokenizer, margin.text_ratio) == expected


@pytest.mark.parametrize("langchain", [False, True])
def test_the_usage_on_a_reply_widens_the_margin(langchain):
    billed = count_messages(CHAT[:21]) * 3 // 2
    usage = {"input_tokens": billed, "output_tokens": 1, "total_tokens": billed + 1}
    reply = AIMessage("So.", usage_metadata=usage) if langchain else CHAT[21] | {"usage": {"prompt_tokens": billed}}
    receipt = fit_messages([*CHAT[:21], reply, *CHAT[22:]], 1000).receipt
    assert 0.5 <= receipt.margin / receipt.total <= 0.61


def estimate_text_ratio(*counts):
    observations = [(Size(tokens=count_tokens), billed_tokens) for count_tokens, billed_tokens in counts]
    return margin_for("", observations, "gemini-flash-latest").text_ratio


def test_the_text_ratio_moves_in_steps_and_ignores_short_requests_and_outliers():
    assert {estimate_text_ratio((5000, billed_tokens)) for billed_tokens in range(6500, 6900, 10)} == {0.4}
    assert estimate_text_ratio((20, 120), (5000, 5500), (4000, 90_000)) == 0.25
