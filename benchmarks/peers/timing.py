"""The workload that every trainer runs, and the timer that measures a peer's throughput."""

import json
import sys
import time
from typing import NamedTuple


class Workload(NamedTuple):
    """Training on Pong. A peer's script takes it as JSON, in its only argument."""

    window_seconds: float
    settle_seconds: float = 10  # from the first update to the start of the timed window
    device: str = "cpu"
    sticky: float = 0.0
    env_count: int = 16
    batch_size: int = 128
    samples_per_step: int = 8
    capacity: int = 100_000
    warmup_steps: int = 2_000


class Throughput(NamedTuple):
    steps_per_second: float
    samples_per_second: float


class _Snapshot(NamedTuple):
    time: float
    steps: int
    samples: int


def read_workload() -> Workload:
    return Workload(**json.loads(sys.argv[1]))


class ThroughputTimer:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._first_update_time: float | None = None
        self._window_start: _Snapshot | None = None

    def should_continue(self, steps: int, samples: int) -> bool:
        """Takes the totals so far. At the end of the window, prints the throughput as JSON and returns False."""
        now = time.monotonic()
        if samples and self._first_update_time is None:
            self._first_update_time = now
        if self._first_update_time is None or now < self._first_update_time + self._workload.settle_seconds:
            return True
        if self._window_start is None:
            self._window_start = _Snapshot(now, steps, samples)
        start = self._window_start
        elapsed_seconds = now - start.time
        if elapsed_seconds < self._workload.window_seconds:
            return True
        throughput = Throughput((steps - start.steps) / elapsed_seconds, (samples - start.samples) / elapsed_seconds)
        print(json.dumps(throughput._asdict()), flush=True)
        return False
