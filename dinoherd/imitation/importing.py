"""Converts a screenshot dataset to a recording."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from dinoherd.configs import loading
from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.screenshots import extract_foreground
from dinoherd.errors import BadInput, to_single_line
from dinoherd.imitation.action_table import IMAGE_SUFFIXES
from dinoherd.imitation.dataset import ImitationDataset
from dinoherd.imitation.deduplication import deduplicate_rows
from dinoherd.imitation.labels import ACTIONS, SKIP, LabelMap
from dinoherd.imitation.layouts import is_test_image, label_images
from dinoherd.imitation.sources import SourceFile, read_files
from dinoherd.replay.recording import RecordingSession, find_recording, start_recording_session
from dinoherd.replay.trajectory import Trajectory
from dinoherd.specs import EnvSpec, StepType

_MAX_FRAME_WIDTH = 160
_MAX_FRAME_HEIGHT = 84
_MIN_FRAME_SIDE = 12
_MAX_IMAGE_PIXELS = 50_000_000
_TABLE_SUFFIXES = {".csv", ".tsv"}
_DECODE_BATCH_SIZE = 8
_PREPROCESS_BATCH_SIZE = 512

type _Images = dict[PurePosixPath, Image.Image | None]  # None for an unreadable file


@dataclass(frozen=True)
class Imported:
    """The result of an import. The field names are the keys of `import --json`."""

    frames: int
    counts: dict[str, int]  # frames per action
    skipped: int
    skipped_files: dict[str, str]  # the reason, by file name
    duplicates: int
    conflicts: int


class _SourceContents(NamedTuple):
    images: _Images
    tables: dict[PurePosixPath, bytes]


def import_screenshots(source: Path, output_directory: Path, custom_labels: Mapping[str, str]) -> Imported:
    label_map = LabelMap(custom_labels)
    existing_recording = find_recording(output_directory)
    images, tables = _read_source(source)
    if not images:
        raise BadInput(f"{source} contains no PNG or JPEG images; pass a directory, zip or tar of screenshots")

    actions, skipped_files = label_images(list(images), tables, label_map)
    usable_images = {}
    for path, action in actions.items():
        image = images[path]
        if image is None:
            skipped_files[str(path)] = "unreadable image"
        elif action != SKIP:
            usable_images[path] = image
    if not usable_images:
        reason = next(iter(skipped_files.values()), SKIP)
        raise BadInput(f"none of the images in {source} is usable ({reason}); check the files and their labels")

    if existing_recording:
        width, height = existing_recording.env.width, existing_recording.env.height
    else:
        (width, height), _ = Counter(image.size for image in usable_images.values()).most_common(1)[0]
    env_settings = _resolve_env_settings(width, height)
    spec = EnvSpec.from_frame((height, width), "uint8", 1, ACTIONS)

    trajectories = []
    for is_test in (False, True):
        paths = [path for path in usable_images if is_test_image(path) == is_test]
        if not paths:
            continue
        trajectory = _build_trajectory(
            [usable_images[path] for path in paths], [actions[path] for path in paths], env_settings
        )
        session = RecordingSession("screenshots", is_test)
        with start_recording_session(output_directory, spec, env_settings, session) as recording:
            recording.save_names([to_single_line(str(path)) for path in paths])
            for chunk_index, chunk in enumerate(trajectory.pack_chunks(recording.layout)):
                recording.save_chunk(chunk_index, chunk)
        trajectories.append(trajectory)

    dataset = ImitationDataset(Trajectory.join(trajectories), spec)
    deduplicated = deduplicate_rows(dataset, dataset.rows)
    action_counts = Counter(actions[path] for path in usable_images)
    return Imported(
        frames=len(usable_images),
        counts={action: action_counts[action] for action in ACTIONS},
        skipped=len(skipped_files),
        skipped_files=skipped_files,
        duplicates=len(deduplicated.duplicates),
        conflicts=len(deduplicated.conflicts),
    )


def _read_source(source: Path) -> _SourceContents:
    """Decodes images while the source is being read, so that few encoded files are in memory at once."""
    contents = _SourceContents(images={}, tables={})

    def iterate_image_files() -> Iterator[SourceFile]:
        for file in read_files(source, IMAGE_SUFFIXES | _TABLE_SUFFIXES):
            if file.path.suffix.lower() in _TABLE_SUFFIXES:
                contents.tables[file.path] = file.data
            else:
                yield file

    def decode_batch(files: tuple[SourceFile, ...]) -> _Images:
        return {file.path: _decode_image(file.data) for file in files}

    with ThreadPoolExecutor() as pool, warnings.catch_warnings(action="ignore"):
        batches = batched(iterate_image_files(), _DECODE_BATCH_SIZE, strict=False)
        for images in pool.map(decode_batch, batches, buffersize=8):
            contents.images.update(images)
    return contents


def _decode_image(data: bytes) -> Image.Image | None:
    """Returns the image downscaled and in grayscale, or None if it is corrupt or too large."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "WEBP"))
        if image.width * image.height > _MAX_IMAGE_PIXELS:
            return None
        scale = min(1, _MAX_FRAME_WIDTH / image.width, _MAX_FRAME_HEIGHT / image.height)
        width = max(_MIN_FRAME_SIDE, round(scale * image.width))
        height = max(_MIN_FRAME_SIDE, round(scale * image.height))
        image.draft("L", (width, height))
        if image.mode.startswith("I"):  # 16 bits per pixel
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:  # a transparent canvas is displayed on a white page
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L").resize((width, height), Image.Resampling.BOX)
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return None


def _resolve_env_settings(width: int, height: int) -> EnvSettings:
    overrides = {
        "env.id": "dino",
        "env.observe": "screenshots",
        "env.stack": 1,  # a dataset's order and frame interval are too unreliable for frame stacking
        "env.width": width,
        "env.height": height,
    }
    return loading.resolve_settings("", overrides).env


def _build_trajectory(images: list[Image.Image], actions: list[str], env_settings: EnvSettings) -> Trajectory:
    """Returns one episode: a row per image, then a blank truncated row that has no action."""
    row_count = len(images) + 1
    frames = np.zeros((row_count, env_settings.height, env_settings.width), np.uint8)
    for start in range(0, len(images), _PREPROCESS_BATCH_SIZE):
        batch = [
            image.resize((env_settings.width, env_settings.height), Image.Resampling.BOX)
            for image in images[start : start + _PREPROCESS_BATCH_SIZE]
        ]
        frames[start : start + len(batch)] = extract_foreground(np.array(batch))
    step_types = np.full(row_count, StepType.MID, np.uint8)
    step_types[-1] = StepType.TRUNCATED
    return Trajectory(
        rewards=np.zeros(row_count, np.float32),
        actions=np.array([*map(ACTIONS.index, actions), 0], np.int32),
        step_types=step_types,
        frames=frames.reshape(row_count, -1),
    )
