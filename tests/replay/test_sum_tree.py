import numpy as np
import pytest
import torch

from dinoherd.replay.sum_tree import SumTree


@pytest.mark.parametrize("size", [1, 7, 4096, 4097, 200_000])
def test_sampling_frequencies_match_a_reference_array_after_millions_of_updates(size, device):
    rng = np.random.default_rng(0)
    tree = SumTree(size, device)
    reference = np.zeros(size)

    def set_priorities(indices, priorities):
        reference[indices] = priorities
        tree.set_priorities(
            torch.tensor(indices, device=device), torch.tensor(priorities, dtype=torch.float32, device=device)
        )

    for _ in range(500):
        indices = np.unique(rng.integers(size, size=5000))
        set_priorities(indices, 10 ** rng.uniform(-6, 9, len(indices)))
    set_priorities(np.arange(size), np.zeros(size))
    nonzero_indices = np.unique([0, size - 1, *rng.integers(size, size=10)])
    set_priorities(nonzero_indices, rng.uniform(1e-3, 1e-2, len(nonzero_indices)))

    samples = tree.sample(200_000, torch.Generator(device).manual_seed(0)).cpu().numpy()
    assert set(samples) == set(nonzero_indices)
    frequencies = np.bincount(samples, minlength=size) / len(samples)
    assert frequencies == pytest.approx(reference / reference.sum(), abs=0.004)
