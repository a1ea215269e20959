"""Parses a CSV of actions, whose rows match the images either by file name or by order."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from dinoherd.errors import BadInput
from dinoherd.imitation.labels import LabelMap

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_ACTION_HEADER = re.compile(r"(actions?|labels?|keys?|class|target|y)([\s_-]*(pressed|name|id|taken))?", re.IGNORECASE)
_DELIMITERS = ("\t", ";", ",", "|", " ")
_HEADER_SEARCH_ROWS = 20
_DELIMITER_SAMPLE_ROWS = 200
_MAX_ROW_NUMBER_DIGITS = 18


class _Row(NamedTuple):
    line_number: int
    cells: dict[int, str]  # the non-empty cells, by column index

    def get_cell(self, column: int) -> str:
        return self.cells.get(column, "")


class ActionTable:
    """Infers the delimiter, the header and the role of each column, and rejects a file that is ambiguous."""

    def __init__(self, path: PurePosixPath, data: bytes, label_map: LabelMap, images: Sequence[PurePosixPath]) -> None:
        """`images` are the paths that the rows may refer to, in order."""
        self._path = path
        self._label_map = label_map
        self._images = images
        self._images_by_alias = _index_by_alias(images)
        try:
            text = data.decode("utf-8-sig")
            delimiters = [delimiter for delimiter in _DELIMITERS if delimiter == "," or delimiter in text]
            candidates = [_parse_rows(text, delimiter) for delimiter in delimiters]
        except UnicodeDecodeError, csv.Error:
            raise self._make_error("is not UTF-8 text with one row per line; save it as CSV UTF-8") from None
        self._rows = max(candidates, key=self._score_parse)
        self._columns = sorted({column for row in self._rows for column in row.cells})
        self.missing_images: list[str] = []  # named by a row but not in `images`; filled by read_labels

    def read_labels(self) -> dict[PurePosixPath, str]:
        """Returns the label of each image that has a row."""
        name_column = max(self._columns, key=self._count_named_images, default=0)
        if len(self._columns) > 1 and self._count_named_images(name_column):
            return self._match_by_name(name_column)
        if self._rows and any(_has_image_suffix(cell) for cell in self._rows[-1].cells.values()):
            raise self._make_error("has no column of the images' file names next to a column of actions; check both")
        return self._match_by_order()

    def _match_by_name(self, name_column: int) -> dict[PurePosixPath, str]:
        rows = [row for row in self._rows if self._is_image_name(row.get_cell(name_column))]
        action_column = self._find_action_column(rows, excluded_column=name_column)
        labels: dict[PurePosixPath, str] = {}
        for row in rows:
            name = row.get_cell(name_column)
            label = row.get_cell(action_column)
            line = f"line {row.line_number}"
            images = self._find_images(name)
            if len(images) > 1:
                raise self._make_error(f"{line}: {len(images)} images are named {name}; include the directory")
            if not label:
                raise self._make_error(f"{line}: {name} has no action; write none where no key was pressed")
            if not images:
                self.missing_images.append(name)
                continue
            first_label = labels.setdefault(images[0], label)
            if self._label_map.get_action(first_label) != self._label_map.get_action(label):
                raise self._make_error(f"{line}: {name} already has a different action; keep only one of its rows")
        self._label_map.require_known(labels.values(), str(self._path))
        return labels

    def _match_by_order(self) -> dict[PurePosixPath, str]:
        action_column = self._find_action_column(self._rows, excluded_column=None)
        rows = self._strip_header_and_footer(action_column)
        if len(rows) != len(self._images):
            raise self._make_error(
                f"has {len(rows):,} actions for {len(self._images):,} images;"
                " provide one row per image, or a column of file names"
            )
        if any(_has_unsorted_row_numbers(rows, column) for column in self._columns if column != action_column):
            raise self._make_error("has row numbers that are out of order; sort the rows or add a column of file names")
        for row in rows:
            if not row.get_cell(action_column):
                raise self._make_error(f"line {row.line_number} has no action; write none where no key was pressed")
        labels = [row.get_cell(action_column) for row in rows]
        self._label_map.require_known(labels, str(self._path))
        return dict(zip(self._images, labels, strict=True))

    def _strip_header_and_footer(self, action_column: int) -> list[_Row]:
        """Drops leading and trailing rows without a known action, if they are surplus or look like a header."""
        rows = list(self._rows)
        for end in (0, -1):
            while rows:
                label = rows[end].get_cell(action_column)
                is_droppable = len(rows) > len(self._images) or _ACTION_HEADER.fullmatch(label)
                if self._label_map.get_action(label) or not is_droppable:
                    break
                rows.pop(end)
        return rows

    def _find_action_column(self, rows: list[_Row], excluded_column: int | None) -> int:
        """Returns the column with the most known actions, preferring columns with a header such as `action`."""
        columns = [
            column for column in self._columns if column != excluded_column and any(column in row.cells for row in rows)
        ]
        candidates = [column for column in columns if self._has_action_header(column)] or columns
        action_counts = {
            column: sum(1 for row in rows if self._label_map.get_action(row.get_cell(column))) for column in candidates
        }
        best_columns = [column for column, count in action_counts.items() if count == max(action_counts.values())]
        if len(best_columns) != 1:
            raise self._make_error("has no unambiguous action column; put `action` at the top of that column")
        return best_columns[0]

    def _has_action_header(self, column: int) -> bool:
        return any(_ACTION_HEADER.fullmatch(row.get_cell(column)) for row in self._rows[:_HEADER_SEARCH_ROWS])

    def _count_named_images(self, column: int) -> int:
        names = {row.get_cell(column) for row in self._rows if self._find_images(row.get_cell(column))}
        # Integers may be actions or row numbers, so they count as names only if they name every image.
        if all(name.isdecimal() for name in names) and len(names) < len(self._images):
            return 0
        return len(names)

    def _is_image_name(self, cell: str) -> bool:
        return bool(self._find_images(cell)) or _has_image_suffix(cell)

    def _find_images(self, cell: str) -> list[PurePosixPath]:
        """Matches the longest tail of the path in `cell`, which may be an absolute path on another machine."""
        for tail in _list_path_tails(cell.replace("\\", "/").split("/")):
            if tail in self._images_by_alias:
                return self._images_by_alias[tail]
        return []

    def _score_parse(self, rows: list[_Row]) -> int:
        """Returns the number of rows that contain an action plus the number that contain an image name."""
        score = 0
        for row in rows[:_DELIMITER_SAMPLE_ROWS]:
            if any(self._label_map.get_action(cell) for cell in row.cells.values()):
                score += 1
            if any(self._find_images(cell) for cell in row.cells.values()):
                score += 1
        return score

    def _make_error(self, problem: str) -> BadInput:
        return BadInput(f"{self._path} {problem}")


def _parse_rows(text: str, delimiter: str) -> list[_Row]:
    """Returns the non-empty rows."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for fields in reader:
        cells = {column: field.strip() for column, field in enumerate(fields) if field.strip()}
        if cells:
            rows.append(_Row(reader.line_num, cells))
    return rows


def _index_by_alias(images: Sequence[PurePosixPath]) -> dict[str, list[PurePosixPath]]:
    """An image's aliases are its stem and every tail of its path, in lowercase."""
    index = defaultdict(list)
    for image in images:
        for alias in {*_list_path_tails(image.parts), image.stem.lower()}:
            index[alias].append(image)
    return index


def _list_path_tails(parts: Sequence[str]) -> list[str]:
    """Returns ["a/b.png", "b.png"] for ["A", "b.png"]."""
    return ["/".join(parts[start:]).lower() for start in range(len(parts))]


def _has_unsorted_row_numbers(rows: list[_Row], column: int) -> bool:
    cells = [row.get_cell(column) for row in rows]
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) <= _MAX_ROW_NUMBER_DIGITS]
    return len(set(numbers)) == len(rows) and numbers != sorted(numbers)


def _has_image_suffix(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in IMAGE_SUFFIXES
