"""Shows a run's progress: a live progress bar on a terminal, and plain lines elsewhere."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import rich.progress
from rich.table import Column

from dinoherd.cli import options
from dinoherd.cli.formatting import format_command, format_duration, format_number
from dinoherd.cluster.jobs.address import parse_dashboard_url
from dinoherd.configs.keys import to_flat
from dinoherd.configs.settings import BudgetSettings, Settings
from dinoherd.configs.user_code import get_code_settings
from dinoherd.metrics.progress import Progress
from dinoherd.training.results import JobDetached, Run

_RATE_WINDOW_ROWS = 6  # steps arrive in chunks, so the rate of a single progress row is noisy


def run_with_display(train: Callable[..., Run], source_or_run: str, args: Namespace) -> None:
    """Calls `train`, `evolve` or `resume` with a progress display, and then prints the next command to run."""
    forwarded = {name: getattr(args, name) for name in ("minutes", "steps", "address", "pip") if name in args}
    is_remote = bool(parse_dashboard_url(forwarded.get("address")))
    with closing(ProgressDisplay(is_remote=is_remote)) as display:
        try:
            run = train(
                source_or_run,
                options.parse_overrides(args),
                on_start=display.show_start,
                on_progress=display.show_progress,
                on_notice=_print_line,
                **forwarded,
            )
        except JobDetached as detached:
            _print_line(format_detached_message(detached, args.address))
            return
    if is_remote and not run.uri:
        next_step = format_fetch_step(run.path, args.address)
    else:
        next_step = format_next_step(run.uri or run.path, run.settings)
    summary = run.summary
    _print_line(
        f"{summary.state.capitalize()} after {summary.seconds:.0f} s and {summary.env_steps:,} steps."
        f" Best evaluation: {format_number(summary.best_score)}. {next_step}"
    )


def format_detached_message(detached: JobDetached, address: str) -> str:
    stop_command = format_command("stop", detached.run, "--address", address)
    return f"The job continues without this terminal. To stop it:\n{stop_command}"


def format_fetch_step(remote_path: Path, address: str) -> str:
    fetch_command = format_command("fetch", remote_path, "--address", address, "--out", Path("runs", remote_path.name))
    return f"To fetch it:\n{fetch_command}"


def format_output_location(file_names: str, args: Namespace) -> str:
    """Says where a sweep or a benchmark has written `file_names`."""
    if parse_dashboard_url(args.address):
        return f"The head has {file_names} in {args.out}. {format_fetch_step(Path(args.out), args.address)}"
    return f"See {file_names} in {args.out}"


def format_next_step(run_path: Path | str, settings: Settings) -> str:
    """Returns the command that shows a run's result, on its own line after a short introduction."""
    code_settings = get_code_settings(to_flat(settings))
    code_settings.pop("loss.type", None)  # only training runs it
    code_overrides = [f"{key}={value}" for key, value in code_settings.items()]
    if settings.env.kind == "browser":
        return f"To watch it play:\n{format_command('play', run_path, *code_overrides)}"
    return f"To evaluate it:\n{format_command('eval', run_path, *code_overrides)}"


class ProgressDisplay:
    def __init__(self, *, is_remote: bool) -> None:
        self._budget = BudgetSettings()
        self._interrupt_hint = "Ctrl-C leaves it running" if is_remote else "Ctrl-C saves and stops"
        self._recent_rates: deque[float] = deque(maxlen=_RATE_WINDOW_ROWS)
        self._bar = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.BarColumn(bar_width=12),
            rich.progress.TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            refresh_per_second=2,
            disable=not sys.stdout.isatty(),
        )
        self._task_id = self._bar.add_task("starting", total=None)

    def show_start(self, run_path: Path, settings: Settings) -> None:
        self._budget = settings.budget
        env_counts = f"{settings.actors.count} x {settings.actors.games} envs"
        _print_line(f"Training {settings.env.name} in {run_path}, {env_counts}. {self._interrupt_hint}.")
        if settings.metrics.url:
            _print_line(f"Metrics for Prometheus are at {settings.metrics.url}")
        self._bar.start()

    def show_progress(self, progress: Progress) -> None:
        self._recent_rates.append(progress.steps_per_second)
        steps_per_second = sum(self._recent_rates) / len(self._recent_rates)
        line = _format_progress(progress, steps_per_second)
        remaining_seconds = _estimate_remaining_seconds(progress, steps_per_second, self._budget)
        if remaining_seconds is not None:
            line += f"  {format_duration(remaining_seconds)} left"
            self._bar.update(self._task_id, completed=progress.seconds, total=progress.seconds + remaining_seconds)
        self._bar.update(self._task_id, description=line)
        if self._bar.disable:
            _print_line(line)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _format_progress(progress: Progress, steps_per_second: float) -> str:
    # NEAT has no replay buffer. That of a resumed DQN run may be empty, but it has been sampled before.
    is_evolution = progress.env_steps > 0 and progress.replay_fill == 0 and progress.learner_samples == 0
    if is_evolution:
        learning = f"generation {progress.updates:,}"
    else:
        learning = f"{progress.samples_per_second:,.0f} samples/s ({format_number(progress.samples_per_step)} per step)"
    return (
        f"{format_duration(progress.seconds)}  {progress.env_steps:,} steps  {steps_per_second:,.0f} steps/s"
        f"  {learning}  score {format_number(progress.train_score)}  eval {format_number(progress.eval_score)}"
    )


def _estimate_remaining_seconds(progress: Progress, steps_per_second: float, budget: BudgetSettings) -> float | None:
    estimates = []
    if budget.minutes:
        estimates.append(60 * budget.minutes - progress.seconds)
    if budget.steps and steps_per_second:
        estimates.append((budget.steps - progress.env_steps) / steps_per_second)
    return max(0.0, min(estimates)) if estimates else None


def _print_line(line: str) -> None:
    with suppress(OSError):  # a full disk under a redirected stdout must not abort the run
        print(line, flush=True)
