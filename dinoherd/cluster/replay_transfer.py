"""Before a run resumes, brings its replay into the store of the new session.

The stores are an inline run's files, the run's own Redis, and the Redis at `replay.url`. Only the last is shared with
copies of the run directory, so a copy gets its own keys there, and chunks are never deleted from it.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import Enum, auto
from typing import NamedTuple, Protocol

from dinoherd.cluster.local_redis import LocalRedis, has_data_files, remove_data_files
from dinoherd.configs import user_code
from dinoherd.configs.secret import strip_password
from dinoherd.errors import BadInput, RunFailed
from dinoherd.replay.transport.chunk_files import ChunkFiles
from dinoherd.replay.transport.redis_archive import RedisArchive
from dinoherd.replay.transport.redis_connection import HealthCheck
from dinoherd.replay.transport.redis_requirements import check_server
from dinoherd.replay.transport.redis_store import StreamConfig
from dinoherd.replay.transport.store import StoreUnavailableError
from dinoherd.runs.directory import CONFIG, RunDirectory
from dinoherd.runs.summary import generate_run_id
from dinoherd.runs.tables import read_settings


class _Archive(Protocol):
    def read_chunks(self) -> Iterator[bytes]:
        """Yields the oldest first."""

    def append_chunk(self, data: bytes) -> None: ...


class _StoreKind(Enum):
    FILES = auto()
    LOCAL_REDIS = auto()
    EXTERNAL_REDIS = auto()


class _Store(NamedTuple):
    kind: _StoreKind
    url: str = ""


@contextmanager
def transfer_replay(run_directory: RunDirectory, redis_url: str, max_chunks: int, *, inline: bool) -> Iterator[None]:
    """The block must launch the session and save its settings. The previous store is emptied only if it succeeds."""
    transfer = _ReplayTransfer(run_directory, redis_url, max_chunks)
    source = transfer.get_previous_store()
    destination = _select_store(redis_url, inline=inline)
    with ExitStack() as stack:
        if destination.kind is _StoreKind.EXTERNAL_REDIS and transfer.needs_new_keys():
            stack.enter_context(transfer.switch_to_new_keys())
        is_copied = source != destination and transfer.copy_replay(source, destination)
        yield
    if is_copied:
        transfer.remove_replay(source)


class _ReplayTransfer:
    def __init__(self, run_directory: RunDirectory, redis_url: str, max_chunks: int) -> None:
        self._run_directory = run_directory
        self._redis_url = redis_url
        self._max_chunks = max_chunks
        self._previous_summary = run_directory.summary

    def get_previous_store(self) -> _Store:
        url = read_settings(self._run_directory.path).replay.url
        if url == strip_password(self._redis_url):
            url = self._redis_url
        return _select_store(url, inline=self._previous_summary.inline)

    def needs_new_keys(self) -> bool:
        """Whether another directory may own the keys of `run_id`. Raises `BadInput` if a copy of them cannot fit."""
        summary = self._previous_summary
        stream = self._connect(self._redis_url, summary.run_id)
        if summary.directory_inode == self._run_directory.inode and not stream.has_later_learner():
            return False

        # A copy that filled the server would stop the runs that are using it.
        required_bytes = sum(deque(map(len, stream.read_chunks()), maxlen=self._max_chunks))
        used_bytes, max_bytes = HealthCheck(self._redis_url).query_memory()
        if required_bytes == 0 or max_bytes is None or used_bytes + required_bytes <= max_bytes:
            return True
        if summary.directory_inode is None:  # version 0.3.0 recorded no owner, and its runs must still resume
            return False
        raise BadInput(
            f"{self._run_directory.path} is a copy of a run, and its own replay needs {required_bytes:,} more bytes"
            " in Redis: raise the server's maxmemory, or lower replay.capacity"
        )

    @contextmanager
    def switch_to_new_keys(self) -> Iterator[None]:
        """Gives the run a new `run_id` with a copy of its stream, and undoes both if the block fails."""
        summary = self._previous_summary
        run_id = generate_run_id()
        new_stream = self._connect(self._redis_url, run_id)
        try:
            chunk_count = _copy_missing_chunks(self._connect(self._redis_url, summary.run_id), new_stream)
            self._run_directory.save_summary(run_id=run_id, directory_inode=self._run_directory.inode)
            yield
        except BaseException:
            with suppress(OSError, RunFailed, StoreUnavailableError):  # the original error is the one to report
                self._run_directory.save_summary(run_id=summary.run_id, directory_inode=summary.directory_inode)
                new_stream.remove_all_chunks()
            raise
        if chunk_count > 0:
            self._run_directory.log_event(
                f"Another directory may share the Redis keys of run_id={summary.run_id}: copied the replay to"
                f" run_id={run_id}, and left those keys unchanged"
            )

    def copy_replay(self, source: _Store, destination: _Store) -> bool:
        """Returns False if `source` holds nothing, or is inaccessible."""
        if source.kind is _StoreKind.LOCAL_REDIS and not has_data_files(self._run_directory.replay):
            return False
        with ExitStack() as stack:
            try:
                source_archive = stack.enter_context(self._open_store(source, self._previous_summary.run_id))
            except BadInput as error:
                self._run_directory.log_event(f"The previous session's replay is kept, but is inaccessible: {error}")
                return False
            run_id = self._run_directory.summary.run_id
            _copy_missing_chunks(source_archive, stack.enter_context(self._open_store(destination, run_id)))
        return True

    def remove_replay(self, store: _Store) -> None:
        if store.kind is _StoreKind.FILES:
            ChunkFiles(self._run_directory.replay, self._max_chunks).remove_all_chunks()
        elif store.kind is _StoreKind.LOCAL_REDIS:
            remove_data_files(self._run_directory.replay)

    @contextmanager
    def _open_store(self, store: _Store, run_id: str) -> Iterator[_Archive]:
        run_directory = self._run_directory
        match store.kind:
            case _StoreKind.FILES:
                yield ChunkFiles(run_directory.replay, self._max_chunks)
            case _StoreKind.LOCAL_REDIS:
                log_path = run_directory.logs / "redis.log"
                with closing(LocalRedis(run_directory.replay, log_path, run_directory.log_event)) as server:
                    archive = RedisArchive(StreamConfig(server.url, run_id, self._max_chunks))
                    archive.wait_until_loaded()
                    yield archive
            case _StoreKind.EXTERNAL_REDIS:
                if store.url != self._redis_url:
                    _require_trusted_url(store.url, run_directory)
                check_server(store.url)
                yield self._connect(store.url, run_id)

    def _connect(self, url: str, run_id: str) -> RedisArchive:
        return RedisArchive(StreamConfig(url, run_id, self._max_chunks), self._previous_summary.starts)


def _select_store(redis_url: str, *, inline: bool) -> _Store:
    if inline:
        return _Store(_StoreKind.FILES)
    if redis_url:
        return _Store(_StoreKind.EXTERNAL_REDIS, redis_url)
    return _Store(_StoreKind.LOCAL_REDIS)


def _require_trusted_url(url: str, run_directory: RunDirectory) -> None:
    """A connection sends the password, so a host that only config.toml names is not contacted."""
    try:
        user_code.require_trusted(run_directory.path / CONFIG, {"replay.url": url}, overrides={})
    except BadInput:
        raise BadInput(f"it is on another host; to use it, resume with replay.url={url}") from None


def _copy_missing_chunks(source: _Archive, destination: _Archive) -> int:
    """Returns the number copied. `destination` may hold some already, from an earlier session or transfer."""
    existing_digests = set(map(_compute_digest, destination.read_chunks()))
    chunk_count = 0
    for data in source.read_chunks():
        if _compute_digest(data) not in existing_digests:
            destination.append_chunk(data)
            chunk_count += 1
    return chunk_count


def _compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
