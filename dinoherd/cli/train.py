"""Train an agent."""

from argparse import ArgumentParser, Namespace
from functools import partial

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_new_run(parser)
    parser.add_argument("--inline", action="store_true", help="one process, without Ray or Redis; deterministic")
    parser.add_argument("--demos", metavar="DIR", help="also learn from this recording")
    parser.add_argument("--init", metavar="POLICY", help="start from the weights of this run or policy")
    options.add_address(parser)
    options.add_pip(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import run_with_display

    train = partial(
        dinoherd.train, out=args.out, inline=args.inline, resume=args.resume, demos=args.demos, init=args.init
    )
    run_with_display(train, args.source, args)
    return 0
