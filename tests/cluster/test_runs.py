"""End-to-end runs on real Ray and Redis."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import redis

from tests.helpers import (
    CUE,
    DINOHERD,
    ROOT,
    SMALL,
    find_live_processes,
    get_descendants,
    read_csv_rows,
    run_cli,
    to_cli_overrides,
)
from tests.live import TEMPORARY_DIRECTORY_PATTERN, LiveRun, signal_processes, wait_until


def test_user_env_and_encoder_train_with_more_actors_than_cores_and_evaluate(tmp_path, redis_url):
    shutil.copy(ROOT / "tests/fake_envs.py", tmp_path / "user_env.py")
    settings = {key: value for key, value in CUE.items() if not key.startswith("model.")} | {
        "env.id": "user_env:CueEnv-v0",
        "model.encoder": "user_env:Encoder",
        "actors.count": 3,
        "replay.url": redis_url,
    }
    single_core_prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    result = run_cli(
        "train", "gym", *to_cli_overrides(settings), "--steps", 1500, cwd=tmp_path, prefix=single_core_prefix
    )
    assert result.returncode == 0, result.stderr

    (run_path,) = (tmp_path / "runs").iterdir()
    last_progress = read_csv_rows(run_path / "progress.csv")[-1]
    assert float(last_progress["samples_per_step"]) == pytest.approx(8, rel=0.02)
    assert last_progress["lost_chunks"] == "0"
    epsilons = {row["epsilon"] for row in read_csv_rows(run_path / "episodes.csv") if row["kind"] == "train"}
    assert len(epsilons - {"1"}) == 12
    password = redis.connection.parse_url(redis_url)["password"].encode()
    assert not [path for path in run_path.rglob("*") if path.is_file() and password in path.read_bytes()]

    suggested_eval_command = shlex.split(result.stdout.splitlines()[-1])
    assert json.loads(subprocess.check_output([*suggested_eval_command, "--json"], cwd=tmp_path))["mean"] == 10


def test_actor_failure_stops_run_and_reports_cause(tmp_path):
    result = run_cli("train", "gym", *to_cli_overrides(CUE), "env.kwargs.nan_after=50", "--out", tmp_path)
    assert result.returncode == 1
    (error_line,) = result.stderr.splitlines()
    assert "a reward that is NaN" in error_line


@pytest.mark.soak
def test_sigterm_to_driver_and_ray_saves_or_exits_with_an_error(tmp_path):
    path = tmp_path / "run"
    with LiveRun(path, "train", "cartpole", *to_cli_overrides(SMALL), "hang_seconds=5", "--out", path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        signal_processes([*run.find_processes("raylet|gcs_server|^ray::"), run.driver], signal.SIGTERM)
        assert run.driver.wait(90) != 0 or (path / "checkpoints/learner.safetensors").exists()


@pytest.mark.parametrize(
    ("preset", "signal_number"),
    [
        ("dino-stats", signal.SIGINT),
        pytest.param("cartpole", signal.SIGTERM, marks=pytest.mark.soak),
        pytest.param("dino-stats", signal.SIGHUP, marks=pytest.mark.soak),
        pytest.param("dino-stats", signal.SIGKILL, marks=pytest.mark.soak),
    ],
)
def test_signal_leaves_no_processes_or_temporary_directories(preset, signal_number, tmp_path):
    command = [*DINOHERD, "train", preset, *to_cli_overrides(SMALL), "--minutes", "3", "--out", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True) as driver:
        next(line for line in driver.stdout if "steps/s" in line)
        descendants = get_descendants(driver.pid)
        command_lines = " ".join(descendants.values())
        assert "redis-server" in command_lines
        assert "raylet" in command_lines
        os.killpg(driver.pid, signal_number)  # a terminal signals the whole process group
        driver.communicate(timeout=60)
    assert find_live_processes(descendants) == []

    # The driver, Ray and each browser have one.
    directories = set(re.findall(TEMPORARY_DIRECTORY_PATTERN, command_lines))
    assert len(directories) == (3 if preset == "dino-stats" else 2)
    assert not any(Path(directory).exists() for directory in directories)
    if signal_number != signal.SIGKILL:
        assert driver.returncode == 0
        assert json.loads((tmp_path / "summary.json").read_text())["state"] == "stopped"
        assert (tmp_path / "checkpoints/learner.safetensors").exists()
        assert (tmp_path / "policy.safetensors").exists()
