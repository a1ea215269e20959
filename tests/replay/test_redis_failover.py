"""A primary is replaced by its replica while writers, the reader and the driver are connected."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dinoherd
from dinoherd.cluster.redis_supervisor import RedisSupervisor
from dinoherd.replay.transport import redis_store
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import FlowControl, StoreUnavailableError
from tests.helpers import SMALL, to_cli_overrides
from tests.live import LiveRun, wait_until
from tests.redis_servers import ReplicatedRedis, start_redis

RECONNECTED_EVENT = "Reconnected to Redis after a failover or a restart"
PROMOTION_DELAY_SECONDS = 2


@pytest.fixture
def servers():
    with ReplicatedRedis() as servers:
        yield servers


def test_clients_of_a_demoted_primary_wait_and_then_reach_the_new_one(servers):
    config = StreamConfig(servers.url, "run", 9)
    writer = RedisWriter(config)
    idle_writer = RedisWriter(config)
    reader = RedisReader(config, incarnation=1)
    events = []
    supervisor = RedisSupervisor(servers.url, None, 60, events.append)
    supervisor.poll(1)
    reader.set_flow_control(FlowControl(1, 1))
    writer.append(b"a")
    idle_writer.wait_for_flow_control()
    servers.wait_for_replication()

    servers.demote_primary()
    for call in (lambda: writer.append(b"b"), idle_writer.wait_for_flow_control, reader.get_head_position):
        with pytest.raises(StoreUnavailableError, match="READONLY"):
            call()
    supervisor.poll(1)

    servers.promote_replica()
    reader.set_flow_control(FlowControl(5, 2))
    assert writer.append(b"b") == (2, FlowControl(5, 2))
    assert idle_writer.wait_for_flow_control() == (0, FlowControl(5, 2))
    assert reader.read(9, wait=False) == [(1, b"a"), (2, b"b")]
    supervisor.poll(1)
    supervisor.poll(1)
    assert events == ["Waiting for Redis (the server replies READONLY, as during a failover)", RECONNECTED_EVENT]


def test_read_that_is_blocked_during_the_demotion_continues_on_the_new_primary(servers, monkeypatch):
    monkeypatch.setattr(redis_store, "_BLOCK_MS", 2500)
    config = StreamConfig(servers.url, "run", 9)
    with ThreadPoolExecutor(1) as pool:
        pending_read = pool.submit(RedisReader(config, incarnation=1).read, 9, wait=True)
        wait_until(lambda: servers.primary.client.info()["blocked_clients"], interval_seconds=0.01)
        servers.promote_replica()
        servers.demote_primary()
        RedisWriter(config).append(b"a")
        assert pending_read.result() == [(1, b"a")]


def test_primary_without_enough_replicas_is_an_outage():
    with start_redis("min-replicas-to-write 1") as server:
        writer = RedisWriter(StreamConfig(server.url, "run", 9))
        events = []
        RedisSupervisor(server.url, None, 60, events.append).poll(1)
        assert "NOREPLICAS" in events[0]
        with pytest.raises(StoreUnavailableError, match="NOREPLICAS"):
            writer.wait_for_flow_control()
        server.client.config_set("min-replicas-to-write", 0)
        position, _ = writer.append(b"a")
        assert position == 1


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["demote_primary", "kill_primary", "freeze_primary"])
def test_training_continues_after_a_failover(fault, servers, tmp_path):
    path = tmp_path / "run"
    overrides = to_cli_overrides(SMALL | {"actors.count": 2, "replay.url": servers.url})
    with LiveRun(path, "train", "cartpole", *overrides, "--minutes", 10, "--out", path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        wait_until(lambda: run.summary["updates"] > 0)
        get_key = StreamConfig("", run.summary["run_id"], 0).get_key

        def read_progress():
            """Returns the weights' version and each actor's chunk count, as the future primary has them."""
            assert run.driver.poll() is None, run.read_log()
            [(_, flow_control)] = servers.replica.client.xrange(get_key("gate"))
            fields = servers.replica.client.hgetall(get_key("writers"))
            chunk_counts = [int(fields[name]) for name in sorted(fields) if name.endswith(b":sequence")]
            return [int(flow_control[b"weights_version"]), *chunk_counts]

        wait_until(lambda: len(read_progress()) == 3)
        fault_time = time.monotonic()
        getattr(servers, fault)()
        time.sleep(PROMOTION_DELAY_SECONDS)
        baseline = read_progress()
        servers.promote_replica()
        wait_until(lambda: all(new > old + 2 for new, old in zip(read_progress(), baseline, strict=True)))
        print(f"{fault}: training continued {time.monotonic() - fault_time:.1f} s after the fault")
        wait_until(lambda: run.log_contains(RECONNECTED_EVENT))
        assert dinoherd.stop(path)
        assert run.driver.wait(60) == 0
    assert "Waiting for Redis" in run.read_log()
    assert run.summary["restarts"] == 0
