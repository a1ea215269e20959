"""Time to a target score with the `gym` preset, beside Stable-Baselines3's DQN and PPO. Prints Markdown table rows.

Needs `make setup-bench`, and the packages minigrid and minatar in this environment too. The peers use one thread each,
and run at the same time. All three are validated and tested on the same seeds.
"""

import argparse
import csv
import itertools
import json
import statistics
import subprocess
from typing import NamedTuple

from trainers import BENCHMARK_DIRECTORY, PEER_PYTHON

import dinoherd
from dinoherd.configs.loading import resolve_settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.system.process import temporary_directory

TEST_EPISODE_COUNT = 30
VALIDATION_INTERVAL_STEPS = 10_000  # the default would measure the time too coarsely


class Task(NamedTuple):
    env_id: str
    target: float


class Result(NamedTuple):
    trainer: str
    steps: int
    score: float  # of the policy with the best validation score, on the test seeds
    curve: list[tuple[float, int, float]]  # seconds, steps and score of each validation


TASKS = {
    "doorkey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 0.9),
    "breakout": Task("minatar:MinAtar/Breakout-v1", 15),
    "taxi": Task("Taxi-v4", 7),
}


def run_dinoherd(task: Task, seconds: float, seed: int) -> list[Result]:
    env_config = {"env.id": task.env_id}
    config = env_config | {"seed": seed, "eval.every": VALIDATION_INTERVAL_STEPS}
    with temporary_directory() as run_path:
        run = dinoherd.train("gym", config, out=run_path, minutes=seconds / 60)
        score = dinoherd.evaluate(run, env_config, episodes=TEST_EPISODE_COUNT).mean
        with (run_path / "episodes.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["kind"] == "eval"]
    curve = [
        (float(row_seconds), int(steps), statistics.fmean(float(row["score"]) for row in episodes))
        for (row_seconds, steps), episodes in itertools.groupby(rows, lambda row: (row["seconds"], row["env_steps"]))
    ]
    return [Result("dinoherd", run.summary.env_steps, score, curve)]


def run_peers(task_name: str, seconds: float, seed: int) -> list[Result]:
    validation_count = resolve_settings("gym", {"env.id": TASKS[task_name].env_id}).eval.episodes
    options = [
        *(task_name, "--seconds", seconds, "--seed", seed),
        *("--validation-seeds", *generate_env_seeds(seed, SeedSplit.VALIDATION, validation_count)),
        *("--test-seeds", *generate_env_seeds(seed, SeedSplit.TEST, TEST_EPISODE_COUNT)),
    ]
    script = [PEER_PYTHON, BENCHMARK_DIRECTORY / "peers/sb3_gym.py"]
    processes = {
        algorithm: subprocess.Popen([*script, algorithm, *map(str, options)], stdout=subprocess.PIPE, text=True)
        for algorithm in ("dqn", "ppo")
    }
    return [
        Result(f"SB3 {algorithm.upper()}", **json.loads(process.communicate()[0].splitlines()[-1]))
        for algorithm, process in processes.items()
    ]


def format_row(task_name: str, seconds: float, result: Result) -> str:
    target = TASKS[task_name].target
    times = (f"{elapsed:.0f} s, {steps:,} steps" for elapsed, steps, score in result.curve if score >= target)
    cells = (task_name, f"{seconds:g} s", result.trainer, next(times, "not reached"), f"{result.score:.2f}")
    return f"| {' | '.join(cells)} | {result.steps:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, suggest_on_error=True)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seconds", type=float, default=300, help="the training time of each trainer")
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--only", choices=["dinoherd", "peers"])
    args = parser.parse_args()

    results = []
    if args.only != "peers":
        results += run_dinoherd(TASKS[args.task], args.seconds, args.seed)
    if args.only != "dinoherd":
        results += run_peers(args.task, args.seconds, args.seed)
    print(
        "| task | budget | trainer | first validation at the target | test score | steps |\n|---|---|---|---|--:|--:|"
    )
    for result in results:
        print(format_row(args.task, args.seconds, result))


if __name__ == "__main__":
    main()
