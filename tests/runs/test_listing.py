"""`runs`, `logs`, the suggestions for a mistyped run, and the URIs that are rejected before any connection."""

import json
import shutil
from contextlib import closing

import pytest

import dinoherd
from dinoherd.api import runs as runs_api
from dinoherd.cli.main import main
from dinoherd.errors import RunFailed
from dinoherd.runs.directory import RunDirectory


@pytest.fixture
def runs_directory(cartpole_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pole", "pong-20270101-120000", "sweep/runs/1-base-seed1"):
        shutil.copytree(cartpole_run.path, tmp_path / "runs" / name)
    return tmp_path / "runs"


def test_runs_lists_live_nested_and_corrupt_runs(runs_directory, cartpole_run, capsys):
    (runs_directory / "pong-20270101-120000/summary.json").write_text("{")
    with closing(RunDirectory(runs_directory / "pole", print)):
        assert main(["runs", "--json"]) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [(run["run"], run["state"]) for run in runs] == [
        ("runs/pole", "running"),
        ("runs/pong-20270101-120000", "unreadable"),
        ("runs/sweep/runs/1-base-seed1", "finished"),
    ]
    assert (runs[0]["game"], runs[0]["env_steps"]) == ("CartPole-v1", cartpole_run.summary.env_steps)
    assert main(["runs", "runs/sweep"]) == 0
    _, row = capsys.readouterr().out.splitlines()
    assert row.split()[:2] == ["runs/sweep/runs/1-base-seed1", "finished"]


def test_runs_accepts_a_missing_directory_only_by_default(tmp_path, monkeypatch, assert_rejected):
    monkeypatch.chdir(tmp_path)
    assert dinoherd.list_runs() == []
    assert "is not a directory" in assert_rejected("runs", "missing")


def test_logs_follows_complete_lines_until_the_run_ends(runs_directory, monkeypatch):
    monkeypatch.setattr(runs_api, "_FOLLOW_INTERVAL_SECONDS", 0)
    with closing(RunDirectory(runs_directory / "pole", print)) as run_directory:
        run_directory.save("logs/events.log", b"first\nsec")
        lines = dinoherd.read_logs("runs/pole", follow=True)
        assert next(lines) == "first"
        run_directory.append_to_file("logs/events.log", b"ond\x1b[2J\n")
        assert next(lines) == "second [2J"
        with pytest.raises(RunFailed), run_directory.log_failures():
            raise RunFailed("the cause")
    (last_line,) = lines
    assert last_line.endswith("Failed: the cause")


@pytest.mark.parametrize("command", ["status", "logs", "stop", "resume", "eval"])
def test_mistyped_run_lists_near_names(command, runs_directory, assert_rejected):
    assert assert_rejected(command, "runs/ploe").endswith("did you mean runs/pole?")
    assert assert_rejected(command, "pole").endswith("did you mean runs/pole?")
    assert assert_rejected(command, "runs/pong").endswith("did you mean runs/pong-20270101-120000?")
    assert "did you mean" not in assert_rejected(command, "runs/breakout")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("train cartpole --out s3://key:secret@bucket/run", "without credentials"),
        ("train cartpole --out s3://bucket/../../run", "contains '.', '..'"),
        ("train cartpole --out az://bucket/run", "az:// is not supported"),
        ("sweep switches --out s3://bucket/sweep", "pass a local path"),
        ("fetch run --out gs://bucket/run", "pass a local path"),
    ],
)
def test_unusable_uri_is_rejected(arguments, hint, tmp_path, monkeypatch, assert_rejected):
    monkeypatch.chdir(tmp_path)
    message = assert_rejected(*arguments.split())
    assert hint in message
    assert "secret" not in message
    assert list(tmp_path.iterdir()) == []
