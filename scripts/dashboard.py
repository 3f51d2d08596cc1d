"""The real app in a real browser, for the browser tests, the page benchmarks and the screenshots."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 180
_ROW_PIXELS = 33


def find_chromium() -> str | None:
    """Return the installed browser's path, if there is one."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def serving(
    home: Path | None, *, script: Path = ROOT / "app.py", module: str = "streamlit", **environment: str
) -> Iterator[str]:
    """Run `python -m MODULE run SCRIPT` with no keys on a free loopback port, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAGCORE_") and not k.endswith("_API_KEY")}
    own = {"RAGCORE_HOME": str(home or ""), "RAGCORE_PHOENIX": "off", **environment}
    command = [sys.executable, "-m", module, "run", str(script), f"--server.port={port}", "--server.headless=true"]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, cwd=ROOT, env=inherited | own, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until_up(url)
            yield url
        finally:
            server.terminate()


def wait_until_up(url: str) -> None:
    """Wait for a Streamlit server to answer."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(f"{url}/_stcore/health", timeout=5):
            return
        time.sleep(0.02)
    raise TimeoutError(f"The app did not start at {url}.")


@contextmanager
def chromium() -> Iterator[Browser]:
    """Start a headless browser that makes no requests of its own."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=[*quiet, "--disable-gpu"])


def visit(browser: Browser, url: str, *, width: int = 1440, height: int = 900, dark: bool = False) -> Page:
    """Open the app in a new session."""
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme="dark" if dark else "light")
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.goto(url)
    return page


def settle(page: Page) -> None:
    """Wait until the script has finished and everything has been drawn."""
    page.wait_for_timeout(300)
    page.locator("[data-testid=stApp][data-test-script-state=notRunning]").wait_for()
    page.wait_for_function("!document.querySelector('[data-testid=stSkeleton]')")
    page.wait_for_timeout(300)


def press(page: Page, label: str) -> None:
    """Click the button with exactly this label, in the dialog if one is open, and wait for the page."""
    within = dialog if (dialog := page.get_by_role("dialog")).count() else page.locator("body")
    text = page.get_by_text(label, exact=True)
    within.get_by_role("button").filter(has=text, visible=True).first.click()
    settle(page)


def choose(page: Page, label: str, option: str | int) -> None:
    """Pick an option of a select box, by part of its text or by its position."""
    page.get_by_role("combobox", name=label).first.click()
    options = page.get_by_role("option")
    (options.nth(option) if isinstance(option, int) else options.filter(has_text=option).first).click()
    settle(page)


def click_cell(page: Page, row: int, column: int, *, grid: int = 0) -> None:
    """Click a cell of a table, which is drawn on a canvas. Its columns are taken to be of one width."""
    table = page.get_by_test_id("stDataFrame").nth(grid)
    table.locator("th").first.wait_for(state="attached")
    box, columns = table.bounding_box(), table.locator("th").count()
    position = {"x": box["width"] * (column + 0.5) / columns, "y": _ROW_PIXELS * (row + 1.5)}
    # The grid ignores a click that comes in the same instant as the pointer.
    table.hover(position=position)
    page.wait_for_timeout(300)
    table.click(position=position, delay=100)
    settle(page)


def edit_cell(page: Page, row: int, column: int, text: str, *, grid: int = 0) -> None:
    """Type into a cell of an editable table."""
    click_cell(page, row, column, grid=grid)
    page.keyboard.press("Enter")
    box = page.locator("#portal textarea, .gdg-input").first
    box.fill(text)
    box.press("Enter")
    settle(page)


def reload(page: Page) -> None:
    """Reload the page, which begins a new session."""
    settle(page)
    page.reload()
    page.get_by_test_id("stMainBlockContainer").get_by_role("button").first.wait_for(state="attached")
    settle(page)


def ask(page: Page, question: str) -> None:
    """Send a chat message."""
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill(question)
    box.press("Enter")


def set_budget(page: Page, tokens: int) -> None:
    """Move the budget slider with the keyboard."""
    slider = page.get_by_role("slider").first
    slider.focus()
    steps = (tokens - int(slider.input_value())) // 10
    for _ in range(abs(steps)):
        page.keyboard.press("ArrowRight" if steps > 0 else "ArrowLeft")


def covered_titles(page: Page) -> list[str]:
    """Return the titles of the charts whose legends reach up into them."""
    return page.locator(".js-plotly-plot:has(.legend)").evaluate_all(
        """plots => plots
            .map(plot => [".gtitle", ".legend"].map(part => plot.querySelector(part)))
            .filter(([title, legend]) => title.getBoundingClientRect().bottom > legend.getBoundingClientRect().top + 1)
            .map(([title]) => title.textContent)"""
    )


def pie(page: Page) -> dict[str, int]:
    """Read the first pie's slices from the drawn figure."""
    trace = page.locator(".js-plotly-plot").first.evaluate("plot => plot.data[0]")
    return dict(zip(trace["labels"], trace["values"], strict=True))
