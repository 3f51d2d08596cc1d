"""The conversation, beside the account of what each answer's request held."""

import streamlit as st

from ragcore.models.providers import get_provider_capabilities
from ragcore.ui import connection, readiness, session, shell
from ragcore.ui.chat import asking, comparison, demo, panel, transcript, welcome
from ragcore.ui.chat.preview import inspect
from ragcore.ui.text import literal

shell.enter()
assistant = session.assistant()
settings, collection = assistant.settings, assistant.library.collection()
unanswered, active = asking.collect()
turns = transcript.shown_turns(assistant)
guided = bool(session.in_demo() and turns and not active)
view = inspect(assistant, turns) if turns else None

left, right = st.columns([8, 11], gap="medium")
# The inspector is drawn first, so that the pie follows a slider without waiting for the transcript.
with right, st.container(gap="xsmall"):
    if view:
        panel.draw(assistant, turns, view, busy=bool(active))
    else:
        welcome.explanation(settings.budget)
with left, st.container(key="conversation_column", gap="xsmall"):
    transcript.toolbar(assistant)
    messages = st.container(height=600, key="transcript", gap="xsmall", autoscroll=False)
    prompt = "Ask your own question, in a new conversation" if session.in_demo() else "Ask about the documents"
    st.chat_input(prompt, key="question", on_submit=lambda: asking.ask(st.session_state.question))
    with st.container(horizontal=True, vertical_alignment="center"):
        if get_provider_capabilities(settings.provider).can_generate:
            st.caption(literal(f"Answers come from {settings.model or 'the default model'} ({connection.label()})."))
        else:
            st.caption("Local mode quotes the documents. It is not a language model.")
        # Here it stands still while the answer grows.
        if active:
            st.button("Stop", icon=":material/stop:", key=f"stop_{id(active[0])}", on_click=active[0].stop.set)
        elif session.in_demo() and (script := collection.profile().demo_conversation):
            st.button("Run it again", icon=":material/replay:", type="tertiary", on_click=demo.start, args=(script,))
    if view and guided:
        demo.guide(turns, view.position)
with messages:
    if view:
        transcript.draw(turns, view, collection.name, unanswered)
    elif not active and not unanswered:
        welcome.invitation(collection)
    asking.draw([question for question in unanswered if question.position > max(turns, default=-1)], active)
    if not active and (collection.ready or readiness.get_ready(collection)):
        readiness.warm_up(settings.embedder, settings.rerank)
comparison.draw()
