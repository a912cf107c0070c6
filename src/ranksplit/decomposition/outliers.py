"""What is derived from the residual X - L: the cleaned data and outlier scores."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ranksplit._utils.arrays import cast, get_dtype, get_namespace, move_like, to_host
from ranksplit._utils.typing import Array, Entries
from ranksplit.linalg.statistics import MAD_TO_SIGMA, compute_median_and_mad
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage

MAX_OUTLIER_COUNT = 1_000_000  # within the row limit of spreadsheets
_MEDIAN_ENTRY_COUNT = 2**24  # Above this, medians use evenly spaced rows.
_MEDIAN_ROW_RANGE = 2**10, 2**18


def clean_entries(
    values: Entries,
    low_rank: Entries,
    sparse: Entries,
    weights: Entries | None = None,
    limits: Entries | None = None,
) -> Entries:
    """Replace outliers and missing entries by `low_rank`, clipped to the limit where censored."""
    xp, dtype, move = get_namespace(values), get_dtype(low_rank), partial(move_like, values)
    low_rank, is_replaced = move(low_rank), move(sparse) != 0
    if weights is not None:
        is_replaced = is_replaced | ~cast(weights, bool)
    if limits is not None:
        limits = cast(limits, dtype)
        low_rank = xp.where(limits > 0, xp.minimum(xp.maximum(low_rank, 0.0), limits), low_rank)
    return xp.where(is_replaced, low_rank, cast(values, dtype))


@dataclass(frozen=True)
class ResidualScorer:
    """Scores X - L in robust standard deviations of each column, in blocks of `block_size`."""

    storage: Storage
    data: ObservedMatrix
    low_rank: Entries
    sparse: Entries
    block_size: int

    def find_outliers(self, max_count: int) -> list[Array]:
        """Return the flat indices, values, expected values and scores, by descending score."""
        data, scales, min_score = self.data, self.estimate_scales(), -np.inf

        def find_in_block(
            values: Array, expected: Array, sparse: Array, limits: Array | None
        ) -> list[Array]:
            if limits is not None:
                values = np.where(limits > 0, limits, values)
            indices = np.flatnonzero(sparse)
            values, expected = values.ravel()[indices], expected.ravel()[indices]
            scores = abs(values - expected) / scales[indices % len(scales)]
            return [x[~(scores <= min_score)] for x in (indices, values, expected, scores)]

        batches, count = [], 0
        arrays = data.values, self.low_rank, self.sparse, data.detection_limits
        for rows, batch in self.storage.map_row_blocks(find_in_block, arrays, self.block_size):
            batches.append([batch[0] + rows.start * len(scales), *batch[1:]])
            if (count := count + len(batch[0])) > 1.5 * max_count:
                batches, count = [_select_highest(batches, max_count)], max_count
                min_score = batches[0][-1][-1]
        return _select_highest(batches, max_count)

    def estimate_scales(self) -> Array:
        """Return the scale of each column's residuals: from the MAD or, if that is 0, the mean."""
        storage, shape = self.storage, self.data.values.shape
        arrays = self.data.values, self.low_rank, self.data.weights
        residuals = storage.map_elementwise(_compute_residuals, get_dtype(self.low_rank), arrays)
        row_count = int(np.clip(_MEDIAN_ENTRY_COUNT // math.prod(shape[1:]), *_MEDIAN_ROW_RANGE))
        medians = storage.map_column_blocks(
            _compute_medians, residuals, math.ceil(shape[0] / row_count), self.block_size
        )
        centers, mads = np.concatenate(medians, axis=1)
        scales = MAD_TO_SIGMA * mads.real

        totals, counts, maxima = np.zeros((3, len(centers)))
        sums = storage.map_row_blocks(partial(_sum_deviations, centers), arrays, self.block_size)
        for _, (total, count, maximum) in sums:
            totals += total
            counts += count
            np.fmax(maxima, maximum, out=maxima)
        mean_scales, rounding = np.sqrt(np.pi / 2) * totals / counts.clip(1), 1e-6 * maxima
        fallback = np.fmax(mean_scales, rounding.clip(1e-30))
        return np.asarray(np.where(scales > rounding, scales, fallback))


def build_outlier_table(
    outliers: Sequence[Array],
    shape: tuple[int, ...],
    column_names: Sequence[str] | None,
    dataframe_axes: Sequence[Any] | None,
) -> Any:
    """Tabulate the result of `find_outliers`: in pandas given `dataframe_axes`, else in Polars."""
    indices, values, expected, scores = outliers
    rows, columns = np.divmod(indices, math.prod(shape[1:]))
    numbers = {
        "value": values.astype(np.result_type(values, np.float32)),
        "expected": expected,
        "score": scores.astype(float).round(2),
    }
    if dataframe_axes is not None:
        pd = sys.modules["pandas"]
        index, names = (axis.to_flat_index() for axis in dataframe_axes)
        names = names if column_names is None else pd.Index(column_names)
        return pd.DataFrame({"row": index[rows], "column": names[columns], **numbers})
    import polars as pl

    if column_names is not None and len(column_names):
        labels = pl.Series(column_names).gather(columns)
    else:
        coordinates = pl.DataFrame(list(np.unravel_index(columns, shape[1:])), orient="col")
        labels = coordinates.select(pl.concat_str(pl.all(), separator=" ")).to_series()
    # Polars has no complex dtype.
    numbers = {name: x.astype(str) if np.iscomplexobj(x) else x for name, x in numbers.items()}
    return pl.DataFrame({"row": rows, "column": labels, **numbers})


def _select_highest(batches: list[list[Array]], max_count: int) -> list[Array]:
    """Concatenate `batches`, keeping the `max_count` entries whose last field is highest."""
    scores = np.concatenate([batch[-1] for batch in batches])
    order = np.argsort(-scores, kind="stable")[:max_count]
    return [np.concatenate(field)[order] for field in zip(*batches, strict=True)]


def _compute_residuals(values: Entries, expected: Entries, weights: Entries | None) -> Entries:
    """Return X - L, with NaN at missing and censored entries."""
    return values - expected if weights is None else np.where(weights, values - expected, np.nan)


def _compute_medians(residuals: Entries) -> Array:
    return np.concatenate(compute_median_and_mad(to_host(residuals)))


def _sum_deviations(
    centers: Array, values: Array, expected: Array, weights: Array | None
) -> list[Array]:
    """Return per column the sum and count of the absolute deviations, and the maximum of |L|."""
    deviations = abs(_compute_residuals(values, expected, weights) - centers)
    count = np.count_nonzero(deviations == deviations, axis=0)
    return [np.nansum(deviations, axis=0, dtype=float), count, np.fmax.reduce(abs(expected), 0)]
