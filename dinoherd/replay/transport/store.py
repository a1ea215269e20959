"""The writer and reader interfaces of the chunk stream, and their single-process implementations."""

from collections import deque
from pathlib import Path
from typing import NamedTuple, Protocol

from dinoherd.replay.transport.chunk_files import ChunkFiles


class FlowControl(NamedTuple):
    """The state that the learner publishes to the actors."""

    write_limit: int  # an actor may start a chunk while the position of its last chunk is below this
    weights_version: int  # 0 until weights are published


class Entry(NamedTuple):
    position: int  # consecutive from 1, so a gap means that chunks were lost
    data: bytes


PAUSED = FlowControl(write_limit=0, weights_version=0)
VERSIONS_PER_INCARNATION = 1 << 32  # a restarted learner repeats update counts, but never a weights version


class StoreUnavailableError(Exception):
    """The store is temporarily unreachable. Every call can be retried, and a retried append adds its chunk once."""


class ChunkWriter(Protocol):
    def append(self, data: bytes) -> tuple[int, FlowControl]:
        """Returns the chunk's position and the current flow control."""

    def wait_for_flow_control(self) -> tuple[int, FlowControl]:
        """Blocks until the flow control changes or a short timeout expires, and returns the same pair as `append`.

        The position decreases if the stream has lost its tail.
        """


class ChunkReader(Protocol):
    def read(self, max_count: int, *, wait: bool) -> list[Entry]:
        """Returns up to `max_count` unread chunks. With `wait`, blocks for a short timeout if there are none."""

    def get_head_position(self) -> int | None:
        """Returns the latest position, or None if there are unread chunks."""

    def set_flow_control(self, flow_control: FlowControl) -> None: ...


class MemoryStore:
    """A writer and a reader for workers that share one thread. No call blocks, since nothing could arrive meanwhile."""

    def __init__(self) -> None:
        self._unread: deque[Entry] = deque()
        self._position = 0
        self._flow_control = PAUSED

    def append(self, data: bytes) -> tuple[int, FlowControl]:
        self._position += 1
        self._unread.append(Entry(self._position, data))
        return self._position, self._flow_control

    def wait_for_flow_control(self) -> tuple[int, FlowControl]:
        return self._position, self._flow_control

    def read(self, max_count: int, *, wait: bool) -> list[Entry]:
        return _pop_oldest(self._unread, max_count)

    def get_head_position(self) -> int | None:
        return None if self._unread else self._position

    def set_flow_control(self, flow_control: FlowControl) -> None:
        self._flow_control = flow_control


class FileStore(MemoryStore):
    """Also saves the latest `max_chunks` chunks as files. Chunks already in `directory` are read first."""

    def __init__(self, directory: Path, max_chunks: int) -> None:
        super().__init__()
        self._files = ChunkFiles(directory, max_chunks)
        self._restored_positions = deque(self._files.list_positions())
        self._position = self._files.head_position

    def append(self, data: bytes) -> tuple[int, FlowControl]:
        self._files.append_chunk(data)
        return super().append(data)

    def read(self, max_count: int, *, wait: bool) -> list[Entry]:
        positions = _pop_oldest(self._restored_positions, max_count)
        if not positions:
            return super().read(max_count, wait=wait)
        return [Entry(position, self._files.read_chunk(position)) for position in positions]


def _pop_oldest[T](queue: deque[T], max_count: int) -> list[T]:
    return [queue.popleft() for _ in range(min(max_count, len(queue)))]
