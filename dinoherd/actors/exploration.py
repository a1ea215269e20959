"""The epsilon of each env."""

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import ActorSettings


def compute_epsilons(settings: ActorSettings, actor_index: int) -> NDArray[np.float64]:
    """Ape-X's schedule (Horgan et al., 2018), assigned round-robin so that each actor has high and low epsilons."""
    ranks = actor_index + settings.count * np.arange(settings.games)
    max_rank = max(1, settings.count * settings.games - 1)
    return np.power(settings.epsilon, 1 + settings.epsilon_spread * ranks / max_rank)


def compute_min_epsilon(settings: ActorSettings, budget_fraction: float) -> float:
    """Returns the lower bound on every env's epsilon, which falls from 1 to 0 over `actors.epsilon_decay`."""
    return max(0.0, 1 - budget_fraction / settings.epsilon_decay) if settings.epsilon_decay else 0.0
