"""Find the smallest budget that keeps quality, and hand over the proof."""

import streamlit as st

from ragcore.store.presets import Presets
from ragcore.ui import place, shell
from ragcore.ui.evals import editor
from ragcore.ui.lab import advice, tabs
from ragcore.ui.lab.bench import header, load

shell.enter()
bench = load()
library = bench.assistant.library

header(bench)
place.keep("lab_view", "Recommendation")
curve, cost, timeline, saved, cases = st.tabs(
    ["Recommendation", "Cost", "Timeline", "Presets", "Cases"], key="lab_view", on_change="rerun"
)
if cost.open:
    with cost:
        tabs.savings(bench)
elif timeline.open:
    with timeline:
        tabs.conversations(bench.assistant)
elif saved.open:
    with saved:
        tabs.presets(Presets(library.database))
elif cases.open:
    with cases:
        editor.draw(bench.settings, library.collection(), bench.suite.cases if bench.suite else ())
        advice.drafting(bench, key="lab_draft_more")
else:
    with curve:
        if bench.findings:
            advice.draw(bench, bench.findings)
        else:
            advice.welcome(bench)
