"""The interface between the driver and the launcher, which runs the actors, the learner and the evaluator."""

from typing import NamedTuple, Protocol

from dinoherd.configs.settings import Settings
from dinoherd.evaluation.evaluator import EvaluatorReport
from dinoherd.metrics.reports import ActorReport, Health, LearnerReport
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.rate_limiter import compute_max_unread_chunks
from dinoherd.specs import EnvSpec
from dinoherd.training.restart_policy import RestartPolicy


class Reports(NamedTuple):
    """The workers' reports, oldest first. A worker that is slow or restarting contributes none."""

    learners: list[LearnerReport]
    actors: list[ActorReport]
    health: Health


class EvaluatorHandle(Protocol):
    """An evaluator that is restarted when it fails. It remains available after training stops."""

    @property
    def restart_policy(self) -> RestartPolicy: ...

    def start_evaluation(self, weights: bytes) -> None:
        """Cancels any evaluation in progress, and returns immediately."""

    def poll(self) -> EvaluatorReport | None:
        """Evaluates for one time slice, if an evaluation is running. Returns a report on it, if one has arrived."""


class Launcher(Protocol):
    @property
    def evaluator(self) -> EvaluatorHandle: ...

    def advance(self) -> Reports:
        """Trains for one time slice."""

    def rescale(self, settings: Settings) -> None:
        """Applies a new `actors.count`, or raises `BadInput`."""

    def set_budget_fraction(self, fraction: float) -> None:
        """Tells the workers how much of the budget is spent, for the schedules that follow it."""

    def store_partial_chunks(self) -> None:
        """Has the actors store the steps since their last chunks, and the learner count them. Then stop training."""

    def stop_training(self) -> Reports:
        """Stops training. The learner's weights and checkpoint remain available."""

    def get_policy_weights(self) -> bytes | None:
        """Returns None while no learner is running, or if its state is inconsistent."""

    def get_checkpoint(self) -> bytes | None:
        """Returns None while no learner is running, or if its state is inconsistent."""


def compute_max_chunks(settings: Settings, spec: EnvSpec) -> int:
    """Returns how many chunks the store must retain: a full replay buffer, and the rate limiter's unread maximum."""
    buffer_chunks = ChunkLayout.from_settings(spec, settings).count_chunks(settings.replay.capacity)
    return buffer_chunks + compute_max_unread_chunks(settings.actors.count)
