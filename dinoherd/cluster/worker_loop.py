"""Steps an actor, the learner or the evaluator inside a Ray worker, and handles calls between its steps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import ray
import torch

from dinoherd.actors.actor import Actor
from dinoherd.cluster.worker_handle import NO_EVALUATION, DesiredEvaluation, DesiredState
from dinoherd.configs.settings import Settings
from dinoherd.configs.warm_start import WarmStart
from dinoherd.evaluation.evaluator import Evaluator, EvaluatorReport
from dinoherd.learner.learner import Learner
from dinoherd.models.hardware import disable_malloc_trim
from dinoherd.models.weights import WeightPublisher, Weights
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.specs import EnvSpec

_TIME_SLICE_SECONDS = 0.02  # of stepping, after which queued calls run
_FETCH_TIMEOUT_SECONDS = 1.0
# A worker pauses this long after its last heartbeat, so that suspending the driver (Ctrl-Z) suspends the run.
_LEASE_SECONDS = 5.0


class Component(Protocol):
    """What a worker runs."""

    def step(self) -> None: ...

    def get_report(self) -> Any: ...


class WorkerLoop[State](ABC):
    """Creates, steps and calls a component on a single thread, so the component needs no locks."""

    def __init__(self, create_component: Callable[[], Component]) -> None:
        disable_malloc_trim()
        torch.set_num_threads(1)
        self._executor = ThreadPoolExecutor(1)
        self._is_running = False
        self._lease_deadline = 0.0
        self._is_stepping = False  # whether a time slice is running or queued
        self._step_error: Exception | None = None
        self._component: Any = self._executor.submit(create_component).result()

    def handle_heartbeat(self, desired_state: State) -> Any:
        """Returns the component's report. It queues behind the current step, so a hung component never responds."""
        return self._executor.submit(self._process_heartbeat, desired_state).result()

    def call_method(self, method_name: str) -> Any:
        """The method captures state between two steps, and returns a function that serializes it in this thread."""
        serialize_state = self._executor.submit(getattr(self._component, method_name)).result()
        return serialize_state()

    @abstractmethod
    def _apply_state(self, desired_state: State) -> None: ...

    def _has_work(self) -> bool:
        return self._is_running

    def _get_report(self) -> Any:
        return self._component.get_report()

    def _process_heartbeat(self, desired_state: State) -> Any:
        if self._step_error is not None:
            raise self._step_error
        self._apply_state(desired_state)
        self._lease_deadline = time.monotonic() + _LEASE_SECONDS
        if not self._is_stepping:
            self._is_stepping = True
            self._executor.submit(self._run_time_slice)
        return self._get_report()

    def _run_time_slice(self) -> None:
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        try:
            while self._has_work() and time.monotonic() < self._lease_deadline:
                self._component.step()
                if time.monotonic() > deadline:
                    self._executor.submit(self._run_time_slice)
                    return
        except Exception as error:
            self._step_error = error
        except BaseException as error:  # an env may call sys.exit
            self._step_error = RuntimeError(repr(error))
        self._is_stepping = False


class LearnerLoop(WorkerLoop[DesiredState]):
    _component: Learner

    def __init__(
        self,
        publisher: WeightPublisher,
        incarnation: int,
        settings: Settings,
        stream_config: StreamConfig,
        spec: EnvSpec,
        checkpoint: bytes | None,
        warm_start: WarmStart,
    ) -> None:
        self._reader = RedisReader(stream_config, incarnation)
        # Feature vectors make small chunks and weights, for which threads only contend for the GIL.
        super().__init__(
            lambda: Learner(
                settings, spec, incarnation, self._reader, publisher, checkpoint, warm_start, asynchronous=spec.is_image
            )
        )

    def _apply_state(self, desired_state: DesiredState) -> None:
        self._is_running = desired_state.is_running
        self._reader.config = desired_state.stream_config
        self._component.rescale(desired_state.actor_count)
        self._component.set_budget_fraction(desired_state.budget_fraction)
        if desired_state.stores_partial_chunks and not self._is_running:
            self._component.ingest_remaining_chunks()

    def _has_work(self) -> bool:
        return self._is_running and not self._component.finished


class ActorLoop(WorkerLoop[DesiredState]):
    _component: Actor

    def __init__(self, incarnation: int, settings: Settings, stream_config: StreamConfig, index: int) -> None:
        self._writer = RedisWriter(stream_config)
        self._weight_source = RayWeightSource()
        super().__init__(
            lambda: Actor(settings, index, incarnation, self._writer, self._weight_source, asynchronous=True)
        )

    def _apply_state(self, desired_state: DesiredState) -> None:
        if desired_state.stores_partial_chunks and self._is_running:
            self._component.store_partial_chunk()
        self._is_running = desired_state.is_running
        self._writer.config = desired_state.stream_config
        self._weight_source.set_learner(desired_state.learner)
        self._component.rescale(desired_state.actor_count)
        self._component.set_budget_fraction(desired_state.budget_fraction)


class EvaluatorLoop(WorkerLoop[DesiredEvaluation]):
    _component: Evaluator

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        self._request_id = NO_EVALUATION.request_id
        super().__init__(lambda: Evaluator(settings, spec, "q-network"))

    def _apply_state(self, desired_state: DesiredEvaluation) -> None:
        self._is_running = desired_state.weights_ref is not None
        if self._is_running and desired_state.request_id != self._request_id:
            self._component.start_evaluation(ray.get(desired_state.weights_ref))
        self._request_id = desired_state.request_id

    def _has_work(self) -> bool:
        return self._is_running and self._component.is_running

    def _get_report(self) -> tuple[int, EvaluatorReport | None]:
        return self._request_id, self._component.get_report()


class RayWeightSource:
    """Fetches the weights that a `LearnerWorker` has published to Ray's object store."""

    def __init__(self) -> None:
        self._learner: Any = None
        self._pending_request: Any = None

    def set_learner(self, learner: Any) -> None:
        if learner != self._learner:
            self._learner = learner
            self._pending_request = None

    def fetch(self) -> Weights | None:
        # A request survives a timeout. Otherwise weights whose transfer takes longer than that would never arrive.
        if self._pending_request is None:
            self._pending_request = self._learner.get_weights_refs.remote()
        try:
            weights_refs = ray.get(self._pending_request, timeout=_FETCH_TIMEOUT_SECONDS)
            fetched_weights: list[Weights] = ray.get(list(weights_refs), timeout=_FETCH_TIMEOUT_SECONDS)
        except ray.exceptions.GetTimeoutError:
            return None
        except ray.exceptions.RayError:  # the learner owns the object, so it is lost when the learner dies
            fetched_weights = []
        self._pending_request = None
        return fetched_weights[0] if fetched_weights else None
