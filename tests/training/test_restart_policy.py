"""Which sequences of failures are restarted, and which fail the run."""

from types import SimpleNamespace

import pytest

from dinoherd.errors import RunFailed
from dinoherd.training import restart_policy
from dinoherd.training.restart_policy import RestartPolicy


@pytest.fixture
def policy():
    return RestartPolicy("actor 0")


def record_deaths(policy, uptimes):
    for uptime_seconds in uptimes:
        policy.record_failure("died", uptime_seconds=uptime_seconds)


def record_exception(policy):
    policy.record_failure("raised KeyError()", uptime_seconds=100, is_exception=True)


def test_restarts_are_announced_and_counted_once(policy):
    assert policy.record_failure("died", uptime_seconds=60) == "Restarting actor 0, which died"
    record_deaths(policy, [60])
    assert policy.pop_restart_count() == 2
    assert policy.pop_restart_count() == 0


@pytest.mark.parametrize(("failure_count", "uptime_seconds"), [(5, 1.9), (12, 2), (12, 9.9)])
def test_crash_loop_fails_run(policy, failure_count, uptime_seconds):
    record_deaths(policy, [uptime_seconds] * (failure_count - 1))
    with pytest.raises(RunFailed, match="actor 0 keeps failing, and most recently died"):
        record_deaths(policy, [uptime_seconds])
    assert policy.pop_restart_count() == failure_count - 1


def test_long_uptime_resets_crash_loop_detection(policy):
    record_deaths(policy, [0, 0, 0, 0, 10] * 20)
    assert policy.pop_restart_count() == 100


def test_third_exception_within_window_fails_run(policy, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(restart_policy, "time", clock)
    for timestamp in (0, 300, 601):  # the first has left the window when the third occurs
        clock.now = timestamp
        record_exception(policy)
    record_deaths(policy, [100])
    with pytest.raises(RunFailed, match="raised KeyError"):
        record_exception(policy)
