"""Aggregates human-normalized scores over games, as in Agarwal et al. (2021), with stratified bootstrap intervals.

Each statistic reduces the last two axes of an array [..., games, seeds].
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from dinoherd.experiments.benchmark.reference import read_atari5_weights, read_baselines, read_published_curves

RESAMPLE_COUNT = 10_000

type FloatArray = NDArray[np.float64]
type Statistic = Callable[[FloatArray], FloatArray]


class Aggregates(NamedTuple):
    """Both are keyed by `iqm`, `median` and `atari5`, and omit what the scores do not determine."""

    estimates: dict[str, float]
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class PublishedAggregates:
    agent: str
    frames_millions: int
    game_count: int
    iqm: float
    median: float
    atari5: float | None = None


def compute_iqm(scores: FloatArray) -> FloatArray:
    """The interquartile mean: the mean of the middle half of all runs."""
    return np.asarray(scipy.stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1))


def compute_median(scores: FloatArray) -> FloatArray:
    """The median over games of the mean over seeds."""
    return np.asarray(np.median(scores.mean(axis=-1), axis=-1))


def estimate_atari57_median(scores: FloatArray, rom_names: Sequence[str]) -> FloatArray:
    """The log-linear model of Atari-5 (Aitchison et al., 2023), which is fitted on percentages."""
    weights = np.array([read_atari5_weights().get(rom_name, 0.0) for rom_name in rom_names])
    percentages = 100 * np.maximum(0, scores.mean(axis=-1))
    return np.asarray((10 ** (np.log10(1 + percentages) @ weights) - 1) / 100)


def aggregate_scores(scores_by_rom: Mapping[str, Sequence[float]]) -> Aggregates:
    """Takes raw scores, the same number for each game. Games without a human score are left out."""
    baselines = read_baselines()
    rom_names = sorted(scores_by_rom.keys() & baselines.keys())
    if not rom_names:
        return Aggregates({}, {})
    scores = np.array([[baselines[name].normalize(score) for score in scores_by_rom[name]] for name in rom_names])

    statistics: dict[str, Statistic] = {"iqm": compute_iqm, "median": compute_median}
    if read_atari5_weights().keys() <= set(rom_names):
        statistics["atari5"] = partial(estimate_atari57_median, rom_names=rom_names)
    estimates = {name: float(statistic(scores)) for name, statistic in statistics.items()}
    if scores.shape[1] < 2:
        return Aggregates(estimates, {})

    resamples = _resample_seeds(scores)
    intervals = {}
    for name, statistic in statistics.items():
        lower, upper = np.percentile(statistic(resamples), [2.5, 97.5]).tolist()
        intervals[name] = (lower, upper)
    return Aggregates(estimates, intervals)


def aggregate_published_scores(rom_names: Sequence[str]) -> list[PublishedAggregates]:
    """Aggregates each published agent at each frame count, over those of `rom_names` that it has."""
    rows = []
    for agent, curves in read_published_curves().items():
        shared_roms = curves.keys() & set(rom_names) & read_baselines().keys()
        for frames_millions in sorted({frames for name in shared_roms for frames in curves[name]}):
            estimates, _ = aggregate_scores({name: [curves[name][frames_millions]] for name in shared_roms})
            rows.append(PublishedAggregates(agent, frames_millions, len(shared_roms), **estimates))
    return rows


def _resample_seeds(scores: FloatArray) -> FloatArray:
    """Samples each game's seeds with replacement, independently of the other games: [resamples, games, seeds]."""
    game_count, seed_count = scores.shape
    seed_indices = np.random.default_rng(0).integers(seed_count, size=(RESAMPLE_COUNT, game_count, seed_count))
    return np.take_along_axis(scores[np.newaxis], seed_indices, axis=-1)
