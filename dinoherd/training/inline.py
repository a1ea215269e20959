"""Steps the actors and the learner in turn, in this process. Runs with equal seeds are identical."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from dinoherd.actors.actor import Actor
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput, RunFailed
from dinoherd.evaluation.evaluator import Evaluator
from dinoherd.learner.learner import Learner
from dinoherd.metrics.reports import Health
from dinoherd.models.hardware import disable_malloc_trim
from dinoherd.models.weights import Weights
from dinoherd.replay.transport.store import FileStore
from dinoherd.runs.directory import RunDirectory
from dinoherd.specs import EnvSpec
from dinoherd.training.inline_evaluator import InlineEvaluator
from dinoherd.training.launcher import Reports, compute_max_chunks
from dinoherd.training.signals import allow_interruption

_STEPS_PER_REPORT = 16
_MAX_SECONDS_PER_REPORT = 0.5  # only with a budget in minutes, since it makes a run irreproducible


class LocalWeightStore:
    """An in-process weight publisher and weight source."""

    _weights: Weights

    def publish(self, weights: Weights) -> None:
        self._weights = weights

    def fetch(self) -> Weights:
        return self._weights


class InlineLauncher:
    def __init__(self, learner: Learner, actors: list[Actor], evaluator: InlineEvaluator, max_seconds: float) -> None:
        """`max_seconds` limits a time slice."""
        self._max_seconds = max_seconds
        self.evaluator = evaluator
        self._learner = learner
        self._actors = actors
        self._is_learner_consistent = True

    def advance(self) -> Reports:
        deadline = time.monotonic() + self._max_seconds
        for _ in range(_STEPS_PER_REPORT):
            if self._learner.finished or time.monotonic() > deadline:
                break
            with allow_interruption():
                for actor in self._actors:
                    actor.step()
            self._step_learner()
        return self._collect_reports()

    def rescale(self, settings: Settings) -> None:
        raise BadInput(
            f"cannot scale an inline run to actors.count={settings.actors.count}, since it is a single process:"
            " train without --inline"
        )

    def set_budget_fraction(self, fraction: float) -> None:
        self._learner.set_budget_fraction(fraction)
        for actor in self._actors:
            actor.set_budget_fraction(fraction)

    def store_partial_chunks(self) -> None:
        for actor in self._actors:
            actor.store_partial_chunk()
        self._learner.ingest_remaining_chunks()

    def stop_training(self) -> Reports:
        return self._collect_reports()

    def get_policy_weights(self) -> bytes | None:
        return self._learner.get_policy_weights() if self._is_learner_consistent else None

    def get_checkpoint(self) -> bytes | None:
        return self._learner.get_state() if self._is_learner_consistent else None

    def _step_learner(self) -> None:
        try:
            self._learner.step()
        except RunFailed, OSError:  # these are raised between updates
            raise
        except BaseException:
            self._is_learner_consistent = False  # an update may be partially applied
            raise

    def _collect_reports(self) -> Reports:
        return Reports(
            learners=[self._learner.get_report()],
            actors=[actor.get_report() for actor in self._actors],
            health=Health(len(self._actors)),
        )


@contextmanager
def launch_inline(settings: Settings, spec: EnvSpec, run_directory: RunDirectory) -> Iterator[InlineLauncher]:
    disable_malloc_trim()
    chunk_store = FileStore(run_directory.replay, compute_max_chunks(settings, spec))
    weight_store = LocalWeightStore()
    with ExitStack() as stack:
        learner = Learner(
            settings,
            spec,
            run_directory.allocate_incarnation(),
            chunk_store,
            weight_store,
            run_directory.read_checkpoint(),
            run_directory.read_warm_start(),
        )
        stack.callback(learner.close)
        actors = []
        for index in range(settings.actors.count):
            actor = Actor(settings, index, run_directory.allocate_incarnation(), chunk_store, weight_store)
            actors.append(stack.enter_context(closing(actor)))
        evaluator = InlineEvaluator(Evaluator(settings, spec, "q-network"), run_directory.log_event)
        max_seconds = _MAX_SECONDS_PER_REPORT if settings.budget.minutes else math.inf
        yield InlineLauncher(learner, actors, stack.enter_context(closing(evaluator)), max_seconds)
