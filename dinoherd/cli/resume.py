"""Resume a run from its latest checkpoint."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_settings(parser, "actors.count=4")
    parser.add_argument("--minutes", metavar="M", type=float, help="train this much longer (default: to the budget)")
    parser.add_argument("--steps", metavar="N", type=int, help="train this many more steps")
    options.add_pip(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import run_with_display

    run_with_display(dinoherd.resume, args.run, args)
    return 0
