"""A directory that stays accessible when it, or an ancestor, is renamed or moved within its file system."""

import fcntl
import os
import sys
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Literal

_FILE_MODE = 0o666  # before the umask, as in the built-in `open`
_MAX_PATH_BYTES = 1024  # macOS's MAXPATHLEN


class TrackedDirectory:
    """Its methods resolve names against an open descriptor, so they are correct even during a rename."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def path(self) -> Path:
        """The current path, or the last known one if the directory was deleted."""
        if not self._is_located_at(self._path):
            kernel_path = query_descriptor_path(self._descriptor)
            if self._is_located_at(kernel_path):
                self._path = kernel_path
        return self._path

    @property
    def inode(self) -> int:
        """A rename preserves it, and a copy does not."""
        return os.fstat(self._descriptor).st_ino

    def exists(self) -> bool:
        return self._is_located_at(self.path)

    def open(self, name: str, mode: Literal["rb", "wb", "ab", "xb", "a+b"]) -> IO[bytes]:
        return open(name, mode, opener=partial(os.open, mode=_FILE_MODE, dir_fd=self._descriptor))

    def read_bytes(self, name: str) -> bytes:
        with self.open(name, "rb") as file:
            return file.read()

    def create_subdirectory(self, name: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=self._descriptor)

    def remove_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)

    def write_atomically(self, name: str, data: bytes) -> None:
        """A kill or a full disk leaves the previous version intact. `name` may start with one subdirectory."""
        subdirectory, _, _ = name.rpartition("/")
        if subdirectory:
            self.create_subdirectory(subdirectory)
        temporary_name = f"{name}.part"
        try:
            self.remove_file(temporary_name)  # a leftover may be a symbolic link, which must not be followed
            with self.open(temporary_name, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_name, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        finally:
            self.remove_file(temporary_name)

    def _is_located_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False


def query_descriptor_path(descriptor: int) -> Path:
    if sys.platform == "darwin":
        buffer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MAX_PATH_BYTES))
        return Path(os.fsdecode(buffer.partition(b"\0")[0]))
    return Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))
