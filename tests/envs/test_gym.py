"""The Gymnasium backends: observations, actions, masks and construction."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dinoherd.configs import keys, user_code
from dinoherd.envs.vector_env import VectorEnv, get_env_spec
from dinoherd.specs import StepType
from tests.helpers import make_settings

MODULE = "tests.envs.gym_envs"
DICT_ENV = {"env.id": "tests.fake_envs:DictObservationEnv-v0"}


def make_envs(name, overrides=None, seeds=(0,), mode="train", **kwargs):
    arguments = {f"env.kwargs.{key}": value for key, value in kwargs.items()}
    return VectorEnv(make_settings({"env.id": f"{MODULE}:{name}"}, overrides or {}, arguments).env, seeds, mode)


def get_masks(envs):
    return envs.spec.get_action_masks(envs.frames).astype(int).tolist()


def test_observations_are_unprocessed_by_default():
    envs = VectorEnv(make_settings({"env.id": "CartPole-v1"}).env, [7])
    reference = gymnasium.make("CartPole-v1")
    assert np.array_equal(envs.observations, [reference.reset(seed=7)[0]])
    envs.step(np.array([1]))
    assert np.array_equal(envs.observations, [reference.step(1)[0]])


def test_nested_fields_keep_their_dtypes_and_text_is_dropped():
    envs = make_envs("ImageAndText")
    assert [(field.name, field.shape, field.dtype, field.is_categorical) for field in envs.spec.fields] == [
        ("camera", (36, 36, 3), "uint8", False),
        ("sensors.0", (), "int64", True),
        ("sensors.1", (2,), "int8", False),
    ]
    values = envs.spec.unpack_frames(envs.frames)
    assert np.unique(values["camera"]).tolist() == [100, 250]
    assert (values["sensors.0"].tolist(), values["sensors.1"].tolist()) == ([3], [[0, 1]])
    assert (envs.spec.fields[1].lower, envs.spec.fields[1].upper) == (1, 3)


def test_flatten_gives_one_vector_that_keeps_float64_and_ignores_masks():
    envs = VectorEnv(make_settings(DICT_ENV, {"env.flatten": True}).env, [0])
    assert envs.step(np.array([0])).tolist() == [5]
    assert envs.observations.tolist() == [[0, 0, 1, 1 / 3]]
    assert not make_envs("Masked", {"env.flatten": True}).spec.has_action_mask


def test_kwargs_are_forwarded_and_an_id_without_a_version_is_the_latest():
    field = get_env_spec(make_settings({"env.id": "FrozenLake", "env.kwargs.map_name": "8x8"}).env).frame_field
    assert (field.is_categorical, field.lower, field.upper) == (True, 0, 63)


def test_frame_skip_reward_clipping_and_truncation():
    settings = make_settings(DICT_ENV, {"env.frame_skip": 3, "env.clip_rewards": True, "env.max_steps": 2})
    envs = VectorEnv(settings.env, [0])
    assert [envs.step(np.array([0]))[0] for _ in range(2)] == [1, 1]
    assert envs.scores[0] == 30
    assert envs.step_types[0] == StepType.TRUNCATED


@pytest.mark.parametrize("source", ["info", "field", "method"])
def test_masks_follow_each_step_and_reset(source):
    envs = make_envs("Masked", source=source)
    assert "action_mask" not in [field.name for field in envs.spec.fields]
    for step in range(10):
        assert get_masks(envs) == [[1, 1, step % 2, 1 - step % 2]]
        envs.step(np.array([0]))
    assert envs.step_types[0] == StepType.TERMINATED
    envs.step(np.array([0]))
    assert get_masks(envs) == [[1, 1, 0, 1]]
    assert not make_envs("Masked", {"env.masks": False}, source=source).spec.has_action_mask


def test_frame_skip_stops_repeating_an_action_that_becomes_masked():
    envs = make_envs("Masked", {"env.frame_skip": 4})
    envs.step(np.array([3]))
    assert get_masks(envs) == [[1, 1, 1, 0]]


@pytest.mark.parametrize("mask", [np.array([0, 1, 1, 0, 1]), ([0, 1], [1, 0, 1]), np.array([0, 0, 0, 1, 0, 1])])
def test_the_mask_of_a_multi_discrete_action_covers_its_combinations(mask):
    envs = make_envs("Scripted", action_space=spaces.MultiDiscrete([2, 3]), info={"action_mask": mask})
    assert [name for name, flag in zip(envs.spec.actions, *get_masks(envs), strict=True) if flag] == ["1,0", "1,2"]


@pytest.mark.parametrize(("name", "suffix"), [("MultiDiscreteAction", "-1"), ("MultiBinaryAction", "1")])
def test_an_action_index_selects_the_combination_that_it_names(name, suffix):
    envs = make_envs(name)
    for _ in range(10):
        envs.step(np.array([envs.spec.actions.index(f"{envs.frames[0, 0]:.0f},{suffix}")]))
    assert envs.scores[0] == 10


@pytest.mark.parametrize(
    "argument",
    [
        f'["{MODULE}:ScaleReward", "{MODULE}:ScaleReward(3, offset=1)"]',
        f"[{MODULE}:ScaleReward, {MODULE}:ScaleReward(3, offset=1)]",
        f"{MODULE}:ScaleReward,{MODULE}:ScaleReward(factor=3,offset=1)",
    ],
)
def test_wrappers_apply_to_a_factory_innermost_first(argument):
    overrides = keys.parse_overrides([f"env.wrappers={argument}"])
    assert make_envs("make_constant_reward_env", overrides, reward=5).step(np.array([0])).tolist() == [31]


def test_saved_wrappers_are_code_that_must_be_named_again(tmp_path):
    config = keys.to_flat(make_settings({"env.id": "CartPole-v1", "env.wrappers": ["a:B", "c.d:E(x=1, y=2)"]}))
    assert user_code.list_module_references(config) == ["a:B", "c.d:E(x=1, y=2)"]
    with pytest.raises(ValueError, match="if you trust it") as error:
        user_code.require_trusted(tmp_path, config, {})
    overrides = keys.parse_overrides([str(error.value).partition("add ")[2].strip("'")])
    user_code.require_trusted(tmp_path, config, overrides)
    assert keys.build_settings(overrides).env.wrappers == config["env.wrappers"]


def test_a_vector_entry_point_trains_with_the_same_episode_edges():
    envs = make_envs("Vectorized-v0", seeds=[0, 1, 2])
    actions = np.zeros(3, np.int64)
    assert [envs.step(actions)[0] for _ in range(10)] == [7] * 10
    assert envs.step_types.tolist() == [StepType.TERMINATED] * 3
    assert envs.step(actions).tolist() == envs.frames.ravel().tolist() == [0, 0, 0]
    assert envs.step(actions).tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "evaluate"},
        {"seeds": [1, 1]},
        {"overrides": {"env.max_steps": 5}},
        {"overrides": {"env.frame_skip": 2}},
        {"overrides": {"env.wrappers": [f"{MODULE}:ScaleReward"]}},
        {"autoreset_mode": "SameStep"},
        {"argument_of_the_single_env": 1},
    ],
)
def test_single_envs_replace_a_vector_entry_point_that_would_differ(options):
    envs = make_envs("Vectorized-v0", **{"seeds": [0, 1]} | options)
    assert envs.step(np.array([0, 0])).max() <= 2


def test_an_id_with_only_a_vector_entry_point_is_evaluated():
    envs = make_envs("OnlyVectorized-v0", seeds=[0, 1], mode="evaluate")
    envs.select_envs(np.array([False, True]))
    for _ in range(10):
        envs.step(np.array([0]))
    assert (envs.scores.tolist(), envs.step_types.tolist()) == ([70], [StepType.TERMINATED])


def test_an_exclusive_env_behaves_as_it_does_in_this_process():
    reference = make_envs("Masked", seeds=[3, 4], source="method")
    with closing(make_envs("Exclusive", {"env.exclusive": True}, seeds=[3, 4], source="method")) as envs:
        for _ in range(12):
            assert np.array_equal(envs.frames, reference.frames)
            assert np.array_equal(envs.step(np.array([0, 1])), reference.step(np.array([0, 1])))
