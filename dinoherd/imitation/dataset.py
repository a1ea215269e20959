"""A trajectory as a dataset of observations labeled with actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dinoherd.replay.trajectory import Trajectory
from dinoherd.specs import EnvSpec, StepType

type RowIndices = NDArray[np.int64]


class ImitationDataset:
    """`actions`, `observation_ids` and `row_names` are indexed by the trajectory's row."""

    def __init__(self, trajectory: Trajectory, spec: EnvSpec, row_names: Sequence[str] = ()) -> None:
        self.spec = spec
        self.row_names = row_names  # the origin of each row, such as a file name
        self.actions = trajectory.actions.astype(np.int64)
        self.rows = np.flatnonzero(trajectory.step_types == StepType.MID)  # the rows in which an action was taken
        self._frames = trajectory.frames
        self._stack_indices = trajectory.compute_stack_indices(
            spec.stack
        )  # [rows, stack], -1 before an episode's first frame
        self.observation_ids = self._compute_observation_ids()

    def get_observations(self, rows: RowIndices) -> NDArray[Any]:
        stack_indices = self._stack_indices[rows]
        frames = self._frames[stack_indices]
        frames[stack_indices < 0] = 0
        return frames.view(self.spec.dtype).reshape(len(rows), *self.spec.observation_shape)

    def _compute_observation_ids(self) -> NDArray[np.intp]:
        """Returns an integer per row, which is equal for equal observations."""
        ids_by_hash: dict[int, int] = {}
        frame_ids = [ids_by_hash.setdefault(hash(frame.tobytes()), len(ids_by_hash)) for frame in self._frames]
        frame_ids.append(-1)  # the id that the padding index -1 selects
        _, observation_ids = np.unique(np.array(frame_ids)[self._stack_indices], axis=0, return_inverse=True)
        return observation_ids
