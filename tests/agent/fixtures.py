"""Fixtures that the agent's, the API's and the CLI's tests share."""

from contextlib import contextmanager

import pytest

from ragcore.models.providers import retries
from ragcore.settings import Settings
from tests.agent.support import AssistantHarness, FakeModel, add_documents
from tests.servers import GeminiServer, OpenAIServer


@contextmanager
def create_harness(provider, monkeypatch):
    monkeypatch.setenv("RAGCORE_RERANK", "false")
    monkeypatch.setenv("RAGCORE_BUDGET", "1200")
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0, 0, 0))
    add_documents(AssistantHarness(Settings()).create_assistant())
    if provider == "local":
        yield AssistantHarness(Settings())
        return
    model = FakeModel()
    with {"gemini": GeminiServer, "openai": OpenAIServer}[provider](model) as server:
        yield AssistantHarness(server.settings(), server, model)


def create_harness_fixture(name, *providers):
    @pytest.fixture(name=name, params=providers)
    def provide_harness(request, home, monkeypatch):
        with create_harness(request.param, monkeypatch) as harness:
            yield harness

    return provide_harness


every_provider = create_harness_fixture("every_provider", "local", "gemini", "openai")
remote = create_harness_fixture("remote", "gemini", "openai")
local = create_harness_fixture("local", "local")
gemini = create_harness_fixture("gemini", "gemini")
openai = create_harness_fixture("openai", "openai")
