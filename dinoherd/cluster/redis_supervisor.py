"""Logs Redis outages, failovers and recoveries, and restarts the server if the run owns it."""

from collections.abc import Callable

from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.replay.transport.redis_connection import HealthCheck, StoreTimeoutError
from dinoherd.replay.transport.store import StoreUnavailableError
from dinoherd.training.restart_policy import RestartPolicy


class RedisSupervisor:
    def __init__(
        self, url: str, server: LocalRedis | None, hang_seconds: float, log_event: Callable[[str], None]
    ) -> None:
        """`server` is None for an external Redis, which is waited for indefinitely."""
        self.url = url
        self.restart_policy = RestartPolicy("Redis")
        self.used_bytes: int | None = None
        self.max_bytes: int | None = None
        self._server = server
        self._hang_seconds = hang_seconds
        self._log_event = log_event
        self._health_check = HealthCheck(url)
        self._uptime_seconds = 0.0
        self._outage_seconds = 0.0

    def poll(self, elapsed_seconds: float) -> None:
        previous_server_id = self._health_check.server_id
        try:
            self.used_bytes, self.max_bytes = self._health_check.query_memory()
        except StoreUnavailableError as error:
            self._handle_outage(error, elapsed_seconds)
            return
        if self._server is None and previous_server_id not in (None, self._health_check.server_id):
            self._log_event("Reconnected to Redis after a failover or a restart")
        elif self._outage_seconds > 0:
            self._log_event("Redis is available again")
        self._uptime_seconds += elapsed_seconds
        self._outage_seconds = 0.0

    def _handle_outage(self, error: StoreUnavailableError, elapsed_seconds: float) -> None:
        if self._server is not None and not isinstance(error, StoreTimeoutError):
            self._restart_server(self._server, "died (see logs/redis.log)")
        elif self._server is not None and self._outage_seconds > self._hang_seconds:
            self._restart_server(self._server, f"did not respond for {self._outage_seconds:.0f} s")
        else:
            if self._outage_seconds == 0:
                self._log_event(f"Waiting for Redis ({error})")
            self._outage_seconds += elapsed_seconds

    def _restart_server(self, server: LocalRedis, cause: str) -> None:
        event = self.restart_policy.record_failure(cause, uptime_seconds=self._uptime_seconds)
        self._log_event(event)
        server.restart()
        self._uptime_seconds = 0.0
        self._outage_seconds = 0.0
