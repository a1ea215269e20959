import numpy as np
import psutil
import pytest
import torch

from dinoherd.configs.settings import ReplaySettings, ReturnSettings
from dinoherd.replay.buffer import PrioritizedReplayBuffer, compute_bytes_per_chunk
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.specs import EnvSpec
from tests.helpers import make_settings

TWO_STEP_LAYOUT = ChunkLayout(EnvSpec.from_frame((1,), "uint8", 1, ("a", "b")), env_count=1, steps=2, n=1)
ATARI_SPEC = EnvSpec.from_frame((84, 84), "uint8", 4, ("a",))


def make_buffer(layout, device="cpu", **replay_settings):
    return PrioritizedReplayBuffer(
        layout, ReplaySettings(**replay_settings), ReturnSettings(n=layout.n), torch.device(device), seed=0
    )


def make_two_step_chunk(*td_errors):
    """Each step's action is its index, which identifies it in a batch."""
    chunk = TWO_STEP_LAYOUT.allocate_chunk()
    chunk.priorities[0] = td_errors
    chunk.actions[0, :2] = [0, 1]
    return chunk


def measure_second_step_frequency(buffer):
    return buffer.sample(40_000).actions.float().mean().item()


def test_alpha_is_applied_once_to_initial_and_updated_priorities(device):
    buffer = make_buffer(TWO_STEP_LAYOUT, device, capacity=2, alpha=0.5)
    buffer.add(buffer.prepare(make_two_step_chunk(1, 16)))
    assert measure_second_step_frequency(buffer) == pytest.approx(0.8, abs=0.01)
    buffer.update_priorities(torch.tensor([0, 1], device=device), torch.tensor([16.0, 1.0], device=device))
    assert measure_second_step_frequency(buffer) == pytest.approx(0.2, abs=0.01)


def test_new_transitions_get_the_largest_priority_so_far_unless_one_was_saved(device):
    buffer = make_buffer(TWO_STEP_LAYOUT, device, capacity=8, alpha=0.5, initial_priority="max")
    chunk = make_two_step_chunk(5, 7)
    buffer.add(buffer.prepare(chunk), checksum=1)
    assert buffer.get_priorities()[1].tolist() == [[1, 1]]
    for td_errors in ([16.0, 4.0], [4.0, 4.0]):
        buffer.update_priorities(torch.tensor([0, 1], device=device), torch.tensor(td_errors, device=device))
    buffer.add(buffer.prepare(chunk), checksum=2)
    buffer.add(buffer.prepare(chunk, np.array([[9, 25]], np.float32)), checksum=3)
    buffer.add(buffer.prepare(chunk), checksum=4)
    td_errors = np.concatenate(list(buffer.get_priorities().values()))
    np.testing.assert_allclose(td_errors, [[4, 4], [16, 16], [9, 25], [25, 25]], rtol=1e-5)


def test_alpha_zero_samples_uniformly():
    buffer = make_buffer(TWO_STEP_LAYOUT, capacity=100, alpha=0)
    buffer.add(buffer.prepare(make_two_step_chunk(0, 1000)))
    assert measure_second_step_frequency(buffer) == pytest.approx(0.5, abs=0.01)
    assert buffer.sample(10).weights.tolist() == [1] * 10


def test_importance_weights_are_inversely_proportional_to_priorities():
    buffer = make_buffer(TWO_STEP_LAYOUT, capacity=2, alpha=0.5, beta=1)
    buffer.add(buffer.prepare(make_two_step_chunk(1, 16)))
    batch = buffer.sample(100)
    assert batch.weights.tolist() == [0.25 if action == 1 else 1 for action in batch.actions]


def test_priority_update_for_an_evicted_transition_is_ignored():
    buffer = make_buffer(TWO_STEP_LAYOUT, capacity=2, alpha=0.5)
    buffer.add(buffer.prepare(make_two_step_chunk(1, 1)))
    evicted_ids = buffer.sample(100).ids
    buffer.add(buffer.prepare(make_two_step_chunk(1, 16)))
    buffer.update_priorities(evicted_ids, torch.full((100,), 9.0))
    assert measure_second_step_frequency(buffer) == pytest.approx(0.8, abs=0.01)
    buffer.update_priorities(buffer.sample(100).ids, torch.full((100,), 9.0))
    assert measure_second_step_frequency(buffer) == pytest.approx(0.5, abs=0.01)


def test_non_finite_td_errors_leave_the_weights_finite():
    buffer = make_buffer(TWO_STEP_LAYOUT, capacity=10)
    buffer.add(buffer.prepare(make_two_step_chunk(1, 1)))
    buffer.update_priorities(torch.tensor([0, 1]), torch.tensor([torch.nan, torch.inf]))
    assert buffer.sample(10).weights.isfinite().all()


def test_sampling_and_priority_updates_need_no_host_synchronization():
    """Tensors on the meta device have no data, so reading a value or a data-dependent shape raises."""
    buffer = make_buffer(TWO_STEP_LAYOUT, "meta", capacity=200_000, initial_priority="max")
    buffer.add(buffer.prepare(make_two_step_chunk(1, 1)))
    batch = buffer.sample(8)
    buffer.update_priorities(batch.ids, batch.weights)
    assert batch.observations.shape == (8, *TWO_STEP_LAYOUT.spec.observation_shape)


def test_a_million_atari_steps_take_under_8_gb():
    layout = ChunkLayout.from_settings(ATARI_SPEC, make_settings(preset="atari-nature"))
    buffer = make_buffer(layout, capacity=1_000_000)  # the frames' pages are never touched, so never resident
    tensors = [buffer._frames, buffer._stack_indices, buffer._actions, buffer._returns, *buffer._tree._levels]
    allocated_bytes = sum(tensor.nbytes for tensor in tensors)
    estimated_bytes = layout.count_chunks(1_000_000) * compute_bytes_per_chunk(layout)
    assert allocated_bytes <= estimated_bytes <= 8e9


def test_memory_is_constant_once_the_buffer_is_full():
    layout = ChunkLayout(ATARI_SPEC, env_count=4, steps=32, n=3)
    buffer = make_buffer(layout, capacity=1000)
    chunk = layout.allocate_chunk()
    resident_bytes = []
    for _ in range(2):
        for _ in range(300):  # 300 MB in total
            buffer.add(buffer.prepare(chunk))
            batch = buffer.sample(8)
            buffer.update_priorities(batch.ids, batch.weights)
        resident_bytes.append(psutil.Process().memory_info().rss)
    assert resident_bytes[1] - resident_bytes[0] < 10e6
