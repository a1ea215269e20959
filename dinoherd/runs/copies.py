"""Copies of a run: its policy, checkpoint, tables and logs, without the replay."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from dinoherd.errors import BadInput
from dinoherd.runs.clone_results import CLONE
from dinoherd.runs.directory import (
    CHECKPOINT,
    CONFIG,
    EPISODES,
    EVENTS_LOG,
    FAILURE_LOG,
    MEDIA,
    POLICY,
    PROGRESS,
    SUMMARY,
    TENSORBOARD,
    WARM_START,
    RunDirectory,
    is_run_directory,
    require_run,
    require_unoccupied,
)

_DATA_FILES = (CHECKPOINT, POLICY, PROGRESS, EPISODES, CLONE, EVENTS_LOG, FAILURE_LOG)
# These identify a run directory. They are copied last, so that a partial copy is not mistaken for a run.
_MARKER_FILES = (CONFIG, SUMMARY)
_SUBDIRECTORIES = (MEDIA, WARM_START, TENSORBOARD)
_NESTED_FILE_PATTERN = re.compile(rf"({'|'.join(_SUBDIRECTORIES)})/\w[\w.-]*(?<!\.part)")


def list_files_to_copy(run_path: Path) -> list[str]:
    """Returns paths relative to `run_path`, in the order in which to copy them."""
    require_run(run_path)
    nested_files = [
        f"{subdirectory}/{path.name}"
        for subdirectory in _SUBDIRECTORIES
        for path in (run_path / subdirectory).glob("*")
    ]
    names = (*_DATA_FILES, *nested_files, *_MARKER_FILES)
    return sort_files_to_copy(name for name in names if (run_path / name).is_file())


def sort_files_to_copy(names: Iterable[str]) -> list[str]:
    """Returns those of `names` that belong in a copy: the checkpoint first, and the summary last."""
    copied_names = set(filter(_is_copied, names))
    nested_files = sorted(copied_names.difference(_DATA_FILES, _MARKER_FILES))
    return [name for name in (*_DATA_FILES, *nested_files, *_MARKER_FILES) if name in copied_names]


def save_copy(output_directory: Path, names: Sequence[str], read_file: Callable[[str], bytes]) -> None:
    """Copies the files in `names`. `output_directory` may be an earlier copy, unless it has diverged since."""
    files = {name: read_file(name) for name in names if _is_copied(name)}
    if not _is_earlier_copy(output_directory, files.get(PROGRESS, b"")):
        if is_run_directory(output_directory):
            raise BadInput(
                f"{output_directory} contains another run, or has been trained on since it was fetched:"
                " choose another --out"
            )
        require_unoccupied(output_directory)
    with closing(RunDirectory(output_directory, print)) as run_directory, run_directory.log_failures():
        for name, data in files.items():
            run_directory.save(name, data)
        run_directory.reopen()


def _is_copied(name: str) -> bool:
    return name in _DATA_FILES or name in _MARKER_FILES or bool(_NESTED_FILE_PATTERN.fullmatch(name))


def _is_earlier_copy(directory: Path, source_progress: bytes) -> bool:
    """Whether the progress table in `directory` has at least one row, and is a prefix of the source's."""
    path = directory / PROGRESS
    if not path.is_file():
        return False
    progress = path.read_bytes()
    return progress.count(b"\n") >= 2 and source_progress.startswith(progress)
