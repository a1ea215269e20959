"""Train on Atari games with several seeds, and compare the scores with published ones."""

import itertools
import statistics
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING

import dinoherd
from dinoherd.api.experiments import get_published_scores
from dinoherd.cli import options
from dinoherd.cli.formatting import format_number, print_json
from dinoherd.errors import BadInput, to_single_line

if TYPE_CHECKING:
    from dinoherd.experiments.benchmark.aggregates import PublishedAggregates
    from dinoherd.experiments.benchmark.results import BenchmarkResults

_STATISTIC_LABELS = {"iqm": "IQM", "median": "median", "atari5": "Atari-5 estimate"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("games", nargs="+", metavar="SUITE|GAME", help="atari5, atari57, or games such as Boxing")
    options.add_settings(parser, "returns.n=5, which applies to every run, or seed=101, which is the first seed")
    parser.add_argument("--out", metavar="DIR", help="a new directory, or that of a benchmark to resume")
    parser.add_argument("--preset", metavar="P", default="atari", help="a preset or a config file (default: atari)")
    parser.add_argument("--seeds", metavar="N", type=int, default=3, help="runs per game (default: 3)")
    parser.add_argument("--minutes", metavar="M", type=float, help="each run's budget, instead of the preset's")
    parser.add_argument("--steps", metavar="N", type=int, help="each run's budget, instead of the preset's")
    parser.add_argument("--episodes", metavar="N", type=int, default=30, help="episodes per score (default: 30)")
    parser.add_argument(
        "--inline",
        action=BooleanOptionalAction,
        help="give each run one core, not its own actors and learner (default: on a CPU, with a budget in steps)",
    )
    parser.add_argument("--jobs", metavar="N", type=int, default=0, help="concurrent runs (default: as many as fit)")
    options.add_address(parser)
    parser.add_argument("--published", action="store_true", help="only print the published results on these games")
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import format_detached_message, format_output_location
    from dinoherd.training.results import JobDetached

    # argparse assigns positional arguments by position, and both kinds may have any count.
    positionals = [*args.games, *args.settings]
    games = [argument for argument in positionals if "=" not in argument]
    args.settings = [argument for argument in positionals if "=" in argument]
    if args.published:
        published = get_published_scores(games)
        if args.json:
            print_json({"published": published})
        else:
            _print_published(published)
        return 0
    if args.out is None:
        raise BadInput("the benchmark needs a directory: add --out DIR")

    def print_notice(line: str) -> None:
        print(to_single_line(line), file=sys.stderr if args.json else sys.stdout, flush=True)

    try:
        results = dinoherd.benchmark(
            games,
            args.out,
            options.parse_overrides(args),
            preset=args.preset,
            seeds=args.seeds,
            minutes=args.minutes,
            steps=args.steps,
            episodes=args.episodes,
            inline=args.inline,
            jobs=args.jobs,
            address=args.address,
            on_notice=print_notice,
        )
    except JobDetached as detached:
        for line in format_detached_message(detached, args.address).splitlines():
            print_notice(line)
        return 0
    if args.json:
        print_json(results)
        return 0
    _print_scores(results)
    print()
    _print_published(results.published)
    print()
    for sentence in results.protocol.description:
        print(to_single_line(sentence))
    print(format_output_location("results.csv, results.json and report.html", args))
    return 0


def _print_scores(results: BenchmarkResults) -> None:
    print(f"\n{'game':<26} {'normalized':>10} {'mean':>11} {'steps':>12}  each seed")
    for env_id, game in results.games.items():
        normalized = "-" if game.normalized is None else f"{game.normalized:.3f}"
        steps = statistics.fmean(game.env_steps)
        scores = "; ".join(map(format_number, game.scores))
        print(f"{env_id:<26} {normalized:>10} {format_number(game.mean):>11} {steps:>12,.0f}  {scores}")
    for name, label in _STATISTIC_LABELS.items():
        estimate = getattr(results, name)
        if estimate is None:
            continue
        interval = ""
        if name in results.intervals:
            lower, upper = results.intervals[name]
            interval = f"  (95% interval: {lower:.3f} to {upper:.3f})"
        print(f"{label:<26} {estimate:>10.3f}{interval}")


def _print_published(published: list[PublishedAggregates]) -> None:
    if not published:
        print("None of these games has both a published curve and a human score.")
        return
    print(f"Published IQM (and median) on {published[0].game_count} of these games")
    frame_counts = dict.fromkeys(row.frames_millions for row in published)
    print(f"{'frames':<23}" + "".join(f"{f'{frames}M':>15}" for frames in frame_counts))
    for agent, rows in itertools.groupby(published, key=lambda row: row.agent):
        cells = [f"{row.iqm:.2f} ({row.median:.2f})" for row in rows]
        print(f"{agent:<23}" + "".join(f"{cell:>15}" for cell in cells))
