"""Aggregates the workers' reports into the rows of progress.csv."""

import statistics
from collections import defaultdict, deque
from dataclasses import asdict
from typing import Any, NamedTuple

from dinoherd.metrics.reports import LOSS_METRICS, NO_GPU, ActorReport, Counters, Health, LearnerReport, ReplayState

RECENT_EPISODE_COUNT = 20  # the number of episodes in the mean `train_score`


class Progress(NamedTuple):
    """A row of progress.csv: totals for the run, and rates and means since the previous row. None means no data."""

    seconds: float
    env_steps: int
    warmup_steps: int
    learner_samples: int
    updates: int
    steps_per_second: float
    samples_per_second: float
    samples_per_step: float | None  # over the whole run, excluding the warm-up
    train_score: float | None  # the mean of the latest training episodes, which include exploration
    eval_score: float | None  # the mean of the latest evaluation
    loss: float | None
    q: float | None
    td_error: float | None
    grad_norm: float | None
    replay_fill: float
    lost_chunks: int
    # Fractions of the time of an average actor, of the learner, and of the driver.
    actor_games: float
    actor_inference: float
    actor_chunks: float
    actor_wait: float
    learner_intake: float
    learner_update: float
    learner_sampling: float  # included in `learner_update`
    learner_broadcast: float
    learner_wait: float
    driver_evaluation: float
    actor_redis: float  # included in `actor_chunks`
    learner_redis: float  # included in `learner_intake` and `learner_broadcast`
    # The time fractions end here.
    replay_bytes: int  # in the replay buffer
    redis_bytes: int | None
    redis_limit: int | None
    sample_age: float | None  # in steps
    weights_age: float | None  # in updates
    actors: int
    actors_alive: int
    restarts: int
    checkpoint_age: float  # in seconds
    gpu_utilization: float | None = None  # the fraction of the time in which the learner's GPU runs a kernel
    gpu_bytes: int | None = None  # in use by all processes
    gpu_limit: int | None = None
    # Add new columns at the end.


# The columns that are time fractions, each named `<component>_<stage>`.
STAGES = Progress._fields[Progress._fields.index("actor_games") : Progress._fields.index("replay_bytes")]


class MetricsAggregator:
    def __init__(self, counts: Counters, seconds: float, restarts: int) -> None:
        """The arguments are the run's totals so far, which are nonzero when it resumes."""
        self.counters = counts
        self.restarts = restarts
        self._replay_state = ReplayState()
        self._gpu_state = NO_GPU
        self._health = Health(actors_alive=0)
        self._recent_scores: deque[float] = deque(maxlen=RECENT_EPISODE_COUNT)
        self._start_interval(seconds)

    def add_sums(self, values: dict[str, float], weight: float = 1.0) -> None:
        """Adds loss metrics or stage durations to the sums for the next row."""
        for name, value in values.items():
            self._sums[name] += weight * value

    def add_health(self, health: Health) -> None:
        self._health = health
        self.restarts += health.restarts

    def add_actor(self, report: ActorReport) -> None:
        self._recent_scores.extend(episode.score for episode in report.episodes)
        self.restarts += len(report.notices)
        self.add_sums(report.stage_seconds, weight=1 / max(1, self._health.actors_alive))
        if report.weights_update_count:
            self._weights_ages.append(max(0, self.counters.updates - report.weights_update_count))

    def add_learner(self, report: LearnerReport) -> None:
        self.add_sums(report.metric_sums | report.stage_seconds)
        if report.counters.env_steps < self.counters.env_steps or report.counters.updates < self.counters.updates:
            # A restarted learner has rolled back to the checkpoint.
            self._interval_start_counters = report.counters
            self._sums.update(dict.fromkeys(LOSS_METRICS, 0.0))
        self.counters = report.counters
        self._replay_state = report.replay
        self._gpu_state = report.gpu

    def pop_row(self, seconds: float, **driver_columns: Any) -> Progress:
        """Returns the row for the interval that ends at `seconds`, and starts the next interval."""
        current = self.counters
        previous = self._interval_start_counters
        elapsed_seconds = max(seconds - self._interval_start_seconds, 1e-9)
        update_count = current.updates - previous.updates
        steps_after_warmup = current.env_steps - current.warmup_steps

        columns = driver_columns | asdict(current) | self._replay_state._asdict() | self._health._asdict()
        columns |= self._gpu_state._asdict()
        columns["restarts"] = self.restarts
        for name in LOSS_METRICS:
            columns[name] = self._sums[name] / update_count if update_count and name in self._sums else None
        for name in STAGES:
            columns[name] = self._sums[name] / elapsed_seconds
        row = Progress(
            seconds=seconds,
            steps_per_second=(current.env_steps - previous.env_steps) / elapsed_seconds,
            samples_per_second=(current.learner_samples - previous.learner_samples) / elapsed_seconds,
            samples_per_step=current.learner_samples / steps_after_warmup if steps_after_warmup > 0 else None,
            train_score=statistics.fmean(self._recent_scores) if self._recent_scores else None,
            weights_age=statistics.fmean(self._weights_ages) if self._weights_ages else None,
            **columns,
        )
        self._start_interval(seconds)
        return row

    def _start_interval(self, seconds: float) -> None:
        self._interval_start_seconds = seconds
        self._interval_start_counters = self.counters
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._weights_ages: list[int] = []
