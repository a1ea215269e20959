"""Uploads the changed files of a run directory: the checkpoint first, and the summary last."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from dinoherd.runs.copies import list_files_to_copy
from dinoherd.runs.directory import CHECKPOINT, POLICY, SUMMARY, is_run_directory
from dinoherd.runs.storage.client import StorageClient
from dinoherd.runs.storage.lease import Lease
from dinoherd.system.tracked_directory import TrackedDirectory

# An object cannot be appended to, so a growing table is uploaded whole. This rate keeps the total linear in time.
_MAX_TABLE_BYTES_PER_SECOND = 1 << 20
_WEIGHT_FILES = (CHECKPOINT, POLICY)


class _FileVersion(NamedTuple):
    inode: int
    size: int
    modified_nanoseconds: int


class Uploader:
    def __init__(self, directory: TrackedDirectory, client: StorageClient, lease: Lease) -> None:
        self._directory = directory
        self._client = client
        self._lease = lease
        self._uploaded_versions: dict[str, _FileVersion | None] = {}
        self._upload_times: dict[str, float] = {}

    @property
    def uploaded_names(self) -> list[str]:
        return list(self._uploaded_versions)

    def mark_all_uploaded(self) -> None:
        """Excludes the summary, which changes when a run is restored."""
        path = self._directory.path
        names = set(list_files_to_copy(path)) - {SUMMARY}
        self._uploaded_versions = {name: _get_version(path / name) for name in names}

    def has_new_weights(self) -> bool:
        path = self._directory.path
        return any(_get_version(path / name) != self._uploaded_versions.get(name) for name in _WEIGHT_FILES)

    def upload_changes(self, *, is_final: bool) -> None:
        """Unless `is_final`, postpones a large table that was uploaded recently."""
        path = self._directory.path
        if not is_run_directory(path):
            return
        # Read before the other files, so that it never describes later training than they contain.
        summary_version = _get_version(path / SUMMARY)
        summary_data = self._directory.read_bytes(SUMMARY)
        stored_names = set(self._client.list_objects())
        for name in list_files_to_copy(path):
            version = summary_version if name == SUMMARY else _get_version(path / name)
            if version is None or (name in stored_names and version == self._uploaded_versions.get(name)):
                continue
            if is_final or self._is_due(name, version.size):
                self._upload_file(name, summary_data if name == SUMMARY else self._directory.read_bytes(name), version)

    def _is_due(self, name: str, size: int) -> bool:
        if name in _WEIGHT_FILES or size < _MAX_TABLE_BYTES_PER_SECOND:
            return True
        elapsed_seconds = time.monotonic() - self._upload_times.get(name, -math.inf)
        return elapsed_seconds >= size / _MAX_TABLE_BYTES_PER_SECOND

    def _upload_file(self, name: str, data: bytes, version: _FileVersion) -> None:
        self._lease.require_valid()
        self._client.write_object(name, data)
        self._uploaded_versions[name] = version
        self._upload_times[name] = time.monotonic()


def _get_version(path: Path) -> _FileVersion | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return _FileVersion(stat.st_ino, stat.st_size, stat.st_mtime_ns)
