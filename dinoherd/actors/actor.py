"""The acting loop."""

import itertools
from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from dinoherd.actors.chunk_sender import ChunkSender
from dinoherd.actors.env_group import EnvGroup, open_env_groups
from dinoherd.actors.exploration import compute_epsilons, compute_min_epsilon
from dinoherd.actors.inference import ActorNetworks
from dinoherd.configs.settings import Settings
from dinoherd.envs.backend import EnvCrashError
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.metrics.reports import ActorReport, Episode, StageTimer
from dinoherd.models.weights import WeightSource
from dinoherd.policies.policy import select_epsilon_greedy
from dinoherd.replay.chunk import Chunk, ChunkLayout
from dinoherd.replay.transport.store import VERSIONS_PER_INCARNATION, ChunkWriter, StoreUnavailableError


class Actor:
    _chunk_parts: list[Chunk]  # of the groups that have completed the current chunk

    def __init__(
        self,
        settings: Settings,
        index: int,
        incarnation: int,
        writer: ChunkWriter,
        weight_source: WeightSource,
        *,
        asynchronous: bool = False,
    ) -> None:
        """`index` selects the epsilons. `incarnation` is unique among the run's workers, and selects the seeds.

        If `asynchronous`, a thread sends the chunks, which is faster but not reproducible.
        """
        self._settings = settings
        self._index = index
        self._weight_source = weight_source
        self._timer = StageTimer()
        self.rescale(settings.actors.count)
        self.set_budget_fraction(0.0)
        env_count = settings.actors.games
        seeds = generate_env_seeds(settings.seed, SeedSplit.TRAINING, env_count, incarnation * env_count)
        self._open_envs(seeds)
        spec = self._groups[0].envs.spec
        self._networks = ActorNetworks(spec, settings, seeds[0])
        layout = ChunkLayout.from_settings(spec, settings)
        self._sender = ChunkSender(layout, writer, self._timer, asynchronous=asynchronous)
        self._weights_version = 0
        self._crash_count = 0  # since the last chunk
        self._episodes: list[Episode] = []
        self._notices: list[str] = []

    def step(self) -> None:
        """Steps every env once, or waits briefly for the learner or the store."""
        try:
            self._sender.poll()
            if self._sender.is_below_write_limit and self._sync_weights():
                self._act()
            else:
                self._sender.wait_for_flow_control()
        except StoreUnavailableError:
            pass  # the next step retries
        except EnvCrashError as error:
            self._restart_envs(error)

    def _act(self) -> None:
        """Each group steps while the next one is in the network. A single group is its own next one."""
        epsilons = np.maximum(self._epsilons, self._min_epsilon if self._weights_version else 1)  # 1 in the warm-up
        for group, next_group in itertools.pairwise([*self._groups, self._groups[0]]):
            with self._timer.measure("actor_inference"):
                q_values = self._compute_q_values(group.envs)
                action_masks = group.envs.spec.get_action_masks(group.envs.frames)
                actions = select_epsilon_greedy(q_values[0], epsilons[group.env_indices], self._rng, action_masks)
            with self._timer.measure("actor_games"):
                group.start_step(actions, q_values, epsilons[group.env_indices])
                self._episodes += next_group.finish_step()
            if next_group.builder.is_full:
                self._flush_group(next_group)

    def _compute_q_values(self, envs: VectorEnv) -> NDArray[np.float32]:
        """Returns [networks, envs, actions], with the online network first."""
        if self._weights_version:
            return self._networks.compute_q_values(envs.observations)
        return np.zeros((2, envs.initial_env_count, len(envs.spec.actions)), np.float32)

    def _flush_group(self, group: EnvGroup) -> None:
        with self._timer.measure("actor_chunks"):
            self._chunk_parts.append(group.builder.flush())
        if len(self._chunk_parts) == len(self._groups):
            self._sender.send(self._chunk_parts)
            self._chunk_parts = []
            self._crash_count = 0

    def store_partial_chunk(self) -> None:
        """Stores the steps since the last chunk, if the store is available. The actor takes no step afterwards."""
        with suppress(StoreUnavailableError, EnvCrashError):
            for group in self._groups:
                self._episodes += group.finish_step()
                self._sender.wait_for_write()
                if group.builder.is_full:
                    self._flush_group(group)
            chunks_by_group = [
                group.builder.flush_partial(group.envs.frames, group.envs.step_types) for group in self._groups
            ]
            for parts in zip(*chunks_by_group, strict=False):  # an interrupted step may leave one group behind
                self._sender.wait_for_write()
                self._sender.send(list(parts))
            self._sender.wait_for_write()

    def set_budget_fraction(self, fraction: float) -> None:
        self._min_epsilon = compute_min_epsilon(self._settings.actors, fraction)

    def rescale(self, actor_count: int) -> None:
        self._epsilons = compute_epsilons(replace(self._settings.actors, count=actor_count), self._index)

    def get_report(self) -> ActorReport:
        weights_update_count = self._weights_version % VERSIONS_PER_INCARNATION
        report = ActorReport(self._episodes, self._timer.pop_seconds(), self._notices, weights_update_count)
        self._episodes = []
        self._notices = []
        return report

    def close(self) -> None:
        self._sender.close()
        self._close_envs()

    def _sync_weights(self) -> bool:
        """Returns whether the networks now hold the version that flow control announces."""
        announced_version = self._sender.flow_control.weights_version
        if announced_version not in (0, self._weights_version):
            with self._timer.measure("actor_inference"):
                weights = self._weight_source.fetch()
                if weights is None:
                    return False
                self._networks.set_weights(weights)
        self._weights_version = announced_version
        return True

    def _restart_envs(self, error: EnvCrashError) -> None:
        self._crash_count += 1
        if self._crash_count > EnvCrashError.MAX_CONSECUTIVE:
            raise error
        self._notices.append(f"Restarting the envs of actor {self._index}: {error}")
        self._close_envs()
        self._open_envs(self._rng.integers(2**31 - 1, size=len(self._epsilons)).tolist())

    def _open_envs(self, seeds: list[int]) -> None:
        """Discards the partial chunk, so that no transition joins an old env and a new one."""
        self._groups = open_env_groups(self._settings, seeds)
        self._chunk_parts = []
        self._rng = np.random.default_rng(seeds)

    def _close_envs(self) -> None:
        for group in self._groups:
            group.close()
