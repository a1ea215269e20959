"""Settings for runs that take seconds, and functions that inspect their files and processes."""

import csv
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from dinoherd.configs import loading

ROOT = Path(__file__).parent.parent
DINOHERD = [sys.executable, "-m", "dinoherd"]
INJECTION_TEXT = '<script>"=1+1'
SMALL = {
    "actors.count": 1,
    "actors.games": 4,
    "learner.device": "cpu",
    "learner.threads": 1,
    "learner.batch_size": 32,
    "learner.broadcast_every": 8,
    "learner.target_every": 20,
    "model.hidden": [32],
    "replay.capacity": 2000,
    "replay.warmup": 100,
    "replay.chunk_steps": 8,
    "eval.episodes": 4,
}
CUE = SMALL | {"env.id": "tests.fake_envs:CueEnv-v0", "returns.gamma": 0.0, "model.channels": [8, 8, 8]}
CATCH = {"env.page": "examples/catch/index.html", "env.adapter": "examples/catch/adapter.js"}
COUNTING = SMALL | {"env.id": "tests.fake_envs:CountingEnv-v0"}


def make_settings(*layers, preset="gym"):
    """Resolves `preset` with several dicts of overrides. Later layers take precedence."""
    return loading.resolve_settings(preset, {key: value for layer in layers for key, value in layer.items()})


def to_cli_overrides(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def run_cli(*arguments, cwd=ROOT, prefix=()):
    command = [*prefix, *DINOHERD, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240, check=False)


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def get_descendants(pid):
    """Returns the command line of each live descendant, by process."""
    command_lines = {}
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            command_lines[process] = " ".join(process.cmdline())
    return command_lines


def find_live_processes(processes, timeout_seconds=30):
    """Waits for `processes` to exit, and returns the command lines of those that are still alive at the timeout."""

    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + timeout_seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [process.cmdline() for process in processes if is_alive(process)]
