"""Reads a run's config, tables and events, even while the run is live or after a kill during a write."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from dinoherd.configs import loading
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.runs.directory import CONFIG, EPISODES, EVENTS_LOG, LOCK, MEDIA, PROGRESS
from dinoherd.system.locks import is_locked

if TYPE_CHECKING:
    from numpy.typing import NDArray

type Row = dict[str, float]  # empty cells are omitted

_EPISODE_DTYPE = [("seconds", "f8"), ("env_steps", "f8"), ("kind", "S5"), ("score", "f8")]
_BYTES_PER_EVENT = 1000  # a generous estimate, to read only the tail of the log


class EventLog(NamedTuple):
    lines: list[str]
    is_live: bool  # whether more lines may follow

    @classmethod
    def read(cls, run_path: Path) -> Self:
        is_live = is_locked(run_path / LOCK)  # first, so that the lines of a run that has ended are complete
        return cls(read_events(run_path), is_live)


def read_settings(run_path: Path) -> Settings:
    """Returns the settings for display only: any code that they name has not been trusted."""
    preset, overrides = loading.read_config(str(run_path / CONFIG))
    return loading.resolve_settings(preset, overrides)


def read_progress(run_path: Path, tail_bytes: int | None = None) -> list[Row]:
    """Returns the rows of the progress table, or only those within its last `tail_bytes`."""
    path = run_path / PROGRESS
    header, body = _read_complete_lines(path, tail_bytes)
    try:
        return [_parse_progress_row(header, cells) for cells in csv.reader(io.StringIO(body, newline=None)) if cells]
    except (ValueError, KeyError, csv.Error) as error:
        raise _make_corrupt_table_error(path, error) from None


def read_episodes(run_path: Path) -> NDArray[Any]:
    """Returns a structured array with the `seconds`, `env_steps`, `kind` and `score` of each episode."""
    import numpy as np

    path = run_path / EPISODES
    header, body = _read_complete_lines(path, tail_bytes=None)
    if not body.strip():
        return np.zeros(0, _EPISODE_DTYPE)
    try:
        column_indices = [header.index(name) for name, _ in _EPISODE_DTYPE]
        lines = io.StringIO(body, newline=None)
        return np.loadtxt(lines, _EPISODE_DTYPE, delimiter=",", quotechar='"', usecols=column_indices, ndmin=1)
    except ValueError as error:
        raise _make_corrupt_table_error(path, error) from None


def find_reconstructions(run_path: Path) -> dict[int, Path]:
    """Returns the reconstruction images of a `cvae` encoder by env step, in ascending order."""
    images = []
    for path in (run_path / MEDIA).glob("reconstructions-*.pgm"):
        env_steps = path.stem.rpartition("-")[2]
        if env_steps.isdecimal():
            images.append((int(env_steps), path))
    return dict(sorted(images))


def read_events(run_path: Path, count: int | None = None) -> list[str]:
    """Returns the complete lines of the event log, or only the last `count`."""
    path = run_path / EVENTS_LOG
    if not path.is_file():
        return []
    with path.open("rb") as file:
        if count:
            file.seek(max(0, path.stat().st_size - _BYTES_PER_EVENT * count))
        data = file.read()
    lines = data[: data.rfind(b"\n") + 1].decode("utf-8-sig", "replace").splitlines()
    return lines[-count:] if count else lines


def _parse_progress_row(header: list[str], cells: list[str]) -> Row:
    cells_by_column = dict(zip(header, cells, strict=True))
    required = {name: float(cells_by_column[name]) for name in ("seconds", "env_steps")}
    return required | {name: float(cell) for name, cell in cells_by_column.items() if cell}


def _read_complete_lines(path: Path, tail_bytes: int | None) -> tuple[list[str], str]:
    """Returns the column names and the text of the rows, without any partially written row."""
    if not path.is_file():  # the run has only just started
        return [], ""
    with path.open("rb") as file:
        header_line = file.readline().decode("utf-8-sig", "replace")
        if tail_bytes:
            tail_offset = path.stat().st_size - tail_bytes
            if tail_offset > file.tell():
                file.seek(tail_offset)
                file.readline()  # skips to the start of the next row
        body = file.read()
    header = [name.strip('"') for name in header_line.strip().lower().split(",")]
    complete_body = body[: body.rfind(b"\n") + 1]
    return header, complete_body.decode(errors="replace")


def _make_corrupt_table_error(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} is not the CSV table that its run wrote ({error!r:.80}): copy it again")
