"""Getting traffic in, choosing a log, and taking it out again."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from ragcore.formatting import counted
from ragcore.store.traffic import Logs, StoredLog
from ragcore.traffic.logs import phoenix
from ragcore.traffic.logs.bodies import LineKind
from ragcore.traffic.logs.files import MAX_LOG_BYTES, WHAT_WE_READ, LogFile, add_sample, dump_log, read_log
from ragcore.ui import jobs, notices, pickers, place
from ragcore.ui.text import literal
from ragcore.ui.traffic import choices, study
from ragcore.ui.widgets import kept

_POLL_SECONDS = 3
_READINGS: dict[LineKind, str] = {
    "auto": "Whichever it looks like",
    "requests": "One request",
    "conversations": "A whole conversation",
}


def choose(logs: Logs) -> StoredLog | None:
    """Show imports under way, draw the picker, and return the chosen log or else the newest."""
    _follow_import()
    stored = {log.id: log for log in logs.all()}
    _watch(logs, set(stored))
    if not stored:
        return None
    log = stored.get(place.keep("traffic_log", 0)) or next(iter(stored.values()))
    if log.id != st.session_state.traffic_log:
        _open(log.id)
    with st.sidebar:
        titles = {id: log.title for id, log in stored.items()}
        pickers.pick("**Log**", titles, log.id, _open, key="traffic_picker")
    return log


def describe(logs: Logs, log: StoredLog, opened: StoredLog) -> None:
    """Say what kind of log this is, and offer a recording's newer requests."""
    with st.sidebar, st.container(gap="xxsmall"):
        if log.kind == "sample":
            st.badge("Sample: invented traffic", color="orange")
        if log.expired:
            st.caption(f"{counted(log.expired, 'older request')} went, to stay within the proxy's limits.")
        if log.kind == "proxy":
            _offer_newer(logs, opened)


def manage(logs: Logs, log: StoredLog) -> None:
    """Offer to add more traffic, and to download or delete this log."""
    with st.sidebar, st.container(gap="xsmall"):
        with st.popover("Add traffic", icon=":material/add:", width="stretch"), st.container(width=520):
            files, project, app = st.tabs(["Files", "Phoenix", "Connect an app"])
            with files:
                _uploader(logs)
                _sample_button(logs)
            with project:
                _phoenix(logs)
            with app:
                _connection()
        with st.container(horizontal=True, gap="xsmall", horizontal_alignment="distribute"):
            export = partial(_export, logs, log.id)
            st.download_button("Download the log", export, "traffic.jsonl", type="tertiary", on_click="ignore")
            if st.button("Delete the log", key=f"traffic_delete_{log.id}", type="tertiary"):
                running = " A proxy that is still running starts a new log." if log.kind == "proxy" else ""
                notices.confirm(
                    f"Delete “{log.title}”?",
                    f"Its {counted(log.requests, 'request')} will be gone from ragcore for good.{running}",
                    action=partial(_delete, logs, log.id),
                    done=f"Deleted “{log.title}”.",
                )


def welcome(logs: Logs) -> None:
    """Show the ways to begin."""
    st.header("Find out why your app's bill is what it is", anchor=False)
    st.write(
        "Bring the requests that your bot or agent already sends. You will see where the money goes, which policy "
        "would cut it, and what that would lose. No language model is called."
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        _sample_button(logs, primary=True)
        st.caption("An invented shop's agent runs and support chats, with an invented bill.")
    ways: dict[str, Callable[[], None]] = {
        "Upload a log": partial(_uploader, logs),
        "Read a Phoenix project": partial(_phoenix, logs),
        "Connect an app": _connection,
    }
    for column, (title, draw) in zip(st.columns(len(ways), border=True), ways.items(), strict=True):
        with column:
            st.subheader(title, anchor=False)
            draw()


@st.fragment(run_every=_POLL_SECONDS)
def _watch(logs: Logs, listed: set[int]) -> None:
    now = logs.all()
    if {log.id for log in now} != listed:
        for log in now:
            if listed and log.kind == "proxy" and log.id not in listed:
                notices.notify(f"There is a new log, “{log.title}”.")
        st.rerun()


@st.fragment(run_every=_POLL_SECONDS)
def _offer_newer(logs: Logs, opened: StoredLog) -> None:
    now = next((log for log in logs.all() if log.id == opened.id), opened)
    newer = now.requests + now.expired - opened.requests - opened.expired
    if newer and st.button(f"Add {counted(newer, 'new request')}", icon=":material/refresh:", key="traffic_refresh"):
        study.forget(opened.id)
        st.rerun()


def _connection() -> None:
    st.caption("Start the proxy, and change the app's base URL:")
    st.code("ragcore proxy --upstream https://api.openai.com/v1", "bash", wrap_lines=True)
    st.code('OpenAI(base_url="http://127.0.0.1:8787/v1")', "python", wrap_lines=True)
    st.caption("Requests pass through unchanged and appear here. The app's key is passed on, and never stored.")


def _uploader(logs: Logs) -> None:
    # A new key empties the widget.
    key = f"traffic_upload_{st.session_state.setdefault('traffic_uploads', 0)}"

    def uploaded() -> None:
        # A rerun that overtakes another can report the same upload again; by then the key has moved on.
        if key.endswith(f"_{st.session_state.traffic_uploads}") and (files := st.session_state.get(key)):
            st.session_state.traffic_uploads += 1
            names = pickers.distinct(dict(enumerate(file.name for file in files)))
            contents = {names[at]: file.getvalue() for at, file in enumerate(files)}
            reading = st.session_state.traffic_reading
            _import(logs, f"Importing {files[0].name}", lambda _: read_log(contents, reading))

    st.file_uploader(
        "Files that you drop together make one log",
        accept_multiple_files=True,
        max_upload_size=MAX_LOG_BYTES // 2**20,
        key=key,
        on_change=uploaded,
    )
    st.caption(literal(WHAT_WE_READ))
    st.selectbox(
        "A bare list of messages is",
        list(_READINGS),
        format_func=_READINGS.__getitem__,
        help="A conversation stands for one request before each of the assistant's replies.",
        **kept("traffic_reading"),
    )


def _phoenix(logs: Logs) -> None:
    with st.form("traffic_phoenix", border=False):
        url = st.text_input("Phoenix's address", "http://localhost:6006")
        project = st.text_input("Project", "default")
        key = st.text_input("API key, if it needs one", type="password")
        if st.form_submit_button("Read the project"):
            read = partial(phoenix.read_project, url, project, key=key)
            _import(logs, f"Reading {project} from Phoenix", lambda job: read(progress=job.progress))
            st.rerun()


def _sample_button(logs: Logs, *, primary: bool = False) -> None:
    st.button("Load the sample", type="primary" if primary else "secondary", on_click=lambda: _open(add_sample(logs)))


def _import(logs: Logs, title: str, read: Callable[[jobs.Job], LogFile]) -> None:
    def work(job: jobs.Job) -> tuple[int, str]:
        file = read(job)
        job.progress(1, 2, "Storing")
        return file.store(logs), file.summary

    jobs.dismiss(_import_key())
    jobs.start(_import_key(), title, work)


def _follow_import() -> None:
    """Open what this tab imported. A failure stays until the user moves on."""
    for job in jobs.draw(_import_key()):
        if job.result:
            log, summary = job.result
            _open(log)
            notices.notify(summary)


def _import_key() -> str:
    return f"traffic/import/{st.session_state.tab}"


def _open(log: int) -> None:
    jobs.dismiss(_import_key())
    st.session_state.traffic_log = log
    choices.reset()


def _export(logs: Logs, log: int) -> str:
    return "".join(dump_log(logs, log))


def _delete(logs: Logs, log: int) -> None:
    study.forget(log)
    logs.delete(log)
