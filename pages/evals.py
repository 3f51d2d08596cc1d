"""Run the collection's cases with the current sliders, and see why each failure happened."""

import streamlit as st

from ragcore.evals.runs import Runs
from ragcore.evals.suites import collection_cases
from ragcore.ui import place, session, shell
from ragcore.ui.evals import editor, launcher, results

shell.enter()
collection = session.assistant().library.collection()
settings = session.settings().model_copy(update={"collection": collection.name})
cases = collection_cases(settings)
# Asked first: a job that ends between the two looks is then still followed to its result.
job = launcher.under_way(settings)
runs = Runs(settings).recent(collection=collection.name)

launcher.header(settings, collection, cases)
place.keep("evals_view", "Results")
first, second, third = st.tabs(["Results", "Compare", "Cases"], key="evals_view", on_change="rerun")
if third.open:
    with third:
        editor.draw(settings, collection, cases)
elif second.open:
    with second:
        results.changes(settings, runs)
else:
    with first:
        if runs or job:
            results.draw(settings, runs, job)
        else:
            launcher.welcome(settings, cases)
