"""Plots the learning curves in the docs: `curves.py OUT.png seconds|env_steps NAME=RUN[,RUN...]...`.

A sweep directory can replace a NAME=RUN argument. Lines are training episodes, with a band that spans the seeds.
Circles are evaluations.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt

from dinoherd.reporting.curves import aggregate_seeds, compute_evaluation_curve, compute_score_curve
from dinoherd.reporting.plots import COLORS
from dinoherd.runs.tables import read_episodes

X_AXES = {"seconds": ("minutes", 1 / 60), "env_steps": ("thousand steps", 1e-3)}  # label and scale, by CSV column
LOG_SCALE_RATIO = 30  # the y axis is logarithmic if the scores are positive and span a larger ratio


def group_runs_by_arm(sources: Iterable[str]) -> dict[str, list[Path]]:
    runs_by_arm: dict[str, list[Path]] = defaultdict(list)
    for source in sources:
        state_path = Path(source, "sweep.json")
        if state_path.exists():
            results = json.loads(state_path.read_text())["results"]
            for result in sorted(results, key=lambda result: result["run"]):
                runs_by_arm[result["arm"]].append(Path(source, result["run"]))
        else:
            name, _, run_paths = source.partition("=")
            runs_by_arm[name] = [Path(path) for path in run_paths.split(",")]
    return runs_by_arm


def main(output_path: str, x_column: str, *sources: str) -> None:
    x_label, x_scale = X_AXES[x_column]
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for (name, run_paths), color in zip(group_runs_by_arm(sources).items(), COLORS, strict=False):
        episodes_by_seed = [read_episodes(path) for path in run_paths]
        for episodes in episodes_by_seed:
            x, mean_scores = compute_evaluation_curve(episodes, x_column)
            axes.plot(x * x_scale, mean_scores, "o", color=color, markerfacecolor="none", markersize=4)
        band = aggregate_seeds([compute_score_curve(episodes, x_column) for episodes in episodes_by_seed])
        axes.fill_between(band.x * x_scale, band.lower, band.upper, color=color, alpha=0.12, linewidth=0)
        axes.plot(band.x * x_scale, band.mean, color=color, label=name)
    use_log_scale = 0 < LOG_SCALE_RATIO * axes.dataLim.y0 < axes.dataLim.y1
    axes.set(xlabel=x_label, ylabel="mean score", yscale="log" if use_log_scale else "linear", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, fontsize=9)
    figure.savefig(output_path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
