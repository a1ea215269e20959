"""Restarting a run's own Redis server from truncated or corrupt files."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
import redis

from dinoherd.cluster import local_redis
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.errors import BadInput
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import FlowControl
from tests.live import wait_until


class Store(NamedTuple):
    server: LocalRedis
    directory: Path
    events: list[str]
    stream_config: StreamConfig
    writer: RedisWriter
    reader: RedisReader


@pytest.fixture
def store(tmp_path):
    """A server with five chunks, each of which repeats the digit of its index."""
    directory = tmp_path / "replay"
    events = []
    with closing(LocalRedis(directory, tmp_path / "redis.log", events.append)) as server:
        stream_config = StreamConfig(server.url, "run", 99)
        writer = RedisWriter(stream_config)
        for index in range(5):
            writer.append(b"%d" % index * 1000)
        yield Store(server, directory, events, stream_config, writer, RedisReader(stream_config, 1))


def restart_with_corrupt_aof(store, corrupt):
    store.server.close()
    (aof_path,) = [*store.directory.glob("appendonlydir/*.incr.aof"), *store.directory.glob("appendonly.aof")]
    aof_path.write_bytes(corrupt(aof_path.read_bytes()))
    store.server.restart()
    wait_until(lambda: not redis.from_url(store.server.url).info()["loading"])


def read_chunk_indices(store):
    entries = RedisReader(store.stream_config, 1).read(99, wait=False)
    return [int(entry.data[:1]) for entry in entries]


@pytest.mark.parametrize(
    ("corrupt", "expected_count"),
    [(lambda data: data + bytes(500), 5), (lambda data: data[:-700], 4)],
    ids=["trailing zeros", "truncated"],
)
def test_partial_write_is_repaired_and_stale_files_are_removed(corrupt, expected_count, store):
    stale_path = store.directory / "temp-rewriteaof-12.aof"
    stale_path.write_bytes(b"x")
    restart_with_corrupt_aof(store, corrupt)
    assert read_chunk_indices(store) == list(range(expected_count))
    assert store.events == ["Removed a partial write from the end of Redis's append-only file"]
    assert not stale_path.exists()


def test_reader_and_writer_recover_positions_after_truncation(store):
    assert len(store.reader.read(2, wait=False)) == 2
    assert store.reader.get_head_position() is None
    store.reader.read(9, wait=False)
    store.reader._last_read_id = b"9" * 14 + b"-0"  # as if the server's clock had also been set back
    store.reader.set_flow_control(FlowControl(4, 0))
    restart_with_corrupt_aof(store, lambda data: data[: data.index(b"3" * 1000)])
    writer_position, _ = store.writer.wait_for_flow_control()
    assert writer_position == store.reader.get_head_position() == 3
    store.writer.append(b"new")
    assert store.reader.read(9, wait=False) == [(4, b"new")]


def test_unreadable_files_are_moved_to_backup_directory(store):
    store.server.close()
    (base_path,) = [*store.directory.glob("appendonlydir/*.base.*"), *store.directory.glob("appendonly.aof")]
    base_path.write_bytes(b"REDIS0010 nonsense")
    store.server.restart()
    assert read_chunk_indices(store) == []
    assert "unreadable" in store.events[0]
    (backup_path,) = store.directory.glob("unreadable-*")
    assert backup_path.is_file() or list(backup_path.glob("*.incr.aof"))


def test_rewritten_files_are_restored(store):
    client = redis.from_url(store.server.url)
    client.bgrewriteaof()
    wait_until(lambda: not client.info()["aof_rewrite_in_progress"])
    store.writer.append(b"5")
    restart_with_corrupt_aof(store, lambda data: data)
    assert read_chunk_indices(store) == list(range(6))
    assert store.events == []


def test_data_files_are_found_and_removed(store):
    store.server.close()
    assert local_redis.has_data_files(store.directory)
    local_redis.remove_data_files(store.directory)
    assert not local_redis.has_data_files(store.directory)


def test_second_server_in_same_directory_is_rejected(store, tmp_path, monkeypatch):
    monkeypatch.setattr(local_redis, "_LOCK_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(BadInput, match="another redis-server"):
        LocalRedis(store.directory, tmp_path / "redis.log")
    assert len(read_chunk_indices(store)) == 5
