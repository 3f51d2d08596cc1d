"""Selection of a remote chat provider, and checking the connection to it."""

from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError, ModelError
from ragcore.messages import Message
from ragcore.models.chat import ModelCapabilities, Wait
from ragcore.models.providers.endpoint import get_gemini_endpoint, get_openai_endpoint
from ragcore.models.providers.remote import RemoteChatModel, clear_probe_results, list_probe_notices
from ragcore.settings import Settings

# A compatible server has no default: its model list is queried.
DEFAULT_MODELS = {"gemini": "gemini-flash-latest"}
_CAPABILITIES = {"local": ModelCapabilities(can_generate=False, is_remote=False)}
_LIST_TIMEOUT_SECONDS = 5
# Enough for a local server to load its model.
_CHECK_TIMEOUT_SECONDS = 60


def get_provider_capabilities(provider: str) -> ModelCapabilities:
    """Return the capabilities of a provider's models, without connecting to one."""
    return _CAPABILITIES.get(provider, ModelCapabilities())


def connect_model(settings: Settings) -> RemoteChatModel:
    """Return the remote model that `settings` select, reusing open connections.

    Raises:
        InvalidInputError: The provider is `local`, or the URL, key or model name is malformed.
        ModelError: A required key or model name is missing.
    """
    # Each SDK takes a second to import.
    if settings.provider == "gemini":
        from ragcore.models.providers.gemini import GeminiChat

        return GeminiChat(settings, settings.model or DEFAULT_MODELS["gemini"])
    if settings.provider == "openai":
        from ragcore.models.providers.openai_compatible import OpenAIChat

        return OpenAIChat(settings)
    raise InvalidInputError("The local provider has no server. Set RAGCORE_PROVIDER to gemini or openai.")


def list_models(settings: Settings) -> list[str]:
    """Return the names of the models on the selected server.

    Raises:
        ModelError: The server cannot be reached, or rejects the key.
    """
    settings = _limit_timeout(settings, _LIST_TIMEOUT_SECONDS)
    if settings.provider == "gemini":
        from ragcore.models.providers import gemini

        return gemini.list_models(get_gemini_endpoint(settings, ""))
    from ragcore.models.providers import openai_compatible

    return openai_compatible.list_models(get_openai_endpoint(settings))


def check_connection(settings: Settings) -> str:
    """Start one response from the selected model, and return the model's name.

    Earlier probe results are cleared, since the server may have been reconfigured.

    Raises:
        ModelError: The error that a question would get.
    """
    settings = _limit_timeout(settings, _CHECK_TIMEOUT_SECONDS).model_copy(update={"requests_per_minute": None})
    model = connect_model(settings)
    clear_probe_results(model.endpoint)
    request = Request(
        messages=(Message.of("user", "Reply with OK."),), max_output_tokens=settings.budget.answer_reserve
    )
    first_event = next(model.stream(request))
    if isinstance(first_event, Wait):
        raise ModelError(f"{first_event.reason}. Try again in a moment.")
    return model.name


def list_fallbacks(settings: Settings) -> list[str]:
    """Return a notice for each feature that the selected model has rejected, without connecting to it."""
    if settings.provider == "gemini":
        endpoint = get_gemini_endpoint(settings, settings.model or DEFAULT_MODELS["gemini"])
    else:
        endpoint = get_openai_endpoint(settings)
    return list_probe_notices(endpoint)


def _limit_timeout(settings: Settings, max_seconds: float) -> Settings:
    return settings.model_copy(update={"timeout_seconds": min(settings.timeout_seconds, max_seconds)})
