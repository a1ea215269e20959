"""Redis servers that a run does not own: one with any configuration, and a primary with a replica."""

import signal
from contextlib import ExitStack, contextmanager, suppress

import psutil
import redis

from dinoherd.cluster.local_redis import find_redis_server
from dinoherd.system.process import find_free_port, managed_process, temporary_directory
from tests.live import wait_until


class RedisServer:
    def __init__(self, directory, port):
        self.port = port
        self.url = f"redis://127.0.0.1:{port}"
        self.socket_path = directory / "redis.sock"
        self.client = redis.from_url(self.url, protocol=2)

    def is_listening(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False


@contextmanager
def start_redis(*config_lines, port=None, arguments=()):
    """Yields a `RedisServer` on loopback, without a password."""
    with temporary_directory() as directory:
        server = RedisServer(directory, port or find_free_port())
        lines = ["bind 127.0.0.1", f"port {server.port}", f"unixsocket {server.socket_path}", *config_lines]
        (directory / "redis.conf").write_text("\n".join(lines) + "\n")
        with managed_process([find_redis_server(), "redis.conf", *arguments], directory, directory / "log"):
            wait_until(server.is_listening, 20, 0.01)
            yield server


class ReplicatedRedis:
    """`url` is a symbolic link to the primary's socket. As with a DNS name, moving it affects only new connections."""

    def __enter__(self):
        with ExitStack() as stack:
            self.primary = stack.enter_context(start_redis("repl-diskless-sync-delay 0"))
            self.replica = stack.enter_context(start_redis("repl-diskless-sync-delay 0"))
            self._link_path = stack.enter_context(temporary_directory()) / "primary.sock"
            self.url = f"unix://{self._link_path}"
            self._link_path.symlink_to(self.primary.socket_path)
            self.replica.client.replicaof("127.0.0.1", self.primary.port)
            wait_until(lambda: self.replica.client.info()["master_link_status"] == "up", 20, 0.01)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def wait_for_replication(self):
        offset = self.primary.client.info()["master_repl_offset"]
        wait_until(lambda: self.replica.client.info()["slave_repl_offset"] >= offset, 20, 0.01)

    def demote_primary(self):
        """It follows a port that nothing listens on, so its data stays stale."""
        self.primary.client.replicaof("127.0.0.1", find_free_port())

    def kill_primary(self):
        self._signal_primary(signal.SIGKILL)

    def freeze_primary(self):
        """Its connections stay open and silent, as when its host is lost."""
        self._signal_primary(signal.SIGSTOP)

    def promote_replica(self):
        self.replica.client.replicaof("NO", "ONE")
        new_link_path = self._link_path.with_name("new.sock")
        new_link_path.symlink_to(self.replica.socket_path)
        new_link_path.rename(self._link_path)

    def _signal_primary(self, signal_number):
        psutil.Process(self.primary.client.info()["process_id"]).send_signal(signal_number)
