"""Maps the labels of a screenshot dataset to Dino's actions."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from dinoherd.errors import BadInput

ACTIONS = ("noop", "jump", "duck")
SKIP = "skip"  # in place of an action: excludes the image
_DEFAULT_LABELS = {
    "noop": "noop right run running none nothing null idle nokey no_key no_op nojump no_jump 0",
    "jump": "jump jumping up space spacebar arrowup key_up key_space 1",
    "duck": "duck ducking down crouch arrowdown key_down 2",
}
_LETTER = r"[^\W\d_]"


class StemParts(NamedTuple):
    label: str  # known or not; empty if the stem starts with none
    remainder: str


class LabelMap:
    def __init__(self, custom_labels: Mapping[str, str]) -> None:
        """`custom_labels` maps each label to an action, to one of an action's default labels, or to `skip`."""
        self._actions = {label: action for action, labels in _DEFAULT_LABELS.items() for label in labels.split()}
        custom_actions = {}
        for label, target in custom_labels.items():
            action = SKIP if _normalize_label(target) == SKIP else self.get_action(target)
            if not action:
                raise BadInput(f"--labels {label}={target} names no action; use noop, jump, duck or skip")
            custom_actions[_normalize_label(label)] = action
        self._actions |= custom_actions
        self._prefix_pattern = _compile_prefix_pattern(self._actions)

    def get_action(self, label: str) -> str | None:
        return self._actions.get(_normalize_label(label))

    def split_stem(self, stem: str) -> StemParts:
        """Splits the leading label off a file's stem."""
        normalized = _to_snake_case(stem)
        match = self._prefix_pattern.match(normalized)
        if not match:
            return StemParts("", normalized)
        return StemParts(match[0], normalized[match.end() :])

    def require_known(self, labels: Iterable[str], origin: str) -> None:
        """`origin` describes where the labels were read, for the error message."""
        unknown_counts = Counter(label for label in labels if not self.get_action(label)).most_common(5)
        if unknown_counts:
            listing = ", ".join(f"{label!r:.40} ({count:,} images)" for label, count in unknown_counts)
            example, _ = unknown_counts[0]
            raise BadInput(
                f"unknown label {listing} in {origin}; add --labels {example:.40}=jump, or noop, duck or skip"
            )


def parse_labels(arguments: Iterable[str]) -> dict[str, str]:
    """Parses the values of `--labels`, each a comma-separated list of LABEL=ACTION."""
    custom_labels = {}
    for argument in arguments:
        for pair in filter(str.strip, argument.split(",")):
            label, separator, action = pair.partition("=")
            if not (separator and label.strip()):
                raise BadInput(f"--labels {pair} is malformed; write LABEL=ACTION, as in hop=jump,low=duck")
            custom_labels[label] = action
    return custom_labels


def _compile_prefix_pattern(labels: Iterable[str]) -> re.Pattern[str]:
    """The pattern matches the longest known label that ends at a word boundary, or else any run of letters."""
    alternatives = []
    for label in sorted(labels, key=len, reverse=True):
        boundary = "(?=_)" if label[-1:].isdigit() else f"(?!{_LETTER})"
        alternatives.append(re.escape(label) + boundary)
    return re.compile("|".join([*alternatives, f"{_LETTER}+"]))


def _to_snake_case(text: str) -> str:
    return re.sub(r"[\s.-]+", "_", text.strip().strip("'").lower())


def _normalize_label(label: str) -> str:
    with suppress(ValueError):  # spreadsheets and NumPy write the integer 1 as 1.0, 1,0 or 1e+00
        number = float(label.replace(",", "."))
        if number.is_integer() and "_" not in label:
            return str(int(number))
    if label.strip().startswith("-"):
        return label.strip()
    return _to_snake_case(label)
