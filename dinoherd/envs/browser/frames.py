"""Converts the page's encoded observations, and screenshots of `element` games, to frames."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.screenshots import extract_foreground

_SUPERSAMPLING = 2  # a screenshot has this many samples per pixel of a frame, along each axis
_CONTRAST_THRESHOLD = 64  # out of 255; `CONTRAST_THRESHOLD` in runtime/observers.js
_LUMA_WEIGHTS = np.array([77, 150, 29], np.uint16)  # out of 256


class TileGrid(NamedTuple):
    """The row-major layout of the envs in one screenshot."""

    tile_width: int
    tile_height: int
    column_count: int
    row_count: int

    @classmethod
    def from_settings(cls, settings: EnvSettings, env_count: int) -> Self:
        column_count = math.ceil(math.sqrt(env_count))
        row_count = math.ceil(env_count / column_count)
        return cls(_SUPERSAMPLING * settings.width, _SUPERSAMPLING * settings.height, column_count, row_count)

    @property
    def size(self) -> tuple[int, int]:
        return self.tile_width * self.column_count, self.tile_height * self.row_count


def decode_frames(encoded_frames: str, env_count: int, settings: EnvSettings) -> NDArray[Any]:
    """Decodes the frames of runtime/observers.js."""
    data = np.frombuffer(base64.b64decode(encoded_frames), np.uint8)
    shape = (env_count, settings.height, settings.width)
    match settings.observe:
        case "statistics":
            return data.view(np.float32).reshape(env_count, -1)
        case "pixels":
            return np.unpackbits(data, count=math.prod(shape)).reshape(shape) * np.uint8(255)
        case "screenshots":
            return extract_foreground(data.reshape(shape))
        case "gray":
            return data.reshape(shape)
        case "rgb":
            return data.reshape(*shape, 3)


def split_screenshot(png: bytes, grid: TileGrid, settings: EnvSettings) -> NDArray[np.uint8]:
    """Returns a frame for each cell of `grid`."""
    return _convert_tiles(_decode_png(png), grid, settings)


def crop_screenshot(png: bytes, box: Sequence[float], settings: EnvSettings) -> NDArray[np.uint8]:
    """Returns a batch of one frame, which shows the [x, y, width, height] `box` of a window."""
    x, y, width, height = map(round, box)
    grid = TileGrid.from_settings(settings, 1)
    tile = _decode_png(png).crop((x, y, x + width, y + height)).resize(grid.size, Image.Resampling.BOX)
    return _convert_tiles(tile, grid, settings)


def _decode_png(png: bytes) -> Image.Image:
    return Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")


def _convert_tiles(image: Image.Image, grid: TileGrid, settings: EnvSettings) -> NDArray[np.uint8]:
    if settings.observe == "pixels":
        return _binarize(_split_grid(image, grid))
    rgb = _split_grid(image.reduce(_SUPERSAMPLING), grid)
    if settings.observe == "rgb":
        return rgb
    luma = ((rgb @ _LUMA_WEIGHTS) >> 8).astype(np.uint8)
    return luma if settings.observe == "gray" else extract_foreground(luma)


def _split_grid(image: Image.Image, grid: TileGrid) -> NDArray[np.uint8]:
    """Returns [cells, height, width, 3]."""
    tile_shape = (image.height // grid.row_count, image.width // grid.column_count, 3)
    cells = np.asarray(image).reshape(grid.row_count, tile_shape[0], grid.column_count, *tile_shape[1:])
    return cells.swapaxes(1, 2).reshape(-1, *tile_shape)


def _binarize(tiles: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A pixel is 255 if any of its samples differs clearly from the top left corner."""
    count, height, width, _ = tiles.shape
    is_foreground = np.abs(tiles.astype(np.int16) - tiles[:, :1, :1]) > _CONTRAST_THRESHOLD
    samples = is_foreground.reshape(count, height // _SUPERSAMPLING, _SUPERSAMPLING, width // _SUPERSAMPLING, -1)
    return np.where(samples.any(axis=(2, 4)), np.uint8(255), np.uint8(0))
