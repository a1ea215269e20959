"""Supervises one worker of any kind: sends it heartbeats, and restarts it when it dies, hangs or raises."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from dinoherd.cluster.worker_handle import (
    DesiredState,
    Heartbeat,
    WorkerCall,
    WorkerError,
    WorkerHandle,
    WorkerRaisedError,
    WorkerUnreachableError,
)
from dinoherd.envs.backend import EnvCrashError
from dinoherd.errors import BadInput, RunFailed
from dinoherd.training.restart_policy import RestartPolicy

# A longer gap between polls means that the driver stalled or the machine slept, so it counts toward no timeout.
MAX_ELAPSED_SECONDS = 2.0
# The timeout to import torch and open the envs, in multiples of `hang_seconds`. A worker cannot report its progress
# instead, because ALE opens all envs in one native call.
_MIN_STARTUP_TIMEOUT_FACTOR = 4
_STARTUP_TIMEOUT_FACTOR_PER_ENV = 0.25
_MIN_STARTUP_TIMEOUT_SECONDS = 60.0  # imports on a busy machine are slow, however fast a step is


class WorkerState(Enum):
    """A worker goes through these in order. A restart begins again at PENDING, or at STARTING if it cannot queue."""

    PENDING = auto()  # waiting for a node with free resources; no timeout applies
    STARTING = auto()  # scheduled, and running its build call
    READY = auto()  # responding to heartbeats
    STOPPED = auto()  # killed, and not restarted


class WorkerSupervisor[Handle: WorkerHandle]:
    # The state of the current incarnation, which `_start_worker` resets.
    worker: Handle
    state: WorkerState
    is_paused: bool  # whether the last acknowledged heartbeat had `is_running=False`
    _is_pause_requested: bool
    _pending_call: WorkerCall | None
    _timeout_seconds: float  # of the pending call
    seconds_since_response: float
    _uptime_seconds: float

    def __init__(
        self,
        name: str,
        spawn_worker: Callable[[], Handle],
        *,
        hang_seconds: float,
        log_event: Callable[[str], None],
        may_queue: bool,
        env_count: int = 0,
    ) -> None:
        """Starts the first worker. `may_queue` means that a worker may have to wait for a node."""
        startup_factor = max(_MIN_STARTUP_TIMEOUT_FACTOR, _STARTUP_TIMEOUT_FACTOR_PER_ENV * env_count)
        self._startup_timeout_seconds = max(_MIN_STARTUP_TIMEOUT_SECONDS, startup_factor * hang_seconds)
        self._spawn_worker = spawn_worker
        self._hang_seconds = hang_seconds
        self._log_event = log_event
        self._may_queue = may_queue
        self.restart_policy = RestartPolicy(name)
        self._restarts_enabled = True
        self._has_been_ready = False
        self._start_worker()

    def send_heartbeat(self, desired_state: Heartbeat, *, opens_envs: bool = False) -> WorkerCall:
        """Sends a heartbeat to a READY worker unless one is in flight. Returns the call that is in flight.

        `opens_envs` means that the worker opens its envs before it responds, so the startup timeout applies.
        """
        if self._pending_call is None:
            self._pending_call = self.worker.send_heartbeat(desired_state)
            self._timeout_seconds = self._startup_timeout_seconds if opens_envs else self._hang_seconds
            self._is_pause_requested = isinstance(desired_state, DesiredState) and not desired_state.is_running
        return self._pending_call

    def poll(self, elapsed_seconds: float) -> Any | None:
        """Advances the state machine without blocking, and returns the worker's report if one has arrived.

        `elapsed_seconds` is the time since the last poll, excluding any for which the driver was suspended.
        """
        call = self._pending_call
        if call is None:
            return None
        if not call.wait(0):
            self._check_timeout(elapsed_seconds)
            return None

        self._pending_call = None
        try:
            result = call.get_result()
        except WorkerError as error:
            if isinstance(error, WorkerUnreachableError) and self.state is WorkerState.READY:
                self._check_timeout(elapsed_seconds)  # the next heartbeat may reach the worker
            else:
                self._handle_error(error)
            return None

        self.seconds_since_response = 0.0
        if self.state is not WorkerState.READY:  # this was the build call
            self.state = WorkerState.READY
            self._has_been_ready = True
            return None
        self._uptime_seconds += elapsed_seconds
        self.is_paused = self._is_pause_requested
        return result

    def call_worker(self, method_name: str) -> Any | None:
        """Blocks for the method's result. Returns None if the worker is not READY, or fails during the call."""
        if self.state is not WorkerState.READY:
            return None
        call = self.worker.call_method(method_name)
        # The timeout is split into 1 s waits, so that a suspension of the machine uses up only one of them.
        if not any(call.wait(1) for _ in range(round(self._hang_seconds))):
            self._handle_timeout()
            return None
        try:
            return call.get_result()
        except WorkerError as error:
            self._handle_error(error)
            return None

    def disable_restarts(self) -> None:
        self._restarts_enabled = False

    def restart_worker(self, cause: str, *, is_exception: bool = False) -> None:
        self.kill_worker()
        if not self._restarts_enabled:
            return
        event = self.restart_policy.record_failure(
            cause, uptime_seconds=self._uptime_seconds, is_exception=is_exception
        )
        self._log_event(event)
        self._start_worker()

    def kill_worker(self) -> None:
        self.worker.kill()
        self.state = WorkerState.STOPPED
        self._pending_call = None

    def _start_worker(self) -> None:
        self.worker = self._spawn_worker()
        self.state = WorkerState.PENDING if self._may_queue else WorkerState.STARTING
        self.is_paused = False
        self._is_pause_requested = False
        self._pending_call = self.worker.build_call
        self._timeout_seconds = self._startup_timeout_seconds
        self.seconds_since_response = 0.0
        self._uptime_seconds = 0.0

    def _check_timeout(self, elapsed_seconds: float) -> None:
        if self.state is WorkerState.PENDING:
            if not self.worker.is_scheduled():
                return
            self.state = WorkerState.STARTING
        self.seconds_since_response += elapsed_seconds
        if self.seconds_since_response > self._timeout_seconds:
            self._handle_timeout()

    def _handle_timeout(self) -> None:
        self.restart_worker(f"timed out (hang_seconds={self._hang_seconds:g})")

    def _handle_error(self, error: WorkerError) -> None:
        if not isinstance(error, WorkerRaisedError):
            self.restart_worker(str(error))
        elif isinstance(error.exception, EnvCrashError):
            self.restart_worker(f"lost its envs ({error.exception})")
        elif self._is_fatal(error.exception):
            raise error.exception from error
        else:
            self.restart_worker(str(error), is_exception=True)

    def _is_fatal(self, exception: BaseException) -> bool:
        # Once a worker has started with these settings, a BadInput no longer shows that they are invalid.
        return isinstance(exception, RunFailed) or (isinstance(exception, BadInput) and not self._has_been_ready)
