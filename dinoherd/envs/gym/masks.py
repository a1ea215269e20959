"""Finds an env's action masks, and converts them to one flag per action of the agent."""

from enum import Enum
from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.specs import ACTION_MASK, EnvSpec

_MASK_METHOD = "action_masks"  # the convention of sb3-contrib


class MaskSource(Enum):
    """The values are for messages."""

    FIELD = f"the field {ACTION_MASK}"
    INFO = f'info["{ACTION_MASK}"]'
    METHOD = f"{_MASK_METHOD}()"

    def read_mask(self, env: gymnasium.Env[Any, Any], observation: Any, info: Any) -> Any:
        """Returns None if `info` lacks the mask."""
        if self is MaskSource.FIELD:
            return observation[ACTION_MASK]
        if self is MaskSource.INFO:
            return info.get(ACTION_MASK)
        return env.get_wrapper_attr(_MASK_METHOD)()


def find_mask_source(settings: EnvSettings, env: gymnasium.Env[Any, Any], info: Any) -> MaskSource | None:
    """`info` is that of a reset or a step."""
    if settings.flatten or not settings.masks:
        return None
    if isinstance(env.observation_space, spaces.Dict) and ACTION_MASK in env.observation_space.spaces:
        return MaskSource.FIELD
    if isinstance(info, dict) and info.get(ACTION_MASK) is not None:
        return MaskSource.INFO
    if env.has_wrapper_attr(_MASK_METHOD) and callable(env.get_wrapper_attr(_MASK_METHOD)):
        return MaskSource.METHOD
    return None


def convert_mask(mask: Any, spec: EnvSpec) -> NDArray[np.bool_]:
    """Returns an [actions] array. Raises ValueError with the expected and the actual value, if `mask` is malformed.

    The mask of a MultiDiscrete or MultiBinary action has a flag for each value of each element, in one array or in one
    per element. Otherwise it has a flag for each combination.
    """
    if mask is None:
        raise ValueError("no mask, and one is expected until the episode ends")
    action_count = len(spec.actions)
    multi_action = spec.multi_action
    is_nested = multi_action is not None and isinstance(mask, tuple | list)
    values = np.hstack(mask) if is_nested else np.asarray(mask).ravel()
    flags = values.astype(bool)
    if values.dtype != bool and np.count_nonzero(flags != values):
        raise ValueError(f"the values {values.tolist()!s:.60}, and only 0 and 1 are expected")
    if multi_action is not None and len(flags) == sum(multi_action.sizes):
        flags_by_element = np.split(flags, np.cumsum(multi_action.sizes)[:-1])
        flags = reduce(np.logical_and.outer, flags_by_element).ravel()
    if len(flags) != action_count:
        expected_count = sum(multi_action.sizes) if multi_action else action_count
        raise ValueError(f"{len(flags)} flags, and {expected_count} are expected")
    return flags
