"""Write a self-contained HTML report on one or more runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("settings", nargs="+", metavar="RUN", help="run directories, and any key=value for their clips")
    parser.add_argument("--out", metavar="F.html", required=True, help="the HTML file to write")
    parser.add_argument("--no-clip", action="store_true", help="omit the video clip of the best policy")


def run_command(args: Namespace) -> int:
    # Runs and overrides share one positional argument, and a run's path may contain "=" too.
    runs = [argument for argument in args.settings if _is_run(argument)]
    args.settings = [argument for argument in args.settings if argument not in runs]
    output_path = dinoherd.report(runs, args.out, options.parse_overrides(args), clip=not args.no_clip)
    print(f"Wrote {output_path}")
    return 0


def _is_run(argument: str) -> bool:
    key, separator, _ = argument.partition("=")
    return not separator or "://" in key or Path(argument).is_dir()
