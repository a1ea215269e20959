"""Compresses an actor's chunks and appends them to the store, as the learner's flow control allows."""

from concurrent.futures import Future

import numpy as np

from dinoherd.metrics.reports import StageTimer
from dinoherd.replay.chunk import Chunk, ChunkLayout
from dinoherd.replay.transport.store import PAUSED, ChunkWriter, FlowControl, StoreUnavailableError
from dinoherd.system.executors import create_executor


class ChunkSender:
    """It holds at most one chunk. If `asynchronous`, the actor builds the next one while a thread sends it."""

    def __init__(self, layout: ChunkLayout, writer: ChunkWriter, timer: StageTimer, *, asynchronous: bool) -> None:
        self.flow_control = PAUSED
        self._layout = layout
        self._writer = writer
        self._timer = timer
        self._executor = create_executor(1 if asynchronous else 0)
        self._position = 0  # of the last chunk in the stream
        self._data = b""
        self._pending_write: Future[tuple[int, FlowControl]] | None = None
        self._poll_count = 0  # since the last `send`

    @property
    def is_below_write_limit(self) -> bool:
        return self._position < self.flow_control.write_limit

    def send(self, parts: list[Chunk]) -> None:
        """`parts` hold the same steps of consecutive groups of envs."""
        self._poll_count = 0
        self._pending_write = self._executor.submit(self._pack_and_append, parts)

    def poll(self) -> None:
        """Call it before each step. Before the step that completes the next chunk, it calls `wait_for_write`."""
        if self._pending_write is None:
            return
        self._poll_count += 1
        if self._poll_count >= self._layout.steps or self._pending_write.done():
            self.wait_for_write()

    def wait_for_write(self) -> None:
        """If the pending write failed, starts it again and raises `StoreUnavailableError`."""
        if self._pending_write is None:
            return
        with self._timer.measure("actor_wait"):
            try:
                self._position, self.flow_control = self._pending_write.result()
            except StoreUnavailableError:
                self._pending_write = self._executor.submit(self._append)
                raise
        self._pending_write = None

    def wait_for_flow_control(self) -> None:
        with self._timer.measure("actor_wait"):
            self._position, self.flow_control = self._writer.wait_for_flow_control()

    def close(self) -> None:
        self._executor.shutdown()

    def _pack_and_append(self, parts: list[Chunk]) -> tuple[int, FlowControl]:
        with self._timer.measure("actor_chunks"):
            chunk = parts[0] if len(parts) == 1 else Chunk._make(map(np.concatenate, zip(*parts, strict=True)))
            self._data = self._layout.pack(chunk)
        return self._append()

    def _append(self) -> tuple[int, FlowControl]:
        with self._timer.measure("actor_chunks"), self._timer.measure("actor_redis"):
            return self._writer.append(self._data)
