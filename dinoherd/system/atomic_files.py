"""Atomic file writes: a kill or a full disk leaves the previous version intact."""

from pathlib import Path

from dinoherd.system.tracked_directory import TrackedDirectory


def write_atomically(path: Path, data: bytes) -> None:
    """Creates any missing parents of `path`. A long-lived writer keeps a `TrackedDirectory` instead."""
    path.parent.mkdir(parents=True, exist_ok=True)
    TrackedDirectory(path.parent).write_atomically(path.name, data)
