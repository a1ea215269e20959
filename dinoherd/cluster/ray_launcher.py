"""Launches the actors, the learner and the evaluator as Ray workers, and polls their supervisors from the driver."""

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dinoherd.cluster.placement import PlacementStrategy, RayOptions
from dinoherd.cluster.ray_evaluator import RayEvaluator
from dinoherd.cluster.ray_handle import RayWorkerHandle, wait_for_calls
from dinoherd.cluster.ray_worker import ActorWorker, LearnerWorker, RayWorker
from dinoherd.cluster.redis_supervisor import RedisSupervisor
from dinoherd.cluster.worker_handle import DesiredState
from dinoherd.cluster.worker_supervisor import MAX_ELAPSED_SECONDS, WorkerState, WorkerSupervisor
from dinoherd.configs.settings import Settings
from dinoherd.metrics.reports import ActorReport, Health, LearnerReport
from dinoherd.replay.transport.redis_store import StreamConfig
from dinoherd.runs.directory import RunDirectory
from dinoherd.specs import EnvSpec
from dinoherd.training.launcher import Reports, compute_max_chunks

_STARTUP_POLL_SECONDS = 0.05
_HEARTBEAT_INTERVAL_SECONDS = 0.5
_RESPONSE_WAIT_SECONDS = 0.2
_PARTIAL_CHUNK_TIMEOUT_SECONDS = 5.0  # a hung actor must not delay the checkpoint for longer
_PENDING_NOTICE_SECONDS = 15.0  # shorter waits for a node are not logged

type _Supervisor = WorkerSupervisor[RayWorkerHandle]


class _PendingWorkers(NamedTuple):
    """How many workers are waiting for a node."""

    learner_count: int = 0
    actor_count: int = 0


class RayLauncher:
    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        run_directory: RunDirectory,
        redis_supervisor: RedisSupervisor,
        placement: PlacementStrategy,
    ) -> None:
        self._settings = settings
        self._spec = spec
        self._run_directory = run_directory
        self._redis_supervisor = redis_supervisor
        self._placement = placement
        max_chunks = compute_max_chunks(settings, spec)
        self._stream_config = StreamConfig(redis_supervisor.url, run_directory.summary.run_id, max_chunks)
        self._is_running = False
        self._stores_partial_chunks = False
        summary = run_directory.summary
        self._budget_fraction = settings.budget.compute_spent_fraction(summary.seconds, summary.env_steps)
        self._last_poll_time = time.monotonic()
        self._learner_reports: list[LearnerReport] = []
        self._actor_reports: list[ActorReport] = []
        self._pending_workers = _PendingWorkers()
        self._logged_pending_workers = _PendingWorkers()
        self._pending_seconds = 0.0
        self._learner = self._create_supervisor("the learner", self._spawn_learner)
        self._actors: list[_Supervisor] = []
        self._evaluator: RayEvaluator | None = None

    @property
    def evaluator(self) -> RayEvaluator:
        """Spawned at the first access, after `wait_until_ready`, so that it does not delay training."""
        if self._evaluator is None:
            self._evaluator = RayEvaluator(self._settings, self._spec, self._placement, self._run_directory.log_event)
        return self._evaluator

    def wait_until_ready(self, on_poll: Callable[[], None]) -> None:
        """Starts training once the learner and every scheduled actor are ready. Pending actors join later."""
        while not self._can_start_training():
            # Actors that are scheduled before the learner could take the resources that it needs.
            if self._learner.state is not WorkerState.PENDING and not self._actors:
                self.rescale(self._settings)
            time.sleep(_STARTUP_POLL_SECONDS)
            self._poll_supervisors()
            on_poll()
        self._is_running = True
        self._poll_supervisors()

    def advance(self) -> Reports:
        time.sleep(max(0.0, self._last_poll_time + _HEARTBEAT_INTERVAL_SECONDS - time.monotonic()))
        self._poll_supervisors()
        return self._pop_reports()

    def rescale(self, settings: Settings) -> None:
        if self._actors:
            self._placement.check_capacity(settings, self._spec)
        self._settings = settings
        # The stream's limit never shrinks: that would trim unread chunks written before a scale-down.
        max_chunks = max(self._stream_config.max_chunks, compute_max_chunks(settings, self._spec))
        self._stream_config = dataclasses.replace(self._stream_config, max_chunks=max_chunks)
        while len(self._actors) > settings.actors.count:
            self._actors.pop().kill_worker()
        for index in range(len(self._actors), settings.actors.count):
            spawn_actor = partial(self._spawn_actor, index)
            self._actors.append(self._create_supervisor(f"actor {index}", spawn_actor, settings.actors.games))

    def set_budget_fraction(self, fraction: float) -> None:
        self._budget_fraction = fraction

    def store_partial_chunks(self) -> None:
        self._stores_partial_chunks = True
        deadline = time.monotonic() + _PARTIAL_CHUNK_TIMEOUT_SECONDS
        for actor in self._actors:
            actor.disable_restarts()
        for actor in self._actors:
            while actor.state is WorkerState.READY and not actor.is_paused and time.monotonic() < deadline:
                self._poll_supervisors()

    def stop_training(self) -> Reports:
        self._is_running = False
        for supervisor in self._supervisors:
            supervisor.disable_restarts()
        while self._learner.state is WorkerState.READY and not self._learner.is_paused:
            self._poll_supervisors()
        return self._pop_reports()

    def get_policy_weights(self) -> bytes | None:
        return self._learner.call_worker("capture_policy_weights")

    def get_checkpoint(self) -> bytes | None:
        return self._learner.call_worker("capture_state")

    def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.kill_worker()
        if self._evaluator is not None:
            self._evaluator.close()

    @property
    def _supervisors(self) -> list[_Supervisor]:
        return [self._learner, *self._actors]

    def _can_start_training(self) -> bool:
        scheduled_actor_states = {actor.state for actor in self._actors} - {WorkerState.PENDING}
        return self._learner.state is WorkerState.READY and scheduled_actor_states == {WorkerState.READY}

    def _create_supervisor(
        self, name: str, spawn_worker: Callable[[], RayWorkerHandle], env_count: int = 0
    ) -> _Supervisor:
        return WorkerSupervisor(
            name,
            spawn_worker,
            hang_seconds=self._settings.hang_seconds,
            log_event=self._run_directory.log_event,
            may_queue=self._placement.may_queue,
            env_count=env_count,
        )

    def _spawn_actor(self, index: int) -> RayWorkerHandle:
        options, settings = self._placement.place_actor(self._settings, index)
        return self._spawn_worker(ActorWorker, options, settings, index)

    def _spawn_learner(self) -> RayWorkerHandle:
        options, settings = self._placement.place_learner(self._settings, self._spec)
        checkpoint = self._run_directory.read_checkpoint()
        warm_start = self._run_directory.read_warm_start()
        return self._spawn_worker(LearnerWorker, options, settings, self._spec, checkpoint, warm_start)

    def _spawn_worker(
        self, worker_class: type[RayWorker], options: RayOptions, settings: Settings, *arguments: Any
    ) -> RayWorkerHandle:
        incarnation = self._run_directory.allocate_incarnation()
        build_arguments = (incarnation, settings, self._stream_config, *arguments)
        return RayWorkerHandle(worker_class, options, self._placement.environment, build_arguments)

    def _poll_supervisors(self) -> None:
        self._exchange_heartbeats()
        now = time.monotonic()
        elapsed_seconds = min(now - self._last_poll_time, MAX_ELAPSED_SECONDS)
        self._last_poll_time = now
        self._learner_reports += _collect_reports([self._learner], elapsed_seconds)
        self._actor_reports += _collect_reports(self._actors, elapsed_seconds)
        self._log_pending_workers(elapsed_seconds)
        if self._is_running:
            self._redis_supervisor.poll(elapsed_seconds)

    def _exchange_heartbeats(self) -> None:
        """Sends the desired state to every ready worker, and waits briefly for all responses at once."""
        desired_state = DesiredState(
            is_running=self._is_running,
            actor_count=len(self._actors),
            stream_config=self._stream_config,
            learner=self._learner.worker.ray_actor,
            budget_fraction=self._budget_fraction,
            stores_partial_chunks=self._stores_partial_chunks,
        )
        # The learner pauses only after the actors, so that it finds their partial chunks.
        actor_state = desired_state._replace(is_running=self._is_running and not self._stores_partial_chunks)
        ready_supervisors = [supervisor for supervisor in self._supervisors if supervisor.state is WorkerState.READY]
        heartbeat_calls = [
            supervisor.send_heartbeat(desired_state if supervisor is self._learner else actor_state)
            for supervisor in ready_supervisors
        ]
        if heartbeat_calls:
            wait_for_calls(heartbeat_calls, _RESPONSE_WAIT_SECONDS)

    def _log_pending_workers(self, elapsed_seconds: float) -> None:
        pending_workers = _PendingWorkers(
            learner_count=_count_workers([self._learner], WorkerState.PENDING),
            actor_count=_count_workers(self._actors, WorkerState.PENDING),
        )
        if pending_workers == self._pending_workers:
            self._pending_seconds += elapsed_seconds
        else:
            self._pending_workers = pending_workers
            self._pending_seconds = 0.0

        if pending_workers == self._logged_pending_workers:
            return
        if any(pending_workers) and self._pending_seconds < _PENDING_NOTICE_SECONDS:
            return
        self._logged_pending_workers = pending_workers
        if pending_workers.learner_count:
            event = "Waiting for a node with free resources for the learner"
        elif pending_workers.actor_count:
            event = f"Waiting for free CPUs for {pending_workers.actor_count} of {len(self._actors)} actors"
        else:
            event = "All workers are scheduled now"
        self._run_directory.log_event(event)

    def _pop_reports(self) -> Reports:
        restart_count = sum(supervisor.restart_policy.pop_restart_count() for supervisor in self._supervisors)
        restart_count += self._redis_supervisor.restart_policy.pop_restart_count()
        health = Health(
            actors_alive=_count_workers(self._actors, WorkerState.READY),
            restarts=restart_count,
            redis_bytes=self._redis_supervisor.used_bytes,
            redis_limit=self._redis_supervisor.max_bytes,
        )
        reports = Reports(self._learner_reports, self._actor_reports, health)
        self._learner_reports = []
        self._actor_reports = []
        return reports


def _collect_reports(supervisors: list[_Supervisor], elapsed_seconds: float) -> list[Any]:
    reports = [supervisor.poll(elapsed_seconds) for supervisor in supervisors]
    return [report for report in reports if report is not None]


def _count_workers(supervisors: list[_Supervisor], state: WorkerState) -> int:
    return sum(supervisor.state is state for supervisor in supervisors)
