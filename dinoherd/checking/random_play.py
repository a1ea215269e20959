"""Plays an env with random actions, to measure its speed and its score and to see what it returns."""

import time
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import Settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.policies.policy import select_epsilon_greedy
from dinoherd.specs import StepType

SPEED_SECONDS = 1.0
MAX_PLAY_SECONDS = 15.0
_PAGE_WARMUP_SECONDS = 2.0  # the browser compiles the scripts of each env


@dataclass
class RandomPlay:
    """One episode per env, unless it outlasts `MAX_PLAY_SECONDS`."""

    env_count: int
    scores: list[float] = field(default_factory=list)  # of the episodes that ended
    max_length: int = 0
    has_reward: bool = False
    has_finite_rewards: bool = True
    has_changing_observation: bool = False
    invalid_values: dict[str, float] = field(default_factory=dict)  # a value outside its field's bounds, by field name


def sample_actions(envs: VectorEnv, rng: np.random.Generator) -> NDArray[np.int64]:
    scores = np.zeros((len(envs.frames), len(envs.spec.actions)), np.float32)
    return select_epsilon_greedy(scores, 1.0, rng, envs.spec.get_action_masks(envs.frames))


def measure_steps_per_second(settings: Settings) -> float:
    """Times the envs of one actor, without a network."""
    seeds = generate_env_seeds(settings.seed, SeedSplit.TRAINING, settings.actors.games)
    rng = np.random.default_rng(seeds)
    with closing(VectorEnv(settings.env, seeds, "train", settings.actors.threads)) as envs:
        if settings.env.page:
            _time_steps(envs, rng, _PAGE_WARMUP_SECONDS)
        return _time_steps(envs, rng, SPEED_SECONDS)


def _time_steps(envs: VectorEnv, rng: np.random.Generator, seconds: float) -> float:
    """Returns the steps per second."""
    step_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < seconds:
        step_count += int(np.count_nonzero(envs.step_types == StepType.MID))  # the others only reset
        envs.step(sample_actions(envs, rng))
    return step_count / (time.perf_counter() - start_time)


def play_randomly(settings: Settings) -> RandomPlay:
    seeds = generate_env_seeds(settings.seed, SeedSplit.TEST, min(settings.eval.episodes, settings.eval.games))
    rng = np.random.default_rng(seeds)
    play = RandomPlay(len(seeds))
    with closing(VectorEnv(settings.env, seeds, "evaluate")) as envs:
        first_frame = envs.frames[0].copy()
        bounds = {item.name: item.get_bounds() for item in envs.spec.fields}
        deadline = time.monotonic() + MAX_PLAY_SECONDS
        while True:
            rewards = envs.step(sample_actions(envs, rng))
            play.max_length += 1
            play.has_reward |= bool(rewards.any())
            play.has_finite_rewards &= bool(np.isfinite(rewards).all())
            play.has_changing_observation |= bool((envs.frames != first_frame).any())
            _record_invalid_values(play, envs, bounds)

            running_mask = envs.step_types == StepType.MID
            play.scores += envs.scores[~running_mask].tolist()
            if not running_mask.any() or time.monotonic() > deadline:
                return play
            if not running_mask.all():
                envs.select_envs(running_mask)


def _record_invalid_values(
    play: RandomPlay, envs: VectorEnv, bounds: dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]
) -> None:
    values_by_name = envs.spec.unpack_frames(envs.frames)
    for name, (lower, upper) in bounds.items():
        values = values_by_name[name]
        invalid_values = values[~(np.isfinite(values) & (values >= lower) & (values <= upper))]
        if invalid_values.size:
            play.invalid_values[name] = float(invalid_values[0])
