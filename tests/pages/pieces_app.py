"""A page made of the shared pieces alone, over a JSON file in the home."""

import json
import time

import streamlit as st

from ragcore.ui import jobs, notices, session
from ragcore.ui.editor import Editor
from ragcore.ui.pickers import pick, pick_row
from ragcore.ui.widgets import number

session.start()
home = session.settings().home
file = home / "thing.json"


def save(values):
    file.write_text(json.dumps(values))


def wait_for_a_file(job):
    while not (home / "go").exists():
        job.progress(1, 2, "Looking")
        time.sleep(0.05)
    return "Found it"


if st.toggle("Show the editor", value=True):
    editor = Editor("thing", lambda: json.loads(file.read_text()))
    editor.field(st.text_input, "rules", "Rules")
    editor.grid("rows", {"name": "Name", "note": "Note"}, height=150)
    editor.buttons(save)

number("Price", "price", 0.3, min_value=0.0)
clicks = st.session_state.setdefault("clicks", [])
pick_row({"File": ["twin", "twin"]}, ["a", "b"], clicks[-1] if clicks else None, clicks.append, key="files")
st.text(f"Clicked: {' '.join(clicks)}.")


@st.fragment(run_every=0.05)
def rerun_all_the_time():
    if time.monotonic() - st.session_state.drawn_at > 0.04:
        st.rerun()


picks = st.session_state.setdefault("picks", [])
st.session_state.drawn_at = time.monotonic()
moved_to = int(st.text_input("Move to", "0"))
pick("Step", {n: f"Step {n}" for n in range(12)}, picks[-1] if picks else moved_to, picks.append, key="step")
st.text(f"Picks: {picks}")
st.session_state.run_count = st.session_state.get("run_count", 0) + 1
st.html(f'<p id="run-count">{st.session_state.run_count}</p>')
if st.toggle("Keep rerunning"):
    rerun_all_the_time()

if st.button("Look"):
    jobs.start("look", "A search", wait_for_a_file)
for job in jobs.draw("look"):
    st.text(job.result or "Nothing found")
notices.draw()
session.save()
