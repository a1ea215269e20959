"""Evaluate a policy on complete episodes, with seeds that training never used."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import print_json

if TYPE_CHECKING:
    from dinoherd.evaluation.evaluation import Scores


def add_arguments(parser: ArgumentParser) -> None:
    options.add_policy(parser, "env.sticky=0.25")
    parser.add_argument("--episodes", metavar="N", type=int, help="episodes to play (default: 30, or 5 in real time)")
    parser.add_argument("--real-time", action="store_true", help="browser games: one at a time, on the real clock")
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    overrides = options.parse_overrides(args)
    with redirect_stdout(sys.stderr):  # an env may print
        result = dinoherd.evaluate(args.policy, overrides, episodes=args.episodes, real_time=args.real_time)
    if args.json:
        print_json({name: value for name, value in vars(result).items() if value is not None})
    else:
        print(_format_scores(result))
    return 0


def _format_scores(result: Scores) -> str:
    episode_count = len(result.scores)
    noun = "episode" if episode_count == 1 else "episodes"
    line = (
        f"{episode_count} {noun}: mean {result.mean:,.1f}, median {result.median:,.1f},"
        f" from {min(result.scores):,g} to {max(result.scores):,g}; {result.capped} truncated"
    )
    if result.fast_falls is not None:
        line += f"; {result.fast_falls:,} fast falls"
    return line
