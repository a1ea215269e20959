"""Reads runs in object storage."""

from collections.abc import Iterator
from pathlib import Path

from dinoherd.errors import BadInput
from dinoherd.runs.copies import save_copy, sort_files_to_copy
from dinoherd.runs.directory import CONFIG, SUMMARY
from dinoherd.runs.listing import RunInfo, read_run_info
from dinoherd.runs.snapshots import TAIL_BYTES, open_snapshot
from dinoherd.runs.storage.client import StorageClient, StorageError
from dinoherd.runs.storage.lease import find_live_host
from dinoherd.runs.suggestions import suggest_runs

_MAX_SUGGESTION_CANDIDATES = 1000


class StoredRun:
    """A `RunSource`."""

    def __init__(self, client: StorageClient) -> None:
        self.uri = client.uri
        self._client = client

    def exists(self) -> bool:
        object_names, _ = self._client.list_children()
        return _has_run_markers(object_names)

    def require_exists(self) -> None:
        if not self.exists():
            raise self.make_missing_error()

    def make_missing_error(self) -> BadInput:
        parent = self.uri.parent
        _, sibling_names = self._client.at(parent).list_children()
        siblings = [str(parent.join(name)) for name in sibling_names[:_MAX_SUGGESTION_CANDIDATES]]
        hint = suggest_runs(str(self.uri), siblings) or f"list the runs with `dinoherd runs {parent}`"
        return BadInput(f"{self.uri} holds no run: {hint}")

    def find_live_host(self) -> str | None:
        return find_live_host(self._client)

    def read_file(self, name: str) -> bytes | None:
        stored = self._client.read_object(name)
        return stored.data if stored else None

    def read_tail(self, name: str) -> bytes | None:
        stored = self._client.read_object(name, TAIL_BYTES)
        return stored.data if stored else None

    def read_info(self) -> RunInfo:
        is_live = self.find_live_host() is not None
        files = {name: self.read_file(name) for name in (SUMMARY, CONFIG)}
        with open_snapshot(str(self.uri), files, is_live=is_live) as path:
            return read_run_info(path, str(self.uri))

    def list_files(self) -> list[str]:
        return sort_files_to_copy(self._client.list_objects())

    def download(self, output_directory: Path) -> None:
        save_copy(output_directory, self.list_files(), self._read_listed_file)

    def _read_listed_file(self, name: str) -> bytes:
        data = self.read_file(name)
        if data is None:
            raise StorageError(f"{self.uri.join(name)} was deleted during the download: run the command again")
        return data


def find_stored_runs(client: StorageClient) -> Iterator[StoredRun]:
    """Yields the runs at or under the client's URI."""
    object_names, prefix_names = client.list_children()
    if _has_run_markers(object_names):
        yield StoredRun(client)
        return
    for name in prefix_names:
        yield from find_stored_runs(client.at(client.uri.join(name)))


def _has_run_markers(object_names: list[str]) -> bool:
    return CONFIG in object_names and SUMMARY in object_names
