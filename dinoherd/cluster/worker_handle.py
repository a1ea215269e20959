"""The interface between a supervisor and its worker. `ray_handle.py` implements it with Ray."""

from typing import Any, NamedTuple, Protocol

from dinoherd.replay.transport.redis_store import StreamConfig


class DesiredState(NamedTuple):
    """Everything that can change while a worker runs. Every heartbeat repeats it, so no update can be missed."""

    is_running: bool
    actor_count: int
    stream_config: StreamConfig
    learner: Any  # the Ray actor that serves the weights
    budget_fraction: float = 0.0
    stores_partial_chunks: bool = False  # when the worker pauses, which is then permanent


class DesiredEvaluation(NamedTuple):
    """The evaluator's counterpart of `DesiredState`. A new `request_id` starts an evaluation."""

    request_id: int
    weights_ref: Any  # a Ray object reference, so that a heartbeat does not copy the weights


NO_EVALUATION = DesiredEvaluation(request_id=0, weights_ref=None)  # cancels any evaluation in progress

type Heartbeat = DesiredState | DesiredEvaluation


class WorkerError(Exception):
    """A call to a worker failed. The message completes the sentence "The worker ..."."""


class WorkerUnreachableError(WorkerError):
    """The connection to the worker broke, but the worker may still be alive."""


class WorkerRaisedError(WorkerError):
    """The worker's own code raised `exception`."""

    def __init__(self, exception: BaseException) -> None:
        super().__init__(f"raised {exception!r}")
        self.exception = exception


class WorkerCall(Protocol):
    """An asynchronous call to a worker."""

    def wait(self, timeout_seconds: float) -> bool:
        """Returns whether the call has finished, successfully or not."""

    def get_result(self) -> Any:
        """Returns the result of a finished call, or raises WorkerError."""


class WorkerHandle(Protocol):
    """One incarnation of a worker."""

    @property
    def build_call(self) -> WorkerCall:
        """Finishes when the worker is ready for heartbeats."""

    def is_scheduled(self) -> bool:
        """Returns whether the worker's process is running on a node. It may still be building."""

    def send_heartbeat(self, desired_state: Heartbeat) -> WorkerCall:
        """The call's result is the worker's report."""

    def call_method(self, method_name: str) -> WorkerCall: ...

    def kill(self) -> None: ...
