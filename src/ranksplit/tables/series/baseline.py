"""Trend and seasonality of each sensor, by robust backfitting of kernel smoothers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from scipy.interpolate import make_interp_spline

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import compute_median
from ranksplit.tables.series.periods import MIN_CYCLE_COUNT, fold_cycles
from ranksplit.tables.series.scales import average_cycles, estimate_scales

_ITERATION_COUNT = 5
_BANDWIDTHS = (2, 4, 8, 24, 1000)  # in cycles
_AMPLITUDE_BANDWIDTHS = _BANDWIDTHS[2:]
_PHASE_BANDWIDTHS = (0, 1, 2, 4)  # in samples
_MIN_PARABOLA_CYCLES = 8
_SLOW_BANDWIDTH = 24
_MIN_AMPLITUDE = 0.1
_START_WINDOW = 7  # cycles in the running median that starts the trend
_MAX_PERIOD_MULTIPLE = 14
_HALF_WEIGHT_SCORE = 3.0
_TINY = 1e-12


class Baseline(NamedTuple):
    values: Array
    fluctuation: Array
    """The faster part of the trend."""
    long_period: int | None
    """A multiple of the period that has a pattern of its own, such as the week."""


def fit_baseline(values: Array, period: int) -> Baseline:
    """Fit trend + amplitude * (profile + long profile) to (time, sensors) values with NaN gaps."""
    trend, profile = _compute_median_start(values, period)
    residual = values - trend - profile
    scores = np.nan_to_num(residual / estimate_scales(residual, period))
    long_period = _select_long_period(scores.clip(-3, 3), period)
    long_profile, amplitude = np.zeros_like(trend), np.ones_like(trend)
    if long_period:
        medians = compute_median(fold_cycles(residual, long_period, np.nan), 0)[0]
        long_profile = medians[np.arange(len(values)) % long_period]
    is_observed, filled = values == values, np.nan_to_num(values)
    for iteration in range(_ITERATION_COUNT):
        pattern = profile + long_profile
        residual = values - trend - amplitude * pattern
        weights = (
            _compute_weights(residual / estimate_scales(residual, period), period) * is_observed
        )
        if iteration:
            ratios = (filled - trend - pattern) * pattern / (pattern**2 + _TINY)
            change = _fit_local_lines(ratios, weights * pattern**2, period, _AMPLITUDE_BANDWIDTHS)
            amplitude = np.maximum(1 + change, _MIN_AMPLITUDE)
        trend = _smooth_trend(filled - amplitude * pattern, weights, period)
        pattern, weights = (filled - trend) / amplitude, weights * amplitude**2
        if long_period:
            long_profile = _smooth_seasonal(pattern - profile, weights, long_period, shrink=True)
        profile = _smooth_seasonal(pattern - long_profile, weights, period)
    slow_trend = _fit_local_lines(trend, is_observed * 1.0, period, [_SLOW_BANDWIDTH])
    return Baseline(trend + amplitude * (profile + long_profile), trend - slow_trend, long_period)


def _compute_median_start(values: Array, period: int) -> tuple[Array, Array]:
    """Return a trend and a seasonal profile by median polish."""
    cycles = fold_cycles(values, period, np.nan)
    profile = compute_median(cycles - compute_median(cycles, 1), 0)
    levels, has_level = compute_median(cycles - profile, 1)[:, 0], (cycles == cycles).any(axis=1)
    times, trend = np.arange(len(values)), np.zeros(values.shape)
    for sensor in np.flatnonzero(has_level.any(axis=0)):
        indices = np.flatnonzero(has_level[:, sensor])
        level, centers = levels[indices, sensor], indices * period + (period - 1) / 2
        slope = np.median(np.diff(level) / np.diff(centers)) if len(level) > 2 else 0.0
        window = min(_START_WINDOW, len(level)) | 1
        level = ndimage.median_filter(level - slope * centers, window, mode="mirror")
        trend[:, sensor] = np.interp(times, centers, level) + slope * times
    profile = compute_median(cycles - fold_cycles(trend, period), 0)[0]
    return trend, profile[times % period]


def _compute_weights(scores: Array, period: int) -> Array:
    """Downweight an entry if it, or its cycle as a whole, is far from the fit."""
    sizes = abs(np.nan_to_num(scores))
    cycle_sizes = average_cycles(np.minimum(abs(scores), 2 * _HALF_WEIGHT_SCORE), period)
    sizes = np.maximum(sizes, 1.5 * np.nan_to_num(cycle_sizes).repeat(period, 0)[: len(sizes)])
    return np.asarray(1 / (1 + np.minimum(sizes / _HALF_WEIGHT_SCORE, 1e30) ** 4))


def _select_long_period(scores: Array, period: int) -> int | None:
    """Return the multiple of `period` at which `scores` repeat most significantly, if any."""
    if period == 1:
        return None
    cycles = fold_cycles(scores, period)
    cycles = (cycles - cycles.mean(axis=0)).reshape(len(cycles), -1)
    max_multiple = min(_MAX_PERIOD_MULTIPLE, len(scores) // (MIN_CYCLE_COUNT * period))
    best_gain, best_period = 0.0, None
    for multiple in range(2, max_multiple + 1):
        groups = fold_cycles(cycles, multiple)
        pair_count = len(cycles) * (len(cycles) / multiple - 1)
        covariance = ((groups.sum(axis=0) ** 2).sum() - (cycles**2).sum()) / pair_count
        # The variance that the profile explains, less a penalty for its parameters.
        gain = covariance - (cycles**2).sum(axis=1).mean() * multiple / (4 * len(cycles))
        if gain > best_gain:
            best_gain, best_period = gain, multiple * period
    return best_period


def _sum_neighbors(values: Array, bandwidth: float) -> Array:
    """Sum the other rows, with weights exp(-distance / bandwidth)."""
    decay = np.exp(-1 / bandwidth)
    forward, backward = (
        signal.lfilter([0, decay], [1, -decay], x, axis=0) for x in (values, values[::-1])
    )
    return np.asarray(forward + backward[::-1])


def _select_best(candidates: Iterable[tuple[Array, Array]]) -> Array:
    """Given pairs of a fit and its loss by sensor, return each sensor's fit of lowest loss."""
    iterator = iter(candidates)
    best, min_loss = next(iterator)
    for fit, loss in iterator:
        best, min_loss = np.where(loss < min_loss, fit, best), np.minimum(loss, min_loss)
    return best


def _smooth_seasonal(values: Array, weights: Array, period: int, shrink: bool = False) -> Array:
    """Predict each entry from the same phase of the other cycles; `shrink` scales that down
    by as much as lowers the error."""
    cycles, weights = fold_cycles(values, period), fold_cycles(weights, period)
    weighted = weights * cycles

    def evaluate_fit(fit: Array) -> tuple[Array, Array]:
        if shrink:
            gain = (weighted * fit).sum((0, 1)) / ((weights * fit**2).sum((0, 1)) + _TINY)
            fit = fit * gain.clip(0, 1)
        return fit, (weights * abs(cycles - fit)).sum((0, 1))

    profile = _select_best(
        evaluate_fit(_sum_neighbors(weighted, width) / (_sum_neighbors(weights, width) + _TINY))
        for width in _BANDWIDTHS
    )
    profile = _select_best(
        evaluate_fit(ndimage.gaussian_filter(profile, width, mode="wrap", axes=1))
        for width in _PHASE_BANDWIDTHS
    )
    return profile.reshape(-1, values.shape[1])[: len(values)]


def _smooth_trend(values: Array, weights: Array, period: int) -> Array:
    """Fit a parabola plus local lines, which alone would lag behind steady growth at the ends."""
    cycle_count, positions = len(values) // period, np.linspace(-1, 1, len(values))[:, None]
    parabola = np.zeros(values.shape)
    if cycle_count >= _MIN_PARABOLA_CYCLES:
        powers = positions ** np.arange(3)
        grams = np.einsum("ts,ti,tj->sij", weights, powers, powers, optimize=True)
        coefficients = (
            np.linalg.pinv(grams, rcond=1e-3) @ ((weights * values).T @ powers)[..., None]
        )
        parabola = powers @ coefficients[..., 0].T
    return parabola + _fit_local_lines(values - parabola, weights, period, _BANDWIDTHS)


def _fit_local_lines(
    values: Array, weights: Array, period: int, bandwidths: Iterable[float]
) -> Array:
    """Smooth the means of the cycles; leave-one-out errors select among `bandwidths`."""
    times = np.arange(len(values))[:, None] / period
    totals, time_sums, sums = (
        fold_cycles(x, period).sum(axis=1) for x in (weights, weights * times, weights * values)
    )
    x, y = time_sums / (totals + _TINY), sums / (totals + _TINY)
    moments = np.stack([totals, time_sums, time_sums * x, sums, sums * x], axis=1)
    centers = np.arange(len(totals))[:, None] + (period - 1) / (2 * period)

    def solve_lines(sums: Array, at: Array) -> Array:
        mean_x, mean_xx, mean_y, mean_xy = (sums[:, 1:] / (sums[:, :1] + 1e-300)).swapaxes(0, 1)
        # The ridge term levels off a line that is extrapolated from a single cycle.
        slope = (mean_xy - mean_x * mean_y) / (abs(mean_xx - mean_x**2) + 1e-3)
        return np.asarray(mean_y + slope * (at - mean_x))

    def fit(bandwidth: float) -> tuple[Array, Array]:
        others = _sum_neighbors(moments, bandwidth)
        loss = (totals * abs(y - solve_lines(others, x))).sum(axis=0)
        return solve_lines(others + moments, centers), loss

    levels = _select_best(map(fit, bandwidths))
    # Bridge the cycles without a value, instead of extrapolating the lines into them.
    for level, is_observed in zip(levels.T, totals.T > 0, strict=True):
        if is_observed.any():
            level[:] = np.interp(centers[:, 0], centers[is_observed, 0], level[is_observed])
    return np.asarray(make_interp_spline(centers[:, 0], levels, k=1)(times[:, 0]))
