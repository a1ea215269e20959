"""Moves chunks from the store into the replay buffer, and sets the actors' write limit."""

import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from dinoherd.metrics.reports import Counters, StageTimer
from dinoherd.replay.buffer import PreparedChunk, Priorities, PrioritizedReplayBuffer
from dinoherd.replay.chunk import ChunkLayout, CorruptChunkError
from dinoherd.replay.rate_limiter import MAX_CHUNKS_PER_READ, RateLimiter
from dinoherd.replay.transport.store import PAUSED, ChunkReader, Entry, FlowControl
from dinoherd.system.executors import create_executor

_DECOMPRESSION_THREADS = 2


class _DecodedEntry(NamedTuple):
    position: int
    chunk: PreparedChunk
    checksum: int


class ChunkIngestor:
    """It first restores the buffer from every chunk in the store, while the actors are paused.

    Restored steps add nothing to the sample budget: they were counted before, or lost with their updates.
    If `asynchronous`, threads decompress the next chunks during the updates.
    """

    def __init__(
        self,
        layout: ChunkLayout,
        reader: ChunkReader,
        buffer: PrioritizedReplayBuffer,
        limiter: RateLimiter,
        timer: StageTimer,
        *,
        asynchronous: bool,
    ) -> None:
        self._layout = layout
        self._reader = reader
        self._buffer = buffer
        self._limiter = limiter
        self._timer = timer
        self._is_asynchronous = asynchronous
        self._executor = create_executor(_DECOMPRESSION_THREADS if asynchronous else 0)
        self._pending_entries: deque[Future[_DecodedEntry | None]] = deque()
        self.env_steps = 0
        self.warmup_steps = 0
        self.lost_chunks = 0
        self.weights_version = 0
        self.is_restoring = True
        self.notices: list[str] = []
        self._position = 0
        self._restored_steps = 0
        self._saved_priorities: Priorities = {}

    def set_state(self, counters: Counters, priorities: Priorities) -> None:
        self.env_steps = counters.env_steps
        self.warmup_steps = counters.warmup_steps
        self.lost_chunks = counters.lost_chunks
        self._saved_priorities = priorities

    def get_priorities(self) -> Priorities:
        return self._saved_priorities | self._buffer.get_priorities()

    def restore_replay(self) -> None:
        """Restores one batch of chunks. Call it until `is_restoring` is false."""
        self._reader.set_flow_control(PAUSED)
        entries = self._reader.read(MAX_CHUNKS_PER_READ, wait=False)
        with self._timer.measure("learner_intake"), ThreadPoolExecutor(_DECOMPRESSION_THREADS) as pool:
            self._restored_steps += sum(map(self._add_entry, pool.map(self._decode_entry, entries, buffersize=3)))
        if entries:
            return
        self._limiter.record_warmup(self._restored_steps)
        self.is_restoring = False
        self._saved_priorities = {}
        if self._restored_steps:
            self.notices.append(f"The learner restored {self._restored_steps:,} steps from the replay")
        elif self.env_steps:
            self.notices.append("The replay is missing or unreadable: refilling it with the checkpoint's policy")
        self.publish_flow_control()

    def ingest(self, *, wait: bool) -> None:
        """Adds the chunks of one read. Without `wait`, leaves those that are still being decompressed."""
        if not self._pending_entries:
            self._read_entries(wait=wait)
        has_added = False
        with self._timer.measure("learner_intake"):
            while self._pending_entries and (wait or self._pending_entries[0].done()):
                entry = self._pending_entries.popleft().result()
                step_count = self._add_entry(entry)
                self._record_steps(step_count)
                has_added = True
            if has_added or wait:  # a starved learner publishes again, in case the store lost the last write
                self.publish_flow_control()
        if self._is_asynchronous and has_added and not self._pending_entries:
            self._read_entries(wait=False)

    def ingest_remaining_chunks(self) -> None:
        while True:
            if not self._pending_entries:
                self._read_entries(wait=False)
            if not self._pending_entries:
                return
            self.ingest(wait=True)

    def publish_flow_control(self) -> None:
        with self._timer.measure("learner_redis"):
            write_limit = self._limiter.compute_write_limit(self._position)
            self._reader.set_flow_control(FlowControl(write_limit, self.weights_version))

    def close(self) -> None:
        self._executor.shutdown()

    def _read_entries(self, *, wait: bool) -> None:
        with self._timer.measure("learner_wait"):
            entries = self._reader.read(self._limiter.chunks_per_read, wait=wait)
            if wait and not entries:
                self._skip_lost_chunks()
        with self._timer.measure("learner_intake"):
            self._pending_entries.extend(self._executor.submit(self._decode_entry, entry) for entry in entries)

    def _skip_lost_chunks(self) -> None:
        head_position = self._reader.get_head_position()
        if head_position is not None:
            self.lost_chunks += max(0, head_position - self._position)
            self._position = head_position

    def _decode_entry(self, entry: Entry) -> _DecodedEntry | None:
        """Returns None for a corrupt chunk, whose position may be corrupt too."""
        try:
            chunk = self._layout.unpack(entry.data)
        except CorruptChunkError:
            return None
        checksum = zlib.crc32(entry.data)
        prepared_chunk = self._buffer.prepare(chunk, self._saved_priorities.get(checksum))
        return _DecodedEntry(entry.position, prepared_chunk, checksum)

    def _add_entry(self, entry: _DecodedEntry | None) -> int:
        """Returns the number of steps added."""
        if entry is None:
            self.lost_chunks += 1
            self._position += 1
            return 0
        if not self.is_restoring:
            self.lost_chunks += max(0, entry.position - self._position - 1)
        self._position = entry.position
        return self._buffer.add(entry.chunk, entry.checksum)

    def _record_steps(self, step_count: int) -> None:
        warmup_steps = self._limiter.record_warmup(step_count)
        self._limiter.record_inserts(step_count - warmup_steps)
        self.env_steps += step_count
        self.warmup_steps += warmup_steps
