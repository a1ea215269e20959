"""Every loss and head through whole runs."""

import re

import gymnasium
import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import dinoherd
from tests.helpers import CUE, ROOT, SMALL, read_csv_rows
from tests.learner.agents import AGENTS


class LotteryEnv(gymnasium.Env):
    """Two steps. The return is 2, plus -3 or 6 (probability 0.4 or 0.6) if the last action is 1."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_last_step = False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if not self.is_last_step:
            self.is_last_step = True
            return np.ones(1, np.float32), 2.0, False, False, {}
        prize = 6.0 if self.np_random.random() < 0.6 else -3.0
        return np.ones(1, np.float32), action * prize, True, False, {}


gymnasium.register("Lottery-v0", LotteryEnv)
LOTTERY = SMALL | {
    "env.id": "Lottery-v0",
    "actors.epsilon": 1,
    "returns.gamma": 1,
    "returns.n": 1,
    "replay.alpha": 0,
    "learner.lr": 5e-3,
    "learner.lr_decay_updates": "budget",
    "learner.batch_size": 64,
    "replay.samples_per_step": 32,
}


def predict_return(run, observation):
    network = dinoherd.load(run).network
    with torch.no_grad():
        return network.predict(torch.tensor([[observation]]))


@pytest.mark.slow
def test_iqn_learns_a_known_return_distribution_through_a_bootstrap(tmp_path):
    run = dinoherd.train(
        "gym", LOTTERY | {"loss.type": "iqn", "model.quantiles": 16}, out=tmp_path, steps=2000, inline=True
    )
    _, quantiles, fractions = predict_return(run, 0.0)
    assert quantiles[0, 0, fractions[0] < 0.2].mean().item() == pytest.approx(-1, abs=1)
    assert quantiles[0, 0, fractions[0] > 0.7].mean().item() == pytest.approx(8, abs=1)


def test_hl_gauss_learns_a_known_return_distribution(tmp_path):
    overrides = LOTTERY | {"loss.type": "hl_gauss"}
    run = dinoherd.train("gym", overrides, out=tmp_path, steps=2000, inline=True)
    _, logits, edges = predict_return(run, 1.0)
    probabilities = logits[0, 1].softmax(dim=0)
    assert probabilities[edges[1:] < -2].sum().item() == pytest.approx(0.4, abs=0.06)
    assert probabilities[edges[:-1] > 5].sum().item() == pytest.approx(0.6, abs=0.06)
    assert predict_return(run, 0.0).q_values[0].tolist() == pytest.approx([4.4, 4.4], abs=0.6)


@pytest.mark.parametrize("agent", ["hl-gauss", "noisy-iqn", "resnet-iqn"])
@pytest.mark.slow
def test_each_agent_learns_and_resumes(agent, device, tmp_path):
    overrides = CUE | AGENTS[agent] | {"learner.device": device.type, "learner.lr": 3e-3}
    if device.type == "cuda":
        overrides["actors.device"] = "auto"
    dinoherd.train("gym", overrides, out=tmp_path, steps=300, inline=True)
    run = dinoherd.resume(tmp_path, {"env.id": CUE["env.id"]}, steps=300)
    assert run.summary.best_score == 10


@pytest.mark.parametrize("agent", ["hl-gauss", "resnet-iqn"])
@pytest.mark.slow
def test_each_head_exports_its_q_values(agent, tmp_path):
    overrides = CUE | AGENTS[agent] | {"model.noisy": True}
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", steps=120, inline=True)
    observations = np.random.default_rng(0).integers(256, size=(3, 36, 36, 3), dtype=np.uint8)
    session = onnxruntime.InferenceSession(dinoherd.export(run, tmp_path / "policy.onnx"))
    scores, _ = session.run(None, {"observations": observations})
    assert scores == pytest.approx(dinoherd.load(run).scores(observations), abs=1e-4)


def test_the_documented_custom_loss_learns_and_must_be_trusted_to_resume(tmp_path, monkeypatch, assert_rejected):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.DOTALL)
    (tmp_path / "my_loss.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    overrides = CUE | {"loss.type": "my_loss:MellowmaxLoss"}
    run = dinoherd.train("gym", overrides, out=tmp_path / "run", steps=600, inline=True)
    assert dinoherd.evaluate(run, {"env.id": CUE["env.id"]}, episodes=3).mean == 10
    assert "loss.type=my_loss:MellowmaxLoss" in assert_rejected("resume", run.path, "--steps", 10)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["loss.type=iqm"], "did you mean iqn?"),
        (["loss.type=iqn", "model.head=scalar"], "set model.head=quantile"),
        (["loss.type=tests.fake_envs:Missing"], "define Missing"),
        (["loss.type=tests.fake_envs:CountingEnv"], "LossOutput"),
    ],
)
def test_an_unusable_loss_is_rejected_before_the_run_starts(arguments, hint, tmp_path, assert_rejected):
    assert hint in assert_rejected("train", "cartpole", *arguments, "--inline", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_epsilon_schedule_follows_the_budget(tmp_path):
    overrides = SMALL | {"actors.epsilon": 0, "actors.epsilon_decay": 0.5, "replay.samples_per_step": 1}
    dinoherd.train("cartpole", overrides, out=tmp_path, steps=3000, inline=True)
    rows = read_csv_rows(tmp_path / "episodes.csv")
    episodes = [row for row in rows if row["kind"] == "train" and int(row["env_steps"]) > 500]  # after the warm-up
    assert int(episodes[-1]["env_steps"]) > 1500
    for row in episodes:
        assert float(row["epsilon"]) == pytest.approx(max(0, 1 - int(row["env_steps"]) / 1500), abs=0.15)


@pytest.mark.parametrize("overrides", [{"env.id": "ALE/Boxing-v5"}, {"loss.type": "iqn"}])
@pytest.mark.slow
def test_init_for_another_game_or_loss_keeps_the_encoder_and_starts_a_new_head(overrides, breakout_run, tmp_path):
    notices = []
    overrides = SMALL | overrides | {"env.max_steps": 20}
    dinoherd.train(
        "breakout", overrides, out=tmp_path, init=breakout_run, steps=1, inline=True, on_notice=notices.append
    )
    source = dinoherd.load(breakout_run).network.state_dict()
    initial = safetensors.torch.load_file(tmp_path / "warm-start/weights.safetensors")
    for name, tensor in source.items():
        is_kept = name in initial and torch.equal(initial[name], tensor)
        assert is_kept != name.startswith("head."), name
    assert "keeping its encoder, and starting a new" in notices[0]
