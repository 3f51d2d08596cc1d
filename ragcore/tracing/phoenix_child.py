"""The script that `phoenix_server` runs: Phoenix, for as long as stdin is open."""

import os
import signal
import sys
import threading
import time

from filelock import FileLock

_GRACE_SECONDS = 3


def _stop_with_parent(pipe: int) -> None:
    # However the parent ends, the system closes its end of the pipe.
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(0)


def main(niceness: int, lock_path: str) -> None:
    """Serve Phoenix as the environment configures it, holding the lock that tells its home that it is running."""
    if hasattr(os, "nice"):
        os.nice(niceness)
    threading.Thread(target=_stop_with_parent, args=(os.dup(0),), daemon=True).start()
    # On Windows, loading a library blocks while a thread is reading the standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    from phoenix.server.main import main as phoenix

    sys.argv = ["phoenix", "serve"]
    with FileLock(lock_path):
        phoenix()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
