"""Estimates of the noise: a level for each column, and its growth with the fitted value."""

import math

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import compute_median, compute_quantile
from ranksplit.solvers.auto.model import TINY
from ranksplit.solvers.auto.rank import BULK_FRACTION
from ranksplit.solvers.auto.regression import SIGNIFICANT_SIGMA
from ranksplit.solvers.auto.rows import TOLERANCE
from ranksplit.solvers.auto.weights import MAGNITUDE_SPREAD

MAX_NOISE_RANGE = 200
"""No column is this many times quieter, relative to its scale, than nearly all the others.

Otherwise a total beside its parts is fitted exactly, and each rounding error is an outlier.
"""


def regularize_sigmas(sigmas: Array, counts: Array, scales: Array) -> Array:
    """Shrink each column's estimate from `counts` entries towards the common level.

    Empirical Bayes on the logarithms: columns differ only as far as chance does not explain it.
    """
    floors = scales * compute_quantile(sigmas / scales, BULK_FRACTION) / MAX_NOISE_RANGE
    logs = np.log(np.maximum(sigmas, floors))
    errors = 2 * MAGNITUDE_SPREAD**2 / np.maximum(counts, 1 / 2)
    spread = max(float(np.mean((logs - compute_median(logs)) ** 2 - errors)), 0.0)
    center = np.average(logs, weights=1 / (errors + spread))
    return np.asarray(np.exp(center + (logs - center) * spread / (spread + errors)))


def update_growth(growth: float, magnitudes: Array, z_scores: Array, evidence: Array) -> float:
    """Take a Newton step on `growth` in the noise sigma (1 - growth + growth magnitude).

    `magnitudes` and `z_scores` have mean 1 in each column. An insignificant estimate becomes 0.
    """
    slopes = (magnitudes - 1) / (1 + growth * (magnitudes - 1))
    slopes -= np.sum(evidence * slopes, axis=0) / (evidence.sum(axis=0) + TINY)
    weighted = evidence * slopes
    information = float(np.vdot(weighted, slopes)) + 1
    growth = min(growth + float(np.vdot(weighted, z_scores)) / information, BULK_FRACTION)
    return growth if growth > TOLERANCE / 2 + SIGNIFICANT_SIGMA / math.sqrt(information) else 0.0
