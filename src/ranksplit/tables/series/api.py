"""`decompose_series`: validates the input, and fits it on a regular grid."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_float_dtype, is_instance_of
from ranksplit._utils.typing import Array
from ranksplit.decomposition.containers import convert_to_numpy, is_dataframe
from ranksplit.decomposition.validation import check_entries, convert_to_numeric
from ranksplit.io.labels import extract_labels
from ranksplit.io.timestamps import parse_timestamps, read_index_times
from ranksplit.tables.series.grid import compute_grid_indices
from ranksplit.tables.series.model import DEFAULT_THRESHOLD, fit_series
from ranksplit.tables.series.periods import MIN_CYCLE_COUNT, detect_period
from ranksplit.tables.series.result import SeriesDecomposition, SeriesState

MIN_SAMPLE_COUNT = 8


def decompose_series(
    series: Any, period: int | None = None, *, threshold: float = DEFAULT_THRESHOLD
) -> SeriesDecomposition:
    """Decompose time series into expected values + anomalies + noise.

    Parameters
    ----------
    series
        A Series or a 1-D array; or a DataFrame or 2-D array with one column per sensor. NaN and
        missing timestamps are gaps. Timestamps come from the index or from one datetime column;
        without them, the rows are equally spaced. It is not modified.
    period
        The length of the shortest seasonal cycle, in samples; 1 for none. Detected by default.
    threshold
        The deviation, in standard deviations of the residuals, beyond which a value is an anomaly.

    Returns
    -------
    Decomposition
        In the shape and container of `series`. `low_rank` is the expected value, from the trend,
        the seasonality and the other sensors; `sparse` is the deviation at anomalies, and
        `settings["period"]` the period.

    Examples
    --------
    >>> import numpy as np, ranksplit as rs
    >>> load = np.tile([1.0, 4, 9, 7, 3, 2], 40)
    >>> load[100] = 8
    >>> result = rs.decompose_series(load)
    >>> result.settings["period"], np.flatnonzero(result.sparse).tolist()
    (6, [100])
    """
    is_vector = len(np.shape(series)) == 1
    if any(is_instance_of(series, package, "Series") for package in ("pandas", "polars")):
        series = series.to_frame(series.name)
    series, times = _split_times(series)
    values = extract_values(series)
    indices = np.arange(len(values)) if times is None else compute_grid_indices(times)
    state = fit_rows(values, indices, period, threshold)
    return SeriesDecomposition(state, times, extract_labels(series), is_vector)


def fit_rows(values: Array, indices: Array, period: int | None, threshold: float) -> SeriesState:
    """Fit the rows of `values`, which lie at `indices` of a regular grid."""
    if not isinstance(threshold, Real) or not 0 < threshold < math.inf:
        raise ValueError(f"threshold={threshold!r}; expected a finite number > 0")
    check_entries(np.isinf(values), values, "series", "a finite value, or NaN for a gap")
    has_values = (values == values).any(axis=0)
    if (count := (values == values).any(axis=1).sum()) < MIN_SAMPLE_COUNT:
        raise ValueError(
            f"series has {count} observed samples; expected at least {MIN_SAMPLE_COUNT}"
        )
    observed = values[:, has_values]
    grid = build_grid(observed, indices)
    period = (detect_period(grid) or 1) if period is None else _validate_period(period, len(grid))
    fit = fit_series(grid, period, threshold)

    expected = np.full(values.shape, np.nan, values.dtype)
    is_anomaly = np.zeros(values.shape, bool)
    expected[:, has_values] = fit.expected[indices]
    # Where a timestamp repeats, the grid holds only one of its values.
    exceeds_tolerance = abs(observed - fit.expected[indices]) > fit.tolerances[indices]
    is_on_grid = observed == grid[indices]
    is_anomaly[:, has_values] = np.where(is_on_grid, fit.is_anomaly[indices], exceeds_tolerance)
    settings = {
        "period": period,
        "long_period": fit.long_period,
        "threshold": float(threshold),
    }
    return SeriesState(values, expected, is_anomaly, settings)


def build_grid(values: Array, indices: Array) -> Array:
    """Return the rows of `values` at `indices` of an array of NaN."""
    grid = np.full((indices.max() + 1, values.shape[1]), np.nan)
    rows, columns = np.nonzero(values == values)
    grid[indices[rows], columns] = values[rows, columns]
    return grid


def _validate_period(period: object, sample_count: int) -> int:
    if isinstance(period, bool) or not isinstance(period, Integral) or int(period) < 1:
        raise ValueError(f"period={period!r}; expected a number of samples >= 1")
    if MIN_CYCLE_COUNT * int(period) > sample_count:
        raise ValueError(
            f"period={period} needs {MIN_CYCLE_COUNT} cycles, "
            f"but the series spans {sample_count} samples"
        )
    return int(period)


def _split_times(series: Any) -> tuple[Any, Array | None]:
    """Return `series` without its datetime column, and its timestamps if it has any."""
    if is_instance_of(series, "xarray", "DataArray") and series.ndim:
        return series, read_index_times(series.get_index(series.dims[0]))
    if is_instance_of(series, "pandas", "DataFrame"):
        names = [name for name, dtype in series.dtypes.items() if dtype.kind == "M"]
        series = series.set_index(names[0]) if len(names) == 1 < series.shape[1] else series
        return series, read_index_times(series.index)
    if is_dataframe(series):
        for column in series:
            if series.width > 1 and (times := parse_timestamps(column)) is not None:
                return series.drop(column.name), times
    return series, None


def extract_values(series: Any) -> Array:
    """Return a float copy of shape (time, sensors), with NaN at masked entries."""
    values, is_observed = convert_to_numpy(series, "series")
    values = convert_to_numeric(values, "series")
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind == "c":
        raise ValueError(
            f"series has shape {values.shape} and dtype {values.dtype}; "
            "expected real numbers of shape (time,) or (time, sensors)"
        )
    values = values.astype(get_float_dtype(values.dtype))
    if is_observed is not None:
        values[~is_observed] = np.nan
    return np.asarray(values.reshape(len(values), -1))
