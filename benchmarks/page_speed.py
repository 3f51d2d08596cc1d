"""Speed of the dashboard in Chromium: the first page, a slider, and a turn in a long conversation.

Usage: python benchmarks/page_speed.py
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent))

from playwright.sync_api import Browser, Page
from speed import LONG_TURNS, SHORT_TURNS, compare, fill, milliseconds
from suites import DEMO, read_rows

from ragcore import Assistant, Settings
from scripts.dashboard import ask, chromium, serving, settle, visit

# The time from the slider's release until the pie shows the new budget, by the browser's own clock.
WATCH_PIE = """label => { window.followed = new Promise(done => {
    let pressed;
    document.addEventListener('pointerup', () => { pressed = performance.now() }, {once: true, capture: true});
    const look = () => document.querySelector('.js-plotly-plot')?.textContent.includes(label)
        ? done(performance.now() - pressed) : requestAnimationFrame(look);
    look();
}) }"""
# Checked on every frame: a locator's own wait backs off to half a second between looks.
HAS_TEXT = "text => document.body.textContent.includes(text)"
INSPECTS = "question => [...document.querySelectorAll('input')].some(input => input.value.endsWith(question))"


def first_page(browser: Browser, home: Path, marker: str, **options: Path) -> float:
    """Time a new server's first visit, until a piece of text is on the page."""
    with serving(home, **options) as url:
        page = visit(browser, "about:blank")
        spent = milliseconds(lambda: (page.goto(url), page.wait_for_function(HAS_TEXT, arg=marker)))
        page.close()
    return spent


def slider(page: Page) -> list[float]:
    """Drag the budget's slider, and time the pie from each release."""
    times = []
    thumb = page.get_by_role("slider").first
    for step in (-25, 20, -30, 25, -20, 35, -30, 20, -15, 25):
        box = thumb.locator("xpath=../..").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + step, y, steps=3)
        page.evaluate(WATCH_PIE, f"of {int(thumb.input_value()):,}")
        page.mouse.up()
        times.append(page.evaluate("window.followed"))
        settle(page)
    return times


def turn(page: Page, question: str) -> float:
    """Time a question, until the inspector shows its turn."""
    spent = milliseconds(lambda: (ask(page, question), page.wait_for_function(INSPECTS, arg=question)))
    settle(page)
    return spent


def main() -> None:
    """Print each comparison."""
    cases = read_rows(DEMO / "cases.jsonl")
    questions = [c["question"] for c in cases if c["kind"] == "single" and len(c["question"]) <= 100]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        home, empty = Path(folder, "home"), Path(folder, "empty.py")
        empty.write_text("import streamlit as st\nst.write('Empty app')\n")
        assistant = Assistant(Settings(home=home, provider="local", phoenix="off"))
        fill(assistant, "short", SHORT_TURNS, questions)
        fill(assistant, "long", LONG_TURNS, questions)

        pairs = [
            (
                first_page(browser, home, "Run the demo conversation"),
                first_page(browser, home, "Empty app", script=empty),
            )
            for _ in range(11)
        ]
        compare("First page", [ours for ours, _ in pairs], "an empty Streamlit app", [bare for _, bare in pairs])

        with serving(home) as url:
            pages = [visit(browser, f"{url}?conversation={name}") for name in ("long", "short")]
            for page in pages:
                turn(page, questions[0])
            times = [[turn(page, question) for page in pages] for question in questions[SHORT_TURNS:][:7]]
            compare(
                f"Turn {LONG_TURNS:,} in the page", [t[0] for t in times], f"turn {SHORT_TURNS}", [t[1] for t in times]
            )
            pages[0].close()
            print(f"The pie follows a slider in {median(slider(pages[1])):,.0f} ms")


if __name__ == "__main__":
    main()
