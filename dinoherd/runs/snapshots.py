"""Temporary local copies of a remote run's files, which every reader of a run directory accepts."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Protocol

from dinoherd.errors import BadInput
from dinoherd.metrics.progress import Progress
from dinoherd.runs.directory import CONFIG, EVENTS_LOG, LOCK, PROGRESS, SUMMARY
from dinoherd.system.locks import acquire_lock
from dinoherd.system.process import temporary_directory

TAIL_BYTES = 32_768
TAIL_LINES = 64

type Files = Mapping[str, bytes | None]  # by path relative to the run directory; None for a missing file


class RunSource(Protocol):
    """Both methods return None if the file does not exist."""

    def read_file(self, name: str) -> bytes | None: ...

    def read_tail(self, name: str) -> bytes | None:
        """Returns the last `TAIL_BYTES` or `TAIL_LINES` of the file. The first line may be partial."""


def read_status_files(source: RunSource) -> Files:
    """Returns what `status` and `logs` need. The progress table has only its last rows."""
    files = {name: source.read_file(name) for name in (SUMMARY, CONFIG, EVENTS_LOG)}
    return files | {PROGRESS: _restore_progress_header(source.read_tail(PROGRESS) or b"")}


@contextmanager
def open_snapshot(run: str, files: Files, *, is_live: bool = False) -> Iterator[Path]:
    """Yields a directory with `files`, which is locked if the run `is_live`. Errors in the block name `run` instead."""
    with temporary_directory() as parent, ExitStack() as stack:
        path = parent / (PurePosixPath(run).name.lstrip(".") or "run")  # a report shows this name
        path.mkdir()
        for name, data in files.items():
            if data is not None:
                (path / name).parent.mkdir(exist_ok=True)
                (path / name).write_bytes(data)
        if is_live and (lock_file := acquire_lock(path / LOCK, timeout_seconds=0)):
            stack.enter_context(lock_file)
        with rename_in_errors(path, run):
            yield path


@contextmanager
def rename_in_errors(path: Path, run: str) -> Iterator[None]:
    """Replaces `path` with `run`, which is the name that the user knows, in the message of a `BadInput`."""
    try:
        yield
    except BadInput as error:
        raise BadInput(str(error).replace(str(path), run)) from None


def _restore_progress_header(tail: bytes) -> bytes:
    """Columns are only ever added at the end, so their count determines their names."""
    if not tail or tail.startswith(f"{Progress._fields[0]},".encode()):
        return tail
    _, _, rows = tail.partition(b"\n")
    column_count = rows.partition(b"\n")[0].count(b",") + 1
    columns = [*Progress._fields, *(f"column_{index}" for index in range(column_count))][:column_count]
    return f"{','.join(columns)}\n".encode() + rows
