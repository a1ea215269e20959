"""Presents a vector env of size 1 as a plain env, for an id that registers only a vector entry point."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import iterate

from dinoherd.specs import ACTION_MASK

type Info = dict[str, Any]


class UnbatchedEnv(gymnasium.Env):  # type: ignore[misc]
    def __init__(self, envs: gymnasium.vector.VectorEnv) -> None:
        self._envs = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.metadata = envs.metadata
        self.render_mode = envs.render_mode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        return self._unbatch(*self._envs.reset(seed=seed))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observations, rewards, terminated, truncated, infos = self._envs.step(np.array([action]))
        observation, info = self._unbatch(observations, infos)
        if "final_obs" in infos:  # the vector env has already reset, in the autoreset mode SAME_STEP
            observation = infos["final_obs"][0]
        return observation, rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        return self._envs.render()[0]

    def close(self) -> None:
        self._envs.close()

    def _unbatch(self, observations: Any, infos: Info) -> tuple[Any, Info]:
        (observation,) = iterate(self._envs.observation_space, observations)
        return observation, {ACTION_MASK: infos[ACTION_MASK][0]} if ACTION_MASK in infos else {}
