from dataclasses import asdict

import pytest
import torch

from dinoherd.envs.vector_env import get_env_spec
from dinoherd.evaluation.evaluation import Evaluation, Scores
from dinoherd.metrics.reports import Episode
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import serialize_tensors
from dinoherd.policies.policy import Policy
from tests.fake_envs import CountingEnv
from tests.helpers import COUNTING, make_settings


def make_zero_policy(settings):
    """Returns a network whose weights are all zero, so that its greedy action is always 0."""
    spec = get_env_spec(settings.env)
    weights = {name: torch.zeros_like(tensor) for name, tensor in QNetwork(spec, settings.model).state_dict().items()}
    return Policy(spec, settings, serialize_tensors(weights))


def run_to_end(evaluation):
    while not evaluation.done:
        evaluation.step()
    return evaluation.episodes


def evaluate_zero_policy(settings, seeds):
    return Scores.from_episodes(run_to_end(Evaluation(make_zero_policy(settings), seeds)))


def test_scores_are_those_of_the_first_episode_of_each_seed_in_order():
    result = evaluate_zero_policy(make_settings(COUNTING), range(70))
    assert result.scores == [sum(range(CountingEnv.get_episode_length(seed, 0) + 1)) for seed in range(70)]
    assert result.capped == 0


def test_breakout_episodes_without_fire_are_counted_as_truncated():
    settings = make_settings({"env.id": "ALE/Breakout-v5", "env.max_steps": 300, "eval.epsilon": 0}, preset="pong")
    assert evaluate_zero_policy(settings, [1, 2]) == Scores([0, 0], 0, 0, capped=2)


@pytest.mark.parametrize(("preset", "overrides"), [("cartpole", {}), ("breakout", {"env.sticky": 0.25})])
def test_reused_envs_repeat_the_episodes_of_new_ones(preset, overrides):
    settings = make_settings(overrides | {"eval.epsilon": 1, "env.max_steps": 200}, preset=preset)
    policy = make_zero_policy(settings)
    evaluation = Evaluation(policy, [1, 2])
    expected_episodes = run_to_end(evaluation)
    evaluation.restart(policy)
    assert run_to_end(evaluation) == expected_episodes


def test_scores_keep_their_public_field_names_and_sum_fast_falls():
    episodes = [Episode(1, 5, 0, True, {"fast_falls": 2}), Episode(3, 5, 0, False, {"fast_falls": 5})]
    expected = {"scores": [1, 3], "mean": 2, "median": 2, "capped": 1, "fast_falls": 7}
    assert asdict(Scores.from_episodes(episodes)) == expected | {"seeds": None, "interrupted": None}
