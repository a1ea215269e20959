"""The backend that steps a list of Gymnasium envs in turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvBackend, StepResult
from dinoherd.envs.gym.construction import Env, create_env
from dinoherd.envs.gym.masks import MaskSource, convert_mask, find_mask_source
from dinoherd.envs.gym.spaces import Space, build_env_spec
from dinoherd.envs.gym.subprocess_env import SubprocessEnv
from dinoherd.envs.gym.validation import InvalidOutputError, OutputValidator, convert_reward, validate_observation
from dinoherd.errors import RunFailed
from dinoherd.specs import EnvSpec


class _EnvStep(NamedTuple):
    observation: Any
    action_mask: NDArray[np.bool_] | None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class GymBackend(EnvBackend):
    mask_source: MaskSource | None  # available after the first reset

    def __init__(self, settings: EnvSettings, env_count: int, *, render: bool = False) -> None:
        self._settings = settings
        open_env = SubprocessEnv if settings.exclusive else create_env
        self._all_envs: list[Env] = []
        with ExitStack() as stack:
            stack.callback(self.close)
            for _ in range(env_count):
                self._all_envs.append(open_env(settings, render=render))
            stack.pop_all()
        self._all_envs[0] = OutputValidator(self._all_envs[0], settings)
        self._envs = self._all_envs  # the active ones
        self.observation_space: Space = self._envs[0].observation_space
        self.action_space: Space = self._envs[0].action_space
        self.metadata: dict[str, Any] = self._envs[0].metadata
        self.spec = build_env_spec(settings, self._envs[0], has_action_mask=False)

    def reset(self, seeds: Sequence[int]) -> NDArray[Any]:
        self._envs = self._all_envs[: len(seeds)]
        results = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds, strict=True)]
        _, first_info = results[0]
        self.mask_source = find_mask_source(self._settings, self._envs[0], first_info)
        if self.mask_source is not None:
            self.spec = build_env_spec(self._settings, self._envs[0], has_action_mask=True)
        observations = [observation for observation, _ in results]
        masks = [self._read_mask(env, *result) for env, result in zip(self._envs, results, strict=True)]
        return self._pack_frames(observations, masks)

    def step(self, actions: NDArray[np.int64], reset_mask: NDArray[np.bool_]) -> StepResult:
        env_actions = decode_actions(actions, self.spec, self.action_space)
        if self.spec.multi_action is None:
            env_actions = env_actions.tolist()
        rows = zip(self._envs, actions.tolist(), env_actions, reset_mask.tolist(), strict=True)
        steps = [
            self._reset_env(env) if should_reset else self._repeat_action(env, action_index, env_action)
            for env, action_index, env_action, should_reset in rows
        ]
        observations, masks, rewards, terminated, truncated = zip(*steps, strict=True)
        return StepResult(
            frames=self._pack_frames(observations, masks),
            rewards=np.array(rewards),
            score_deltas=np.array(rewards),
            terminated=np.array(terminated),
            truncated=np.array(truncated),
        )

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        self._envs = list(compress(self._envs, keep_mask))

    def close(self) -> None:
        self._envs = []
        while self._all_envs:
            self._all_envs.pop().close()

    def _reset_env(self, env: Env) -> _EnvStep:
        observation, info = env.reset()
        return _EnvStep(observation, self._read_mask(env, observation, info))

    def _repeat_action(self, env: Env, action_index: int, env_action: Any) -> _EnvStep:
        """Steps `env` up to `env.frame_skip` times, or until the episode ends or the action is masked."""
        total_reward = 0.0
        for _ in range(self._settings.frame_skip):
            observation, reward, terminated, truncated, info = env.step(env_action)
            try:
                total_reward += convert_reward(reward)
            except InvalidOutputError as error:
                raise RunFailed(f"env.id={self._settings.id} returned {error}") from None
            has_ended = terminated or truncated
            mask = self._read_mask(env, observation, info, is_optional=has_ended)
            if has_ended or (mask is not None and not mask[action_index]):
                break
        return _EnvStep(observation, mask, total_reward, bool(terminated), bool(truncated))

    def _read_mask(self, env: Env, observation: Any, info: Any, is_optional: bool = False) -> NDArray[np.bool_] | None:
        if self.mask_source is None:
            return None
        mask = self.mask_source.read_mask(env, observation, info)
        if mask is None and is_optional:
            return np.ones(len(self.spec.actions), bool)
        try:
            return convert_mask(mask, self.spec)
        except ValueError as error:
            raise RunFailed(
                f"{self.mask_source.value} of env.id={self._settings.id} has {error}:"
                " fix the mask, or set env.masks=false"
            ) from None

    def _pack_frames(self, observations: Sequence[Any], masks: Sequence[Any]) -> NDArray[Any]:
        """Validation is too slow for every step, so it runs only to explain a failure."""
        try:
            return self._pack_observations(observations, masks)
        except ValueError, TypeError, LookupError, OverflowError:
            pass
        try:
            for observation in observations:
                validate_observation(observation, self.observation_space)
        except InvalidOutputError as error:
            raise RunFailed(f"env.id={self._settings.id} returned {error}") from None
        return self._pack_observations(observations, masks, reshape=True)

    def _pack_observations(
        self, observations: Sequence[Any], masks: Sequence[Any], *, reshape: bool = False
    ) -> NDArray[Any]:
        """`reshape` accepts values that differ from each other in axes of length 1."""
        arrays = {}
        for field in self.spec.fields:
            values = list(map(field.select_value, observations)) if field.path else observations
            if reshape:
                values = [np.reshape(value, field.shape) for value in values]
            arrays[field.name] = np.array(values, field.dtype).reshape(len(values), *field.shape)
        return self.spec.pack_frames(arrays, masks)


def decode_actions(indices: NDArray[np.int64], spec: EnvSpec, action_space: Space) -> NDArray[Any]:
    """Maps the agent's action indices to a batch of the env's actions."""
    actions = spec.multi_action.decode_actions(indices) if spec.multi_action else indices + action_space.start
    return actions.astype(action_space.dtype, copy=False)
