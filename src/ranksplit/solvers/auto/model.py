"""The model of a row: scores @ loadings + noise, in which any entry may be an outlier."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ranksplit._utils.arrays import cast, get_namespace
from ranksplit._utils.typing import Array, Entries
from ranksplit.prox.ops import entrywise, magnitude, maximum, where

HALF_WEIGHT_SIGMA = 3.5
"""At this z-score, an entry has even odds of being an outlier."""
OUTLIER_SIGMA = 4.0
"""Above this z-score, an entry is reported as an outlier: 1 in 16,000 normal values."""
MAX_ORDINARY_LEVEL = 2.0
"""A row or column with more than this multiple of the typical noise is not an ordinary one."""

EPSILON = float(np.finfo(float).eps)
TINY = math.sqrt(np.finfo(float).tiny)


class Rows(NamedTuple):
    """Rows of the data, on any backend."""

    values: Entries
    """0 where missing, and the midpoint of its interval where censored."""
    observed: Entries
    """1 or 0 for each entry, or the scalar 1.0."""
    interval_variance: Entries = 0.0
    """The variance of a uniform value in the interval of a censored entry, or the scalar 0.0."""

    @classmethod
    def from_nan(cls, values: Entries) -> "Rows":
        """Wrap `values`, in which NaN marks a missing entry."""
        is_observed = values == values
        if get_namespace(values).all(is_observed):
            return cls(values, 1.0)
        return cls(where(is_observed, values, 0.0), cast(is_observed, float))

    def select_rows(self, index: Entries) -> "Rows":
        return Rows(*(select_rows(array, index) for array in self))


def select_rows(array: Entries, index: Entries) -> Entries:
    """Index `array` by a slice or an array on its own device. A scalar stands for every row."""
    if isinstance(array, float):
        return array
    if isinstance(index, slice):
        return array[index, :]
    return get_namespace(array).take(array, index, axis=0)


class Noise(NamedTuple):
    """The standard deviation max(intercept + slope |fitted|, floor); each field is one row."""

    intercept: Entries
    slope: Entries
    floor: Entries


@dataclass(frozen=True)
class FactorModel:
    """Independent scores, and noise that depends on the column and on the fitted value.

    Each row also has a level, from 1 to `max_level`, that multiplies its noise.
    """

    loadings: Array
    """Of shape (rank, columns), and orthonormal in units of the noise."""
    score_means: Array
    score_variances: Array
    sigma: Array
    """The standard deviation of each column's noise at its mean magnitude."""
    noise: Noise
    max_level: float = math.inf

    @property
    def rank(self) -> int:
        return len(self.loadings)


@entrywise
def compute_sigma(fitted: Entries, intercept: Entries, slope: Entries, floor: Entries) -> Entries:
    """Evaluate `Noise` at fitted values."""
    return maximum(intercept + slope * magnitude(fitted), floor)


@entrywise
def compute_outlier_odds(z_score: Entries) -> Entries:
    """Return (z / HALF_WEIGHT_SIGMA)^8, a cheap substitute for the ratio of the two densities."""
    odds = z_score * (1 / HALF_WEIGHT_SIGMA)
    odds = odds * odds
    odds = odds * odds
    return odds * odds


def get_mean_magnitude(dtype: np.dtype[Any]) -> float:
    """Return E|z| for real or complex normal z with E|z|^2 = 1."""
    return math.sqrt(math.pi) / 2 if dtype.kind == "c" else math.sqrt(2 / math.pi)


def compute_entry_costs(residual: Array, sigma: Array, width: Array, fraction: float) -> Array:
    """Return the negative log-density of residuals, of which `fraction` are outliers.

    Inliers are normal with standard deviation `sigma`, and outliers Cauchy with scale `width`.
    """
    size = abs(residual)
    inlier = (size / sigma) ** 2 / 2 + np.log(sigma * math.sqrt(2 * math.pi) / (1 - fraction))
    outlier = np.log1p((size / width) ** 2) + np.log(width * math.pi / fraction)
    return np.asarray(np.minimum(inlier, outlier))
