"""Normalizes screenshots, so that saved and live ones look alike in both light and dark themes."""

import numpy as np
from numpy.typing import NDArray

_MIN_CONTRAST = 64  # out of 255; lower contrast is noise, and is not scaled up to the full range


def extract_foreground(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Maps grayscale [images, height, width] to 0 for each image's background and 255 for its highest contrast."""
    background = np.median(images[:, ::2, ::2], axis=(1, 2), keepdims=True).astype(np.float32)
    contrast = np.abs(images - background)
    max_contrast = contrast.max(axis=(1, 2), keepdims=True).clip(min=_MIN_CONTRAST)
    foreground: NDArray[np.float32] = contrast * (255 / max_contrast)
    return foreground.round().astype(np.uint8)
