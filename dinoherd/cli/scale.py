"""Change the number of actors of a live run."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--actors", metavar="N", type=int, required=True, help="the new number of actors")


def run_command(args: Namespace) -> int:
    response = dinoherd.scale(args.run, args.actors, address=args.address)
    print(f"{response}.")
    return 0
