"""Export a policy as an ONNX model."""

from argparse import ArgumentParser, Namespace

import dinoherd
from dinoherd.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_policy(parser, "model.encoder=my_module:MyEncoder")
    parser.add_argument("--out", metavar="F.onnx", required=True, help="the model file to write")
    parser.add_argument(
        "--raw-frames", choices=("gray", "rgb"), help="ALE games: take full-size screens, and crop and resize inside"
    )


def run_command(args: Namespace) -> int:
    output_path = dinoherd.export(args.policy, args.out, options.parse_overrides(args), raw_frames=args.raw_frames)
    print(f"Wrote {output_path}")
    return 0
