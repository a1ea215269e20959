"""Runs that earlier releases saved."""

import shutil

import safetensors.torch
import torch

import dinoherd
from dinoherd.configs import loading
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.learner.learner import Learner
from dinoherd.replay.transport.store import MemoryStore
from dinoherd.training.inline import LocalWeightStore
from tests.helpers import ROOT

RUN = ROOT / "tests/fixtures/run-averaged"
PARAMETERS = [f"{layer}.{kind}" for layer in ("encoder.1", "encoder.2", "head") for kind in ("weight", "bias")]


def resave_checkpoint(overrides):
    _, saved = loading.read_config(str(RUN / "config.toml"))
    settings = loading.resolve_settings("", saved | overrides)
    checkpoint = (RUN / "checkpoints/learner.safetensors").read_bytes()
    learner = Learner(settings, get_env_spec(settings.env), 0, MemoryStore(), LocalWeightStore(), checkpoint)
    return safetensors.torch.load(checkpoint), safetensors.torch.load(learner.get_state())


def test_a_format_1_checkpoint_keeps_every_tensor_and_names_the_optimizer_state():
    old, new = resave_checkpoint({})
    assert not torch.equal(old["policy/head.weight"], old["average/head.weight"])
    for index, parameter in enumerate(PARAMETERS):
        for key in ("exp_avg", "exp_avg_sq", "step"):
            old[f"optimizer/{parameter}/{key}"] = old.pop(f"adam{index}/{key}")
    torch.testing.assert_close(new, old, atol=0, rtol=0)


def test_turning_averaging_off_keeps_the_online_weights():
    old, new = resave_checkpoint({"learner.average_updates": 1})
    assert torch.equal(new["policy/head.weight"], old["policy/head.weight"])


def test_an_averaged_run_evaluates_to_its_released_scores_and_resumes(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    assert dinoherd.evaluate(run, episodes=6).scores == [11, 9, 10, 10, 8, 10]
    updates = dinoherd.status(run).updates
    assert dinoherd.resume(run, steps=100).summary.updates > updates > 0
