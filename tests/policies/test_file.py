import json
import pickle
import sys

import gymnasium
import numpy as np
import pytest
import safetensors
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st

import dinoherd
from dinoherd.models.tensor_file import Header, serialize_with_checksum


def rewrite_policy(run, path, change):
    with safetensors.safe_open(run.path / "policy.safetensors", "pt") as file:
        header = json.loads(file.metadata()["dinoherd"])
    tensors = safetensors.torch.load_file(run.path / "policy.safetensors")
    change(header, tensors)
    path.write_bytes(serialize_with_checksum(tensors, header | {"checksum": Header(format=1).checksum}))
    return path


def test_a_loaded_policy_acts_on_one_observation_or_a_batch(cartpole_run):
    policy = dinoherd.load(cartpole_run)
    observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    assert policy.action_names == ("0", "1")
    assert policy.scores([observation] * 3).shape == (3, 2)
    assert policy.act([observation] * 3).tolist() == [policy.act(observation)] * 3
    with pytest.raises(dinoherd.BadInput, match=r"\(4,\)"):
        policy.act(np.zeros(5))


@pytest.mark.parametrize("key", ["env.id", "model.encoder", "env.page", "env.adapter", "env.browser"])
def test_an_untrusted_module_is_not_imported_until_the_caller_names_it(
    key, cartpole_run, tmp_path, monkeypatch, assert_rejected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "untrusted.py").write_text("")
    path = rewrite_policy(
        cartpole_run, tmp_path / "p", lambda header, _: header["settings"].update({key: "untrusted:X"})
    )
    assert f"add {key}=untrusted:X" in assert_rejected("eval", path)
    assert "untrusted" not in sys.modules


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, tensors: header.update(format=3), "upgrade"),
        (lambda header, tensors: header.pop("game"), "corrupt"),
        (lambda header, tensors: header["game"].update(fields=[]), "corrupt"),
        (lambda header, tensors: header["game"]["fields"][0].update(lower=[0, 0]), "corrupt"),
        (lambda header, tensors: tensors.pop("head.bias"), "do not match"),
    ],
)
def test_an_altered_policy_is_rejected(change, cause, cartpole_run, tmp_path, assert_rejected):
    assert cause in assert_rejected("eval", rewrite_policy(cartpole_run, tmp_path / "p", change))


def test_corrupt_and_incompatible_files_are_rejected(cartpole_run, tmp_path, assert_rejected):
    original = (cartpole_run.path / "policy.safetensors").read_bytes()
    checkpoint = (cartpole_run.path / "checkpoints/learner.safetensors").read_bytes()
    for data in (b"", original[:40], original[:-1], original[:-8] + bytes(8), pickle.dumps({}), checkpoint):
        (tmp_path / "p").write_bytes(data)
        assert "corrupt" in assert_rejected("eval", tmp_path / "p")


@given(st.data())
def test_every_corrupted_policy_is_rejected(cartpole_run, tmp_path_factory, data):
    original = (cartpole_run.path / "policy.safetensors").read_bytes()
    path = tmp_path_factory.getbasetemp() / "corrupt"
    offset = data.draw(st.integers(0, 1500) | st.integers(0, len(original) - 1))
    path.write_bytes(original[:offset] + data.draw(st.binary(max_size=2)) + original[offset + 1 :])
    if path.read_bytes() != original:
        with pytest.raises(dinoherd.BadInput):
            dinoherd.load(path)
