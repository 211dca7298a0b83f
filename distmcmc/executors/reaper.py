"""A script that cleans up after a killed driver: `reaper.py DIRECTORY PID...`.

Ray's daemons exit with the driver, but their child processes would wait a minute for them. When
standard input closes, this kills the children of each PID and deletes DIRECTORY.
"""

import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import psutil

_POLL_INTERVAL_S = 2


def clean_up_after_driver(directory: str, daemon_pids: Sequence[int]) -> None:
    """Track the daemons' children until the driver's pipe closes, and then kill them."""
    daemons = [psutil.Process(pid) for pid in daemon_pids]
    child_processes = set()
    # On Windows, select() does not accept a pipe.
    stdin_reader = threading.Thread(target=sys.stdin.read)
    stdin_reader.start()
    while True:
        for daemon in daemons:
            with suppress(psutil.Error):
                child_processes.update(daemon.children())
        stdin_reader.join(timeout=_POLL_INTERVAL_S)
        if not stdin_reader.is_alive():
            break
    for process in child_processes:
        with suppress(psutil.Error):
            process.kill()  # psutil checks that the PID has not been reused.
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    clean_up_after_driver(sys.argv[1], [int(pid) for pid in sys.argv[2:]])
