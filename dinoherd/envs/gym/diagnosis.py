"""The checks of `dinoherd check` for a Gymnasium env: whether a seed determines an episode, and Gymnasium's own."""

import re
import warnings
from contextlib import closing

import numpy as np
from gymnasium.utils.passive_env_checker import env_reset_passive_checker, env_step_passive_checker

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.diagnosis import Diagnosis
from dinoherd.envs.gym.backend import GymBackend, decode_actions
from dinoherd.envs.gym.construction import create_env
from dinoherd.envs.gym.probe import choose_action

_STEP_COUNT = 8
_WARNING_DECORATIONS = re.compile(r"\x1b\[\d+m|WARN: ")


def diagnose_env(settings: EnvSettings) -> Diagnosis:
    problems = []
    if _record_frames(settings) != _record_frames(settings):
        problems.append(
            "The same seed and actions give different observations, so evaluations are not comparable:"
            " call super().reset(seed=seed), and draw random numbers from self.np_random"
        )
    if settings.exclusive:  # the checker needs an instance in this process
        return Diagnosis(problems, {})
    return Diagnosis(problems, {"Gymnasium's checker": " ".join(_run_passive_checker(settings)) or "no warnings"})


def _record_frames(settings: EnvSettings) -> list[bytes]:
    rng = np.random.default_rng(0)
    with closing(GymBackend(settings, 1)) as backend:
        frames = [backend.reset([0])]
        reset_mask = np.zeros(1, bool)
        for _ in range(_STEP_COUNT):
            result = backend.step(choose_action(backend.spec, frames[-1], rng), reset_mask)
            reset_mask = result.terminated | result.truncated
            frames.append(result.frames)
    return [frame.tobytes() for frame in frames]


def _run_passive_checker(settings: EnvSettings) -> list[str]:
    """Returns its findings, which are not problems: the backend converts what they describe."""
    with closing(GymBackend(settings, 1)) as backend:
        frames = backend.reset([0])
        action_indices = choose_action(backend.spec, frames, np.random.default_rng(0))
        (action,) = decode_actions(action_indices, backend.spec, backend.action_space)
    with closing(create_env(settings)) as env, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            env_reset_passive_checker(env, seed=0)
            env_step_passive_checker(env, action)
        except Exception as error:  # it asserts, and an env without a seeded mask may reject the action
            return [f"{error!r}"]
    return list(dict.fromkeys(_WARNING_DECORATIONS.sub("", str(warning.message)) for warning in caught))
