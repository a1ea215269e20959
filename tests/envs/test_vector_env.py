"""The episode logic that `VectorEnv` implements for every backend."""

import numpy as np
import pytest

from dinoherd.envs import vector_env
from dinoherd.envs.backend import EnvBackend, StepResult
from dinoherd.metrics.reports import Episode
from dinoherd.specs import EnvSpec, StepType
from tests.helpers import COUNTING, make_settings

ACTIONS = np.zeros(2, np.int64)


class FakeBackend(EnvBackend):
    """Two envs that return the flags that the test sets, and nonzero rewards even when they are reset."""

    spec = EnvSpec.from_frame((1,), "int64", 2, ("noop",))

    def __init__(self):
        self.terminated = [False, False]
        self.truncated = [False, False]
        self.reset_masks = []

    def reset(self, seeds):
        return np.full((2, 1), 100)

    def step(self, actions, reset_mask):
        self.reset_masks.append(reset_mask.tolist())
        return StepResult(
            frames=np.full((2, 1), len(self.reset_masks)),
            rewards=np.full(2, 0.5),
            score_deltas=np.full(2, 10.0),
            terminated=np.array(self.terminated),
            truncated=np.array(self.truncated),
        )

    def get_episode_metrics(self, env_index):
        return {"coins": 7 + env_index}


@pytest.fixture
def backend(monkeypatch):
    backend = FakeBackend()
    monkeypatch.setattr(vector_env, "_create_backend", lambda *_: backend)
    return backend


@pytest.fixture
def envs(backend):
    return vector_env.VectorEnv(make_settings(COUNTING, {"env.max_steps": 3}).env, [0, 1])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(True, False, StepType.TERMINATED), (False, True, StepType.TRUNCATED), (True, True, StepType.TERMINATED)],
)
def test_an_env_resets_on_the_step_after_its_episode_ends(backend, envs, terminated, truncated, expected):
    backend.terminated[0] = terminated
    backend.truncated[0] = truncated
    assert envs.step(ACTIONS).tolist() == [0.5, 0.5]
    assert envs.step_types.tolist() == [expected, StepType.MID]
    assert envs.get_episode(0, 0.1) == Episode(10, 1, 0.1, expected == StepType.TRUNCATED, {"coins": 7})

    # The backend still returns the flags and a reward for the first env. Only its frame is used.
    assert envs.step(ACTIONS).tolist() == [0, 0.5]
    assert backend.reset_masks == [[False, False], [True, False]]
    assert envs.step_types.tolist() == [StepType.MID, StepType.MID]
    assert envs.scores.tolist() == [0, 20]
    assert envs.lengths.tolist() == [0, 2]
    assert envs.observations[..., 0].tolist() == [[0, 2], [1, 2]]


def test_max_steps_truncates_unless_the_same_step_terminates(backend, envs):
    envs.step(ACTIONS)
    envs.step(ACTIONS)
    assert envs.step_types.tolist() == [StepType.MID, StepType.MID]
    backend.terminated[1] = True
    envs.step(ACTIONS)
    assert envs.step_types.tolist() == [StepType.TRUNCATED, StepType.TERMINATED]
    envs.step(ACTIONS)
    assert backend.reset_masks[-1] == [True, True]


def test_a_step_does_not_modify_the_arrays_of_the_previous_step(backend, envs):
    backend.terminated[0] = True
    envs.step(ACTIONS)
    arrays = [envs.observations, envs.step_types, envs.scores, envs.lengths]
    expected = [array.tolist() for array in arrays]
    envs.step(ACTIONS)
    assert [array.tolist() for array in arrays] == expected
