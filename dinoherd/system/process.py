"""Subprocesses and temporary directories that cannot outlive this process, even after SIGKILL.

A watchdog shell blocks on a pipe whose write end only this process holds. However this process exits, the kernel
closes the pipe and the shell cleans up. The shell runs in its own session, so Ctrl-C does not reach it, and it is a
grandchild of this process, since Ray kills the direct children of a worker that exits.
"""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

# A graceful shutdown sends SIGTERM and waits up to 5 s. In either case, the whole process group then gets SIGKILL.
_RUN_SCRIPT = """
printf %s "$WATCHDOG_STDIN" | "$@" & program=$!
read -r _
if [ "$WATCHDOG_GRACEFUL" ]; then kill $program; (/bin/sleep 5; kill -s KILL 0) & wait $program; fi
kill -s KILL 0
"""
# Retries once, since subprocesses that are being killed at the same time may still write to the directory.
_REMOVE_SCRIPT = 'read -r _; /bin/rm -rf "$1" || { /bin/sleep 2; /bin/rm -rf "$1"; }'
# Kills at the end of input. A line of input cancels the kill.
_KILL_SCRIPT = 'read -r _ || kill -s KILL -- "$@"'


@contextmanager
def managed_process(
    command: Sequence[str],
    working_directory: Path,
    log_path: Path,
    *,
    stdin: str = "",
    env: Mapping[str, str] = {},
    graceful: bool = False,
    pass_fds: Sequence[int] = (),
) -> Iterator[None]:
    """Runs `command` for the duration of the block. It inherits the file descriptors in `pass_fds`."""
    variables = {**os.environ, **env, "WATCHDOG_STDIN": stdin, "WATCHDOG_GRACEFUL": "yes" if graceful else ""}
    with (
        log_path.open("ab") as log,
        _start_watchdog(_RUN_SCRIPT, *command, cwd=working_directory, env=variables, stdout=log, pass_fds=pass_fds),
    ):
        yield


@contextmanager
def connected_process(
    command: Sequence[str], working_directory: Path, log_path: Path, *, env: Mapping[str, str] = {}
) -> Iterator[socket.socket]:
    """Runs `command` for the duration of the block, and yields a socket that is connected to its standard input.

    The socket pair has no address, so no other process can connect to it. Unlike in `managed_process`, the watchdog is
    not the command's parent: it would inherit the socket, and keep it open after the command has exited.
    """
    connection, child_connection = socket.socketpair()
    with connection, ExitStack() as stack:
        with child_connection, log_path.open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=working_directory,
                env={**os.environ, **env},
                stdin=child_connection.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stack.callback(process.wait)
        stack.callback(_kill_process_group, process.pid)
        stack.enter_context(kill_on_parent_exit([-process.pid]))
        yield connection


@contextmanager
def kill_on_parent_exit(pids: Sequence[int]) -> Iterator[None]:
    """Kills `pids` only if this process dies inside the block. A negative value is a process group, as for kill(2)."""
    with _start_watchdog(_KILL_SCRIPT, *map(str, pids), stdout=subprocess.DEVNULL) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"cancel\n")


@contextmanager
def temporary_directory() -> Iterator[Path]:
    # Ignores TMPDIR: a long path would exceed the limit for the Unix sockets that Ray and Chromium create here.
    path = tempfile.mkdtemp(prefix="dinoherd-", dir="/tmp")
    with _start_watchdog(_REMOVE_SCRIPT, path, stdout=subprocess.DEVNULL):
        yield Path(path)


def find_free_port(host: str = "127.0.0.1") -> int:
    with socket.socket() as probe:
        probe.bind((host, 0))
        return int(probe.getsockname()[1])


def _kill_process_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of only zombies
        os.killpg(group_id, signal.SIGKILL)


def _start_watchdog(script: str, *arguments: str, **popen_options: Any) -> subprocess.Popen[bytes]:
    """Returns the shell. Exiting its `with` block closes the pipe and waits for the cleanup."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"({script}); exit", "dinoherd-watchdog", *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        **popen_options,
    )
