import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from ragcore.settings import Settings

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

SHARED = Path(os.environ.get("RAGCORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
CLEARED = ("RAGCORE_", "GOOGLE_", "GEMINI_", "OPENAI_", "OLLAMA_", "PHOENIX_", "OTEL_", "SUPPORT_PERSONA", "FS_K")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets an empty home, no keys and no tracing."""
    for name in list(os.environ):
        if name.startswith(CLEARED) and not name.startswith("RAGCORE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RAGCORE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RAGCORE_PHOENIX", "off")
    monkeypatch.setattr("tiktoken.load.read_file", no_download)
    return tmp_path / "home"


def no_download(address):
    raise OSError("Tests use only the vocabularies that are in TIKTOKEN_CACHE_DIR.")


@pytest.fixture
def settings(home):
    return Settings()


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party test data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("third-party test data is absent; set RAGCORE_TEST_DATA to its folder")
    return SHARED


@pytest.fixture
def browser():
    from scripts.dashboard import chromium, find_chromium

    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    with chromium() as browser:
        yield browser
