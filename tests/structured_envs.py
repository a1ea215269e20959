"""Small envs with awkward scales, several fields or action masks. They import nothing from dinoherd."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class BinaryCueEnv(gymnasium.Env):
    """Has 10 steps, and rewards the action that equals the cue. Random play scores 5."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation()

    def step(self, action):
        self.step_count += 1
        reward = self.compute_reward(action)
        observation, info = self.sample_observation()
        return observation, reward, self.step_count == 10, False, info

    def compute_reward(self, action):
        return float(action == self.cue)

    def sample_observation(self):
        self.cue = int(self.np_random.integers(2))
        return self.encode_cue(), {}


class ByteGridEnv(BinaryCueEnv):
    """A grid of tile codes whose bounds are those of its dtype."""

    observation_space = spaces.Box(0, 255, (5, 5, 2), np.uint8)

    def encode_cue(self):
        grid = np.ones((5, 5, 2), np.uint8)
        grid[2, 2, 0] += self.cue
        return grid


class OffsetFeatureEnv(BinaryCueEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def encode_cue(self):
        return np.array([self.cue / 1000, self.np_random.normal(30_000, 100)])


class MaskedEnv(BinaryCueEnv):
    """Rewards action 1 for cue 1, and action 2 for cue 0. Action 2 is masked for cue 1, and then raises."""

    observation_space = spaces.Discrete(2, start=3)
    action_space = spaces.Discrete(3)

    def sample_observation(self):
        self.cue = int(self.np_random.integers(2))
        return self.cue + 3, {"action_mask": np.array([1, 1, self.cue == 0], np.int8)}

    def compute_reward(self, action):
        if action == 2:
            assert self.cue == 0, "action 2 is masked"
            return 1.0
        return float(action == self.cue == 1)


class NestedEnv(BinaryCueEnv):
    """Both an image and a number must be read. It has a non-numeric field, masks and MultiDiscrete actions."""

    observation_space = spaces.Dict(
        screen=spaces.Box(0, 255, (36, 36, 3), np.uint8),
        state=spaces.Tuple([spaces.Box(0, 1000, (), np.float64), spaces.Box(0, 1, (3,), bool)]),
        mission=spaces.Text(5),
        action_mask=spaces.MultiBinary(5),
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[0, 1])

    def encode_cue(self):
        self.second_cue = int(self.np_random.integers(2))
        screen = np.zeros((36, 36, 3), np.uint8)
        screen[18 * self.cue : 18 * (self.cue + 1)] = 200
        state = (np.array(500.0 + 20 * self.second_cue), self.np_random.random(3) < 0.5)
        return {"screen": screen, "state": state, "mission": "cues", "action_mask": np.array([1, 1, 1, 1, 0], np.int8)}

    def compute_reward(self, action):
        assert action[1] != 3, "the value 3 is masked"
        return (int(action[0] == self.cue) + int(action[1] == self.second_cue + 1)) / 2


class DictEncoder(torch.nn.Module):
    supports_sharding = True

    def __init__(self, shapes):
        super().__init__()
        assert shapes == {"screen": (36, 36, 3), "state.0": (1,), "state.1": (3,)}
        self.layer = torch.nn.Linear(4, 8)

    def forward(self, fields):
        assert fields["screen"].max() <= 1
        return self.layer(torch.cat([fields["state.0"], fields["state.1"]], dim=1))


for env_class in (ByteGridEnv, OffsetFeatureEnv, MaskedEnv, NestedEnv):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
