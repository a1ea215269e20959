"""ALE's crop and resize as a torch module, with OpenCV's INTER_AREA arithmetic so that every pixel is equal."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.atari_emulator import Emulator, compute_crop_rows, compute_resize_weights, compute_uncropped_height
from dinoherd.errors import BadInput

_MIN_OVERLAP = 1e-3  # of a pixel; OpenCV ignores a smaller one
_LUMINANCE_WEIGHTS = (2989, 5870, 1140)  # ALE's, in units of 1e-4
_LUMINANCE_DIVISOR = 10_000


class _AxisSum(nn.Module):
    """Applies an [outputs, inputs] matrix to one axis. Unlike a matrix product, it adds the terms in a fixed order."""

    indices: Tensor  # [taps, outputs]
    weights: Tensor

    def __init__(self, matrix: NDArray[np.float32]) -> None:
        super().__init__()
        is_tap = matrix > 0
        indices = np.argsort(~is_tap, axis=1, stable=True)[:, : is_tap.sum(axis=1).max()]
        self.register_buffer("indices", torch.from_numpy(indices.T.copy()))
        self.register_buffer("weights", torch.from_numpy(np.take_along_axis(matrix, indices, axis=1).T.copy()))

    def forward(self, x: Tensor) -> Tensor:
        """Maps [..., inputs] to [..., outputs]."""
        first, *others = (
            x.index_select(-1, indices) * weights for indices, weights in zip(self.indices, self.weights, strict=True)
        )
        total: Tensor = sum(others, first)
        return total


class ScreenResize(nn.Module):
    """Maps uint8 [..., *input_shape] screens to [..., `env.height`, `env.width`] frames."""

    def __init__(self, settings: EnvSettings, *, is_rgb: bool) -> None:
        super().__init__()
        screen_height, screen_width = Emulator(settings).ale.getScreenDims()
        height = compute_uncropped_height(settings)
        if height > screen_height:
            raise BadInput(
                f"env.height={settings.height} enlarges the cropped screen, which ONNX cannot reproduce exactly:"
                " export without --raw-frames"
            )
        self.input_shape = (screen_height, screen_width, 3) if is_rgb else (screen_height, screen_width)
        self._is_rgb = is_rgb
        row_matrix = _compute_matrix(screen_height, height)[compute_crop_rows(settings)]
        column_matrix = _compute_matrix(screen_width, settings.width)
        # With whole blocks, OpenCV sums integers and divides once.
        has_whole_blocks = screen_height % height == 0 and screen_width % settings.width == 0
        self._block_shape = (screen_height // height, screen_width // settings.width) if has_whole_blocks else None
        if has_whole_blocks:
            row_matrix, column_matrix = np.sign(row_matrix), np.sign(column_matrix)
        self.rows = _AxisSum(row_matrix)
        self.columns = _AxisSum(column_matrix)

    def forward(self, screens: Tensor) -> Tensor:
        gray = _to_grayscale(screens) if self._is_rgb else screens
        sums: Tensor = self.rows(self.columns(gray.float()).transpose(-1, -2)).transpose(-1, -2)
        if self._block_shape == (2, 2):  # the only case that rounds halves up, and not to even
            return ((sums + 2) / 4).floor().byte()
        if self._block_shape:
            sums = sums * (1 / (self._block_shape[0] * self._block_shape[1]))
        return sums.round().byte()


def _compute_matrix(input_size: int, output_size: int) -> NDArray[np.float32]:
    matrix = compute_resize_weights(input_size, output_size)
    return np.where(matrix > _MIN_OVERLAP * output_size / input_size, matrix, 0)


def _to_grayscale(screens: Tensor) -> Tensor:
    red, green, blue = (
        channel.int() * weight for channel, weight in zip(screens.unbind(-1), _LUMINANCE_WEIGHTS, strict=True)
    )
    return (red + green + blue + _LUMINANCE_DIVISOR // 2).div(_LUMINANCE_DIVISOR, rounding_mode="trunc")
