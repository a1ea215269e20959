"""Convert a set of Dino screenshots into a recording."""

from argparse import ArgumentParser, Namespace
from itertools import islice

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_command, print_json
from dinoherd.errors import to_single_line

_MAX_LISTED_FILES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a directory, zip or tar")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory, or a recording to add to")
    parser.add_argument(
        "--labels",
        metavar="LABEL=ACTION",
        nargs="+",
        action="extend",
        default=[],
        help="for example hop=jump,menu=skip",
    )
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    from dinoherd.imitation.labels import parse_labels

    result = dinoherd.import_screenshots(args.source, args.out, parse_labels(args.labels))
    if args.json:
        print_json(result)
        return 0
    action_counts = ", ".join(f"{count:,} {action}" for action, count in result.counts.items())
    print(f"Imported {result.frames:,} frames: {action_counts}.")
    if result.skipped:
        hint = " (--json lists all)" if result.skipped > _MAX_LISTED_FILES else ""
        print(f"Skipped {result.skipped:,}{hint}:")
    for file_name, reason in islice(result.skipped_files.items(), _MAX_LISTED_FILES):
        print("  " + to_single_line(f"{file_name}: {reason}"))
    print(
        f"{result.duplicates:,} are duplicates, and {result.conflicts:,} equal another frame with a different action."
        " Cloning excludes both kinds, and shows them in its report. To clone:"
    )
    print(format_command("clone", args.out, "--out", "runs/clone"))
    return 0
