"""Runs NEAT under the same driver as DQN. A generation is one batch of episodes, and counts as one update."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import safetensors.torch
import torch
from msgspec import field
from msgspec.structs import replace
from numpy.typing import NDArray

from dinoherd.configs.settings import Settings
from dinoherd.envs.backend import EnvCrashError
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv, reset_or_recreate
from dinoherd.errors import BadInput
from dinoherd.evaluation.evaluation import require_finite_outputs
from dinoherd.evaluation.evaluator import Evaluator
from dinoherd.experiments.neat.population import Population, PopulationState
from dinoherd.metrics.reports import ActorReport, Counters, Episode, Health, LearnerReport, ReplayState, StageTimer
from dinoherd.models.neat_network import NeatInputs, compute_node_values
from dinoherd.models.tensor_file import Header, read_header, serialize_with_checksum
from dinoherd.models.weights import serialize_tensors
from dinoherd.policies.policy import mask_scores
from dinoherd.runs.directory import RunDirectory
from dinoherd.specs import EnvSpec, StepType
from dinoherd.training.inline_evaluator import InlineEvaluator
from dinoherd.training.launcher import Reports
from dinoherd.training.signals import allow_interruption

CHECKPOINT_FORMAT = 1  # versioned independently of the DQN checkpoint
MAX_INPUTS = 256
MAX_EPISODES_PER_GENERATION = 2048
_STEPS_PER_REPORT = 32  # vector env steps


class _CheckpointHeader(Header):
    """The tensors in the checkpoint are those of the best genome."""

    counters: Counters = field(name="counts")
    population: PopulationState


class NeatLauncher:
    # These are set at the start of each generation.
    _weights: torch.Tensor  # the weight matrix for each active env
    _depth: int  # layers in the deepest genome
    _scores: NDArray[np.float64]  # [genomes * neat.games], by episode index

    def __init__(self, settings: Settings, spec: EnvSpec, checkpoint: bytes | None, evaluator: InlineEvaluator) -> None:
        self._inputs = NeatInputs(spec)
        _require_supported(settings, spec, self._inputs.input_count)
        self.evaluator = evaluator
        self._settings = settings
        self._action_count = len(spec.actions)
        self._counters = Counters()
        population_state = None
        if checkpoint:
            header = read_header(checkpoint, _CheckpointHeader, CHECKPOINT_FORMAT, "the checkpoint", "copy it again")
            self._counters = header.counters
            population_state = header.population
        self._population = Population(
            settings.neat.population, self._inputs.input_count, self._action_count, settings.seed, population_state
        )
        self._best_tensors = safetensors.torch.load(checkpoint) if checkpoint else self._get_genome_tensors(0)

        self._envs: VectorEnv | None = None
        self._episode_indices = np.arange(0)  # each active env's index into `_scores`
        self._crash_count = 0  # since the last completed generation
        self._is_population_consistent = True
        self._timer = StageTimer()
        self._episodes: list[Episode] = []
        self._events: list[str] = []

    def advance(self) -> Reports:
        try:
            for _ in range(_STEPS_PER_REPORT):
                self._step_envs()
        except EnvCrashError as error:
            self._crash_count += 1
            if self._crash_count > EnvCrashError.MAX_CONSECUTIVE:
                raise
            self._events.append(f"Restarting the generation's envs: {error}")
            self.close()
        return self._collect_reports()

    def rescale(self, settings: Settings) -> None:
        raise BadInput("a NEAT run is a single process, and has no actors to scale")

    def set_budget_fraction(self, fraction: float) -> None:
        """NEAT has no schedules."""

    def store_partial_chunks(self) -> None:
        """NEAT has no replay."""

    def stop_training(self) -> Reports:
        return self._collect_reports()

    def get_policy_weights(self) -> bytes:
        return serialize_tensors(self._best_tensors)

    def get_checkpoint(self) -> bytes | None:
        if not self._is_population_consistent:
            return None
        header = _CheckpointHeader(self._counters, self._population.get_state(), format=CHECKPOINT_FORMAT)
        return serialize_with_checksum(self._best_tensors, header)

    def close(self) -> None:
        if self._envs:
            self._envs.close()
        self._envs = None
        self._episode_indices = np.arange(0)

    def _collect_reports(self) -> Reports:
        finished = self._settings.budget.is_out_of_steps(self._counters.env_steps)
        learner_report = LearnerReport(self._counters, ReplayState(), finished, {}, {}, [])
        actor_report = ActorReport(self._episodes, self._timer.pop_seconds(), self._events, 0)
        self._episodes = []
        self._events = []
        return Reports([learner_report], [actor_report], Health(1))

    def _step_envs(self) -> None:
        envs = self._envs
        if not envs or len(self._episode_indices) == 0:
            envs = self._start_generation()
        with self._timer.measure("actor_inference"), torch.inference_mode():
            inputs = self._inputs(torch.from_numpy(envs.observations))
            node_values = compute_node_values(self._weights, inputs[:, None], self._depth)
            scores = node_values[:, 0, : self._action_count].numpy()
            actions = mask_scores(scores, envs.spec.get_action_masks(envs.frames)).argmax(axis=1)
        with self._timer.measure("actor_games"), allow_interruption():
            envs.step(actions)
        require_finite_outputs(envs)
        self._counters = dataclasses.replace(self._counters, env_steps=self._counters.env_steps + len(actions))

        active_mask = envs.step_types == StepType.MID
        if active_mask.all():
            return
        done_mask = ~active_mask
        self._scores[self._episode_indices[done_mask]] = envs.scores[done_mask]
        self._episodes += [envs.get_episode(env_index, 0.0) for env_index in np.flatnonzero(done_mask).tolist()]
        self._episode_indices = self._episode_indices[active_mask]
        self._weights = self._weights[torch.from_numpy(active_mask)]
        if active_mask.any():
            envs.select_envs(active_mask)
        else:
            self._finish_generation()

    def _start_generation(self) -> VectorEnv:
        """Resets one env per genome and seed. All genomes get the same seeds, which change with each generation."""
        settings = self._settings
        genomes = self._population.genomes
        episodes_per_genome = settings.neat.games
        first_seed_index = self._population.generation * episodes_per_genome
        seeds = generate_env_seeds(settings.seed, SeedSplit.TRAINING, episodes_per_genome, first_seed_index)
        compiled = self._population.compile_genomes(genomes)
        env_settings = replace(settings.env, max_steps=min(settings.env.max_steps, settings.neat.max_steps))
        with self._timer.measure("actor_games"), allow_interruption():
            self._envs = reset_or_recreate(self._envs, env_settings, seeds * len(genomes))
        self._weights = compiled.weights.repeat_interleave(episodes_per_genome, dim=0)
        self._depth = compiled.depth
        self._episode_indices = np.arange(len(self._weights))
        self._scores = np.zeros(len(self._weights))
        return self._envs

    def _finish_generation(self) -> None:
        with self._timer.measure("learner_update"):
            fitnesses = self._scores.reshape(-1, self._settings.neat.games).mean(axis=1)
            self._best_tensors = self._get_genome_tensors(int(fitnesses.argmax()))
            self._is_population_consistent = False  # and stays so if reproduction raises
            self._population.advance_generation(fitnesses.tolist())
            self._is_population_consistent = True
        self._crash_count = 0
        self._counters = dataclasses.replace(self._counters, updates=self._population.generation)

    def _get_genome_tensors(self, genome_index: int) -> dict[str, torch.Tensor]:
        compiled = self._population.compile_genomes([self._population.genomes[genome_index]])
        return {"weights": compiled.weights[0], "depth": torch.tensor(compiled.depth)}


def _require_supported(settings: Settings, spec: EnvSpec, input_count: int) -> None:
    if spec.is_image or input_count > MAX_INPUTS:
        raise BadInput(
            f"NEAT needs a feature vector of at most {MAX_INPUTS} values, but env.id={settings.env.id} has"
            f" {'images' if spec.is_image else f'{input_count:,}'}: use the dino-stats preset, or `train`"
        )
    neat = settings.neat
    if neat.population * neat.games > MAX_EPISODES_PER_GENERATION:
        raise BadInput(
            f"neat.population={neat.population} with neat.games={neat.games} exceeds"
            f" {MAX_EPISODES_PER_GENERATION:,} episodes per generation: lower one of them"
        )


@contextmanager
def launch_neat(settings: Settings, spec: EnvSpec, run_directory: RunDirectory) -> Iterator[NeatLauncher]:
    with (
        closing(InlineEvaluator(Evaluator(settings, spec, "neat"), run_directory.log_event)) as evaluator,
        closing(NeatLauncher(settings, spec, run_directory.read_checkpoint(), evaluator)) as launcher,
    ):
        yield launcher
