"""Derives an `EnvSpec` from an env's observation and action spaces."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from dinoherd.configs.settings import EnvSettings
from dinoherd.errors import BadInput
from dinoherd.specs import ACTION_MASK, DType, EnvSpec, FieldPath, FieldSpec, MultiAction

MAX_ACTION_COMBINATIONS = 4096  # the network has one output for each
MAX_ONE_HOT_SIZE = 100_000
_NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SUGGESTED_BIN_COUNTS = (5, 3, 2)

type Space = gymnasium.Space[Any]


def build_env_spec(settings: EnvSettings, env: gymnasium.Env[Any, Any], *, has_action_mask: bool) -> EnvSpec:
    action_space = env.action_space
    multi_action = _describe_multi_action(settings, action_space)
    if multi_action is None:
        action_names = tuple(str(action_space.start + index) for index in range(action_space.n))
    else:
        action_names = multi_action.list_names()

    if settings.flatten:
        space = env.observation_space
        dtype = cast(DType, "uint8" if space.dtype == bool else str(space.dtype))
        lower, upper = float(space.low.min()), float(space.high.max())
        spec = EnvSpec.from_frame(space.shape or (1,), dtype, settings.stack, action_names, lower=lower, upper=upper)
        return replace(spec, multi_action=multi_action)

    fields = tuple(
        _describe_field(settings, path, space)
        for path, space in list_numeric_spaces(env.observation_space)
        if not (has_action_mask and path[:1] == (ACTION_MASK,))
    )
    if not fields:
        raise BadInput(
            f"env.id={settings.id} observes {env.observation_space!s:.80}, which has no numeric field of a fixed size:"
            " add a wrapper to env.wrappers that converts observations to a Box"
        )
    return EnvSpec(fields, settings.stack, action_names, has_action_mask, multi_action)


def list_numeric_spaces(space: Space) -> list[tuple[FieldPath, Space]]:
    return [(path, leaf) for path, leaf in _walk_leaves(space, ()) if _is_numeric(leaf)]


def list_dropped_fields(space: Space) -> list[str]:
    return [format_path(path) for path, leaf in _walk_leaves(space, ()) if not _is_numeric(leaf)]


def format_path(path: FieldPath) -> str:
    return ".".join(map(str, path))


def _walk_leaves(space: Space, path: FieldPath) -> Iterator[tuple[FieldPath, Space]]:
    if isinstance(space, spaces.Dict):
        for key, subspace in space.items():
            yield from _walk_leaves(subspace, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space):
            yield from _walk_leaves(subspace, (*path, index))
    else:
        yield path, space


def _is_numeric(space: Space) -> bool:
    return isinstance(space, _NUMERIC_SPACES) and math.prod(space.shape) > 0


def _describe_field(settings: EnvSettings, path: FieldPath, space: Space) -> FieldSpec:
    dtype = cast(DType, str(space.dtype))
    if isinstance(space, spaces.Box):
        return FieldSpec.from_path(path, space.shape, dtype, space.low, space.high)
    if isinstance(space, spaces.MultiBinary):
        return FieldSpec.from_path(path, space.shape, dtype, 0, 1)
    class_counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)
    if class_counts.sum(dtype=float) > MAX_ONE_HOT_SIZE:
        raise BadInput(
            f"env.id={settings.id} observes {space!s:.80}, and the limit for a one-hot input is {MAX_ONE_HOT_SIZE:,}"
            " values: declare it as a Box"
        )
    upper = space.start + class_counts - 1
    return FieldSpec.from_path(path, space.shape, dtype, space.start, upper, is_categorical=True)


def _describe_multi_action(settings: EnvSettings, space: Space) -> MultiAction | None:
    """Returns None for a Discrete space."""
    if isinstance(space, spaces.Discrete):
        return None
    if isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec, space.start
    elif isinstance(space, spaces.MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
    else:
        raise BadInput(
            f"env.id={settings.id} has a {type(space).__name__} action space, and DQN needs a Discrete, MultiDiscrete"
            f" or MultiBinary one: {_suggest_action_wrapper(settings, space)}"
        )
    multi_action = MultiAction(space.shape, tuple(sizes.ravel().tolist()), tuple(starts.ravel().tolist()))
    if math.prod(multi_action.sizes) > MAX_ACTION_COMBINATIONS:
        raise BadInput(
            f"env.id={settings.id} has the actions {space!s:.80}, and the limit is {MAX_ACTION_COMBINATIONS:,}"
            " combinations: add a wrapper to env.wrappers that offers only the useful ones as a Discrete space"
        )
    return multi_action


def _suggest_action_wrapper(settings: EnvSettings, space: Space) -> str:
    if isinstance(space, spaces.Box) and space.is_bounded():
        for bin_count in _SUGGESTED_BIN_COUNTS:
            if bin_count**space.low.size <= MAX_ACTION_COMBINATIONS:
                wrappers = ",".join([*settings.wrappers, f"gymnasium.wrappers:DiscretizeAction(bins={bin_count})"])
                return f"add {shlex.quote(f'env.wrappers={wrappers}')}"
    return "add a wrapper to env.wrappers that offers a Discrete space"
