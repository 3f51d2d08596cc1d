"""The Chat page and the sidebar in Chromium, checked against the store."""

import re
import struct
import threading

import pytest
from playwright.sync_api import expect

from ragcore import Assistant, Settings
from ragcore.evals.suites import collection_cases
from scripts.dashboard import ask, choose, pie, press, reload, serving, set_budget, settle, visit
from tests.servers import Answer, Failure, OpenAIServer

pytestmark = pytest.mark.slow

CODE = 'rows = fetch()\nif rows[0]["id"]:\n    retry(rows[1])'
GUIDE = f"""# Guide

## Leave

Staff get 25 days of paid leave a year, booked with [the leave form](https://example.com/leave).

## Retrying

To retry a failed fetch, run this script:

```python
{CODE}
```
"""
QUESTION = "How many days of paid leave do staff get?"


@pytest.fixture
def assistant():
    assistant = Assistant(Settings(rerank=False))
    assistant.library.create("default").add("guide.md", GUIDE.encode())
    return assistant


def transcript(page):
    return page.locator(".st-key-transcript")


def plot(page):
    return page.locator(".js-plotly-plot").first


def test_the_demo_shows_each_step_and_leaves_the_user_in_their_own_space(tab, demo_home):
    page, assistant = tab(), Assistant()
    press(page, "Compare with an unguarded assistant")
    unguarded, guarded = (page.get_by_role("dialog").get_by_test_id("stColumn").nth(at) for at in (0, 1))
    expect(guarded).to_contain_text("Declined")
    expect(unguarded.locator(".rc-cite").first).to_be_visible()
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Run the demo conversation").click()
    expect(page.locator(".rc-pending")).to_be_visible()
    expect(page).to_have_url(re.compile("guided-demo"))
    page.reload()
    guide = page.locator(".st-key-guide")
    guide.wait_for(timeout=150_000)
    after, before = map(int, re.search(r"same answer from (\d+) tokens instead of (\d+)", guide.inner_text()).groups())
    assert after < 0.6 * before
    for lesson, trim in {
        "Examples": "relevance floor",
        "History": "oldest turn",
        "Recall": "Recalled turn",
        "Retrieval": "retrieval was",
        "Emergency": "no room",
    }.items():
        guide.get_by_text(lesson, exact=True).click()
        settle(page)
        expect(page.locator(".rc-trims")).to_contain_text(trim)
        for part in (".rc-inspected", ".js-plotly-plot", ".rc-trims", ".rc-chunk"):
            if page.locator(part).count():
                expect(page.locator(part).first).to_be_in_viewport(ratio=1)
        if lesson == "Recall":
            assert pie(page)["Recalled"] > 0
            expect(page.locator("[class*=st-key-turn_]:has(.rc-inspected)")).to_contain_text("SD-48213")
            expect(page.locator(".rc-recalled").first).to_contain_text("recalled")
            expect(page.locator(".rc-left-out").first).to_be_attached()

    guide.get_by_text("Retrieval", exact=True).click()
    settle(page)
    sent = pie(page)
    budget, share = map(int, re.search(r"budget to (\d+), then Retrieval share to (\d+)%", guide.inner_text()).groups())
    set_budget(page, budget)
    settle(page)
    assert pie(page) == sent
    for _ in range(share - 50):
        page.get_by_role("slider", name="Retrieval share").press("ArrowRight")
    expect(page.locator(".rc-preview").filter(has_text=re.compile(r"Would enter: \d+ excerpts"))).to_be_visible()

    ask(page, "I work in the London office.")
    expect(guide).to_be_hidden()
    expect(plot(page)).to_be_visible()
    choose(page, "Conversation", "Guided demo")
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_test_id("stToast")).to_contain_text("Deleted")
    assert assistant.conversations("guided-demo").newest() == assistant.facts("guided-demo").all() == []
    assert [conversation.turns for conversation in assistant.conversations().newest()] == [1]
    assert ["London" in fact.text for fact in assistant.facts().all()] == [True]


def test_every_control_of_a_turn_works_twice(tab, assistant):
    page = tab(rerank=False)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    ask(page, "Which script retries a failed fetch?")
    transcript(page).get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE
    ask(page, QUESTION)
    expect(transcript(page).get_by_role("link", name="the leave form")).to_have_attribute(
        "href", "https://example.com/leave"
    )
    expect(plot(page)).to_contain_text("of 900")
    assert sum(pie(page).values()) == 900

    for _ in range(2):
        page.get_by_role("button", name=re.compile(r"^\[\d\] Guide › Leave")).last.click()
        expect(page.get_by_role("dialog").locator("mark", has_text="25 days")).to_be_visible()
        page.keyboard.press("Escape")
        with page.expect_download() as download:
            press(page, "Slide")
        assert struct.unpack(">II", download.value.path().read_bytes()[16:24]) == (1920, 1080)
        press(page, "Save")
        press(page, "Save the case")
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert [case.question for case in collection_cases(assistant.settings)] == [QUESTION]

    set_budget(page, 700)
    expect(plot(page)).to_contain_text("of 700")
    reload(page)
    expect(page.get_by_text("Preview at 700").first).to_be_visible()
    press(page, "Answer again at this budget")
    expect(page.locator(".rc-inspected")).to_contain_text("Turn 3")
    (conversation,) = assistant.conversations().newest()
    assert [turn.receipt.budget for turn in assistant.turns(conversation.id)] == [900, 900, 700]


def test_of_two_conversations_that_look_alike_only_the_chosen_one_is_deleted(tab, assistant):
    for name in ("a", "b", "c"):
        assistant.ask(QUESTION, conversation=name)
    first, second = tab(rerank=False), tab("/?conversation=c", rerank=False)
    choose(first, "Conversation", 0)
    assert "conversation=c" in first.url
    press(first, "Delete")
    press(first, "Cancel")
    expect(first.get_by_role("dialog")).to_have_count(0)
    press(first, "Delete")
    first.get_by_role("dialog").get_by_role("button", name="Delete").dblclick()
    expect(first.get_by_test_id("stToast")).to_contain_text("Deleted")
    expect(first.get_by_role("dialog")).to_have_count(0)
    assert [conversation.id for conversation in assistant.conversations().newest()] == ["b", "a"]

    press(second, "Delete")
    expect(second.get_by_text("Ask a question")).to_be_visible()
    assert len(assistant.conversations().newest()) == 2


def test_a_remote_answer_streams_stops_and_fails(tab, assistant):
    markup = "$5 or $10 <img src='/fetched-html'> ![x](/fetched-markdown) $x$"
    whole = Answer(f"Staff get 25 days, worth {markup} a day [1].", pause=0.3)
    replies = (
        Answer("Never sent.", stall=600),
        whole,
        Answer("Half of this" + " answer" * 600, pause=0.5),
        Failure(400, "The model is resting."),
        Answer("The stream breaks", finish=None),
    )
    with OpenAIServer(*replies) as server:
        page, fetched = tab(rerank=False, provider="openai", base_url=server.url, one_call=True, validator=False), []
        page.on("request", lambda request: fetched.append(request.url))
        ask(page, "Is paid leave 25 days?")
        expect(transcript(page)).to_contain_text("Working")
        for _ in range(1200):
            if not server.requests:
                page.wait_for_timeout(100)
        ask(page, QUESTION)
        expect(transcript(page)).to_contain_text("Waiting for the answer above")
        reload(page)
        expect(transcript(page)).to_contain_text(QUESTION)
        press(page, "Stop")
        set_budget(page, 880)
        expect(plot(page)).to_be_visible()
        expect(transcript(page)).to_contain_text(f"{markup} a day")
        expect(transcript(page)).to_contain_text("Stopped before an answer came")

        press(page, "Ask again")
        expect(transcript(page)).to_contain_text("Half of this answer")
        press(page, "Stop")
        expect(transcript(page).get_by_text("Interrupted: this")).to_have_count(1)

        ask(page, "Do staff get paid leave?")
        expect(page.get_by_test_id("stAlert")).to_contain_text("The model is resting")
        press(page, "Ask again")
        expect(transcript(page).get_by_text("Interrupted: this")).to_have_count(2)
        expect(transcript(page).get_by_text("Do staff get paid leave?")).to_have_count(1)
        expect(page.get_by_test_id("stAlert")).to_have_count(0)
    assert not [address for address in fetched if "fetched" in address]
    (conversation,) = assistant.conversations().newest()
    turns = assistant.turns(conversation.id)
    assert [turn.interrupted for turn in turns] == [False, True, True]
    assert turns[0].answer == whole.text
    assert len(server.requests) == len(replies)


def test_a_waiting_question_is_withdrawn_and_a_stopped_one_dismissed_from_either_tab(tab, assistant):
    assistant.ask(QUESTION, conversation="c")
    with OpenAIServer(Answer("Never sent.", stall=600), "Staff get 25 days [1].") as server:
        remote = {"rerank": False, "provider": "openai", "base_url": server.url, "one_call": True, "validator": False}
        first, second = (tab("/?conversation=c", **remote) for _ in range(2))
        for question in ("Is paid leave 25 days?", "Is leave paid?", "Do staff get leave?", "Is there paid leave?"):
            ask(first, question)
            expect(transcript(first)).to_contain_text(question)
        reload(second)
        for page, left in ((first, 2), (second, 1)):
            expect(page.get_by_role("button", name="Withdraw")).to_have_count(left + 1)
            page.get_by_role("button", name="Withdraw").first.dblclick()
            expect(page.get_by_role("button", name="Withdraw")).to_have_count(left)
        press(first, "Stop")
        for page in (first, second):
            expect(page.locator(".rc-inspected")).to_contain_text("Turn 2")
        for page in (first, second):
            page.get_by_role("button", name="Dismiss").dblclick()
            expect(transcript(page)).not_to_contain_text("Is paid leave 25 days?")
    assert [turn.question for turn in assistant.turns("c")] == [QUESTION, "Is there paid leave?"]
    assert len(server.requests) == 2


def test_the_sidebar_survives_a_change_of_page_and_a_reload_and_tabs_keep_their_own(tab, assistant):
    page = tab(rerank=False)
    set_budget(page, 850)
    page.get_by_role("combobox", name="User").fill("ana")
    page.keyboard.press("Enter")
    page.get_by_text("Features", exact=True).click()
    page.get_by_text("Recall", exact=True).click()
    page.get_by_text("Advanced settings").click()
    reserve = page.get_by_label("Answer reserve (tokens)", exact=True)
    for typed, shown in (("", "1024"), ("512", "512")):
        reserve.fill(typed)
        reserve.press("Enter")
        expect(reserve).to_have_value(shown)
    page.get_by_role("link", name="Memory").click()
    reload(page)

    twin = tab("/" + page.url[page.url.index("?") :], rerank=False)
    set_budget(twin, 800)
    page.get_by_role("link", name="Chat").click()
    reload(page)
    ask(page, QUESTION)
    expect(plot(page)).to_contain_text("of 850")
    (conversation,) = assistant.conversations("ana").newest()
    assert assistant.turns(conversation.id, user="ana")[0].budget.answer_reserve == 512
    page.get_by_text("Features", exact=True).click()
    expect(page.get_by_label("Recall", exact=True)).not_to_be_checked()


def test_a_comparison_can_be_stopped_is_kept_and_lacks_what_was_forgotten(tab, assistant):
    for message in ("I live in Leeds.", QUESTION):
        assistant.ask(message, conversation="c")
    assistant.facts().delete(assistant.facts().all()[0].id)
    released = threading.Event()
    with OpenAIServer(lambda body: released.wait(120) and "You get 25 days.") as server:
        page = tab("/?conversation=c", provider="openai", base_url=server.url, model="m", one_call=True, rerank=False)
        dialog = page.get_by_role("dialog")
        press(page, "Compare")
        press(page, "Stop")
        expect(dialog).to_contain_text("Stopped before")
        released.set()
        press(page, "Compare again")
        expect(dialog.get_by_text("You get 25 days.")).to_have_count(2)
        sent = len(server.requests)
        page.keyboard.press("Escape")
        reload(page)
        press(page, "Compare")
        expect(dialog.get_by_text("You get 25 days.")).to_have_count(2)
        assert len(server.requests) == sent and "Leeds" not in repr(server.requests)


def test_a_question_typed_during_the_demo_stays_and_the_demo_can_be_run_again(tab, demo_home, job_gate):
    job_gate.block_at("Working")
    page = tab(rerank=False)
    page.get_by_role("button", name="Run the demo conversation").click()
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Run it again").click()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    ask(page, "I work in the London office.")
    expect(page).not_to_have_url(re.compile("guided-demo"))
    job_gate.release()
    expect(page.locator(".rc-inspected + .rc-text")).to_have_text("I work in the London office.")
    settle(page)
    assert "guided-demo" not in page.url


def test_the_list_of_conversations_stays_open_while_the_demo_runs(tab, demo_home, job_gate):
    job_gate.block_at("home office allowance")
    page = tab(rerank=False)
    page.get_by_role("button", name="Run the demo conversation").click()
    expect(page.locator(".rc-turn").first).to_be_visible()
    page.get_by_role("combobox", name="Conversation").click()
    job_gate.release()
    page.locator(".st-key-guide").wait_for(state="attached")
    expect(page.get_by_role("option", name="Guided demo")).to_be_visible(timeout=1000)


def test_a_failed_question_stays_through_later_turns_and_a_restart(tab, window, assistant, home):
    with OpenAIServer(Failure(403, "Resting."), "Staff get 25 days [1].", Answer("Never sent.", stall=600)) as model:
        remote = {"provider": "openai", "base_url": model.url, "one_call": "1", "validator": "0", "rerank": "0"}
        with serving(home, **{f"RAGCORE_{name.upper()}": value for name, value in remote.items()}) as url:
            page = visit(window.browser, url)
            ask(page, "Is leave paid?")
            expect(transcript(page)).to_contain_text("Resting")
            ask(page, QUESTION)
            expect(transcript(page)).to_contain_text(re.compile(r"Is leave paid\?.*Resting.*Turn 1", re.DOTALL))
            ask(page, "Do staff get leave?")
            expect(transcript(page)).to_contain_text("Do staff get leave?")
            address = page.url.removeprefix(url)
            page.close()
    page = tab(address, rerank=False)
    expect(page.get_by_text("The app closed before an answer came.")).to_have_count(2)
    press(page, "Dismiss")
    press(page, "Ask again")
    expect(page.locator(".rc-inspected")).to_contain_text("Turn 2")
    expect(page.get_by_text("The app closed")).to_have_count(0)
    expect(transcript(page)).not_to_contain_text("Is leave paid?")


def test_caps_shares_and_the_compared_question_go_back_to_what_they_were(tab, assistant):
    assistant.ask(QUESTION, conversation="c")
    page = tab("/?conversation=c", rerank=False)

    def shares():
        return [slider.input_value() for slider in page.get_by_role("slider", name=re.compile("share")).all()]

    before = shares()
    for keys in (["End"], ["Home", *["ArrowRight"] * int(before[1])]):
        for key in keys:
            page.get_by_role("slider", name="Retrieval share").press(key)
        settle(page)
    assert shares() == before
    page.get_by_role("slider", name="Memory share").press("End")
    press(page, "Reset the shares")
    assert shares() == before

    page.get_by_text("Advanced settings").click()
    cap = page.get_by_label("Retrieval cap (tokens)", exact=True)
    for typed in ("0", ""):
        cap.fill(typed)
        cap.press("Enter")
        settle(page)
        expect(cap).to_have_value(typed)
    assert pie(page)["Retrieval"] > 0

    for _ in range(2):
        press(page, "Compare")
        field = page.get_by_role("dialog").get_by_label("Question", exact=True)
        expect(field).to_have_value(QUESTION)
        field.fill("Is leave paid?")
        field.press("Enter")
        expect(page.get_by_role("button", name="Compare again")).to_be_visible()
        page.get_by_role("dialog").get_by_role("button", name="Close").click()
        expect(page.get_by_role("dialog")).to_have_count(0)


def test_the_plain_address_opens_the_latest_collection_and_back_undoes_one_move(tab, assistant):
    assistant.ask(QUESTION, conversation="c")
    assistant.library.create("Shop").add("prices.md", b"A kettle costs 20 euros.")
    page = tab(rerank=False)
    collection = page.get_by_role("combobox", name="Collection")
    expect(collection).to_have_value("Shop")
    choose(page, "Conversation", 0)
    set_budget(page, 850)
    settle(page)
    page.get_by_role("link", name="Memory").click()
    settle(page)
    page.go_back()
    expect(transcript(page)).to_contain_text(QUESTION)
    page.go_back()
    expect(page.get_by_text("Ask a question")).to_be_visible()
    expect(collection).to_have_value("Shop")
    page.go_forward()
    expect(transcript(page)).to_contain_text(QUESTION)
    expect(page.get_by_role("slider").first).to_have_value("850")
