"""Measures training time, which excludes the time for which this process was suspended."""

import threading
import time

_TICK_SECONDS = 0.1
_MIN_SUSPENSION_SECONDS = 1.0  # a busy machine can delay a tick, but by less than this


class TrainingClock:
    """A thread ticks continuously, so a long gap between two ticks is a suspension.

    That covers Ctrl-Z, SIGSTOP, a frozen container and a sleeping machine, of which only some send a signal.
    """

    def __init__(self, initial_seconds: float) -> None:
        self._seconds = initial_seconds
        self._tick_time = time.monotonic()
        self._tick_cpu_time = time.process_time()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._run_ticks, name="training-clock", daemon=True).start()

    def get_seconds(self) -> float:
        self._tick()
        return self._seconds

    def close(self) -> None:
        self._closed.set()

    def _run_ticks(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self._tick()

    def _tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            cpu_time = time.process_time()
            gap_seconds = now - self._tick_time
            if gap_seconds > _MIN_SUSPENSION_SECONDS:
                # Native code that holds the GIL also delays a tick, but it uses CPU time meanwhile.
                gap_seconds = min(gap_seconds, cpu_time - self._tick_cpu_time)
            self._seconds += gap_seconds
            self._tick_time = now
            self._tick_cpu_time = cpu_time
