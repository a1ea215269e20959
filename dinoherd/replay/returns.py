"""n-step returns.

Experience is a table with one row per frame. A row holds the action taken on that frame and the reward that followed.
An episode's last frame has its own row, with step type TERMINATED or TRUNCATED and no action, and the next row starts
the next episode. A transition therefore never spans two episodes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dinoherd.specs import StepType


class NStepReturns(NamedTuple):
    rewards: NDArray[np.float32]  # the discounted sum of the next `bootstrap_steps` rewards
    discounts: NDArray[np.float32]  # the weight of the bootstrap value; 0 if the episode terminated
    bootstrap_steps: NDArray[np.int64]  # rows to the frame to bootstrap from; 0 in an episode's last row


def compute_n_step_returns(
    rewards: NDArray[np.float32], step_types: NDArray[np.uint8], gamma: float, n: int
) -> NStepReturns:
    """Returns [envs, rows] arrays, given `rewards` and `step_types` of shape [envs, rows + n]."""
    row_count = rewards.shape[1] - n
    shape = (len(rewards), row_count)
    reward_sums = np.zeros(shape, np.float32)
    bootstrap_steps = np.zeros(shape, np.int64)
    in_episode = np.ones(shape, bool)
    for offset in range(n):
        window = slice(offset, offset + row_count)
        in_episode &= step_types[:, window] == StepType.MID
        reward_sums += np.where(in_episode, gamma**offset * rewards[:, window], 0)
        bootstrap_steps += in_episode
    bootstrap_rows = np.arange(row_count) + bootstrap_steps
    terminated = np.take_along_axis(step_types, bootstrap_rows, axis=1) == StepType.TERMINATED
    discounts = np.where(terminated, 0, gamma**bootstrap_steps).astype(np.float32)
    return NStepReturns(reward_sums, discounts, bootstrap_steps)
