"""The env of `dinoherd.make_env`: one Gymnasium env with the preprocessing that a policy was trained with."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from dinoherd.configs.settings import Settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.errors import BadInput
from dinoherd.specs import ACTION_MASK, OBSERVATION, EnvSpec, FieldPath, FieldSpec, StepType

type Info = dict[str, Any]


class PolicyEnv(gymnasium.Env):  # type: ignore[misc]
    """The reward is the change in the game's own score, so an episode's rewards add up to its score in `eval`.

    Every episode has a seed. Without one, `reset` takes the next seed, starting at the first one of `eval`.
    """

    def __init__(self, settings: Settings) -> None:
        (self._next_seed,) = generate_env_seeds(settings.seed, SeedSplit.TEST, 1)
        self._envs = VectorEnv(settings.env, [self._next_seed], "evaluate")
        self.env_spec = spec = self._envs.spec
        self._needs_reset = True
        field_spaces = {field.name: _build_field_space(field, spec) for field in spec.fields}
        if spec.has_action_mask:
            field_spaces[ACTION_MASK] = spaces.MultiBinary(len(spec.actions))
        self.observation_space = _nest_fields(field_spaces, spec, spaces.Dict, spaces.Tuple)
        self.action_space = _build_action_space(spec)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        if seed is None:
            seed = self._next_seed
        self._next_seed = seed + 1
        self._envs.reset([seed])
        self._needs_reset = False
        return self._get_observation()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        if self._needs_reset:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() before step()")
        if not self.action_space.contains(action):
            raise BadInput(f"action={action!r} is not in {self.action_space}: pass what policy.act returns")
        multi_action = self.env_spec.multi_action
        previous_score = self._envs.scores[0]
        self._envs.step(np.array([multi_action.encode_action(action) if multi_action else action], np.int64))
        reward = float(self._envs.scores[0] - previous_score)
        step_type = StepType(int(self._envs.step_types[0]))
        self._needs_reset = step_type != StepType.MID
        observation, info = self._get_observation()
        return observation, reward, step_type == StepType.TERMINATED, step_type == StepType.TRUNCATED, info

    def close(self) -> None:
        self._envs.close()

    def _get_observation(self) -> tuple[Any, Info]:
        spec = self.env_spec
        arrays = spec.unpack_frames(self._envs.observations)
        values = {field.name: _select_first(arrays[field.name], field) for field in spec.fields}
        info: Info = {"score": float(self._envs.scores[0])}
        masks = spec.get_action_masks(self._envs.frames)
        if masks is not None:
            values[ACTION_MASK] = info[ACTION_MASK] = _format_mask(masks[0], spec)
        return _nest_fields(values, spec, dict, tuple), info


def _select_first(batch: NDArray[Any], field: FieldSpec) -> Any:
    """A value of a Discrete space is a scalar, and one of a Box is an array even if it has no axis."""
    return batch[0].copy() if field.is_categorical else np.array(batch[0])


def _format_mask(mask: NDArray[np.bool_], spec: EnvSpec) -> NDArray[np.int8]:
    """Returns a flag per action or, where `policy.act` reads that many flags as such, per value of each element."""
    if spec.multi_action and sum(spec.multi_action.sizes) == len(mask):
        sizes = spec.multi_action.sizes
        grid = mask.reshape(sizes)
        mask = np.concatenate([np.moveaxis(grid, axis, 0).reshape(size, -1).any(1) for axis, size in enumerate(sizes)])
    return mask.astype(np.int8)


def _build_field_space(field: FieldSpec, spec: EnvSpec) -> spaces.Space[Any]:
    shape = spec.get_stacked_shape(field)
    lower, upper = field.get_bounds()
    if spec.stack > 1:  # the padding at the start of an episode is 0
        lower, upper = lower.clip(max=0), upper.clip(min=0)
    if field.is_categorical and not shape:
        return spaces.Discrete(int(upper - lower) + 1, start=int(lower), dtype=field.dtype)
    return spaces.Box(_cast_bound(lower, shape, field), _cast_bound(upper, shape, field), shape, field.dtype)


def _cast_bound(bound: NDArray[np.float64], shape: tuple[int, ...], field: FieldSpec) -> NDArray[Any]:
    if np.dtype(field.dtype).kind in "iu":
        limits = np.iinfo(field.dtype)
        # The float64 nearest to the largest 64-bit integer lies above it, and would wrap around.
        bound = bound.clip(limits.min, min(limits.max, np.nextafter(limits.max + 1.0, 0)))
    return np.broadcast_to(bound, shape).astype(field.dtype)


def _build_action_space(spec: EnvSpec) -> spaces.Space[Any]:
    if spec.multi_action is None:
        return spaces.Discrete(len(spec.actions))
    shape = spec.multi_action.shape
    return spaces.MultiDiscrete(
        np.reshape(spec.multi_action.sizes, shape), start=np.reshape(spec.multi_action.starts, shape)
    )


def _nest_fields(
    values: Mapping[str, Any], spec: EnvSpec, make_dict: Callable[[Any], Any], make_tuple: Callable[[Any], Any]
) -> Any:
    """Arranges `values`, which are by field name, in the structure of the env's observation."""

    def nest_paths(values_by_path: dict[FieldPath, Any]) -> Any:
        if () in values_by_path:
            return values_by_path[()]
        children = {
            key: nest_paths({path[1:]: value for path, value in values_by_path.items() if path[0] == key})
            for key in dict.fromkeys(path[0] for path in values_by_path)
        }
        is_tuple = list(children) == list(range(len(children)))
        return make_tuple(list(children.values())) if is_tuple else make_dict(children)

    prefix = (OBSERVATION,) if spec.wraps_observation else ()
    values_by_path: dict[FieldPath, Any] = {prefix + field.path: values[field.name] for field in spec.fields}
    if spec.has_action_mask:
        values_by_path[(ACTION_MASK,)] = values[ACTION_MASK]
    return nest_paths(values_by_path)
