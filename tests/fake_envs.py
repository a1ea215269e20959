"""Small envs and encoders for tests. They import nothing from dinoherd, like a user's own module."""

import os

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class CountingEnv(gymnasium.Env):
    """A frame is (seed, episode, step + 1, last action), and the reward of a step is its 1-based index.

    Even episodes terminate, and odd ones are truncated.
    """

    observation_space = spaces.Box(0, 2**31, (4,), np.int64)
    action_space = spaces.Discrete(3)

    @staticmethod
    def get_episode_length(seed, episode):
        return 1 + (seed + 7 * episode) % 13

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is None:
            self.episode += 1
        else:
            self.seed = seed
            self.episode = 0
        self.step_count = 0
        return np.array([self.seed, self.episode, 1, 0]), {}

    def step(self, action):
        self.step_count += 1
        is_last_step = self.step_count == self.get_episode_length(self.seed, self.episode)
        terminated = is_last_step and self.episode % 2 == 0
        truncated = is_last_step and not terminated
        frame = np.array([self.seed, self.episode, self.step_count + 1, action])
        return frame, float(self.step_count), terminated, truncated, {}


class CueEnv(gymnasium.Env):
    """Each of 10 frames shows one of 3 bars, and the matching action is rewarded. Random play gets a third of them."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, correct_reward=1.0, nan_after=None):
        self.observation_space = spaces.Box(0, 255, (36, 36, 3), np.uint8)
        self.correct_reward = correct_reward
        self.nan_after = nan_after
        self.total_step_count = 0

    def sample_frame(self):
        self.bar_index = int(self.np_random.integers(3))
        frame = np.zeros((36, 36, 3), np.uint8)
        frame[12 * self.bar_index : 12 * (self.bar_index + 1)] = 200
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_frame(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        self.total_step_count += 1
        is_correct = action == self.action_space.start + self.bar_index
        reward = self.correct_reward if is_correct else 0.0
        if self.total_step_count == self.nan_after:
            reward = np.nan
        return self.sample_frame(), reward, self.step_count == 10, False, {}


class DictObservationEnv(gymnasium.Env):
    """Has Dict observations, prints to stdout on reset, and never terminates."""

    observation_space = spaces.Dict(door=spaces.Discrete(3), position=spaces.Box(-1, 1, (1,), np.float64))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        print("output from the env")
        return {"door": 1, "position": np.array([0.1])}, {}

    def step(self, action):
        return {"door": 2, "position": np.array([1 / 3])}, 5.0, False, False, {}


class CrashingEnv(CountingEnv):
    """Has one-step episodes. In the tenth, it exits the process or raises ZeroDivisionError."""

    def __init__(self, failure_mode):
        self.failure_mode = failure_mode

    def step(self, action):
        if self.episode == 9:
            if self.failure_mode == "exit":
                os._exit(1)
            raise ZeroDivisionError("division by zero")
        frame, *_ = super().step(action)
        return frame % 7, 0.0, True, False, {}


class Encoder(torch.nn.Sequential):
    def __init__(self, shape):
        input_size = int(np.prod(shape))
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(input_size, 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU())


class ValidatingEncoder(torch.nn.Module):
    """Asserts that every frame stack is one that `CountingEnv` can produce."""

    def __init__(self, _shape):
        super().__init__()
        self.layer = torch.nn.Linear(2, 8)

    def forward(self, stacks):
        older = stacks[:, :-1]
        newer = stacks[:, 1:]
        is_same_episode = (older[..., :2] == newer[..., :2]).all(-1)
        is_next_step = older[..., 2] + 1 == newer[..., 2]
        is_padding = (older == 0).all(-1) & (newer[..., 2] <= 1)
        assert ((is_same_episode & is_next_step) | is_padding).all()
        return self.layer(stacks[:, -1, 2:] / 10)


for env_class in (CountingEnv, CueEnv, DictObservationEnv, CrashingEnv):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
