"""Job submission from a client that can reach only the dashboard's port. drill.py is the long version."""

import json
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest

from dinoherd.cluster import requirements
from dinoherd.cluster.jobs.address import resolve_run_path
from dinoherd.cluster.jobs.messages import JobEvent, JobRequest
from dinoherd.cluster.runtime_env import find_user_files
from dinoherd.errors import BadInput
from tests.helpers import CUE, DINOHERD, ROOT, SMALL, make_settings, read_csv_rows, to_cli_overrides
from tests.live import wait_until
from tests.network import DASHBOARD_URL, HOST_IPS, VirtualNetwork, supports_namespaces


def list_jobs(network, *commands):
    jobs = network.query_dashboard("/api/jobs/")
    return [job for job in jobs if job["submission_id"] and job["metadata"]["dinoherd"] in commands]


@pytest.mark.soak
def test_job_with_user_env_is_submitted_scaled_stopped_by_ray_resumed_and_fetched(tmp_path):
    if not supports_namespaces():
        pytest.skip("requires network namespaces")
    run_name = "a 'b' $(c)"
    log_path = tmp_path / "client.log"
    env_override = "env.id=user_env:CueEnv-v0"
    overrides = [*to_cli_overrides(CUE), env_override, "learner.device=auto", "actors.count=2", "checkpoint_seconds=2"]
    with VirtualNetwork() as network:
        network.start_ray_node("head", cpu_count=1)
        network.start_ray_node("worker1", cpu_count=1, options="--num-gpus=1")
        shutil.copy(ROOT / "tests/fake_envs.py", network.client_directory / "user_env.py")
        client = network.submit_job(log_path, "train", "gym", *overrides, "--minutes", 9, "--out", run_name)
        wait_until(lambda: "steps/s" in log_path.read_text() or client.poll() is not None, 150)
        client.send_signal(signal.SIGINT)
        assert client.wait(20) == 0, log_path.read_text()
        assert f"dinoherd-runs/{run_name}" in log_path.read_text()
        assert network.get_worker_ips("LearnerWorker") == [HOST_IPS["worker1"]]

        status = network.get_status(run_name)
        assert (status["state"], status["actors"], status["actors_alive"]) == ("running", 2, 1)
        assert "from 2 to 1" in network.run_cli("scale", run_name, "--actors", 1).stdout
        rejected = network.run_cli("status", run_name, check=False, RAY_AUTH_TOKEN="0" * 64)
        assert rejected.returncode == 2
        assert rejected.stderr.count("\n") == 1
        assert "RAY_AUTH_TOKEN" in rejected.stderr

        assert "Scaled from 2 to 1" in network.run_cli("logs", run_name).stdout
        assert f"dinoherd-runs/{run_name}?" in network.run_cli("status", run_name[:-1], check=False).stderr
        (run_info,) = json.loads(network.run_cli("runs", "--json").stdout)["runs"]
        assert (run_info["run"], run_info["state"]) == (run_name, "running")

        (job,) = list_jobs(network, "train")
        assert len(list_jobs(network, "status", "logs")) <= 1, "only the mistyped name should need a job"
        network.run_on_client("ray", "job", "stop", "--address", DASHBOARD_URL, job["submission_id"])
        resumed = network.run_cli("resume", run_name, env_override, "--steps", 1500)
        assert "steps from the replay" in resumed.stdout
        assert "INFO" not in resumed.stderr + log_path.read_text(), "Ray's log messages should be suppressed"

        suggested_fetch_command = resumed.stdout.splitlines()[-1]
        network.run_on_client("sh", "-c", suggested_fetch_command)
        assert (network.client_directory / "runs" / run_name / "checkpoints/learner.safetensors").exists()
        evaluation = network.run_on_client(*DINOHERD, "eval", f"runs/{run_name}", env_override, "--json")
        assert json.loads(evaluation.stdout)["mean"] == 10
        assert network.get_status(run_name)["state"] == "finished"
        assert not list_jobs(network, "scale"), "a later command should have deleted it"
        assert "FAILED" not in [job["status"] for job in network.query_dashboard("/api/jobs/")]


@pytest.mark.soak
def test_sweep_and_benchmark_are_submitted_and_fetched():
    if not supports_namespaces():
        pytest.skip("requires network namespaces")
    with VirtualNetwork() as network:
        network.start_ray_node("head", cpu_count=1)
        shutil.copy(ROOT / "tests/fake_envs.py", network.client_directory / "user_env.py")
        sweep_text = 'preset = "gym"\nsteps = 300\nseeds = [1]\nepisodes = 2\n[grid]\n"returns.n" = [1, 2]\n'
        (network.client_directory / "grid.toml").write_text(sweep_text)
        overrides = to_cli_overrides(CUE | {"env.id": "user_env:CueEnv-v0"})
        sweep = network.run_cli("sweep", "grid.toml", *overrides, "--out", "grid")
        network.run_on_client("sh", "-c", sweep.stdout.splitlines()[-1])
        fetched_path = network.client_directory / "runs/grid"
        assert {row["arm"] for row in read_csv_rows(fetched_path / "results.csv")} == {"returns.n=1", "returns.n=2"}
        assert len(list(fetched_path.glob("runs/*/policy.safetensors"))) == 2

        overrides = to_cli_overrides(SMALL | {"env.max_steps": 50})
        options = ["--preset", "pong", "--seeds", 1, "--steps", 200, "--episodes", 1, "--json"]
        results = json.loads(network.run_cli("benchmark", "Pong", *overrides, *options, "--out", "pong").stdout)
        assert results == json.loads((network.runs_volume / "pong/results.json").read_text())
        assert len(results["games"]["ALE/Pong-v5"]["scores"]) == 1


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("train pong --address head:8265", "http://HEAD:8265"),
        ("train pong --pip", "add --address"),
        ("status run --address http://127.0.0.1:1", "no Ray dashboard responds"),
    ],
)
def test_invalid_address_is_rejected(arguments, hint):
    environment = {"RAY_AUTH_MODE": "disabled", "RAY_ADDRESS": "http://127.0.0.1:2"}
    result = subprocess.run([*DINOHERD, *arguments.split()], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert hint in result.stderr


def test_run_paths_in_job_resolve_outside_ray_directories(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_run_path("runs/a") == tmp_path / "dinoherd-runs/runs/a"
    assert resolve_run_path(tmp_path / "b") == tmp_path / "b"
    with pytest.raises(BadInput, match="Ray deletes"):
        resolve_run_path("/tmp/ray/session_1/runtime_resources/working_dir_files/a")


def test_job_protocol_field_names_are_stable():
    assert JobRequest.__struct_encode_fields__ == ("command", "run", "settings", "options", "password_key")
    assert JobEvent.__struct_encode_fields__ == ("start", "progress", "notice", "result", "rejected", "failed")


def test_only_referenced_files_are_uploaded(tmp_path, monkeypatch):
    referenced_files = {
        "game.py": "import numpy, helper\ndef load():\n    from levels.one import x\n    open('map.txt'), '.env'",
        "helper.py": "import game",
        "levels/one.py": "",
        "levels/one.dat": "",
        "map.txt": "",
        "level.json": "",
    }
    other_files = dict.fromkeys((".env", "notes.txt", "other.py", "levels/.git/x", "numpy/a.csv"), "")
    for name, text in (referenced_files | other_files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    user_files = find_user_files(make_settings({"env.id": "game:Game-v0", "env.kwargs.level": "level.json"}))
    assert set(map(str, user_files)) == set(referenced_files)
    assert find_user_files(make_settings(preset="pong")) == set()


def test_node_requirements_match_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    expected = [dependency.replace("[hiredis]", "") for dependency in project["dependencies"]]
    assert [requirements.format_requirement(package) for package in requirements.MIN_VERSIONS] == expected
    assert requirements.find_missing_packages() == []
    assert project["optional-dependencies"]["storage"] == requirements.STORAGE_REQUIREMENTS


def test_requirements_script_rejects_node_without_packages():
    result = subprocess.run([sys.executable, "-S", requirements.__file__], capture_output=True, check=False)
    assert result.returncode == 2
    assert "ray>=" in json.loads(result.stdout)["rejected"]


def test_ray_at_upper_bound_is_rejected(monkeypatch):
    monkeypatch.setitem(requirements.EXCLUSIVE_MAX_VERSIONS, "ray", requirements.MIN_VERSIONS["ray"])
    (problem,) = requirements.find_missing_packages()
    assert f"has no {requirements.format_requirement('ray')}" in problem


def test_missing_package_and_browser_are_reported(monkeypatch):
    monkeypatch.setitem(requirements.MIN_VERSIONS, "torch", "99")
    package_problem, browser_problem = requirements.find_missing_requirements("/no/such/browser")
    assert "torch>=99: add --pip" in package_problem
    assert "no Chromium" in browser_problem
