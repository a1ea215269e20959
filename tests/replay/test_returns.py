import numpy as np
import pytest

from dinoherd.replay.returns import compute_n_step_returns
from dinoherd.specs import StepType


@pytest.mark.parametrize(
    ("last_step_type", "expected_discounts"),
    [(StepType.TERMINATED, [0, 0, 0]), (StepType.TRUNCATED, [0.125, 0.25, 0.5])],
)
def test_returns_are_shortened_at_the_end_of_an_episode(last_step_type, expected_discounts):
    rewards = np.array([[1, 2, 4, 50, 100, 100, 100]], np.float32)
    step_types = np.full(rewards.shape, StepType.MID, np.uint8)
    step_types[0, 3] = last_step_type
    returns = compute_n_step_returns(rewards, step_types, gamma=0.5, n=3)
    assert returns.rewards[0].tolist() == [3, 4, 4, 0]
    assert returns.discounts[0, :3].tolist() == expected_discounts
    assert returns.bootstrap_steps[0].tolist() == [3, 2, 1, 0]
