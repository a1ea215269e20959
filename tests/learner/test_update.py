import copy

import pytest
import torch

from dinoherd.configs import keys, loading
from dinoherd.learner.adam import Adam
from dinoherd.learner.checkpoint import load_checkpoint, save_checkpoint
from dinoherd.learner.shard_executor import ShardExecutor
from dinoherd.learner.state import LearnerState
from dinoherd.learner.update import Updater
from dinoherd.metrics.reports import Counters
from dinoherd.models.network import QNetwork
from dinoherd.replay.buffer import Batch, PrioritizedReplayBuffer
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.specs import EnvSpec
from tests.learner.agents import AGENTS

SPEC = EnvSpec.from_frame((36, 36), "uint8", 2, ("a", "b", "c"))
MODEL = {"env.id": "CartPole-v1", "model.channels": [4, 4, 4], "model.hidden": [16], "model.layer_norm": True}


def make_updater(overrides=None, *, seed=0, device="cpu", shard_count=1, dtype=torch.float32, **options):
    settings = loading.resolve_settings("", MODEL | (overrides or {}))
    torch.manual_seed(seed)
    network = QNetwork(SPEC, settings.model, with_decoder=True).to(device)
    return Updater(LearnerState(network, settings.learner, dtype), settings, ShardExecutor(shard_count), **options)


def make_batch(seed, size=9, device="cpu"):
    torch.manual_seed(seed)
    observations, next_observations = torch.randint(256, (2, size, 2, 36, 36), dtype=torch.uint8)
    batch = Batch(
        observations=observations,
        actions=torch.randint(3, (size,)),
        rewards=3 * torch.randn(size),
        discounts=torch.rand(size),
        next_observations=next_observations,
        weights=torch.rand(size),
        ids=torch.arange(size),
    )
    return Batch(*(column.to(device) for column in batch))


def run_update(updater, batch):
    gradients, priorities = updater.compute_gradients(batch)
    updater.apply_gradients(gradients)
    updater.advance_schedules()
    return priorities


@pytest.mark.parametrize("shard_count", [1, 2])
@pytest.mark.parametrize(("double", "gap"), [(True, 0), (False, 0), (False, 0.6)])
def test_the_update_matches_a_per_sample_reference_implementation(shard_count, double, gap, device):
    overrides = {"returns.double": double, "returns.gap": gap, "learner.max_grad_norm": 1e9}
    updater = make_updater(overrides, device=device, shard_count=shard_count)
    updater.state.target_network.load_state_dict(make_updater(seed=5).state.online_network.state_dict())
    online = copy.deepcopy(updater.state.online_network).cpu()
    target = copy.deepcopy(updater.state.target_network).cpu()
    selector = online if double else target
    expected_errors = []
    for observation, action, reward, discount, next_observation, weight, _ in zip(*make_batch(1), strict=True):
        next_action = selector(next_observation[None])[0].argmax()
        q_values = online(observation[None])[0]
        td_target = reward + discount * target(next_observation[None])[0, next_action]
        td_target -= gap * (q_values.max() - q_values[action])
        error = (td_target.detach() - q_values[action]).abs()
        (weight * (error**2 / 2 if error < 1 else error - 0.5) / 9).backward()
        expected_errors.append(error.item())

    assert run_update(updater, make_batch(1, device=device)).tolist() == pytest.approx(expected_errors, abs=2e-3)
    for actual, expected in zip(updater.state.master_parameters, online.parameters(), strict=True):
        torch.testing.assert_close(actual.grad.cpu(), expected.grad, atol=2e-3, rtol=1e-2)
    metric_sums = updater.get_metric_sums()
    assert metric_sums.keys() == {"loss", "q", "td_error", "grad_norm"}
    assert metric_sums["td_error"] == pytest.approx(sum(expected_errors) / 9, abs=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_whole_update_runs_on_the_meta_device(agent, dtype):
    """Meta tensors have no values, so a host synchronization or a data-dependent shape raises."""
    overrides = AGENTS[agent] | {"model.standardize": True, "returns.gap": 0.5, "learner.target_every": 1}
    updater = make_updater(overrides, device="meta", dtype=dtype, has_demonstrations=True)
    settings = keys.build_settings({"replay.capacity": 200_000})
    layout = ChunkLayout.from_settings(SPEC, settings)
    buffer = PrioritizedReplayBuffer(layout, settings.replay, settings.returns, torch.device("meta"), seed=0)
    batch = buffer.sample(8)
    priorities = run_update(updater, batch)
    buffer.update_priorities(batch.ids, priorities)
    assert priorities.shape == (8,)
    with pytest.raises(RuntimeError, match="meta"):
        updater.get_metric_sums()


@pytest.mark.parametrize("agent", ["cnn", "hl-gauss", "resnet-iqn"])
def test_bf16_gradients_have_the_direction_of_fp32_gradients(agent, device):
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        updater = make_updater(AGENTS[agent], device=device, dtype=dtype)
        run_update(updater, make_batch(1, 64, device))
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in updater.state.master_parameters]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@pytest.mark.parametrize("overrides", [{"model.dropout": 0.5}, AGENTS["noisy-iqn"], AGENTS["cvae"]])
def test_sharded_updates_with_stochastic_layers_are_reproducible(overrides):
    checkpoints = []
    for _ in range(2):
        updater = make_updater(overrides, shard_count=2)
        for index in range(30):
            run_update(updater, make_batch(index, size=32))
        checkpoints.append(save_checkpoint(updater.state.get_state(), Counters(), {}))
    assert checkpoints[0] == checkpoints[1]


def test_adam_matches_torch_optim(device):
    actual = torch.randn(4, 3, 2, 2, device=device).contiguous(memory_format=torch.channels_last)
    expected = actual.clone().contiguous()
    optimizer = Adam({"weight": actual}, 0.1, 1e-3)
    reference = torch.optim.Adam([expected], 0.1, eps=1e-3)
    for learning_rate in (0.05, 0.02, 0.01):
        expected.grad = optimizer.gradients[0].normal_().contiguous()
        optimizer.step()
        reference.step()
        optimizer.set_learning_rate(learning_rate)
        reference.param_groups[0]["lr"] = learning_rate
    torch.testing.assert_close(actual, expected)


def test_the_target_and_the_learning_rate_follow_the_update_count():
    updater = make_updater(
        {"learner.target_every": 3, "learner.lr": 0.01, "learner.lr_decay_updates": 4, "learner.lr_floor": 0.2}
    )
    state = updater.state
    is_synced, learning_rates = [], []
    for index in range(6):
        learning_rates.append(state.optimizer.learning_rate)
        run_update(updater, make_batch(index))
        is_synced.append(torch.equal(state.online_network.head.weight, state.target_network.head.weight))
    assert is_synced == [False, False, True] * 2
    assert learning_rates == pytest.approx([0.01, 0.008, 0.006, 0.004, 0.002, 0.002])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_restored_checkpoint_continues_exactly_as_the_original(dtype):
    overrides = {"learner.target_every": 4, "learner.lr_decay_updates": 20, "learner.average_updates": 2}
    original = make_updater(overrides, seed=0, dtype=dtype)
    restored = make_updater(overrides, seed=1, dtype=dtype)
    for index in range(14):
        run_update(original, make_batch(index))
    counters = Counters(env_steps=50, learner_samples=126, updates=14)
    assert load_checkpoint(restored.state, save_checkpoint(original.state.get_state(), counters, {})) == (counters, {})
    restored.set_update_count(counters.updates)
    for index in range(4):
        assert torch.equal(run_update(original, make_batch(index)), run_update(restored, make_batch(index)))
    assert save_checkpoint(original.state.get_state(), counters, {}) == save_checkpoint(
        restored.state.get_state(), counters, {}
    )


def test_the_ema_moves_a_fraction_of_each_update():
    updater = make_updater({"learner.average_updates": 4})
    updater.set_update_count(100)
    initial = updater.state.online_network.head.weight.clone()
    run_update(updater, make_batch(0))
    online_change = updater.state.online_network.head.weight - initial
    torch.testing.assert_close(updater.state.ema_network.head.weight - initial, online_change / 4, atol=1e-7, rtol=0)
