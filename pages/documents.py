"""The collections, their documents, and the rules and examples that go with them."""

import streamlit as st

from ragcore.ui import editor, jobs, place, readiness, session, shell
from ragcore.ui.documents import browser, header, profile, uploads

shell.enter()
library = session.assistant().library
collection = library.collection()

header.draw(library, collection)
place.keep("documents_view", "Documents")
files, rules = st.tabs(["Documents", "Rules and examples"], key="documents_view", on_change="rerun")
if rules.open:
    with rules:
        jobs.draw(readiness.job_key(collection.name))
        profile.draw(collection)
else:
    with files:
        if editor.unsaved(profile.editor_key(collection.name)):
            st.badge("Unsaved changes under Rules and examples", color="orange", icon=":material/edit:")
        uploads.draw(library, collection)
        browser.draw(collection)
