"""Demonstrations have their own replay buffer, which supplies a fraction of each batch (DQfD: Hester et al., 2018)."""

from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.replay.augmentation import random_shift
from dinoherd.replay.buffer import Batch, PrioritizedReplayBuffer
from dinoherd.replay.chunk import ChunkLayout, CorruptChunkError
from dinoherd.replay.trajectory import TRAJECTORY_CHUNK_STEPS
from dinoherd.specs import EnvSpec


def get_demo_layout(spec: EnvSpec, settings: Settings) -> ChunkLayout:
    return ChunkLayout(spec, env_count=1, steps=TRAJECTORY_CHUNK_STEPS, n=settings.returns.n)


class Demonstrations:
    """A replay buffer that never evicts. Its ids are negative, which marks a sample as a demonstration."""

    def __init__(
        self, chunks: Sequence[bytes], spec: EnvSpec, settings: Settings, agent_buffer: PrioritizedReplayBuffer
    ) -> None:
        """Shares the device and the random generator of `agent_buffer`."""
        layout = get_demo_layout(spec, settings)
        replay = replace(settings.replay, capacity=len(chunks) * TRAJECTORY_CHUNK_STEPS)
        self._buffer = PrioritizedReplayBuffer(layout, replay, settings.returns, agent_buffer.device, seed=0)
        self._buffer.generator = agent_buffer.generator
        self._max_shift = settings.demos.shift if spec.is_grayscale else 0
        try:
            for data in chunks:
                self._buffer.add(self._buffer.prepare(layout.unpack(data)))
        except CorruptChunkError as error:
            raise BadInput(f"a chunk in the run's warm-start directory is corrupt ({error}): delete it") from None

    def sample(self, batch_size: int) -> Batch:
        batch = self._buffer.sample(batch_size)
        return batch._replace(
            observations=random_shift(batch.observations, self._max_shift),
            next_observations=random_shift(batch.next_observations, self._max_shift),
            ids=-1 - batch.ids,
        )

    def update_priorities(self, ids: Tensor, td_errors: Tensor) -> None:
        self._buffer.update_priorities(-1 - ids, td_errors)


class MixedReplay:
    """Each batch starts with `demo_count` demonstrations. The rest of it is the agent's experience."""

    def __init__(self, agent_buffer: PrioritizedReplayBuffer, demonstrations: Demonstrations, demo_count: int) -> None:
        self._agent_buffer = agent_buffer
        self._demonstrations = demonstrations
        self._demo_count = demo_count

    def sample(self, batch_size: int) -> Batch:
        demo_batch = self._demonstrations.sample(self._demo_count)
        agent_batch = self._agent_buffer.sample(batch_size - self._demo_count)
        return Batch._make(torch.cat(columns) for columns in zip(demo_batch, agent_batch, strict=True))

    def update_priorities(self, ids: Tensor, td_errors: Tensor) -> None:
        self._demonstrations.update_priorities(ids[: self._demo_count], td_errors[: self._demo_count])
        self._agent_buffer.update_priorities(ids[self._demo_count :], td_errors[self._demo_count :])
