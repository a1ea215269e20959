"""Accumulates an actor's experience into chunks with initial priorities."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dinoherd.configs.settings import Settings
from dinoherd.errors import RunFailed
from dinoherd.losses.backup import ActionValues, compute_backup
from dinoherd.losses.base import select_actions
from dinoherd.replay.chunk import Chunk, ChunkLayout
from dinoherd.replay.returns import compute_n_step_returns
from dinoherd.specs import StepType


class ChunkBuilder:
    """Each row takes one call of `add_observation`, and then one of `add_action`."""

    def __init__(self, layout: ChunkLayout, settings: Settings) -> None:
        self._layout = layout
        self._settings = settings
        self._start_chunk()
        self._chunk.step_types[:] = StepType.TERMINATED  # no frame precedes the first episodes
        self._online_q = np.zeros((layout.env_count, layout.rows, len(layout.spec.actions)), np.float32)
        self._target_q = np.zeros_like(self._online_q)
        self._row = layout.history_length

    @property
    def is_full(self) -> bool:
        return self._row == self._layout.rows

    def add_observation(
        self,
        frames: NDArray[Any],
        step_types: NDArray[np.uint8],
        online_q: NDArray[np.float32] | None = None,
        target_q: NDArray[np.float32] | None = None,
    ) -> None:
        """The Q-values are unmasked, and are read only if `replay.needs_td_errors`."""
        self._frames[:, self._row] = frames
        self._chunk.step_types[:, self._row] = step_types
        if self._settings.replay.needs_td_errors:
            self._online_q[:, self._row] = online_q
            self._target_q[:, self._row] = target_q

    def add_action(self, actions: NDArray[np.int64], rewards: NDArray[np.float64]) -> None:
        self._chunk.actions[:, self._row] = actions
        self._chunk.rewards[:, self._row] = rewards
        self._row += 1

    def flush(self) -> Chunk:
        """Returns the full chunk, which the caller then owns, and starts the next one with the rows that it repeats."""
        chunk = self._chunk
        steps = self._layout.steps
        if output_name := self._layout.spec.find_non_finite_output(chunk.rewards, self._frames):
            raise RunFailed(f"the env returned {output_name} that is NaN or infinite: fix the env")
        chunk.priorities[:] = self._compute_td_errors() if self._settings.replay.needs_td_errors else 1
        self._start_chunk()
        self._row -= steps
        for name in ("rewards", "actions", "step_types", "frames"):
            getattr(self._chunk, name)[:, : self._row] = getattr(chunk, name)[:, steps:]
        for q_values in (self._online_q, self._target_q):
            q_values[:, : self._row] = q_values[:, steps:]
        return chunk

    def flush_partial(self, frames: NDArray[Any], step_types: NDArray[np.uint8]) -> list[Chunk]:
        """Truncates each episode at the envs' current `frames`, and returns padded chunks with every remaining step.

        The builder takes no rows afterwards.
        """
        chunk_count = self._layout.count_chunks(self._layout.env_count * (self._row - self._layout.history_length))
        final_step_types = np.where(step_types == StepType.MID, StepType.TRUNCATED, step_types).astype(np.uint8)
        # The previous row's Q-values approximate those of the final frames, which the actor has not evaluated.
        previous_row = self._row - 1
        self.add_observation(frames, final_step_types, self._online_q[:, previous_row], self._target_q[:, previous_row])
        self._row += 1
        chunks = []
        for _ in range(chunk_count):
            self._chunk.step_types[:, self._row :] = StepType.TERMINATED
            self._row = self._layout.rows
            chunks.append(self.flush())
        return chunks

    def _start_chunk(self) -> None:
        spec = self._layout.spec
        self._chunk = self._layout.allocate_chunk()
        self._frames = self._chunk.frames.view(spec.dtype).reshape(*self._chunk.step_types.shape, *spec.frame_shape)

    def _compute_td_errors(self) -> NDArray[np.float32]:
        """Returns absolute TD errors, from the Q-values that the actor computed while acting."""
        chunk, returns, step_rows = self._chunk, self._settings.returns, self._layout.step_rows
        rewards, discounts, bootstrap_steps = compute_n_step_returns(
            chunk.rewards[:, step_rows.start :], chunk.step_types[:, step_rows.start :], returns.gamma, returns.n
        )
        envs, rows = np.ogrid[: self._layout.env_count, step_rows]
        next_rows = rows + bootstrap_steps
        online = self._select_values(self._online_q, envs, rows)
        selector = self._select_values(self._online_q if returns.double else self._target_q, envs, next_rows)
        actions = torch.from_numpy(chunk.actions[:, step_rows]).long()
        backup = compute_backup(
            torch.from_numpy(rewards), torch.from_numpy(discounts), actions, online, selector, self._settings
        )
        td_targets = backup.compute_targets(torch.from_numpy(self._target_q[envs, next_rows]))
        return (td_targets - select_actions(online.q_values, actions)).abs().nan_to_num().numpy()

    def _select_values(
        self, q_values: NDArray[np.float32], envs: NDArray[np.int64], rows: NDArray[np.int64]
    ) -> ActionValues:
        masks = self._layout.spec.get_action_masks(self._frames)
        selected_masks = None if masks is None else torch.from_numpy(masks[envs, rows])
        return ActionValues(torch.from_numpy(q_values[envs, rows]), selected_masks)
