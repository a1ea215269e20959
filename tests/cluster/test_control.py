"""Scaling, suspending and stopping a live run, and exhausting its resources."""

import signal
import subprocess
import time

import psutil
import pytest
import redis

import dinoherd
from dinoherd.configs.secret import PASSWORD_VARIABLE
from tests.helpers import DINOHERD, SMALL, get_descendants, read_csv_rows, run_cli, to_cli_overrides
from tests.live import LiveRun, signal_processes, wait_until

# Runs "$@" on an 8 MB file system that fills up after the first checkpoint, then frees the space and runs it again.
FULL_DISK_SCRIPT = """
disk=$1; shift
mount -t tmpfs -o size=8m none "$disk" || exit 77
(until [ -e "$disk/run/checkpoints/learner.safetensors" ]; do sleep 0.1; done; cat /dev/zero >"$disk/fill") 2>&- &
"$@" --minutes 2; echo "exit $?"
wait; rm "$disk/fill"
"$@" --minutes 0.1; echo "exit $?"
"""


def read_recent_epsilons(run_path):
    recent_episodes = read_csv_rows(run_path / "episodes.csv")[-24:]
    return {float(row["epsilon"]) for row in recent_episodes if row["kind"] == "train"}


def test_live_run_rejects_second_driver_scales_survives_suspension_and_stops(tmp_path, assert_rejected):
    path = tmp_path / "run"
    overrides = to_cli_overrides(SMALL | {"replay.samples_per_step": 32, "hang_seconds": 5})
    with LiveRun(path, "train", "cartpole", *overrides, "--minutes", 9, "--out", path) as run:
        wait_until(lambda: run.read_log().count("steps/s") > 1)
        assert "another process" in assert_rejected("resume", path)
        assert "another process" in assert_rejected("train", "cartpole", "--out", path)
        assert "from 1 to 1,000" in assert_rejected("scale", path, "--actors", 0)
        assert "memory" in assert_rejected("scale", path, "--actors", 1000)

        assert "the learner is the bottleneck" in dinoherd.scale(path, 2)
        expected_epsilons = {float(f"{0.4 ** (1 + rank):.4g}") for rank in range(8)}
        wait_until(lambda: read_recent_epsilons(path) == expected_epsilons, 200)
        assert dinoherd.scale(path, 1) == "Scaled from 2 to 1 actors"
        wait_until(lambda: len(run.find_processes("^ray::ActorWorker")) == 1)

        # Like a machine that sleeps for longer than hang_seconds.
        processes = [psutil.Process(run.driver.pid), *get_descendants(run.driver.pid)]
        signal_processes(processes, signal.SIGSTOP)
        time.sleep(7)
        signal_processes(processes, signal.SIGCONT)
        time.sleep(2)
        assert "has stopped" in run_cli("stop", path).stdout
        assert run.driver.wait(10) == 0
    assert "Restarting" not in run.read_log()
    assert run.summary["state"] == "stopped"
    assert "was not running" in run_cli("stop", path).stdout
    assert "not running" in assert_rejected("scale", path, "--actors", 2)


@pytest.mark.soak
def test_run_waits_for_external_redis_and_resumes_after_it_was_full(tmp_path, redis_url, monkeypatch):
    path = tmp_path / "run"
    client = redis.from_url(redis_url, protocol=2)
    password = client.get_connection_kwargs()["password"]
    overrides = to_cli_overrides(SMALL | {"hang_seconds": 5, "checkpoint_seconds": 1, "replay.url": redis_url})
    with LiveRun(path, "train", "cartpole", *overrides, "--out", path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        command_lines = [*get_descendants(run.driver.pid).values(), *psutil.Process(run.driver.pid).cmdline()]
        assert password not in " ".join(command_lines)

        server_process = psutil.Process(client.info()["process_id"])
        server_process.suspend()
        wait_until(lambda: run.log_contains("Waiting for Redis"))
        outage_start = time.time()
        wait_until(lambda: (path / "checkpoints/learner.safetensors").stat().st_mtime > outage_start + 6)
        server_process.resume()
        wait_until(lambda: run.log_contains("Redis is available again"))

        client.config_set("maxmemory", 1)
        assert run.driver.wait(60) == 1
    assert "Restarting" not in run.read_log()
    assert "Redis is full" in run.read_log().splitlines()[-1]

    client.config_set("maxmemory", 0)
    client.flushall()
    monkeypatch.setenv(PASSWORD_VARIABLE, password)
    result = run_cli("resume", path, "--steps", 600)
    assert "The replay is missing" in result.stdout
    assert run.summary["state"] == "finished"
    assert run.summary["warmup_steps"] == 200
    assert not [file for file in tmp_path.glob("run*/**") if file.is_file() and password.encode() in file.read_bytes()]


@pytest.mark.soak
def test_full_disk_fails_with_one_line_and_run_resumes(tmp_path):
    overrides = to_cli_overrides(SMALL | {"checkpoint_seconds": 1})
    train_command = [*DINOHERD, "train", "cartpole", *overrides, "--resume", "--out", tmp_path / "run"]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", FULL_DISK_SCRIPT, "sh", tmp_path, *train_command]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    if result.returncode != 0:
        pytest.skip("requires a mount namespace")
    (error_line,) = result.stderr.splitlines()
    assert "disk is full" in error_line
    assert [line for line in result.stdout.splitlines() if line.startswith("exit")] == ["exit 1", "exit 0"]
    assert "steps from the replay" in result.stdout
