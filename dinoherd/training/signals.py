"""Converts SIGINT, SIGTERM and SIGHUP into stop requests, so that a run never stops in the middle of a write."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StepInterrupted(BaseException):
    """A stop signal ended an `allow_interruption` block. An env's `except Exception` must not catch it."""


class _ThreadState(threading.local):
    is_interruptible = False


_thread_state = _ThreadState()


class StopRequests:
    def __init__(self) -> None:
        self.stop = False
        self.skip_evaluation = False  # save a checkpoint, but skip the final evaluation

    def request_stop(self) -> None:
        """Only the first request leaves time for the final evaluation."""
        self.skip_evaluation = self.stop
        self.stop = True

    def handle_signal(self, signal_number: int, _frame: object) -> None:
        self.request_stop()
        if signal_number != signal.SIGINT:  # the sender may follow up with SIGKILL
            self.skip_evaluation = True
        if self.skip_evaluation and _thread_state.is_interruptible:
            _thread_state.is_interruptible = False
            raise StepInterrupted


@contextmanager
def allow_interruption() -> Iterator[None]:
    """Lets a signal that skips the evaluation raise `StepInterrupted`, so that a blocked env cannot prevent saving.

    The block must not modify anything that a checkpoint holds.
    """
    _thread_state.is_interruptible = True
    try:
        yield
    finally:
        _thread_state.is_interruptible = False


@contextmanager
def handle_stop_signals(requests: StopRequests) -> Iterator[None]:
    """Records stop signals in `requests` for the duration of the block."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may install handlers
        for signal_number in _STOP_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # an ignored signal stays ignored, as under nohup
                previous_handlers[signal_number] = signal.signal(signal_number, requests.handle_signal)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
