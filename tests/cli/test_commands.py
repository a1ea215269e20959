import json
import socket
import subprocess
import sys

import pytest

import dinoherd
from dinoherd.cli.main import main
from tests.helpers import ROOT, SMALL, run_cli


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("pnog", "did you mean pong?"),
        ("missing.toml", "cannot read"),
        ("pong learner.batchsize=3", "did you mean learner.batch_size?"),
        ("pong lr=0.1", "did you mean learner.lr?"),
        ("pong --inline seed=abc", "an integer"),
        ("pong seed", "key=value"),
        ("pong learner.lr=nan", "a float above 0"),
        ("pong actors.count=0", "from 1 to"),
        ("pong actors.count=1000", "lower actors.count"),
        ("pong --minutes 0", "above 0"),
        ("pong --steps many", "--steps"),
        ("pong --inlin3", "unknown argument"),
        ("atari-nature replay.capacity=1000000000", "set it to at most"),
        ("pong replay.capacity=10", "replay.warmup"),
        ("atari-nature env.height=12 model.encoder=cnn", "too small"),
        ("pong env.id=ALE/Pnog-v5", "did you mean ALE/Pong-v5?"),
        ("gym", "env.id="),
        ("gym env.id=Cartpole-v1", "did you mean CartPole-v1?"),
        ("gym env.id=Pendulum-v1", "Discrete"),
        ("gym env.id=nowhere:Game-v0", "nowhere.py"),
        ("cartpole env.kwargs.wind=1", "env.kwargs"),
        ("cartpole env.sticky=0.25", "no effect"),
        ("cartpole model.encoder=cnn", "mlp"),
        ("cartpole model.encoder=tests.fake_envs:Nothing", "define Nothing in"),
        ("cartpole model.encoder=tests.fake_envs:CueEnv", "[batch, features]"),
        ("cartpole learner.device=cuda:63", "learner.device=cpu"),
        ("page", "env.adapter="),
        ("page env.page=none.html env.adapter=a.js", "not a file"),
        ("dino env.browser=/no/such", "not an executable"),
        ("cartpole replay.url=localhost", "redis://HOST:PORT"),
    ],
)
def test_bad_input_prints_one_line_and_creates_no_run(arguments, expected_message, assert_rejected, tmp_path):
    assert expected_message in assert_rejected("train", "--steps", 1, *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_unreachable_redis_is_reported_without_its_password(assert_rejected, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        message = assert_rejected("train", "pong", f"replay.url=redis://:hunter2@{address}", "--out", tmp_path)
    assert address in message
    assert "hunter2" not in message


def test_a_missing_redis_server_is_reported_with_both_fixes(assert_rejected, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", "")
    message = assert_rejected("train", "pong", "--out", tmp_path)
    assert "install redis" in message
    assert "--inline" in message
    assert main(["doctor"]) == 1
    assert "FAIL  Redis" in capsys.readouterr().out


def test_an_occupied_output_path_is_not_modified(assert_rejected, cartpole_run, tmp_path):
    def get_modification_times(root):
        return {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}

    unrelated_file = tmp_path / "unrelated.txt"
    unrelated_file.write_text("original")
    for output_path in (cartpole_run.path, tmp_path, unrelated_file):
        original_times = get_modification_times(output_path)
        assert "another --out" in assert_rejected("train", "cartpole", "--out", output_path)
        assert get_modification_times(output_path) == original_times


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--episodes 0", "from 1"),
        ("--real-time", "only browser games"),
        ("learner.lr=1", "no effect"),
        ("env.id=Acrobot-v1", "keep the env settings"),
    ],
)
def test_eval_rejects_bad_input(arguments, expected_message, assert_rejected, cartpole_run):
    assert expected_message in assert_rejected("eval", cartpole_run.path, *arguments.split())


@pytest.mark.slow
def test_stdout_contains_only_json_even_if_the_env_prints(tmp_path, assert_rejected):
    env_id = "tests.fake_envs:DictObservationEnv-v0"
    dinoherd.train("gym", SMALL | {"env.id": env_id, "env.max_steps": 4}, out=tmp_path, steps=200, inline=True)
    process = run_cli("eval", tmp_path, "--json", "--episodes", 2, f"env.id={env_id}")
    results = json.loads(process.stdout)
    assert len(results.pop("seeds")) == 2
    assert results == {"scores": [20, 20], "mean": 20, "median": 20, "capped": 2}
    assert f"add env.id={env_id}" in assert_rejected("train", tmp_path / "config.toml")


def test_doctor_runs_every_check(capsys):
    assert main(["doctor"]) == 0
    check_names = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert check_names == ["Redis", "browser", "ROMs", "device", "memory"]


def test_presets_lists_the_presets(capsys):
    assert main(["presets"]) == 0
    preset_names = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert {"atari-nature", "cartpole", "gym", "pong"} <= preset_names


@pytest.mark.parametrize(
    ("command", "exit_code", "unneeded_modules"),
    [
        ("presets", 0, {"torch", "numpy"}),
        ("train pong seed=abc", 2, {"torch", "ray"}),
        ("train pong --out {run}", 2, {"torch", "ray"}),
        ("eval {run}", 0, {"ray", "redis"}),
    ],
)
def test_commands_import_only_what_they_need(command, exit_code, unneeded_modules, cartpole_run):
    arguments = command.format(run=cartpole_run.path).split()
    code = f"import sys, dinoherd.cli.main as cli; assert cli.main({arguments}) == {exit_code}; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert unneeded_modules.isdisjoint(imported_modules)
