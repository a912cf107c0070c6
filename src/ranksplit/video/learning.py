"""Estimation of a background subspace from key frames."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.decomposition import ConvergenceWarning, decompose
from ranksplit.solvers.driver import IterationRecord
from ranksplit.video.bands import map_row_bands
from ranksplit.video.filters import (
    compute_temporal_quantile,
)
from ranksplit.video.frame import Lesson
from ranksplit.video.initialization import (
    OCCLUDED_WEIGHT,
    compute_initial_background,
    normalize_exposure,
)
from ranksplit.video.masks import find_visible_background
from ranksplit.video.noise import (
    NOISE_QUANTILE,
    estimate_lowpass_noise,
    limit_components,
    smooth_noise,
)
from ranksplit.video.subspace import (
    ILLUMINATION_RANK,
    BackgroundSubspace,
    sample_indices,
    select_components,
)

MAX_RANK = 6
_QUARTILE_TO_NOISE = 5.2
_MIN_SAMPLES_PER_FACTOR = 6
_FACTOR_SAMPLE_COUNT = 1000


def learn_subspace(
    frames: Array, valid: Array, duration: int, pool: ThreadPool, device: str = "cpu"
) -> tuple[BackgroundSubspace, Array, Lesson]:
    """Fit a subspace to the aligned `frames` (frames, channels, h, w), which is overwritten.

    `valid` (frames, h, w) is False outside each frame's view, and `duration` is the number of
    frames that they were sampled from. Also returns the mask of visible background in each frame.
    """
    normalize_exposure(frames, valid, pool)
    center, weights = compute_initial_background(frames, valid, pool)
    # Most values may be foreground, so the initial noise level comes from the lower quartile.
    subset = slice(None, None, max(1, len(frames) // 12))
    quartile = map_row_bands(
        lambda x, w, c: compute_temporal_quantile(np.abs(x - c), w, 0.25),
        pool,
        frames[subset],
        weights[subset],
        center,
    )
    subspace = BackgroundSubspace.from_center(
        center, smooth_noise(_QUARTILE_TO_NOISE * quartile, duration)
    )
    weights *= OCCLUDED_WEIGHT / weights.max(axis=0)
    for _ in range(2):
        visible = np.stack(list(pool.map(partial(_find_visible_pixels, subspace), frames)))
        visible &= valid
        factors, history = _estimate_temporal_factors(frames, visible, subspace, device)
        fit = map_row_bands(partial(_regress_pixels, factors), pool, frames, visible, weights)
        subspace = BackgroundSubspace.from_center(
            fit[0], smooth_noise(fit[1], duration), limit_components(fit[2:], duration)
        )

    subspace = BackgroundSubspace.from_center(
        subspace.center,
        subspace.noise,
        select_components(subspace.basis[ILLUMINATION_RANK:], subspace.noise),
    )

    def fit_background(index: int) -> Array:
        return subspace.fit_background(frames[index])[2]

    lowpass_noise = estimate_lowpass_noise(
        subspace.noise, frames, fit_background, weights + visible, duration, pool
    )
    lesson = Lesson(len(frames), len(subspace.basis), history)
    return replace(subspace, lowpass_noise=lowpass_noise), visible, lesson


def _find_visible_pixels(subspace: BackgroundSubspace, frame: Array) -> Array:
    *_, background = subspace.fit_background(frame)
    return find_visible_background(frame, background, subspace.compute_tolerance(frame, background))


def _regress_pixels(factors: Array, frames: Array, visible: Array, weights: Array) -> Array:
    """Regress each pixel's visible values on `factors`; stack its center, noise and loadings."""
    frame_count, rank = factors.shape
    indicator = visible.astype(np.float32)
    weights = weights + indicator
    center = compute_temporal_quantile(frames, weights, 0.5)
    residuals = frames - center
    loadings = np.zeros((rank, center.size), np.float32)
    for _ in range(2):  # stopping early regularizes the pixels that are rarely visible
        step = (factors.T / frame_count) @ (residuals * indicator[:, None]).reshape(frame_count, -1)
        residuals -= (factors @ step).reshape(frames.shape)
        loadings += step
    noise = compute_temporal_quantile(np.abs(residuals), weights, NOISE_QUANTILE)
    noise *= frame_count / (frame_count - rank)
    return np.stack([center, noise, *loadings.reshape(rank, *center.shape)])


def _estimate_temporal_factors(
    frames: Array, visible: Array, subspace: BackgroundSubspace, device: str
) -> tuple[Array, tuple[IterationRecord, ...]]:
    """Factors (frames, rank) of mean square 1, from a sample of pixels, and the solver history."""
    frame_count = len(frames)
    indices = sample_indices(subspace.noise.size, _FACTOR_SAMPLE_COUNT)
    observed = visible.reshape(frame_count, -1)[:, indices % visible[0].size]
    residuals = frames.reshape(frame_count, -1)[:, indices] - subspace.center.take(indices)
    sample = residuals / subspace.noise.take(indices)
    rows, columns = observed.mean(axis=1) > 0.1, observed.mean(axis=0) > 0.5
    rank = min(MAX_RANK, min(int(rows.sum()), int(columns.sum())) // _MIN_SAMPLES_PER_FACTOR)
    if not rank or not sample.any():
        return np.zeros((frame_count, 0), np.float32), ()
    subset = np.ix_(rows, columns)
    with warnings.catch_warnings():
        # Only the span of the factors is used, which converges long before the decomposition.
        warnings.simplefilter("ignore", ConvergenceWarning)
        result = decompose(
            sample[subset],
            "fastpcp",
            rank=rank,
            mask=observed[subset],
            tol=1e-2,
            max_iter=10,
            device=device,
        )
    left = np.asarray(result.factors.left)
    left = left[:, (left**2).max(axis=0) < 0.5]  # a factor dominated by one frame is an outlier
    factors = np.zeros((frame_count, left.shape[1]), np.float32)
    factors[rows] = left * np.sqrt(frame_count)
    return factors, result.history
