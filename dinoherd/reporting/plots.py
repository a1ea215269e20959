"""The report's charts, as SVG. They contain no user-supplied text, so the page can embed them unescaped."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from dinoherd.reporting.curves import aggregate_seeds, compute_evaluation_curve, compute_score_curve, smooth_series
from dinoherd.runs.tables import Row

COLORS = ("#2563eb", "#e11d48", "#059669", "#d97706", "#7c3aed", "#0891b2", "#65a30d", "#db2777", "#475569")
LARGE_FIGURE_INCHES = (5.4, 3.1)
_SMALL_FIGURE_INCHES = (3.6, 2.5)
_SI_PREFIX_THRESHOLD = 5000
STYLE: Any = {
    "axes.edgecolor": "#cbd5e1",
    "axes.grid": True,
    "axes.labelcolor": "#475569",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": "#eef2f7",
    "svg.fonttype": "none",
    "svg.hashsalt": "dinoherd",
    "xtick.color": "#64748b",
    "ytick.color": "#64748b",
}


class SeedGroup[T](NamedTuple):
    """Runs that differ only in their seed, and so share a color."""

    color: str
    tables: Sequence[T]  # one per run


class _XAxis(NamedTuple):
    label: str
    scale: float


_X_AXES = {"seconds": _XAxis("minutes of training", 1 / 60), "env_steps": _XAxis("steps", 1.0)}


@rc_context(STYLE)
def plot_scores(groups: Sequence[SeedGroup[NDArray[Any]]], x_column: str) -> str:
    """Plots each group's training scores as a line with a band, and its evaluations as circles."""
    label, scale = _X_AXES[x_column]
    axes = create_axes(label, LARGE_FIGURE_INCHES)
    for color, episode_tables in groups:
        curves = [compute_score_curve(episodes, x_column) for episodes in episode_tables]
        curves = [curve for curve in curves if len(curve.x)]
        if curves:
            band = aggregate_seeds(curves) if len(curves) > 1 else curves[0]
            axes.fill_between(band.x * scale, band.lower, band.upper, color=color, alpha=0.15, linewidth=0)
            axes.plot(band.x * scale, band.mean, color=color, linewidth=2)
        if len(curves) > 1:
            for curve in curves:
                axes.plot(curve.x * scale, curve.mean, color=color, linewidth=0.6, alpha=0.5)
        for episodes in episode_tables:
            x, mean_scores = compute_evaluation_curve(episodes, x_column)
            axes.plot(x * scale, mean_scores, "o", color=color, markerfacecolor="white", markersize=4.5)
    return render_svg(axes)


@rc_context(STYLE)
def plot_progress(groups: Sequence[SeedGroup[list[Row]]], column: str) -> str:
    """Plots one column of each run's progress.csv against time."""
    label, scale = _X_AXES["seconds"]
    axes = create_axes(label, _SMALL_FIGURE_INCHES)
    for color, progress_tables in groups:
        for rows in progress_tables:
            seconds = np.array([row["seconds"] for row in rows if column in row])
            values = np.array([row[column] for row in rows if column in row])
            axes.plot(smooth_series(seconds) * scale, smooth_series(values), color=color, linewidth=1.4)
    axes.set_ylim(bottom=min(0, axes.dataLim.y0))
    return render_svg(axes)


@rc_context(STYLE)
def plot_epochs(training: Sequence[float], validation: Sequence[float]) -> str:
    axes = create_axes("epochs", LARGE_FIGURE_INCHES)
    for values, color, label in ((training, COLORS[0], "training"), (validation, COLORS[1], "validation")):
        axes.plot(range(1, len(values) + 1), values, "o-", color=color, markersize=3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return render_svg(axes)


def create_axes(x_label: str, figure_inches: tuple[float, float]) -> Axes:
    width, _ = figure_inches
    bounds = (0.62 / width, 0.19, 1 - 0.75 / width, 0.77)  # the horizontal margins are constant in inches
    return Figure(figure_inches).add_axes(bounds, xlabel=x_label, axisbelow=True)


def render_svg(axes: Axes) -> str:
    """Returns the <svg> element alone, without the XML prolog or metadata."""
    if axes.get_xscale() == "linear":
        axes.set_xlim(left=0)
    for axis in (axes.xaxis, axes.yaxis):
        if max(abs(limit) for limit in axis.get_view_interval()) >= _SI_PREFIX_THRESHOLD:
            axis.set_major_formatter(EngFormatter(sep=""))
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    cast(Figure, axes.figure).savefig(buffer, format="svg", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]
