"""Checkpoint and stop a live run."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)


def run_command(args: Namespace) -> int:
    was_live = dinoherd.stop(args.run, address=args.address)
    print(f"{args.run} has stopped." if was_live else f"{args.run} was not running.")
    return 0
