"""Renders a benchmark's self-contained HTML page, which draws its curves beside the published ones."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from dinoherd.experiments.benchmark.aggregates import compute_iqm
from dinoherd.experiments.benchmark.config import BenchmarkConfig
from dinoherd.experiments.benchmark.reference import PublishedCurve, read_baselines, read_published_curves
from dinoherd.experiments.benchmark.results import BenchmarkResults, GameResult
from dinoherd.reporting.curves import MAX_POINTS, Curve, aggregate_seeds, compute_score_curve
from dinoherd.reporting.plots import COLORS, LARGE_FIGURE_INCHES, STYLE, create_axes, render_svg
from dinoherd.reporting.report import TEMPLATES
from dinoherd.runs.tables import read_episodes

_OWN_COLOR = COLORS[0]
_PUBLISHED_COLORS = COLORS[2:]  # without the red, which resembles the pink
_BASELINE_COLOR = "#94a3b8"
# Published curves end at this multiple of our frames, since their late scores would flatten a short run's curve.
_PUBLISHED_FRAMES_FACTOR = 5
_MIN_PUBLISHED_FRAMES = 20_000_000


class _GameCurves(NamedTuple):
    result: GameResult
    curves: list[Curve]  # against frames, for each run that finished a training episode
    final_frames: list[int]


def render_page(config: BenchmarkConfig, results: BenchmarkResults, directory: Path) -> str:
    games = {
        env_id: _read_curves(game, directory, config.resolve_game_settings(env_id).env.frame_skip)
        for env_id, game in results.games.items()
    }
    agent_colors = dict(zip(read_published_curves(), _PUBLISHED_COLORS, strict=False))
    with rc_context(STYLE):
        game_charts = {env_id: _plot_game(game, agent_colors) for env_id, game in games.items()}
        iqm_chart = "" if results.iqm is None else _plot_iqm(results, list(games.values()), agent_colors)
    return TEMPLATES.get_template("benchmark.jinja").render(
        name=directory.name,
        results=results,
        baselines=read_baselines(),
        colors={"dinoherd": _OWN_COLOR} | agent_colors,
        game_charts=game_charts,
        iqm_chart=iqm_chart,
    )


def _read_curves(game: GameResult, directory: Path, frame_skip: int) -> _GameCurves:
    curves = [compute_score_curve(read_episodes(directory / run), "env_steps") for run in game.runs]
    frame_curves = [curve._replace(x=frame_skip * np.maximum(1, curve.x)) for curve in curves if len(curve.x)]
    return _GameCurves(game, frame_curves, [frame_skip * steps for steps in game.env_steps])


def _plot_game(game: _GameCurves, agent_colors: Mapping[str, str]) -> str:
    rom_name = game.result.rom
    published = {agent: curves[rom_name] for agent, curves in read_published_curves().items() if rom_name in curves}
    axes = _plot_published(published, agent_colors, max(game.final_frames))
    for score in read_baselines().get(rom_name, ()):
        axes.axhline(score, color=_BASELINE_COLOR, linestyle="--", linewidth=1)
    if game.curves:
        band = aggregate_seeds(game.curves)
        axes.fill_between(band.x, band.lower, band.upper, color=_OWN_COLOR, alpha=0.15, linewidth=0)
        axes.plot(band.x, band.mean, color=_OWN_COLOR, linewidth=2)
    axes.plot(game.final_frames, game.result.scores, "o", color=_OWN_COLOR, markerfacecolor="white")
    return render_svg(axes)


def _plot_iqm(results: BenchmarkResults, games: list[_GameCurves], agent_colors: Mapping[str, str]) -> str:
    published: dict[str, PublishedCurve] = {}
    for row in results.published:
        published.setdefault(row.agent, {})[row.frames_millions] = row.iqm
    axes = _plot_published(published, agent_colors, max(max(game.final_frames) for game in games))
    for normalized_score in (0, 1):
        axes.axhline(normalized_score, color=_BASELINE_COLOR, linestyle="--", linewidth=1)

    games = [game for game in games if game.result.normalized is not None]
    if all(len(game.curves) == len(game.result.runs) for game in games):
        _plot_training_iqm(axes, games)
    mean_frames = statistics.fmean(frames for game in games for frames in game.final_frames)
    if "iqm" in results.intervals:
        axes.vlines(mean_frames, *results.intervals["iqm"], color=_OWN_COLOR)
    axes.plot([mean_frames], [results.iqm or 0], "o", color=_OWN_COLOR, markerfacecolor="white")
    return render_svg(axes)


def _plot_training_iqm(axes: Axes, games: list[_GameCurves]) -> None:
    """Plots the IQM of the training scores, over the frames that every run's curve covers."""
    first_frame = max(curve.x[0] for game in games for curve in game.curves)
    last_frame = min(curve.x[-1] for game in games for curve in game.curves)
    if first_frame >= last_frame:
        return
    frames = np.geomspace(first_frame, last_frame, MAX_POINTS)
    normalized_scores = []  # [games, seeds, points]
    for game in games:
        normalize = np.vectorize(read_baselines()[game.result.rom].normalize)
        normalized_scores.append([normalize(np.interp(frames, curve.x, curve.mean)) for curve in game.curves])
    axes.plot(frames, compute_iqm(np.moveaxis(np.array(normalized_scores), -1, 0)), color=_OWN_COLOR, linewidth=2)


def _plot_published(curves: Mapping[str, PublishedCurve], agent_colors: Mapping[str, str], own_frames: int) -> Axes:
    max_frames = max(_MIN_PUBLISHED_FRAMES, _PUBLISHED_FRAMES_FACTOR * own_frames)
    axes = create_axes("frames", LARGE_FIGURE_INCHES)
    axes.set_xscale("log")
    axes.xaxis.set_minor_formatter(NullFormatter())
    for agent, curve in curves.items():
        points = {1e6 * millions: score for millions, score in curve.items() if 1e6 * millions <= max_frames}
        axes.plot(list(points), list(points.values()), ".-", color=agent_colors[agent], linewidth=1, markersize=4)
    return axes
