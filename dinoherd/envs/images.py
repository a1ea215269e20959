"""Converts screens and observations to images that a person can view."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, fromarray

_RGB_CHANNEL_COUNT = 3
_MIN_VISIBLE_VALUE = 32  # an array whose values are all lower holds codes or flags, and would look black


def split_images(array: NDArray[Any]) -> list[Image]:
    """Returns one image for a grayscale or RGB array, and otherwise one per channel. Channels may be first or last."""
    pixels = _to_uint8(array)
    if pixels.ndim == 2:
        return [fromarray(pixels)]
    if pixels.shape[0] < pixels.shape[-1]:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.shape[-1] == _RGB_CHANNEL_COUNT:
        return [fromarray(pixels)]
    return [fromarray(channel) for channel in np.unstack(pixels, axis=-1)]


def _to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype == np.uint8 and array.max() >= _MIN_VISIBLE_VALUE:
        return array
    values = array.astype(float)
    values -= min(0.0, values.min())
    return (255 * values / (values.max() or 1)).round().astype(np.uint8)
