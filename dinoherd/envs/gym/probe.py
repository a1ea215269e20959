"""Plays a few steps of a Gymnasium env before a run starts, to validate it and to measure it."""

import statistics
import time
import traceback
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from dinoherd.configs.atari_ids import MODULE_PREFIX, parse_atari_id, remove_module_prefix
from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.gym.backend import GymBackend
from dinoherd.envs.gym.spaces import list_dropped_fields
from dinoherd.envs.gym.validation import VALIDATED_STEP_COUNT
from dinoherd.errors import BadInput, RunFailed
from dinoherd.specs import EnvSpec

_MAX_SECONDS = 1.0
_MIN_STEP_COUNT = 3
_MAX_EPISODE_COUNT = 2


class EnvProbe(NamedTuple):
    step_seconds: float  # the median, which a busy machine hardly changes
    is_exclusive: bool
    notices: list[str]


def probe_env(settings: EnvSettings) -> EnvProbe:
    """Raises `BadInput` for an env that cannot be trained on."""
    try:
        with closing(GymBackend(settings, 1)) as backend:
            step_seconds = _measure_steps(backend, settings)
            is_exclusive = settings.exclusive or _find_start_error(settings) is not None
            if is_exclusive and (error := _find_start_error(replace(settings, exclusive=True))):
                raise BadInput(
                    f"a second instance of env.id={settings.id} fails even in another process ({error}), and"
                    " evaluation needs one: give each instance its own port, file or other resource"
                )
    except BadInput:
        raise
    except RunFailed as error:
        raise BadInput(str(error)) from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{frame.filename}:{frame.lineno}"
        raise BadInput(f"env.id={settings.id} raised {error!r} at {location}: fix the env") from error
    return EnvProbe(step_seconds, is_exclusive, _list_notices(backend, settings))


def choose_action(spec: EnvSpec, frames: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    """Returns a random allowed action for a batch of one env."""
    masks = spec.get_action_masks(frames)
    allowed_actions = np.arange(len(spec.actions)) if masks is None else np.flatnonzero(masks[0])
    return rng.choice(allowed_actions, 1)


def _measure_steps(backend: GymBackend, settings: EnvSettings) -> float:
    rng = np.random.default_rng(0)
    frames = backend.reset([0])
    reset_mask = np.zeros(1, bool)
    durations: list[float] = []
    episode_count = 0
    while len(durations) < VALIDATED_STEP_COUNT and episode_count < _MAX_EPISODE_COUNT:
        actions = choose_action(backend.spec, frames, rng)
        start_time = time.perf_counter()
        result = backend.step(actions, reset_mask)
        if not reset_mask[0]:
            durations.append(time.perf_counter() - start_time)
        frames = result.frames
        if name := backend.spec.find_non_finite_output(result.rewards, frames):
            raise BadInput(f"env.id={settings.id} returned {name} that is NaN or infinite: return finite numbers")
        reset_mask = result.terminated | result.truncated
        episode_count += int(reset_mask[0])
        if len(durations) >= _MIN_STEP_COUNT and sum(durations) > _MAX_SECONDS:
            break
    return statistics.median(durations)


def _find_start_error(settings: EnvSettings) -> Exception | None:
    """Starts one more instance. Some simulators start only at the first reset."""
    try:
        with closing(GymBackend(settings, 1)) as backend:
            backend.reset([1])
    except Exception as error:
        return error
    return None


def _list_notices(backend: GymBackend, settings: EnvSettings) -> list[str]:
    notices = []
    if dropped_fields := list_dropped_fields(backend.observation_space):
        notices.append(f"Dropped the fields that are not numeric arrays of a fixed size: {', '.join(dropped_fields)}")
    if parse_atari_id(remove_module_prefix(settings.id)) and not settings.wrappers:
        notices.append(
            f"env.id={settings.id} is Gymnasium's own env, without Atari preprocessing:"
            f" for that, remove the prefix {MODULE_PREFIX} or use the atari preset"
        )
    return notices
