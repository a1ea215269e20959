"""Validate an env before training, and show what the agent sees."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import dinoherd
from dinoherd.cli import options
from dinoherd.cli.formatting import print_json
from dinoherd.errors import to_single_line

if TYPE_CHECKING:
    from dinoherd.checking.env_check import EnvCheck, FieldSummary

_MAX_LISTED_ACTIONS = 18


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="PRESET|FILE.toml", help="what to check; see `dinoherd presets`")
    options.add_settings(parser, "env.id=Acrobot-v1")
    parser.add_argument(
        "--out", metavar="F.png", default="dinoherd-check.png", help="the contact sheet (default: %(default)s)"
    )
    options.add_json(parser)


def run_command(args: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # an env may print
        result = dinoherd.check(args.source, options.parse_overrides(args), out=args.out)
    if args.json:
        print_json(result)
    else:
        rows = [(to_single_line(label), to_single_line(text)) for label, text in _list_rows(result)]
        label_width = max(len(label) for label, _ in rows)
        for label, text in rows:
            print(f"{label:<{label_width}}  {text}")
    return 1 if result.problems else 0


def _list_rows(result: EnvCheck) -> list[tuple[str, str]]:
    encoders = " and ".join(dict.fromkeys(field.encoder for field in result.fields))
    random_score = "no episode ended"
    if result.random_score is not None:
        random_score = f"{result.random_score:,.2f}, the mean of {result.random_episodes} episodes"
    return [
        ("env", result.env),
        *(("field", _format_field(field)) for field in result.fields),
        ("actions", _format_actions(result)),
        ("network", f"{encoders}, with {result.parameter_count:,} parameters"),
        ("speed", f"{result.steps_per_second:,.0f} steps/s in one actor, without the network"),
        ("random score", random_score),
        *result.details.items(),
        ("contact sheet", result.contact_sheet or "none, since no field is an image"),
        *(("note", notice) for notice in result.notices),
        *([("PROBLEM", problem) for problem in result.problems] or [("problems", "none")]),
    ]


def _format_field(field: FieldSummary) -> str:
    encoding = ", one-hot" if field.one_hot else ""
    return f"{field.name}: {field.dtype} {field.shape}, {field.lower:g} to {field.upper:g}{encoding} -> {field.encoder}"


def _format_actions(result: EnvCheck) -> str:
    names = " ".join(result.actions[:_MAX_LISTED_ACTIONS])
    if len(result.actions) > _MAX_LISTED_ACTIONS:
        names += " ..."
    return f"{len(result.actions)}{', masked' if result.has_action_mask else ''}: {names}"
