"""Downsamples any number of episodes to a score curve of a few hundred points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dinoherd.metrics.progress import RECENT_EPISODE_COUNT

MAX_POINTS = 300
_MIN_WINDOW_COUNT = 5

type FloatArray = NDArray[np.float64]


class Curve(NamedTuple):
    x: FloatArray
    lower: FloatArray
    mean: FloatArray
    upper: FloatArray


def compute_score_curve(episodes: NDArray[Any], x_column: str) -> Curve:
    """Returns the smoothed minimum, mean and maximum score of each window of 20 training episodes.

    A short run uses smaller windows.
    """
    training_episodes = episodes[episodes["kind"] == b"train"]
    window_size = min(RECENT_EPISODE_COUNT, max(1, len(training_episodes) // _MIN_WINDOW_COUNT))
    windowed_episodes = training_episodes[len(training_episodes) % window_size :]
    scores = windowed_episodes["score"].reshape(-1, window_size)
    x = np.maximum.accumulate(windowed_episodes[x_column])  # env_steps decreases when the learner restarts
    return Curve(
        x=smooth_series(x[window_size - 1 :: window_size]),
        lower=smooth_series(scores.min(axis=1)),
        mean=smooth_series(scores.mean(axis=1)),
        upper=smooth_series(scores.max(axis=1)),
    )


def compute_evaluation_curve(episodes: NDArray[Any], x_column: str) -> tuple[FloatArray, FloatArray]:
    """Returns the x value and the mean score of each evaluation, whose episodes share a timestamp."""
    eval_episodes = episodes[episodes["kind"] == b"eval"]
    _, first_indices, groups = np.unique(eval_episodes["seconds"], return_index=True, return_inverse=True)
    mean_scores = np.bincount(groups, eval_episodes["score"]) / np.bincount(groups)
    return _downsample_series(eval_episodes[x_column][first_indices]), _downsample_series(mean_scores)


def aggregate_seeds(curves: Sequence[Curve]) -> Curve:
    """Returns the minimum, mean and maximum of the curves' means, over the x range that all of them cover."""
    x = np.linspace(max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves), MAX_POINTS)
    means = np.array([np.interp(x, curve.x, curve.mean) for curve in curves])
    return Curve(x, means.min(axis=0), means.mean(axis=0), means.max(axis=0))


def smooth_series(values: FloatArray) -> FloatArray:
    """Downsamples `values`, then applies a moving average whose window is about a thirtieth of their length."""
    values = _downsample_series(values)
    if not len(values):
        return values
    window = np.ones(1 + 2 * (len(values) // 60))
    return np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")


def _downsample_series(values: FloatArray) -> FloatArray:
    if len(values) <= MAX_POINTS:
        return values
    return np.array([bucket.mean() for bucket in np.array_split(values, MAX_POINTS)])
