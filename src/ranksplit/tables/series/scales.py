"""The standard deviation of residuals, which varies with the sensor, the phase and the time."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import MAD_TO_SIGMA, compute_median
from ranksplit.tables.series.periods import fold_cycles

MIN_SCALE = 1e-6
"""In units of a sensor's spread; residuals below it are rounding errors."""

_CLIP_SCORE = 3.5
_GROSS_SCORE = 8.0
_CLIP_ITERATION_COUNT = 3
_PHASE_SAMPLE_COUNT = 60  # Neighboring phases are pooled until there are this many residuals.
_TIME_WINDOW_RANGE = 7, 31  # cycles


def estimate_scales(residual: Array, period: int) -> Array:
    """Return the winsorized root mean square around each entry; NaN residuals are ignored.

    Unlike the MAD, it grows with heavy tails, which would otherwise be reported as anomalies.
    """
    sizes, counts = abs(np.nan_to_num(residual)), fold_cycles(residual == residual, period)
    nonzero = np.where(sizes > MIN_SCALE, sizes, np.nan)
    # A sensor that is exact most of the time has a median of 0, even if it is often noisy.
    is_noisy = (sizes > MIN_SCALE).sum(axis=0) > 0.05 * counts.sum((0, 1))
    median = np.where(is_noisy, compute_median(nonzero, 0), 0)
    cycles, window = fold_cycles(sizes, period), min(_PHASE_SAMPLE_COUNT // len(counts), period) | 1
    phase_medians = compute_median(np.where(counts, cycles, np.nan), 0)[0]
    scales = np.maximum(MAD_TO_SIGMA * np.maximum(median, phase_medians), MIN_SCALE)
    phase_counts = _pool_phases(counts.sum(axis=0, dtype=float), window)
    for _ in range(_CLIP_ITERATION_COUNT):
        squares = ((_clip_scores(cycles / scales) * scales) ** 2).sum(axis=0)
        overall = squares.sum(axis=0) / counts.sum((0, 1)).clip(1)
        # Five pseudo-observations of the overall variance stabilize phases with few residuals.
        variances = (_pool_phases(squares, window) + 5 * overall) / (phase_counts + 5)
        scales = np.maximum(np.sqrt(variances), MIN_SCALE)
    scales = scales[np.arange(len(residual)) % period]
    levels = np.sqrt(average_cycles(_clip_scores(abs(residual) / scales) ** 2, period))
    window = int(np.clip(len(levels) // 3, *_TIME_WINDOW_RANGE)) | 1
    levels = ndimage.median_filter(np.nan_to_num(levels, nan=1), window, axes=0)
    return np.asarray(scales * np.maximum(levels, 1).repeat(period, axis=0)[: len(residual)])


def average_cycles(values: Array, period: int) -> Array:
    """Return the mean of the observed values of each cycle and sensor; NaN if there is none."""
    counts = fold_cycles(values == values, period).sum(axis=1)
    sums = fold_cycles(np.nan_to_num(values), period).sum(axis=1)
    return np.asarray(sums / np.where(counts, counts, np.nan))


def _clip_scores(scores: Array) -> Array:
    """Clip `scores`, and count those above `_GROSS_SCORE` as typical."""
    return np.where(scores > _GROSS_SCORE, 1, np.minimum(scores, _CLIP_SCORE))


def _pool_phases(sums: Array, window: int) -> Array:
    return np.asarray(ndimage.convolve1d(sums, np.ones(window), axis=0, mode="wrap"))
