"""Print a run's events: restarts, scaling, outages and the cause of a failure."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.streams import is_stdout_disconnected


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="also print new events, until the run ends")


def run_command(args: Namespace) -> int:
    has_events = False
    with suppress(KeyboardInterrupt):
        for line in dinoherd.read_logs(args.run, follow=args.follow, address=args.address):
            has_events = True
            print(line, flush=True)
            if is_stdout_disconnected():
                break
    if not has_events:
        print(f"{args.run} has logged no events. `status` shows its progress.", file=sys.stderr)
    return 0
