"""Chooses among the backends for Gymnasium envs."""

from collections.abc import Sequence

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvBackend, Mode
from dinoherd.envs.gym.backend import GymBackend
from dinoherd.envs.gym.interactive import InteractiveGym
from dinoherd.envs.gym.vector_backend import open_vector_backend


def create_gym_backend(settings: EnvSettings, seeds: Sequence[int], mode: Mode) -> EnvBackend:
    if mode == "interactive":
        return InteractiveGym(settings)
    vector_backend = open_vector_backend(settings, seeds) if mode == "train" else None
    return vector_backend or GymBackend(settings, len(seeds))
