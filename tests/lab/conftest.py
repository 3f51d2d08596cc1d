import pytest

from ragcore.evals.lab.sweep import run_sweep
from ragcore.settings import Settings
from tests.lab.support import SUITE, stocked


@pytest.fixture
def small(monkeypatch):
    """Settings for a tiny collection with no cases."""
    monkeypatch.setenv("RAGCORE_RERANK", "false")
    return stocked(Settings())


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """One sweep and its settings, for tests that change neither."""
    settings = stocked(Settings(home=tmp_path_factory.mktemp("lab"), provider="local", rerank=False, phoenix="off"))
    return run_sweep(SUITE, settings), settings
