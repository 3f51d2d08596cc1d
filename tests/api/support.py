import threading
from contextlib import contextmanager

from ragcore import serving


@contextmanager
def running(app):
    """Serve an ASGI app on a free loopback port, and yield its address."""
    with serving.listen("127.0.0.1", 0, token=None) as socket:
        server = serving.create_server(app)
        thread = threading.Thread(target=server.run, args=([socket],))
        url = f"http://127.0.0.1:{socket.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
