"""Regenerate the pictures in docs/images from the real app, in a fresh home.

Usage: python -m scripts.screenshots [--dark] [--out FOLDER]
"""

import argparse
import re
import tempfile
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from scripts.dashboard import ROOT, chromium, serving, set_budget, settle, visit

_LONGEST_STEP_SECONDS = 900


def press(page: Page, label: str) -> None:
    """Click a button."""
    page.get_by_role("button", name=label).first.click()


def save(folder: Path, page: Page, name: str) -> None:
    """Save the page once it has been drawn, with no tooltip in the way."""
    page.mouse.move(900, 5)
    settle(page)
    page.screenshot(path=folder / f"{name}.png")


def main() -> None:
    """Go through the pages as a five-minute demo would."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images")
    options = parser.parse_args()
    capture = partial(save, options.out)
    with tempfile.TemporaryDirectory() as home, serving(Path(home)) as url, chromium() as browser:
        page = visit(browser, url, dark=options.dark)
        page.set_default_timeout(_LONGEST_STEP_SECONDS * 1000)
        press(page, "Compare with an unguarded assistant")
        page.get_by_role("dialog").get_by_text("Declined").wait_for()
        capture(page, "comparison")
        page.keyboard.press("Escape")

        press(page, "Run the demo conversation")
        page.locator(".st-key-guide").wait_for()
        capture(page, "chat")

        page.get_by_role("link", name="Documents").click()
        page.get_by_test_id("stDataFrame").first.wait_for()
        capture(page, "documents")

        page.get_by_role("link", name="Evals").click()
        page.get_by_role("button", name=re.compile(r"Run \d+ cases")).click()
        page.get_by_role("button", name="Stop").wait_for()
        page.get_by_role("button", name="Stop").wait_for(state="detached")
        capture(page, "evals")

        page.get_by_role("link", name="Budget Lab").click()
        press(page, "Find the smallest budget")
        page.get_by_role("button", name="Apply this budget").wait_for()
        capture(page, "lab")

        page.get_by_role("link", name="Traffic").click()
        press(page, "Load the sample")
        page.get_by_text("would cut the input bill").wait_for()
        page.get_by_role("button", name="Stop").wait_for(state="detached")
        capture(page, "traffic")

        page.get_by_role("link", name="Chat").click()
        settle(page)
        set_budget(page, 400)
        page.get_by_text("Preview at 400").first.wait_for()
        capture(page, "preview")


if __name__ == "__main__":
    main()
