"""Writes steps to a recording as they are played."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dinoherd.envs.vector_env import VectorEnv
from dinoherd.replay.recording import Recording
from dinoherd.replay.trajectory import TRAJECTORY_CHUNK_STEPS, Trajectory
from dinoherd.specs import StepType


class _Row(NamedTuple):
    frame: bytes
    step_type: int
    action: int = 0
    reward: float = 0.0


class Recorder:
    """Rewrites the current chunk every `save_interval_steps` steps, in a thread, since a real-time env cannot wait."""

    def __init__(self, recording: Recording, save_interval_steps: int) -> None:
        self._recording = recording
        self._save_interval_steps = save_interval_steps
        self._rows: list[_Row] = []  # the current chunk's history rows, then its steps
        self._history_row_count = 0
        self._chunk_index = 0  # of the current chunk, in the recording session
        self._pending_frame: bytes | None = None  # the latest frame of an unfinished episode; it has no action yet
        self._executor = ThreadPoolExecutor(1)
        self._pending_writes = deque[Future[None]]()
        self.step_count = 0
        self.episode_scores: list[float] = []

    def add_step(self, frame: NDArray[Any], action: int, reward: float, env: VectorEnv) -> None:
        """`action` was taken on `frame`, and `env` is in the state after that step."""
        is_first_step = env.lengths[0] <= 1
        if is_first_step and self._pending_frame is not None:  # the env was reset in the middle of an episode
            self._rows.append(_Row(self._pending_frame, StepType.TRUNCATED))
        self._rows.append(_Row(frame.tobytes(), StepType.MID, action, reward))

        next_frame = env.frames[0].tobytes()
        if env.step_types[0] == StepType.MID:
            self._pending_frame = next_frame
        else:
            self._pending_frame = None
            self._rows.append(_Row(next_frame, int(env.step_types[0])))
            self.episode_scores.append(float(env.scores[0]))

        self.step_count += 1
        if self.step_count % self._save_interval_steps == 0:
            self.flush()

    def flush(self) -> None:
        """Starts writing the buffered rows, and raises the error of any earlier write that failed."""
        while self._pending_writes and self._pending_writes[0].done():
            self._pending_writes.popleft().result()
        rows = list(self._rows)
        if self._pending_frame is not None:
            rows.append(_Row(self._pending_frame, StepType.TRUNCATED))
        if not rows:
            return
        self._pending_writes.append(
            self._executor.submit(self._write_chunks, _to_trajectory(rows), self._history_row_count, self._chunk_index)
        )
        self._drop_completed_chunks()

    def close(self) -> None:
        self.flush()
        self._executor.shutdown()
        for write in self._pending_writes:
            write.result()

    def _drop_completed_chunks(self) -> None:
        """A chunk no longer changes once it has the row after its last step, which that step's return needs."""
        while len(self._rows) > self._history_row_count + TRAJECTORY_CHUNK_STEPS:
            next_chunk_start = self._history_row_count + TRAJECTORY_CHUNK_STEPS
            self._history_row_count = self._recording.layout.history_length
            self._rows = self._rows[next_chunk_start - self._history_row_count :]
            self._chunk_index += 1

    def _write_chunks(self, trajectory: Trajectory, first_row: int, first_chunk_index: int) -> None:
        start_rows = range(first_row, len(trajectory.step_types), TRAJECTORY_CHUNK_STEPS)
        for chunk_index, start_row in enumerate(start_rows, first_chunk_index):
            self._recording.save_chunk(chunk_index, trajectory.pack_chunk(self._recording.layout, start_row))


def _to_trajectory(rows: list[_Row]) -> Trajectory:
    return Trajectory(
        rewards=np.array([row.reward for row in rows], np.float32),
        actions=np.array([row.action for row in rows], np.int32),
        step_types=np.array([row.step_type for row in rows], np.uint8),
        frames=np.frombuffer(b"".join(row.frame for row in rows), np.uint8).reshape(len(rows), -1),
    )
