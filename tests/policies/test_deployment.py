"""Envs with fields, masks and awkward scales, from training to `make_env`, `policy.act` and ONNX Runtime."""

import json
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from ale_py import ALEInterface, roms
from ale_py.vector_env import AtariVectorEnv

import dinoherd
from dinoherd.envs.policy_env import _format_mask
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.policies.observations import read_observations
from dinoherd.policies.screen_resize import ScreenResize
from dinoherd.specs import EnvSpec, MultiAction
from tests.helpers import SMALL, make_settings

NESTED = {"env.id": "tests.structured_envs:NestedEnv-v0"}
MASKED = {"env.id": "tests.structured_envs:MaskedEnv-v0"}


def train_briefly(overrides, output_directory, steps=600):
    overrides = SMALL | {"returns.gamma": 0.5, "returns.n": 1, "learner.lr": 5e-3} | overrides
    return dinoherd.train("gym", overrides, out=output_directory, steps=steps, inline=True)


def play_episodes(env, select_action, episode_count):
    scores = []
    for _ in range(episode_count):
        observation, _ = env.reset()
        scores.append(0)
        is_done = False
        while not is_done:
            assert observation in env.observation_space
            observation, reward, terminated, truncated, _ = env.step(select_action(observation))
            scores[-1] += reward
            is_done = terminated or truncated
    return scores


@pytest.fixture(scope="module")
def nested_run(tmp_path_factory):
    return train_briefly(NESTED | {"model.channels": [8, 8, 8]}, tmp_path_factory.mktemp("nested"), steps=800)


@pytest.fixture(scope="module")
def masked_run(tmp_path_factory):
    overrides = MASKED | {"env.stack": 2, "loss.munchausen_alpha": 0.9, "eval.epsilon": 0.5}
    return train_briefly(overrides, tmp_path_factory.mktemp("masked"))


@pytest.mark.parametrize("name", ["ByteGridEnv", "OffsetFeatureEnv"])
def test_inputs_of_any_scale_are_learned(name, tmp_path):
    assert train_briefly({"env.id": f"tests.structured_envs:{name}-v0"}, tmp_path).summary.best_score == 10


def test_a_dict_policy_acts_in_the_original_env_and_in_make_env(nested_run):
    policy = dinoherd.load(nested_run)
    assert policy.observation_shape == {"screen": (36, 36, 3), "state.0": (), "state.1": (3,)}
    with closing(dinoherd.make_env(nested_run, NESTED)) as env:
        assert play_episodes(env, policy.act, 2) == [10, 10]

    observation, _ = gymnasium.make(NESTED["env.id"]).reset(seed=0)
    assert policy.act(observation) in gymnasium.make(NESTED["env.id"]).action_space
    assert np.isinf(policy.scores(observation)).tolist() == [False, False, True] * 2
    del observation["screen"]
    with pytest.raises(dinoherd.BadInput, match=r"observations\['screen'\]"):
        policy.act(observation)


def test_a_users_encoder_gets_the_fields(tmp_path):
    overrides = NESTED | {
        "model.encoder": "tests.structured_envs:DictEncoder",
        "model.hidden": make_settings(NESTED).model.hidden,
    }
    run = train_briefly(overrides, tmp_path, steps=150)
    assert run.summary.updates > 0


def test_masks_hold_in_training_evaluation_and_act(masked_run):
    """The env raises on a masked action, and half of the evaluation's actions are random."""
    policy = dinoherd.load(masked_run)
    with closing(dinoherd.make_env(masked_run, MASKED)) as env:
        assert play_episodes(env, policy.act, 2) == [10, 10]
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)
    assert policy.act([[3, 3]] * 3, action_mask=[[1, 1, 1], [1, 0, 0], [0, 0, 0]]).tolist() == [2, 0, 2]
    with pytest.raises(dinoherd.BadInput, match="action_mask="):
        policy.act([3, 3])


def test_make_env_returns_the_mask_of_a_two_by_two_action_as_act_reads_it():
    multi_action = MultiAction((2,), (2, 2), (0, 0))
    spec = replace(EnvSpec.from_frame((1,), "uint8", 1, multi_action.list_names()), multi_action=multi_action)
    mask = np.array([False, True, False, True])
    assert read_observations([0], _format_mask(mask, spec), spec).action_masks.tolist() == [mask.tolist()]


def test_neat_reads_one_hot_fields_and_respects_masks(tmp_path):
    overrides = MASKED | {"neat.population": 16, "neat.games": 1}
    assert dinoherd.evolve("gym", overrides, out=tmp_path, steps=500).summary.best_score == 10


@pytest.mark.slow
def test_an_exported_dict_policy_takes_fields_and_masks(nested_run, tmp_path):
    session = onnxruntime.InferenceSession(dinoherd.export(nested_run, tmp_path / "policy.onnx"))
    with closing(dinoherd.make_env(nested_run, NESTED)) as env:
        observation, _ = env.reset()
    observation["action_mask"] = np.array([False, True, True, False, False, True])
    inputs = {
        "observations.screen": observation["screen"][None],
        "observations.state.0": observation["state"][0][None],
        "observations.state.1": observation["state"][1][None],
        "action_mask": observation["action_mask"][None],
    }
    (scores,), (action,) = session.run(None, inputs)
    policy = dinoherd.load(nested_run)
    assert scores == pytest.approx(policy.scores(observation), abs=1e-4)
    assert action.tolist() == policy.act(observation).tolist()
    settings = json.loads(session.get_modelmeta().custom_metadata_map["settings"])
    assert settings["env.id"] == NESTED["env.id"]
    assert not settings.keys() & {"env.sticky", "env.duck", "env.browser"}


@pytest.mark.slow
def test_make_env_and_onnx_on_raw_screens_repeat_the_episodes_of_eval(breakout_run, tmp_path):
    overrides = {"env.max_steps": 60, "eval.epsilon": 0}
    expected = dinoherd.evaluate(breakout_run, overrides, episodes=2)
    policy = dinoherd.load(breakout_run)
    with closing(dinoherd.make_env(breakout_run, overrides)) as env:
        assert play_episodes(env, policy.act, 2) == expected.scores
        observation, _ = env.reset(seed=expected.seeds[0])

    session = onnxruntime.InferenceSession(dinoherd.export(breakout_run, tmp_path / "p.onnx", raw_frames="gray"))
    stack = policy.settings.env.stack
    raw_env = AtariVectorEnv("breakout", 1, img_height=210, img_width=160, stack_num=stack, use_fire_reset=False)
    screens, _ = raw_env.reset(seed=expected.seeds[0])
    (scores,), _ = session.run(None, {"observations": screens})
    assert scores == pytest.approx(policy.scores(observation), abs=1e-5)


def test_raw_frames_need_an_ale_game(cartpole_run, tmp_path, assert_rejected):
    assert "omit it" in assert_rejected(
        "export", cartpole_run.path, "--out", tmp_path / "p.onnx", "--raw-frames", "rgb"
    )


@pytest.mark.parametrize(("height", "width", "crop_top"), [(84, 84, 0), (105, 80, 0), (35, 40, 0), (40, 50, 0.15)])
def test_the_exported_resize_equals_ales(height, width, crop_top):
    game = {"env.id": "ALE/Qbert-v5", "env.stack": 1}
    settings = make_settings(game, {"env.height": height, "env.width": width, "env.crop_top": crop_top}).env
    raw_settings = make_settings(game, {"env.height": 210, "env.width": 160}).env
    with closing(VectorEnv(settings, [0])) as envs, closing(VectorEnv(raw_settings, [0])) as raw_envs:
        actual = ScreenResize(settings, is_rgb=False)(torch.tensor(raw_envs.observations))
        np.testing.assert_array_equal(actual, envs.observations)


def test_the_exported_grayscale_conversion_equals_ales():
    ale = ALEInterface()
    ale.loadROM(roms.get_rom_path("qbert"))
    ale.act(0)
    settings = make_settings({"env.id": "ALE/Qbert-v5", "env.height": 210, "env.width": 160}).env
    actual = ScreenResize(settings, is_rgb=True)(torch.from_numpy(ale.getScreenRGB()))
    np.testing.assert_array_equal(actual, ale.getScreenGrayscale())
