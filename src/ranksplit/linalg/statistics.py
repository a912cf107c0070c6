"""Robust statistics of samples in which NaN marks a missing value."""

from typing import Any

import numpy as np

from ranksplit._utils.arrays import cast, get_dtype, get_namespace
from ranksplit._utils.typing import Array, Entries

MAD_TO_SIGMA = 1.4826
"""Standard deviation of a normal distribution divided by its median absolute deviation (MAD)."""


def compute_quantile(values: Entries, fraction: float, axis: int | None = None) -> Any:
    """Return the lower quantile, or 0 if all values are missing. `axis` is kept with length 1.

    The result is an element of `values`; interpolation could overflow.
    """
    if axis is None:
        return compute_quantile(values.reshape(-1), fraction, 0)[0].item()
    xp = get_namespace(values)
    ordered = xp.sort(values, axis=axis, stable=False)
    counts = cast(xp.count_nonzero(ordered == ordered, axis=axis, keepdims=True), float)
    indices = cast(fraction * xp.maximum(counts - 1, 0.0), np.int64)
    return xp.where(counts > 0, xp.take_along_axis(ordered, indices, axis=axis), 0.0)


def compute_median(values: Entries, axis: int | None = None) -> Any:
    """Return the lower median; real and imaginary parts are treated separately."""
    if get_dtype(values).kind == "c":
        xp = get_namespace(values)
        return compute_median(xp.real(values), axis) + 1j * compute_median(xp.imag(values), axis)
    return compute_quantile(values, 0.5, axis)


def compute_median_and_mad(values: Entries, axis: int = 0) -> tuple[Entries, Entries]:
    """Return the median and the unscaled MAD along `axis`, which is kept with length 1."""
    median = compute_median(values, axis)
    return median, compute_median(abs(values - median), axis)


def estimate_column_scales(values: Array) -> Array:
    """Return a positive robust standard deviation for each column, of shape `values.shape[1:]`.

    Where the MAD vanishes, the fallbacks are the 90th percentile of the absolute deviations, the
    magnitude of the median, the maximum absolute deviation, and 1.
    """
    median, mad = compute_median_and_mad(values)
    scales, deviations = MAD_TO_SIGMA * mad, abs(values - median)
    percentile, maximum = (compute_quantile(deviations, fraction, 0) for fraction in (0.9, 1))
    for fallback in (percentile, abs(median), maximum, 1):
        scales = np.where(scales > 1e-12 * abs(median), scales, fallback)
    return np.asarray(scales[0])


def sample_indices(rng: np.random.Generator, total: int, count: int) -> Array:
    """Draw up to `count` distinct indices below `total`, in ascending order."""
    return np.arange(total) if count >= total else np.sort(rng.choice(total, count, replace=False))
