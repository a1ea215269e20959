"""The supervisor's state machine, tested against a fake worker handle. These tests start no process."""

import pytest

from dinoherd.cluster.worker_handle import DesiredState, WorkerError, WorkerRaisedError, WorkerUnreachableError
from dinoherd.cluster.worker_supervisor import WorkerState, WorkerSupervisor
from dinoherd.envs.backend import EnvCrashError
from dinoherd.errors import BadInput, RunFailed

HANG_SECONDS = 20
RUNNING = DesiredState(is_running=True, actor_count=1, stream_config=None, learner=None)
PAUSED = RUNNING._replace(is_running=False)


class FakeCall:
    def __init__(self):
        self.is_finished = False
        self.timeouts = []

    def finish(self, outcome=None):
        """`outcome` is the result, or the WorkerError to raise."""
        self.is_finished = True
        self.outcome = outcome

    def wait(self, timeout_seconds):
        self.timeouts.append(timeout_seconds)
        return self.is_finished

    def get_result(self):
        if isinstance(self.outcome, WorkerError):
            raise self.outcome
        return self.outcome


class FakeWorker:
    def __init__(self):
        self.build_call = FakeCall()
        self.method_call = FakeCall()
        self.heartbeats = []
        self.has_node = False
        self.is_killed = False

    def is_scheduled(self):
        return self.has_node

    def send_heartbeat(self, desired_state):
        self.heartbeats.append(desired_state)
        return FakeCall()

    def call_method(self, method_name):
        return self.method_call

    def kill(self):
        self.is_killed = True


@pytest.fixture
def events():
    return []


def make_supervisor(events, *, may_queue=False, env_count=0):
    return WorkerSupervisor(
        "actor 0",
        FakeWorker,
        hang_seconds=HANG_SECONDS,
        log_event=events.append,
        may_queue=may_queue,
        env_count=env_count,
    )


def finish_build(supervisor, outcome=None):
    supervisor.worker.build_call.finish(outcome)
    assert supervisor.poll(0) is None


def exchange_heartbeat(supervisor, outcome, elapsed_seconds=0.5):
    supervisor.send_heartbeat(RUNNING).finish(outcome)
    return supervisor.poll(elapsed_seconds)


@pytest.fixture
def supervisor(events):
    """A supervisor whose worker is READY."""
    supervisor = make_supervisor(events)
    finish_build(supervisor)
    return supervisor


def test_worker_goes_from_pending_through_starting_to_ready(events):
    supervisor = make_supervisor(events, may_queue=True)
    supervisor.poll(1000 * HANG_SECONDS)
    assert supervisor.state is WorkerState.PENDING
    supervisor.worker.has_node = True
    supervisor.poll(1)
    assert supervisor.state is WorkerState.STARTING
    finish_build(supervisor)
    assert supervisor.state is WorkerState.READY
    assert events == []


def test_startup_times_out_after_four_times_hang_seconds(events):
    supervisor = make_supervisor(events)
    first_worker = supervisor.worker
    supervisor.poll(4 * HANG_SECONDS)
    assert not first_worker.is_killed
    supervisor.poll(0.1)
    assert first_worker.is_killed
    assert supervisor.worker is not first_worker
    assert supervisor.state is WorkerState.STARTING


def test_startup_timeout_grows_with_the_env_count(events):
    supervisor = make_supervisor(events, env_count=400)
    supervisor.poll(100 * HANG_SECONDS)
    assert events == []
    supervisor.poll(0.1)
    assert len(events) == 1


def test_startup_timeout_applies_only_to_the_heartbeat_that_opens_envs(supervisor, events):
    call = supervisor.send_heartbeat(RUNNING, opens_envs=True)
    supervisor.poll(4 * HANG_SECONDS)
    call.finish("report")
    assert supervisor.poll(0) == "report"
    supervisor.send_heartbeat(RUNNING)
    supervisor.poll(HANG_SECONDS + 0.1)
    assert len(events) == 1


def test_only_one_heartbeat_is_in_flight_and_its_report_is_returned_once(supervisor):
    call = supervisor.send_heartbeat(RUNNING)
    assert supervisor.poll(0.5) is None
    assert supervisor.send_heartbeat(PAUSED) is call
    assert supervisor.worker.heartbeats == [RUNNING]
    call.finish("report")
    assert supervisor.poll(0.5) == "report"
    assert supervisor.poll(0.5) is None
    assert not supervisor.is_paused


def test_worker_is_paused_only_after_acknowledging(supervisor):
    call = supervisor.send_heartbeat(PAUSED)
    supervisor.poll(0.5)
    assert not supervisor.is_paused
    call.finish("report")
    supervisor.poll(0.5)
    assert supervisor.is_paused


def test_response_resets_timeout_and_hung_worker_is_restarted(supervisor, events):
    first_worker = supervisor.worker
    for _ in range(2):
        supervisor.send_heartbeat(RUNNING)
        supervisor.poll(HANG_SECONDS)
        assert exchange_heartbeat(supervisor, "report") == "report"
    supervisor.send_heartbeat(RUNNING)
    supervisor.poll(HANG_SECONDS + 0.1)
    assert first_worker.is_killed
    assert events == ["Restarting actor 0, which timed out (hang_seconds=20)"]
    assert supervisor.restart_policy.pop_restart_count() == 1


def test_unreachable_worker_is_retried_until_timeout(supervisor, events):
    for _ in range(HANG_SECONDS):
        assert exchange_heartbeat(supervisor, WorkerUnreachableError("died"), elapsed_seconds=1) is None
    assert len(supervisor.worker.heartbeats) == HANG_SECONDS
    assert events == []
    exchange_heartbeat(supervisor, WorkerUnreachableError("died"), elapsed_seconds=1)
    assert events == ["Restarting actor 0, which timed out (hang_seconds=20)"]


def test_worker_that_is_unreachable_during_build_is_restarted(events):
    finish_build(make_supervisor(events), WorkerUnreachableError("died"))
    assert events == ["Restarting actor 0, which died"]


@pytest.mark.parametrize(
    ("error", "expected_cause"),
    [
        (WorkerError("died"), "died"),
        (WorkerRaisedError(KeyError("x")), "raised KeyError('x')"),
        (WorkerRaisedError(BadInput("no browser")), "raised BadInput('no browser')"),
        (WorkerRaisedError(EnvCrashError("the browser crashed")), "lost its envs (the browser crashed)"),
    ],
)
def test_failed_worker_is_restarted(supervisor, events, error, expected_cause):
    first_worker = supervisor.worker
    assert exchange_heartbeat(supervisor, error) is None
    assert first_worker.is_killed
    assert supervisor.state is WorkerState.STARTING
    assert events == [f"Restarting actor 0, which {expected_cause}"]


def test_run_failed_is_propagated(supervisor):
    with pytest.raises(RunFailed, match="NaN"):
        exchange_heartbeat(supervisor, WorkerRaisedError(RunFailed("the loss is NaN")))


def test_bad_input_is_propagated_only_before_first_successful_start(supervisor, events):
    error = WorkerRaisedError(BadInput("no browser"))
    with pytest.raises(BadInput, match="no browser"):
        finish_build(make_supervisor(events), error)
    exchange_heartbeat(supervisor, WorkerError("died"))
    finish_build(supervisor, error)
    assert supervisor.restart_policy.pop_restart_count() == 2


@pytest.mark.parametrize(("exception", "expected_restart_count"), [(KeyError(), 2), (EnvCrashError(), 4)])
def test_repeated_failures_fail_run(events, exception, expected_restart_count):
    supervisor = make_supervisor(events)
    for _ in range(expected_restart_count):
        finish_build(supervisor, WorkerRaisedError(exception))
    with pytest.raises(RunFailed, match="actor 0 keeps failing"):
        finish_build(supervisor, WorkerRaisedError(exception))
    assert supervisor.state is WorkerState.STOPPED


def test_deaths_after_long_uptimes_are_not_crash_loop(supervisor, events):
    for _ in range(20):
        exchange_heartbeat(supervisor, "report", elapsed_seconds=10)
        exchange_heartbeat(supervisor, WorkerError("died"))
        finish_build(supervisor)
    assert len(events) == 20


def test_failed_worker_stays_stopped_when_restarts_are_disabled(supervisor, events):
    supervisor.disable_restarts()
    exchange_heartbeat(supervisor, WorkerError("died"))
    supervisor.poll(1000 * HANG_SECONDS)
    assert supervisor.state is WorkerState.STOPPED
    assert supervisor.worker.is_killed
    assert events == []


def test_call_worker_returns_result(supervisor):
    supervisor.worker.method_call.finish(b"weights")
    assert supervisor.call_worker("get_policy_weights") == b"weights"


def test_call_worker_returns_none_after_failure_and_until_ready(supervisor, events):
    supervisor.worker.method_call.finish(WorkerError("died"))
    assert supervisor.call_worker("get_state") is None
    supervisor.worker.method_call.finish(b"state")
    assert supervisor.call_worker("get_state") is None
    assert events == ["Restarting actor 0, which died"]


def test_call_worker_times_out_in_one_second_waits(supervisor):
    first_worker = supervisor.worker
    assert supervisor.call_worker("get_state") is None
    assert first_worker.method_call.timeouts == [1] * HANG_SECONDS
    assert first_worker.is_killed
