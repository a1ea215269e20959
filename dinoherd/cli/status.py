"""Show the progress and the bottleneck of a live or finished run."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_duration, format_number, print_json
from dinoherd.cli.streams import is_stdout_disconnected
from dinoherd.errors import to_single_line

if TYPE_CHECKING:
    from dinoherd.reporting.status import Status

_WATCH_INTERVAL_SECONDS = 2.5
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_json(parser)
    parser.add_argument("--watch", action="store_true", help="refresh until the run ends")


def run_command(args: Namespace) -> int:
    prefix = _CLEAR_SCREEN if args.watch and sys.stdout.isatty() else ""
    with suppress(KeyboardInterrupt):
        while True:
            status = dinoherd.status(args.run, address=args.address)
            if args.json:
                print_json(status)
            else:
                print(prefix + _format_status(status), flush=True)
            if not (args.watch and status.live) or is_stdout_disconnected():
                break
            time.sleep(_WATCH_INTERVAL_SECONDS)
    return 0


def _format_status(status: Status) -> str:
    actors = f"{status.actors_alive} of {status.actors} alive" if status.live else str(status.actors)
    if actor_fractions := _format_time_fractions(status, "actor"):
        actors += f"; {actor_fractions}"
    scores = (
        f"training {format_number(status.train_score)}, evaluation {format_number(status.eval_score)},"
        f" best {format_number(status.best_score)}"
    )
    rows = [
        ("run", f"{status.run}: {status.game}, {status.state} after {format_duration(status.seconds)}"),
        ("steps", f"{status.env_steps:,}, recently {status.steps_per_second or 0:,.0f} per second"),
        ("updates", f"{status.updates:,}, recently {status.samples_per_second or 0:,.0f} samples per second"),
        ("replay", f"{status.replay_fill or 0:.0%} full, {format_number(status.samples_per_step)} samples per step"),
        ("score", scores),
        ("actors", actors),
        ("learner", _format_time_fractions(status, "learner")),
        ("gpu", _format_gpu(status)),
        ("restarts", str(status.restarts) if status.restarts else ""),
        ("bottleneck", ": ".join(text for text in (status.bottleneck, status.advice) if text)),
        ("metrics", status.metrics_url),
        *(("event", event) for event in status.events),
    ]
    return "\n".join(f"{label:<11}{to_single_line(text)}" for label, text in rows if text)


def _format_gpu(status: Status) -> str:
    parts = []
    if status.gpu_utilization is not None:
        parts.append(f"{status.gpu_utilization:.0%} utilization")
    if status.gpu_bytes is not None and status.gpu_limit:
        parts.append(f"{status.gpu_bytes / 1e9:.1f} of {status.gpu_limit / 1e9:.1f} GB of memory in use")
    return ", ".join(parts)


def _format_time_fractions(status: Status, component: str) -> str:
    """Lists the fraction of its time that `component` spends in each stage."""
    prefix = f"{component}_"
    return ", ".join(
        f"{stage.removeprefix(prefix)} {fraction:.0%}"
        for stage, fraction in status.shares.items()
        if stage.startswith(prefix)
    )
