"""The Chat page and the sidebar, run without a browser."""

import threading
from dataclasses import replace
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from streamlit.testing.v1 import AppTest

from ragcore import Assistant, tracing
from ragcore.budget.candidates import Link
from ragcore.budget.limits import ZONES
from ragcore.settings import BUNDLE
from ragcore.store.users import erase_user
from ragcore.ui.pickers import distinct
from ragcore.ui.sidebar import rebalance
from ragcore.ui.text import answer_html, links_html, message
from tests.servers import Collector, Failure, GeminiServer, OpenAIServer

LEAVE = b"# Leave\n\nStaff get 25 days of paid leave a year.\n\n## Sickness\n\nTell your manager by ten."
QUESTION = "How many days of paid leave do staff get?"


@pytest.fixture(autouse=True)
def assistant(home, monkeypatch):
    monkeypatch.setenv("RAGCORE_RERANK", "false")
    monkeypatch.setenv("RAGCORE_ONE_CALL", "true")
    assistant = Assistant()
    assistant.library.create("default").add("leave.md", LEAVE)
    return assistant


def opened(**address):
    app = AppTest.from_file(BUNDLE / "app.py", default_timeout=120)
    app.query_params.update(address)
    app.session_state.model_open = app.session_state.advanced_open = True
    return checked(app.run())


def checked(app):
    """Wait for the jobs that a run began, as the browser's polling would."""
    for thread in threading.enumerate():
        if thread.name == "ragcore-job":
            thread.join(120)
    if any(button.label == "Stop" for button in app.button):
        app.run()
    assert not app.exception
    return app


def ask(app, question=QUESTION):
    return checked(app.chat_input[0].set_value(question).run())


def press(app, label):
    return checked(next(button for button in app.button if button.label == label).click().run())


def shown(app):
    return "\n".join(element.proto.body for element in app.get("html"))


def use_server(app, server, key=""):
    app.radio(key="provider").set_value("openai").run()
    app.text_input(key="base_url").set_value(server.url)
    return checked(app.text_input(key="key_openai").set_value(key).run())


@given(shares=st.lists(st.integers(0, 100), min_size=4, max_size=4), moved=st.sampled_from(ZONES))
def test_shares_always_sum_to_100(shares, moved):
    before = dict(zip(ZONES, shares, strict=True))
    after = rebalance(before, moved)
    assert (sum(after.values()), after[moved]) == (100, before[moved])
    assert min(after.values()) >= 0


def test_a_slider_previews_without_asking_and_says_why_nothing_changes(assistant):
    collection = assistant.library.collection()
    collection.save_profile(replace(collection.profile(), rules="Be kind to all. " * 10))
    app = ask(opened())
    assert "25 days" in shown(app)
    checked(app.slider(key="total").set_value(2000).run())
    assert "Preview at 2,000" in shown(app)
    assert "Nothing changes: this turn needs" in shown(app)
    checked(app.slider(key="total").set_value(100).run())
    assert "the budget allows 100" in shown(app)
    assert not app.get("plotly_chart")
    assert len(assistant.turns(app.session_state.conversation)) == 1

    press(checked(app.slider(key="total").set_value(400).run()), "Answer again at this budget")
    assert [turn.receipt.budget for turn in assistant.turns(app.session_state.conversation)][1:] == [400]


def test_a_limit_set_on_another_page_is_kept_and_obeyed_on_the_wire(assistant):
    with OpenAIServer("Staff get 25 days [1].") as server:
        app = use_server(opened(), server)
        checked(app.switch_page("pages/memory.py").run())
        app.slider(key="total").set_value(700)
        app.number_input(key="cap_retrieval").set_value(20).run()
        ask(checked(app.switch_page("pages/chat.py").run()))
    (turn,) = assistant.turns(app.session_state.conversation)
    assert app.slider(key="total").value == turn.receipt.budget == 700
    assert 0 < turn.receipt.zones["retrieval"] <= 20
    assert f"<sources>\n{turn.context}\n</sources>" in server.requests[0].body["messages"][-1]["content"]


def test_two_browsers_keep_their_own_keys_and_conversations():
    with OpenAIServer("Hello.") as server:
        first, second = use_server(opened(), server, "key-one"), use_server(opened(), server, "key-two")
        ask(first, "Hi")
        ask(second, "Hello there")
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer key-one", "Bearer key-two"]
    assert first.session_state.conversation != second.session_state.conversation
    assert "Hello there" not in shown(first.run())


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "RAGCORE_API_KEY"])
def test_a_key_from_the_environment_never_reaches_a_typed_address(monkeypatch, variable):
    monkeypatch.setenv("RAGCORE_PROVIDER", "openai")
    monkeypatch.setenv(variable, "sk-from-the-environment")
    with OpenAIServer("Hello.") as server:
        ask(use_server(opened(), server), "Hi")
    assert "sk-from-the-environment" not in repr(server.requests[0])


def test_a_spent_quota_offers_local(monkeypatch):
    with GeminiServer(Failure(429, daily=True)) as server:
        monkeypatch.setenv("GEMINI_API_KEY", "a-key")
        monkeypatch.setenv("RAGCORE_BASE_URL", server.url)
        app = ask(opened())
    assert "quota" in app.error[0].value
    assert "25 days" in shown(press(app, "Switch to Local and ask again"))


def test_a_conversation_survives_a_reload_and_can_be_deleted(assistant):
    name = ask(opened()).session_state.conversation
    app = opened(conversation=name)
    assert "25 days" in shown(app)
    press(app, "Delete").button(key="confirm_yes").click().run()
    assert assistant.conversations().newest() == []


@pytest.mark.parametrize(
    ("view", "expected"), [("Search", "Semantic"), ("Request", "&lt;sources&gt;"), ("Steps", "Our count")]
)
def test_each_view_of_a_turn(assistant, view, expected):
    assistant.ask(QUESTION, conversation="c")
    app = opened(conversation="c")
    app.session_state.view = view
    assert expected in shown(checked(app.run()))


def test_the_steps_say_when_a_collector_refuses_the_traces(monkeypatch):
    with Collector(status=401) as collector:
        monkeypatch.setenv("RAGCORE_PHOENIX", collector.url)
        app = ask(opened())
        tracing.flush(30)
        app.session_state.view = "Steps"
        assert "refuses them with HTTP 401" in checked(app.run()).warning[0].value


def test_files_with_one_title_are_cited_by_their_names(assistant):
    assistant.library.collection().add("leave-2023.md", LEAVE.replace(b"25", b"20").replace(b"ten", b"nine"))
    app = ask(opened())
    assert "leave.md › Sickness" in shown(app) and "leave-2023.md › Sickness" in shown(app)
    citations = [button.label for button in app.button if ":green[" in button.label]
    assert citations and all("md" in label for label in citations)


def picker(app, label):
    return next(box for box in app.selectbox if box.label == label)


def test_nothing_of_the_demo_shows_beside_own_documents():
    app = opened()
    assert "Run the demo conversation" not in [button.label for button in app.button]
    assert "Fernwhistle" not in repr([caption.value for caption in app.caption])


def test_nobody_can_become_the_demos_user(assistant):
    assistant.ask("I live in York.", user="guided-demo")
    app = opened(user="guided-demo")
    assert app.session_state.user == "default" and "kept for the demo" in app.toast[0].value
    assert picker(app, "User").options == ["default"]


def test_an_open_tab_drops_its_draft_of_an_erased_fact(assistant, home):
    assistant.ask("I live in York.")
    app, key = opened(), f"draft_fact_{assistant.facts().all()[0].id}"
    app.session_state.kept_defaults[key], app.session_state[key] = {}, {"text": {"now": "I live in Yorkshire."}}
    (file,) = checked(app.run()) and (home / "tabs").iterdir()
    assert "York" in file.read_text()
    erase_user(assistant.library.database, "default")
    app.session_state.total = 500
    assert checked(app.run()) and "York" not in file.read_text()


def test_a_bad_setting_is_a_message(monkeypatch):
    monkeypatch.setenv("RAGCORE_PROVIDER", "gpt")
    assert "provider" in opened().error[0].value


@pytest.mark.parametrize("quoted", [True, False])
def test_markup_in_an_answer_stays_text(quoted):
    html = answer_html("$5 or $10 ![x](http://127.0.0.1/x) <img src=x> [a](b) <http://127.0.0.1>", quoted=quoted)
    assert "$5 or $10 ![x](http://127.0.0.1/x) &lt;img src=x&gt; [a](b)" in html
    assert "<a " not in html


@pytest.mark.parametrize("quoted", [True, False])
def test_code_in_an_answer_is_shown_to_the_letter_and_holds_no_citations(quoted):
    code = 'if rows [1]:\n\n    print("<b>", rows[2])'
    html = answer_html(f"Use `args [1]` or rows[1]:\n```python\n{code}\n```\n[3]", quoted=quoted)
    assert f"<pre><code>{escape(code)}</code></pre>" in html
    assert "<code>args [1]</code>" in html
    assert html.count("rc-cite") == html.count("rc-copy") == 1


def test_a_command_in_a_message_is_code_and_the_rest_stays_text():
    assert message("a`b`*.pdf: run `pip install x[y]` now") == r"a\`b\`\*\.pdf\: run `pip install x[y]` now"


def test_a_label_that_changed_since_it_was_drawn_is_no_choice():
    def page():
        import streamlit as st

        from ragcore.ui.pickers import pick

        picked = st.session_state.setdefault("picked", [])
        pick("Chat", {"a": "Leave (2 turns)", "b": "Pay (1 turn)"}, "a", picked.append, key="box")

    app = AppTest.from_function(page).run()
    # As a browser reports it: by the label that it was last sent.
    states = app._tree.get_widget_states()
    states.widgets[0].string_value = "Leave (1 turn)"
    assert app._run(states).session_state.picked == []
    assert app.selectbox[0].set_value("b").run().session_state.picked == ["b"]


def test_a_rerun_that_was_sent_before_the_app_moved_a_picker_does_not_move_it_back():
    def page():
        import streamlit as st

        from ragcore.ui.pickers import pick

        chosen = st.session_state.setdefault("chosen", ["a"])
        pick("Log", {"a": "Old", "b": "New"}, chosen[-1], chosen.append, key="box")

    app = AppTest.from_function(page).run()
    late = app._tree.get_widget_states()
    app.session_state.chosen.append("b")
    app.run()
    for _ in range(2):
        assert app._run(late).session_state.chosen == ["a", "b"]


def test_a_question_that_is_submitted_twice_is_asked_once(assistant):
    released = threading.Event()
    with OpenAIServer(lambda body: released.wait(120) and "Staff get 25 days [1].") as server:
        app = use_server(opened(), server)
        for _ in range(2):
            app.chat_input[0].set_value(QUESTION).run()
        released.set()
        checked(app)
    assert len(assistant.turns(app.session_state.conversation)) == 1


def test_only_web_and_mail_addresses_become_links():
    addresses = ['https://example.com/"form', "mailto:help@example.com", "javascript:void(0)", "../setup.md"]
    html = links_html(Link("here", address) for address in addresses)
    assert html.count("<a ") == 2
    assert 'href="https://example.com/&quot;form"' in html


@given(st.lists(st.sampled_from(["a", "(2) a", "(3) a", "b"])))
def test_no_two_choices_share_a_label(labels):
    assert len(set(distinct(dict(enumerate(labels))).values())) == len(labels)


def test_a_reload_keeps_the_place_and_the_sliders_but_no_key(assistant, home):
    assistant.library.create("other").add("leave.md", LEAVE)
    with OpenAIServer("Staff get 25 days [1].") as server:
        app = use_server(opened(user="ana"), server, "sk-typed")
        picker(app, "Collection").set_value("other").run()
        app.slider(key="share_history_0").set_value(40).run()
        ask(app.slider(key="total").set_value(640).run())
    again = opened(**app.query_params)
    for key in ("user", "collection", "conversation", "total", "share_history", "share_memory", "base_url"):
        assert again.session_state[key] == app.session_state[key], key
    assert "25 days" in shown(again)
    assert "sk-typed" not in repr(app.query_params) + "".join(file.read_text() for file in home.glob("tabs/*"))


def test_a_conversation_keeps_to_its_collection(assistant):
    assistant.library.create("other").add("leave.md", LEAVE)
    Assistant(assistant.settings.replace(collection="other")).ask(QUESTION, conversation="c")
    app = ask(opened(conversation="c"))
    assert [turn.collection for turn in assistant.turns("c")] == ["other", "other"]
    ask(picker(app, "Collection").set_value("default").run())
    assert len(assistant.turns("c")) == 2

    assistant.library.delete("other")
    assert "which is gone" in opened(conversation="c", collection="other").warning[0].value


def test_an_address_that_names_nothing_opens_an_empty_chat():
    app = opened(conversation="gone", collection="gone", tab="0123456789ab")
    assert not app.error
    assert "25 days" in shown(ask(app))


def test_errors_name_the_field_or_the_rules(assistant):
    app = opened()
    with OpenAIServer(Failure(404)) as server:
        ask(use_server(app, server))
    assert "RAGCORE" not in app.error[0].value
    assert app.error[0].value.count("in the sidebar") == 1

    collection = assistant.library.collection()
    collection.save_profile(replace(collection.profile(), rules="Be kind to all. " * 250))
    error = ask(opened()).error[0].value
    assert "rules" in error
    assert "shorten the question" not in error.lower()
