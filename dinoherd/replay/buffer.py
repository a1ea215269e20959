"""The learner's prioritized replay buffer: a ring buffer of frames under a sum tree, on any device."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from dinoherd.configs.settings import ReplaySettings, ReturnSettings
from dinoherd.models.rng import make_generator
from dinoherd.replay.chunk import Chunk, ChunkLayout
from dinoherd.replay.returns import compute_n_step_returns
from dinoherd.replay.sum_tree import SumTree
from dinoherd.specs import StepType

MIN_TD_ERROR = 1e-3  # a transition that is predicted exactly can still be sampled
MAX_TD_ERROR = 1e20  # the tree's float32 sums stay finite

type Priorities = dict[int, NDArray[np.float32]]  # [envs, steps] absolute TD errors, by chunk checksum


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    rewards: Tensor  # n-step
    discounts: Tensor
    next_observations: Tensor  # the observations to bootstrap from
    weights: Tensor  # importance-sampling weights, at most 1
    ids: Tensor  # increase with every slot written, so they distinguish a transition from the one that overwrites it


class PreparedChunk(NamedTuple):
    """A chunk in the buffer's layout, in host memory. All tensors but `frames` have one row per slot."""

    frames: Tensor
    stack_indices: Tensor  # relative to the chunk's first frame, except for the index of the padding frame
    actions: Tensor
    returns: Tensor
    priorities: Tensor  # 0 for a slot without a transition
    uses_max_priority: bool  # if true, `priorities` is relative to the largest priority so far
    transition_count: int


def compute_bytes_per_chunk(layout: ChunkLayout) -> int:
    # Two stacks of int32 frame indices, plus the action (8), the reward and discount (8) and the tree nodes (5).
    transition_bytes = 2 * 4 * layout.spec.stack + 21
    return layout.env_count * (layout.rows * layout.spec.frame_bytes + layout.steps * transition_bytes)


def compute_buffer_bytes(layout: ChunkLayout, capacity: int) -> int:
    return layout.count_chunks(capacity) * compute_bytes_per_chunk(layout)


class PrioritizedReplayBuffer:
    """Proportional prioritized replay (Schaul et al., 2016). A slot holds one transition.

    Chunks are inserted and evicted whole, with their history and lookahead rows, so no frame stack or return refers
    to another chunk.
    """

    def __init__(
        self,
        layout: ChunkLayout,
        replay: ReplaySettings,
        returns: ReturnSettings,
        device: torch.device,
        seed: int,
    ) -> None:
        self.device = device
        self.generator = make_generator(device, seed)

        self._layout = layout
        self._alpha = replay.alpha
        self._beta = replay.beta
        self._uses_max_priority = replay.initial_priority == "max"
        self._gamma = returns.gamma
        self._max_chunks = layout.count_chunks(replay.capacity)
        self._slots_per_chunk = layout.env_count * layout.steps
        self._frames_per_chunk = layout.env_count * layout.rows
        self._slot_count = self._max_chunks * self._slots_per_chunk
        self._added_chunk_count = 0
        self._checksums: dict[int, int] = {}  # by index in the ring

        frame_count = self._max_chunks * self._frames_per_chunk
        self._frames = torch.empty(frame_count + 1, layout.spec.frame_bytes, dtype=torch.uint8, device=device)
        self._padding_index = frame_count  # an all-zero frame, which pads the stacks at the start of an episode
        self._frames[self._padding_index] = 0
        # Per slot: the frame indices of the observation, then those of the next observation.
        self._stack_indices = torch.zeros(self._slot_count, 2 * layout.spec.stack, dtype=torch.int32, device=device)
        self._actions = torch.zeros(self._slot_count, dtype=torch.int64, device=device)
        self._returns = torch.zeros(self._slot_count, 2, device=device)  # n-step reward and discount
        self._tree = SumTree(self._slot_count, device)
        self._max_priority = torch.ones((), device=device)  # changed in place, so that a CUDA graph can capture it

    @property
    def fill(self) -> float:
        """The fraction of the capacity in use."""
        return min(1.0, self._added_chunk_count / self._max_chunks)

    def prepare(self, chunk: Chunk, saved_td_errors: NDArray[np.float32] | None = None) -> PreparedChunk:
        """Does the host's work for `add`. It changes no state, so any thread can call it.

        `saved_td_errors`, the chunk's entry in an earlier `get_priorities`, replaces its initial priorities.
        """
        step_rows = self._layout.step_rows
        rewards, discounts, bootstrap_steps = compute_n_step_returns(
            chunk.rewards[:, step_rows.start :], chunk.step_types[:, step_rows.start :], self._gamma, self._layout.n
        )
        is_transition = bootstrap_steps > 0  # an episode's last frame occupies a slot, but is never sampled
        uses_max_priority = self._uses_max_priority and saved_td_errors is None
        priorities = _to_rows(is_transition).float()
        if not uses_max_priority:
            td_errors = chunk.priorities if saved_td_errors is None else saved_td_errors
            priorities *= self._compute_priorities(_to_rows(td_errors))
        return PreparedChunk(
            frames=self._pin(_to_rows(chunk.frames)),
            stack_indices=self._pin(_to_rows(self._compute_stack_indices(chunk.step_types, bootstrap_steps))),
            actions=self._pin(_to_rows(chunk.actions[:, step_rows]).long()),
            returns=self._pin(_to_rows(np.stack([rewards, discounts], axis=-1))),
            priorities=self._pin(priorities),
            uses_max_priority=uses_max_priority,
            transition_count=int(np.count_nonzero(is_transition)),
        )

    def add(self, chunk: PreparedChunk, checksum: int = 0) -> int:
        """Queues the copies that put `chunk` in place of the oldest one, and returns its number of transitions.

        `checksum` is the chunk's key in the result of `get_priorities`.
        """
        ring_index = self._added_chunk_count % self._max_chunks
        first_frame = ring_index * self._frames_per_chunk
        first_slot = ring_index * self._slots_per_chunk
        slots = slice(first_slot, first_slot + self._slots_per_chunk)
        is_async = self.device.type == "cuda"

        self._frames[first_frame : first_frame + self._frames_per_chunk].copy_(chunk.frames, is_async)
        self._actions[slots].copy_(chunk.actions, is_async)
        self._returns[slots].copy_(chunk.returns, is_async)
        stack_indices = chunk.stack_indices.to(self.device, non_blocking=is_async) + first_frame
        self._stack_indices[slots] = stack_indices.clamp_max(self._padding_index)  # the padding frame is the last

        priorities = chunk.priorities.to(self.device, non_blocking=is_async)
        if chunk.uses_max_priority:
            priorities = priorities * self._max_priority
        self._set_priorities(torch.arange(slots.start, slots.stop, device=self.device), priorities)

        self._checksums[ring_index] = checksum
        self._added_chunk_count += 1
        return chunk.transition_count

    def sample(self, batch_size: int) -> Batch:
        spec = self._layout.spec
        slots = self._tree.sample(batch_size, self.generator)
        rewards, discounts = self._returns.index_select(0, slots).unbind(1)
        actions = self._actions.take(slots)
        priorities = self._tree.leaves.take(slots)
        weights = (priorities.min() / priorities) ** self._beta
        oldest_id = self._get_oldest_id()
        ids = oldest_id + (slots - oldest_id) % self._slot_count
        # A transition's two stacks are adjacent in the ring, so one gather for both reads memory sequentially.
        frame_indices = self._stack_indices.index_select(0, slots).view(-1)
        frames = self._frames.index_select(0, frame_indices).view(getattr(torch, spec.dtype))
        observations, next_observations = frames.view(batch_size, 2, *spec.observation_shape).unbind(1)
        return Batch(observations, actions, rewards, discounts, next_observations, weights, ids)

    def update_priorities(self, ids: Tensor, td_errors: Tensor) -> None:
        """Sets priorities from absolute TD errors. Transitions that were evicted since sampling are ignored."""
        slots = ids % self._slot_count
        is_evicted = ids < self._get_oldest_id()
        priorities = torch.where(is_evicted, self._tree.leaves.take(slots), self._compute_priorities(td_errors))
        self._set_priorities(slots, priorities)

    def get_priorities(self) -> Priorities:
        """Returns the absolute TD errors behind the current priorities, or none if sampling is uniform."""
        if not self._alpha:
            return {}
        priorities = self._tree.leaves[: self._slot_count].view(self._max_chunks, self._layout.env_count, -1)
        td_errors = priorities[: len(self._checksums)] ** (1 / self._alpha)
        return dict(zip(self._checksums.values(), td_errors.cpu().numpy(), strict=True))

    def compute_mean_age(self) -> float | None:
        """Returns the expected age of a sample, in steps inserted after it. Reads every priority."""
        chunk_priorities = self._tree.leaves[: self._slot_count].view(self._max_chunks, -1).sum(dim=1).cpu().numpy()
        if not chunk_priorities.any():
            return None
        chunk_ages = (self._added_chunk_count - 1 - np.arange(self._max_chunks)) % self._max_chunks + 0.5
        return float(np.average(chunk_ages, weights=chunk_priorities)) * self._slots_per_chunk

    def _compute_stack_indices(
        self, step_types: NDArray[np.uint8], bootstrap_steps: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Returns the [envs, steps, 2 * stack] frame indices of each observation and next observation, oldest first."""
        layout = self._layout
        step_rows = layout.step_rows
        newest_indices = np.arange(self._frames_per_chunk).reshape(layout.env_count, -1)[:, step_rows]
        depths = np.ones(bootstrap_steps.shape, np.int64)  # how many frames of a stack belong to its episode
        for age in range(1, layout.spec.stack):
            earlier_step_types = step_types[:, step_rows.start - age : step_rows.stop - age]
            depths += (depths == age) & (earlier_step_types == StepType.MID)

        offsets = np.stack([np.zeros_like(bootstrap_steps), bootstrap_steps], axis=-1)  # [envs, steps, 2]
        newest_indices = (newest_indices[..., None] + offsets)[..., None]
        depths = (depths[..., None] + offsets)[..., None]
        ages = np.arange(layout.history_length, -1, -1)
        stack_indices: NDArray[np.int64] = np.where(ages < depths, newest_indices - ages, self._padding_index)
        return stack_indices.reshape(*bootstrap_steps.shape, -1)

    def _set_priorities(self, slots: Tensor, priorities: Tensor) -> None:
        self._tree.set_priorities(slots, priorities)
        if self._uses_max_priority:
            self._max_priority.clamp_min_(priorities.max())

    def _compute_priorities(self, td_errors: Tensor) -> Tensor:
        # A diverged update stops the run at its next check. Until then, NaN and infinity must not enter the tree.
        return td_errors.nan_to_num(nan=0.0).clamp(MIN_TD_ERROR, MAX_TD_ERROR) ** self._alpha

    def _get_oldest_id(self) -> int:
        return max(0, self._added_chunk_count - self._max_chunks) * self._slots_per_chunk

    def _pin(self, tensor: Tensor) -> Tensor:
        """A copy from pinned memory is queued behind the updates, so the host does not wait for them."""
        return tensor.contiguous().pin_memory() if self.device.type == "cuda" else tensor


def _to_rows(array: np.ndarray) -> Tensor:
    """Returns an [envs, rows, ...] array as an [envs * rows, ...] tensor."""
    tensor: Tensor = from_dlpack(array)  # unlike from_numpy, it accepts read-only arrays
    return tensor.flatten(0, 1)
