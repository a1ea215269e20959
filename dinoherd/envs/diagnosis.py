"""What the checks for one kind of env contribute to `dinoherd check`."""

from typing import NamedTuple


class Diagnosis(NamedTuple):
    problems: list[str]  # each is one line that names the cause and the fix
    details: dict[str, str]  # further results to show, by label
