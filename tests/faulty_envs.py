"""Envs that fail or are slow on demand. They import nothing from dinoherd, like a user's own module."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

EPISODE_LENGTH = 10


class FaultyEnv(gymnasium.Env):
    """Each step is rewarded with 1. Files in `directory` control the faults, and record what happens.

    `fault` holds `raise`, `hang` or `nan`. It affects one step, of an env whose seed is in `faulty_seeds` if given.
    `opened` gets a line with the process ID for each instance.
    """

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, directory, faulty_seeds=None, open_seconds=0.0):
        self.fault_path = Path(directory, "fault")
        self.faulty_seeds = faulty_seeds
        time.sleep(open_seconds)
        with Path(directory, "opened").open("a") as file:
            print(os.getpid(), file=file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        reward = 1.0
        match self.pop_fault():
            case "raise":
                raise ConnectionError("the simulator closed the connection")
            case "hang":
                time.sleep(10**6)
            case "nan":
                reward = float("nan")
        self.step_count += 1
        return np.zeros(2, np.float32), reward, self.step_count == EPISODE_LENGTH, False, {}

    def pop_fault(self):
        is_affected = self.faulty_seeds is None or self.np_random_seed in self.faulty_seeds
        if not (is_affected and self.fault_path.exists()):
            return None
        fault = self.fault_path.read_text()
        self.fault_path.unlink()
        return fault


gymnasium.register("FaultyEnv-v0", FaultyEnv)
