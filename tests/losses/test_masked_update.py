"""A whole update on packed frames: Dict observations with action masks."""

import pytest
import torch

from dinoherd.learner.shard_executor import ShardExecutor
from dinoherd.learner.state import LearnerState
from dinoherd.learner.update import Updater
from dinoherd.models.network import QNetwork
from dinoherd.replay.buffer import Batch
from dinoherd.specs import EnvSpec, FieldSpec
from tests.helpers import make_settings

FIELDS = (
    FieldSpec.from_path(("grid",), (5, 5, 2), "bool", 0, 1),
    FieldSpec.from_path(("room",), (), "int64", 0, 3, is_categorical=True),
)
SPEC = EnvSpec(FIELDS, 1, ("allowed", "masked"), has_action_mask=True)
LOSS_OVERRIDES = [{"returns.gap": 0.5}, {"loss.type": "iqn"}, {"loss.type": "hl_gauss", "loss.munchausen_alpha": 0.9}]


def compute_priorities(overrides, device, change_network=lambda network: None):
    settings = make_settings({"env.id": "CartPole-v1", "model.hidden": [8], "model.dueling": False}, overrides)
    torch.manual_seed(0)
    network = QNetwork(SPEC, settings.model)
    with torch.no_grad():
        change_network(network)
    frames = torch.from_numpy(SPEC.pack_frames({"grid": torch.ones(2, 5, 5, 2), "room": [1, 2]}, [[1, 0]] * 2))
    zeros, ones = torch.zeros(2, dtype=torch.int64), torch.ones(2)
    batch = Batch._make(column.to(device) for column in (frames, zeros, ones, ones, frames, ones, zeros - 1))
    state = LearnerState(network.to(device), settings.learner, torch.float32)
    _, priorities = Updater(state, settings, ShardExecutor(1), has_demonstrations=True).compute_gradients(batch)
    return priorities


def raise_masked_value(network):
    """Adds 50 to the last output, which is the masked action's value or the logit of its highest bin."""
    *_, output_bias = network.head.parameters()
    output_bias[-1] += 50


@pytest.mark.parametrize("overrides", LOSS_OVERRIDES)
def test_no_loss_reads_the_value_of_a_masked_action(overrides):
    actual = compute_priorities(overrides, "cpu", raise_masked_value)
    torch.testing.assert_close(actual, compute_priorities(overrides, "cpu"))


@pytest.mark.parametrize("overrides", LOSS_OVERRIDES)
def test_packed_frames_need_no_host_synchronization(overrides):
    assert compute_priorities(overrides, "meta").shape == (2,)
