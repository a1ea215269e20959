"""Distinguishes transient failures, which a restart fixes, from persistent ones, which restarts would only hide."""

import time
from typing import NamedTuple

from dinoherd.errors import RunFailed


class CrashLoopRule(NamedTuple):
    """Matches `failure_count` consecutive failures, each after less than `uptime_seconds`."""

    failure_count: int
    uptime_seconds: float


CRASH_LOOP_RULES = (
    CrashLoopRule(failure_count=5, uptime_seconds=2),
    CrashLoopRule(failure_count=12, uptime_seconds=10),
)
EXCEPTION_LIMIT = 3  # this many within the window fail the run, whatever the uptime
EXCEPTION_WINDOW_SECONDS = 600


class RestartPolicy:
    def __init__(self, name: str) -> None:
        self._name = name
        self._restart_count = 0
        self._uptimes: list[float] = []
        self._exception_times: list[float] = []

    def record_failure(self, cause: str, *, uptime_seconds: float, is_exception: bool = False) -> str:
        """Returns the event that announces the restart, or raises RunFailed if the failure is persistent.

        `cause` is a verb phrase such as "died". `uptime_seconds` is the responsive time since the last restart.
        """
        self._uptimes.append(uptime_seconds)
        now = time.monotonic()
        window_start = now - EXCEPTION_WINDOW_SECONDS
        self._exception_times = [timestamp for timestamp in self._exception_times if timestamp > window_start]
        if is_exception:
            self._exception_times.append(now)
        if self._is_crash_loop() or len(self._exception_times) >= EXCEPTION_LIMIT:
            raise RunFailed(f"{self._name} keeps failing, and most recently {cause}: fix that, then resume the run")
        self._restart_count += 1
        return f"Restarting {self._name}, which {cause}"

    def pop_restart_count(self) -> int:
        """Returns the number of restarts since the last call."""
        restart_count = self._restart_count
        self._restart_count = 0
        return restart_count

    def _is_crash_loop(self) -> bool:
        for rule in CRASH_LOOP_RULES:
            recent_uptimes = self._uptimes[-rule.failure_count :]
            if len(recent_uptimes) == rule.failure_count and max(recent_uptimes) < rule.uptime_seconds:
                return True
        return False
