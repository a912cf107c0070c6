"""Expected values and anomalies of sensors on a regular grid."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import (
    MAD_TO_SIGMA,
    compute_median,
    compute_median_and_mad,
    estimate_column_scales,
)
from ranksplit.tables.series.baseline import fit_baseline
from ranksplit.tables.series.interpolation import interpolate_gaps
from ranksplit.tables.series.scales import average_cycles, estimate_scales
from ranksplit.tables.series.sensors import MIN_SENSOR_COUNT, find_redundant_entries, fit_sensors

DEFAULT_THRESHOLD = 6.0
_SPIKE_WINDOW = 7
_MAX_MAGNITUDE = 1e50  # in units of a sensor's spread, so that squares cannot overflow


class SeriesFit(NamedTuple):
    expected: Array
    is_anomaly: Array
    tolerances: Array
    """The deviation from `expected` beyond which an entry is an anomaly on its own."""
    long_period: int | None


def fit_series(values: Array, period: int, threshold: float) -> SeriesFit:
    """Fit (time, sensors) values, in which NaN is missing and each sensor has a value."""
    lower_bounds = np.where(np.nanmin(values, axis=0) < 0, -np.inf, 0)
    centers, units = compute_median(values, 0), estimate_column_scales(values)
    with np.errstate(over="ignore"):
        values = ((values - centers) / units).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    baseline, fluctuation, long_period = fit_baseline(values, period)
    residual = values - baseline
    scales = estimate_scales(residual, period)
    scores = residual / scales

    is_anomaly = (abs(scores) > threshold) | _find_abnormal_cycles(scores, period, threshold)
    deviations, local_scales = _compare_with_neighbors(_mask_entries(residual, is_anomaly), period)
    is_anomaly |= abs(deviations) > threshold * local_scales

    # Those anomalies are hidden from `decompose`, so an abnormal day cannot become a component.
    shared_scores, is_redundant = np.zeros(values.shape), np.zeros(values.shape, bool)
    low_rank = baseline
    if values.shape[1] >= MIN_SENSOR_COUNT:
        table = fit_sensors(inliers := _mask_entries(values, is_anomaly), period, threshold)
        is_redundant = find_redundant_entries(table, inliers == inliers, local_scales)
        # An anomaly that the other sensors confirm is an event in all of them.
        is_confirmed = is_anomaly & (abs(values - table.low_rank) < threshold * table.scales)
        is_redundant &= ~(is_confirmed & is_redundant).any(axis=1, keepdims=True)
        low_rank = table.low_rank
        is_anomaly |= is_redundant & table.is_outlier
        if not (has_redundancy := is_redundant.any(axis=0)).all():
            shared = fit_sensors(_mask_entries(scores, is_anomaly), period, threshold)
            shared_scores = np.nan_to_num(shared.low_rank)
            is_anomaly |= shared.is_outlier & ~has_redundancy

    is_anomaly &= ~_find_rounding_errors(values, residual)

    # Within a gap, the process predicts the trend's fluctuation better than the smoother does.
    deviations = _mask_entries(residual + fluctuation, is_anomaly)
    divisors = np.sqrt(scales)  # Noise follows the scales, but slow drift does not.
    interpolated = interpolate_gaps(deviations / divisors) * divisors - fluctuation
    expected = baseline + np.where(np.isnan(deviations), interpolated, scales * shared_scores)
    expected = np.where(is_redundant, low_rank, expected) * units + centers
    tolerances = threshold * scales * units
    return SeriesFit(np.maximum(expected, lower_bounds), is_anomaly, tolerances, long_period)


def _mask_entries(values: Array, mask: Array) -> Array:
    return np.where(mask, np.nan, values)


def _find_abnormal_cycles(scores: Array, period: int, threshold: float) -> Array:
    """Mark the deviating entries of each cycle whose mean deviation is both large and unusual."""
    sizes = np.minimum(abs(scores), threshold)
    cycle_sizes = average_cycles(sizes, period)
    median, mad = compute_median_and_mad(np.log(cycle_sizes + 0.1))
    limits = np.maximum(np.exp(median + 2 / 3 * threshold * MAD_TO_SIGMA * mad), threshold / 2)
    is_abnormal = (cycle_sizes > limits).repeat(period, axis=0)[: len(scores)]
    return np.asarray(is_abnormal & (sizes > 0.4 * threshold))


def _find_rounding_errors(values: Array, residual: Array) -> Array:
    """Mark residuals of at most one step, in quantized sensors that are often one step off."""
    differences = np.diff(np.sort(values, axis=0), axis=0)
    steps = np.min(differences, axis=0, where=differences > 0, initial=np.inf)
    is_small = abs(residual) < 1.5 * steps
    return np.asarray(is_small & (np.mean(is_small & (abs(residual) > steps / 2), axis=0) > 0.01))


def _compare_with_neighbors(residual: Array, period: int) -> tuple[Array, Array]:
    """Return the deviations from a running median (a Hampel filter), and their scales."""
    radius = _SPIKE_WINDOW // 2
    padded = np.pad(residual, ((radius, radius), (0, 0)), constant_values=np.nan)
    windows = sliding_window_view(padded, _SPIKE_WINDOW, axis=0)
    # With its center, the median preserves steps; without it, the differences give the scale.
    errors = residual - compute_median(np.delete(windows, radius, axis=2), 2)[..., 0]
    deviations = residual - compute_median(windows, 2)[..., 0]
    return deviations, estimate_scales(errors, period)
