"""Converts stored observations to the dtype, scale and memory layout that an encoder takes."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dinoherd.errors import BadInput
from dinoherd.models.fields import Fields
from dinoherd.models.scaling import MAX_SCALED_VALUE, fit_scaling
from dinoherd.specs import EnvSpec, FieldSpec

MAX_CLASS_COUNT = 1_000_000  # of a categorical field, summed over its elements
_MIN_PIXEL_MAXIMUM = 32  # a uint8 image whose values stay below it holds codes, such as tile types
_INTEGER_DTYPES_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def to_channels_first(observations: Tensor, spec: EnvSpec) -> Tensor:
    """Maps [batch, *observation_shape] to [batch, channels, height, width]. Stacked frames become channels."""
    field = spec.frame_field
    if len(field.shape) == 2:
        return observations.reshape(-1, spec.stack, *field.shape)
    image_count = spec.stack * math.prod(field.shape[:-3])
    images = observations.reshape(-1, image_count, *field.shape[-3:])
    if field.is_channels_last:
        images = images.movedim(-1, 2)
    return images.flatten(1, 2)


def space_to_depth(images: Tensor, block_size: int) -> Tensor:
    """Maps [B, C, H, W] to a contiguous [B, H / block_size, W / block_size, C * block_size ** 2].

    A convolution of stride `block_size` on the images equals one of stride 1 on the result. Gathering each
    row of a block as one machine word is many times faster than transposing single pixels.
    """
    batch_size, channels, height, width = images.shape
    rows, columns = height // block_size, width // block_size
    if torch.compiler.is_exporting():  # ONNX cannot reinterpret bytes as words
        blocks = images.reshape(batch_size, channels, rows, block_size, columns, block_size)
        return blocks.permute(0, 2, 4, 1, 3, 5).flatten(3)
    word_dtype = _INTEGER_DTYPES_BY_SIZE.get(block_size * images.element_size(), images.dtype)
    words = images.flatten(1).view(word_dtype)
    indices = _get_gather_indices(words.shape[1], (channels, rows, block_size, columns), images.device)
    blocks = words.gather(1, indices.expand(batch_size, -1)).view(images.dtype)
    return blocks.view(batch_size, rows, columns, -1)


@cache
def _get_gather_indices(word_count: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.arange(word_count, device=device).view(*shape, -1).permute(1, 3, 0, 2, 4).flatten()


class ObservationPreprocessor(nn.Module):
    """Prepares a numeric field. With a `block_size`, the output is a space-to-depth image.

    With `standardize`, every input gets mean 0 and standard deviation 1. Otherwise a fitted scale changes only the
    inputs that need it. A fixed scale maps uint8 to [0, 1] and leaves other dtypes as they are; the first convolution
    then multiplies its few weights by `deferred_scale`, in place of a pass over the image.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: EnvSpec, block_size: int | None, standardize: bool, *, can_fit_scale: bool = True) -> None:
        super().__init__()
        self._spec = spec
        self._block_size = block_size
        self._standardize = standardize
        self._byte_scale = _get_byte_scale(spec.frame_field)
        self.needs_fit = standardize or (can_fit_scale and not spec.frame_field.has_fixed_scale)
        self.output_shape = self._rearrange(torch.zeros(1, *spec.observation_shape)).shape[1:]
        self.deferred_scale = 1.0 if self.needs_fit else self._byte_scale
        if self.needs_fit:
            # A convolution shares its weights between positions, so they share a fitted scale too.
            shape = self.output_shape if standardize or block_size is None else self.output_shape[-1:]
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("scale", torch.full(shape, 1.0 if standardize else self._byte_scale))

    def forward(self, observations: Tensor, dtype: torch.dtype) -> Tensor:
        # bf16 holds every byte exactly, but would round a large feature before its mean is subtracted.
        exact_dtype = torch.float32 if self.needs_fit and observations.element_size() > 1 else dtype
        x = self._rearrange(observations).to(exact_dtype, copy=True)
        if not self.needs_fit:
            return x.mul_(self._byte_scale) if self._block_size is None and self._byte_scale != 1 else x
        x = x.sub_(self.mean.to(exact_dtype)).mul_(self.scale.to(exact_dtype))
        if not self._standardize:
            x = x.clamp_(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        return x.to(dtype)

    def fit(self, observations: Tensor) -> None:
        """Sets the mean and the scale from a sample."""
        if not self.needs_fit:
            return
        if self._standardize:
            self._fit_standardization(observations)
            return
        is_pixels = self._spec.is_image and observations.max() >= _MIN_PIXEL_MAXIMUM
        if not is_pixels:  # pixels keep the scale of their bounds
            self._fit_scaling(observations)

    def restore_grayscale(self, last_channels: Tensor) -> Tensor:
        """Inverts `forward` for the last channels of its output. Returns uint8 [batch, height, width]."""
        assert self._block_size
        if self.needs_fit:
            channels = slice(-last_channels.shape[-1], None)
            last_channels = last_channels / self.scale[..., channels] + self.mean[..., channels]
        images = nn.functional.pixel_shuffle(last_channels.float().permute(0, 3, 1, 2), self._block_size)
        return images.mean(dim=1).round().clamp(0, 255).byte()

    def _fit_standardization(self, observations: Tensor) -> None:
        std, mean = torch.std_mean(self._rearrange(observations).float(), dim=0, correction=0)
        if self._spec.is_image:
            # A pixel that is constant under random play may change later, and must not dominate the others.
            std = std + std.mean()
            mean = mean.round()
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(std > 1e-6, 1 / std, 1))

    def _fit_scaling(self, observations: Tensor) -> None:
        lower, upper = self._spec.frame_field.get_bounds()
        bound_ranges = torch.tensor(upper - lower).float().expand(1, *self._spec.observation_shape).contiguous()
        feature_count = self.mean.numel()
        bound_ranges = self._rearrange(bound_ranges).reshape(-1, feature_count).amax(dim=0)
        values = self._rearrange(observations).reshape(-1, feature_count).float()
        mean, scale = fit_scaling(values, bound_ranges.to(values.device))
        if observations.element_size() == 1:
            mean = mean.round()  # so that bf16 subtracts it exactly
        self.mean.copy_(mean.view_as(self.mean))
        self.scale.copy_(scale.view_as(self.scale))

    def _rearrange(self, observations: Tensor) -> Tensor:
        if self._block_size is None:
            return observations if self._spec.observation_shape else observations[:, None]
        return space_to_depth(to_channels_first(observations, self._spec), self._block_size)


class OneHotPreprocessor(nn.Module):
    """Maps each frame of a categorical field to the concatenated one-hot vectors of its elements."""

    element_indices: Tensor  # for each output, the element that it tests
    classes: Tensor  # and the value that it tests for
    needs_fit = False

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        lower, upper = (bound.ravel() for bound in spec.frame_field.get_bounds())
        class_counts = upper - lower + 1
        if class_counts.sum() > MAX_CLASS_COUNT:
            raise BadInput(
                f"a Discrete or MultiDiscrete observation has {class_counts.sum():,.0f} values, and the limit is"
                f" {MAX_CLASS_COUNT:,}: declare it as a Box, or split it into a MultiDiscrete of smaller parts"
            )
        element_indices = np.repeat(np.arange(len(lower)), class_counts.astype(int))
        classes = np.concatenate([np.arange(start, stop + 1) for start, stop in zip(lower, upper, strict=True)])
        self.register_buffer("element_indices", torch.from_numpy(element_indices), persistent=False)
        self.register_buffer("classes", torch.from_numpy(classes).long(), persistent=False)
        self._stack_shape = (spec.stack,) if spec.stack > 1 else ()
        self._element_count = len(lower)
        self.output_shape = torch.Size((*self._stack_shape, len(classes)))

    def forward(self, observations: Tensor, dtype: torch.dtype) -> Tensor:
        values = observations.long().reshape(-1, *self._stack_shape, self._element_count)
        if self._element_count > 1:  # a single element broadcasts
            values = values.index_select(-1, self.element_indices)
        return (values == self.classes).to(dtype)

    def fit(self, observations: Tensor) -> None:
        """One-hot vectors need no scaling."""


type FieldPreprocessor = ObservationPreprocessor | OneHotPreprocessor


class MultiFieldPreprocessor(nn.ModuleList):
    """Applies one preprocessor to each field of a Dict or Tuple observation."""

    def __init__(self, preprocessors: Mapping[str, Preprocessor]) -> None:
        super().__init__(preprocessors.values())
        self._preprocessors = dict(preprocessors)
        self.needs_fit: bool = any(preprocessor.needs_fit for preprocessor in preprocessors.values())

    def forward(self, fields: Fields, dtype: torch.dtype) -> Fields:
        return {name: preprocessor(fields[name], dtype) for name, preprocessor in self._preprocessors.items()}

    def fit(self, fields: Any) -> None:
        for name, preprocessor in self._preprocessors.items():
            preprocessor.fit(fields[name])


type Preprocessor = FieldPreprocessor | MultiFieldPreprocessor


def build_preprocessor(spec: EnvSpec, standardize: bool, *, can_fit_scale: bool = True) -> FieldPreprocessor:
    """Returns the preprocessor that keeps the layout of the spec's only field."""
    if spec.frame_field.is_categorical:
        return OneHotPreprocessor(spec)
    return ObservationPreprocessor(spec, None, standardize, can_fit_scale=can_fit_scale)


def _get_byte_scale(field: FieldSpec) -> float:
    """Returns the factor that maps a uint8 field to [0, 1]. A power of two scales without rounding."""
    if field.dtype != "uint8":
        return 1.0
    upper = 255 if field.has_fixed_scale else np.clip(np.max(field.upper), 1, 255)
    return 0.5 ** math.ceil(math.log2(upper))
