"""The startup check of the server at `replay.url`."""

import pytest
import redis

from dinoherd.configs.secret import PASSWORD_VARIABLE, find_password, strip_password
from dinoherd.errors import BadInput
from dinoherd.replay.transport import redis_requirements
from dinoherd.replay.transport.redis_archive import RedisArchive
from dinoherd.replay.transport.redis_connection import HealthCheck
from dinoherd.replay.transport.redis_requirements import REQUIRED_COMMANDS, check_server
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import PAUSED
from dinoherd.system.process import find_free_port
from tests.helpers import ROOT
from tests.redis_servers import start_redis

REQUIRED_RULES = " ".join(f"+{name}" for name in REQUIRED_COMMANDS)


@pytest.fixture
def server():
    with start_redis() as server:
        yield server


def create_user(server, rules):
    """Returns the URL of a user with the ACL `rules`."""
    server.client.execute_command("ACL", "SETUSER", "trainer", "reset", "on", ">secret", *rules.split())
    return f"redis://trainer:secret@127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    ("config_line", "expected_message"),
    [
        ("maxmemory-policy allkeys-lru", "noeviction"),
        ("replicaof 127.0.0.1 {port}", "is a replica"),
    ],
)
def test_unsuitable_configuration_is_rejected(config_line, expected_message):
    with (
        start_redis(config_line.format(port=find_free_port())) as server,
        pytest.raises(BadInput, match=expected_message),
    ):
        check_server(server.url)


def test_cluster_mode_is_rejected():
    # The cluster bus listens on the port plus 10,000, which must be valid.
    port = next(port for port in iter(find_free_port, None) if port < 55_000)
    with start_redis("cluster-enabled yes", port=port) as server, pytest.raises(BadInput, match="cluster mode"):
        check_server(server.url)


def test_sentinel_is_rejected():
    with start_redis(arguments=["--sentinel"]) as server, pytest.raises(BadInput, match="is a Sentinel"):
        check_server(server.url)


def test_old_version_is_rejected(server, monkeypatch):
    monkeypatch.setattr(redis_requirements, "MIN_MAJOR_VERSION", 99)
    with pytest.raises(BadInput, match=r"upgrade it to 99\.0"):
        check_server(server.url)


def test_missing_and_wrong_passwords_are_told_apart(redis_url, monkeypatch):
    with pytest.raises(BadInput, match=f"requires a password: set {PASSWORD_VARIABLE}"):
        check_server(strip_password(redis_url))
    monkeypatch.setenv(PASSWORD_VARIABLE, "wrong")
    with pytest.raises(BadInput, match=f"failed: .* password in {PASSWORD_VARIABLE}"):
        check_server(strip_password(redis_url))
    monkeypatch.setenv(PASSWORD_VARIABLE, find_password(redis_url))
    assert check_server(strip_password(redis_url))[-1].isdigit()


def test_password_for_a_server_without_one_is_rejected(server, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "unused")
    with pytest.raises(BadInput, match=f"has no password, but {PASSWORD_VARIABLE} gives one"):
        check_server(server.url)


@pytest.mark.parametrize(
    ("rules", "expected_rules"),
    [
        ("allkeys +@all -@dangerous", "+info"),
        ("allkeys +@all -@scripting", "+script|load +evalsha"),
        ("allkeys +@all -xadd -hset", "+xadd +hset"),
        ("~other:* +@all", "+evalsha +xadd +xread +xrevrange +xtrim +hset +hget +hmget +hgetall +hdel +del"),
    ],
)
def test_missing_permissions_are_named(rules, expected_rules, server):
    with pytest.raises(BadInput) as error:
        check_server(create_user(server, rules))
    assert f"`~dinoherd:* {expected_rules}`" in str(error.value)
    assert "secret" not in str(error.value)


def test_documented_permissions_suffice_and_the_check_stores_nothing(server):
    assert f"~dinoherd:* {REQUIRED_RULES}" in " ".join((ROOT / "docs/redis.md").read_text().split())
    url = create_user(server, f"~dinoherd:* {REQUIRED_RULES}")
    check_server(url)
    HealthCheck(url).query_memory()
    assert server.client.dbsize() == 0

    config = StreamConfig(url, "run", 9)
    writer = RedisWriter(config)
    reader = RedisReader(config, incarnation=1)
    reader.set_flow_control(PAUSED)
    writer.append(b"a")
    assert writer.wait_for_flow_control() == (1, PAUSED)
    assert reader.get_head_position() is None
    assert list(RedisArchive(config).read_chunks()) == [b"a"]
    RedisArchive(config).remove_all_chunks()
    assert server.client.dbsize() == 0


def test_full_server_passes_so_that_a_resumed_run_can_trim_it(redis_url):
    redis.from_url(redis_url).config_set("maxmemory", 1)
    assert check_server(redis_url)
    assert HealthCheck(redis_url).query_memory().max_bytes == 1
