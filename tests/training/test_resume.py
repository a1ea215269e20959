import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dinoherd
from dinoherd.configs import loading
from dinoherd.learner.checkpoint import FORMAT, read_counters
from dinoherd.training.request import read_request, read_resume_request
from tests.helpers import SMALL, read_csv_rows, to_cli_overrides

CHECKPOINT = "checkpoints/learner.safetensors"
POLICY = "policy.safetensors"


@pytest.fixture
def run_path(cartpole_run, tmp_path):
    """A private copy of the shared CartPole run."""
    return shutil.copytree(cartpole_run.path, tmp_path / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_an_inline_run_resumes_with_its_totals_and_its_replay(cartpole_run, run_path):
    before = cartpole_run.summary
    events = []
    with (run_path / "episodes.csv").open("a") as file:
        file.write("9.9,partial ro")
    after = dinoherd.resume(run_path, {"actors.count": 2}, steps=300, on_notice=events.append).summary
    (restored_steps,) = re.findall(r"restored (\d+) steps", events[0])
    assert int(restored_steps) >= before.env_steps  # including chunks that the previous learner had not read
    new_steps = after.env_steps - before.env_steps
    assert 300 <= new_steps < 332
    assert after.learner_samples - before.learner_samples == new_steps * 8 // 32 * 32
    assert (after.run_id, after.inline, after.starts) == (before.run_id, True, before.starts + 3)
    assert after.seconds > before.seconds
    assert all(row["kind"] in ("train", "eval") for row in read_csv_rows(run_path / "episodes.csv"))
    assert "count = 2" in (run_path / "config.toml").read_text()


def test_a_better_policy_from_an_earlier_session_is_kept(cartpole_run, run_path):
    previous_best = cartpole_run.summary.best_score
    summary = dinoherd.resume(run_path, {"eval.epsilon": 1, "env.max_steps": 27_000}, steps=1).summary
    scores = [float(row["score"]) for row in read_csv_rows(run_path / "episodes.csv") if row["kind"] == "eval"]
    latest_score = sum(scores[-4:]) / 4
    assert summary.best_score == max(previous_best, latest_score)
    is_policy_unchanged = (run_path / POLICY).read_bytes() == (cartpole_run.path / POLICY).read_bytes()
    assert is_policy_unchanged == (latest_score < previous_best)


def test_a_deleted_replay_is_refilled_by_the_checkpoints_policy(run_path):
    shutil.rmtree(run_path / "replay")
    previous_episode_count = len(read_csv_rows(run_path / "episodes.csv"))
    events = []
    assert dinoherd.resume(run_path, steps=400, on_notice=events.append).summary.warmup_steps == 200
    assert "replay is missing" in events[0]
    new_episodes = read_csv_rows(run_path / "episodes.csv")[previous_episode_count:]
    assert "1" not in {row["epsilon"] for row in new_episodes}


def test_train_with_resume_starts_a_run_resumes_it_and_is_then_idempotent(tmp_path):
    def train_to(steps):
        return dinoherd.train("cartpole", SMALL, out=tmp_path, steps=steps, inline=True, resume=True).summary

    (tmp_path / "driver.lock").touch()  # left by a driver that was killed immediately
    assert 200 <= train_to(200).env_steps < 232
    final_summary = train_to(500)
    assert 500 <= final_summary.env_steps < 532
    assert train_to(500) == final_summary
    assert dinoherd.resume(tmp_path).summary == final_summary


@pytest.mark.parametrize("started_on_gpu", [False, True])
@pytest.mark.parametrize("steps", [None, 1234])
def test_train_with_resume_keeps_the_budget_of_the_hardware_that_the_run_started_on(started_on_gpu, steps, tmp_path):
    request = read_request("pong", {"actors.count": 1, "learner.threads": 1}, minutes=None, steps=steps)
    assert steps or request.settings.budget != request.gpu_settings.budget
    original_settings = request.gpu_settings if started_on_gpu else request.settings
    (tmp_path / "config.toml").write_text(loading.to_toml(original_settings))
    resumed = read_resume_request(tmp_path, request.overrides, request)
    assert resumed.settings == resumed.gpu_settings == original_settings


@pytest.mark.parametrize("override", ["model.hidden=[8]", "env.id=Acrobot-v1", "returns.n=1", "actors.games=2"])
def test_an_override_that_is_incompatible_with_the_saved_state_is_rejected(override, run_path, assert_rejected):
    original_files = read_files(run_path)
    key = override.partition("=")[0]
    assert key in assert_rejected("resume", run_path, override, "--steps", 9)
    assert key in assert_rejected(
        "train", "cartpole", *to_cli_overrides(SMALL), override, "--out", run_path, "--resume"
    )
    assert read_files(run_path) == original_files


@pytest.mark.parametrize(
    ("file_name", "modify", "expected_message"),
    [
        (CHECKPOINT, lambda data: data[:-1], "checkpoint is corrupt"),
        (CHECKPOINT, lambda data: b"", "checkpoint is corrupt"),
        (CHECKPOINT, lambda data: data.replace(b'format\\":%d' % FORMAT, b'format\\":%d' % (FORMAT + 1)), "upgrade"),
        ("summary.json", lambda data: data[:50], "summary.json is corrupt"),
        ("summary.json", lambda data: json.dumps({"format": 2}).encode(), "upgrade"),
        ("config.toml", lambda data: data.replace(b"CartPole-v1", b"untrusted:Env"), "add env.id=untrusted:Env"),
        ("config.toml", lambda data: data.replace(b'url = ""', b'url = "redis://x.invalid"'), "add replay.url="),
    ],
)
def test_a_corrupt_incompatible_or_untrusted_run_is_rejected_unmodified(
    file_name, modify, expected_message, run_path, assert_rejected
):
    path = run_path / file_name
    path.write_bytes(modify(path.read_bytes()))
    original_files = read_files(run_path)
    assert expected_message in assert_rejected("resume", run_path, "--steps", 9)
    assert read_files(run_path) == original_files


def test_nothing_is_written_through_a_symbolic_link(run_path, tmp_path, assert_rejected):
    link_target = tmp_path / "unrelated.txt"
    link_target.write_text("original")
    (run_path / "summary.json.part").symlink_to(link_target)
    assert "is a symbolic link" in assert_rejected("resume", run_path, "--steps", 9)
    assert link_target.read_text() == "original"


@given(st.data())
def test_every_corrupt_checkpoint_is_rejected(cartpole_run, data):
    original = (cartpole_run.path / CHECKPOINT).read_bytes()
    offset = data.draw(st.integers(0, 400) | st.integers(0, len(original) - 1))
    inserted_bytes = data.draw(st.binary(max_size=4))
    deleted_count = data.draw(st.integers(1, 4))
    corrupt = original[:offset] + inserted_bytes + original[offset + deleted_count :]
    if corrupt != original:
        with pytest.raises(dinoherd.BadInput):
            read_counters(corrupt)
