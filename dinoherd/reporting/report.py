"""Renders a self-contained HTML report of one or more runs."""

import base64
import io
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from dinoherd.configs import keys
from dinoherd.configs.keys import FlatConfig
from dinoherd.errors import BadInput, RunFailed
from dinoherd.reporting.plots import COLORS, SeedGroup, plot_epochs, plot_progress, plot_scores
from dinoherd.reporting.status import Status, read_status
from dinoherd.runs import tables
from dinoherd.runs.clone_results import CloneResults, read_clone_results
from dinoherd.runs.directory import resolve_policy_path

MAX_RUNS = 200
_MAX_RECONSTRUCTIONS = 4
_CLIP_SECONDS = 12
_CLIP_FPS = 20
_PROGRESS_CHART_TITLES = {"loss": "Loss", "q": "Q-value", "steps_per_second": "Steps per second"}
# Runs that differ only in these settings are seeds of one experiment.
_IGNORED_KEY_PREFIXES = (
    "seed",
    "metrics.",
    "budget.",
    "replay.url",
    "env.browser",
    "checkpoint_seconds",
    "hang_seconds",
)
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True)
TEMPLATES.filters |= {
    "number": lambda value, digits: "\N{EN DASH}" if value is None else f"{value:,.{digits}f}",
    "percent": lambda value: f"{value:.1%}",
    "base64": lambda data: base64.b64encode(data).decode(),
}


@dataclass
class _Run:
    path: Path
    name: str
    status: Status
    settings: FlatConfig
    clone_results: CloneResults | None
    color: str = ""


class _Clip(NamedTuple):
    mp4: bytes = b""
    error: str = ""


class _GameSection(NamedTuple):
    name: str
    experiments: list[list[_Run]]
    score_charts: dict[str, str]  # SVG, by the name of the x axis
    progress_charts: dict[str, str]  # SVG, by title
    best_run: _Run
    clip: _Clip


def render_report(
    paths: Sequence[Path], overrides: FlatConfig, *, clip: bool = True, ranking: Sequence[Any] = ()
) -> str:
    """Returns the HTML. `overrides` apply to the policies that play the clips; `ranking` lists a sweep's arms."""
    if not 0 < len(paths) <= MAX_RUNS:
        raise BadInput(f"a report takes 1 to {MAX_RUNS} runs, not {len(paths)}; pass that many run directories")
    runs = _read_runs(paths)
    for experiment, color in zip(_group_runs(runs, _get_experiment_key), itertools.cycle(COLORS), strict=False):
        for run in experiment:
            run.color = color
    trained_runs = [run for run in runs if not run.clone_results]
    runs_by_game = _group_runs(trained_runs, lambda run: run.status.game)
    return TEMPLATES.get_template("report.jinja").render(
        runs=runs,
        trained_runs=trained_runs,
        games=[_build_game_section(game_runs, overrides, with_clip=clip) for game_runs in runs_by_game],
        ranking=ranking,
        differing_keys=_find_differing_keys(runs),
        read_reconstructions=_read_reconstructions,
        plot_epochs=plot_epochs,
    )


def _read_runs(paths: Sequence[Path]) -> list[_Run]:
    has_unique_names = len({path.resolve().name for path in paths}) == len(paths)
    return [
        _Run(
            path=path,
            name=path.resolve().name if has_unique_names else str(path),
            status=read_status(path),
            settings=keys.to_flat(tables.read_settings(path)),
            clone_results=read_clone_results(path),
        )
        for path in paths
    ]


def _get_experiment_key(run: _Run) -> str:
    return str({key: value for key, value in run.settings.items() if not key.startswith(_IGNORED_KEY_PREFIXES)})


def _group_runs(runs: list[_Run], get_key: Callable[[_Run], str]) -> list[list[_Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return list(groups.values())


def _find_differing_keys(runs: list[_Run]) -> list[str]:
    all_keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [key for key in all_keys if len({str(run.settings.get(key)) for run in runs}) > 1]


def _build_game_section(runs: list[_Run], overrides: FlatConfig, *, with_clip: bool) -> _GameSection:
    experiments = _group_runs(runs, _get_experiment_key)
    best_run = max(runs, key=lambda run: -math.inf if run.status.best_score is None else run.status.best_score)
    with ThreadPoolExecutor(1) as executor:  # renders the clip while this thread draws the charts
        clip_future = executor.submit(_render_clip, best_run.path, overrides) if with_clip else None
        episodes = _read_tables(experiments, tables.read_episodes)
        progress = _read_tables(experiments, tables.read_progress)
        score_charts = {"time": plot_scores(episodes, "seconds"), "steps": plot_scores(episodes, "env_steps")}
        progress_charts = {title: plot_progress(progress, column) for column, title in _PROGRESS_CHART_TITLES.items()}
    return _GameSection(
        name=runs[0].status.game,
        experiments=experiments,
        score_charts=score_charts,
        progress_charts=progress_charts,
        best_run=best_run,
        clip=clip_future.result() if clip_future else _Clip(),
    )


def _read_tables[T](experiments: list[list[_Run]], read_table: Callable[[Path], T]) -> list[SeedGroup[T]]:
    return [SeedGroup(runs[0].color, [read_table(run.path) for run in runs]) for runs in experiments]


def _read_reconstructions(run: _Run) -> dict[int, bytes]:
    """Returns evenly spaced VAE reconstructions, including the last, as PNG by env step. Skips corrupt files."""
    entries = list(tables.find_reconstructions(run.path).items())
    stride = max(1, math.ceil(len(entries) / _MAX_RECONSTRUCTIONS))
    png_by_step = {}
    for env_steps, path in reversed(entries[::-stride]):
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PPM"]) as image:
            buffer = io.BytesIO()
            image.save(buffer, "png")
            png_by_step[env_steps] = buffer.getvalue()
    return png_by_step


def _render_clip(run_path: Path, overrides: FlatConfig) -> _Clip:
    # These import torch, which a report without clips does not need.
    from dinoherd.playback.video import render_video
    from dinoherd.policies.file import read_policy

    try:
        policy = read_policy(resolve_policy_path(run_path), overrides, for_playing=True, command="play")
        mp4, _ = render_video(policy, "mp4", _CLIP_SECONDS, fps=_CLIP_FPS)
    except (BadInput, RunFailed) as error:  # the charts are useful without the clip
        return _Clip(error=str(error).replace(str(run_path), run_path.name))
    return _Clip(mp4=mp4)
