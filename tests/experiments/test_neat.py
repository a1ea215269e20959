import json

import msgspec
import neat
import numpy as np
import pytest
import safetensors
import torch

import dinoherd
from dinoherd.experiments.neat.population import Population, PopulationState
from dinoherd.models.neat_network import STEEPNESS, compute_node_values

INPUT_COUNT = 3
ACTION_COUNT = 2


def make_population(state=None):
    return Population(60, INPUT_COUNT, ACTION_COUNT, seed=1, state=state)


def evolve_large_genomes(generation_count):
    population = make_population()
    for _ in range(generation_count):
        population.advance_generation([len(genome.nodes) + len(genome.connections) for genome in population.genomes])
    return population


def test_compiled_genomes_match_the_neat_python_networks():
    population = evolve_large_genomes(25)
    rng = torch.Generator().manual_seed(0)
    observations = torch.randn(len(population.genomes), 4, INPUT_COUNT, generator=rng)
    weights, depth = population.compile_genomes(population.genomes)
    assert depth > 2
    outputs = torch.tanh(STEEPNESS * compute_node_values(weights, observations, depth)[..., :ACTION_COUNT])
    for genome, batch, actual in zip(population.genomes, observations, outputs, strict=True):
        reference = neat.nn.FeedForwardNetwork.create(genome, population.config)
        expected = [reference.activate(observation) for observation in batch.tolist()]
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_population_state_round_trips_and_evolution_continues():
    state = evolve_large_genomes(6).get_state()
    restored = make_population(msgspec.json.decode(msgspec.json.encode(state), type=PopulationState))
    assert restored.get_state() == state
    for _ in range(3):
        restored.advance_generation(range(len(restored.genomes)))
    assert restored.generation == 9
    assert restored.get_state().innovation_count > state.innovation_count


def test_stored_population_format_is_stable():
    stored = {
        "generation": 5,
        "innovations": 8,
        "genomes": [[7, [[0, 0.5], [1, -0.5]], [[-1, 0, 3, 1.5, True]]]],
        "species": [[1, 2, 4, [9.0], 7, [7]]],
    }
    population = make_population(msgspec.convert(stored, PopulationState))
    assert json.loads(msgspec.json.encode(population.get_state())) == stored

    (genome,) = population.genomes
    assert genome.nodes[0].bias == 0.5
    assert genome.connections[-1, 0].innovation == 3
    assert genome.connections[-1, 0].weight == 1.5
    (species,) = population.get_state().species
    assert (species.key, species.created, species.last_improved) == (1, 2, 4)


def test_stored_checkpoint_names_are_stable(tmp_path):
    overrides = {"neat.population": 8, "neat.games": 1, "eval.episodes": 1}
    run = dinoherd.evolve("cartpole", overrides, out=tmp_path, steps=100)
    with safetensors.safe_open(run.path / "checkpoints/learner.safetensors", "pt") as checkpoint:
        assert set(checkpoint.keys()) == {"weights", "depth"}
        header = json.loads(checkpoint.metadata()["dinoherd"])
    assert header.keys() == {"format", "checksum", "counts", "population"}
    assert header["format"] == 1
    assert header["counts"]["env_steps"] == run.summary.env_steps


@pytest.mark.slow
def test_neat_run_solves_cartpole_and_resumes_evaluates_and_reports(tmp_path):
    overrides = {"neat.population": 40, "neat.games": 2, "eval.episodes": 4}
    run = dinoherd.evolve("cartpole", overrides, out=tmp_path / "run", steps=20_000)
    resumed = dinoherd.resume(run, steps=40_000)
    assert resumed.summary.method == "neat"
    assert resumed.summary.updates > run.summary.updates > 0
    assert dinoherd.evaluate(run, episodes=10).mean > 195
    assert "<video" in dinoherd.report(run, tmp_path / "report.html").read_text()
    with pytest.raises(dinoherd.BadInput, match="neat run"):
        dinoherd.train("cartpole", out=run, resume=True)


def test_image_observations_are_rejected(tmp_path):
    with pytest.raises(dinoherd.BadInput, match="needs a feature vector"):
        dinoherd.evolve("pong", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
