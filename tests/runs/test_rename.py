"""A live run's directory is renamed, moved or deleted."""

import shutil
import signal

import pytest

import dinoherd
from dinoherd.configs.settings import EnvSettings
from dinoherd.learner.checkpoint import read_counters
from dinoherd.replay.recording import RecordingSession, start_recording_session
from dinoherd.runs.directory import CHECKPOINT
from dinoherd.specs import EnvSpec
from tests.helpers import SMALL, read_csv_rows, run_cli, to_cli_overrides
from tests.live import LiveRun, wait_until


@pytest.mark.parametrize(("source", "target", "final"), [("a/run", "moved", "moved"), ("a", "b", "b/run")])
def test_an_inline_run_follows_its_directory(source, target, final, tmp_path):
    old_path = tmp_path / "a/run"

    def rename_once(_progress):
        if old_path.exists():
            (tmp_path / source).rename(tmp_path / target)

    run = dinoherd.train("cartpole", SMALL, out=old_path, minutes=0.03, inline=True, on_progress=rename_once)
    assert not (tmp_path / source).exists()
    assert run.path == tmp_path / final
    assert dinoherd.status(run).state == "finished"
    assert read_counters((run.path / CHECKPOINT).read_bytes()).env_steps == run.summary.env_steps
    assert int(read_csv_rows(run.path / "progress.csv")[-1]["env_steps"]) == run.summary.env_steps
    last_position = max(int(path.stem) for path in run.path.glob("replay/*.chunk"))
    assert last_position * SMALL["actors.games"] * SMALL["replay.chunk_steps"] >= run.summary.env_steps


def test_a_new_directory_at_the_old_path_is_not_written_to(tmp_path):
    def replace_directory(path, _settings):
        path.rename(tmp_path / "moved")
        path.mkdir()

    run = dinoherd.train("cartpole", SMALL, out=tmp_path / "run", steps=400, inline=True, on_start=replace_directory)
    assert run.path == tmp_path / "moved"
    assert list((tmp_path / "run").iterdir()) == []


def test_a_deleted_run_fails_with_its_cause_and_is_not_recreated(tmp_path):
    with pytest.raises(dinoherd.RunFailed, match="was deleted, or moved to another file system"):
        dinoherd.train(
            "cartpole", SMALL, out=tmp_path / "run", inline=True, on_progress=lambda _: shutil.rmtree(tmp_path / "run")
        )
    assert list(tmp_path.iterdir()) == []


def test_a_recording_session_follows_its_directory(tmp_path):
    spec = EnvSpec.from_frame((4,), "float32", 1, ("a", "b"))
    with start_recording_session(tmp_path / "a", spec, EnvSettings(id="x"), RecordingSession("person")) as recording:
        (tmp_path / "a").rename(tmp_path / "b")
        recording.save_chunk(0, b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]
    assert (tmp_path / "b/0-0.chunk").read_bytes() == b"data"


@pytest.mark.soak
def test_a_ray_run_follows_its_directory_and_resumes_inline_with_its_replay(tmp_path):
    old_path = tmp_path / "old"
    new_path = tmp_path / "new"
    arguments = ["train", "cartpole", *to_cli_overrides(SMALL), "--minutes", 5]
    with LiveRun(old_path, *arguments, "--out", old_path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        old_path.rename(new_path)
        (redis_server,) = run.find_processes(r"^\S*redis-server")
        redis_server.send_signal(signal.SIGKILL)
        wait_until(lambda: run.log_contains("Redis"))
        env_steps = dinoherd.status(new_path).env_steps
        wait_until(lambda: dinoherd.status(new_path).env_steps > env_steps)
        assert dinoherd.status(new_path).live
        assert "has stopped" in run_cli("stop", new_path).stdout
        assert run.driver.wait(30) == 0
    assert not old_path.exists()
    assert run.read_log().endswith(f"eval {new_path}\n")
    assert "Redis" in (new_path / "logs/events.log").read_text()
    assert any(new_path.glob("logs/ray/*"))
    env_steps = read_counters((new_path / CHECKPOINT).read_bytes()).env_steps
    assert env_steps == dinoherd.status(new_path).env_steps

    events = []
    dinoherd.train(
        "cartpole", SMALL, out=new_path, steps=env_steps + 1, inline=True, resume=True, on_notice=events.append
    )
    assert "steps from the replay" in events[0]
