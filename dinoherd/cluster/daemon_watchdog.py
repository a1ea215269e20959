"""Kills what remains of a local Ray cluster, and then removes its directory, however the driver exits.

A worker that is still starting outlives its raylet, and recreates the directory. Each worker has its own process group,
so only the session identifies it. Run as a script, this file is the watchdog process.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def start_daemon_watchdog(directory: Path) -> Iterator[Callable[[int], None]]:
    """Yields a function that registers the ID of a session to kill. The block's exit waits for the cleanup."""
    command = [sys.executable, "-P", __file__, str(directory)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, start_new_session=True
    ) as watchdog:
        yield lambda session_id: print(session_id, file=watchdog.stdin, flush=True)


def _kill_sessions(session_ids: set[int]) -> None:
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if pid and os.getsid(pid) in session_ids:  # 0 would mean this process
                os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _kill_sessions({int(line) for line in sys.stdin})  # the input ends when the driver closes the pipe or dies
    shutil.rmtree(sys.argv[1], ignore_errors=True)
