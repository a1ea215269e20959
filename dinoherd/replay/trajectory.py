"""One env's experience as a table with one row per frame, and its conversion to chunks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dinoherd.replay.chunk import Chunk, ChunkLayout
from dinoherd.specs import StepType

TRAJECTORY_CHUNK_STEPS = 256  # step rows in each chunk of a recording or of demonstrations


class Trajectory(NamedTuple):
    rewards: NDArray[np.float32]  # [rows]
    actions: NDArray[np.int32]  # [rows]
    step_types: NDArray[np.uint8]  # [rows]
    frames: NDArray[np.uint8]  # [rows, frame_bytes]

    @classmethod
    def join(cls, trajectories: Sequence[Trajectory]) -> Self:
        return cls._make(np.concatenate(columns) for columns in zip(*trajectories, strict=True))

    @classmethod
    def from_chunk(cls, chunk: Chunk) -> Self:
        """Returns a view of all rows of the chunk's first env."""
        return cls(chunk.rewards[0], chunk.actions[0], chunk.step_types[0], chunk.frames[0])

    @property
    def row_count(self) -> int:
        return len(self.step_types)

    def select_rows(self, index: slice | NDArray[np.bool_]) -> Trajectory:
        return Trajectory._make(column[index] for column in self)

    def truncate_last_episode(self) -> Self:
        """Returns a trajectory whose last row ends an episode, so that rows joined after it start a new one."""
        step_types = self.step_types.copy()
        if self.row_count and step_types[-1] == StepType.MID:
            step_types[-1] = StepType.TRUNCATED
        return self._replace(step_types=step_types)

    def compute_stack_indices(self, stack_size: int) -> NDArray[np.int64]:
        """Returns the [rows, stack_size] row indices of each observation's frames, oldest first.

        The index is -1 for a frame before the start of the episode.
        """
        rows = np.arange(self.row_count)
        starts_episode = np.roll(self.step_types, 1) != StepType.MID
        episode_start_rows = np.maximum.accumulate(np.where(starts_episode, rows, 0))
        stack_rows = rows[:, None] - np.arange(stack_size)[::-1]
        return np.where(stack_rows >= episode_start_rows[:, None], stack_rows, -1)

    def pack_chunk(self, layout: ChunkLayout, first_step_row: int) -> bytes:
        """Packs the chunk whose step rows begin at `first_step_row`. Rows outside the trajectory are padding."""
        chunk = layout.allocate_chunk()
        chunk.step_types[:] = StepType.TERMINATED  # padding rows hold no transition
        chunk.priorities[:] = 1
        start_row = first_step_row - layout.history_length
        source = self.select_rows(slice(max(0, start_row), start_row + layout.rows))
        padding_length = max(0, -start_row)
        target_rows = slice(padding_length, padding_length + source.row_count)
        for name in self._fields:
            getattr(chunk, name)[0, target_rows] = getattr(source, name)
        return layout.pack(chunk)

    def pack_chunks(self, layout: ChunkLayout) -> Iterator[bytes]:
        """Packs the whole trajectory."""
        return (self.pack_chunk(layout, first_step_row) for first_step_row in range(0, self.row_count, layout.steps))
