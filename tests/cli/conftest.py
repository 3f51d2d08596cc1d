from tests.agent.fixtures import local, openai  # noqa: F401
