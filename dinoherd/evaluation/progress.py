"""Reports the progress of an evaluation that takes long."""

import time
from collections.abc import Callable
from typing import NamedTuple

FOREGROUND_INTERVAL_SECONDS = 10.0  # the user is waiting for the evaluation
BACKGROUND_INTERVAL_SECONDS = 60.0  # training continues meanwhile


class EvaluationProgress(NamedTuple):
    finished_episodes: int
    total_episodes: int
    step: int  # of the running episodes
    max_steps: int

    def format_notice(self) -> str:
        return (
            f"Evaluating: {self.finished_episodes} of {self.total_episodes} episodes finished, now at step"
            f" {self.step:,}; env.max_steps={self.max_steps} limits an episode"
        )


class ProgressNotifier:
    """Emits at most one notice per interval. The first interval starts at construction."""

    def __init__(self, on_notice: Callable[[str], None]) -> None:
        self._on_notice = on_notice
        self._interval_start_time = time.monotonic()

    def notify_if_due(self, progress: EvaluationProgress, *, is_foreground: bool) -> None:
        interval_seconds = FOREGROUND_INTERVAL_SECONDS if is_foreground else BACKGROUND_INTERVAL_SECONDS
        now = time.monotonic()
        if now - self._interval_start_time >= interval_seconds:
            self._interval_start_time = now
            self._on_notice(progress.format_notice())
