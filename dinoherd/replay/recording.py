"""A recording is a directory of chunks with a manifest. Each `record` or `import` adds sessions to it."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from dinoherd.configs import keys, loading
from dinoherd.configs.saved import select_relevant_env_settings
from dinoherd.configs.settings import EnvSettings
from dinoherd.configs.stored_spec import StoredEnvSpec
from dinoherd.errors import BadInput, RunFailed
from dinoherd.replay.chunk import ChunkLayout, CorruptChunkError
from dinoherd.replay.trajectory import TRAJECTORY_CHUNK_STEPS, Trajectory
from dinoherd.specs import EnvSpec, StepType
from dinoherd.system import resources
from dinoherd.system.locks import lock_directory, require_usable_directory
from dinoherd.system.tracked_directory import TrackedDirectory

FORMAT = 2
MANIFEST = "recording.json"
_CHUNK_FILE_PATTERN = re.compile(r"(?P<session>\d{1,9})-(?P<chunk>\d{1,9})\.chunk")
# Together with the env spec, the env settings with these prefixes define a step's observation and reward.
_COMPATIBILITY_PREFIXES = ("frame_skip", "observe", "crop_", "clip_rewards", "reward_")


class RecordingSession(msgspec.Struct, frozen=True):
    """An entry of `takes` in recording.json. The field names are stored."""

    player: Literal["person", "agent", "screenshots"]
    test: bool = False  # imported from a dataset's `test` directory


class _Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    spec: StoredEnvSpec = msgspec.field(name="game")
    settings: dict[str, Any]
    sessions: list[RecordingSession] = msgspec.field(name="takes")


class _ChunkFile(NamedTuple):
    session_index: int
    chunk_index: int
    path: Path


class Recording(NamedTuple):
    directory: TrackedDirectory  # it may be renamed during a recording session
    spec: EnvSpec
    env: EnvSettings
    sessions: list[RecordingSession]

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def layout(self) -> ChunkLayout:
        return ChunkLayout(self.spec, env_count=1, steps=TRAJECTORY_CHUNK_STEPS, n=1)

    def require_compatible(self, spec: EnvSpec, env_settings: EnvSettings) -> None:
        if self.env.game != env_settings.game:
            raise BadInput(
                f"{self.path} was recorded with env.id={self.env.id}, not {env_settings.id}: use the same game"
            )
        for name in env_settings.__struct_fields__:
            recorded_value = getattr(self.env, name)
            requested_value = getattr(env_settings, name)
            if name.startswith(_COMPATIBILITY_PREFIXES) and recorded_value != requested_value:
                raise BadInput(
                    f"{self.path} was recorded with env.{name}={recorded_value}, not {requested_value}:"
                    " use the same settings"
                )
        if spec != self.spec:
            raise BadInput(f"{self.path} has {self.spec}, not {spec}: use the same env settings")

    def read_trajectory(self, *, test: bool = False) -> tuple[Trajectory, list[str]]:
        """Returns the training sessions, or with `test` the test sessions, as one trajectory with a name per row."""
        session_indices = {index for index, session in enumerate(self.sessions) if session.test == test}
        chunk_files = self._list_chunk_files(session_indices)
        self._require_memory(len(chunk_files))
        chunk_keys = {(file.session_index, file.chunk_index) for file in chunk_files}
        saved_names = {index: self._read_names(index) for index in session_indices}

        segments = []
        row_names = []
        for file in chunk_files:
            segment = self._read_segment(file.path)
            if (file.session_index, file.chunk_index + 1) not in chunk_keys:
                segment = segment.truncate_last_episode()
            segments.append(segment)
            row_names += _make_row_names(file, saved_names[file.session_index])
        if not segments:
            return Trajectory.from_chunk(self.layout.allocate_chunk()).select_rows(slice(0)), []

        trajectory = Trajectory.join(segments)
        has_action = trajectory.step_types == StepType.MID
        keep_mask = has_action | np.roll(has_action, 1)  # the other rows pad a session's last chunk
        return trajectory.select_rows(keep_mask), list(itertools.compress(row_names, keep_mask))

    def save_chunk(self, chunk_index: int, data: bytes) -> None:
        """Saves a chunk of the latest session."""
        self._write_file(f"{len(self.sessions) - 1}-{chunk_index}.chunk", data)

    def save_names(self, row_names: Sequence[str]) -> None:
        """Saves the row names of the latest session."""
        self._write_file(f"{len(self.sessions) - 1}.names", "\n".join(row_names).encode())

    def save_manifest(self) -> None:
        settings = {key.removeprefix("env."): value for key, value in select_relevant_env_settings(self.env).items()}
        manifest = _Manifest(spec=StoredEnvSpec.from_spec(self.spec), settings=settings, sessions=self.sessions)
        self._write_file(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")

    def _list_chunk_files(self, session_indices: Collection[int]) -> list[_ChunkFile]:
        chunk_files = []
        for path in self.path.iterdir():
            match = _CHUNK_FILE_PATTERN.fullmatch(path.name)
            if match and int(match["session"]) in session_indices:
                chunk_files.append(_ChunkFile(int(match["session"]), int(match["chunk"]), path))
        return sorted(chunk_files)

    def _require_memory(self, chunk_count: int) -> None:
        required_bytes = max(1, chunk_count) * self.layout.unpacked_bytes
        max_bytes = resources.get_memory_bytes() / 3
        if required_bytes > max_bytes:
            raise BadInput(
                f"{self.path} unpacks to {required_bytes / 1e9:.1f} GB, and the limit is {max_bytes / 1e9:.1f} GB,"
                " a third of the memory: use fewer frames"
            )

    def _read_names(self, session_index: int) -> list[str]:
        path = self.path / f"{session_index}.names"
        if not path.is_file() or path.is_symlink():
            return []
        return path.read_text("utf-8", "replace").split("\n")

    def _read_segment(self, path: Path) -> Trajectory:
        """Returns the step rows of a chunk file."""
        try:
            chunk = self.layout.unpack(path.read_bytes() if path.is_file() else b"")
        except CorruptChunkError as error:
            raise BadInput(f"{path} is corrupt ({error}): copy it again, or delete it to skip its steps") from None
        return Trajectory.from_chunk(chunk).select_rows(self.layout.step_rows)

    def _write_file(self, name: str, data: bytes) -> None:
        try:
            self.directory.write_atomically(name, data)
        except OSError as error:
            raise RunFailed(f"cannot write in {self.path} ({error.strerror}): its existing files are intact") from None


def open_recording(path: Path) -> Recording:
    if not (path / MANIFEST).is_file():
        raise BadInput(f"{path} is not a recording: create one with `dinoherd record` or `dinoherd import`")
    manifest = loading.read_json(path / MANIFEST, _Manifest, FORMAT)
    spec = manifest.spec.to_spec()
    env_settings = keys.build_settings(loading.migrate_saved_config(keys.flatten(manifest.settings, "env."))).env
    return Recording(TrackedDirectory(path), spec, env_settings, manifest.sessions)


def find_recording(path: Path) -> Recording | None:
    """Returns the recording at `path`, or None if one can be created there. Rejects any other path."""
    require_usable_directory(path, MANIFEST, "recording")
    return open_recording(path) if (path / MANIFEST).exists() else None


@contextmanager
def start_recording_session(
    path: Path, spec: EnvSpec, env_settings: EnvSettings, session: RecordingSession
) -> Iterator[Recording]:
    """Locks the recording at `path`, creating it if needed, and appends `session` to its manifest."""
    with lock_directory(path, MANIFEST, "recording"):
        recording = find_recording(path)
        if recording is None:
            recording = Recording(TrackedDirectory(path), spec, msgspec.structs.replace(env_settings, browser=""), [])
        recording.require_compatible(spec, env_settings)
        recording.sessions.append(session)
        recording.save_manifest()
        yield recording


def _make_row_names(file: _ChunkFile, saved_names: Sequence[str]) -> list[str]:
    """Names each step row of a chunk: by its session's `saved_names` if it has one, otherwise by its index."""
    first_row = file.chunk_index * TRAJECTORY_CHUNK_STEPS
    return [
        saved_names[row] if row < len(saved_names) else f"session {file.session_index}, step {row}"
        for row in range(first_row, first_row + TRAJECTORY_CHUNK_STEPS)
    ]
