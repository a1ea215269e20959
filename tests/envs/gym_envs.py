"""Gymnasium envs of the kinds that users have, valid and broken. They import nothing from dinoherd."""

import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

EPISODE_LENGTH = 10


class CoinEnv(gymnasium.Env):
    """Each step shows a coin flip, and rewards the action that names it. The best return is 10, and a random one 5."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def observe(self):
        return np.array([self.coin], np.float32)

    def compute_reward(self, action):
        return float(action == self.coin)

    def get_info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.coin = int(self.np_random.integers(2))
        return self.observe(), self.get_info()

    def step(self, action):
        assert self.action_space.contains(action)
        reward = self.compute_reward(action)
        self.step_count += 1
        self.coin = int(self.np_random.integers(2))
        return self.observe(), reward, self.step_count == EPISODE_LENGTH, False, self.get_info()


class BinaryBoard(CoinEnv):
    observation_space = spaces.Box(0, 1, (3, 3), np.uint8)

    def observe(self):
        board = self.np_random.integers(2, size=(3, 3), dtype=np.uint8)
        board[1, 1] = self.coin
        return board


class LargeFeature(CoinEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def observe(self):
        return np.array([self.np_random.normal(30_000, 100), self.coin])


class ImageAndText(CoinEnv):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (36, 36, 3), np.uint8),
        sensors=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
        mission=spaces.Text(20),
    )

    def observe(self):
        camera = np.full((36, 36, 3), 100, np.uint8)
        camera[:, 18 * self.coin : 18 * (self.coin + 1)] = 250
        return {"camera": camera, "sensors": (3, np.array([0, 1], np.int8)), "mission": "left or right"}


class Masked(CoinEnv):
    """Of the actions 2 and 3, one is forbidden at each step. `source` selects how the env tells which."""

    action_space = spaces.Discrete(4)

    def __init__(self, source="info"):
        self.source = source
        if source == "field":
            self.observation_space = spaces.Dict(coin=self.observation_space, action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = self.get_mask

    def get_mask(self):
        return np.array([1, 1, self.step_count % 2, 1 - self.step_count % 2], np.int8)

    def observe(self):
        coin = super().observe()
        return {"coin": coin, "action_mask": self.get_mask()} if self.source == "field" else coin

    def get_info(self):
        has_mask = self.source == "info" and self.step_count < EPISODE_LENGTH
        return {"action_mask": self.get_mask()} if has_mask else {}

    def compute_reward(self, action):
        assert self.get_mask()[action], f"action {action} is masked"
        return super().compute_reward(action)


class MultiDiscreteAction(CoinEnv):
    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])

    def compute_reward(self, action):
        return float(action.tolist() == [self.coin, -1])


class MultiBinaryAction(CoinEnv):
    action_space = spaces.MultiBinary(2)

    def compute_reward(self, action):
        return float(action.tolist() == [self.coin, 1])


class Slow(CoinEnv):
    def step(self, action):
        time.sleep(0.05)
        return super().step(action)


class Exclusive(Masked):
    """Like many simulators, it connects at the first reset, and a process has one connection."""

    connected_instances: ClassVar[set] = set()

    def reset(self, *, seed=None, options=None):
        if self.connected_instances - {self}:
            raise RuntimeError("the simulator is already running")
        self.connected_instances.add(self)
        return super().reset(seed=seed)

    def close(self):
        self.connected_instances.discard(self)


class Endless(CoinEnv):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, False, info


class Unseeded(CoinEnv):
    def observe(self):
        return np.random.default_rng().random(1, np.float32)


class OldReset(CoinEnv):
    def reset(self):
        return super().reset()[0]


class OldResetResult(CoinEnv):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class OldStep(CoinEnv):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


class Scripted(CoinEnv):
    """Has the spaces and returns the values that a test passes. `values` replace those of `CoinEnv` from a step on."""

    def __init__(self, observation_space=None, action_space=None, first_step=0, **values):
        if observation_space is not None:
            self.observation_space = observation_space
        if action_space is not None:
            self.action_space = action_space
        self.first_step = first_step
        self.values = values
        self.total_step_count = 0

    def get_value(self, name, default):
        return self.values.get(name, default) if self.total_step_count >= self.first_step else default

    def observe(self):
        return self.get_value("observation", super().observe())

    def compute_reward(self, action):
        self.total_step_count += 1
        return self.get_value("reward", 1.0)

    def get_info(self):
        return self.get_value("info", {})


class CoinVectorEnv(gymnasium.vector.VectorEnv):
    """Counts steps in its observation, and rewards each with 7 so that a test can tell it from `CoinEnv`."""

    single_observation_space = CoinEnv.observation_space
    single_action_space = CoinEnv.action_space

    def __init__(self, num_envs, autoreset_mode="NextStep"):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def observe(self):
        return np.full((self.num_envs, 1), self.step_count / EPISODE_LENGTH, np.float32)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observe(), {}

    def step(self, actions):
        self.step_count = (self.step_count + 1) % (EPISODE_LENGTH + 1)
        terminated = np.full(self.num_envs, self.step_count == EPISODE_LENGTH)
        return self.observe(), np.full(self.num_envs, 7.0), terminated, np.zeros(self.num_envs, bool), {}


class ScaleReward(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2, offset=0):
        super().__init__(env)
        self.factor = factor
        self.offset = offset

    def reward(self, reward):
        return self.factor * reward + self.offset


def make_constant_reward_env(reward):
    return Scripted(reward=reward)


gymnasium.register("Coin-v0", CoinEnv)
gymnasium.register("TimeLimitedOldStep-v0", OldStep, max_episode_steps=100)
gymnasium.register("Vectorized-v0", lambda **_: CoinEnv(), vector_entry_point=CoinVectorEnv)
gymnasium.register("OnlyVectorized-v0", vector_entry_point=CoinVectorEnv)
