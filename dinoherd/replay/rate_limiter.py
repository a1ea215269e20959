"""Enforces `replay.samples_per_step`, the ratio of samples to inserts.

Only the learner keeps count. It reads more chunks once it has used the sample budget of the earlier ones, and actors
may write a few chunks ahead of its position. The ratio is therefore exact to one read with any number of actors. There
is no deadlock: when the learner has read every chunk, the write limit always allows another.
"""

import sys

from dinoherd.configs.settings import ReplaySettings

MAX_CHUNKS_PER_READ = 16


def compute_max_lag_chunks(actor_count: int) -> int:
    """An actor starts a chunk only while fewer than this many chunks, up to its own last one, are unread."""
    return 2 + actor_count // 2


def compute_max_unread_chunks(actor_count: int) -> int:
    return compute_max_lag_chunks(actor_count) + actor_count


class RateLimiter:
    """The sample budget starts at zero, so a learner restart causes no burst of updates."""

    def __init__(self, replay: ReplaySettings, batch_size: int, actor_count: int) -> None:
        self.actor_count = actor_count
        self._samples_per_step = None if isinstance(replay.samples_per_step, str) else replay.samples_per_step
        self._batch_size = batch_size
        self._remaining_warmup_steps = replay.warmup
        self._sample_budget = 0.0

    @property
    def is_enabled(self) -> bool:
        return self._samples_per_step is not None

    @property
    def chunks_per_read(self) -> int:
        """A small fraction of the maximum lag, so that actors never block while the learner trains on a large read."""
        if self.is_enabled:
            return min(MAX_CHUNKS_PER_READ, 1 + self.actor_count // 16)
        return MAX_CHUNKS_PER_READ

    @property
    def can_sample(self) -> bool:
        if self.is_enabled:
            return self._sample_budget >= self._batch_size
        return self._remaining_warmup_steps == 0

    def record_warmup(self, step_count: int) -> int:
        """Counts up to `step_count` steps toward the warm-up, and returns how many. They add no sample budget."""
        warmup_steps = min(step_count, self._remaining_warmup_steps)
        self._remaining_warmup_steps -= warmup_steps
        return warmup_steps

    def record_inserts(self, step_count: int) -> None:
        if self._samples_per_step is not None:
            self._sample_budget += step_count * self._samples_per_step

    def record_samples(self) -> None:
        """Deducts one batch from the sample budget."""
        self._sample_budget -= self._batch_size

    def compute_write_limit(self, read_position: int) -> int:
        """Returns `FlowControl.write_limit` for a learner that has read the stream up to `read_position`."""
        if self.is_enabled:
            return read_position + compute_max_lag_chunks(self.actor_count)
        return sys.maxsize
