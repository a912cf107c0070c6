"""The noise level of each pixel of a background."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.linalg.warping import build_pyramid, double_image
from ranksplit.video.bands import compute_temporal_median
from ranksplit.video.filters import (
    blur_image,
)
from ranksplit.video.masks import compute_lowpass_residual

NOISE_QUANTILE = 0.9
MEDIAN_TO_NOISE = 2.4  # NOISE_QUANTILE over the median, for absolute Gaussian noise
LUMA_NOISE_FLOOR = 4.0
_NOISE_FLOOR = LUMA_NOISE_FLOOR * np.array([1, 0.5, 0.5], np.float32)[:, None, None]
_DYNAMIC_NOISE, _MIN_DYNAMIC_FRACTION = 16.0, 0.15  # the definition of a dynamic background
_SHORT_DURATION = 100  # frames
# Every second pixel of a window, at a scale at which the shorter side has 24 to 47 pixels.
_SURROUNDINGS = np.kron(np.ones((7, 7), bool), [[True, False], [False, False]])[:-1, :-1]


def smooth_noise(noise: Array, duration: int) -> Array:
    """Blur the per-pixel `noise`, limit it to a multiple of its surroundings', and apply the floor.

    In a short `duration`, a slow object looks like a patch of high noise, so the limit is tight.
    """
    noise = apply_noise_floor(np.stack([blur_image(plane, 2) for plane in noise]))
    return np.asarray(np.minimum(noise, _compute_local_limit(noise, duration)))


def limit_components(components: Array, duration: int) -> Array:
    """A slow object is also of low rank, but unlike illumination it is confined to a small area."""
    amplitude = np.sqrt(np.einsum("k...,k...->...", components, components)) + np.float32(1e-6)
    return np.asarray(
        components * np.minimum(2 * _compute_local_limit(amplitude, duration) / amplitude, 1)
    )


def _compute_local_limit(noise: Array, duration: int) -> Array:
    """The median of `noise` around each pixel, times a factor that grows with `duration`."""
    levels = build_pyramid(noise, 24)
    surroundings = ndimage.median_filter(
        levels[-1], footprint=_SURROUNDINGS, mode="mirror", axes=(1, 2)
    )
    for level in reversed(levels[:-1]):
        surroundings = double_image(surroundings, *level.shape[1:])
    return np.asarray((1 + (duration / _SHORT_DURATION) ** 2) * surroundings)


def apply_noise_floor(noise: Array) -> Array:
    return np.asarray(np.maximum(noise, _NOISE_FLOOR[: len(noise)]))


def estimate_lowpass_noise(
    noise: Array,
    frames: Array,
    get_background: Callable[[int], Array],
    weights: Array,
    duration: int,
    pool: ThreadPool,
) -> Array | None:
    """The noise of `compute_lowpass_residual`; None unless the background is dynamic."""
    is_dynamic = noise[0] > _DYNAMIC_NOISE
    if is_dynamic.mean() <= _MIN_DYNAMIC_FRACTION:
        return None
    residuals = pool.map(
        lambda i: compute_lowpass_residual(frames[i], get_background(i))[None], range(len(frames))
    )
    # From the median, because `residuals` still contain the objects that only this test detects.
    lowpass_noise = MEDIAN_TO_NOISE * compute_temporal_median(
        np.stack(list(residuals)), weights, pool
    )
    # On a static background the per-pixel test is sharper, so the low-pass test is disabled.
    return np.where(is_dynamic, smooth_noise(lowpass_noise, duration)[0], np.inf)
