"""The rows that a model is learned from, and their column statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranksplit._utils.arrays import take_rows, to_host
from ranksplit._utils.typing import Array, Entries
from ranksplit.linalg.statistics import compute_median, compute_quantile, sample_indices
from ranksplit.solvers.auto.model import Rows
from ranksplit.solvers.auto.rows import BATCH_SIZE

ROWS_PER_COLUMN = 6
"""With this many rows per column, the error of the loadings adds 8% to that of the scores."""
MIN_COLUMN_COUNT = 128
"""The observed entries that the sample has in each column, if the data has as many."""
TRIM_QUANTILE = 0.85
"""Deviations are winsorized here, so that a group of rows counts in a column's scale."""
TIE_FRACTION = 0.25
"""A column with this fraction of repeated values is discrete."""
UNIFORM_VARIANCE = 1 / 12
"""Of a uniform value in an interval of length 1."""


def select_sample_rows(
    shape: tuple[int, ...], observed: Entries | None, rng: np.random.Generator, max_size: int
) -> Array:
    """Draw row indices, with extra rows for the columns that a random draw nearly misses."""
    m, n = shape
    count = min(max(BATCH_SIZE // n, ROWS_PER_COLUMN * n), max_size // n)
    rows = sample_indices(rng, m, max(count, MIN_COLUMN_COUNT))
    if observed is not None and len(rows) < m:
        counts = np.count_nonzero(take_rows(observed, rows), axis=0)
        for column in np.flatnonzero(2 * counts < MIN_COLUMN_COUNT):
            candidates = np.flatnonzero(to_host(observed[:, int(column)]))
            extra = candidates[sample_indices(rng, len(candidates), MIN_COLUMN_COUNT)]
            rows = np.union1d(rows, extra)
    return rows


@dataclass(frozen=True)
class Sample:
    """Rows on the host."""

    rows: Rows
    center: Array
    scales: Array
    """The winsorized mean absolute deviation of each column; positive."""
    min_sigma: Array
    """The least standard deviation of each column's noise."""
    has_feature_rows: bool
    """True if the rows are the features of the user's data, and the columns its samples."""

    @classmethod
    def from_rows(
        cls, rows: Rows, resolution: float, min_sigma: float, has_feature_rows: bool
    ) -> "Sample":
        """Noise counts as zero below `resolution` times a column's scale."""
        values = rows.values
        if isinstance(rows.observed, float):  # sorting dominates, and fewer rows suffice
            row_count = max(BATCH_SIZE // values.shape[1], 2 * MIN_COLUMN_COUNT)
            values = values[:: max(len(values) // row_count, 1)]
        else:
            values = np.where(rows.observed, values, np.nan)
        counts = np.maximum(np.count_nonzero(values == values, axis=0), 1)
        center = compute_median(values, 0)[0]
        deviations = abs(values - center)
        trimmed = np.minimum(deviations, compute_quantile(deviations, TRIM_QUANTILE, 0))
        scales = np.nansum(trimmed, axis=0) / counts
        typical = compute_median(scales[scales > 0] if scales.any() else abs(center)) or 1.0
        scales = np.where(scales > 0, scales, np.maximum(typical, resolution * abs(center)))

        # Half a grid step is noise too. Without it, the commonest count would be an exact fit.
        gaps = np.diff(np.sort(values.real, axis=0), axis=0)
        is_discrete = (gaps == 0).sum(axis=0) > TIE_FRACTION * counts
        spacing = np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)
        variances = np.minimum((spacing / 2) ** 2, np.nansum(deviations**2, 0) / counts)
        numerical = resolution * scales + 2 * np.spacing(2 * abs(center))
        floors = np.maximum(is_discrete * np.sqrt(variances), np.maximum(numerical, min_sigma))
        return cls(rows, center, scales, floors, has_feature_rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.rows.values.shape)

    @cached_property
    def is_observed(self) -> Array:
        return np.broadcast_to(np.asarray(self.rows.observed) > 0, self.shape)
