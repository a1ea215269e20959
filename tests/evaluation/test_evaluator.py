"""The evaluator in inline runs. `tests/cluster/test_evaluator_faults.py` covers the Ray worker."""

import math

import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.evaluation import progress
from dinoherd.policies.file import encode_policy, read_saved_score
from tests.faults import (
    FREQUENT_EVALUATIONS,
    make_faulty_overrides,
    read_eval_scores,
    read_saved_counters,
    request_fault,
)
from tests.faulty_envs import EPISODE_LENGTH, FaultyEnv
from tests.helpers import SMALL


@pytest.fixture
def overrides(tmp_path):
    return make_faulty_overrides(tmp_path, evaluator_only=True) | FREQUENT_EVALUATIONS


def test_envs_are_opened_once_for_all_evaluations(overrides, tmp_path):
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", steps=600, inline=True)
    assert len(read_eval_scores(run.path)) > 2 * SMALL["eval.episodes"]
    expected_count = 3 + SMALL["actors.games"] + SMALL["eval.episodes"]  # two are validated, and one provides the spec
    assert len((tmp_path / "opened").read_text().splitlines()) == expected_count


def test_exception_restarts_the_evaluation(overrides, tmp_path):
    request_fault(tmp_path, "raise")
    notices = []
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", steps=300, inline=True, on_notice=notices.append)
    assert notices == ["Restarting the evaluator, which raised ConnectionError('the simulator closed the connection')"]
    assert (run.summary.state, run.summary.restarts, run.summary.best_score) == ("finished", 1, EPISODE_LENGTH)


def test_repeated_exception_saves_and_fails_the_run(overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(FaultyEnv, "pop_fault", lambda env: "raise" if env.np_random_seed in env.faulty_seeds else None)
    with pytest.raises(dinoherd.RunFailed, match=r"the evaluator keeps failing.*ConnectionError"):
        dinoherd.train("gym", overrides, out=tmp_path / "run", minutes=1, inline=True)
    assert read_saved_counters(tmp_path / "run").updates > 0


def test_nan_reward_saves_and_fails_the_run(overrides, tmp_path):
    request_fault(tmp_path, "nan")
    with pytest.raises(dinoherd.RunFailed, match="a reward that is NaN"):
        dinoherd.train("gym", overrides, out=tmp_path / "run", steps=600, inline=True)
    assert read_saved_counters(tmp_path / "run").updates > 0
    assert read_eval_scores(tmp_path / "run") == []


def test_nan_fitness_fails_a_neat_run(tmp_path):
    request_fault(tmp_path, "nan")
    overrides = {"env.id": "tests.faulty_envs:FaultyEnv-v0", "env.kwargs.directory": str(tmp_path)}
    overrides["env.kwargs.faulty_seeds"] = generate_env_seeds(1, SeedSplit.TRAINING, 1)
    with pytest.raises(dinoherd.RunFailed, match="a reward that is NaN"):
        dinoherd.evolve("gym", overrides | {"neat.population": 8}, out=tmp_path / "run", steps=500)


def test_policy_that_was_saved_with_a_nan_score_is_replaced(tmp_path):
    run = dinoherd.train("cartpole", SMALL, out=tmp_path, steps=200, inline=True)
    policy_path = tmp_path / "policy.safetensors"
    policy_path.write_bytes(encode_policy(dinoherd.load(run), 200, math.nan))
    best_score = dinoherd.resume(run, steps=100).summary.best_score
    assert read_saved_score(policy_path) == best_score > 0


def test_baseline_is_evaluated_even_if_training_ends_first(tmp_path):
    overrides = SMALL | {"eval.episodes": 200}
    pretrained = dinoherd.train("cartpole", SMALL, out=tmp_path / "pretrained", steps=200, inline=True)
    run = dinoherd.train("cartpole", overrides, out=tmp_path / "run", init=pretrained.path, steps=1, inline=True)
    assert len(read_eval_scores(run.path)) == 2 * 200


def test_long_evaluation_shows_progress_in_train_and_eval(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "FOREGROUND_INTERVAL_SECONDS", 0)
    overrides = SMALL | {"env.id": "MountainCar-v0", "env.max_steps": 50}
    notices = []
    run = dinoherd.train("gym", overrides, out=tmp_path, steps=200, inline=True, on_notice=notices.append)
    assert notices == ["Evaluating: 0 of 4 episodes finished, now at step 32; env.max_steps=50 limits an episode"]

    assert main(["eval", str(run.path), "--episodes", "2"]) == 0
    assert "0 of 2 episodes finished, now at step 49; env.max_steps=50" in capsys.readouterr().err
