"""Checks what an env returns against Gymnasium's API and the env's own spaces.

Only what would crash or silently corrupt a run is rejected. `dinoherd check` adds the warnings of Gymnasium's checker.
"""

import operator
from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.gym.masks import MaskSource, find_mask_source
from dinoherd.envs.gym.spaces import Space, format_path, list_numeric_spaces
from dinoherd.errors import BadInput

VALIDATED_STEP_COUNT = 16
_OLD_API_HINT = (
    "define reset(self, *, seed=None, options=None), which returns (observation, info), and return"
    " (observation, reward, terminated, truncated, info) from step"
)
# What Python raises when a wrapper passes the new API's arguments, or unpacks its results.
_OLD_API_ERRORS = ("keyword argument 'seed'", "keyword argument 'options'", "(expected 5, got 4)")


class InvalidOutputError(ValueError):
    """Its message completes the sentence "The env returned ...", and names the fix."""


class OutputValidator(gymnasium.Wrapper):  # type: ignore[misc]
    """Raises `BadInput` for invalid results up to the env's first few steps, and passes later ones through."""

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        super().__init__(env)
        self._settings = settings
        self._step_count = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._step_count >= VALIDATED_STEP_COUNT:
            return self.env.reset(seed=seed)
        result = self._call("reset", seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
            raise self._describe_old_api("reset() returns no (observation, info)")
        observation, info = result
        self._validate("reset", observation, reward=0)
        self._mask_source = find_mask_source(self._settings, self.env, info)
        return result

    def step(self, action: Any) -> Any:
        if self._step_count >= VALIDATED_STEP_COUNT:
            return self.env.step(action)
        self._step_count += 1
        result = self._call("step", action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise self._describe_old_api("step() does not return 5 values")
        observation, reward, terminated, truncated, info = result
        self._validate("step", observation, reward)
        if np.size(terminated) != 1 or np.size(truncated) != 1:
            raise BadInput(
                f"step() of env.id={self._settings.id} returned terminated={terminated!r:.40} and"
                f" truncated={truncated!r:.40}: return one boolean for each"
            )
        if self._mask_source is None and find_mask_source(self._settings, self.env, info):
            raise BadInput(
                f"env.id={self._settings.id} returns {MaskSource.INFO.value} from step() but not from reset():"
                " return it from both, or set env.masks=false"
            )
        return result

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self.env, method)(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if any(text in str(error) for text in _OLD_API_ERRORS):
                raise self._describe_old_api(f"{method}() raised {error!r}") from error
            raise

    def _validate(self, method: str, observation: Any, reward: Any) -> None:
        try:
            validate_observation(observation, self.observation_space)
            convert_reward(reward)
        except InvalidOutputError as error:
            raise BadInput(f"{method}() of env.id={self._settings.id} returned {error}") from None

    def _describe_old_api(self, symptom: str) -> BadInput:
        return BadInput(f"env.id={self._settings.id} uses the old Gym API, since {symptom}: {_OLD_API_HINT}")


def convert_reward(reward: Any) -> float:
    """Accepts any single number, also in an array."""
    try:
        return float(reward)
    except TypeError, ValueError:
        values = np.array(reward, object).ravel()
        if len(values) == 1 and isinstance(values[0], int | float | np.number):
            return float(values[0])
    raise InvalidOutputError(f"the reward {reward!r:.60}, and one number is expected: return a float")


def validate_observation(observation: Any, observation_space: Space) -> None:
    for path, space in list_numeric_spaces(observation_space):
        name = f"the field {format_path(path)}" if path else "an observation"
        try:
            value = reduce(operator.getitem, path, observation)
        except KeyError, IndexError, TypeError:
            raise InvalidOutputError(
                f"an observation without {name}, which observation_space declares: make them agree"
            ) from None
        if mismatch := _find_mismatch(value, space):
            raise InvalidOutputError(f"{name} {mismatch}: make them agree")


def _find_mismatch(value: Any, space: Space) -> str | None:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.array(None)
    if array.dtype.kind not in "buif":
        return f"with the value {value!r:.60}, and observation_space declares {space.dtype} of shape {space.shape}"
    if _squeeze_shape(array.shape) != _squeeze_shape(space.shape):
        return f"of shape {array.shape}, and observation_space declares {space.shape}"
    if space.dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            changed_values = array[array.astype(space.dtype) != array]
        if changed_values.size:
            return f"of {array.dtype} with the value {changed_values[0]}, and observation_space declares {space.dtype}"
    is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if is_categorical and array.reshape(space.shape).astype(space.dtype) not in space:
        return f"with the value {array.tolist()!s:.60}, and observation_space declares {space!s:.60}"
    return None


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    """Axes of length 1 do not change the order of an array's values."""
    return [length for length in shape if length != 1]
