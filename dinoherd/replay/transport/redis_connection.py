"""Connects to a Redis server, and classifies its errors as transient or fatal."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dinoherd.configs.secret import PASSWORD_VARIABLE
from dinoherd.errors import RunFailed
from dinoherd.replay.transport.store import StoreUnavailableError

TIMEOUT_SECONDS = 3  # below the minimum of `hang_seconds`, so a worker that waits for Redis still answers heartbeats
PROBE_KEY = "dinoherd:{probe}:permissions"  # of no run, but within any ACL key pattern that admits runs
_RETRY_DELAY_SECONDS = 0.1  # callers retry immediately, so the delay precedes the exception
# The replies of a demoted primary, and of a promoted replica whose min-replicas-to-write is not met yet.
_FAILOVER_ERROR_CODES = ("READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS")
# Redis 6 wraps the error of a command that a script called.
_SCRIPT_ERROR_PATTERN = re.compile(r"Error running script .*: -(?P<code>[A-Z]+) ")


class StoreTimeoutError(StoreUnavailableError):
    """The server may be alive but busy."""


class MemoryUsage(NamedTuple):
    used_bytes: int
    max_bytes: int | None


def connect(url: str, timeout: float = TIMEOUT_SECONDS) -> Any:
    # Every error closes the connection, because after a failover only a new one reaches the new primary.
    # The single retry is safe because every command sent is idempotent.
    return redis.Redis.from_url(
        url,
        password=os.environ.get(PASSWORD_VARIABLE),
        protocol=2,
        retry=Retry(NoBackoff(), 1, (redis.ConnectionError, redis.ResponseError)),
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
    )


def send_write_probe(client: Any) -> None:
    """Sends a write that changes nothing. A replica rejects it, whereas it answers a read with possibly stale data."""
    client.hdel(PROBE_KEY, "")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raises `StoreUnavailableError` for a transient Redis error, and `RunFailed` for one that the user must fix."""
    try:
        yield
    except (redis.TimeoutError, redis.ConnectionError, redis.ResponseError) as error:
        translated_error = _translate_error(error)
        if isinstance(translated_error, StoreUnavailableError):
            time.sleep(_RETRY_DELAY_SECONDS)
        raise translated_error from error


def _translate_error(error: redis.RedisError) -> Exception:
    script_error = _SCRIPT_ERROR_PATTERN.match(str(error))
    code = script_error["code"] if script_error else error.status_code
    if isinstance(error, redis.TimeoutError) or code in ("LOADING", "BUSY"):  # BUSY: another client's script is running
        return StoreTimeoutError(str(error))
    if isinstance(error, redis.ConnectionError):
        return StoreUnavailableError(str(error))
    if code in _FAILOVER_ERROR_CODES:
        return StoreUnavailableError(f"the server replies {code}, as during a failover")
    if code == "OOM":
        return RunFailed("Redis is full: raise its maxmemory or lower replay.capacity, then resume the run")
    if code == "MISCONF":
        return RunFailed("Redis cannot write its files: check its free disk space, then resume the run")
    return RunFailed(f"Redis rejected a command ({error}): fix the server, then resume the run")


class HealthCheck:
    def __init__(self, url: str) -> None:
        self.server_id: str | None = None  # of the server process that responded last
        self._client = connect(url, timeout=1)

    @translate_errors()
    def query_memory(self) -> MemoryUsage:
        """Raises `StoreUnavailableError` unless the server accepts writes, or is still loading its files."""
        with suppress(redis.BusyLoadingError):
            send_write_probe(self._client)
        info = self._client.info()
        self.server_id = info.get("run_id")
        return MemoryUsage(info["used_memory"], info.get("maxmemory") or info.get("total_system_memory"))
