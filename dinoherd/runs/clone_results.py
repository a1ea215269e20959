"""clone.json: the training record and the prediction scores of behavior cloning. Field names are stored."""

from pathlib import Path

from msgspec import Struct

from dinoherd.configs.loading import read_json

FORMAT = 1
CLONE = "clone.json"


class CloneScores(Struct, frozen=True):
    scored_on: str  # "test" or "held-out"
    frames: int
    accuracy: float
    balanced_accuracy: float  # the mean recall
    majority_baseline: float  # the accuracy of always predicting the most frequent action of these frames
    recall: dict[str, float]  # for each action that occurs
    actions: list[str]
    confusion: list[list[int]]  # [recorded action][predicted action]


class Example(Struct, frozen=True):
    png: bytes
    caption: str


class CloneResults(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    scores: CloneScores
    counts: dict[str, int]
    trained_on: int
    duplicates: int
    conflicts: int
    curves: dict[str, tuple[list[float], list[float]]]  # training and validation values for each epoch
    mistakes: list[Example]
    duplicate_examples: list[Example]
    conflict_examples: list[Example]


def read_clone_results(run_path: Path) -> CloneResults | None:
    """Returns None if the run is not a clone."""
    path = run_path / CLONE
    return read_json(path, CloneResults, FORMAT) if path.exists() else None
