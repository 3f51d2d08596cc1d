"""Your own app's requests: where the money goes, which policy would cut it, and what that would lose."""

import streamlit as st

from ragcore.store.database import Database
from ragcore.store.traffic import Logs
from ragcore.ui import session, shell
from ragcore.ui.traffic import page, sources
from ragcore.ui.traffic.study import open_study

shell.enter()
logs = Logs(Database(session.settings().home))
log = sources.choose(logs)
if log is None:
    sources.welcome(logs)
else:
    # One slot, with or without a progress bar, so that what follows keeps its place.
    with st.container():
        study = open_study(logs, log)
    sources.describe(logs, log, study.log)
    if study.replay:
        page.draw(study, study.replay)
    sources.manage(logs, log)
