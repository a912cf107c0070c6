"""Leave-one-out residuals, and the weights and row levels that follow from them.

An entry is compared with its prediction from the other entries, so an outlier cannot hide by
pulling the fit towards itself.
"""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from ranksplit._utils.arrays import get_dtype, get_namespace
from ranksplit._utils.typing import Entries
from ranksplit.backends import Backend, Operands
from ranksplit.prox.ops import magnitude, maximum, where
from ranksplit.solvers.auto.model import (
    EPSILON,
    TINY,
    Noise,
    Rows,
    compute_outlier_odds,
    compute_sigma,
    get_mean_magnitude,
    select_rows,
)
from ranksplit.solvers.auto.regression import sum_rows

MAGNITUDE_SPREAD = math.sqrt(math.pi / 2 - 1)
"""The standard deviation of |z| over its mean, for normal z."""
MIN_INLIER_FRACTION = 1 / 3
"""If fewer of a row's entries agree with the fit, they agree by chance, and the row is noisy."""
MAX_LEVERAGE = 0.98
"""Bounds the leverages that are only approximated, as 1 / (1 - leverage) amplifies their error."""


class _LeaveOneOut(NamedTuple):
    is_diagonal: float
    """1.0 if the variances stem from diagonal covariances, else 0.0."""

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        values, observed, interval, fitted, weight, by_row, by_column, row_weight, a, b, floor = (
            data
        )
        sigma = compute_sigma(fitted, a, b, floor)
        noise, residual = sigma * sigma + interval, (values - fitted) * observed
        by_row, by_column = abs(by_row), abs(by_column)
        # A diagonal covariance does not register that one entry has lost its weight.
        included = weight + self.is_diagonal * (1 / noise - weight)
        min_remainder = EPSILON + self.is_diagonal * (1 - MAX_LEVERAGE)
        by_row = by_row / maximum(1 - included * by_row, min_remainder)
        by_column = by_column / maximum(1 - included * row_weight * by_column, 1 - MAX_LEVERAGE)
        error = magnitude(residual) * (1 + weight * by_row) * (1 + weight * row_weight * by_column)
        variance = (noise + by_row) * (1 + by_column / noise)
        return (residual, error / variance**0.5, variance, noise / variance), ()


class _Reweight(NamedTuple):
    min_noise_fraction: float = 1 - MAX_LEVERAGE

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        observed, z_score, variance, noise_fraction, row_factor, column_factor = data
        z_score = z_score * column_factor
        odds = compute_outlier_odds(z_score * row_factor)
        # Least squares with this weight moves as far as it would on average, given the odds.
        inflation = 1 + odds / maximum(noise_fraction, self.min_noise_fraction)
        weight = observed * column_factor * column_factor / (variance * noise_fraction * inflation)
        evidence = observed * noise_fraction / (1 + odds)
        return (weight, evidence, evidence * z_score), ()


@dataclass(eq=False)
class EntryState:
    """The per-entry state of a fit to `rows`."""

    rows: Rows
    levels: Entries
    """The noise level of each row, as a column."""
    residual: Entries
    z_scores: Entries
    """The leave-one-out error divided by its standard deviation at level 1."""
    variances: Entries
    """Of the leave-one-out error."""
    noise_fractions: Entries
    """The fraction of that variance which is noise."""
    weights: Entries
    evidence: Entries
    """The weight in estimates of the noise: the inlier probability times the noise fraction."""
    weighted_z_scores: Entries
    """`evidence` times `z_scores`."""

    @classmethod
    def from_rows(cls, backend: Backend, rows: Rows) -> "EntryState":
        shape, real = rows.values.shape, np.dtype(float)
        levels = backend.zeros((shape[0], 1), real) + 1
        residual = backend.zeros(shape, get_dtype(rows.values))
        return cls(rows, levels, residual, *(backend.zeros(shape, real) for _ in fields(cls)[3:]))

    def select_rows(self, index: Entries) -> "EntryState":
        """Return views of a slice of rows, or copies of the rows at an index array."""
        arrays = (select_rows(getattr(self, field.name), index) for field in fields(self)[1:])
        return EntryState(self.rows.select_rows(index), *arrays)

    def update_z_scores(
        self,
        backend: Backend,
        noise: Noise,
        fitted: Entries,
        score_variances: Entries = 0.0,
        loading_variances: Entries = 0.0,
        is_diagonal: bool = False,
    ) -> None:
        """Compare the data with `fitted`, whose variance stems from the scores and the loadings."""
        state = self.residual, self.z_scores, self.variances, self.noise_fractions
        variances = score_variances, loading_variances, 1 / self.levels**2
        data = *self.rows, fitted, self.weights, *variances, *noise
        backend.apply(_LeaveOneOut(float(is_diagonal)), state, data)

    def update_weights(self, backend: Backend, sigma_ratios: Entries = 1.0) -> None:
        """Reweight, for noise that is `sigma_ratios` times as large as in `update_z_scores`."""
        state = self.weights, self.evidence, self.weighted_z_scores
        data = self.rows.observed, self.z_scores, self.variances, self.noise_fractions
        backend.apply(_Reweight(), state, (*data, 1 / self.levels, 1 / sigma_ratios))

    def estimate_levels(self) -> Entries:
        """Return each row's mean inlier z-score over its expected value plus two standard errors,
        and at least 1."""
        xp, count = get_namespace(self.evidence), sum_rows(self.evidence)
        margin = 1 + 2 * MAGNITUDE_SPREAD / xp.sqrt(maximum(count, 1.0))
        expected = get_mean_magnitude(get_dtype(self.residual)) * margin
        levels = sum_rows(self.weighted_z_scores) / (count + TINY) / expected
        if xp.any(count < MIN_INLIER_FRACTION * self.evidence.shape[1]):
            fractions = self.noise_fractions * self.rows.observed
            total = sum_rows(fractions)
            overall = sum_rows(fractions * self.z_scores) / (total + TINY)
            levels = where(count < MIN_INLIER_FRACTION * total, overall, levels)
        return maximum(levels, 1.0)
