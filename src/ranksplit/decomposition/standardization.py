"""Robust scaling of features, which makes a decomposition independent of their units."""

import math

import numpy as np

from ranksplit._utils.arrays import cast, get_float_dtype, move_like, to_host
from ranksplit._utils.typing import Array, Entries
from ranksplit.linalg.statistics import estimate_column_scales
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage


def compute_feature_scales(data: ObservedMatrix, storage: Storage) -> Array:
    """Return the robust scale of each feature, in the shape of one sample."""
    row_count, width, *trailing_shape = data.values.shape
    rows = slice(None, None, row_count // 2**14 * 2 + 1)
    column_size = len(range(row_count)[rows]) * math.prod(trailing_shape)
    step = max(storage.max_host_entries // column_size, 1)

    def compute_block_scales(columns: slice) -> Array:
        block = data.map_arrays(lambda array: to_host(array[rows, columns, ...]))
        values, limits = block.read_rows(slice(None)), block.detection_limits
        if limits is not None:
            values = np.where(np.isnan(limits), values, limits / 2)
        return estimate_column_scales(values)

    column_slices = (slice(start, min(start + step, width)) for start in range(0, width, step))
    return np.concatenate([compute_block_scales(columns) for columns in column_slices])


def standardize_features(data: ObservedMatrix, scales: Array, storage: Storage) -> ObservedMatrix:
    """Divide each feature by its scale."""
    dtype = get_float_dtype(data.dtype)

    @np.errstate(over="ignore")
    def divide_by_scales(block: Entries) -> Entries:
        return cast(block, dtype) / move_like(block, scales.astype(np.finfo(dtype).dtype))

    values, limits, start = (
        None if array is None else storage.map_entries(divide_by_scales, array)
        for array in (data.values, data.detection_limits, data.initial_low_rank)
    )
    with np.errstate(over="ignore"):
        max_abs = float(data.max_abs / scales.min())
    return ObservedMatrix(values, data.weights, max_abs, limits, start)
