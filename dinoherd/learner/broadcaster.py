"""Publishes the learner's weights to the actors."""

from collections.abc import Callable
from concurrent.futures import Future

from dinoherd.models.weights import WeightPublisher, Weights
from dinoherd.system.executors import create_executor


class WeightBroadcaster:
    """If `asynchronous`, a thread waits for the GPU, serializes and publishes, while the updates continue."""

    def __init__(self, publisher: WeightPublisher, *, asynchronous: bool) -> None:
        self._published_version = 0
        self._publisher = publisher
        self._executor = create_executor(1 if asynchronous else 0)
        self._pending_broadcast: Future[int] | None = None

    def start_broadcast(self, version: int, serialize_weights: Callable[[], Weights]) -> None:
        self.poll_version(wait=True)
        self._pending_broadcast = self._executor.submit(self._publish, version, serialize_weights)

    def poll_version(self, *, wait: bool) -> int:
        """Returns the version of the last finished broadcast, or raises its error."""
        if self._pending_broadcast and (wait or self._pending_broadcast.done()):
            self._published_version = self._pending_broadcast.result()
            self._pending_broadcast = None
        return self._published_version

    def close(self) -> None:
        self._executor.shutdown()

    def _publish(self, version: int, serialize_weights: Callable[[], Weights]) -> int:
        self._publisher.publish(serialize_weights())
        return version
