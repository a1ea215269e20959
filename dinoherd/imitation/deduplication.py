"""Selects a dataset's training, validation and held-out rows, and removes repeated observations."""

from typing import NamedTuple

import numpy as np

from dinoherd.imitation.dataset import ImitationDataset, RowIndices

_FOLD_COUNT = 10
_VALIDATION_FOLD = 3
_HELD_OUT_FOLD = 8
_MAX_SEGMENTS = 50
# Rows next to a validation or held-out segment are nearly equal to it, so training on them would leak labels.
_MAX_GAP_ROWS = 8


class DeduplicatedRows(NamedTuple):
    unique: RowIndices
    duplicates: RowIndices  # later copies of an observation in `unique`
    conflicts: RowIndices  # every copy of an observation that has more than one action


class DatasetSplit(NamedTuple):
    training: RowIndices
    validation: RowIndices  # for early stopping
    held_out: RowIndices


def deduplicate_rows(dataset: ImitationDataset, rows: RowIndices) -> DeduplicatedRows:
    actions = dataset.actions[rows]
    _, group_starts, groups = np.unique(dataset.observation_ids[rows], return_index=True, return_inverse=True)
    first_copies = group_starts[groups]  # for each row, the index of the first row with the same observation
    is_first = first_copies == np.arange(len(rows))
    is_conflict = np.isin(groups, groups[actions != actions[first_copies]])
    return DeduplicatedRows(
        unique=rows[is_first & ~is_conflict],
        duplicates=rows[~is_first & ~is_conflict],
        conflicts=rows[is_conflict],
    )


def split_by_time(dataset: ImitationDataset, *, hold_out: bool) -> DatasetSplit:
    """Reserves a tenth of the rows for validation and, if `hold_out`, another tenth for testing.

    Each tenth consists of up to five contiguous segments, spread evenly over the dataset.
    """
    rows = dataset.rows
    segment_count = min(_MAX_SEGMENTS, _FOLD_COUNT * max(1, len(rows) // 100))
    segments = np.arange(len(rows)) * segment_count // len(rows)
    folds = segments % _FOLD_COUNT
    is_validation = folds == _VALIDATION_FOLD
    is_held_out = (folds == _HELD_OUT_FOLD) & hold_out
    gap_rows = min(_MAX_GAP_ROWS, len(rows) // (10 * segment_count))  # at most a tenth of a segment
    is_excluded = np.convolve(is_validation | is_held_out, np.ones(2 * gap_rows + 1), "same") > 0
    return DatasetSplit(training=rows[~is_excluded], validation=rows[is_validation], held_out=rows[is_held_out])
