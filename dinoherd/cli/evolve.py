"""Evolve an agent with NEAT."""

from argparse import ArgumentParser, Namespace
from functools import partial

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_new_run(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import run_with_display

    run_with_display(partial(dinoherd.evolve, out=args.out, resume=args.resume), args.source, args)
    return 0
