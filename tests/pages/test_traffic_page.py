"""The Traffic page in Chromium, checked against the command and the store."""

import json
import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from ragcore.traffic.logs.files import SAMPLE, read_log
from scripts.dashboard import choose, click_cell, covered_titles, pie, press, reload, settle
from tests.proxy.support import proxying
from tests.servers import Answer, OpenAIServer
from tests.traffic.support import MODEL, RULE, agent, assistant, jsonl, read, run, stored_logs, user

pytestmark = pytest.mark.slow


def show(page, name):
    page.get_by_role("tab", name=name).click()
    settle(page)


def download(page, label):
    with page.expect_download() as caught:
        press(page, label)
    return Path(caught.value.path()).read_bytes()


def upload(page, name, data):
    if not page.locator("input[type=file]").count():
        page.get_by_text("Add traffic").click()
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": data})


def finding(page):
    return page.locator(".rc-finding")


def finished(page):
    expect(finding(page)).to_contain_text("would")
    expect(page.get_by_text("Not every policy")).to_have_count(0)
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    settle(page)


def test_the_whole_page_follows_the_slider_and_agrees_with_the_command(tab):
    page = tab("/traffic")
    press(page, "Load the sample")
    finished(page)
    advised = json.loads(run("replay", SAMPLE, "--json").stdout)
    expect(finding(page)).to_have_text(advised["finding"])
    expect(page.get_by_text("invented traffic")).to_be_visible()
    expect(page.locator(".js-plotly-plot").first).to_be_in_viewport(ratio=1)
    assert covered_titles(page) == []

    page.get_by_role("slider", name="Token budget").press("ArrowLeft")
    expect(finding(page)).not_to_have_text(advised["finding"])
    finished(page)
    budget = re.search(r"at ([\d,]+) tokens", finding(page).inner_text())[1]
    moved = json.loads(run("replay", SAMPLE, "--json", "--budget", budget.replace(",", "")).stdout)
    reload(page)
    expect(finding(page)).to_have_text(moved["finding"])
    expect(page.locator(".js-plotly-plot").first).to_contain_text(f"Budget: {budget}")
    assert f"at {budget} tokens would" in download(page, "Report").decode()
    show(page, "Where the money goes")
    expect(page.get_by_text("The cache expired").first).to_be_attached()
    show(page, "Requests")
    assert sum(pie(page).values()) == moved["budget"]
    show(page, "Policies")
    choose(page, "Policy", "A sliding window")
    expect(finding(page)).to_contain_text("would raise the input bill")
    assert (
        download(page, "ragcore.toml").decode()
        == f"[proxy]\nbudget = {moved['budget']}\nrecall = false\nstable = false\n"
    )
    press(page, "Back to the advice")
    expect(finding(page)).to_have_text(advised["finding"])


def test_a_reply_at_risk_shows_what_it_used_and_one_click_keeps_it(tab, job_gate):
    page = tab("/traffic")
    upload(page, "notes.txt", b"not a log")
    expect(page.get_by_text(re.compile("notes.txt holds no request.*Langfuse"))).to_be_visible()
    messages = agent(padding_lines=100)
    messages[3]["content"] += " <img src=x>"
    upload(page, "*bot*.jsonl", jsonl({"model": MODEL, "messages": messages}) + b"{\n")
    finished(page)
    expect(page.get_by_text("holds no request")).to_have_count(0)
    expect(page.get_by_text("Line 2 was skipped")).to_be_visible()
    show(page, "Replies at risk")
    click_cell(page, 0, 2)
    expect(page.locator("mark.rc-lost")).to_have_text([RULE, RULE])
    expect(page.get_by_text("<img src=x>")).to_be_visible()
    press(page, "Keep every result of read_rules")
    expect(page.locator("mark.rc-lost")).to_have_count(0)
    show(page, "Policies")
    expect(page.get_by_text("pinned_tools=['read_rules']")).to_be_visible()
    assert read_log({"copy": download(page, "Download the log")}).lines[0].record["messages"] == messages

    show(page, "Check with your model")
    with OpenAIServer("Something else.") as server:
        page.get_by_label("Your model's base URL").fill(server.url)
        page.keyboard.press("Enter")
        expect(page.get_by_text("This sends 20 requests")).to_be_visible()
        assert not server.requests
        job_gate.block_at("Checking with your model")
        page.get_by_role("button", name="Send them").dblclick()
        expect(page.get_by_text(re.compile(r"^Checking with your model\."))).to_be_visible()
        settle(page)
        job_gate.release()
        expect(page.get_by_text("In 20 requests, the next action agreed")).to_be_visible()
        assert len(server.requests) == 40


def test_each_upload_opens_and_keeps_its_own_prices(tab):
    page = tab("/traffic")
    for turns in range(1, 9):
        upload(page, f"{turns}.jsonl", jsonl({"model": MODEL, "messages": [user("Hi."), assistant("Yes.")] * turns}))
        expect(page.get_by_role("combobox", name="Log")).to_have_value(f"{turns}.jsonl")
        expect(page.locator(".rc-cards")).to_contain_text(f"for {turns} request")
    page.keyboard.press("Escape")
    cards = page.locator(".rc-cards").inner_text()
    page.get_by_text("Prices and risk").click()
    page.get_by_label("Input, $ a million", exact=True).fill("900")
    page.keyboard.press("Enter")
    expect(page.locator(".rc-cards")).not_to_have_text(cards, use_inner_text=True)
    choose(page, "Log", "1.jsonl")
    choose(page, "Log", "8.jsonl")
    expect(page.locator(".rc-cards")).to_have_text(cards, use_inner_text=True)


def test_a_long_replay_shows_the_bill_at_once_and_can_be_stopped_and_taken_up(tab, job_gate):
    read(*({"model": MODEL, "messages": agent(150)} for _ in range(12))).store(stored_logs())
    job_gate.block_at("Replaying")
    page = tab("/traffic")
    expect(page.locator(".rc-cards")).to_contain_text("1,824 requests")
    # The Stop button of the job that read the log is removed when this script run ends.
    settle(page)
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Go on").click()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    job_gate.release()
    expect(finding(page)).to_contain_text("would cut")
    press(page, "Delete the log")
    press(page, "Delete")
    expect(page.get_by_text("Connect an app")).to_be_visible()


def test_stop_applies_to_the_whole_replay_when_the_click_arrives_in_a_later_stage(tab, job_gate):
    read({"model": MODEL, "messages": agent()}).store(stored_logs())
    job_gate.block_at("Replaying")
    page = tab("/traffic")
    expect(page.get_by_text(re.compile(r"^Replaying\."))).to_be_visible()
    settle(page)
    # A handle is bound to this one element, whereas a locator would find a replacement.
    stop_button = page.get_by_role("button", name="Stop").element_handle()
    job_gate.block_at("Comparing policies")
    expect(page.get_by_text("Not every policy has been compared")).to_be_visible()
    stop_button.click()
    expect(page.get_by_text("Comparing policies: not finished")).to_be_visible()


def test_a_recording_appears_beside_an_open_log_and_says_when_it_has_grown(tab):
    read([user("Hi.")]).store(stored_logs())
    page = tab("/traffic")
    with OpenAIServer(Answer("Hello.", prompt_tokens=77)) as upstream:
        for shown in ("1 request in", "2 requests in"):
            with proxying(upstream.url) as url:
                httpx.post(
                    f"{url}/v1/chat/completions", json={"model": "m", "messages": [user(shown)]}
                ).raise_for_status()
            if "1" in shown:
                expect(page.get_by_test_id("stToast")).to_contain_text("Proxy to")
                expect(page.get_by_role("combobox", name="Log")).to_have_value("log")
                choose(page, "Log", "Proxy to")
            else:
                press(page, "Add 1 new request")
            expect(page.locator(".rc-cards")).to_contain_text(f"billed for {shown}")
    expect(page.locator(".rc-cards")).to_contain_text("154 input tokens")


def test_of_two_logs_with_one_name_only_the_chosen_goes(tab):
    logs = stored_logs()
    older, newer = (read([user(text)]).store(logs) for text in ("Old", "New"))
    left, right = tab("/traffic"), tab("/traffic")
    press(left, "Delete the log")
    press(left, "Cancel")
    for page in (left, right):
        choose(page, "Log", 1)
    reload(left)
    for page in (right, left):
        press(page, "Delete the log")
    press(left, "Delete")
    # The other tab's question was about the log that has gone, so its yes must not take the one that is left.
    press(right, "Delete")
    assert [log.id for log in logs.all()] == [newer] and not list(logs.lines(older))
    press(right, "Delete the log")
    press(right, "Delete")
    expect(right.get_by_text("Connect an app")).to_be_visible()
    assert not logs.all()
