"""Output formats that several commands share."""

import shlex
import sys
from pathlib import Path


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def format_duration(total_seconds: float) -> str:
    """Returns M:SS, or H:MM:SS from one hour on."""
    total_minutes, seconds = divmod(round(total_seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours > 0 else f"{total_minutes}:{seconds:02}"


def format_command(*arguments: object) -> str:
    """Returns a shell command that invokes dinoherd the way the user did, since it may not be on their PATH."""
    is_console_script = Path(sys.argv[0]).name == "dinoherd"
    executable = [sys.argv[0]] if is_console_script else [sys.orig_argv[0], "-m", "dinoherd"]
    return shlex.join([*executable, *map(str, arguments)])


def print_json(result: object) -> None:
    import msgspec

    print(msgspec.json.encode(result).decode(), flush=True)
