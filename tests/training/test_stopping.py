"""However a run ends, it saves first, or exits with an error."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import dinoherd
from dinoherd.learner.learner import Learner
from dinoherd.training.inline import InlineLauncher
from tests.faults import FREQUENT_EVALUATIONS, make_faulty_overrides, read_saved_counters, request_fault
from tests.helpers import SMALL, find_live_processes, get_descendants, to_cli_overrides
from tests.live import LiveRun, wait_until

CHECKPOINT = "checkpoints/learner.safetensors"
POLICY = "policy.safetensors"
# Keeps running for 0.3 s after its standard input is closed, and prints the training time.
CLOCK_SCRIPT = """
import sys, time
from dinoherd.training.clock import TrainingClock
clock = TrainingClock(100)
print(flush=True)
sys.stdin.read()
time.sleep(0.3)
print(clock.get_seconds())
"""


def test_exception_in_an_inline_actor_saves_first(tmp_path):
    overrides = make_faulty_overrides(tmp_path, evaluator_only=False)

    def inject_exception(progress):
        if progress.updates:
            request_fault(tmp_path, "raise")

    with pytest.raises(dinoherd.RunFailed, match="ConnectionError"):
        dinoherd.train("gym", overrides, out=tmp_path / "run", minutes=1, inline=True, on_progress=inject_exception)
    assert read_saved_counters(tmp_path / "run").updates > 0
    assert (tmp_path / "run" / POLICY).exists()


@pytest.mark.parametrize(
    ("raised_type", "expected_type"), [(ZeroDivisionError, dinoherd.RunFailed), (SystemExit, SystemExit)]
)
def test_exception_in_the_driver_saves_first(raised_type, expected_type, tmp_path):
    rows = []

    def raise_exception(progress):
        rows.append(progress)
        raise raised_type

    with pytest.raises(expected_type):
        dinoherd.train("cartpole", SMALL, out=tmp_path, minutes=1, inline=True, on_progress=raise_exception)
    assert read_saved_counters(tmp_path).env_steps == rows[0].env_steps


def test_partially_applied_update_does_not_replace_the_checkpoint(tmp_path, monkeypatch):
    run = dinoherd.train("cartpole", SMALL, out=tmp_path, steps=200, inline=True)
    checkpoint = (tmp_path / CHECKPOINT).read_bytes()

    def fail_during_update(learner):
        next(learner._state.online_network.parameters()).data.zero_()
        raise MemoryError

    monkeypatch.setattr(Learner, "_train", fail_during_update)
    with pytest.raises(dinoherd.RunFailed, match="MemoryError"):
        dinoherd.resume(run, steps=200)
    assert (tmp_path / CHECKPOINT).read_bytes() == checkpoint


@pytest.mark.parametrize("evaluator_only", [True, False])
def test_sigterm_saves_an_inline_run_whose_env_hangs(evaluator_only, tmp_path):
    overrides = make_faulty_overrides(tmp_path, evaluator_only=evaluator_only) | FREQUENT_EVALUATIONS

    def terminate_once_hung():
        wait_until((tmp_path / "run/summary.json").exists)  # validation has stepped the env by then
        fault_path = request_fault(tmp_path, "hang")
        wait_until(lambda: not fault_path.exists())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    threading.Thread(target=terminate_once_hung, daemon=True).start()
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", minutes=1, inline=True)
    assert run.summary.state == "stopped"
    assert (run.path / CHECKPOINT).exists()


@pytest.mark.slow
def test_suspension_is_not_training_time():
    command = [sys.executable, "-c", CLOCK_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        process.send_signal(signal.SIGCONT)
        output, _ = process.communicate()
    assert 100.1 < float(output) < 103


@pytest.mark.soak
def test_closed_terminal_saves_the_run(tmp_path):
    path = tmp_path / "run"
    terminal, device = os.openpty()
    # The shell is the session leader, and does not exec the driver. Both are in the foreground process group.
    shell = ["setsid", "--ctty", "sh", "-c", '"$@"; exit', "sh"]
    with LiveRun(path, "train", "cartpole", *to_cli_overrides(SMALL), "--out", path, prefix=shell, tty=device) as run:
        os.close(device)
        output = b""
        while b"steps/s" not in output:
            output += os.read(terminal, 4096)
        descendants = get_descendants(run.driver.pid)
        os.close(terminal)
        assert find_live_processes(descendants) == []
    assert run.summary["state"] == "stopped"
    assert read_saved_counters(path).env_steps == run.summary["env_steps"]
    assert (path / POLICY).exists()


def test_run_that_cannot_save_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(InlineLauncher, "get_checkpoint", lambda _: None)
    with pytest.raises(dinoherd.RunFailed, match="are not saved"):
        dinoherd.train("cartpole", SMALL, out=tmp_path, steps=200, inline=True)
