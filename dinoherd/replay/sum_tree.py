"""A batched sum tree, which samples leaves in proportion to their priorities."""

import itertools
import math

import torch
from torch import Tensor

BRANCHING_FACTOR = 32  # a wide tree is shallow, so a batch takes few tensor operations
MAX_ROOTS = 4096


class SumTree:
    """An update recomputes each affected sum from its children, so rounding errors do not accumulate."""

    def __init__(self, size: int, device: torch.device) -> None:
        depth = max(0, math.ceil(math.log(size / MAX_ROOTS, BRANCHING_FACTOR)))
        root_count = math.ceil(size / BRANCHING_FACTOR**depth)
        self._levels = [torch.zeros(root_count * BRANCHING_FACTOR**level, device=device) for level in range(depth + 1)]
        self.leaves = self._levels[-1]

    def set_priorities(self, indices: Tensor, priorities: Tensor) -> None:
        self.leaves.scatter_(0, indices, priorities)
        nodes = indices
        for child_level, parent_level in itertools.pairwise(reversed(self._levels)):
            nodes = nodes // BRANCHING_FACTOR
            parent_level.scatter_(0, nodes, _gather_children(child_level, nodes).sum(dim=1))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Returns `count` leaf indices, sampled with replacement. Each level uses its own random numbers."""
        quantiles = 1 - torch.rand(len(self._levels), count, 1, generator=generator, device=self.leaves.device)
        nodes = _invert_cdf(self._levels[0], quantiles[0])
        for level, level_quantiles in zip(self._levels[1:], quantiles[1:], strict=True):
            nodes = nodes * BRANCHING_FACTOR + _invert_cdf(_gather_children(level, nodes), level_quantiles)
        return nodes


def _gather_children(child_level: Tensor, parents: Tensor) -> Tensor:
    """Returns the [len(parents), BRANCHING_FACTOR] priorities of the children of `parents`."""
    return child_level.view(-1, BRANCHING_FACTOR).index_select(0, parents)


def _invert_cdf(priorities: Tensor, quantiles: Tensor) -> Tensor:
    """Returns the first index whose cumulative priority reaches each quantile in (0, 1]. Its priority is never 0."""
    cumulative = priorities.cumsum(-1)
    if not priorities.is_cpu:
        # A parallel scan can round the sum at a zero entry above the sum at the entry before it.
        cumulative = torch.where(priorities > 0, cumulative, 0.0).cummax(-1).values
    return torch.searchsorted(cumulative, quantiles * cumulative[..., -1:]).squeeze(-1)
