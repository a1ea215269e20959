"""Draws the screen beside the agent's observation, at several steps of random play."""

import io
from contextlib import closing
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from dinoherd.checking.random_play import sample_actions
from dinoherd.configs.settings import Settings
from dinoherd.envs.images import split_images
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.errors import BadInput
from dinoherd.specs import FieldSpec

_STEPS = (0, 4, 16, 64)  # one row each
_MAX_TILES_PER_FIELD = 8
_TILE_SIZE = (420, 210)  # an image is scaled to fit, with its aspect ratio
_MARGIN = 8
_LABEL_HEIGHT = 16
_BACKGROUND = (208, 216, 224)  # unlike white and black, rarely the colour of an image's edge


class _Tile(NamedTuple):
    label: str
    image: Image.Image


def draw_contact_sheet(settings: Settings, image_fields: list[FieldSpec]) -> bytes:
    """Returns a PNG file."""
    seeds = generate_env_seeds(settings.seed, SeedSplit.TEST, 1)
    rng = np.random.default_rng(seeds)
    try:
        envs = VectorEnv(settings.env, seeds, "interactive")
        has_screen = True
    except BadInput:  # the env does not render
        if not image_fields:
            raise
        envs = VectorEnv(settings.env, seeds, "evaluate")
        has_screen = False
    rows = []
    with closing(envs):
        for step in range(_STEPS[-1] + 1):
            if step in _STEPS:
                row = [_capture_screen(envs, step)] if has_screen else []
                rows.append(row + [tile for field in image_fields for tile in _capture_field(envs, field)])
            envs.step(sample_actions(envs, rng))
    buffer = io.BytesIO()
    _arrange_tiles(rows).save(buffer, "png")
    return buffer.getvalue()


def _capture_screen(envs: VectorEnv, step: int) -> _Tile:
    screen = Image.open(io.BytesIO(envs.renderer.render_png()))
    return _Tile(f"screen, step {step}", _fit_image(screen))


def _capture_field(envs: VectorEnv, field: FieldSpec) -> list[_Tile]:
    stack = envs.spec.unpack_frames(envs.observations)[field.name].reshape(-1, *field.shape[-3:])
    tiles = []
    for age, frame in zip(range(len(stack) - 1, -1, -1), stack, strict=True):
        images = split_images(frame)
        for channel, image in enumerate(images):
            label = f"agent: {field.name}"
            if len(stack) > 1:
                label += f", t-{age}" if age else ", t"
            if len(images) > 1:
                label += f", channel {channel}"
            tiles.append(_Tile(label, _fit_image(image)))
    return tiles[-_MAX_TILES_PER_FIELD:]


def _fit_image(image: Image.Image) -> Image.Image:
    """Enlarges without smoothing, so that each pixel of an observation can be seen."""
    is_larger = image.width > _TILE_SIZE[0] or image.height > _TILE_SIZE[1]
    resampling = Image.Resampling.BOX if is_larger else Image.Resampling.NEAREST
    return ImageOps.contain(image.convert("RGB"), _TILE_SIZE, resampling)


def _arrange_tiles(rows: list[list[_Tile]]) -> Image.Image:
    row_height = _LABEL_HEIGHT + max(tile.image.height for row in rows for tile in row) + _MARGIN
    width = _MARGIN + max(sum(tile.image.width + _MARGIN for tile in row) for row in rows)
    sheet = Image.new("RGB", (width, _MARGIN + len(rows) * row_height), _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    for row_index, row in enumerate(rows):
        x = _MARGIN
        y = _MARGIN + row_index * row_height
        for tile in row:
            draw.text((x, y), tile.label, fill="black")
            sheet.paste(tile.image, (x, y + _LABEL_HEIGHT))
            x += tile.image.width + _MARGIN
    return sheet
