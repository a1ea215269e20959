"""Presets' settings for one game, and saved data whose settings differ from what the presets give today."""

import shutil

import pytest

import dinoherd
from dinoherd.configs import loading
from dinoherd.imitation.record import resolve_game_settings
from dinoherd.policies.file import read_policy
from dinoherd.replay.recording import open_recording
from dinoherd.training.request import read_request
from tests.helpers import ROOT, SMALL, make_settings

SHORT_RUN = SMALL | {"env.max_steps": 10, "eval.episodes": 1, "actors.games": 1}
PONG_CROP = {"env.crop_top": 0.167, "env.crop_bottom": 0.071}
# A preset and the caller's overrides, then the further env settings that version 0.3.0 resolved them to.
VERSION_0_3_COMMANDS = [
    ("pong", {}, {"env.id": "ALE/Pong-v5"}),
    ("pong", {"env.id": "ALE/Boxing-v5"}, PONG_CROP),
    ("breakout", {"env.id": "ALE/SpaceInvaders-v5"}, {"env.fire": True, "env.reward_life": -1}),
]


def train_briefly(preset, overrides, output_directory, steps=32, **options):
    return dinoherd.train(preset, SHORT_RUN | overrides, out=output_directory, steps=steps, inline=True, **options)


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("preset", ["pong", "pong-cnn", "pong-mlp", "pong-cvae", "breakout"])
def test_game_specific_settings_apply_only_to_that_game(preset, gpu):
    def resolve_env(overrides):
        env = loading.resolve_settings(preset, overrides, gpu=gpu).env
        return env.sticky, (env.crop_top, env.crop_bottom, env.fire, env.reward_life)

    v5_id = "ALE/Breakout-v5" if preset == "breakout" else "ALE/Pong-v5"
    expected = (0, 0, True, -1) if preset == "breakout" else (0.167, 0.071, False, 0)
    assert resolve_env({}) == (0, expected)
    assert resolve_env({"env.id": v5_id}) == (0.25, expected)
    assert resolve_env({"env.id": "ALE/MsPacman-v5"}) == (0.25, (0, 0, False, 0))
    assert resolve_env({"env.crop_top": 0.3, "env.reward_life": -2}) == (0, (0.3, *expected[1:3], -2))


def test_dino_specific_settings_apply_only_to_dino():
    dino = make_settings(preset="dino").env
    page = make_settings({"env.id": "page"}, preset="dino").env
    assert (dino.reward_key, dino.random_speed) == (-0.02, 0.5)
    assert (page.reward_key, page.random_speed) == (0, 0)


def test_another_id_replaces_the_sticky_actions_and_crop_of_a_saved_config(tmp_path):
    def resolve_env(overrides):
        env = read_request(str(path), overrides, None, None).settings.env
        return env.sticky, env.crop_top

    path = tmp_path / "saved.toml"
    path.write_text(loading.to_toml(make_settings(SMALL, preset="pong")))
    assert resolve_env({}) == (0, 0.167)
    assert resolve_env({"env.id": "ALE/Pong-v5"}) == (0.25, 0.167)
    assert resolve_env({"env.id": "ALE/MsPacman-v5"}) == (0.25, 0)
    assert resolve_env({"env.id": "ALE/MsPacman-v5", "env.sticky": 0.1}) == (0.1, 0)


def test_another_id_replaces_the_sticky_actions_of_a_saved_policy(breakout_run):
    policy = read_policy(breakout_run.path / "policy.safetensors", {"env.id": "ALE/Breakout-v5"}, for_playing=True)
    env = policy.settings.env
    assert (env.sticky, env.fire) == (0.25, True)


@pytest.mark.parametrize(("preset", "overrides", "old_settings"), VERSION_0_3_COMMANDS)
@pytest.mark.slow
def test_data_of_version_0_3_works_with_the_command_that_made_it(preset, overrides, old_settings, tmp_path):
    old_run = train_briefly(preset, overrides | old_settings | {"env.sticky": 0}, tmp_path / "old")
    old_env = old_run.settings.env
    resumed = train_briefly(preset, overrides, old_run.path, steps=64, resume=True)
    assert resumed.settings.env == old_env
    assert resumed.summary.env_steps > old_run.summary.env_steps

    notices = []
    initialized = train_briefly(preset, overrides, tmp_path / "init", init=old_run.path, on_notice=notices.append)
    assert initialized.settings.env.crop_top == old_env.crop_top
    assert not [notice for notice in notices if "head" in notice]

    recording_path = tmp_path / "recording"
    dinoherd.record(preset, recording_path, overrides, agent=old_run.path, minutes=0.02)
    assert open_recording(recording_path).env == old_env
    assert resolve_game_settings(preset, overrides | {"env.max_steps": 10}, recording_path) == old_env
    train_briefly(preset, overrides | {"demos.pretrain_updates": 1}, tmp_path / "demos", demos=recording_path)


def test_the_format_1_recording_is_continued_with_its_own_id(tmp_path):
    path = shutil.copytree(ROOT / "tests/fixtures/recording", tmp_path / "old")
    env = resolve_game_settings("breakout", {}, path)
    assert (env.id, env.sticky) == ("ALE/Breakout-v5", 0)


def test_resume_rejects_an_id_with_other_sticky_actions(breakout_run, tmp_path, assert_rejected):
    path = shutil.copytree(breakout_run.path, tmp_path / "run")
    assert "env.sticky=0.25" in assert_rejected("resume", path, "env.id=ALE/Breakout-v5", "--steps", 1)


def test_init_from_pong_does_not_crop_another_game(tmp_path):
    pong_run = train_briefly("pong", {}, tmp_path / "pong")
    run = train_briefly("pong", {"env.id": "ALE/MsPacman-v5"}, tmp_path / "pacman", init=pong_run.path)
    assert (run.settings.env.crop_top, run.settings.env.crop_bottom) == (0, 0)
