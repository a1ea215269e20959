"""Train a policy to imitate a recording."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_command, print_json

if TYPE_CHECKING:
    from dinoherd.imitation.classifier import Epoch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recording", metavar="DIR", help="a recording that `record` or `import` created")
    options.add_settings(parser, "model.dropout=0.5")
    parser.add_argument("--out", metavar="RUN", required=True, help="the clone's run directory")
    parser.add_argument("--test", metavar="DIR", help="score on this recording instead of a held-out tenth")
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    def print_epoch(epoch: Epoch) -> None:
        print(
            f"epoch {epoch.number:>2}  loss {epoch.loss:.3f}  validation: loss {epoch.validation_loss:.3f},"
            f" balanced accuracy {epoch.validation_accuracy:.3f}",
            file=sys.stderr if args.json else sys.stdout,
            flush=True,
        )

    overrides = options.parse_overrides(args)
    scores = dinoherd.clone(args.recording, args.out, overrides, test=args.test, on_epoch=print_epoch)
    if args.json:
        print_json(scores)
        return 0
    recalls = ", ".join(f"{action} {recall:.3f}" for action, recall in scores.recall.items())
    print(
        f"On {scores.frames:,} {scores.scored_on} frames: balanced accuracy {scores.balanced_accuracy:.3f} ({recalls})."
    )
    print(f"Accuracy {scores.accuracy:.3f}, compared with {scores.majority_baseline:.3f} for the majority baseline.")
    print(f"See {Path(args.out, 'report.html')}. To evaluate it in the game:")
    print(format_command("eval", args.out))
    return 0
