"""Finds the runs under a directory, and describes each in one row."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dinoherd.errors import BadInput
from dinoherd.runs.directory import CONFIG, LOCK, SUMMARY
from dinoherd.runs.summary import ObservedState, read_summary
from dinoherd.runs.tables import read_settings
from dinoherd.system.locks import is_locked


@dataclass(frozen=True)
class RunInfo:
    """The field names are the keys of `runs --json`."""

    run: str  # what other commands take as RUN
    state: ObservedState | Literal["unreadable"]
    game: str = ""
    seconds: float = 0.0
    env_steps: int = 0
    best_score: float | None = None


def find_runs(directory: Path) -> Iterator[Path]:
    """Yields the run directories at or under `directory`, sorted by path. Skips hidden directories."""
    for parent, subdirectories, file_names in directory.walk():
        if CONFIG in file_names and SUMMARY in file_names:
            subdirectories.clear()
            yield parent
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))


def read_run_info(run_path: Path, run: str) -> RunInfo:
    try:
        is_live = is_locked(run_path / LOCK)
        summary = read_summary(run_path / SUMMARY)
        game = read_settings(run_path).env.name
    except BadInput, OSError:  # `status` reports the cause
        return RunInfo(run, "unreadable")
    state = summary.get_observed_state(is_live=is_live)
    return RunInfo(run, state, game, summary.seconds, summary.env_steps, summary.best_score)
