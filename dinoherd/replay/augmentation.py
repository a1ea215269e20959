"""Data augmentation for recorded images, which are few enough to overfit."""

import torch
from torch import Tensor


def random_shift(images: Tensor, max_shift: int) -> Tensor:
    """Splits a [batch, ..., width] tensor evenly, and rolls each split by one of -max_shift..max_shift pixels.

    An image's shift depends only on its index, so the batch must be in random order.
    """
    if not max_shift:
        return images
    shifts = range(-max_shift, max_shift + 1)
    splits = images.tensor_split(len(shifts))
    return torch.cat([split.roll(shift, -1) for split, shift in zip(splits, shifts, strict=True)])
