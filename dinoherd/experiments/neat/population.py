"""Wraps a neat-python population: evolves one generation at a time, compiles genomes to matrices, and saves state."""

import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import neat
import numpy as np
import torch
from msgspec import Struct, field
from neat.graphs import feed_forward_layers

from dinoherd.system.process import temporary_directory

type Genome = Any  # neat.DefaultGenome, which has no type annotations


class _NodeState(NamedTuple):
    key: int
    bias: float


class _ConnectionState(NamedTuple):
    source: int
    target: int
    innovation: int
    weight: float
    enabled: bool


class _GenomeState(Struct, array_like=True):
    key: int
    nodes: list[_NodeState]
    connections: list[_ConnectionState]


class _SpeciesState(Struct, array_like=True):
    key: int
    created: int
    last_improved: int
    fitness_history: list[float]
    representative_key: int
    member_keys: list[int]


class PopulationState(Struct):
    """Stored in the checkpoint as JSON. The nested types are stored as arrays, so their field order is the format."""

    generation: int
    innovation_count: int = field(name="innovations")
    genomes: list[_GenomeState]
    species: list[_SpeciesState]


class CompiledGenomes(NamedTuple):
    """The arguments of `compute_node_values`."""

    weights: torch.Tensor  # [genomes, 1 + inputs + nodes, nodes]
    depth: int  # layers in the deepest genome


class Population:
    def __init__(
        self, size: int, input_count: int, action_count: int, seed: int, state: PopulationState | None
    ) -> None:
        self.config = _build_neat_config(size, input_count, action_count)
        self._seed = seed
        with self._seed_global_rng(generation=-1):
            initial_state = self._restore_neat_state(state) if state else None
            self._neat = neat.Population(self.config, initial_state)
        if state:
            self._neat.reproduction.innovation_tracker.global_counter = state.innovation_count
        max_node_key = max(key for genome in self.genomes for key in genome.nodes)
        self.config.genome_config.node_indexer = itertools.count(max_node_key + 1)

    @property
    def genomes(self) -> list[Genome]:
        return list(self._neat.population.values())

    @property
    def generation(self) -> int:
        return int(self._neat.generation)

    def advance_generation(self, fitnesses: Sequence[float]) -> None:
        """Replaces the genomes with their offspring. `fitnesses` is in the order of `genomes`."""

        def assign_fitnesses(*_: object) -> None:
            for genome, fitness in zip(self.genomes, fitnesses, strict=True):
                genome.fitness = fitness

        with self._seed_global_rng(self.generation):
            self._neat.run(assign_fitnesses, 1)
        self._neat.reproduction.ancestors.clear()  # otherwise it grows without bound

    def compile_genomes(self, genomes: Sequence[Genome]) -> CompiledGenomes:
        """Converts each genome to a weight matrix, zero-padded to the size of the largest genome."""
        input_keys = self.config.genome_config.input_keys
        output_keys = self.config.genome_config.output_keys
        max_node_count = max(len(genome.nodes) for genome in genomes)
        weights = np.zeros((len(genomes), 1 + len(input_keys) + max_node_count, max_node_count), np.float32)
        depth = 1
        for matrix, genome in zip(weights, genomes, strict=True):
            node_keys = sorted(genome.nodes)
            column_by_key = {key: index for index, key in enumerate(node_keys)}
            row_by_key = {key: index for index, key in enumerate([*input_keys, *node_keys], start=1)}
            connections = {gene.key: gene.weight for gene in genome.connections.values() if gene.enabled}
            matrix[0, : len(node_keys)] = [genome.nodes[key].bias for key in node_keys]
            for (source, target), weight in connections.items():
                matrix[row_by_key[source], column_by_key[target]] = weight
            layers = feed_forward_layers(input_keys, output_keys, list(connections))[0]
            depth = max(depth, len(layers))
        return CompiledGenomes(torch.from_numpy(weights), depth)

    def get_state(self) -> PopulationState:
        return PopulationState(
            generation=self.generation,
            innovation_count=self._neat.reproduction.innovation_tracker.global_counter,
            genomes=[_get_genome_state(genome) for genome in self.genomes],
            species=[_get_species_state(species) for species in self._neat.species.species.values()],
        )

    def _restore_neat_state(self, state: PopulationState) -> tuple[dict[int, Genome], Any, int]:
        """Returns the `initial_state` argument of `neat.Population`."""
        genomes = {genome_state.key: self._restore_genome(genome_state) for genome_state in state.genomes}
        species_set = neat.DefaultSpeciesSet(self.config.species_set_config, None)
        for species_state in state.species:
            species = neat.species.Species(species_state.key, species_state.created)
            species.last_improved = species_state.last_improved
            species.fitness_history = species_state.fitness_history
            members = {key: genomes[key] for key in species_state.member_keys}
            species.update(genomes[species_state.representative_key], members)
            species_set.species[species_state.key] = species
        species_set.indexer = itertools.count(max(species_set.species) + 1)
        return genomes, species_set, state.generation

    def _restore_genome(self, state: _GenomeState) -> Genome:
        genome_config = self.config.genome_config
        genome = neat.DefaultGenome(state.key)
        for key, bias in state.nodes:
            node = genome.create_node(genome_config, key)
            node.bias = bias
            genome.nodes[key] = node
        for source, target, innovation, weight, enabled in state.connections:
            connection = genome.create_connection(genome_config, source, target, innovation)
            connection.weight = weight
            connection.enabled = enabled
            genome.connections[source, target] = connection
        return genome

    @contextmanager
    def _seed_global_rng(self, generation: int) -> Iterator[None]:
        """Seeds the global `random` generator, which neat-python uses, and restores the caller's state on exit."""
        caller_state = random.getstate()
        random.seed(f"{self._seed} {generation}")
        try:
            yield
        finally:
            random.setstate(caller_state)


def _build_neat_config(population_size: int, input_count: int, action_count: int) -> Any:
    template = Path(__file__).with_name("neat.ini").read_text(encoding="utf-8")
    text = template.format(population_size=population_size, input_count=input_count, action_count=action_count)
    with temporary_directory() as directory:  # neat.Config accepts only a file path
        path = directory / "neat.ini"
        path.write_text(text)
        return neat.Config(
            neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation, str(path)
        )


def _get_genome_state(genome: Genome) -> _GenomeState:
    nodes = [_NodeState(key, node.bias) for key, node in genome.nodes.items()]
    connections = [
        _ConnectionState(source, target, gene.innovation, gene.weight, gene.enabled)
        for (source, target), gene in genome.connections.items()
    ]
    return _GenomeState(genome.key, nodes, connections)


def _get_species_state(species: Any) -> _SpeciesState:
    return _SpeciesState(
        key=species.key,
        created=species.created,
        last_improved=species.last_improved,
        fitness_history=species.fitness_history,
        representative_key=species.representative.key,
        member_keys=list(species.members),
    )
