"""Implements `WorkerHandle` with a Ray actor, and translates Ray's errors into `WorkerError`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorUnavailableError, RayError, RayTaskError, RuntimeEnvSetupError

from dinoherd.cluster import ray_compat
from dinoherd.cluster.placement import RayOptions
from dinoherd.cluster.ray_worker import RayWorker
from dinoherd.cluster.worker_handle import Heartbeat, WorkerError, WorkerRaisedError, WorkerUnreachableError

_MAX_CONCURRENT_CALLS = 4  # so that a request for weights does not wait behind a heartbeat or a checkpoint
_DEATH_MESSAGE = "died (killed, crashed, out of memory or lost with its node)"


class RayCall(NamedTuple):
    ref: Any

    def wait(self, timeout_seconds: float) -> bool:
        finished_refs, _ = ray.wait([self.ref], timeout=timeout_seconds)
        return bool(finished_refs)

    def get_result(self) -> Any:
        try:
            return ray.get(self.ref)
        except RayTaskError as error:
            raise WorkerRaisedError(error.cause) from error
        except ActorUnavailableError as error:
            raise WorkerUnreachableError(_DEATH_MESSAGE) from error
        except RayError as error:
            if isinstance(error, RuntimeEnvSetupError) or getattr(error, "actor_init_failed", False):
                last_line = str(error).strip().splitlines()[-1]
                raise WorkerError(f"failed to start on its node ({last_line})") from error
            raise WorkerError(_DEATH_MESSAGE) from error


class RayWorkerHandle:
    def __init__(
        self,
        worker_class: type[RayWorker],
        options: RayOptions,
        environment: dict[str, str],
        build_arguments: Sequence[Any],
    ) -> None:
        remote_class: Any = ray.remote(worker_class).options(max_concurrency=_MAX_CONCURRENT_CALLS, **options)
        self.ray_actor = remote_class.remote(environment)
        self.build_call = RayCall(self.ray_actor.build.remote(*build_arguments))
        self._ready_call = RayCall(ray_compat.get_ready_ref(self.ray_actor))

    def is_scheduled(self) -> bool:
        return self._ready_call.wait(0)

    def send_heartbeat(self, desired_state: Heartbeat) -> RayCall:
        return RayCall(self.ray_actor.handle_heartbeat.remote(desired_state))

    def call_method(self, method_name: str) -> RayCall:
        return RayCall(self.ray_actor.call_method.remote(method_name))

    def kill(self) -> None:
        ray.kill(self.ray_actor)


def wait_for_calls(calls: Sequence[Any], timeout_seconds: float) -> None:
    """Waits until every `RayCall` in `calls` has finished, or until the timeout."""
    ray.wait([call.ref for call in calls], num_returns=len(calls), timeout=timeout_seconds)
