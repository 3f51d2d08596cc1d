from contextlib import contextmanager

from ragcore.settings import ProxySettings, Settings
from ragcore.store.database import Database
from ragcore.store.traffic import Logs
from ragcore.traffic.proxy.app import Proxy
from ragcore.traffic.proxy.recording import Recorder
from tests.api.support import running

KEY = "sk-never-stored-4471"


def user(text):
    return {"role": "user", "content": text}


def chat(turns, topic="topic"):
    """Finished turns of about 120 tokens each."""
    answers = ({"role": "assistant", "content": f"Part {n} of {topic} is fine. " * 12} for n in range(turns))
    return [message for n, answer in enumerate(answers) for message in (user(f"Tell me about {topic} {n}."), answer)]


def stored_logs():
    return Logs(Database(Settings().home))


def recorded():
    logs = stored_logs()
    return [record for log in logs.all() for _, record in logs.lines(log.id)]


@contextmanager
def proxying(upstream, *, keep=100, logs=None, token=None, **settings):
    """Yield the address of a proxy. Everything has been recorded once it ends."""
    recorder = Recorder(logs or stored_logs(), upstream, keep=keep)
    with running(Proxy(upstream, ProxySettings(**settings), recorder=recorder, token=token)) as url:
        yield url
