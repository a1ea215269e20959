"""Times dinoherd and its peers on the CPU and on the same workload, one after another: `make bench`."""

import argparse

from peers.timing import Throughput, Workload
from trainers import time_dinoherd, time_peer

from dinoherd.system.resources import get_cpu_count

VARIANTS = {
    "dinoherd": {},
    "dinoherd, `returns.double=false`": {"returns.double": False},
    "dinoherd, `learner.precision=fp32`": {"learner.precision": "fp32"},
    "dinoherd, both": {"returns.double": False, "learner.precision": "fp32"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="length of each timed window")
    parser.add_argument("--rllib", action=argparse.BooleanOptionalAction, default=True, help="time RLlib too")
    options = parser.parse_args()
    workload = Workload(options.seconds)
    overrides = {
        "env.sticky": workload.sticky,
        "actors.games": workload.env_count,
        "learner.device": workload.device,
        "learner.batch_size": workload.batch_size,
        "replay.samples_per_step": workload.samples_per_step,
        "replay.capacity": workload.capacity,
        "replay.warmup": workload.warmup_steps,
    }
    print(
        f"Nature CNN on Pong, batch {workload.batch_size}, {workload.samples_per_step} samples per step,"
        f" {get_cpu_count()} cores, {workload.window_seconds:g} s each\n"
    )
    print("| trainer | steps/s | samples/s | relative | idle |\n|---|---:|---:|---:|---:|", flush=True)
    baseline = time_peer("sb3_dqn.py", workload)

    def print_row(trainer: str, throughput: Throughput, idle: str = "") -> None:
        rates = f"{throughput.steps_per_second:,.0f} | {throughput.samples_per_second:,.0f}"
        speedup = throughput.samples_per_second / baseline.samples_per_second
        print(f"| {trainer} | {rates} | {speedup:.2f}x | {idle} |", flush=True)

    print_row("Stable-Baselines3", baseline)
    for name, variant in VARIANTS.items():
        measurement = time_dinoherd("atari-nature", overrides | variant, workload)
        print_row(name, measurement.throughput, f"{measurement.idle_fraction:.1%}")
    if options.rllib:
        print_row("RLlib", time_peer("rllib_dqn.py", workload))


if __name__ == "__main__":
    main()
