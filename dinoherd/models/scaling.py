"""Fits the shift and scale of a network's inputs to a sample of their values and to their declared bounds."""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_SCALED_VALUE = 64.0  # values far outside the sample are clipped to it, so that they cannot dominate the others
_MAX_UNSCALED_MAGNITUDE = 5.0
_MIN_UNSCALED_RANGE = 0.1
_MAX_SCALED_RANGE = 8.0  # of the sample, which limits the scale of a value that is rarely nonzero
_MAX_BOUND_RANGE = 1e6  # wider bounds, such as those of a dtype, only stand for "unbounded"
_RELATIVE_RESOLUTION = 1e-6  # of float32


class Scaling(NamedTuple):
    """A scaled input is (input - mean) * scale."""

    mean: Tensor
    scale: Tensor


def fit_scaling(values: Tensor, bound_ranges: Tensor) -> Scaling:
    """Takes [samples, features] values, and the [features] differences between the upper and lower bounds.

    A feature that already varies on the order of 1 is left as it is. The others are standardized.
    """
    std, mean = torch.std_mean(values, dim=0, correction=0)
    lower, upper = values.aminmax(dim=0)
    value_ranges = upper - lower
    magnitudes = torch.maximum(lower.abs(), upper.abs())
    is_bounded = bound_ranges <= _MAX_BOUND_RANGE

    # A bounded feature that barely moved in the sample must not be magnified until it is clipped within its bounds.
    min_deviations = torch.where(is_bounded, bound_ranges / MAX_SCALED_VALUE, 0).clamp_max(1)
    deviations = std.maximum(value_ranges / _MAX_SCALED_RANGE).maximum(min_deviations)
    # Only the bounds or its own size tell how far a constant feature will move.
    constant_deviations = torch.where(is_bounded, bound_ranges / _MAX_SCALED_RANGE, magnitudes).clamp_min(1)
    is_constant = value_ranges <= _RELATIVE_RESOLUTION * magnitudes
    deviations = torch.where(is_constant, constant_deviations, deviations)

    is_unscaled = (magnitudes <= _MAX_UNSCALED_MAGNITUDE) & (value_ranges >= _MIN_UNSCALED_RANGE)
    return Scaling(torch.where(is_unscaled, 0, mean), torch.where(is_unscaled, 1, 1 / deviations))
