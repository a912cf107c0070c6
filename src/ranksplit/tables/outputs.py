"""The content of the output files. Arrays are lazy: each block is computed as it is written."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ranksplit._utils.arrays import get_float_dtype, to_host
from ranksplit._utils.typing import Array, Entries
from ranksplit.decomposition import Decomposition
from ranksplit.io.dataset import Dataset, deduplicate_names
from ranksplit.io.lazy import LazyArray
from ranksplit.storage import Storage
from ranksplit.tables.series import SeriesDecomposition

FULL_SIZE_OUTPUTS = ("low_rank", "sparse", "noise", "cleaned", "imputed")


@dataclass(frozen=True)
class CellCounts:
    """The numbers of missing and outlying cells, and the rows and columns with no value."""

    missing_count: int
    empty_row_indices: Array
    empty_column_mask: Array
    row_outlier_counts: Array
    """Empty unless the input is a table, as an array may have more rows than fit in memory."""
    column_outlier_counts: Array

    @property
    def outlier_count(self) -> int:
        return int(self.column_outlier_counts.sum())


def count_cells(
    dataset: Dataset, result: Decomposition, storage: Storage, block_size: int
) -> CellCounts:
    """Count the cells in one pass over blocks of `block_size` entries."""
    missing_count, row_indices = 0, list[int]()
    column_mask = np.ones(math.prod(result.shape[1:]), bool)
    row_counts = np.zeros(result.shape[0] if dataset.column_names else 0, int)
    column_counts = np.zeros(len(column_mask), int)
    arrays = dataset.values, result.low_rank, result.sparse
    for rows, block in storage.map_row_blocks(_count_block, arrays, block_size):
        missing_count += block.missing_count
        row_indices.extend(rows.start + block.empty_row_indices)
        column_mask &= block.empty_column_mask
        column_counts += block.column_outlier_counts
        if len(row_counts):
            row_counts[rows] = block.row_outlier_counts
    return CellCounts(
        missing_count, np.array(row_indices, int), column_mask, row_counts, column_counts
    )


def _count_block(values: Array, low_rank: Array, sparse: Array) -> CellCounts:
    is_empty, is_outlier = np.isnan(low_rank), sparse != 0
    return CellCounts(
        int(np.count_nonzero(np.isnan(values))),
        np.flatnonzero(is_empty.all(axis=1)),
        np.asarray(is_empty.all(axis=0)),
        is_outlier.sum(axis=1),
        is_outlier.sum(axis=0),
    )


def build_outlier_table(dataset: Dataset, result: Decomposition, max_count: int) -> pl.DataFrame:
    """Return `result.list_outliers()` with the labels of each outlier's row."""
    table = result.list_outliers(max_count, column_names=dataset.column_names or None)
    return _attach_labels(dataset, table)


def build_row_table(dataset: Dataset, result: Decomposition) -> pl.DataFrame:
    """Return the distances, the anomaly score and the labels of every row."""
    if isinstance(result, SeriesDecomposition):  # Its rows have no distances from a majority.
        table = pl.DataFrame(
            {"outlying": result.scores > 0, "anomaly_score": result.anomaly_scores}
        )
        return _attach_labels(dataset, table.with_row_index("row").cast({"row": pl.Int64}))
    distances = result.compute_distances()
    is_empty = np.isnan(distances.score_distance)
    columns = {
        "row": np.arange(len(is_empty)),
        "outlying": distances.is_outlying,
        "anomaly_score": np.where(is_empty, np.nan, to_host(result.anomaly_scores)),
    }
    for name, values in distances._asdict().items():
        columns[name] = np.broadcast_to(values, len(is_empty))
    return _attach_labels(dataset, pl.DataFrame(columns, nan_to_null=True))


def get_row_names(dataset: Dataset) -> pl.Series:
    """Return the first label column with unique values, or else the row numbers."""
    return _name_rows(dataset, pl.Series(np.arange(dataset.values.shape[0])))[0]


def _attach_labels(dataset: Dataset, table: pl.DataFrame) -> pl.DataFrame:
    """Replace the indices in the column `row` by names, and append the other labels."""
    row_names, *labels = _name_rows(dataset, table["row"])
    names = deduplicate_names([*table.columns, *(label.name for label in labels)])
    return pl.DataFrame(dict(zip(names, [row_names, *table.drop("row"), *labels], strict=True)))


def _name_rows(dataset: Dataset, indices: pl.Series) -> list[pl.Series]:
    """Return the names of the rows at `indices`, followed by their other labels."""
    labels = dataset.labels.get_columns()
    key_index = next((index for index, label in enumerate(labels) if _is_row_key(label)), None)
    if key_index is None:
        row_names = indices + int(bool(dataset.column_names))  # table rows count from 1
    else:
        row_names = labels.pop(key_index).gather(indices)
    return [row_names, *(label.gather(indices) for label in labels)]


def _is_row_key(label: pl.Series) -> bool:
    return not label.dtype.is_nested() and not label.null_count() and label.is_unique().all()


def build_output_datasets(
    dataset: Dataset, result: Decomposition, counts: CellCounts, outputs: Collection[str]
) -> dict[str, Dataset]:
    """Return the array outputs among `outputs`, by name, in the layout of `dataset`."""
    dtype = get_output_dtype(dataset)
    datasets = {
        name: replace(dataset, values=_cast_lazily(_get_full_array(dataset, result, name), dtype))
        for name in FULL_SIZE_OUTPUTS
        if name in outputs
    }
    scores, components = (_cast_lazily(x, dtype) for x in _build_factor_arrays(result, counts))
    numbers = range(1, components.shape[0] + 1)
    output_format = replace(dataset.output_format, has_header=True)
    template = replace(dataset, column_order=(), output_format=output_format)
    labels, names = pl.DataFrame({"component": numbers}), [f"component {n}" for n in numbers]
    datasets["components"] = replace(template, values=components, labels=labels)
    datasets["scores"] = replace(template, values=scores, column_names=names)
    return {name: datasets[name] for name in datasets if name in outputs}


def get_output_dtype(dataset: Dataset) -> np.dtype[Any]:
    """Return the working dtype, or float32 for a stack of integers that it represents exactly."""
    dtype = dataset.values.dtype
    if len(dataset.values.shape) > 2 and dtype.kind in "biu" and dtype.itemsize <= 2:
        return np.dtype(np.float32)
    return get_float_dtype(dtype)


def _get_full_array(dataset: Dataset, result: Decomposition, name: str) -> Entries:
    if name != "imputed":
        return getattr(result, name)

    def impute_rows(rows: slice) -> Array:
        values, limits = np.asarray(dataset.values[rows]), dataset.detection_limits
        is_gap = np.isnan(values) | (limits is not None and limits[rows] > 0)
        return np.where(is_gap, np.asarray(result.cleaned[rows]), values)

    return LazyArray(result.shape, result.low_rank.dtype, impute_rows)


def _cast_lazily(values: Entries, dtype: np.dtype[Any]) -> Entries:
    if values.dtype == dtype:
        return values
    return LazyArray(values.shape, dtype, lambda rows: np.asarray(values[rows], dtype))


def _build_factor_arrays(result: Decomposition, counts: CellCounts) -> tuple[LazyArray, LazyArray]:
    """Return scores (samples, rank) and components (rank, ...); at rank 0, one zero component."""
    shape, dtype, factors = result.shape, result.low_rank.dtype, result.factors
    left, values, right = factors.left, to_host(factors.values), factors.right
    if left.ndim > 2:  # the factors of a tensor describe its Fourier slices, not its samples
        matrix = result.low_rank.reshape(shape[0], -1)
        left, values, right = np.linalg.svd(np.nan_to_num(matrix), full_matrices=False)
        values = values[values > values[0] * max(matrix.shape) * np.finfo(dtype).eps]
        left, right = left[:, : len(values)], right[: len(values)]
    if not len(values):
        left, right = np.zeros((shape[0], 1)), np.zeros((1, math.prod(shape[1:])))
        values = np.zeros(1)
    rank = len(values)
    # The sign of a component is arbitrary, so make its largest loading positive.
    loadings = (to_host(right[index]) for index in range(rank))
    signs = np.array([-1 if x[abs(x).argmax()].real < 0 else 1 for x in loadings])

    def read_scores(rows: slice) -> Array:
        block: Array = (to_host(left[rows]) * values * signs).astype(dtype)
        block[np.isin(np.arange(rows.start, rows.stop), counts.empty_row_indices)] = np.nan
        return block

    def read_components(rows: slice) -> Array:
        block: Array = (to_host(right[rows]) * signs[rows, None]).astype(dtype)
        block[:, counts.empty_column_mask] = np.nan
        return block.reshape(-1, *shape[1:])

    scores = LazyArray((shape[0], rank), dtype, read_scores)
    return scores, LazyArray((rank, *shape[1:]), dtype, read_components)
