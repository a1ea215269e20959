"""The run directory. Only the driver that holds its lock writes to it."""

import csv
import errno
import io
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from dinoherd.configs.warm_start import WarmStart
from dinoherd.errors import BadInput, RunFailed, to_single_line
from dinoherd.metrics.progress import Progress
from dinoherd.metrics.reports import Episode
from dinoherd.runs.suggestions import suggest_runs
from dinoherd.runs.summary import Method, Summary, generate_run_id, read_summary
from dinoherd.system.locks import acquire_lock, is_locked
from dinoherd.system.tracked_directory import TrackedDirectory

DEFAULT_RUNS_DIRECTORY = "runs"

# Paths relative to the run directory.
CONFIG = "config.toml"
SUMMARY = "summary.json"
POLICY = "policy.safetensors"
CHECKPOINT = "checkpoints/learner.safetensors"
PROGRESS = "progress.csv"
EPISODES = "episodes.csv"
LOCK = "driver.lock"
EVENTS_LOG = "logs/events.log"
FAILURE_LOG = "logs/failure.log"
MEDIA = "media"
TENSORBOARD = "tensorboard"
WARM_START = "warm-start"
_WARM_START_WEIGHTS = f"{WARM_START}/weights.safetensors"

_CSV_HEADERS = {
    PROGRESS: Progress._fields,
    EPISODES: ("seconds", "env_steps", "kind", "score", "length", "epsilon"),
}
# The files that can exist if the driver is killed before `create` has written the config.
_INCOMPLETE_RUN_FILES = {LOCK, SUMMARY, f"{SUMMARY}.part", f"{CONFIG}.part"}
_LOCK_TIMEOUT_SECONDS = 0.5  # a command that checks whether the run is live holds the lock briefly
_TAIL_BYTES = 65_536  # how far from the end of a table to search for its last complete row


class RunDirectory:
    """Holds the run's lock until it is closed. Call `create` or `reopen` first.

    The directory may be renamed at any time. Its paths follow it, so callers must not keep them.
    """

    summary: Summary

    def __init__(self, path: Path, on_notice: Callable[[str], None]) -> None:
        self._on_notice = on_notice
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._directory = TrackedDirectory(path)
            _reject_symlinks(path)
            lock_file = acquire_lock(path / LOCK, _LOCK_TIMEOUT_SECONDS)
        except OSError as error:
            raise BadInput(f"cannot write a run in {path} ({error.strerror}): choose another directory") from None
        if lock_file is None:
            raise _make_live_run_error(path)
        self._lock_file = lock_file
        lock_file.truncate(0)  # a killed driver leaves the path of its control socket

    @property
    def path(self) -> Path:
        return self._directory.path

    @property
    def replay(self) -> Path:
        return self.path / "replay"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def inode(self) -> int:
        return self._directory.inode

    def create(self, config_toml: str, *, inline: bool, method: Method = "dqn") -> None:
        _require_empty(self.path)
        self.summary = Summary(run_id=generate_run_id(), inline=inline, method=method, directory_inode=self.inode)
        self.save_summary()
        self.save_config(config_toml)
        self._repair()

    def reopen(self) -> None:
        self.summary = read_summary(self.path / SUMMARY)
        self._repair()

    def close(self) -> None:
        self._lock_file.close()

    def discard(self) -> None:
        """Deletes a new run that failed to start, so that its path can be reused. The directory was empty before."""
        shutil.rmtree(self.path)

    @contextmanager
    def publish_control_socket(self, socket_path: Path) -> Iterator[None]:
        """Stores `socket_path` in the lock file, where clients look it up."""
        self._lock_file.write(bytes(socket_path))
        try:
            yield
        finally:
            self._lock_file.truncate(0)

    def log_event(self, event: str) -> None:
        """Logs and reports an informational event: one that needs no action from the user."""
        append_event(self._directory, event)
        self._on_notice(to_single_line(event))

    @contextmanager
    def log_failures(self) -> Iterator[None]:
        """Writes an exception's traceback to the failure log, and raises a one-line `RunFailed` instead."""
        try:
            yield
        except BadInput:
            raise
        except Exception as error:
            if not self._directory.exists():
                raise RunFailed(
                    f"{self.path} was deleted, or moved to another file system, while it was in use:"
                    " resume the moved directory from its last checkpoint"
                ) from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RunFailed(f"the disk is full: free some space, then resume {self.path}") from error
            log_path = self.path / FAILURE_LOG
            with suppress(OSError):
                log_path.write_text(traceback.format_exc(), encoding="utf-8")
            message = str(error) if isinstance(error, RunFailed) else repr(error)
            append_event(self._directory, f"Failed: {message}")
            raise RunFailed(f"{message} (details in {log_path})") from error

    def allocate_incarnation(self) -> int:
        """Returns an incarnation that is higher than that of every earlier worker of this run."""
        self.save_summary(starts=self.summary.starts + 1)
        return self.summary.starts

    def append_progress(self, progress: Progress) -> None:
        cells = [f"{value:.7g}" if isinstance(value, float) else value for value in progress]
        self._append_rows(PROGRESS, [cells])

    def append_episodes(self, seconds: float, env_steps: int, kind: str, episodes: Iterable[Episode]) -> None:
        rows = [
            (f"{seconds:.2f}", env_steps, kind, episode.score, episode.length, f"{episode.epsilon:.4g}")
            for episode in episodes
        ]
        if rows:
            self._append_rows(EPISODES, rows)

    def save_config(self, config_toml: str) -> None:
        self.save(CONFIG, config_toml.encode())

    def save_summary(self, **changes: Any) -> None:
        self.summary = msgspec.structs.replace(self.summary, **changes)
        self.save(SUMMARY, msgspec.json.format(msgspec.json.encode(self.summary)) + b"\n")

    def save_policy(self, data: bytes) -> None:
        self.save(POLICY, data)

    def save_checkpoint(self, data: bytes) -> None:
        self.save(CHECKPOINT, data)

    def save(self, name: str, data: bytes) -> None:
        self._directory.write_atomically(name, data)

    def append_to_file(self, name: str, data: bytes) -> None:
        with self._directory.open(name, "ab") as file:
            file.write(data)

    def read_checkpoint(self) -> bytes | None:
        return self._read_optional_file(CHECKPOINT)

    def save_warm_start(self, warm_start: WarmStart) -> None:
        if warm_start.weights:
            self.save(_WARM_START_WEIGHTS, warm_start.weights)
        for index, chunk in enumerate(warm_start.demos):
            self.save(f"{WARM_START}/{index:06}.chunk", chunk)

    def has_demos(self) -> bool:
        return bool(self._list_demo_paths())

    def read_warm_start(self) -> WarmStart:
        weights = self._read_optional_file(_WARM_START_WEIGHTS)
        return WarmStart(weights, [path.read_bytes() for path in self._list_demo_paths()])

    def _list_demo_paths(self) -> list[Path]:
        return sorted((self.path / WARM_START).glob("*.chunk"))

    def _read_optional_file(self, name: str) -> bytes | None:
        try:
            return self._directory.read_bytes(name)
        except FileNotFoundError:
            return None

    def _repair(self) -> None:
        """Restores what a kill or a full disk can leave behind: missing files, and partially written rows."""
        self.logs.mkdir(exist_ok=True)
        (self.path / CHECKPOINT).parent.mkdir(exist_ok=True)
        for name, header in _CSV_HEADERS.items():
            size = _truncate_partial_row(self.path / name)
            if size == 0:
                self._append_rows(name, [header])
        self._migrate_progress_columns()

    def _migrate_progress_columns(self) -> None:
        """Appends the columns that an earlier release's progress table lacks, with empty cells."""
        with (self.path / PROGRESS).open("rb") as file:
            columns = tuple(file.readline().decode(errors="replace").strip().split(","))
            missing_count = len(Progress._fields) - len(columns)
            if missing_count > 0 and columns == Progress._fields[: len(columns)]:
                header = ",".join(Progress._fields).encode() + b"\n"
                rows = file.read().replace(b"\n", b"," * missing_count + b"\n")
                self.save(PROGRESS, header + rows)

    def _append_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        self.append_to_file(name, buffer.getvalue().encode())


def append_event(directory: TrackedDirectory, event: str) -> None:
    with suppress(OSError), directory.open(EVENTS_LOG, "ab") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {to_single_line(event)}\n".encode())


def is_run_directory(path: Path) -> bool:
    return (path / CONFIG).is_file() and (path / SUMMARY).is_file()


def is_run_config(path: Path) -> bool:
    return path.name == CONFIG and any(path.with_name(name).exists() for name in (SUMMARY, POLICY, PROGRESS))


def require_run(path: Path) -> None:
    if not is_run_directory(path):
        hint = _suggest_local_runs(path) or f"pass a directory that contains {CONFIG} and {SUMMARY}"
        raise BadInput(f"{path} holds no run: {hint}")


def require_unoccupied(path: Path) -> None:
    """Rejects a `path` at which a new run would overwrite anything."""
    if path.is_dir() and is_locked(path / LOCK):
        raise _make_live_run_error(path)
    _require_empty(path)


def resolve_policy_path(run_or_policy: Path) -> Path:
    if not run_or_policy.exists() and (hint := _suggest_local_runs(run_or_policy)):
        raise BadInput(f"{run_or_policy} does not exist: {hint}")
    if not run_or_policy.is_dir():
        return run_or_policy
    policy_path = run_or_policy / POLICY
    if not policy_path.exists():
        raise BadInput(f"{run_or_policy} contains no {POLICY}: pass the directory of a run that has been evaluated")
    return policy_path


def _suggest_local_runs(path: Path) -> str | None:
    directories = (path.parent, Path(DEFAULT_RUNS_DIRECTORY))
    known_runs = [str(summary.parent) for directory in directories for summary in directory.glob(f"*/{SUMMARY}")]
    return suggest_runs(str(path), known_runs)


def _require_empty(path: Path) -> None:
    if is_run_directory(path):
        raise BadInput(f"{path} already contains a run: add --resume to resume it, or choose another --out")
    ignored_names = _INCOMPLETE_RUN_FILES if (path / LOCK).exists() else set()
    if not path.exists():
        return
    if not path.is_dir() or any(child.name not in ignored_names for child in path.iterdir()):
        raise BadInput(f"{path} exists and is not an empty directory: choose another --out")


def _reject_symlinks(directory: Path) -> None:
    """A run may come from an untrusted source, and a write through a link could overwrite any file."""
    for path in directory.rglob("*"):
        if path.is_symlink():
            raise BadInput(f"{path} is a symbolic link: replace it with the file itself")


def _truncate_partial_row(path: Path) -> int:
    """Truncates the table after its last newline, creating it if it is missing. Returns its new size."""
    with path.open("a+b") as file:
        tail_offset = file.seek(max(0, file.tell() - _TAIL_BYTES))
        complete_tail_bytes = file.read().rfind(b"\n") + 1
        return file.truncate(tail_offset + complete_tail_bytes)


def _make_live_run_error(path: Path) -> BadInput:
    return BadInput(f"{path} is being trained by another process: stop it with `dinoherd stop {path}`")
