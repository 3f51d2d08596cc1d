"""What the assistant remembers about each user."""

import streamlit as st

from ragcore.ui import memory, session, shell
from ragcore.ui.sidebar import user_picker

shell.enter()
assistant, user = session.assistant(), session.user()

st.title("Memory", anchor=False)
st.caption(
    "Facts that a user states are kept across conversations, and compete for the memory zone by relevance and "
    "recency. A corrected fact can be restored. Pinned facts are trimmed last, and change only when the user says so."
)
if not assistant.settings.memory:
    st.warning("Memory is switched off under Features, so these facts are neither used nor added to.")
who, new = st.columns([1, 3])
with who:
    user_picker(assistant.library, key="memory_user")
with new:
    memory.adder(assistant.facts(user))
memory.listing(assistant.facts(user), assistant.conversations(user))
memory.everything(assistant.library.database, user)
