"""Watch a policy play in real time, or render a video of it."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_policy(parser, "env.max_score=3000")
    parser.add_argument("--video", metavar="F.mp4|F.gif", help="render the game and the Q-values; needs no display")
    parser.add_argument("--seconds", metavar="S", type=float, default=60, help="maximum video length (default: 60)")
    options.add_port(parser)


def run_command(args: Namespace) -> int:
    overrides = options.parse_overrides(args)
    result = dinoherd.play(args.policy, overrides, video=args.video, seconds=args.seconds, port=args.port)
    score = f"Score {result.mean:,g}"
    if result.interrupted:
        score += " so far: the episode did not end"
    elif result.capped:
        score += ": the episode reached its step or score limit"
    print(f"Wrote {args.video}. {score}" if args.video else score)
    return 0
