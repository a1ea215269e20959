"""The latest frames of each env."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SPARE_FRAMES = 16  # per env; the history is copied once in this many steps


class FrameStack:
    """A sliding window over a longer array, so that a step writes one frame and moves none.

    No frame is overwritten once it has been in the window, because callers keep views of earlier stacks.
    """

    def __init__(self, first_frames: NDArray[Any], depth: int) -> None:
        self._depth = depth
        self._move_window(np.zeros((len(first_frames), depth - 1, *first_frames.shape[1:]), first_frames.dtype))
        self.append(first_frames)

    @property
    def stacks(self) -> NDArray[Any]:
        """[envs, depth, *frame_shape], oldest frame first."""
        return self._frames[:, self._end - self._depth : self._end]

    def append(self, frames: NDArray[Any]) -> None:
        if self._end == self._frames.shape[1]:
            self._move_window(self.stacks[:, 1:])
        self._frames[:, self._end] = frames
        self._end += 1

    def clear_history(self, reset_mask: NDArray[np.bool_]) -> None:
        """Pads the envs in `reset_mask` with zeros. Call it before appending their first frames."""
        if self._depth > 1:
            self._move_window(self.stacks[:, 1:])
            self._frames[reset_mask, : self._end] = 0

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        self._move_window(self.stacks[keep_mask])

    def _move_window(self, history: NDArray[Any]) -> None:
        env_count, history_length, *frame_shape = history.shape
        self._end = history_length
        self._frames = np.empty((env_count, self._end + _SPARE_FRAMES, *frame_shape), history.dtype)
        self._frames[:, : self._end] = history
