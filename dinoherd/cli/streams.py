"""Standard streams that discard their output once the reader is gone: a closed pipe, or a closed terminal."""

import errno
import io
import os
import sys
from collections.abc import Buffer
from pathlib import Path
from typing import TextIO, override

_DISCONNECTED_ERRNOS = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class _OutputFile(io.FileIO):
    is_disconnected = False

    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _DISCONNECTED_ERRNOS:
                raise
        self.is_disconnected = True
        _redirect_to_null(self.fileno())  # also for native code, and for subprocesses that start later
        return super().write(data)


def guard_standard_streams() -> None:
    """Covers every writer in the process: commands, the progress bar, libraries, envs, and the flush at exit."""
    sys.stdout = _reopen_stream(sys.stdout)
    sys.stderr = _reopen_stream(sys.stderr)


def is_stdout_disconnected() -> bool:
    file = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(file, _OutputFile) and file.is_disconnected


def _reopen_stream(stream: TextIO | None) -> TextIO:
    if stream is None:  # the process started with this descriptor closed
        return Path(os.devnull).open("w", encoding="utf-8")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.flush()
    buffer = io.BufferedWriter(_OutputFile(stream.fileno(), "w", closefd=False))
    is_line_buffered = stream.line_buffering or stream.write_through  # the latter under `python -u`
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=is_line_buffered)


def _redirect_to_null(descriptor: int) -> None:
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), descriptor)
