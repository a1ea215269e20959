import time

import pytest
import redis

from dinoherd.errors import RunFailed
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import PAUSED, Entry, FlowControl
from tests.live import wait_until

MAX_CHUNKS = 3
CHUNKS_KEY = "dinoherd:{run}:chunks"
WRITERS_KEY = "dinoherd:{run}:writers"
FLOW_CONTROL_KEY = "dinoherd:{run}:gate"


@pytest.fixture
def stream_config(redis_url):
    return StreamConfig(redis_url, "run", MAX_CHUNKS)


@pytest.fixture
def writer(stream_config):
    return RedisWriter(stream_config)


@pytest.fixture
def reader(stream_config):
    return RedisReader(stream_config, incarnation=1)


@pytest.fixture
def client(redis_url):
    with redis.from_url(redis_url) as client:
        yield client


def test_chunks_reach_the_reader_and_flow_control_reaches_the_writers(stream_config, writer, reader):
    assert writer.wait_for_flow_control() == (0, PAUSED)
    assert reader.read(5, wait=True) == []
    reader.set_flow_control(FlowControl(2, 0))
    assert writer.wait_for_flow_control() == (0, FlowControl(2, 0))
    reader.set_flow_control(FlowControl(3, 7))
    assert writer.append(b"\0\xff") == (1, FlowControl(3, 7))
    assert RedisWriter(stream_config).append(b"b") == (2, FlowControl(3, 7))
    assert reader.read(5, wait=False) == [Entry(1, b"\0\xff"), Entry(2, b"b")]
    assert reader.read(5, wait=False) == []


def test_stored_key_and_field_names(writer, reader, client):
    reader.set_flow_control(FlowControl(write_limit=5, weights_version=7))
    writer.append(b"a")

    assert {key.decode() for key in client.scan_iter()} == {CHUNKS_KEY, WRITERS_KEY, FLOW_CONTROL_KEY}
    [(_, chunk_fields)] = client.xrange(CHUNKS_KEY)
    assert chunk_fields == {b"position": b"1", b"data": b"a"}
    [(_, flow_control_fields)] = client.xrange(FLOW_CONTROL_KEY)
    assert flow_control_fields == {b"grant": b"5", b"weights_version": b"7"}
    writer_fields = {field.decode() for field in client.hkeys(WRITERS_KEY)}
    append_fields = {f"{writer._writer_id}:sequence", f"{writer._writer_id}:position"}
    assert writer_fields == {"learner", "learner:1:position", "position", *append_fields}


def test_retried_append_is_deduplicated(stream_config, writer, reader):
    writer.append(b"a")
    RedisWriter(stream_config).append(b"b")
    writer._sequence_number -= 1  # simulates a lost response
    assert writer.append(b"a") == (1, PAUSED)
    assert [entry.data for entry in reader.read(5, wait=False)] == [b"a", b"b"]


def test_writer_reconnects_after_a_dropped_connection(writer, client):
    writer.append(b"a")
    client.client_kill_filter(_type="normal", skipme=True)
    client.script_flush()
    assert writer.append(b"b") == (2, PAUSED)


def test_stream_is_trimmed_to_max_chunks(writer, reader):
    for _ in range(5):
        writer.append(b"x")
    assert [entry.position for entry in reader.read(9, wait=False)] == [3, 4, 5]


def test_max_chunks_can_be_raised_on_a_running_writer(redis_url, writer, reader):
    writer.config = StreamConfig(redis_url, "run", 4)
    for _ in range(5):
        writer.append(b"x")
    assert [entry.position for entry in reader.read(9, wait=False)] == [2, 3, 4, 5]


def test_runs_have_separate_streams(redis_url, writer):
    writer.append(b"x")
    other_reader = RedisReader(StreamConfig(redis_url, "other-run", MAX_CHUNKS), incarnation=1)
    assert other_reader.read(9, wait=False) == []


def test_entry_ids_are_timestamps(writer, client):
    writer.append(b"x")
    [(entry_id, _)] = client.xrange(CHUNKS_KEY)
    milliseconds, _ = entry_id.split(b"-")
    assert int(milliseconds) / 1000 == pytest.approx(time.time(), abs=600)


def test_earlier_learner_incarnation_cannot_set_flow_control(stream_config, writer):
    old_reader = RedisReader(stream_config, incarnation=1)
    new_reader = RedisReader(stream_config, incarnation=2)
    old_reader.set_flow_control(FlowControl(1, 1))
    new_reader.set_flow_control(FlowControl(2, 2))
    with pytest.raises(RunFailed, match="taken over"):
        old_reader.set_flow_control(FlowControl(9, 9))
    assert writer.wait_for_flow_control() == (0, FlowControl(2, 2))


def test_malformed_entry_is_read_as_an_empty_chunk(writer, reader, client):
    client.xadd(CHUNKS_KEY, {"position": "-1e9", "other": "x"})
    writer.append(b"a")
    assert reader.read(9, wait=False) == [Entry(0, b""), Entry(1, b"a")]
    assert reader.get_head_position() == 1


def test_full_server_is_reported_and_a_lower_capacity_frees_memory(redis_url, writer, client):
    for _ in range(3):
        writer.append(bytes(4_000_000))
    client.client_kill_filter(_type="normal", skipme=True)  # frees the writer's query buffer
    client.config_set("maxmemory", 11_000_000)
    with pytest.raises(RunFailed, match="Redis is full"):
        writer.append(b"a")
    smaller_config = StreamConfig(redis_url, "run", 1)
    RedisReader(smaller_config, incarnation=1).set_flow_control(PAUSED)
    assert writer.append(b"a") == (4, PAUSED)


def test_persistence_failure_is_reported(writer, client, tmp_path):
    client.config_set("save", "3600 1")
    (tmp_path / "redis/dump.rdb").mkdir()
    client.bgsave()
    wait_until(lambda: client.info()["rdb_last_bgsave_status"] == "err")
    with pytest.raises(RunFailed, match="cannot write its files"):
        writer.append(b"a")
    client.config_set("save", "")
