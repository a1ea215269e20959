"""Record your own play, or a policy's."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import format_command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("game", metavar="GAME", help="a preset such as dino, or an env id such as ALE/Boxing-v5")
    options.add_settings(parser, "env.duck=false")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory, or a recording to add to")
    parser.add_argument("--agent", metavar="RUN", help="record this run or policy instead of a human")
    parser.add_argument("--minutes", metavar="M", type=float, help="game time (default: until Ctrl-C; --agent: 10)")
    options.add_port(parser)


def run_command(args: Namespace) -> int:
    overrides = options.parse_overrides(args)
    result = dinoherd.record(args.game, args.out, overrides, agent=args.agent, minutes=args.minutes, port=args.port)
    unit = "agent-played steps" if args.agent else "steps"
    print(
        f"Recorded {result.steps:,} {unit} ({result.minutes:.1f} minutes, {len(result.scores)} complete episodes)."
        " Next:"
    )
    print(format_command("clone", args.out, "--out", "runs/clone"))
    return 0
