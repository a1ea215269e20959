import numpy as np
import pytest
import torch

from dinoherd.actors.chunk_builder import ChunkBuilder
from dinoherd.actors.exploration import compute_epsilons
from dinoherd.actors.inference import ActorNetworks
from dinoherd.configs.settings import ActorSettings, LearnerSettings, ReturnSettings, Settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.models import hardware
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import Weights, serialize_tensors
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.specs import EnvSpec, StepType
from tests.helpers import make_settings


def test_actors_partition_the_ape_x_epsilon_schedule():
    settings = ActorSettings(count=3, games=4)
    epsilons = sorted((epsilon for actor in range(3) for epsilon in compute_epsilons(settings, actor)), reverse=True)
    assert epsilons == pytest.approx([0.4 ** (1 + 7 * i / 11) for i in range(12)])
    assert compute_epsilons(ActorSettings(count=1, games=1), 0).tolist() == [0.4]


def test_no_env_seed_is_used_twice():
    counts_by_split = {SeedSplit.TEST: 10_000, SeedSplit.VALIDATION: 1000, SeedSplit.TRAINING: 16_000}
    run_seeds = [*range(10), 42, 1234, 20270105]
    seeds = [
        seed
        for run_seed in run_seeds
        for split, count in counts_by_split.items()
        for seed in generate_env_seeds(run_seed, split, count)
    ]
    assert len(set(seeds)) == len(seeds)
    assert 0 <= min(seeds) <= max(seeds) < 2**31
    assert not set(generate_env_seeds(1, SeedSplit.TRAINING, 16)) & set(
        generate_env_seeds(1, SeedSplit.TRAINING, 16, 16)
    )


@pytest.mark.parametrize("gap", [0, 0.5])
def test_initial_priorities_are_double_q_errors(gap):
    layout = ChunkLayout(EnvSpec.from_frame((1,), "uint8", 1, ("a", "b")), env_count=1, steps=2, n=1)
    builder = ChunkBuilder(layout, Settings(returns=ReturnSettings(gamma=0.5, n=1, gap=gap)))
    for step_type, online_q, target_q in [
        (0, [1, 9], [0, 0]),
        (0, [2, 3], [40, 10]),
        (StepType.TRUNCATED, [5, 4], [20, 80]),
    ]:
        builder.add_observation(np.zeros((1, 1)), np.array([step_type]), np.array([online_q]), np.array([target_q]))
        builder.add_action(np.array([0]), np.array([1.0]))
    priorities = builder.flush().priorities
    assert priorities.tolist() == [[1 + 5 - gap * (9 - 1) - 1, 1 + 10 - gap * (3 - 2) - 2]]


def test_a_bf16_learner_does_not_make_actors_emulate_bf16(monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bf16", lambda _device: False)
    spec = EnvSpec.from_frame((36, 36), "uint8", 1, ("a", "b"))
    networks = ActorNetworks(spec, Settings(learner=LearnerSettings(precision="bf16")), seed=0)
    assert {parameter.dtype for parameter in networks._networks[0].parameters()} == {torch.float32}


@pytest.mark.parametrize(("initial_priority", "network_count"), [("td_error", 2), ("max", 1)])
def test_inference_follows_new_observations_and_weights_at_each_batch_size(initial_priority, network_count, device):
    spec = EnvSpec.from_frame((36, 36), "uint8", 2, ("a", "b"))
    overrides = {"actors.device": "auto", "learner.device": device.type, "learner.precision": "fp32"}
    settings = make_settings(overrides, {"replay.initial_priority": initial_priority}, preset="atari-nature")
    networks = ActorNetworks(spec, settings, seed=0)
    rng = np.random.default_rng(0)
    for env_count in [2, 3] * 6:  # past the capture of both graphs
        references = [QNetwork(spec, settings.model) for _ in range(network_count)]
        networks.set_weights(Weights(*(serialize_tensors(reference.state_dict()) for reference in references)))
        observations = rng.integers(256, size=(env_count, 5, 36, 36), dtype=np.uint8)[:, 1:3]
        expected = [reference(torch.from_numpy(observations)).detach().numpy() for reference in references]
        assert networks.compute_q_values(observations) == pytest.approx(np.array(expected), abs=1e-3)
