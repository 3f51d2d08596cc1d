"""One dashboard server for all the browser tests. Each session reads a settings file, which names the test's home."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect

from ragcore import Assistant, Settings
from scripts.dashboard import chromium, find_chromium, serving, settle
from tests.pages.gated_streamlit import JobGate

WAIT_MS = 1000 * int(os.environ.get("RAGCORE_TEST_WAIT_SECONDS", "120"))
expect.set_options(timeout=WAIT_MS)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    file = tmp_path_factory.mktemp("server") / "settings.toml"
    with serving(None, module="tests.pages.gated_streamlit", RAGCORE_SETTINGS=str(file)) as url:
        yield url, file


# Not for the whole session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def window():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1440, "height": 900}, reduced_motion="reduce")
        context.set_default_timeout(WAIT_MS)
        yield context


@pytest.fixture
def tab(server, window, home):
    """Opens a browser tab on the test's home: `tab("/documents", rerank=False)`. No tab may end on an exception."""
    url, file = server

    def open_tab(path="/", **settings):
        file.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in {"home": str(home), **settings}.items()))
        page = window.new_page()
        page.goto(url + path)
        page.get_by_test_id("stMainBlockContainer").get_by_role("button").first.wait_for(state="attached")
        settle(page)
        return page

    yield open_tab
    crashes = [text for page in window.pages for text in page.get_by_test_id("stException").all_inner_texts()]
    for page in window.pages:
        page.close()
    assert not crashes


@pytest.fixture
def job_gate(server):
    """Blocks the server's background jobs at a chosen step, so that a test never races their end."""
    gate = JobGate(server[1])
    yield gate
    gate.release()


@pytest.fixture(scope="session")
def indexed_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    Assistant(Settings(home=folder, provider="local", phoenix="off")).library.collection("demo").prepare()
    return folder


@pytest.fixture
def demo_home(indexed_demo, home):
    """Fills the test's home with the demo handbook, which is indexed only once."""
    return shutil.copytree(indexed_demo, home)
