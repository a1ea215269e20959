"""ALE's C++ vector environment for Stable-Baselines3. It is faster than that library's own Atari wrappers."""

import os
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.vec_env import VecEnv


class AleVecEnv(VecEnv):
    def __init__(
        self, rom_name: str, env_count: int, seed: int = 1, *, life_loss_signal: bool = False, **ale_options: Any
    ) -> None:
        """With `life_loss_signal`, a lost life is a terminal step. ALE's `episodic_life` would restart the game."""
        self._first_seed = seed
        self._life_loss_signal = life_loss_signal
        thread_count = min(env_count, os.process_cpu_count() or 1)
        self._ale = AtariVectorEnv(
            rom_name, env_count, num_threads=thread_count, autoreset_mode="SameStep", **ale_options
        )
        super().__init__(env_count, self._ale.single_observation_space, self._ale.single_action_space)

    def reset(self) -> np.ndarray:
        observations, info = self._ale.reset(seed=self._first_seed)
        self._lives = info["lives"]
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._ale.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self._ale.recv()
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in dones]
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = info["final_obs"][index]
            infos[index]["TimeLimit.truncated"] = not terminated[index]
        if self._life_loss_signal:
            dones = dones | (info["lives"] < self._lives)
        self._lives = info["lives"]
        return observations, rewards.astype(np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    # VecEnv requires these methods, and neither DQN nor PPO needs them.
    close = set_attr = env_method = lambda *_: None
