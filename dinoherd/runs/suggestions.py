"""Suggests runs for a mistyped name."""

import difflib
from collections.abc import Iterable
from pathlib import PurePosixPath

_MAX_SUGGESTIONS = 3


def suggest_runs(run: str, known_runs: Iterable[str]) -> str | None:
    """Returns a hint with the `known_runs` whose last component is close to that of `run`, or starts with it."""
    name = PurePosixPath(run).name.lower()
    names_by_run = {known: PurePosixPath(known).name.lower() for known in known_runs if known != run}
    close_names = difflib.get_close_matches(name, set(names_by_run.values()), _MAX_SUGGESTIONS)
    # A default name ends in the run's start time, so this order puts the latest first.
    longer_names = sorted((known for known in names_by_run.values() if name and known.startswith(name)), reverse=True)
    matches = [
        known
        for matching_name in dict.fromkeys([*close_names, *longer_names])
        for known, known_name in names_by_run.items()
        if known_name == matching_name
    ]
    if not matches:
        return None
    return f"did you mean {' or '.join(matches[:_MAX_SUGGESTIONS])}?"
