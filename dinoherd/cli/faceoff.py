"""Play against a policy, side by side in a web page."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_policy(parser, "seed=7, for the same episodes each time")
    options.add_port(parser)


def run_command(args: Namespace) -> int:
    dinoherd.faceoff(args.policy, options.parse_overrides(args), port=args.port)
    return 0
