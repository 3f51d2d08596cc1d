"""The one fallback for a server that rejects a request: find the profile that it accepts, with small probe requests.

Only the server's verdict on each probe is used, never the wording of its error.
"""

from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ragcore.budget.request import Request
from ragcore.errors import ModelError, QuotaError
from ragcore.messages import Message
from ragcore.models.chat import Wait
from ragcore.models.providers.profiles import Api, ModelProfile

_PROBE_TEXT = "Reply with OK."
# The least that the Responses API accepts.
_PROBE_OUTPUT_TOKENS = 16


class Feature(Enum):
    """A part of a request that a server may reject, in the order of probing."""

    # What every request has: the route, the output limit and the streaming options.
    ENVELOPE = auto()
    TOOLS = auto()
    SYSTEM_MESSAGE = auto()
    RESPONSE_SCHEMA = auto()
    ASSISTANT_MESSAGE = auto()
    TOOL_CALL = auto()


@dataclass(frozen=True)
class Workaround:
    """A change to a profile, and the words for its notice: "refused <subject>, so <consequence>"."""

    changes: dict[str, Any]
    subject: str
    consequence: str
    # The APIs in which the changed fields have an effect.
    apis: tuple[Api, ...] = ("chat_completions",)


_ALL_APIS: tuple[Api, ...] = ("chat_completions", "responses", "gemini")
_NO_STREAM_USAGE = {"supports_stream_usage": False}
_MAX_COMPLETION_TOKENS = {"max_tokens_field": "max_completion_tokens"}
_USE_RESPONSES = Workaround({"api": "responses"}, "Chat Completions", "Responses is used")
_EMPTY_REASONING = Workaround(
    {"requires_reasoning_content": True}, "replies without their thinking", "they are sent with empty thinking"
)
# For each feature, the alternatives to try. The one that loses least comes first.
_WORKAROUNDS = {
    Feature.ENVELOPE: (
        Workaround(_MAX_COMPLETION_TOKENS, "max_tokens", "max_completion_tokens is sent"),
        Workaround(_NO_STREAM_USAGE, "requests for token counts", "the margin may not learn from it"),
        Workaround(
            _MAX_COMPLETION_TOKENS | _NO_STREAM_USAGE,
            "max_tokens and requests for token counts",
            "max_completion_tokens is sent, and the margin may not learn from it",
        ),
        _USE_RESPONSES,
        Workaround({"api": "chat_completions"}, "Responses", "Chat Completions is used", ("responses",)),
        Workaround({"supports_thinking_level": False}, "a thinking level", "its default level applies", ("gemini",)),
    ),
    Feature.TOOLS: (
        Workaround(
            {"supports_tools_with_reasoning": False}, "tools while reasoning", "its reasoning is off when it has tools"
        ),
        _USE_RESPONSES,
        Workaround({"supports_tools": False}, "tools", "it answers without them", _ALL_APIS),
    ),
    Feature.SYSTEM_MESSAGE: (
        Workaround(
            {"supports_system_messages": False}, "system messages", "the rules go before the first question", _ALL_APIS
        ),
    ),
    Feature.RESPONSE_SCHEMA: (
        Workaround(
            {"supports_response_schema": False},
            "response schemas",
            "the form of the reply is described in the prompt",
            _ALL_APIS,
        ),
    ),
    Feature.ASSISTANT_MESSAGE: (_EMPTY_REASONING,),
    Feature.TOOL_CALL: (
        _EMPTY_REASONING,
        Workaround(
            {"requires_thought_signature": True}, "unsigned tool calls", "they are sent with a placeholder signature"
        ),
    ),
}

# Sends a probe, yielding any delay. It returns the server's error message, or None if the probe was accepted.
SendProbe = Callable[[Request, ModelProfile], Generator[Wait, None, str | None]]


@dataclass(frozen=True)
class ProbeResult:
    """A profile that the server accepted, with a notice for each workaround in it."""

    profile: ModelProfile
    notices: tuple[str, ...] = ()


def list_features(request: Request) -> list[Feature]:
    """Return the features that `request` uses, in the order of probing."""
    roles = {message.role for message in request.messages}
    is_used = {
        Feature.ENVELOPE: True,
        Feature.TOOLS: bool(request.tools),
        Feature.SYSTEM_MESSAGE: "system" in roles,
        Feature.RESPONSE_SCHEMA: bool(request.response_schema),
        Feature.ASSISTANT_MESSAGE: "assistant" in roles,
        Feature.TOOL_CALL: any(message.tool_calls for message in request.messages),
    }
    return [feature for feature in Feature if is_used[feature]]


def probe_profile(
    model: str, request: Request, profile: ModelProfile, send_probe: SendProbe
) -> Generator[Wait, None, ProbeResult | None]:
    """Find a profile with which the server accepts every feature of `request`.

    Each probe adds one feature to the previous one. If it is rejected, that feature's workarounds are tried in turn,
    and the first that is accepted stays in the profile.

    Args:
        model: The model's name, for the notices.
        request: The request that was rejected.
        profile: The profile with which it was sent.
        send_probe: Sends one probe.

    Returns:
        The profile, which is unchanged if no probe was rejected; or None if some feature has no workaround.
    """
    features = list_features(request)
    if not any(any(_iter_workarounds(feature, profile)) for feature in features):
        return None
    notices = []
    for feature_count, feature in enumerate(features, 1):
        probe = _build_probe(request, features[:feature_count])
        error_message = yield from send_probe(probe, profile)
        if error_message is None:
            continue
        for workaround in _iter_workarounds(feature, profile):
            candidate = replace(profile, **workaround.changes)
            if (yield from _try_workaround(probe, candidate, send_probe)):
                profile = candidate
                notices.append(f"{model} refused {workaround.subject} ({error_message}), so {workaround.consequence}.")
                break
        else:
            return None
    return ProbeResult(profile, tuple(notices))


def _try_workaround(probe: Request, profile: ModelProfile, send_probe: SendProbe) -> Generator[Wait, None, bool]:
    """Return whether the server accepts `probe`. A route or field that it lacks can fail in any way."""
    try:
        return (yield from send_probe(probe, profile)) is None
    except QuotaError:
        raise
    except ModelError:
        return False


def _iter_workarounds(feature: Feature, profile: ModelProfile) -> Iterator[Workaround]:
    """Yield the workarounds for `feature` that `profile` does not have yet."""
    for workaround in _WORKAROUNDS[feature]:
        is_new = all(getattr(profile, name) != value for name, value in workaround.changes.items())
        if is_new and profile.api in workaround.apis:
            yield workaround


def _build_probe(request: Request, features: Collection[Feature]) -> Request:
    """Return a minimal request with `features`. It has the schemas of `request`, but none of its text."""
    question = Message.of("user", _PROBE_TEXT)
    messages = [question]
    if Feature.SYSTEM_MESSAGE in features:
        messages.insert(0, Message.of("system", _PROBE_TEXT))
    if Feature.ASSISTANT_MESSAGE in features:
        messages += [Message.of("assistant", "OK."), question]
    if Feature.TOOL_CALL in features:
        call = next(call for message in request.messages for call in message.tool_calls)
        call = replace(call, arguments="{}", original=None)
        messages += [Message("assistant", (call,)), Message.result(call, "OK")]
    return Request(
        messages=tuple(messages),
        tools=request.tools if Feature.TOOLS in features else (),
        response_schema=request.response_schema if Feature.RESPONSE_SCHEMA in features else None,
        max_output_tokens=_PROBE_OUTPUT_TOKENS,
    )
