"""Ranks the arms of a sweep by mean score within each task, with confidence intervals."""

import csv
import io
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

import scipy.stats

from dinoherd.configs.keys import FlatConfig
from dinoherd.experiments.runner.config import ExperimentConfig
from dinoherd.experiments.runner.task import find_differing_keys, get_task
from dinoherd.experiments.runner.trial import RunResult

_FORMULA_PREFIXES = ("=", "+", "-", "@")  # a spreadsheet evaluates a cell that starts with one of these


@dataclass(frozen=True)
class Arm:
    name: str
    settings: FlatConfig
    steps: int  # fewer than the sweep's `steps` if a search stopped the trial early
    scores: dict[int, float]  # by seed
    mean: float
    low: float | None  # bounds of the 95% confidence interval of the mean over seeds; None with one seed
    high: float | None
    fast_falls: float | None  # per 1,000 points
    runs: list[str]  # run directories, relative to the sweep directory
    task: str  # the settings that distinguish its task from the sweep's others; empty if there is only one
    rank: int  # within its task, from 1


def rank_arms(config: ExperimentConfig, results: list[RunResult]) -> list[Arm]:
    """Returns each task's arms from best to worst, without failed runs. Arms that were stopped early come last."""
    results_by_arm = defaultdict(list)
    for result in sorted(results, key=lambda result: result.seed):
        if result.score is not None:
            results_by_arm[result.arm].append(result)
    task_by_arm = dict.fromkeys(results_by_arm, "") if config.search else _label_tasks(config)

    ranked_arms = []
    for task in dict.fromkeys(task_by_arm.values()):
        arms = [_summarize_arm(runs, task) for arm, runs in results_by_arm.items() if task_by_arm[arm] == task]
        arms.sort(key=lambda arm: (-arm.steps, -arm.mean, arm.name))
        ranked_arms += [replace(arm, rank=rank) for rank, arm in enumerate(arms, start=1)]
    return ranked_arms


def to_csv(arms: list[Arm]) -> bytes:
    seeds = sorted({seed for arm in arms for seed in arm.scores})
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    seed_columns = [f"seed_{seed}" for seed in seeds]
    metric_columns = ["fast_falls"] if any(arm.fast_falls is not None for arm in arms) else []
    writer.writerow(["rank", "arm", "steps", "mean", "low", "high", *seed_columns, *metric_columns, "task"])
    for arm in arms:
        escaped_name = f"'{arm.name}" if arm.name.startswith(_FORMULA_PREFIXES) else arm.name
        values = [arm.mean, arm.low, arm.high, *(arm.scores.get(seed) for seed in seeds)]
        if metric_columns:
            values.append(arm.fast_falls)
        cells = ["" if value is None else f"{value:.6g}" for value in values]
        writer.writerow([arm.rank, escaped_name, arm.steps, *cells, arm.task])
    return output.getvalue().encode()


def _label_tasks(config: ExperimentConfig) -> dict[str, str]:
    """Returns, for each arm of a grid, its values of the task settings that differ between the arms."""
    tasks = [get_task(settings) for settings in config.list_covering_settings()]
    differing_keys = find_differing_keys(tasks)
    default_label = "default" if differing_keys else ""  # for an arm that lacks another's `env.kwargs`
    return {
        arm: " ".join(f"{key}={task[key]}" for key in differing_keys if key in task) or default_label
        for arm, task in zip(config.expand_grid(), tasks, strict=True)
    }


def _summarize_arm(results: list[RunResult], task: str) -> Arm:
    scores = {result.seed: result.score for result in results if result.score is not None}
    mean = statistics.fmean(scores.values())
    half_width = _compute_interval_half_width(list(scores.values()))
    fast_falls = [result.fast_falls for result in results if result.fast_falls is not None]
    return Arm(
        name=results[0].arm,
        settings=results[0].overrides,
        steps=min(result.steps for result in results),
        scores=scores,
        mean=mean,
        low=None if half_width is None else mean - half_width,
        high=None if half_width is None else mean + half_width,
        fast_falls=statistics.fmean(fast_falls) if fast_falls else None,
        runs=[result.directory for result in results],
        task=task,
        rank=0,
    )


def _compute_interval_half_width(scores: list[float]) -> float | None:
    """Returns the half-width of the 95% Student's t interval of the mean, or None for a single score."""
    if len(scores) < 2:
        return None
    t_quantile = float(scipy.stats.t.ppf(0.975, len(scores) - 1))
    return t_quantile * statistics.stdev(scores) / math.sqrt(len(scores))
