"""A run's status, computed from its summary and the last 30 seconds of its progress.csv."""

import itertools
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dinoherd.metrics.bottleneck import Bottleneck, find_bottleneck
from dinoherd.metrics.progress import STAGES
from dinoherd.runs import tables
from dinoherd.runs.directory import LOCK, SUMMARY, require_run
from dinoherd.runs.summary import ObservedState, read_summary
from dinoherd.system.locks import is_locked

_WINDOW_SECONDS = 30
_MIN_SAMPLE_SECONDS = 3
_PROGRESS_TAIL_BYTES = 16_384
_STALL_ROW_COUNT = 6
_EVENT_COUNT = 3


@dataclass(frozen=True)
class Status:
    """The field names are the keys of `status --json`, and of a remote cluster's response."""

    run: str
    game: str
    state: ObservedState
    live: bool
    seconds: float
    env_steps: int
    learner_samples: int
    updates: int
    restarts: int
    best_score: float | None
    train_score: float | None
    eval_score: float | None
    steps_per_second: float | None
    samples_per_second: float | None
    samples_per_step: float | None
    replay_fill: float | None
    actors: int
    actors_alive: int
    shares: dict[str, float]  # each stage's fraction of its worker's time
    bottleneck: Bottleneck | None  # None before the first update
    advice: str
    metrics_url: str
    events: list[str]
    gpu_utilization: float | None = None  # of the learner's GPU, from 0 to 1; None without one
    gpu_bytes: int | None = None
    gpu_limit: int | None = None


class _Interval(NamedTuple):
    """The time between two rows of progress.csv. The rates in the `end` row were measured over it."""

    start: tables.Row
    end: tables.Row

    @property
    def seconds(self) -> float:
        return self.end["seconds"] - self.start["seconds"]


def read_status(run: Path) -> Status:
    require_run(run)
    is_live = is_locked(run / LOCK)
    summary = read_summary(run / SUMMARY)
    settings = tables.read_settings(run)
    rows = tables.read_progress(run, _PROGRESS_TAIL_BYTES)
    last_row = rows[-1] if rows else {}
    recent_means = _compute_recent_means(rows, ("steps_per_second", "samples_per_second", "gpu_utilization", *STAGES))
    stage_fractions = {stage: recent_means[stage] for stage in STAGES if stage in recent_means}
    actor_count = settings.actors.count
    live_actor_count = int(last_row.get("actors_alive", 0)) if is_live else 0
    has_updates = bool(last_row.get("updates"))

    bottleneck = None
    advice = ""
    if has_updates and any(stage_fractions.values()) and summary.method == "dqn":
        bottleneck, advice = find_bottleneck(stage_fractions, inline=summary.inline)
    if is_live:
        if _is_stalled(rows):
            advice = "no env steps are arriving; see the run's events for what it is waiting for"
        elif not has_updates:
            advice = "no updates yet"
        elif bottleneck in ("games", "inference") and live_actor_count < actor_count:
            advice = f"only {live_actor_count} of {actor_count} actors are running; add nodes if the rest wait for CPUs"

    return Status(
        run=str(run),
        game=settings.env.name,
        state=summary.get_observed_state(is_live=is_live),
        live=is_live,
        seconds=summary.seconds,
        env_steps=summary.env_steps,
        learner_samples=summary.learner_samples,
        updates=summary.updates,
        restarts=summary.restarts,
        best_score=summary.best_score,
        train_score=last_row.get("train_score"),
        eval_score=last_row.get("eval_score"),
        steps_per_second=recent_means.get("steps_per_second"),
        samples_per_second=recent_means.get("samples_per_second"),
        samples_per_step=last_row.get("samples_per_step"),
        replay_fill=last_row.get("replay_fill"),
        actors=actor_count,
        actors_alive=live_actor_count,
        shares=stage_fractions,
        bottleneck=bottleneck,
        advice=advice,
        metrics_url=summary.metrics_url if is_live else "",
        events=tables.read_events(run, _EVENT_COUNT),
        gpu_utilization=recent_means.get("gpu_utilization"),
        gpu_bytes=int(last_row["gpu_bytes"]) if "gpu_bytes" in last_row else None,
        gpu_limit=int(last_row["gpu_limit"]) if "gpu_limit" in last_row else None,
    )


def _is_stalled(rows: list[tables.Row]) -> bool:
    return len(rows) > 1 and not any(row.get("steps_per_second") for row in rows[-_STALL_ROW_COUNT:])


def _is_representative(intervals: list[_Interval]) -> bool:
    """Steps arrive in chunks, so a short run's last row may cover only the updates that the last chunk allowed."""
    has_steps = any(interval.end.get("steps_per_second") for interval in intervals)
    return has_steps and sum(interval.seconds for interval in intervals) >= _MIN_SAMPLE_SECONDS


def _compute_recent_means(rows: list[tables.Row], columns: tuple[str, ...]) -> dict[str, float]:
    """Returns each column's time-weighted mean. Warm-up rows count until the later ones are representative."""
    intervals = [_Interval(start, end) for start, end in itertools.pairwise([{"seconds": 0.0}, *rows])]
    intervals = [interval for interval in intervals if interval.seconds > 0]
    training_intervals = [interval for interval in intervals if interval.start.get("updates")]
    if _is_representative(training_intervals):
        intervals = training_intervals
    if not intervals:
        return {}
    window_start = intervals[-1].end["seconds"] - _WINDOW_SECONDS
    intervals = [interval for interval in intervals if interval.end["seconds"] > window_start]
    weights = [interval.seconds for interval in intervals]
    return {
        column: statistics.fmean([interval.end.get(column, 0) for interval in intervals], weights)
        for column in columns
        if any(column in interval.end for interval in intervals)
    }
