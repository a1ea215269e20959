"""Times `train` through Ray and Redis on games that no preset was tuned for, and on one core. Requires Linux."""

import os
import subprocess
import sys
import time
from pathlib import Path

from short_runs import SHORT_RUN_MINUTES, SHORT_RUN_OVERRIDES, compute_rate

from dinoherd.system.process import temporary_directory

CASES = [  # the arguments of `train`, and the core count
    ("pong-cnn", 2),
    ("pong-cnn", 1),
    *((f"pong-cnn env.id={game}NoFrameskip-v4", 2) for game in ("Boxing", "Freeway", "SpaceInvaders", "Seaquest")),
    *((f"gym env.id={env_id}", 2) for env_id in ("MountainCar-v0", "FrozenLake8x8-v1")),
    ("dino", 2),
]


def run_training(arguments: str, run_path: Path) -> float:
    """Runs `train` to completion, and returns the seconds until its first progress line."""
    overrides = [f"{key}={value}" for key, value in SHORT_RUN_OVERRIDES.items()]
    options = [f"--minutes={SHORT_RUN_MINUTES}", f"--out={run_path}"]
    command = [sys.executable, "-m", "dinoherd", "train", *arguments.split(), *overrides, *options]
    start_time = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        progress_times = [time.monotonic() for line in process.stdout if "steps/s" in line]
    return progress_times[0] - start_time


def main() -> None:
    print("| `dinoherd train ...` | cores | seconds to the first progress line | steps/s |\n|---|---:|---:|---:|")
    available_cores = sorted(os.sched_getaffinity(0))
    for arguments, core_count in CASES:
        os.sched_setaffinity(0, available_cores[:core_count])
        with temporary_directory() as run_path:
            startup_seconds = run_training(arguments, run_path)
            steps_per_second = compute_rate(run_path, "env_steps")
        print(f"| `{arguments}` | {core_count} | {startup_seconds:.1f} | {steps_per_second:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
