"""File locks. The kernel releases a lock when its last holder exits, so a dead process never blocks another."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

from dinoherd.errors import BadInput

_RETRY_SECONDS = 0.02


def acquire_lock(path: Path, timeout_seconds: float) -> BinaryIO | None:
    """Returns the open file, which holds an exclusive lock until it is closed, or None after the timeout."""
    file = path.open("a+b", buffering=0)
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() > deadline:
                file.close()
                return None
            time.sleep(_RETRY_SECONDS)


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def require_usable_directory(directory: Path, marker_name: str, kind: str) -> None:
    """Accepts a `directory` that is missing, empty, or of this `kind`, which the file `marker_name` identifies."""
    leftovers = {f"{kind}.lock", f"{marker_name}.part"}
    names = {path.name for path in directory.glob("*")} - leftovers
    if directory.is_file() or (names and marker_name not in names):
        raise BadInput(f"{directory} exists and is neither a {kind} nor an empty directory: choose another --out")


def lock_directory(directory: Path, marker_name: str, kind: str) -> BinaryIO:
    """Creates `directory` if `require_usable_directory` accepts it, and returns its open lock file."""
    try:
        require_usable_directory(directory, marker_name, kind)
        directory.mkdir(parents=True, exist_ok=True)
        lock_file = acquire_lock(directory / f"{kind}.lock", timeout_seconds=0)
    except OSError as error:
        raise BadInput(f"cannot write a {kind} in {directory} ({error.strerror}): choose another --out") from None
    if lock_file is None:
        raise BadInput(f"another process is writing the {kind} in {directory}: stop it, or choose another --out")
    return lock_file
