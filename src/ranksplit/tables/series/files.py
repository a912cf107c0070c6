"""Decides whether `split_file` treats a table as time series, and fits it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.dataset import Dataset
from ranksplit.io.timestamps import find_timestamps
from ranksplit.tables.series.api import MIN_SAMPLE_COUNT, build_grid, extract_values, fit_rows
from ranksplit.tables.series.grid import IrregularTimesError, compute_grid_indices
from ranksplit.tables.series.model import DEFAULT_THRESHOLD
from ranksplit.tables.series.periods import compute_autocorrelation, detect_period
from ranksplit.tables.series.result import SeriesDecomposition

type PeriodOption = int | Literal["auto"] | None

_BYTES_PER_CELL = 400
_MAX_AUTOMATIC_CELL_COUNT = 2_000_000  # The series model is far slower per cell than `decompose`.
_MIN_AUTOCORRELATION = 0.5
_RESOURCE_OPTIONS = {"memory_limit", "scratch", "progress"}


class TimeAxis(NamedTuple):
    times: Array | None
    indices: Array
    """Of the rows, on the regular grid."""
    period: int


def select_time_axis(
    dataset: Dataset, period: PeriodOption, options: Mapping[str, Any], max_bytes: float
) -> TimeAxis | None:
    """Return None if `decompose` should fit `dataset`. `options` are those meant for it."""
    values = dataset.values
    is_single = len(dataset.column_names) == 1
    if period is None:
        if is_single:
            raise ValueError("a single column can only be split as a time series; omit `period`")
        return None
    is_required = is_single or period != "auto"
    if conflict := _find_conflict(dataset, options):
        if is_required:
            raise ValueError(f"{conflict} cannot be used for a time series")
        return None
    times = find_timestamps(dataset.labels)
    if times is None and not is_required:
        return None
    try:
        indices = np.arange(values.shape[0]) if times is None else compute_grid_indices(times)
    except IrregularTimesError:
        if is_required:
            raise
        return None
    cell_count = (int(indices.max()) + 1) * values.shape[1]
    if not is_required and cell_count > min(_MAX_AUTOMATIC_CELL_COUNT, max_bytes / _BYTES_PER_CELL):
        return None
    if cell_count * _BYTES_PER_CELL > max_bytes:
        raise MemoryError(
            f"a time series of {cell_count:,} cells needs {_BYTES_PER_CELL} bytes for each; "
            "increase `memory_limit`"
        )
    if period != "auto":
        return TimeAxis(times, indices, period)
    if not is_required and (len(indices) < MIN_SAMPLE_COUNT or np.isnan(values).all()):
        return None
    grid = build_grid(values, indices)
    detected_period = detect_period(grid)
    if is_single or (detected_period and _is_predictable(grid, detected_period)):
        return TimeAxis(times, indices, detected_period or 1)
    return None


def _is_predictable(grid: Array, period: int) -> bool:
    """Return False for samples that are nearly independent, despite a weak seasonal cycle."""
    return max(compute_autocorrelation(grid, lag) for lag in (1, period)) >= _MIN_AUTOCORRELATION


def decompose_table(
    dataset: Dataset, axis: TimeAxis, threshold: float | None
) -> SeriesDecomposition:
    """Fit each column of `dataset` as a time series."""
    values = extract_values(np.asarray(dataset.values))
    state = fit_rows(values, axis.indices, axis.period, threshold or DEFAULT_THRESHOLD)
    return SeriesDecomposition(state, axis.times)


def _find_conflict(dataset: Dataset, options: Mapping[str, Any]) -> str | None:
    """Name an input or an option that the series model does not support."""
    if len(dataset.values.shape) != 2:
        return f"an array of shape {dataset.values.shape}"
    if dataset.detection_limits is not None:
        return "cells like <0.05"
    for name, value in options.items():
        is_default = value is None or (name, value) in (("method", "auto"), ("nonnegative", False))
        if name not in _RESOURCE_OPTIONS and not is_default:
            return f"`{name}`"
    return None
