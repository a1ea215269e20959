"""Parses the command line, runs the command, and converts failures into a one-line message and an exit code."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dinoherd.cli import (
    benchmark,
    check,
    clone,
    doctor,
    evaluate,
    evolve,
    export,
    faceoff,
    fetch,
    import_,
    logs,
    play,
    presets,
    record,
    report,
    resume,
    runs,
    scale,
    status,
    stop,
    sweep,
    train,
)
from dinoherd.cli.streams import guard_standard_streams
from dinoherd.configs.secret import PASSWORD_VARIABLE, find_password, strip_password
from dinoherd.errors import BadInput, RunFailed, to_single_line

COMMANDS = {
    "check": check,
    "train": train,
    "resume": resume,
    "runs": runs,
    "status": status,
    "logs": logs,
    "scale": scale,
    "stop": stop,
    "fetch": fetch,
    "eval": evaluate,
    "play": play,
    "faceoff": faceoff,
    "record": record,
    "import": import_,
    "clone": clone,
    "sweep": sweep,
    "benchmark": benchmark,
    "evolve": evolve,
    "report": report,
    "export": export,
    "presets": presets,
    "doctor": doctor,
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _move_password_to_environment()
        guard_standard_streams()
    try:
        args = _parse_arguments(arguments)
        return int(COMMANDS[args.command].run_command(args))
    except (BadInput, RunFailed) as error:
        print(f"dinoherd: {to_single_line(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt:
        print("dinoherd: interrupted", file=sys.stderr)
        return 1


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _ArgumentParser("dinoherd", description="Teach agents to play games from pixels.", suggest_on_error=True)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    args, unparsed = parser.parse_known_args(arguments)
    # argparse does not consume the key=value arguments that follow an option.
    for argument in unparsed:
        if argument.startswith("-") or "settings" not in args:
            parser.error(f"unknown argument {argument}")
        args.settings = [*args.settings, argument]
    return args


def _move_password_to_environment() -> None:
    """Re-executes this process without a Redis password in its arguments, since every user can read those."""
    command = list(sys.orig_argv)
    for index, argument in enumerate(command):
        if "redis" in argument.lower() and (password := find_password(argument)):
            command[index] = strip_password(argument)
            os.execve(sys.executable, command, os.environ | {PASSWORD_VARIABLE: password})
