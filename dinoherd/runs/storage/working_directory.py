"""Prepares the local directory in which a run in object storage trains, and mirrors it for one session."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dinoherd.errors import BadInput, RunFailed
from dinoherd.runs.directory import CHECKPOINT, LOCK, RunDirectory, is_run_directory
from dinoherd.runs.storage.client import StorageClient, StorageError, connect_storage
from dinoherd.runs.storage.lease import LEASE, Lease, LeaseLostError, LeaseRecord, make_live_run_error, read_lease
from dinoherd.runs.storage.mirror import Mirror
from dinoherd.runs.storage.stored_run import StoredRun
from dinoherd.runs.storage.uploader import Uploader
from dinoherd.runs.storage.uri import HOME_RUNS_DIRECTORY, StorageUri
from dinoherd.system.locks import acquire_lock, is_locked
from dinoherd.system.tracked_directory import TrackedDirectory

_LOCK_TIMEOUT_SECONDS = 0.5
_POLL_SECONDS = 0.1
# A killed session may have started workers after its last upload. Redis drops the chunks of a reused incarnation.
_INCARNATION_GAP = 1000


@contextmanager
def open_mirror(
    uri: StorageUri, on_notice: Callable[[str], None], *, allow_new: bool, allow_existing: bool
) -> Iterator[Mirror]:
    """Makes this session the run's only writer. The mirror's directory contains the run, or is empty for a new one."""
    if not uri.key:
        raise BadInput(f"{uri} is a whole bucket: pass {uri}/RUN")
    client = connect_storage(uri)
    stored_run = StoredRun(client)
    # The lock file contains the ID of the last session that used the working directory.
    with _lock_working_directory(client) as lock_file:
        lock_file.seek(0)
        local_session_id = lock_file.read().decode(errors="replace")

        def is_local_run_current(record: LeaseRecord | None) -> bool:
            is_last_writer = record is not None and record.session_id == local_session_id
            return is_last_writer and is_run_directory(uri.working_directory)

        record = read_lease(client)
        if stored_run.exists() or is_local_run_current(record):
            if not allow_existing:
                raise BadInput(f"{uri} already contains a run: add --resume to resume it, or choose another --out")
        elif not allow_new:
            raise stored_run.make_missing_error()
        elif record is None and any(client.list_objects()):
            raise BadInput(f"{uri} contains objects that are not a run: choose another --out")

        with _hold_lease(client, local_session_id, on_notice) as (lease, record):
            is_replaced = not is_local_run_current(record)
            if is_replaced:
                _replace_working_directory(stored_run, record, on_notice)
            lock_file.truncate(0)
            lock_file.write(lease.session_id.encode())
            with _run_mirror(client, lease, on_notice, is_downloaded=is_replaced) as mirror:
                yield mirror


def wait_for_final_upload(uri: StorageUri) -> None:
    while is_locked(_get_lock_path(uri)):
        time.sleep(_POLL_SECONDS)


def _get_lock_path(uri: StorageUri) -> Path:
    """Returns the file that a session keeps locked until its final upload has ended."""
    return uri.working_directory.with_name(f".{uri.name}.lock")


def _lock_working_directory(client: StorageClient) -> BinaryIO:
    directory = client.uri.working_directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        lock_file = None
        if not is_locked(directory / LOCK):  # by a session that was given its path
            lock_file = acquire_lock(_get_lock_path(client.uri), _LOCK_TIMEOUT_SECONDS)
    except OSError as error:
        raise BadInput(f"cannot write {client.uri}'s working directory {directory} ({error.strerror})") from None
    if lock_file is None:
        raise make_live_run_error(client, "this machine")
    return lock_file


@contextmanager
def _hold_lease(
    client: StorageClient, ended_session_id: str, on_notice: Callable[[str], None]
) -> Iterator[tuple[Lease, LeaseRecord | None]]:
    """Yields the lease, and its previous holder's record."""
    lease = Lease(client)
    previous_record = lease.acquire(ended_session_id, on_notice)
    try:
        yield lease, previous_record
    finally:
        with suppress(StorageError, LeaseLostError):  # an unreleased lease expires
            lease.release()
            if list(client.list_objects()) == [LEASE] and not client.uri.working_directory.exists():
                client.delete_objects([LEASE])


def _replace_working_directory(
    stored_run: StoredRun, record: LeaseRecord | None, on_notice: Callable[[str], None]
) -> None:
    uri = stored_run.uri
    path = uri.working_directory
    if path.is_dir() and any(path.iterdir()):
        backup_path = Path(HOME_RUNS_DIRECTORY, "superseded", f"{uri.name}-{time.time_ns()}").expanduser()
        backup_path.parent.mkdir(exist_ok=True)
        shutil.move(path, backup_path)
        on_notice(f"{uri} has changed since this machine wrote it: moved the earlier files to {backup_path}")
    path.mkdir(exist_ok=True)
    if not stored_run.exists():
        return
    stored_run.download(path)
    if record is not None and record.uri == str(uri):
        _adopt_redis_keys(path, was_killed=not record.is_released)


def _adopt_redis_keys(path: Path, *, was_killed: bool) -> None:
    """The lease shows that this directory continues the run, so it needs no copy of a replay in an external Redis."""
    with closing(RunDirectory(path, print)) as run_directory:
        run_directory.reopen()
        incarnation = run_directory.summary.starts
        if was_killed:
            incarnation += _INCARNATION_GAP
        run_directory.save_summary(directory_inode=run_directory.inode, starts=incarnation)


@contextmanager
def _run_mirror(
    client: StorageClient, lease: Lease, on_notice: Callable[[str], None], *, is_downloaded: bool
) -> Iterator[Mirror]:
    directory = TrackedDirectory(client.uri.working_directory)
    uploader = Uploader(directory, client, lease)
    is_new_run = not is_run_directory(directory.path)
    if is_downloaded and not is_new_run:
        uploader.mark_all_uploaded()
    mirror = Mirror(client.uri, directory, uploader, lease, on_notice)
    try:
        yield mirror
    except BaseException:
        with suppress(RunFailed):  # the session's error is the one to report
            mirror.finish()
        is_discarded = is_new_run and not is_run_directory(directory.path)
        if is_discarded and CHECKPOINT not in uploader.uploaded_names:  # it failed to start, so its URI can be reused
            with suppress(OSError):
                directory.path.rmdir()
            with suppress(StorageError, LeaseLostError):
                lease.require_valid()
                client.delete_objects(uploader.uploaded_names)
        raise
    mirror.finish()
