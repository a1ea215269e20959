"""The backend that trains on an env's own vectorized implementation, if it registers a vector entry point."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvBackend, StepResult
from dinoherd.envs.gym.backend import GymBackend, decode_actions
from dinoherd.envs.gym.construction import find_registration
from dinoherd.envs.gym.masks import MaskSource
from dinoherd.specs import ACTION_MASK, EnvSpec


class VectorGymBackend(EnvBackend):
    """A vector env takes one seed for all envs, and resets each by itself on the step after its episode ends.

    It cannot be told to reset one env. An episode that reaches `env.max_steps` therefore continues as a new one.
    """

    def __init__(self, envs: gymnasium.vector.VectorEnv, spec: EnvSpec, mask_source: MaskSource | None) -> None:
        self._envs = envs
        self.spec = spec
        self._mask_source = mask_source

    def reset(self, seeds: Sequence[int]) -> NDArray[Any]:
        assert len(seeds) == self._envs.num_envs
        self._has_ended = np.zeros(len(seeds), bool)
        return self._pack_frames(*self._envs.reset(seed=seeds[0]))

    def step(self, actions: NDArray[np.int64], reset_mask: NDArray[np.bool_]) -> StepResult:
        env_actions = decode_actions(actions, self.spec, self._envs.single_action_space)
        observations, rewards, terminated, truncated, infos = self._envs.step(env_actions)
        # If a continued episode ended on its first frame, this step has reset it, and must not be bootstrapped from.
        is_unreported_reset = self._has_ended & ~reset_mask
        self._has_ended = np.logical_or(terminated, truncated)
        return StepResult(
            frames=self._pack_frames(observations, infos),
            rewards=np.array(rewards, np.float64),
            score_deltas=np.array(rewards, np.float64),
            terminated=np.logical_or(terminated, is_unreported_reset),
            truncated=np.array(truncated, bool),
        )

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        raise NotImplementedError("evaluation uses GymBackend")

    def close(self) -> None:
        self._envs.close()

    def _pack_frames(self, observations: Any, infos: dict[str, Any]) -> NDArray[Any]:
        masks = None
        if self._mask_source is MaskSource.FIELD:
            masks = observations[ACTION_MASK]
        elif self._mask_source is MaskSource.INFO:
            masks = infos.get(ACTION_MASK, np.ones((self._envs.num_envs, len(self.spec.actions)), bool))
        values = {field.name: field.select_value(observations) for field in self.spec.fields}
        return self.spec.pack_frames(values, masks)


def open_vector_backend(settings: EnvSettings, seeds: Sequence[int]) -> VectorGymBackend | None:
    """Returns None unless the vector entry point is equivalent to the single envs that evaluation plays."""
    registration = find_registration(settings.id)
    has_distinct_seeds = len(set(seeds)) == len(seeds) > 1
    if registration is None or not has_distinct_seeds or not _supports_settings(registration, settings):
        return None
    with closing(GymBackend(settings, 1)) as single_env:
        single_env.reset(seeds[:1])
    try:
        envs = gymnasium.make_vec(registration, len(seeds), "vector_entry_point", **settings.kwargs)
    except TypeError:  # it does not take the single env's arguments
        return None
    if _is_equivalent(envs, single_env):
        return VectorGymBackend(envs, single_env.spec, single_env.mask_source)
    envs.close()
    return None


def _supports_settings(registration: Registration, settings: EnvSettings) -> bool:
    if registration.vector_entry_point is None or registration.additional_wrappers:
        return False
    if settings.wrappers or settings.flatten or settings.exclusive or settings.frame_skip > 1:
        return False
    own_max_steps = settings.kwargs.get("max_episode_steps", registration.max_episode_steps)
    return 0 < (own_max_steps or EnvSettings().max_steps) <= settings.max_steps


def _is_equivalent(envs: gymnasium.vector.VectorEnv, single_env: GymBackend) -> bool:
    if envs.metadata.get("autoreset_mode") != gymnasium.vector.AutoresetMode.NEXT_STEP:
        return False
    if envs.single_observation_space != single_env.observation_space:
        return False
    if envs.single_action_space != single_env.action_space:
        return False
    if single_env.mask_source is None:
        return True
    if single_env.mask_source is MaskSource.METHOD or single_env.spec.multi_action:
        return False  # these masks have no convention for a batch
    return single_env.mask_source is MaskSource.FIELD or ACTION_MASK in envs.reset(seed=0)[1]
