"""Download a run, a sweep or a benchmark from a cluster, or a run from object storage."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory, or that of an earlier fetch")


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import format_next_step
    from dinoherd.runs.directory import is_run_directory
    from dinoherd.runs.tables import read_settings

    path = dinoherd.fetch(args.run, args.out, address=args.address)
    next_step = format_next_step(path, read_settings(path)) if is_run_directory(path) else ""
    print(f"Fetched into {path}. {next_step}".rstrip())
    return 0
