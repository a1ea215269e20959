"""Some of an actor's envs, which step together and record their experience."""

import dataclasses
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from dinoherd.actors.chunk_builder import ChunkBuilder
from dinoherd.configs.settings import Settings
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.metrics.reports import Episode
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.system.executors import create_executor


class EnvGroup:
    """Between `start_step` and `finish_step`, `envs` and `builder` belong to the group's thread, if it has one."""

    def __init__(self, settings: Settings, seeds: list[int], env_indices: slice, *, has_thread: bool) -> None:
        """`env_indices` selects this group's envs from the actor's, which have `seeds`."""
        self.env_indices = env_indices
        self.envs = VectorEnv(settings.env, seeds[env_indices], thread_count=settings.actors.threads)
        layout = ChunkLayout.from_settings(self.envs.spec, settings)
        self.builder = ChunkBuilder(dataclasses.replace(layout, env_count=self.envs.initial_env_count), settings)
        self._executor = create_executor(1 if has_thread else 0)
        self._running_step: Future[list[Episode]] | None = None

    def start_step(
        self, actions: NDArray[np.int64], q_values: NDArray[np.float32], epsilons: NDArray[np.float64]
    ) -> None:
        self._running_step = self._executor.submit(self._step_envs, actions, q_values, epsilons)

    def finish_step(self) -> list[Episode]:
        """Waits for any running step, and returns the episodes that it ended."""
        running_step = self._running_step
        self._running_step = None
        return running_step.result() if running_step else []

    def close(self) -> None:
        self._executor.shutdown()
        self.envs.close()

    def _step_envs(
        self, actions: NDArray[np.int64], q_values: NDArray[np.float32], epsilons: NDArray[np.float64]
    ) -> list[Episode]:
        envs = self.envs
        self.builder.add_observation(envs.frames, envs.step_types, *q_values)
        rewards = envs.step(actions)
        self.builder.add_action(actions, rewards)
        return [envs.get_episode(index, float(epsilons[index])) for index in np.flatnonzero(envs.step_types).tolist()]


def open_env_groups(settings: Settings, seeds: list[int]) -> list[EnvGroup]:
    """With several emulator threads, returns two groups, so that one steps while the other is in the network."""
    env_count = len(seeds)
    if settings.actors.threads == 1 or env_count == 1:
        return [EnvGroup(settings, seeds, slice(env_count), has_thread=False)]
    halves = (slice(env_count // 2), slice(env_count // 2, env_count))
    return [EnvGroup(settings, seeds, half, has_thread=True) for half in halves]
