"""Adding, uploading and editing the collection's cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, get_args

import streamlit as st

from ragcore.agent.turn import Intent
from ragcore.evals.case_files import SUFFIXES, CaseFile, cases_csv, dump_cases, open_cases
from ragcore.evals.cases import Case, Provenance, parse_cases
from ragcore.evals.suites import add_cases, collection_cases, merge_cases, restore_cases, save_cases
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import DEMO, collection_title
from ragcore.settings import Settings
from ragcore.ui import notices
from ragcore.ui.chat.details import ROUTES
from ragcore.ui.editor import Editor, Values, discard, unsaved
from ragcore.ui.evals import labelling
from ragcore.ui.text import literal
from ragcore.ui.widgets import reporting_errors

_MAX_MEGABYTES = 50
_MAPPED_COLUMNS = 60
_UNKNOWN_SOURCES_SHOWN = 3
_COLUMNS: dict[str, Any] = {
    "question": st.column_config.TextColumn("Question", width=360),
    "answers": st.column_config.TextColumn("Answers", width=130, help="Accepted short answers."),
    "evidence": st.column_config.TextColumn("Evidence", width=260, help="Verbatim quotes from the documents."),
    "sources": st.column_config.TextColumn("Sources", width=170, help="File names, as on the Documents page."),
    "answerable": st.column_config.SelectboxColumn(
        "Answerable", options=["yes", "no"], help="No if it should decline."
    ),
    "kind": st.column_config.TextColumn("Kind", help="Any word. A multi case needs all of its answers."),
    "intent": st.column_config.SelectboxColumn("Route", options=get_args(Intent), format_func=lambda i: ROUTES[str(i)]),
    "tags": st.column_config.TextColumn("Tags", width=150, help="Words that a good answer mentions."),
    "history": st.column_config.TextColumn("History", width=150, help="Earlier messages, as a JSON list."),
    "generated": st.column_config.SelectboxColumn("Generated", options=["yes", "no"]),
    "came_from": st.column_config.SelectboxColumn("Came from", options=get_args(Provenance)),
    "id": st.column_config.TextColumn("Id"),
}


def draw(settings: Settings, collection: Collection, cases: Sequence[Case]) -> None:
    """Take questions or a file of cases. Show what a file would change, or else a grid that can be edited."""
    labelling.draw(settings, collection, cases)
    with st.expander("Add real questions", icon=":material/add_comment:", expanded=not cases):
        labelling.gather(settings)
    upload, actions = st.columns([1, 1], vertical_alignment="center")
    file = upload.file_uploader(
        "Add cases from a spreadsheet, JSONL, or a Ragas or DeepEval export",
        SUFFIXES,
        max_upload_size=_MAX_MEGABYTES,
        key=f"cases_file_{collection.name}_{st.session_state.get('cases_files_done', 0)}",
    )
    with actions.container(horizontal=True, horizontal_alignment="right"):
        for label, write in (("CSV", cases_csv), ("JSONL", dump_cases)):
            name, icon = f"cases.{label.lower()}", ":material/download:"
            st.download_button(label, partial(write, cases), name, icon=icon, disabled=not cases)
        if collection.name == DEMO and st.button("Restore the demo's cases"):
            notices.confirm(
                "Restore the demo's cases?",
                "Every case that you added to the demo or edited is lost.",
                verb="Restore",
                action=partial(_replace, collection, partial(restore_cases, settings)),
                done="Restored the demo's cases.",
            )
    with reporting_errors():
        if file:
            _preview(settings, collection, cases, _mapped(open_cases(file.name, file.getvalue()), file.file_id))
        else:
            _grid(settings, collection)
            _unknown_sources(collection, cases)


def warn_if_unsaved(collection: Collection) -> None:
    """Say so if there are edits that a run or a sweep would not see."""
    if unsaved(_key(collection)):
        st.caption(":orange[:material/edit: The cases have unsaved changes, which count only once saved under Cases.]")


def _key(collection: Collection) -> str:
    return f"cases_{collection.name}"


def _values(cases: Sequence[Case]) -> Values:
    def row(case: Case) -> dict[str, str]:
        flags = {
            "answerable": {True: "yes", False: "no", None: ""}[case.answerable],
            "generated": "yes" * case.generated,
        }
        return {name: cell or "" for name, cell in case.to_cells().items()} | flags

    return {"cases": list(map(row, cases))}


def _grid(settings: Settings, collection: Collection) -> None:
    def save(values: Values) -> Values:
        cases = parse_cases((f"Row {number}", row) for number, row in enumerate(values["cases"], 1))
        save_cases(settings, cases)
        return _values(cases)

    editor = Editor(_key(collection), lambda: _values(collection_cases(settings)))
    editor.grid("cases", _COLUMNS, height=390 if editor.values["cases"] else 180)
    editor.buttons(save, "Save cases")
    st.caption("Only the question is needed. Separate several answers, quotes, sources or tags with |.")


def _mapped(opened: CaseFile, file_id: str) -> CaseFile:
    """Let the user say what each column holds."""
    labels = {"": "Ignore"} | {field: _COLUMNS[field]["label"] for field in _COLUMNS}
    summary, chosen = st.empty(), dict(opened.columns)
    labelled = "question" in chosen.values() and {"answers", "evidence", "sources"} & set(chosen.values())
    with st.expander("Choose the columns", expanded=not labelled), st.container(horizontal=True):
        for at, (column, field) in enumerate(islice(opened.columns.items(), _MAPPED_COLUMNS)):
            index, key = list(labels).index(field or ""), f"cases_column_{file_id}_{at}"
            chosen[column] = (
                st.selectbox(literal(column), labels, index, labels.__getitem__, key=key, width=165) or None
            )
    opened = replace(opened, columns=chosen)
    summary.markdown(literal(opened.summary))
    return opened


def _preview(settings: Settings, collection: Collection, cases: Sequence[Case], opened: CaseFile) -> None:
    new, title = opened.cases(), collection_title(collection.name)
    merge = merge_cases(cases, new, opened.stated())
    st.markdown(f"**{counted(len(new), 'case')}: {merge.summary}.** Nothing is changed yet.")
    rows = [("Altered", after.question, _labels(after, before)) for before, after in merge.altered]
    rows += [("New", case.question, _labels(case, Case(question=case.question))) for case in merge.added]
    if rows:
        widths = {"Change": 70, "Question": 330, "Labels": 450}
        columns = {name: st.column_config.TextColumn(width=width) for name, width in widths.items()}
        table = [dict(zip(widths, row, strict=True)) for row in rows]
        st.dataframe(table, column_config=columns, height=min(len(rows), 7) * 35 + 38)
    with st.container(horizontal=True):
        if st.button("Apply these changes", type="primary", key="cases_add", disabled=not rows):
            notices.notify(f"Cases from {opened.name}: {add_cases(settings, new, opened.stated()).summary}.")
            _close_file()
            st.rerun()
        if cases and st.button(f"Replace all {len(cases):,} with them", key="cases_replace"):
            notices.confirm(
                f"Replace all {len(cases):,} cases of “{title}” with the {len(new):,} in {opened.name}?",
                "The present cases and their labels are lost. Download them first to keep a copy.",
                verb="Replace",
                action=partial(_replace, collection, partial(save_cases, settings, new)),
                done=f"“{title}” now has {counted(len(new), 'case')}.",
            )
        st.button("Cancel", key="cases_cancel", on_click=_close_file)


def _labels(case: Case, before: Case) -> str:
    """Describe the labels that differ from before."""
    old, new = before.to_cells(), case.to_cells()
    changed = [name for name in _COLUMNS if name != "id" and old[name] != new[name]]
    was = {name: "" if old[name] in (None, "") else f"{old[name]} → " for name in changed}
    parts = (f"{_COLUMNS[n]['label']}: {was[n]}{'none' if new[n] in (None, '') else new[n]}" for n in changed)
    return "; ".join(parts) or "None, so it cannot fail"


def _replace(collection: Collection, write: Callable[[], None]) -> None:
    write()
    discard(_key(collection))
    _close_file()


def _close_file() -> None:
    # An uploader can only be emptied under a new key.
    st.session_state.cases_files_done = st.session_state.get("cases_files_done", 0) + 1


def _unknown_sources(collection: Collection, cases: Sequence[Case]) -> None:
    known = {name for document in collection.documents() for name in (document.source, document.file)}
    unknown = sorted({source for case in cases for source in case.sources} - known)
    if known and unknown:
        named = ", ".join(unknown[:_UNKNOWN_SOURCES_SHOWN])
        st.warning(literal(f"The cases name {counted(len(unknown), 'source')} that this collection lacks: {named}."))
