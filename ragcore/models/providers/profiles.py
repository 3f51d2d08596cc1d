"""The declared capabilities of known servers and model families."""

import re
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

Api = Literal["chat_completions", "responses", "gemini"]


@dataclass(frozen=True, kw_only=True)
class ModelProfile:
    """How requests must be encoded for one model on one server. The defaults describe a typical compatible server."""

    api: Api = "chat_completions"
    supports_tools: bool = True
    # If False, the schema is appended to the instructions as text.
    supports_response_schema: bool = True
    # If False, the instructions are prepended to the first message.
    supports_system_messages: bool = True

    # Gemini only: whether `thinking_level` may be sent.
    supports_thinking_level: bool = False

    # Chat Completions only, from here on. Whether `stream_options.include_usage` may be sent.
    supports_stream_usage: bool = True
    # Ollama and DeepSeek silently ignore `max_completion_tokens`, and OpenAI's reasoning models reject `max_tokens`.
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    # If False, a request with tools sets `reasoning_effort` to "none".
    supports_tools_with_reasoning: bool = True
    # Whether every assistant message needs a `reasoning_content` field.
    requires_reasoning_content: bool = False
    # Whether every message with tool calls needs a Gemini thought signature.
    requires_thought_signature: bool = False


_OPENAI_PROFILE = ModelProfile(api="responses", max_tokens_field="max_completion_tokens")
# By domain, including its subdomains.
_SERVER_PROFILES = {
    "openai.com": _OPENAI_PROFILE,
    "azure.com": ModelProfile(max_tokens_field="max_completion_tokens"),
    "deepseek.com": ModelProfile(supports_response_schema=False, requires_reasoning_content=True),
    "googleapis.com": ModelProfile(requires_thought_signature=True),
}

# From GPT-5.4, Chat Completions rejects tools while the model reasons. Pro and Codex models have only Responses.
_RESPONSES_MODEL = re.compile(r"(?:^|[/:.])gpt-(?:5\.[4-9]|[6-9]|5[\d.]*-(?:pro|codex))")
# `thinking_level` was added in Gemini 3. The `-latest` aliases name later models.
_THINKING_LEVEL_MODEL = re.compile(r"gemini-(?![12]\.)")
# Google serves these with plain user and model messages only.
_PLAIN_TEXT_MODEL = re.compile(r"gemma-[23]")


def get_openai_profile(url: str, model: str) -> ModelProfile:
    """Return the profile of `model` on the OpenAI-compatible server at `url`."""
    if _RESPONSES_MODEL.search(model.lower()):
        return _OPENAI_PROFILE
    hostname = urlsplit(url).hostname
    for domain, profile in _SERVER_PROFILES.items():
        if f".{hostname}".endswith(f".{domain}"):
            return profile
    return ModelProfile()


def get_gemini_profile(model: str) -> ModelProfile:
    """Return the profile of `model` on the Gemini API or Vertex AI."""
    profile = ModelProfile(api="gemini", supports_thinking_level=bool(_THINKING_LEVEL_MODEL.search(model)))
    if _PLAIN_TEXT_MODEL.search(model):
        return replace(profile, supports_tools=False, supports_response_schema=False, supports_system_messages=False)
    return profile
