"""The sidebar's choice of model, against loopback servers."""

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from scripts import dashboard
from tests.servers import Failure, GeminiServer, OpenAIServer


def section():
    import streamlit as st

    from ragcore.ui import connection, session

    session.start()
    connection.draw(session.settings())
    session.save()
    st.session_state.chosen = session.settings()


def opened(**state):
    app = AppTest.from_function(section, default_timeout=120).run()
    for key, value in state.items():
        app.session_state[key] = value
    assert not app.run().exception
    return app


def press(app, label):
    assert not next(button for button in app.button if button.label == label).click().run().exception
    return app


@pytest.mark.parametrize(
    ("name", "field"), [("ollama", "ollama_url"), ("lm_studio", "lm_studio_url"), ("openai", "base_url")]
)
def test_a_servers_models_are_listed_and_the_chosen_one_is_tested(name, field, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    with OpenAIServer(models=["small", "large"]) as server:
        app = opened(provider=name, **{field: server.url})
        assert app.selectbox(key=f"model_{name}").options == ["large", "small"]
        assert "lists large" in press(app, "Test").error[0].value
        app.selectbox(key=f"helper_model_{name}").set_value("small")
        assert not app.selectbox(key=f"model_{name}").set_value("large").run().error
        assert press(app, "Test").success[0].value == "large answers."
    assert (app.session_state.chosen.model, app.session_state.chosen.helper_model) == ("large", "small")
    assert "for-openai-alone" not in repr(server.requests)


def test_a_bad_key_is_named_in_the_pages_words(monkeypatch):
    with GeminiServer(Failure(401)) as server:
        monkeypatch.setenv("RAGCORE_PROVIDER", "gemini")
        monkeypatch.setenv("RAGCORE_BASE_URL", server.url)
        app = press(opened(key_gemini="typed-secret"), "Test")
    assert "rejected the API key" in app.error[0].value
    assert "GOOGLE" not in app.error[0].value


def test_another_server_with_no_address_is_not_taken_for_openai():
    app = press(opened(provider="openai", key_openai="for-my-server"), "Test")
    assert "address must look like" in app.error[0].value


@pytest.mark.parametrize(
    "typed", ["https://me:secret@llm.example/v1", "llm.example?key=secret", "http://me:secret#1@a"]
)
def test_a_key_in_an_address_is_not_saved(home, typed):
    opened(base_url=typed)
    saved = "".join(file.read_text() for file in (home / "tabs").iterdir())
    assert "base_url" in saved and "secret" not in saved


@pytest.mark.slow
def test_a_typed_model_survives_a_reload_and_a_typed_key_does_not(tab, home):
    with OpenAIServer(models=["small", "large"]) as server:
        page = tab(provider="openai", base_url=server.url, rerank=False)
        page.get_by_text("Model and key").click()
        key = page.get_by_role("textbox", name="API key")
        key.fill("typed-secret")
        key.press("Enter")
        dashboard.settle(page)
        page.get_by_role("combobox", name="Model").first.click()
        page.keyboard.type("unlisted")
        page.get_by_role("option").filter(has_text="unlisted").click()
        dashboard.settle(page)
        for reloaded in (False, True):
            if reloaded:
                dashboard.reload(page)
                page.get_by_text("Model and key").click()
            dashboard.press(page, "Test")
            expect(page.get_by_text("unlisted answers.")).to_be_visible()
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer typed-secret", "Bearer none"]
    assert "typed-secret" not in page.url + "".join(file.read_text() for file in (home / "tabs").iterdir())
