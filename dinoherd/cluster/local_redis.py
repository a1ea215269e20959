"""A redis-server that a run owns. It starts from data files that a crash may have truncated or corrupted."""

import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from dinoherd.errors import BadInput, RunFailed
from dinoherd.replay.transport.redis_connection import HealthCheck
from dinoherd.replay.transport.store import StoreUnavailableError
from dinoherd.system.locks import acquire_lock
from dinoherd.system.process import find_free_port, managed_process
from dinoherd.system.tracked_directory import TrackedDirectory

# Redis 7 stores a directory of files with a manifest, and Redis 6 a single file.
_AOF_DIRECTORY = "appendonlydir"
_AOF_MANIFEST = f"{_AOF_DIRECTORY}/appendonly.aof.manifest"
_SINGLE_AOF = "appendonly.aof"
_MAX_START_ATTEMPTS = 3
_START_TIMEOUT_SECONDS = 5
_LOCK_TIMEOUT_SECONDS = 10  # for the orphaned server of a killed run to exit
# With `appendfsync everysec`, Redis buffers acknowledged writes for up to 2 s during an fsync, and SIGKILL loses
# them. With `no`, each write reaches the kernel before its reply, and the disk within about 30 s.
# The files have no RDB preamble, because Valkey 9's check tool takes its own for corruption.
_CONFIG_TEMPLATE = """
bind {host}
port {port}
requirepass {password}
appendonly yes
appendfsync no
aof-use-rdb-preamble no
save ""
rdbcompression no
maxmemory-policy noeviction
"""


def find_redis_server() -> str:
    if executable := shutil.which("redis-server") or shutil.which("valkey-server"):
        return executable
    install_command = "brew install redis" if sys.platform == "darwin" else "sudo apt-get install redis-server"
    raise BadInput(f"redis-server is not installed: run `{install_command}`, set replay.url, or train with --inline")


def has_data_files(directory: Path) -> bool:
    return (directory / _AOF_DIRECTORY).is_dir() or (directory / _SINGLE_AOF).is_file()


def remove_data_files(directory: Path) -> None:
    """No server may be running in `directory`."""
    (directory / _SINGLE_AOF).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(directory / _AOF_DIRECTORY)


class LocalRedis:
    """The server reads its config from standard input, so the password is never in a file or on a command line."""

    def __init__(
        self, directory: Path, log_path: Path, log_event: Callable[[str], None] = print, host: str = "127.0.0.1"
    ) -> None:
        # A running server uses relative paths, so only a restart depends on where its directories have moved.
        self._parent_directory = TrackedDirectory(directory.parent)
        self._directory_name = directory.name
        self._log_directory = TrackedDirectory(log_path.parent)
        self._log_name = log_path.name
        self._log_event = log_event
        port = find_free_port(host)
        password = secrets.token_hex(24)
        self.url = f"redis://:{password}@{host}:{port}"
        self._config = _CONFIG_TEMPLATE.format(host=host, port=port, password=password)
        self._exit_stack = ExitStack()
        self.restart()

    def restart(self) -> None:
        for _ in range(_MAX_START_ATTEMPTS):
            self.close()
            self._start_server()
            if self._wait_until_healthy():
                return
        self.close()
        last_log_line = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RunFailed(f"redis-server failed to start ({last_log_line}): check the disk, or delete {self._directory}")

    def close(self) -> None:
        self._exit_stack.close()

    @property
    def _directory(self) -> Path:
        return self._parent_directory.path / self._directory_name

    @property
    def _log_path(self) -> Path:
        return self._log_directory.path / self._log_name

    def _start_server(self) -> None:
        self._directory.mkdir(exist_ok=True)
        # Redis does not lock its directory, and two servers corrupt each other's files. The server inherits this lock.
        lock_file = acquire_lock(self._directory / "redis.lock", _LOCK_TIMEOUT_SECONDS)
        if lock_file is None:
            raise BadInput(f"another redis-server is still using {self._directory}: stop it, and try again")
        with lock_file:
            self._repair_data_files()
            server = managed_process(
                [find_redis_server(), "-"],
                self._directory,
                self._log_path,
                stdin=self._config,
                graceful=True,
                pass_fds=[lock_file.fileno()],
            )
            self._exit_stack.enter_context(server)

    def _wait_until_healthy(self) -> bool:
        health_check = HealthCheck(self.url)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(StoreUnavailableError):
                health_check.query_memory()
                return True
        return False

    def _repair_data_files(self) -> None:
        aof_directory = self._directory / _AOF_DIRECTORY
        # An interrupted rewrite leaves temporary files as large as the data set.
        for stale_path in (*self._directory.glob("temp-*"), *aof_directory.glob("temp-*")):
            stale_path.unlink()
        manifest_path = self._directory / _AOF_MANIFEST
        single_aof_path = self._directory / _SINGLE_AOF
        if manifest_path.exists():
            self._repair_aof(manifest_path, data_path=aof_directory)
        elif single_aof_path.exists() and single_aof_path.stat().st_size > 0:  # the tool rejects an empty file
            self._repair_aof(single_aof_path, data_path=single_aof_path)

    def _repair_aof(self, aof_path: Path, *, data_path: Path) -> None:
        """Truncates a partial write. If `aof_path` is beyond repair, renames `data_path`, which holds all the data."""
        # redis-server is a multi-call binary: argv[0] selects the tool.
        command = ["redis-check-aof", "--fix", str(aof_path)]
        result = subprocess.run(command, executable=find_redis_server(), input=b"y\n", capture_output=True, check=False)
        if result.returncode != 0:
            backup_path = data_path.rename(self._directory / f"unreadable-{time.time_ns()}")
            self._log_event(f"Redis's files are unreadable, so it starts empty; they were moved to {backup_path}")
        elif b"Successfully truncated" in result.stdout:
            self._log_event("Removed a partial write from the end of Redis's append-only file")
