"""Measures the CPU overhead of metrics and logging in a run of `cartpole`, the preset with the cheapest steps."""

import threading
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.request import urlopen

from prometheus_client import exposition

import dinoherd
from dinoherd.actors.actor import Actor
from dinoherd.learner.learner import Learner
from dinoherd.metrics.reports import StageTimer
from dinoherd.system.process import find_free_port, temporary_directory
from dinoherd.training.driver import Driver

cpu_seconds: dict[str, float] = defaultdict(float)  # by method


def instrument_method(owner: type, name: str) -> None:
    """Patches a method to add its CPU time to `cpu_seconds`."""
    method: Callable[..., Any] = getattr(owner, name)

    def timed_method(*arguments: Any, **keywords: Any) -> Any:
        start_time = time.thread_time()
        result = method(*arguments, **keywords)
        cpu_seconds[f"{owner.__name__}.{name}"] += time.thread_time() - start_time
        return result

    setattr(owner, name, timed_method)


def instrument_stage_timer() -> None:
    """Patches `StageTimer.measure` to add a calibrated cost per call, since it is too fast to time call by call."""
    timer = StageTimer()

    def measure_empty_stage() -> None:
        with timer.measure("empty"):
            pass

    seconds_per_call = min(timeit.repeat(measure_empty_stage, number=10_000)) / 10_000
    measure = StageTimer.measure

    def counted_measure(self: StageTimer, stage: str) -> Any:
        cpu_seconds["StageTimer.measure"] += seconds_per_call
        return measure(self, stage)

    StageTimer.measure = counted_measure  # type: ignore[method-assign]


def scrape_metrics(port: int) -> None:
    while True:
        time.sleep(1)
        with suppress(OSError):
            urlopen(f"http://127.0.0.1:{port}/metrics").read()


def main() -> None:
    instrument_stage_timer()
    instrument_method(Driver, "_log_progress")
    instrument_method(Driver, "_process_reports")
    instrument_method(Actor, "get_report")
    instrument_method(Learner, "get_report")
    instrument_method(exposition.ThreadingWSGIServer, "finish_request")

    port = find_free_port()
    threading.Thread(target=scrape_metrics, args=(port,), daemon=True).start()
    with temporary_directory() as run_path:
        run = dinoherd.train("cartpole", {"metrics.port": port}, out=run_path, minutes=0.4, inline=True)
    for name, seconds in cpu_seconds.items():
        print(f"{name}: {seconds / run.summary.seconds:.2%}")
    print(f"total: {sum(cpu_seconds.values()) / run.summary.seconds:.2%}")


if __name__ == "__main__":
    main()
