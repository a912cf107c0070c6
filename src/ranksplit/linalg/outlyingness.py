"""Projection pursuit: how far each row is from the majority, without an estimate of it."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import compute_median_and_mad, sample_indices

_START_COUNT = 32
_ITERATION_COUNT = 8


def compute_outlyingness(scores: Array, rng: np.random.Generator) -> Array:
    """Return each row's largest robust z-score over a set of directions (Stahel-Donoho).

    `scores` is centered and white. The directions are its axes, and local maxima of the skewness,
    which point at clusters that random directions miss in more than a few dimensions.
    """
    projections = scores @ scores[sample_indices(rng, len(scores), _START_COUNT)].T
    for _ in range(_ITERATION_COUNT):
        directions = scores.T @ projections**2
        projections = scores @ (directions / np.linalg.norm(directions, axis=0).clip(1e-30))
    projections = np.hstack([scores, projections])
    medians, mads = compute_median_and_mad(projections)
    return np.asarray(np.max(abs(projections - medians) / mads.clip(1e-6), axis=1))
