"""List the runs in a directory, in object storage or on a cluster."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_duration, format_number, print_json
from dinoherd.errors import to_single_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", nargs="?", metavar="DIR", help="or s3://BUCKET (default: runs, or the cluster's)")
    options.add_address(parser)
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    runs = dinoherd.list_runs(args.directory, address=args.address)
    if args.json:
        print_json({"runs": runs})
        return 0
    if not runs:
        print(f"There are no runs in {args.directory or args.address or 'runs'}.")
        return 0
    name_width = max(len("run"), *(len(run.run) for run in runs))
    print(f"{'run':<{name_width}}  {'state':<10} {'time':>9} {'steps':>13} {'best':>10}  game")
    for run in runs:
        totals = f"{format_duration(run.seconds):>9} {run.env_steps:>13,} {format_number(run.best_score):>10}"
        print(f"{to_single_line(run.run):<{name_width}}  {run.state:<10} {totals}  {to_single_line(run.game)}")
    return 0
