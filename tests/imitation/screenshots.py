"""Synthetic screenshot datasets."""

import io

import numpy as np
from PIL import Image

WIDTH = 60
HEIGHT = 20
BAR_WIDTH = 4


def encode_screenshot(index, mode="L", scale=1, image_format="png"):
    """Returns an image of one bar, whose position encodes `index`. `mode` is a Pillow mode, or "night" for inverted."""
    foreground = np.zeros((HEIGHT, WIDTH), np.uint8)
    foreground[4:16, BAR_WIDTH * index : BAR_WIDTH * (index + 1)] = 255
    if mode == "RGBA":
        black = Image.new("L", (WIDTH, HEIGHT))
        image = Image.merge("RGBA", [black, black, black, Image.fromarray(foreground)])
    elif mode == "night":
        image = Image.fromarray(foreground)
    elif mode == "I;16":
        image = Image.fromarray((255 - foreground).astype(np.uint16) * 257)
    else:
        image = Image.fromarray(255 - foreground).convert(mode)
    buffer = io.BytesIO()
    image.resize((WIDTH * scale, HEIGHT * scale), Image.Resampling.NEAREST).save(buffer, image_format)
    return buffer.getvalue()


def decode_indices(frames):
    """Returns the index that each imported frame encodes."""
    bar_sums = frames.reshape(-1, HEIGHT, WIDTH // BAR_WIDTH, BAR_WIDTH).sum(axis=(1, 3))
    return bar_sums.argmax(axis=1).tolist()


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory
