"""The reports that the actors, the learner and the launcher send to the driver."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

LOSS_METRICS = ("loss", "q", "td_error", "grad_norm")  # measured at every update


class Episode(NamedTuple):
    score: float  # the game's own score, without reward clipping or shaping
    length: int  # in steps
    epsilon: float
    truncated: bool  # whether it was truncated
    metrics: dict[str, float]  # env-specific, by name


class StageTimer:
    """Accumulates the seconds that a component spends in each stage."""

    def __init__(self) -> None:
        self._seconds_by_stage: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self._seconds_by_stage[stage] += time.perf_counter() - start_time

    def pop_seconds(self) -> dict[str, float]:
        """Returns the seconds per stage since the previous call."""
        seconds_by_stage = self._seconds_by_stage
        self._seconds_by_stage = defaultdict(float)
        return dict(seconds_by_stage)


@dataclass(frozen=True)
class ActorReport:
    """An actor's activity since its previous report."""

    episodes: list[Episode]
    stage_seconds: dict[str, float]  # seconds per stage
    notices: list[str]  # one for each restart of its envs
    weights_update_count: int  # the learner's update count when it published the actor's current weights


class Health(NamedTuple):
    """The state of the workers and of Redis, as the launcher sees it."""

    actors_alive: int
    restarts: int = 0  # since the previous report
    redis_bytes: int | None = None
    redis_limit: int | None = None


class ReplayState(NamedTuple):
    """The columns of progress.csv that describe the replay buffer."""

    replay_fill: float = 0.0
    replay_bytes: int = 0
    sample_age: float | None = None


class GpuState(NamedTuple):
    """The columns of progress.csv that describe the learner's GPU. They are None without one."""

    gpu_utilization: float | None = None
    gpu_bytes: int | None = None
    gpu_limit: int | None = None


NO_GPU = GpuState()


@dataclass(frozen=True)
class Counters:
    """The learner's totals for the whole run. Checkpoints and summary.json store them by field name."""

    env_steps: int = 0
    warmup_steps: int = 0  # the env steps that filled an empty replay buffer, and added no sample budget
    learner_samples: int = 0
    updates: int = 0
    lost_chunks: int = 0


@dataclass(frozen=True)
class LearnerReport:
    counters: Counters
    replay: ReplayState
    finished: bool  # the learner has ingested the step budget, and has done the updates for it
    metric_sums: dict[str, float]  # of `LOSS_METRICS`, over the updates since the previous report
    stage_seconds: dict[str, float]  # seconds per stage, since the previous report
    notices: list[str]
    reconstructions: bytes | None = None  # an image of the VAE's reconstructions, sent periodically
    gpu: GpuState = NO_GPU
