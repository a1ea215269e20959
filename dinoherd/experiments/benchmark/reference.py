"""Published Atari scores, by ROM name. data/README.md has their sources and licences."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

DATA_DIRECTORY = Path(__file__).parent / "data"

type PublishedCurve = dict[int, float]  # the mean score over seeds, by millions of frames


class Baselines(NamedTuple):
    random: float
    human: float

    def normalize(self, score: float) -> float:
        """Maps the random score to 0 and the human score to 1."""
        return (score - self.random) / (self.human - self.random)


@cache
def read_baselines() -> dict[str, Baselines]:
    """Returns the 57 games that have a human score."""
    return {row["game"]: Baselines(float(row["random"]), float(row["human"])) for row in _read_rows("atari_scores.csv")}


@cache
def read_atari5_weights() -> dict[str, float]:
    return {row["game"]: float(row["weight"]) for row in _read_rows("atari5_weights.csv")}


@cache
def read_published_curves() -> dict[str, dict[str, PublishedCurve]]:
    """Returns the curves by agent, then by ROM name."""
    curves: dict[str, dict[str, PublishedCurve]] = defaultdict(dict)
    for row in _read_rows("curves.csv"):
        curve = curves[row["agent"]].setdefault(row["game"], {})
        curve[int(row["frames_millions"])] = float(row["mean_score"])
    return dict(curves)


def _read_rows(file_name: str) -> list[dict[str, str]]:
    with (DATA_DIRECTORY / file_name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
