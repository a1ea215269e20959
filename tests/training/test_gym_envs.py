"""Whole runs on each kind of Gymnasium env."""

import pytest

import dinoherd
from dinoherd.training.env_sizing import compute_slow_env_config
from tests.helpers import SMALL, make_settings

MODULE = "tests.envs.gym_envs"


def train_inline(name, output_directory, overrides, **options):
    """Returns the run and its notices."""
    notices = []
    config = {"env.id": f"{MODULE}:{name}"} | overrides
    return dinoherd.train(
        "gym", config, out=output_directory, inline=True, on_notice=notices.append, **options
    ), notices


@pytest.mark.parametrize("name", ["BinaryBoard", "LargeFeature", "ImageAndText", "Masked", "MultiDiscreteAction"])
def test_the_optimal_policy_is_learned(name, tmp_path):
    overrides = SMALL | {"returns.gamma": 0.5, "returns.n": 1, "learner.lr": 3e-3}
    if name == "ImageAndText":
        overrides["model.channels"] = [8, 8, 8]
    run, notices = train_inline(name, tmp_path, overrides, steps=900)
    assert run.summary.best_score == 10
    assert any("Dropped" in notice and "mission" in notice for notice in notices) == (name == "ImageAndText")


def test_an_exclusive_env_trains_and_evaluates_in_one_process_and_resumes(tmp_path):
    overrides = {key: value for key, value in SMALL.items() if key != "actors.games"}
    run, notices = train_inline("Exclusive", tmp_path, overrides, steps=150)
    assert "env.exclusive=true actors.games=1 eval.games=1" in notices[0]
    assert run.summary.updates > 0
    assert len(dinoherd.evaluate(run, {"env.id": f"{MODULE}:Exclusive"}, episodes=3).scores) == 3
    resumed, _ = train_inline("Exclusive", tmp_path, overrides, steps=150, resume=True)
    assert resumed.settings == run.settings


def test_a_slow_env_keeps_every_step_and_a_run_without_updates_says_why(tmp_path):
    overrides = {"eval.episodes": 1, "env.max_steps": 2, "replay.warmup": 500, "replay.chunk_steps": 64}
    run, notices = train_inline("Slow", tmp_path, overrides, minutes=0.01)
    assert run.settings.actors.games < make_settings({"env.id": "CartPole-v1"}).actors.games
    assert run.settings.replay.chunk_steps == 64
    assert 0 < run.summary.env_steps < 64 * run.settings.actors.games
    assert f"its {run.summary.env_steps} steps did not exceed replay.warmup=500" in notices[-1]


@pytest.mark.parametrize("step_seconds", [0.005, 0.1, 1.0])
def test_a_slow_envs_chunk_takes_a_few_seconds(step_seconds):
    base = {"env.id": "CartPole-v1"}
    assert compute_slow_env_config(make_settings(base), 0.001) == {}
    settings = make_settings(base, compute_slow_env_config(make_settings(base), step_seconds))
    assert 2 < settings.actors.games * settings.replay.chunk_steps * step_seconds <= 4.1
    assert settings.eval.games * step_seconds <= 2
