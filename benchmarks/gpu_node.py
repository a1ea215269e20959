"""Times ALE alone, the learner alone, the whole pipeline and Stable-Baselines3 on one node: `make bench-gpu`.

Each plays Pong with sticky actions. Without a GPU, the presets use their CPU settings.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from learner_speed import make_dinoherd_update, measure_rate
from peers.timing import Workload
from trainers import PEER_PYTHON, time_dinoherd, time_peer

from dinoherd.configs import loading
from dinoherd.models.hardware import choose_device, disable_malloc_trim
from dinoherd.system.resources import get_cpu_count

STICKY = 0.25
ENVS_PER_CORE = 8  # in each of the two batches of `measure_ale_rate`


def measure_ale_rate(seconds: float) -> float:
    """Plays at random. One batch of envs is always running, so that no core waits for the slowest env of the other."""
    env_count = ENVS_PER_CORE * get_cpu_count()
    options = {"num_threads": get_cpu_count(), "stack_num": 1, "repeat_action_probability": STICKY}
    batches = [AtariVectorEnv("pong", env_count, **options) for _ in range(2)]
    rng = np.random.default_rng(0)

    def send_actions(envs: AtariVectorEnv) -> None:
        envs.send(rng.integers(envs.single_action_space.n, size=env_count))

    for envs in batches:
        envs.reset()
        send_actions(envs)
    step_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < seconds:
        for envs in batches:
            envs.recv()
            send_actions(envs)
            step_count += env_count
    return step_count / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="length of each timed window")
    parser.add_argument("--presets", nargs="+", default=["atari-nature", "atari"])
    parser.add_argument("--peer-python", type=Path, default=PEER_PYTHON, help="an interpreter with Stable-Baselines3")
    options = parser.parse_args()
    disable_malloc_trim()
    device = choose_device("auto")
    has_gpu = device.type == "cuda"
    nature = loading.resolve_settings("atari-nature", {}, gpu=has_gpu)
    workload = Workload(
        window_seconds=options.seconds,
        settle_seconds=min(5, options.seconds),
        device=device.type,
        sticky=STICKY,
        env_count=nature.actors.games * (2 if has_gpu else 1),
        batch_size=nature.learner.batch_size,
        warmup_steps=2000 if has_gpu else 200,
    )
    print(f"{torch.cuda.get_device_name(device) if has_gpu else 'No GPU'}, {get_cpu_count()} cores\n")
    print("| | steps/s | samples/s | of ALE's rate | GPU utilization |\n|---|---:|---:|---:|---:|", flush=True)
    ale_rate = measure_ale_rate(options.seconds)

    def print_row(name: str, steps: float = 0, samples: float = 0, utilization: float = 0) -> None:
        cells = [(steps, ",.0f"), (samples, ",.0f"), (steps / ale_rate, ".0%"), (utilization, ".0%")]
        print(f"| {name} |", *(f"{format(value, spec) if value else ''} |" for value, spec in cells), flush=True)

    print_row("ALE alone", steps=ale_rate)
    for preset in options.presets:
        batch_size = loading.resolve_settings(preset, {}, gpu=has_gpu).learner.batch_size
        update_rate = measure_rate(make_dinoherd_update(batch_size, device, preset), options.seconds / 6, device)
        print_row(f"`{preset}`, the learner alone", samples=batch_size * update_rate)
        measurement = time_dinoherd(preset, {"replay.warmup": workload.warmup_steps}, workload)
        utilization = statistics.fmean(row.gpu_utilization or 0 for row in measurement.rows)
        print_row(f"`{preset}`, through Ray and Redis", *measurement.throughput, utilization)
    print_row("Stable-Baselines3's DQN", *time_peer("sb3_dqn.py", workload, options.peer_python))


if __name__ == "__main__":
    main()
