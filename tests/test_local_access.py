"""Other users of the machine can connect to loopback, so every server of a run but /metrics requires a secret.

The test connects only to sockets of the processes that it started.
"""

import http.client
import socket
import stat
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import psutil
import pytest
import redis
from ray.core.generated import autoscaler_pb2, core_worker_pb2, gcs_service_pb2, node_manager_pb2

from tests.helpers import SMALL, get_descendants, to_cli_overrides
from tests.live import LiveRun, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/net/unix")]

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 30
SO_ACCEPTCON = 0x10000  # the flag of a listening socket in /proc/net/unix
RAY_METHODS = [
    "/ray.rpc.ObjectManagerService/Pull",  # Ray has no Python module for this service
    "/ray.rpc.ObjectManagerService/Push",
    *(
        f"/{service.full_name}/{method.name}"
        for module in (autoscaler_pb2, core_worker_pb2, gcs_service_pb2, node_manager_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ),
]


def list_server_addresses(process):
    """Returns the addresses of the listening TCP sockets and the unconnected UDP sockets of `process`."""
    return [
        connection.laddr
        for connection in process.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN or (connection.type == socket.SOCK_DGRAM and not connection.raddr)
    ]


def list_unix_server_paths(process):
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:]]
    listening_paths = {row[-1] for row in rows if int(row[3], 16) & SO_ACCEPTCON}
    return listening_paths & {connection.laddr for connection in process.net_connections("unix")}


def is_private_path(path):
    """An abstract socket, whose name starts with @, has no permissions."""
    search_permission = stat.S_IXGRP | stat.S_IXOTH
    return path.startswith("/") and any(not parent.stat().st_mode & search_permission for parent in Path(path).parents)


def get_http_status(address, method, path):
    with closing(http.client.HTTPConnection(*address, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(method, path)
        return connection.getresponse().status


def get_grpc_status(channel, method):
    try:
        channel.unary_unary(method)(b"", timeout=TIMEOUT_SECONDS)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def assert_grpc_requires_token(port):
    with grpc.insecure_channel(f"{LOOPBACK}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        statuses = {method: get_grpc_status(channel, method) for method in RAY_METHODS}
    rejections = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)
    assert {method: status for method, status in statuses.items() if status not in rejections} == {}
    assert grpc.StatusCode.UNAUTHENTICATED in statuses.values()


def assert_server_requires_secret(process, address):
    """A server of an unknown process is tested as gRPC, and so fails unless it is one of Ray's."""
    assert address.ip.removeprefix("::ffff:") == LOOPBACK
    title = process.cmdline()[0]
    if "redis-server" in title:
        with redis.Redis(*address, protocol=2) as client, pytest.raises(redis.AuthenticationError):
            client.ping()
    elif title.startswith("ray::RuntimeEnvAgent"):
        assert get_http_status(address, "POST", "/get_runtime_envs_info") == http.HTTPStatus.UNAUTHORIZED
    else:
        assert_grpc_requires_token(address.port)


@pytest.fixture
def live_run(tmp_path):
    path = tmp_path / "run"
    with LiveRun(path, "train", "dino-stats", *to_cli_overrides(SMALL), "--out", path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        yield run


def test_browser_opens_no_port_and_every_server_requires_a_secret(live_run, subtests):
    browser_processes = live_run.find_processes("--user-data-dir|chromedriver")
    assert browser_processes
    assert [address for process in browser_processes for address in list_server_addresses(process)] == []

    processes = [psutil.Process(live_run.driver.pid), *get_descendants(live_run.driver.pid)]
    servers = {address: process for process in processes for address in list_server_addresses(process)}
    del servers[LOOPBACK, urlsplit(live_run.summary["metrics_url"]).port]
    assert len(servers) > 5, "Ray and Redis should be listening"
    for address, process in servers.items():
        with subtests.test(port=address.port, command=process.cmdline()[:3]):
            assert_server_requires_secret(process, address)

    unix_paths = [path for process in processes for path in list_unix_server_paths(process)]
    assert unix_paths
    assert [path for path in unix_paths if not is_private_path(path)] == []
