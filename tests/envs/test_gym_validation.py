"""A broken env gets one line before a run starts, and the fix that the line names works."""

import shlex

import numpy as np
import pytest
from gymnasium import spaces

from dinoherd import BadInput, RunFailed
from dinoherd.configs import keys
from dinoherd.envs.gym.probe import probe_env
from dinoherd.envs.vector_env import VectorEnv
from tests.helpers import make_settings

MODULE = "tests.envs.gym_envs"
IMAGE_SPACE = spaces.Box(0, 255, (4, 6), np.uint8)
MASK_OF_THREE = {"info": {"action_mask": [1, 1, 0]}}
WITH_SEQUENCE = {
    "observation_space": spaces.Dict(coin=spaces.Discrete(2), history=spaces.Sequence(spaces.Discrete(2))),
    "observation": {"coin": 0, "history": ()},
}


def make_scripted_config(**kwargs):
    return {"env.id": f"{MODULE}:Scripted"} | {f"env.kwargs.{name}": value for name, value in kwargs.items()}


def probe(*layers):
    return probe_env(make_settings(*layers).env)


def get_rejection(*layers):
    with pytest.raises(BadInput) as error:
        probe(*layers)
    return str(error.value)


@pytest.mark.parametrize("name", ["OldReset", "OldResetResult", "OldStep", "TimeLimitedOldStep-v0"])
def test_the_old_api_is_rejected_before_the_run_exists(name, assert_rejected, tmp_path):
    message = assert_rejected("train", "gym", f"env.id={MODULE}:{name}", "--inline", "--out", tmp_path / "run")
    assert "old Gym API" in message
    assert "reset(self, *, seed=None, options=None)" in message  # as in CoinEnv, from which these envs derive
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kwargs", "expected_text", "fix"),
    [
        (
            {"observation": np.zeros(2)},
            "shape (2,), and observation_space declares (1,)",
            {"observation_space": spaces.Box(0, 1, (2,))},
        ),
        (
            {"observation_space": IMAGE_SPACE, "observation": np.zeros((6, 4), np.uint8)},
            "shape (6, 4), and observation_space declares (4, 6)",
            {"observation": np.zeros((4, 6), np.uint8)},
        ),
        (
            {"observation_space": IMAGE_SPACE, "observation": np.full((4, 6), 0.5)},
            "float64 with the value 0.5, and observation_space declares uint8",
            {"observation_space": spaces.Box(0, 1, (4, 6))},
        ),
        (
            {"observation_space": spaces.Dict(a=spaces.Discrete(2)), "observation": {"b": 0}},
            "without the field a",
            {"observation": {"a": 0}},
        ),
        ({"observation_space": spaces.Discrete(2), "observation": 2}, "declares Discrete(2)", {"observation": 1}),
        ({"observation": None, "first_step": 3}, "step() of env.id=", {"observation": [0]}),
        ({"observation": [np.nan]}, "an observation that is NaN", {"observation": [0]}),
        ({"reward": None}, "the reward None, and one number is expected", {"reward": 1.0}),
        ({"reward": np.ones(2)}, "the reward array([1., 1.])", {"reward": 1.0}),
        ({"reward": np.inf}, "a reward that is NaN or infinite", {"reward": 1.0}),
        (MASK_OF_THREE, "3 flags, and 2 are expected", {"info": {"action_mask": [1, 0]}}),
        ({"info": {"action_mask": [0, -np.inf]}}, "only 0 and 1", {"info": {"action_mask": [1, 0]}}),
        ({"info": {"action_mask": [1, 1]}, "first_step": 1}, "not from reset()", {"first_step": 0}),
        ({"action_space": 2}, "action_space=2", {"action_space": spaces.Discrete(2)}),
        (
            {"action_space": spaces.MultiBinary(13)},
            "the limit is 4,096 combinations",
            {"action_space": spaces.MultiBinary(12)},
        ),
        (
            {"observation_space": spaces.Discrete(10**9), "observation": 0},
            "declare it as a Box",
            {"observation_space": spaces.Box(0, 10**9, (), np.int64)},
        ),
    ],
)
def test_an_invalid_output_is_rejected_until_the_env_is_fixed(kwargs, expected_text, fix):
    assert expected_text in get_rejection(make_scripted_config(**kwargs))
    assert probe(make_scripted_config(**kwargs | fix)).notices == []


@pytest.mark.parametrize(
    ("config", "hint_prefix"),
    [
        ({"env.id": "Pendulum-v1"}, "add "),
        ({"env.id": "Pendulum-v1", "env.wrappers": [f"{MODULE}:ScaleReward"]}, "add "),
        (make_scripted_config(action_space=spaces.Box(-1, 1, (8,))), "add "),
        (make_scripted_config(**MASK_OF_THREE), "or set "),
        (make_scripted_config(info={"action_mask": [1, 1]}, first_step=1), "or set "),
        (make_scripted_config(**WITH_SEQUENCE) | {"env.flatten": True}, "set "),
    ],
)
def test_a_suggested_setting_works_as_typed_in_a_shell(config, hint_prefix):
    arguments = shlex.split(get_rejection(config).rpartition(hint_prefix)[2])
    assert probe(config, keys.parse_overrides(arguments)).step_seconds > 0


@pytest.mark.parametrize(
    ("key", "value", "expected_value"),
    [
        ("env.id", "Cartpole-v1", "CartPole-v1"),
        ("env.id", f"{MODULE}:Coin-v1", f"{MODULE}:Coin-v0"),
        ("env.wrappers", f"{MODULE}:ScaleRewards", "ScaleReward"),
    ],
)
def test_a_misspelled_name_gets_one_that_works(key, value, expected_value):
    config = {"env.id": "CartPole-v1", key: value}
    assert get_rejection(config).endswith(f"did you mean {expected_value}?")
    corrected_value = expected_value if key == "env.id" else f"{MODULE}:{expected_value}"
    assert probe(config, {key: corrected_value}).notices == []


@pytest.mark.parametrize(
    ("config", "expected_text"),
    [
        ({"env.wrappers": "ScaleReward"}, "write module:Name"),
        ({"env.wrappers": f"{MODULE}:ScaleReward(open('file'))"}, "literal arguments"),
        ({"env.wrappers": f"{MODULE}:ScaleReward(size=3)"}, "unexpected keyword argument 'size'"),
        ({"env.wrappers": "builtins:str"}, "returned a builtins.str, and a gymnasium.Env is expected"),
        ({"env.id": "builtins:dict"}, "returned a builtins.dict"),
        ({"env.id": f"{MODULE}:make_constant_reward_env"}, "missing 1 required positional argument"),
        ({"env.id": f"{MODULE}:Masked", "env.masks": False}, "gym_envs.py:"),
        (make_scripted_config(observation_space=spaces.Text(5), observation="hi"), "no numeric field"),
        (make_scripted_config(action_space=spaces.Box(-np.inf, np.inf, (1,))), "offers a Discrete space"),
    ],
)
def test_an_env_that_cannot_be_built_or_played_is_rejected(config, expected_text):
    assert expected_text in get_rejection({"env.id": "CartPole-v1"}, config)


def test_a_wrapper_makes_text_observations_usable():
    config = make_scripted_config(observation_space=spaces.Text(5), observation="hi")
    assert probe(config, {"env.wrappers": "gymnasium.wrappers:FlattenObservation"}).notices == []


@pytest.mark.parametrize(
    "kwargs",
    [
        {"observation": [0.25], "reward": np.array([2.0])},
        {"observation": np.float64(0.25), "reward": np.int8(2)},
        {"observation": np.array([[0.25]]), "reward": [2], "info": None},
    ],
)
def test_an_unambiguous_output_of_another_type_is_converted(kwargs):
    envs = VectorEnv(make_settings(make_scripted_config(**kwargs)).env, [0, 1])
    assert envs.step(np.array([0, 1])).tolist() == [2, 2]
    assert envs.frames.tolist() == [[0.25], [0.25]]


@pytest.mark.parametrize(
    ("kwargs", "expected_text"), [({"observation": np.zeros(3)}, r"shape \(3,\)"), ({"reward": None}, "reward None")]
)
def test_an_output_that_becomes_invalid_later_stops_the_run(kwargs, expected_text):
    envs = VectorEnv(make_settings(make_scripted_config(first_step=30, **kwargs)).env, [0])
    with pytest.raises(RunFailed, match=expected_text):
        for _ in range(40):
            envs.step(np.array([0]))
