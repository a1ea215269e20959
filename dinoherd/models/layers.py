"""Linear layers with optional parameter noise, and dropout. Both sample from the active generator."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dinoherd.models.rng import get_generator

_INITIAL_SIGMA = 0.5


class Linear(nn.Linear):
    """With `noisy`, a NoisyNet layer with factorized Gaussian noise (Fortunato et al., 2018).

    Each row of the input gets independent noise, so an actor's envs explore independently.
    """

    def __init__(self, input_size: int, output_size: int, *, noisy: bool) -> None:
        super().__init__(input_size, output_size)
        self._noisy = noisy
        if noisy:
            sigma = _INITIAL_SIGMA / math.sqrt(input_size)
            self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
            self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, x: Tensor) -> Tensor:
        mean = linear(x, self.weight, self.bias)
        if not self._noisy or get_generator() is None:
            return mean
        sizes = [self.in_features, self.out_features]
        normal = x.new_empty(*x.shape[:-1], sum(sizes)).normal_(generator=get_generator())
        input_noise, output_noise = normal.abs().sqrt_().copysign_(normal).split(sizes, dim=-1)
        return mean.addcmul(linear(x * input_noise, self.weight_sigma, self.bias_sigma), output_noise)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        keep_mask = torch.empty_like(x).bernoulli_(1 - self.p, generator=get_generator())
        return x * keep_mask.div_(1 - self.p)
