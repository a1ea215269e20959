"""Behavior cloning, and training from demonstrations."""

import json
from contextlib import closing

import numpy as np
import pytest
import torch

import dinoherd
from dinoherd.cli.main import main
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.imitation.dataset import ImitationDataset
from dinoherd.imitation.deduplication import deduplicate_rows, split_by_time
from dinoherd.imitation.recorder import Recorder
from dinoherd.losses.margin import compute_margin_loss
from dinoherd.replay.recording import RecordingSession, start_recording_session
from dinoherd.replay.trajectory import Trajectory
from dinoherd.specs import EnvSpec, StepType
from tests.helpers import CUE, INJECTION_TEXT, make_settings
from tests.imitation.screenshots import encode_screenshot, write_files

TRUSTED_ENV = {"env.id": CUE["env.id"]}
WITH_REWARD = TRUSTED_ENV | {"env.kwargs.correct_reward": 1}
CUE_WITHOUT_REWARD = CUE | {"env.kwargs.correct_reward": 0.0}


def make_dataset(pixels, actions):
    """Returns a dataset of one-pixel observations."""
    trajectory = Trajectory(
        rewards=np.zeros(len(pixels)),
        actions=np.array(actions),
        step_types=np.full(len(pixels), StepType.MID, np.uint8),
        frames=np.array(pixels, np.uint8)[:, None],
    )
    return ImitationDataset(trajectory, EnvSpec.from_frame((1,), "uint8", 1, ("a", "b")))


def import_bars(output_directory, bar_indices):
    """Imports one screenshot per bar index. Only bar 3 is labeled as a jump."""
    files = {}
    for frame_index, bar_index in enumerate(bar_indices):
        key = "up" if bar_index == 3 else "right"
        files[f"{key}_{INJECTION_TEXT}_{frame_index}.png"] = encode_screenshot(bar_index)
    return dinoherd.import_screenshots(write_files(output_directory.with_suffix(".source"), files), output_directory)


@pytest.fixture(scope="module")
def cue_demos(tmp_path_factory):
    """A recording of optimal play in CueEnv with all rewards 0, so that only imitation can learn from it."""
    path = tmp_path_factory.mktemp("demos")
    env_settings = make_settings(CUE_WITHOUT_REWARD).env
    with (
        closing(VectorEnv(env_settings, [1])) as env,
        start_recording_session(path, env.spec, env_settings, RecordingSession("agent")) as recording,
        closing(Recorder(recording, save_interval_steps=1000)) as recorder,
    ):
        for _ in range(220):
            frame = env.frames[0]
            is_mid_episode = env.step_types[0] == StepType.MID
            action = int(frame[::12, 0, 0].argmax())  # the index of the visible bar
            reward = env.step(np.array([action]))[0]
            if is_mid_episode:
                recorder.add_step(frame, action, reward, env)
    return path


def test_deduplication_keeps_first_copies_and_drops_conflicts():
    dataset = make_dataset(pixels=[5, 6, 5, 7, 6, 5, 6], actions=[0, 0, 0, 1, 1, 0, 0])
    rows = deduplicate_rows(dataset, dataset.rows)
    assert rows.unique.tolist() == [0, 3]
    assert rows.duplicates.tolist() == [2, 5]
    assert rows.conflicts.tolist() == [1, 4, 6]


def test_split_holds_out_a_tenth_in_five_segments_with_a_gap_to_training_rows():
    training, validation, held_out = split_by_time(make_dataset([0] * 5000, [0] * 5000), hold_out=True)
    assert len(held_out) == len(validation) == 500
    assert np.count_nonzero(np.diff(held_out) > 1) == 4
    assert np.abs(training[:, None] - np.concatenate([held_out, validation])).min() == 9


def test_screenshot_clone_learns_a_rare_action_and_requires_a_region(tmp_path, capsys, assert_rejected):
    training_path = tmp_path / "training"
    test_path = tmp_path / "test"
    run_path = tmp_path / "run"
    assert import_bars(training_path, list(range(15)) * 8).duplicates == 105
    import_bars(test_path, [3, 5, 6, 7])
    arguments = ["clone", training_path, "--out", run_path, "--test", test_path, "--json", "clone.epochs=3"]
    assert main([str(argument) for argument in arguments]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == scores["balanced_accuracy"] == 1
    assert scores["majority_baseline"] == 0.75
    assert scores["recall"] == {"noop": 1, "jump": 1}
    assert scores["confusion"] == [[3, 0, 0], [0, 1, 0], [0, 0, 0]]
    html = (run_path / "report.html").read_text()
    assert "duplicates" in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html

    assert "env.region=" in assert_rejected("eval", run_path)
    assert dinoherd.evaluate(run_path, {"env.region": [60, 0, 450, 150], "env.max_score": 60}, episodes=1).mean > 30
    assert "--init" in assert_rejected("resume", run_path)
    assert "no rewards" in assert_rejected("train", "dino", "--demos", training_path, "--out", tmp_path / "rejected")


def test_clone_json_field_names_are_stable(cue_demos, tmp_path):
    dinoherd.clone(cue_demos, tmp_path / "clone", {"clone.epochs": 1})
    results = json.loads((tmp_path / "clone/clone.json").read_text())
    assert list(results) == [
        "format",
        "scores",
        "counts",
        "trained_on",
        "duplicates",
        "conflicts",
        "curves",
        "mistakes",
        "duplicate_examples",
        "conflict_examples",
    ]
    assert list(results["scores"]) == [
        "scored_on",
        "frames",
        "accuracy",
        "balanced_accuracy",
        "majority_baseline",
        "recall",
        "actions",
        "confusion",
    ]
    assert list(results["curves"]) == ["loss", "balanced accuracy"]
    assert list(results["duplicate_examples"][0]) == ["png", "caption"]


def test_clone_plays_and_warm_starts_a_training_run(cue_demos, tmp_path):
    clone_path = tmp_path / "clone"
    assert dinoherd.clone(cue_demos, clone_path, {"clone.epochs": 2}).balanced_accuracy == 1
    assert dinoherd.evaluate(clone_path, WITH_REWARD).mean == 10
    overrides = {key: value for key, value in CUE_WITHOUT_REWARD.items() if not key.startswith("model.")}
    overrides["replay.warmup"] = 500
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", init=clone_path, steps=200, inline=True)
    assert run.summary.updates == 0
    assert dinoherd.evaluate(run, WITH_REWARD).mean == 10
    with pytest.raises(dinoherd.BadInput, match="--init is for"):
        dinoherd.train("pong", out=tmp_path / "rejected", init=clone_path, inline=True)


def test_demonstrations_train_without_rewards_and_persist_across_resume(cue_demos, tmp_path, device):
    overrides = CUE_WITHOUT_REWARD | {"demos.pretrain_updates": 60, "demos.weight": 1, "learner.device": device.type}
    run = dinoherd.train("gym", overrides, out=tmp_path, demos=cue_demos, steps=300, inline=True)
    summary = dinoherd.resume(run, TRUSTED_ENV, steps=300).summary
    assert dinoherd.evaluate(run, WITH_REWARD).mean == 10
    assert summary.updates == 60 + summary.learner_samples // 32


def test_margin_loss_matches_hand_computed_values():
    q_values = torch.tensor([[1.0, 2.0, 0.0], [1.0, 2.0, 1.75], [1.0, 3.0, 0.0]])
    demonstrated_actions = torch.tensor([0, 1, 1])
    assert compute_margin_loss(q_values, demonstrated_actions, 0.5).tolist() == [1.5, 0.25, 0]
