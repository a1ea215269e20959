import re

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from dinoherd.configs import keys
from dinoherd.configs.atari_ids import parse_atari_id
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.specs import StepType
from dinoherd.training.env_sizing import adapt_request_to_env
from dinoherd.training.request import RunRequest
from tests.helpers import make_settings


def make_envs(seeds, mode="train", kwargs_by_name=None, **env_settings):
    overrides = {f"env.{name}": value for name, value in env_settings.items()}
    overrides |= keys.flatten(kwargs_by_name or {}, "env.kwargs.")
    settings = make_settings({"env.id": "PongNoFrameskip-v4"}, overrides, preset="atari-nature")
    return VectorEnv(settings.env, seeds, mode)


def collect_observations(envs, step_count=60):
    """Returns [envs, steps, ...] observations, for a fixed sequence of actions."""
    observations = []
    for action in np.random.default_rng(0).integers(len(envs.spec.actions), size=step_count):
        envs.step(np.full(len(envs.step_types), action))
        observations.append(envs.observations.copy())
    return np.stack(observations, axis=1)


def test_observations_match_ale_frame_stacks():
    envs = make_envs([5])
    reference = AtariVectorEnv("pong", 1, use_fire_reset=False, repeat_action_probability=0)
    assert np.array_equal(envs.observations, reference.reset(seed=5)[0])
    assert not envs.observations[0, :3].any()
    for actions in np.random.default_rng(0).integers(6, size=(50, 1)):
        envs.step(actions)
        assert np.array_equal(envs.observations, reference.step(actions)[0])
    assert (envs.spec.frame_field.lower, envs.spec.frame_field.upper) == (0, 255)


def test_crop_removes_fractions_of_the_screen():
    cropped = collect_observations(make_envs([1], height=60, crop_top=1 / 6, crop_bottom=10 / 84))
    uncropped = collect_observations(make_envs([1]))
    assert np.array_equal(cropped, uncropped[..., 14:74, :])
    for height in range(8, 14):
        assert make_envs([1], height=height, crop_top=0.4).frames.shape == (1, height, 84)


def test_each_env_depends_on_its_own_seed_and_on_sticky_actions():
    first, second = collect_observations(make_envs([1, 50], sticky=0.25))
    assert np.array_equal(second, collect_observations(make_envs([50], sticky=0.25))[0])
    assert not np.array_equal(second, first)
    assert not np.array_equal(second, collect_observations(make_envs([50]))[0])


def test_ids_have_the_sticky_actions_and_roms_of_the_gymnasium_registry():
    games_and_roms = set()
    for env_id, spec in gymnasium.registry.items():
        atari_id = parse_atari_id(env_id)
        assert bool(atari_id) == ("ale_py" in str(spec.entry_point)), env_id
        if atari_id:
            assert atari_id.sticky == spec.kwargs["repeat_action_probability"], env_id
            assert atari_id.has_random_frame_skip == isinstance(spec.kwargs["frameskip"], tuple), env_id
            games_and_roms.add((atari_id.game, spec.kwargs["game"]))
    games, roms = zip(*games_and_roms, strict=True)
    assert len(set(games)) == len(set(roms)) == len(games_and_roms) > 100


@pytest.mark.parametrize(
    ("env_settings", "expected_sticky"),
    [
        ({"id": "ALE/Pong-v5"}, 0.25),
        ({"id": "ale_py:ALE/Pong-v5"}, 0.25),
        ({"id": "ALE/Pong"}, 0.25),
        ({"id": "Pong-v4"}, 0),
        ({"id": "PongDeterministic-v4"}, 0),
        ({"id": "PongNoFrameskip-v4"}, 0),
        ({"id": "PongNoFrameskip-v0"}, 0.25),
        ({"id": "ALE/Pong-v5", "sticky": 0}, 0),
        ({"id": "PongNoFrameskip-v4", "sticky": 0.25}, 0.25),
    ],
)
def test_the_id_sets_sticky_actions_unless_they_are_overridden(env_settings, expected_sticky):
    envs = make_envs([5], **env_settings)
    reference = AtariVectorEnv("pong", 1, use_fire_reset=False, repeat_action_probability=expected_sticky)
    reference.reset(seed=5)
    for actions in np.random.default_rng(0).integers(6, size=(60, 1)):
        envs.step(actions)
        assert np.array_equal(envs.observations, reference.step(actions)[0])


@pytest.mark.parametrize(
    ("argument", "expected_fix"),
    [
        ("env.id=ALE/Pong-v4", "env.id=ALE/Pong-v5"),
        ("env.id=ALE/pong-v5", "env.id=ALE/Pong-v5"),
        ("env.id=space_invaders", "env.id=ALE/SpaceInvaders-v5"),
        ("env.id=PnogNoFrameskip-v4", "env.id=PongNoFrameskip-v4"),
        ("env.kwargs.frameskip=2", "env.frame_skip=2"),
        ("env.kwargs.repeat_action_probability=0", "env.sticky=0"),
    ],
)
def test_a_wrong_id_or_argument_is_rejected_with_a_fix_that_works(argument, expected_fix, assert_rejected, tmp_path):
    message = assert_rejected("train", "atari-nature", argument, "--inline", "--out", tmp_path / "run")
    assert re.sub(r"did you mean (.*)\?", r"use env.id=\1", message).endswith(f"use {expected_fix}")
    settings = make_settings(keys.parse_overrides([expected_fix]), preset="atari-nature")
    assert VectorEnv(settings.env, [0]).observations.shape == (1, 4, 84, 84)


@pytest.mark.parametrize(
    ("argument", "expected_text"),
    [("mode=3", "choose from 0, 1"), ("difficulty=hard", "are integers"), ("sound_obs=true", "takes mode, difficulty")],
)
def test_an_invalid_option_is_rejected(argument, expected_text, assert_rejected, tmp_path):
    assert expected_text in assert_rejected("train", "pong", f"env.kwargs.{argument}", "--inline", "--out", tmp_path)


@pytest.mark.parametrize(
    ("preset", "env_id", "expected_text"),
    [("atari", "Pong-v4", "2 to 4 at random"), ("gym", "ale_py:ALE/Pong-v5", "without Atari preprocessing")],
)
def test_an_id_that_is_played_in_an_unexpected_way_gets_a_notice(preset, env_id, expected_text):
    _, notices = adapt_request_to_env(RunRequest.from_preset(preset, {"env.id": env_id}))
    assert expected_text in notices[0]


def test_mode_difficulty_actions_and_ram_match_gymnasiums_env():
    options = {"mode": 4, "difficulty": 1, "full_action_space": True}
    envs = make_envs([1], id="Breakout-ramNoFrameskip-v4", noop_max=0, kwargs_by_name=options)
    reference = gymnasium.make("BreakoutNoFrameskip-v4", obs_type="ram", frameskip=4, **options)
    default_reference = gymnasium.make("BreakoutNoFrameskip-v4", obs_type="ram", frameskip=4, full_action_space=True)
    reference.reset(seed=1)
    default_reference.reset(seed=1)
    for action in np.random.default_rng(0).integers(18, size=40):
        envs.step(np.array([action]))
        assert np.array_equal(envs.frames[0], reference.step(action)[0])
        assert not np.array_equal(envs.frames[0], default_reference.step(action)[0])


def test_the_emulator_gives_the_frames_of_the_vector_env():
    options = {"full_action_space": True}
    expected = collect_observations(make_envs([1, 2], noop_max=0, kwargs_by_name=options))
    envs = make_envs([1, 2], noop_max=0, kwargs_by_name=options | {"mode": 0})
    assert len(envs.spec.actions) == 18
    assert np.abs(collect_observations(envs).astype(int) - expected).max() <= 1  # the resize rounds differently


@pytest.mark.parametrize("env_id", ["PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_pong_has_its_paddle_keys_under_each_id(env_id):
    envs = make_envs([1], "interactive", id=env_id)
    assert envs.renderer.keys[envs.spec.actions.index("right")] == {"ArrowUp"}


def test_reset_reactivates_deselected_envs():
    envs = make_envs([1, 2, 3], "evaluate")
    envs.select_envs(np.array([False, False, True]))
    collect_observations(envs, 10)
    envs.reset([4, 5])
    assert np.array_equal(collect_observations(envs), collect_observations(make_envs([4, 5])))


def test_score_is_unclipped_and_covers_all_lives():
    envs = make_envs([3], id="SpaceInvadersNoFrameskip-v4")
    reference = AtariVectorEnv("space_invaders", 1, use_fire_reset=False, reward_clipping=False)
    reference.reset(seed=3)
    rng = np.random.default_rng(0)
    rewards = []
    expected_score = 0
    life_counts = set()
    while envs.step_types[0] == StepType.MID:
        actions = rng.integers(6, size=1)
        rewards.append(envs.step(actions)[0])
        _, reference_rewards, _, _, info = reference.step(actions)
        expected_score += reference_rewards[0]
        life_counts.add(info["lives"][0])
    assert envs.step_types[0] == StepType.TERMINATED
    assert life_counts >= {1, 2, 3}
    assert max(rewards) == 1
    assert envs.get_episode(0, 0).score == expected_score > sum(rewards)


@pytest.mark.parametrize("mode", ["train", "evaluate"])
def test_truncation_returns_the_final_frame_and_then_resets(mode):
    envs = make_envs([1, 2], mode, max_steps=30)
    noop_actions = np.array([0, 0])
    assert np.array_equal(collect_observations(envs, 30), collect_observations(make_envs([1, 2]), 30))
    assert envs.step_types.tolist() == [StepType.TRUNCATED] * 2

    assert envs.step(noop_actions).tolist() == [0, 0]
    assert envs.lengths.tolist() == [0, 0]
    assert envs.frames.any()
    assert not envs.observations[:, :3].any()
    for _ in range(30):
        assert envs.step_types.tolist() == [StepType.MID] * 2
        envs.step(noop_actions)
    assert envs.step_types.tolist() == [StepType.TRUNCATED] * 2


def test_auto_fire_starts_each_life_and_reward_life_does_not_change_the_score():
    envs = make_envs([1], id="BreakoutNoFrameskip-v4", fire=True, reward_life=-1, max_steps=2000)
    rewards = []
    while envs.step_types[0] == StepType.MID:
        rewards.append(envs.step(np.array([0]))[0])
    assert envs.step_types[0] == StepType.TERMINATED
    assert rewards.count(-1) == 5
    assert envs.scores[0] == rewards.count(1)
