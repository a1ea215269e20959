import json

import pytest

import dinoherd
from dinoherd.learner.learner import Learner
from tests.faults import read_eval_scores
from tests.helpers import CUE, SMALL, read_csv_rows

VANILLA_DQN = {"model.dueling": False, "returns.double": False, "returns.n": 1, "replay.alpha": 0}
CHECKPOINT = "checkpoints/learner.safetensors"
POLICY = "policy.safetensors"


@pytest.mark.parametrize("overrides", [{}, VANILLA_DQN, {"learner.precision": "bf16", "model.standardize": True}])
def test_a_toy_env_is_learned_from_pixels(overrides, tmp_path):
    run = dinoherd.train(
        "gym", CUE | overrides | {"env.kwargs.correct_reward": 3.0}, out=tmp_path, steps=800, inline=True
    )
    assert dinoherd.evaluate(run, {"env.id": CUE["env.id"]}).mean == 30


@pytest.mark.slow
def test_runs_are_identical_only_with_equal_seeds(tmp_path):
    def train_and_read_outputs(name, seed):
        # The network is large enough for the batch to be split into two shards.
        sharded = {"model.hidden": [512, 512], "learner.batch_size": 128, "learner.threads": 2, "actors.count": 2}
        overrides = SMALL | sharded | {"seed": seed, "eval.every": 300, "eval.share": 1}
        run_path = dinoherd.train("cartpole", overrides, out=tmp_path / name, steps=1500, inline=True).path
        return {
            "episodes": [row | {"seconds": ""} for row in read_csv_rows(run_path / "episodes.csv")],
            "policy": (run_path / POLICY).read_bytes(),
            "checkpoint": (run_path / CHECKPOINT).read_bytes(),
        }

    reference = train_and_read_outputs("reference", seed=1)
    same_seed = train_and_read_outputs("same_seed", seed=1)
    other_seed = train_and_read_outputs("other_seed", seed=2)
    assert same_seed == reference
    assert all(other_seed[name] != reference[name] for name in reference)


def test_the_summary_and_the_tables_agree(cartpole_run):
    summary = json.loads((cartpole_run.path / "summary.json").read_text())
    assert (summary["format"], summary["state"]) == (1, "finished")
    assert 600 <= summary["env_steps"] < 600 + 32
    expected_samples = (summary["env_steps"] - 100) * 8 // 32 * 32  # 8 per step after the warm-up, in full batches
    assert summary["learner_samples"] == 32 * summary["updates"] == expected_samples
    assert int(read_csv_rows(cartpole_run.path / "progress.csv")[-1]["env_steps"]) == summary["env_steps"]
    episodes = read_csv_rows(cartpole_run.path / "episodes.csv")
    assert list(episodes[0]) == ["seconds", "env_steps", "kind", "score", "length", "epsilon"]
    assert all(float(row["score"]) == int(row["length"]) for row in episodes)
    assert summary["best_score"] == sum(read_eval_scores(cartpole_run.path)) / 4


def test_the_best_evaluated_policy_is_kept(tmp_path):
    overrides = SMALL | {"eval.every": 100, "eval.share": 1, "learner.lr": 0.05}
    run = dinoherd.train("cartpole", overrides, out=tmp_path, steps=3000, inline=True)
    scores = read_eval_scores(tmp_path)
    mean_scores = [sum(scores[start : start + 4]) / 4 for start in range(0, len(scores), 4)]
    assert run.summary.best_score == max(mean_scores) > mean_scores[-1]
    assert f'score\\":{max(mean_scores)}'.encode() in (tmp_path / POLICY).read_bytes()


def test_initial_weights_remain_the_policy_if_training_degrades_them(tmp_path):
    pretrained = dinoherd.train("gym", CUE, out=tmp_path / "pretrained", steps=800, inline=True)
    divergent = CUE | {"learner.lr": 1}
    run = dinoherd.train("gym", divergent, out=tmp_path / "run", init=pretrained.path, steps=200, inline=True)
    scores = read_eval_scores(run.path)
    assert sum(scores[-4:]) < sum(scores[:4]) == 40
    assert dinoherd.evaluate(run, {"env.id": CUE["env.id"]}).mean == 10


def test_nan_in_the_learner_fails_the_run_and_preserves_the_last_checkpoint(tmp_path, monkeypatch):
    checkpoint_path = tmp_path / CHECKPOINT
    valid_checkpoints = []
    original_step = Learner.step

    def inject_nan_after_first_checkpoint(learner):
        if checkpoint_path.exists() and not valid_checkpoints:
            valid_checkpoints.append(checkpoint_path.read_bytes())
            for parameter in learner._state.target_network.head.parameters():
                parameter.data.fill_(float("nan"))
        original_step(learner)

    monkeypatch.setattr(Learner, "step", inject_nan_after_first_checkpoint)
    with pytest.raises(dinoherd.RunFailed, match=r"NaN.*learner\.lr"):
        dinoherd.train("cartpole", SMALL | {"checkpoint_seconds": 1}, out=tmp_path, minutes=1, inline=True)
    assert [checkpoint_path.read_bytes()] == valid_checkpoints
    assert json.loads((tmp_path / "summary.json").read_text())["state"] == "failed"
