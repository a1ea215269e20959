"""An inline run's replay on disk: one file per chunk, named after its position."""

from collections.abc import Iterator
from pathlib import Path

from dinoherd.system.tracked_directory import TrackedDirectory


class ChunkFiles:
    """Keeps the latest `max_chunks` chunks."""

    def __init__(self, directory: Path, max_chunks: int) -> None:
        directory.mkdir(exist_ok=True)
        self._directory = TrackedDirectory(directory)
        self._max_chunks = max_chunks
        positions = self.list_positions()
        self._remove_chunks(positions[:-max_chunks])
        self.head_position = max(positions, default=0)

    def list_positions(self) -> list[int]:
        return sorted(int(path.stem) for path in self._directory.path.glob("*.chunk") if path.stem.isdecimal())

    def read_chunk(self, position: int) -> bytes:
        return self._directory.read_bytes(_get_file_name(position))

    def read_chunks(self) -> Iterator[bytes]:
        return map(self.read_chunk, self.list_positions())

    def append_chunk(self, data: bytes) -> None:
        with self._directory.open(_get_file_name(self.head_position + 1), "wb") as file:
            file.write(data)
        self.head_position += 1
        self._remove_chunks([self.head_position - self._max_chunks])

    def remove_all_chunks(self) -> None:
        self._remove_chunks(self.list_positions())

    def _remove_chunks(self, positions: list[int]) -> None:
        for position in positions:
            self._directory.remove_file(_get_file_name(position))


def _get_file_name(position: int) -> str:
    return f"{position}.chunk"
