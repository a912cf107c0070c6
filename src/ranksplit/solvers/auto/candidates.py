"""What the selection needs to know about a refined start: its score, and whether it is verified."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.prox.ops import inner
from ranksplit.solvers.auto.alternation import NEGLIGIBLE, AlternatingFit
from ranksplit.solvers.auto.model import (
    OUTLIER_SIGMA,
    FactorModel,
    compute_entry_costs,
    compute_sigma,
)
from ranksplit.solvers.auto.rank import is_aligned
from ranksplit.solvers.auto.refinement import Refinement

MIN_GAP = 2.0
"""The ratio of the last singular value to the next at which the spectrum has a gap."""
MIN_SIGNAL_TO_NOISE = 2.0
"""Below this ratio of standard deviations, the noise may be outliers that a start has missed."""
SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class Candidate:
    name: str
    model: FactorModel
    scores: Array
    """Of the sample."""
    change: float
    """The root mean square of the last update of the low-rank part."""
    converged: bool
    is_capped: bool
    is_exact: bool
    has_gap: bool
    is_scattered: bool
    description_length: float

    @classmethod
    def from_refinement(cls, name: str, refinement: Refinement) -> Self:
        fit, values, model = refinement.fit, refinement.singular_values, refinement.fit.get_model()
        return cls(
            name,
            model,
            fit.estimate_prior(*fit.factorize_weights()).scores,
            fit.change * float(np.median(fit.sigma)),
            refinement.converged,
            refinement.is_capped,
            fit.is_exact,
            bool(fit.rank and values.min() > MIN_GAP * refinement.residual_norm),
            has_scattered_outliers(fit),
            _compute_description_length(fit, model, values),
        )

    @property
    def signal_to_noise(self) -> float:
        return math.sqrt(self.model.score_variances.sum() / len(self.model.sigma))

    @property
    def has_background(self) -> bool:
        """True if the low-rank part, with its mean, stands well above the noise."""
        mean_energy = np.mean(
            abs(self.model.score_means @ self.model.loadings / self.model.sigma) ** 2
        )
        return bool(mean_energy + self.signal_to_noise**2 > MIN_SIGNAL_TO_NOISE**2)

    @property
    def is_verified(self) -> bool:
        return (self.has_gap or self.is_scattered) and not self.is_capped

    @property
    def is_conclusive(self) -> bool:
        """True if the assumptions of the model hold so well that other starts are pointless."""
        return self.has_gap and self.is_scattered and self.signal_to_noise > MIN_SIGNAL_TO_NOISE


def has_scattered_outliers(fit: AlternatingFit) -> bool:
    is_outlier = fit.state.z_scores > OUTLIER_SIGMA
    return is_scattered(is_outlier.sum(axis=1), is_outlier.sum(axis=0))


def is_scattered(row_counts: Array, column_counts: Array) -> bool:
    """Return True unless a row or column has more outliers than chance allows."""
    for counts in (row_counts, column_counts):
        largest, mean = float(counts.max()), float(counts.mean()) + 1
        log_tail = largest - mean - largest * math.log(max(largest / mean, 1))  # Chernoff bound
        if largest > mean and log_tail < math.log(SIGNIFICANCE_LEVEL / len(counts)):
            return False
    return True


def _compute_description_length(
    fit: AlternatingFit, model: FactorModel, singular_values: Array
) -> float:
    """Return the nats that encode the loadings, the scores, the row levels and the residual."""
    state, sample, (m, n) = fit.state, fit.sample, fit.sample.shape
    fraction = np.mean(1 - fit.get_inlier_probabilities(), where=sample.is_observed)
    sigma = compute_sigma(fit.scores @ fit.loadings, *model.noise)
    sigma = np.sqrt(sigma**2 + state.rows.interval_variance) * state.levels
    fraction = float(np.clip(fraction, NEGLIGIBLE, 1 / 2))
    costs = compute_entry_costs(state.residual, sigma, 2 * sample.scales, fraction)

    precisions = state.weights @ inner(model.loadings, model.loadings).T / state.levels**2
    score_cost = np.log1p(precisions * model.score_variances).sum() + m * fit.rank
    if sample.has_feature_rows and fit.rank:
        # The means of the features are free, as they nearly are when features are columns.
        offset = np.linalg.lstsq((model.loadings / model.sigma).T, 1 / model.sigma)[0]
        if is_aligned(offset @ model.loadings / model.sigma, 1 / model.sigma):
            fractions = inner(offset, offset) / inner(offset, offset).sum()
            score_cost += m * math.log(fractions @ (1 / (1 + model.score_variances)))
    loading_cost = (n - fit.rank + 1) * np.sum(np.log1p(singular_values**2 / n) + 1)
    level_cost = np.log1p(n * (state.levels - 1) ** 2).sum()
    return float(costs.sum(where=sample.is_observed) + (score_cost + loading_cost) / 2 + level_cost)
