"""Runs the evaluator as a supervised Ray worker. A restarted worker repeats the unfinished evaluation."""

import itertools
import time
from collections.abc import Callable

import ray

from dinoherd.cluster.placement import PlacementStrategy
from dinoherd.cluster.ray_handle import RayWorkerHandle
from dinoherd.cluster.ray_worker import EvaluatorWorker
from dinoherd.cluster.worker_handle import NO_EVALUATION, DesiredEvaluation
from dinoherd.cluster.worker_supervisor import MAX_ELAPSED_SECONDS, WorkerState, WorkerSupervisor
from dinoherd.configs.settings import Settings
from dinoherd.errors import RunFailed
from dinoherd.evaluation.evaluator import EvaluatorReport
from dinoherd.specs import EnvSpec
from dinoherd.training.restart_policy import RestartPolicy

_POLL_SECONDS = 0.05
_CANCEL_TIMEOUT_SECONDS = 5.0  # for a worker to abandon a cancelled evaluation
# The seeds are fixed, so a failure can recur in every attempt, and after an uptime too long for a crash loop.
_MAX_ATTEMPTS = 5


class RayEvaluator:
    def __init__(
        self, settings: Settings, spec: EnvSpec, placement: PlacementStrategy, log_event: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._spec = spec
        self._placement = placement
        self._request_ids = itertools.count(1)
        self._request = NO_EVALUATION
        self._acknowledged_id = NO_EVALUATION.request_id  # of the request in the worker's latest response
        self._attempt_count = 0
        self._last_poll_time = time.monotonic()
        self._supervisor = WorkerSupervisor(
            "the evaluator",
            self._spawn_worker,
            hang_seconds=settings.hang_seconds,
            env_count=min(settings.eval.episodes, settings.eval.games),
            log_event=log_event,
            may_queue=placement.may_queue,
        )

    @property
    def restart_policy(self) -> RestartPolicy:
        return self._supervisor.restart_policy

    def start_evaluation(self, weights: bytes) -> None:
        self._request = DesiredEvaluation(next(self._request_ids), ray.put(weights))
        self._attempt_count = 1

    def poll(self) -> EvaluatorReport | None:
        if self._supervisor.state is WorkerState.READY:
            self._send_heartbeat()
        time.sleep(_POLL_SECONDS)
        now = time.monotonic()
        elapsed_seconds = min(now - self._last_poll_time, MAX_ELAPSED_SECONDS)
        self._last_poll_time = now

        response: tuple[int, EvaluatorReport] | None = self._supervisor.poll(elapsed_seconds)
        if response is None:
            self._restart_worker_if_blocked()
            return None
        self._acknowledged_id, report = response
        if self._request is NO_EVALUATION or self._acknowledged_id != self._request.request_id:
            return None
        if report.episodes is not None:
            self._request = NO_EVALUATION
        return report

    def close(self) -> None:
        self._supervisor.kill_worker()

    @property
    def _has_stale_request(self) -> bool:
        return self._acknowledged_id not in (NO_EVALUATION.request_id, self._request.request_id)

    def _send_heartbeat(self) -> None:
        # Cancelling is a heartbeat of its own, because it has a much shorter timeout than starting.
        request = NO_EVALUATION if self._has_stale_request else self._request
        is_start = request is not NO_EVALUATION and request.request_id != self._acknowledged_id
        self._supervisor.send_heartbeat(request, opens_envs=is_start)

    def _restart_worker_if_blocked(self) -> None:
        """Nothing is lost with a cancelled evaluation, so a run that stops need not wait for `hang_seconds`."""
        is_blocked = self._has_stale_request and self._supervisor.seconds_since_response > _CANCEL_TIMEOUT_SECONDS
        if is_blocked and self._request is not NO_EVALUATION:
            self._supervisor.restart_worker(f"did not cancel its evaluation within {_CANCEL_TIMEOUT_SECONDS:g} s")

    def _spawn_worker(self) -> RayWorkerHandle:
        self._acknowledged_id = NO_EVALUATION.request_id
        if self._request is not NO_EVALUATION:
            self._attempt_count += 1
        if self._attempt_count > _MAX_ATTEMPTS:
            raise RunFailed(
                f"the evaluator failed {_MAX_ATTEMPTS} times in one evaluation: fix the cause that logs/events.log"
                " names, then resume the run"
            )
        options, settings = self._placement.place_evaluator(self._settings)
        return RayWorkerHandle(EvaluatorWorker, options, self._placement.environment, (settings, self._spec))
