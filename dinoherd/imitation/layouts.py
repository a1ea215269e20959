"""Infers each screenshot's action and chronological order from a CSV, its directory or its file name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from dinoherd.errors import BadInput
from dinoherd.imitation.action_table import ActionTable
from dinoherd.imitation.labels import LabelMap

_TEST_DIRECTORIES = {"test", "testing"}
_SPLIT_DIRECTORIES = _TEST_DIRECTORIES | {"train", "training", "val", "valid", "validation"}

type _Labels = Mapping[PurePosixPath, str]  # by image; empty for an image without a label


class LabeledImages(NamedTuple):
    actions: dict[PurePosixPath, str]  # in chronological order
    skipped_files: dict[str, str]  # the reason, by file name


def label_images(
    images: Sequence[PurePosixPath], tables: Mapping[PurePosixPath, bytes], label_map: LabelMap
) -> LabeledImages:
    """Uses the CSV files in `tables` if there are any; otherwise file name prefixes or directories."""
    images = sorted(images, key=lambda image: _get_natural_sort_key(str(image.with_suffix(""))))
    directory_labels = {image: _find_class_directory(image, label_map) for image in images}
    prefix_labels = {image: label_map.split_stem(image.stem).label for image in images}
    known_directory_count = _count_known_labels(directory_labels, label_map)
    known_prefix_count = _count_known_labels(prefix_labels, label_map)
    if tables:
        try:
            return _label_from_tables(images, tables, label_map)
        except BadInput:
            # If the paths label every image, the table probably holds unrelated data.
            if len(images) not in (known_directory_count, known_prefix_count):
                raise

    if not known_directory_count and not known_prefix_count:
        # Choose the layout that has several classes, so that the error lists its unknown labels.
        if _count_classes(directory_labels) > 1:
            return _label_from_directories(directory_labels, label_map)
        if _count_classes(prefix_labels) > 1:
            return _label_from_prefixes(prefix_labels, label_map)
        raise BadInput(
            "the images have no labels; start each file name with its key (up_12.png),"
            " use one directory per key, or add a CSV of actions"
        )
    if known_prefix_count > known_directory_count:
        return _label_from_prefixes(prefix_labels, label_map)
    # Numbered directories may be recording sessions, so prefixes that spell out several actions win a tie.
    if known_prefix_count == known_directory_count and _count_spelled_actions(prefix_labels, label_map) > 1:
        return _label_from_prefixes(prefix_labels, label_map)
    return _label_from_directories(directory_labels, label_map)


def is_test_image(image: PurePosixPath) -> bool:
    return any(directory.lower() in _TEST_DIRECTORIES for directory in image.parent.parts)


def _label_from_tables(
    images: Sequence[PurePosixPath], tables: Mapping[PurePosixPath, bytes], label_map: LabelMap
) -> LabeledImages:
    actions: dict[PurePosixPath, str] = {}
    skipped_files: dict[str, str] = {}
    for table_path, data in tables.items():
        table = ActionTable(table_path, data, label_map, _select_table_images(table_path, images))
        for image, label in table.read_labels().items():
            action = str(label_map.get_action(label))
            if actions.setdefault(image, action) != action:
                raise BadInput(f"{table_path} and another CSV assign different actions to {image}; remove one of them")
        skipped_files |= dict.fromkeys(table.missing_images, f"listed in {table_path} but not found")
    skipped_files |= {str(image): "not listed in the CSV" for image in images if image not in actions}
    return LabeledImages({image: actions[image] for image in images if image in actions}, skipped_files)


def _select_table_images(table_path: PurePosixPath, images: Sequence[PurePosixPath]) -> Sequence[PurePosixPath]:
    """Prefers the images under the table's directory and, among those, under one named like it (train.csv, train/)."""
    nearby_images = [image for image in images if image.is_relative_to(table_path.parent)] or images
    table_name = table_path.stem.lower()
    return [image for image in nearby_images if table_name in map(str.lower, image.parent.parts)] or nearby_images


def _label_from_prefixes(labels: _Labels, label_map: LabelMap) -> LabeledImages:
    label_map.require_known(filter(None, labels.values()), "the file names")
    unlabeled_paths = {
        image: f"{image.parent}/{label_map.split_stem(image.stem).remainder}" for image in labels if labels[image]
    }
    return _build_labeled_images(labels, unlabeled_paths, label_map)


def _label_from_directories(labels: _Labels, label_map: LabelMap) -> LabeledImages:
    # An image above the level of the class directories is in none of them.
    min_depth = min((len(image.parts) for image, label in labels.items() if label_map.get_action(label)), default=0)
    labels = {image: label if len(image.parts) >= min_depth else "" for image, label in labels.items()}
    label_map.require_known(filter(None, labels.values()), "the directory names")
    unlabeled_paths = {}
    for image, label in labels.items():
        if label:
            directories = [directory for directory in image.parent.parts if directory != label]
            unlabeled_paths[image] = "/".join([*directories, label_map.split_stem(image.stem).remainder])
    return _build_labeled_images(labels, unlabeled_paths, label_map)


def _build_labeled_images(
    labels: _Labels, unlabeled_paths: Mapping[PurePosixPath, str], label_map: LabelMap
) -> LabeledImages:
    actions = {image: str(label_map.get_action(label)) for image, label in labels.items() if label}
    return LabeledImages(
        actions={image: actions[image] for image in _sort_chronologically(unlabeled_paths, actions)},
        skipped_files={str(image): "no label" for image, label in labels.items() if not label},
    )


def _sort_chronologically(
    unlabeled_paths: Mapping[PurePosixPath, str], actions: Mapping[PurePosixPath, str]
) -> list[PurePosixPath]:
    """`unlabeled_paths` has each image's path with the label removed, which leaves a counter or a timestamp."""
    sort_keys = {image: _get_natural_sort_key(path) for image, path in unlabeled_paths.items()}
    distinct_prefixes = {key[:-2] for key in sort_keys.values()}  # everything before the last integer
    if len(distinct_prefixes) > len(sort_keys) / 2:  # the prefixes are unique ids, which carry no order
        sort_keys = {image: ("", *key[-2:]) if len(key) > 1 else key for image, key in sort_keys.items()}
    images = sorted(sort_keys, key=lambda image: sort_keys[image])

    class_sizes = Counter(actions.values())
    repeated_key_count = len(sort_keys) - len(set(sort_keys.values()))
    if repeated_key_count < min(class_sizes.values(), default=0) / 2:
        return images
    # Each class has its own counter, so assume that each was collected uniformly over time.
    class_counters = Counter[str]()
    time_fractions = {}
    for image in images:
        action = actions[image]
        class_counters[action] += 1
        time_fractions[image] = class_counters[action] / class_sizes[action]
    return sorted(images, key=lambda image: time_fractions[image])


def _find_class_directory(image: PurePosixPath, label_map: LabelMap) -> str:
    """Returns the innermost directory that is a known label, or else the innermost that is not a dataset split."""
    directories = [name for name in reversed(image.parent.parts) if name.lower() not in _SPLIT_DIRECTORIES]
    for directory in directories:
        if label_map.get_action(directory):
            return directory
    return directories[0] if directories else ""


def _count_known_labels(labels: _Labels, label_map: LabelMap) -> int:
    return sum(1 for label in labels.values() if label_map.get_action(label))


def _count_classes(labels: _Labels) -> int:
    return len(set(labels.values()) - {""})


def _count_spelled_actions(labels: _Labels, label_map: LabelMap) -> int:
    """Returns the number of distinct actions that non-numeric labels name."""
    actions = {label_map.get_action(label) for label in set(labels.values()) if not label.isdecimal()}
    return len(actions - {None})


def _get_natural_sort_key(text: str) -> tuple[str | int, ...]:
    """Returns alternating strings and integers, so that 9 sorts before 10."""
    tokens = re.split(r"(\d{1,30})", text.lower())
    return tuple(int(token) if index % 2 else token for index, token in enumerate(tokens))
