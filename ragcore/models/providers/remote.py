"""What every remote chat model shares: its profile, retries, and probing after a rejected request."""

import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from ragcore.budget.request import Request
from ragcore.errors import ModelError, QuotaError
from ragcore.formats.base import Response
from ragcore.messages import Message
from ragcore.models.chat import ModelCapabilities, StreamEvent, Wait
from ragcore.models.providers.conversion import validate_response
from ragcore.models.providers.endpoint import Endpoint
from ragcore.models.providers.failures import RequestRejectedError
from ragcore.models.providers.probing import Feature, list_features, probe_profile
from ragcore.models.providers.profiles import ModelProfile
from ragcore.models.providers.retries import stream_with_retries


@dataclass
class _ModelState:
    """What this process has found out about one model on one server."""

    # None while the declared profile has needed no workaround.
    probed_profile: ModelProfile | None = None
    notices: tuple[str, ...] = ()
    # The combinations of features that the server has accepted. A later rejection of one has some other cause.
    accepted_features: list[set[Feature]] = field(default_factory=list)

    def has_accepted(self, features: set[Feature]) -> bool:
        return any(features <= accepted for accepted in self.accepted_features)

    def record_accepted(self, features: set[Feature]) -> None:
        if not self.has_accepted(features):
            self.accepted_features.append(features)


# By the server's URL and the model's name.
_model_states: dict[tuple[str, str], _ModelState] = {}


def list_probe_notices(endpoint: Endpoint) -> list[str]:
    """Return a notice for each workaround in use for the endpoint's model, or for any on its server if it has none."""
    return [
        notice
        for (url, model), state in list(_model_states.items())
        if url == endpoint.url and endpoint.model in ("", model)
        for notice in state.notices
    ]


def clear_probe_results(endpoint: Endpoint) -> None:
    """Return the endpoint's model to its declared profile."""
    _model_states.pop((endpoint.url, endpoint.model), None)


class RemoteChatModel(ABC):
    """A model on a server. A subclass encodes and sends one request."""

    def __init__(self, endpoint: Endpoint, declared_profile: ModelProfile) -> None:
        self.endpoint = endpoint
        self.name = endpoint.model
        self._declared_profile = declared_profile
        profile = self._get_state().probed_profile or declared_profile
        self.capabilities = ModelCapabilities(supports_tools=profile.supports_tools)

    def stream(self, request: Request) -> Iterator[StreamEvent]:
        """Yield text as it arrives and each delay before it starts, then one `Response`.

        If the server rejects a combination of features that it has never accepted, it is probed, and the request is
        sent once more with the workarounds that were found.

        Raises:
            ModelError: The call failed. If probing found no workaround, this is the request's own error.
        """
        state = self._get_state()
        features = set(list_features(request))
        profile = state.probed_profile or self._declared_profile
        try:
            for event in self._stream_response(request, profile):
                if not isinstance(event, Wait):
                    state.record_accepted(features)
                yield event
            return
        except RequestRejectedError as error:
            if state.has_accepted(features):
                raise
            rejection = error

        try:
            result = yield from probe_profile(self.name, request, profile, self._send_probe)
        except QuotaError:
            raise
        except ModelError:  # a probe failed for another reason, so it shows nothing about the request
            result = None
        if result is None:
            raise rejection
        if result.profile == profile:
            state.record_accepted(features)
            raise rejection
        for event in self._stream_response(request, result.profile):
            if isinstance(event, Response):
                # The workarounds are kept only once they have fixed the request itself.
                state.probed_profile = result.profile
                state.notices = tuple(dict.fromkeys((*state.notices, *result.notices)))
                state.accepted_features = [features]
                event = replace(event, notices=(*result.notices, *event.notices))
            yield event

    @abstractmethod
    def _send(self, request: Request, profile: ModelProfile) -> Iterator[str | Response]:
        """Send `request` once, and yield its text and then its response."""

    def _get_state(self) -> _ModelState:
        return _model_states.setdefault((self.endpoint.url, self.endpoint.model), _ModelState())

    def _stream_response(self, request: Request, profile: ModelProfile) -> Iterator[StreamEvent]:
        request = _apply_profile(request, profile)

        def send_and_validate() -> Iterator[str | Response]:
            for event in self._send(request, profile):
                if isinstance(event, Response):
                    validate_response(event, self.endpoint, request.max_output_tokens)
                yield event

        return stream_with_retries(self.endpoint, send_and_validate)

    def _send_probe(self, probe: Request, profile: ModelProfile) -> Generator[Wait, None, str | None]:
        """Return the server's error message, or None as soon as it starts to respond."""
        send = partial(self._send, _apply_profile(probe, profile), profile)
        try:
            with closing(stream_with_retries(self.endpoint, send, retry_rejections=False)) as events:
                for event in events:
                    # Some servers respond to an unknown route with status 200 and no events.
                    if isinstance(event, Response) and event.finish_reason in ("", "failed"):
                        return "no complete response"
                    if not isinstance(event, Wait):
                        break
                    yield event
        except RequestRejectedError as error:
            return error.server_message
        return None


def _apply_profile(request: Request, profile: ModelProfile) -> Request:
    """Return `request` with the same instructions and schema, which were counted, in forms that `profile` supports."""
    instructions = [message.content for message in request.messages if message.role == "system"]
    messages = [message for message in request.messages if message.role != "system"]
    use_system_message = bool(instructions) and profile.supports_system_messages
    if not profile.supports_tools:
        request = replace(request, tools=())
    if request.response_schema and not profile.supports_response_schema:
        schema = json.dumps(request.response_schema, separators=(",", ":"), ensure_ascii=False)
        instructions.append(f"Reply in JSON with this schema: {schema}")
        request = replace(request, response_schema=None)
    if use_system_message:
        messages.insert(0, Message.of("system", "\n\n".join(instructions)))
    elif instructions:
        messages[0] = Message.of(messages[0].role, "\n\n".join([*instructions, messages[0].content]))
    return replace(request, messages=tuple(messages))
