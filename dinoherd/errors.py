"""The two exceptions that users see as a one-line message, and helpers to build such messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BadInput(ValueError):
    """The caller's input is invalid. The message names the parameter, its value and the fix."""


class RunFailed(RuntimeError):
    """A run that started with valid input cannot continue."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Converts a missing module inside the block into a `BadInput` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"in dinoherd's source directory, run `make setup` or `pip install '.[{extra}]'`"
        raise BadInput(f"the package {error.name} is not installed: {hint}") from None


def suggest_name(name: str, known_names: Iterable[str], fallback: str) -> str:
    """Returns a hint with the known name that is closest to `name`, or `fallback` if none is close."""
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, n=1)
    if not matches:
        return fallback
    return f"did you mean {names_by_lowercase[matches[0]]}?"


def to_single_line(message: str) -> str:
    """Removes line breaks and escape codes, which quoted files and user code must not send to a terminal."""
    printable = "".join(character if character.isprintable() else " " for character in message)
    return " ".join(printable.split())
