"""Times dinoherd through Ray and Redis, and a peer in its own process."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from peers.timing import Throughput, Workload

import dinoherd
from dinoherd.metrics.progress import Progress

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_PYTHON = BENCHMARK_DIRECTORY / ".venv/bin/python"
# dinoherd configures glibc to keep freed memory, so the peers get the same setting.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


class Measurement(NamedTuple):
    throughput: Throughput
    idle_fraction: float  # of the whole machine's cores
    rows: list[Progress]  # of the timed window


class _Snapshot(NamedTuple):
    progress: Progress
    idle_seconds: float
    total_seconds: float


class _WindowEnded(BaseException):
    """Ends a run without its final evaluation. The run would report an `Exception` as its own failure."""


def time_dinoherd(preset: str, overrides: dict[str, Any], workload: Workload) -> Measurement:
    """Takes only the window from `workload`. Like the peers, the run does not evaluate."""
    snapshots: list[_Snapshot] = []
    first_update_seconds = None

    def record_snapshot(progress: Progress) -> None:
        nonlocal first_update_seconds
        if first_update_seconds is None and progress.updates:
            first_update_seconds = progress.seconds
        # Rows are a few seconds apart, give or take a heartbeat.
        seconds = progress.seconds + 1
        if first_update_seconds is None or seconds < first_update_seconds + workload.settle_seconds:
            return
        cpu_times = psutil.cpu_times()
        snapshots.append(_Snapshot(progress, cpu_times.idle, sum(cpu_times)))
        if len(snapshots) > 1 and seconds >= snapshots[0].progress.seconds + workload.window_seconds:
            raise _WindowEnded

    with tempfile.TemporaryDirectory() as directory, suppress(_WindowEnded):
        dinoherd.train(preset, overrides | {"eval.share": 0}, out=directory, minutes=60, on_progress=record_snapshot)
    start, end = snapshots[0], snapshots[-1]
    elapsed_seconds = end.progress.seconds - start.progress.seconds
    throughput = Throughput(
        steps_per_second=(end.progress.env_steps - start.progress.env_steps) / elapsed_seconds,
        samples_per_second=(end.progress.learner_samples - start.progress.learner_samples) / elapsed_seconds,
    )
    idle_fraction = (end.idle_seconds - start.idle_seconds) / (end.total_seconds - start.total_seconds)
    return Measurement(throughput, idle_fraction, [snapshot.progress for snapshot in snapshots[1:]])


def time_peer(script: str, workload: Workload, python: Path = PEER_PYTHON) -> Throughput:
    command = [str(python), str(BENCHMARK_DIRECTORY / "peers" / script), json.dumps(workload._asdict())]
    process = subprocess.run(command, env=os.environ | MALLOC_ENVIRONMENT, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise SystemExit(f"{script} failed:\n{process.stderr}")
    result_line = next(line for line in process.stdout.splitlines() if line.startswith('{"steps_per_second"'))
    return Throughput(**json.loads(result_line))
