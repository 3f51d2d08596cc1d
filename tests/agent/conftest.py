from tests.agent.fixtures import every_provider, gemini, local, openai, remote  # noqa: F401
