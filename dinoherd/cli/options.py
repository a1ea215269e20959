"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import Any


def add_new_run(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="PRESET|FILE.toml", help="what to train; see `dinoherd presets`")
    add_settings(parser, "seed=2; see docs/settings.md")
    parser.add_argument("--out", metavar="RUN", help="a directory or s3://BUCKET/RUN (default: runs/PRESET-TIME)")
    parser.add_argument("--minutes", metavar="M", type=float, help="train this long, instead of the preset's budget")
    parser.add_argument("--steps", metavar="N", type=int, help="train this many steps, instead of the preset's budget")
    parser.add_argument("--resume", action="store_true", help="if RUN exists, resume it toward the same total budget")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run directory, or its URI in object storage")
    add_address(parser)


def add_address(parser: ArgumentParser) -> None:
    parser.add_argument("--address", metavar="A", help="a Ray cluster: http://HEAD:8265, or auto on one of its nodes")


def add_pip(parser: ArgumentParser) -> None:
    parser.add_argument("--pip", action="store_true", help="have Ray install the packages that the nodes lack")


def add_policy(parser: ArgumentParser, settings_example: str) -> None:
    parser.add_argument("policy", metavar="RUN|POLICY", help="a run or a policy file: a path, or a URI")
    add_settings(parser, settings_example)


def add_settings(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("settings", nargs="*", metavar="key=value", help=f"for example {example}")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_port(parser: ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", type=int, default=0, help="the page's loopback port (default: any)")


def parse_overrides(args: Namespace) -> dict[str, Any]:
    """Parses the key=value arguments of `add_settings`."""
    from dinoherd.configs import keys

    return keys.parse_overrides(args.settings)
