"""The Ray actor classes. Each delegates to a `WorkerLoop`, and its name appears in process titles and the dashboard.

The loops import torch, so they are imported only in `build`. The constructor is therefore fast, and its completion
tells the supervisor that the worker has been scheduled.
"""

import os
from typing import TYPE_CHECKING, Any

import ray

if TYPE_CHECKING:
    from dinoherd.cluster.worker_loop import WorkerLoop


class RayWorker:
    """A subclass defines `build`, which creates `_loop`."""

    _loop: WorkerLoop[Any]

    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)

    def handle_heartbeat(self, desired_state: Any) -> Any:
        return self._loop.handle_heartbeat(desired_state)

    def call_method(self, method_name: str) -> Any:
        return self._loop.call_method(method_name)


class ActorWorker(RayWorker):
    def build(self, *arguments: Any) -> None:
        from dinoherd.cluster.worker_loop import ActorLoop

        self._loop = ActorLoop(*arguments)


class EvaluatorWorker(RayWorker):
    def build(self, *arguments: Any) -> None:
        from dinoherd.cluster.worker_loop import EvaluatorLoop

        self._loop = EvaluatorLoop(*arguments)


class LearnerWorker(RayWorker):
    _weights_refs: tuple[Any, ...] = ()

    def build(self, *arguments: Any) -> None:
        from dinoherd.cluster.worker_loop import LearnerLoop

        self._loop = LearnerLoop(self, *arguments)

    def publish(self, weights: Any) -> None:
        """Implements the learner's `WeightPublisher`."""
        self._weights_refs = (ray.put(weights),)

    def get_weights_refs(self) -> tuple[Any, ...]:
        """Returns the latest weights' object reference in a tuple, which is empty until the first broadcast.

        Ray passes a nested reference on without resolving it, so each node fetches the object only once.
        """
        return self._weights_refs
