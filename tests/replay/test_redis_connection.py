import subprocess
import time

import pytest
import redis

from dinoherd.cluster.local_redis import find_redis_server
from dinoherd.configs.secret import find_password, strip_password
from dinoherd.errors import BadInput
from dinoherd.replay.transport.redis_requirements import check_server
from dinoherd.replay.transport.redis_store import RedisWriter, StreamConfig
from dinoherd.replay.transport.store import StoreUnavailableError
from dinoherd.system.process import find_free_port, managed_process
from tests.live import wait_until


@pytest.mark.parametrize(
    ("url", "expected_url", "expected_password"),
    [
        ("redis://:p%40ss@host:1/2", "redis://host:1/2", "p@ss"),
        ("rediss://me:a/b#c@d@host", "rediss://me@host", "a/b#c@d"),
        ("redis://host?password=word&db=1", "redis://host?db=1", "word"),
        ("redis://host:1?db=1&password=word", "redis://host:1?db=1", "word"),
        ("redis://host:1", "redis://host:1", None),
    ],
)
def test_password_is_extracted_from_userinfo_or_query(url, expected_url, expected_password):
    assert strip_password(url) == expected_url
    assert find_password(url) == expected_password


def test_tls_requires_a_trusted_certificate(tmp_path):
    openssl_command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        " -keyout key -out cert"
    )
    subprocess.run(openssl_command.split(), cwd=tmp_path, check=True, capture_output=True)
    port = find_free_port()
    log_path = tmp_path / "log"
    server_config = [
        "port 0",
        "bind 127.0.0.1",
        f"tls-port {port}",
        "tls-cert-file cert",
        "tls-key-file key",
        "tls-auth-clients no",
        "requirepass x",
    ]
    with managed_process([find_redis_server(), "-"], tmp_path, log_path, stdin="\n".join(server_config)):
        wait_until(lambda: "Ready to accept" in log_path.read_text())
        url = f"rediss://:x@127.0.0.1:{port}"
        with pytest.raises(BadInput, match="ssl_ca_certs"):
            check_server(url)
        writer = RedisWriter(StreamConfig(f"{url}?ssl_ca_certs={tmp_path}/cert", "run", 1))
        position, _ = writer.append(b"a")
        assert position == 1


def test_another_clients_long_script_is_a_transient_error(redis_url):
    writer = RedisWriter(StreamConfig(redis_url, "run", 9))
    writer.append(b"a")
    other_client = redis.from_url(redis_url)
    other_client.config_set("lua-time-limit", 10)
    script_connection = other_client.connection_pool.get_connection()
    other_client.ping()  # opens a second connection before the server is busy
    script_connection.send_command("EVAL", "while true do end", 0)
    time.sleep(0.1)
    with pytest.raises(StoreUnavailableError):
        writer.append(b"b")
    other_client.script_kill()
    time.sleep(0.1)
    position, _ = writer.append(b"b")
    assert position == 2
