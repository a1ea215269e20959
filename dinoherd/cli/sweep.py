"""Compare settings in a grid, or search for the best."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_number
from dinoherd.errors import to_single_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="FILE.toml", help="or a built-in sweep: ducking, encoders, switches")
    options.add_settings(parser, "env.max_score=3000, which applies to every run")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory, or that of a sweep to resume")
    parser.add_argument("--jobs", metavar="N", type=int, default=0, help="concurrent runs (default: one per core)")
    options.add_address(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.cli.display import format_detached_message, format_output_location
    from dinoherd.training.results import JobDetached

    overrides = options.parse_overrides(args)
    try:
        arms = dinoherd.sweep(
            args.source, args.out, overrides, jobs=args.jobs, address=args.address, on_notice=_print_line
        )
    except JobDetached as detached:
        print(format_detached_message(detached, args.address))
        return 0
    for arm in arms:
        if arm.rank == 1:
            heading = f"\nWith {to_single_line(arm.task)}:" if arm.task else ""
            print(f"{heading}\nrank {'mean':>9} {'95% interval':>22} {'steps':>11}  arm")
        interval = "-" if arm.low is None else f"{format_number(arm.low)} to {format_number(arm.high)}"
        name = to_single_line(arm.name)
        print(f"{arm.rank:>4} {format_number(arm.mean):>9} {interval:>22} {arm.steps:>11,}  {name}")
    best_configs = "each task's best config-*.toml" if arms[0].task else "the best config.toml"
    print(format_output_location(f"results.csv, report.html and {best_configs}", args))
    return 0


def _print_line(line: str) -> None:
    print(to_single_line(line), flush=True)
