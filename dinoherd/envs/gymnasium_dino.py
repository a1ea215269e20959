"""Lockstep Dino as the Gymnasium env `dinoherd/Dino-v0`, single and vectorized, for other RL libraries."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from dinoherd.configs import keys, loading
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import CommandContext
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.specs import StepType

type Info = dict[str, Any]


class DinoVectorEnv(gymnasium.vector.VectorEnv):  # type: ignore[misc]
    """Keyword arguments are `env.*` settings, such as `duck=False` or `observe="statistics"`."""

    metadata: ClassVar[Info] = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP, "render_modes": []}

    def __init__(self, num_envs: int = 1, render_mode: None = None, **env_settings: Any) -> None:
        preset = "dino-stats" if env_settings.get("observe") == "statistics" else "dino"
        defaults = {"env.random_speed": 0}
        overrides = keys.flatten(env_settings, "env.")
        settings = loading.resolve_settings(preset, defaults | overrides)
        require_effective(CommandContext("train", settings), overrides, preset=preset, inherited=defaults)
        self.num_envs = num_envs
        self.vector_env = VectorEnv(settings.env, range(num_envs), "train")
        spec = self.vector_env.spec
        field = spec.frame_field
        self.single_observation_space = spaces.Box(field.lower, field.upper, spec.observation_shape, field.dtype)
        self.single_action_space = spaces.Discrete(len(spec.actions))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[NDArray[Any], Info]:
        super().reset(seed=seed)
        envs = self.vector_env
        envs.reset(self.np_random.integers(2**31, size=self.num_envs).tolist())
        return envs.observations.copy(), {"score": envs.scores}

    def step(self, actions: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        envs = self.vector_env
        rewards = envs.step(np.asarray(actions))
        terminated = envs.step_types == StepType.TERMINATED
        truncated = envs.step_types == StepType.TRUNCATED
        return envs.observations.copy(), rewards, terminated, truncated, {"score": envs.scores}

    def close_extras(self, **_options: Any) -> None:
        self.vector_env.close()


class DinoEnv(gymnasium.Env):  # type: ignore[misc]
    def __init__(self, **env_settings: Any) -> None:
        self._envs = DinoVectorEnv(1, **env_settings)
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[NDArray[Any], Info]:
        super().reset(seed=seed)
        episode_ended = self._envs.vector_env.step_types[0] != StepType.MID
        if seed is None and episode_ended:
            observations, *_ = self._envs.step([0])  # autoreset is much faster than reloading the page
        else:
            observations, _ = self._envs.reset(seed=seed)
        return observations[0], {"score": 0.0}

    def step(self, action: int) -> tuple[NDArray[Any], float, bool, bool, Info]:
        observations, rewards, terminated, truncated, infos = self._envs.step([action])
        info = {"score": float(infos["score"][0])}
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def close(self) -> None:
        self._envs.close()
