"""The settings of a run that is just long enough to time, and its rates."""

from pathlib import Path

from dinoherd.runs.tables import read_progress

SHORT_RUN_MINUTES = 0.35
SHORT_RUN_OVERRIDES = {"replay.warmup": 2000, "eval.share": 0, "eval.episodes": 1, "env.max_steps": 1000}


def compute_rate(run_path: Path, column: str) -> float:
    """Returns the increase per second of a counter in progress.csv, since the first update."""
    first_row, *_, last_row = (row for row in read_progress(run_path) if row["updates"])
    return (last_row[column] - first_row[column]) / (last_row["seconds"] - first_row["seconds"])
