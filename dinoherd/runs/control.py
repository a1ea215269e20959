"""Control requests to a live run, over a Unix socket in a directory that only the run's owner can access."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from dinoherd.errors import BadInput, RunFailed
from dinoherd.runs.directory import LOCK, RunDirectory, require_run
from dinoherd.system.locks import is_locked
from dinoherd.system.process import temporary_directory
from dinoherd.system.tracked_directory import TrackedDirectory

_MAX_MESSAGE_BYTES = 4096
_CLIENT_TIMEOUT_SECONDS = 1
_POLL_SECONDS = 0.1


class ControlRequest(msgspec.Struct):
    actors: int | None = None  # the new actor count; None requests a stop


class _ControlResponse(msgspec.Struct):
    """Field names are wire names: the client and the driver may be of different releases."""

    text: str
    is_rejected: bool = msgspec.field(name="refused", default=False)


class ControlServer:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener

    def handle_pending_request(self, handler: Callable[[ControlRequest], str]) -> None:
        """Responds to one request, or returns immediately if none is pending."""
        with suppress(BlockingIOError, ConnectionError, TimeoutError):
            connection, _ = self._listener.accept()
            with connection:
                connection.settimeout(_CLIENT_TIMEOUT_SECONDS)
                try:
                    request = msgspec.json.decode(connection.recv(_MAX_MESSAGE_BYTES), type=ControlRequest)
                    response = _ControlResponse(handler(request))
                except (BadInput, msgspec.DecodeError) as error:
                    response = _ControlResponse(str(error), is_rejected=True)
                connection.sendall(msgspec.json.encode(response))


@contextmanager
def open_control_server(run_directory: RunDirectory) -> Iterator[ControlServer]:
    # The path of the run directory may be too long for a Unix socket.
    with temporary_directory() as socket_directory, socket.socket(socket.AF_UNIX) as listener:
        socket_path = socket_directory / "control"
        listener.bind(str(socket_path))
        listener.listen()
        listener.setblocking(False)
        with run_directory.publish_control_socket(socket_path):
            yield ControlServer(listener)


def send_request(run_path: Path, request: ControlRequest) -> str | None:
    """Returns the driver's response, or None if the run is not live or exits before it responds."""
    require_run(run_path)
    lock_path = run_path / LOCK
    while is_locked(lock_path):
        socket_path = lock_path.read_text(encoding="utf-8")
        if not socket_path:  # the driver is starting or exiting
            time.sleep(_POLL_SECONDS)
            continue
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(socket_path)
                connection.sendall(msgspec.json.encode(request))
                data = connection.recv(_MAX_MESSAGE_BYTES)
            except (FileNotFoundError, PermissionError, ConnectionError) as error:
                if is_locked(lock_path) and lock_path.read_text(encoding="utf-8") == socket_path:
                    raise RunFailed(
                        f"cannot connect to the driver of {run_path} ({error.strerror}):"
                        " run this command on the same machine and as the same user"
                    ) from None
                continue
        if data:
            response = msgspec.json.decode(data, type=_ControlResponse)
            if response.is_rejected:
                raise BadInput(response.text)
            return response.text
    return None


def wait_for_exit(run_path: Path) -> None:
    directory = TrackedDirectory(run_path)
    while is_locked(directory.path / LOCK):
        time.sleep(_POLL_SECONDS)
