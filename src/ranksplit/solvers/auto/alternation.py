"""Reweighted alternating ridge regression at a fixed rank: an EM algorithm for the model."""

import math

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends import Backend, Operands
from ranksplit.linalg.statistics import compute_median
from ranksplit.prox.ops import inner
from ranksplit.solvers.auto.model import (
    HALF_WEIGHT_SIGMA,
    MAX_ORDINARY_LEVEL,
    FactorModel,
    Noise,
    Rows,
    compute_outlier_odds,
    get_mean_magnitude,
)
from ranksplit.solvers.auto.noise import regularize_sigmas, update_growth
from ranksplit.solvers.auto.rank import BULK_FRACTION
from ranksplit.solvers.auto.regression import (
    Design,
    Prior,
    compute_fitted_variances,
    estimate_prior,
    solve_ridge,
)
from ranksplit.solvers.auto.rows import BATCH_SIZE, TOLERANCE, split_rows
from ranksplit.solvers.auto.sample import Sample
from ranksplit.solvers.auto.starts import Start
from ranksplit.solvers.auto.weights import EntryState

NEGLIGIBLE = 1e-4
"""The relative weight of an empty row or column, which keeps divisions finite."""


class AlternatingFit:
    """A fit to `rows`, which are those of `sample` with possibly more entries masked."""

    def __init__(
        self,
        backend: Backend,
        sample: Sample,
        rows: Rows,
        start: Start,
        max_level: float = math.inf,
    ) -> None:
        self.backend, self.sample, self.max_level = backend, sample, max_level
        self.sigma, self.growth = np.maximum(start.sigma, sample.min_sigma), 0.0
        self.state = EntryState.from_rows(backend, rows)
        self.change = math.inf
        """The root mean square of the last update of the fit, in standard deviations of noise."""
        self._mean_magnitudes, self._batches = sample.scales, split_rows(backend, sample.shape)
        self._counts = np.maximum(np.broadcast_to(rows.observed, sample.shape).sum(axis=0), 1)
        is_zero = (rows.values == 0) & sample.is_observed
        is_zero &= is_zero.sum(axis=0) < BULK_FRACTION * self._counts
        is_zero &= sample.min_sigma < TOLERANCE * sample.scales  # counts have a noise floor instead
        self._is_zero = is_zero if is_zero.any() else None
        self.replace_factors(start.scores, start.loadings)

    @property
    def rank(self) -> int:
        return len(self.loadings)

    @property
    def is_exact(self) -> bool:
        """True if no column has noise well above its floor, and that floor is negligible."""
        floors = np.minimum(self.sample.min_sigma, NEGLIGIBLE * self.sample.scales)
        return bool(np.all(self.sigma <= 2 * floors))

    @property
    def noise(self) -> Noise:
        slope = self.sigma * self.growth / self._mean_magnitudes
        return Noise(self.sigma[None] * (1 - self.growth), slope[None], self.sample.min_sigma[None])

    def get_model(self) -> FactorModel:
        prior = self.estimate_prior(*self.factorize_weights())
        return FactorModel(
            prior.loadings, prior.mean, prior.variances, self.sigma, self.noise, self.max_level
        )

    def get_inlier_probabilities(self) -> Array:
        """Return 1 for a missing entry."""
        return np.asarray(1 / (1 + compute_outlier_odds(self.state.z_scores / self.state.levels)))

    def factorize_weights(self) -> tuple[Array, Array]:
        """Return row and column weights whose outer product approximates weights / levels^2."""
        weights, precisions = self.state.weights, self.state.levels[:, 0] ** -2
        columns = np.maximum(precisions @ weights / precisions.sum(), NEGLIGIBLE / self.sigma**2)
        return precisions * np.maximum(weights @ (1 / columns) / len(columns), NEGLIGIBLE), columns

    def estimate_prior(self, row_weights: Array, column_weights: Array) -> Prior:
        weighted = self._get_weighted_residual()
        return estimate_prior(self.scores, self.loadings, weighted, row_weights, column_weights)

    def replace_factors(self, scores: Array, loadings: Array) -> None:
        """Reweight by the plain residual of these factors. Known outliers stay outliers."""
        backend, state = self.backend, self.state
        self.scores, self.loadings = scores, loadings
        self._covariances: Array | None = None
        outlier_z_scores = state.z_scores * (state.z_scores > HALF_WEIGHT_SIGMA * state.levels)
        state.update_z_scores(backend, self.noise, scores @ loadings)
        np.maximum(state.z_scores, outlier_z_scores, out=state.z_scores)
        if self.change < math.inf:  # the noise of a start already matches its residual
            state.levels[...] = np.maximum(compute_median(state.z_scores, 1), state.levels)
        state.update_weights(backend)

    def append_factors(self, scores: Array, loadings: Array) -> None:
        """Add components without changing the weights."""
        self.scores = np.hstack([self.scores, scores])
        self.loadings, self._covariances = np.vstack([self.loadings, loadings]), None
        self.state.residual -= scores @ loadings * self.state.rows.observed

    def run_iteration(self) -> None:
        """Regress the columns on the scores and the rows on the loadings, then reweight."""
        backend, state, old_factors = self.backend, self.state, (self.scores, self.loadings)
        row_weights, column_weights = self.factorize_weights()
        columns, column_covariances = self._update_loadings(row_weights)
        prior = self.estimate_prior(row_weights, column_weights)
        design = Design.from_host(backend, prior.loadings, prior.mean, prior.variances)
        scores, noise = prior.scores, self.noise
        max_prior_scale = math.inf if self.max_level == math.inf else 1.0

        def solve_rows(batch: slice) -> Operands:
            part = state.select_rows(batch)
            gradient = prior.gradient[batch] * part.levels**2
            update, covariances = solve_ridge(
                backend, design, part.weights, scores[batch], gradient, max_prior_scale
            )
            scores[batch] += update
            fitted = backend.matmul(scores[batch], design.matrix)
            by_row = compute_fitted_variances(backend, design, covariances)
            by_column = backend.matmul(columns.products[batch], column_covariances)
            by_column = np.ascontiguousarray(by_column.real)
            part.update_z_scores(backend, noise, fitted, by_row, by_column, not design.is_direct)
            movement = (fitted - old_factors[0][batch] @ old_factors[1]) / part.levels
            movement = np.minimum(inner(movement, movement) * part.weights, 1)
            return [covariances], movement.sum(), np.sum(abs(fitted) * part.rows.observed, axis=0)

        covariances, movement, magnitudes = backend.map_reduce(solve_rows, self._batches)
        self.scores, self.loadings = scores, prior.loadings
        self._covariances = np.concatenate(covariances)
        self.change = math.sqrt(movement / self._counts.sum())
        self._update_sigma()
        self._update_growth(magnitudes / self._counts)

    def _get_weighted_residual(self) -> Array:
        weighted = self.state.residual * self.state.weights
        weighted /= self.state.levels**2
        return np.asarray(weighted)

    def _update_loadings(self, row_weights: Array) -> tuple[Design, Array]:
        """Return the design of the columns, and the adjoint of the loadings' covariances.

        On white scores, the prior of a column is its center plus loadings as large as its scale.
        """
        backend, state, scales = self.backend, self.state, self.sample.scales[:, None]
        roots = np.sqrt(row_weights / row_weights.sum())
        basis, triangle = np.linalg.qr(self.scores * roots[:, None])
        self.scores, loadings = basis / roots[:, None], triangle @ self.loadings
        deviations = (loadings.T - np.outer(self.sample.center, roots @ basis.conj())) / scales
        design = Design.from_host(backend, self.scores.T, np.zeros(self.rank), np.ones(self.rank))
        gradient = self._get_weighted_residual().T @ design.adjoint * scales
        weights = (state.weights * (scales.T / state.levels) ** 2).T

        # The expected normal equations also hold the covariances of the scores.
        grams = np.zeros((len(scales), design.products.shape[1]))
        if self._covariances is not None:
            sums, inverse = (
                state.weights.T @ self._covariances * scales**2,
                np.linalg.pinv(triangle),
            )
            if design.is_direct:
                squares = (
                    inverse.T @ sums.reshape(len(sums), *inverse.shape).conj() @ inverse.conj()
                )
                gradient -= np.einsum("aj,jab->jb", loadings, squares) / scales
                grams = squares.reshape(grams.shape)
            else:
                grams = sums @ inner(inverse, inverse)
                gradient -= loadings.T * grams / scales

        def solve_columns(batch: slice) -> Operands:
            arrays = weights[batch], deviations[batch], gradient[batch], 1.0, grams[batch]
            return tuple([x] for x in solve_ridge(backend, design, *arrays))

        solutions = backend.map_reduce(solve_columns, backend.partition(weights.shape))
        update, covariances = map(np.concatenate, solutions)
        self.loadings = loadings + (update * scales).T
        state.residual -= self.scores @ (update * scales).T * state.rows.observed
        return design, np.ascontiguousarray((covariances * scales**2).conj().T)

    def _update_sigma(self) -> None:
        """Rescale the row levels and the column noise so that inliers have standard z-scores."""
        state, sample, old_sigma = self.state, self.sample, self.sigma
        expected = get_mean_magnitude(state.residual.dtype)
        np.multiply(state.evidence, state.z_scores, out=state.weighted_z_scores)
        for _ in range(2):
            self._discard_blank_entries()
            levels, counts = state.estimate_levels(), state.evidence.sum(axis=0)
            typical_level = compute_median(levels[state.evidence.any(axis=1) | ~counts.any()])
            totals = (1 / levels.T @ state.weighted_z_scores)[0] / expected
            sigma = self.sigma * typical_level * (totals + NEGLIGIBLE) / (counts + NEGLIGIBLE)
            sigma = regularize_sigmas(np.maximum(sigma, sample.min_sigma), counts, sample.scales)
            sigma = np.maximum(sigma, sample.min_sigma)
            state.levels[...] = np.maximum(levels / compute_median(sigma / self.sigma), 1)
            self.sigma, ratios = sigma, (sigma / old_sigma)[None]
            self._update_weights(ratios)
        state.z_scores /= ratios
        state.variances *= ratios**2
        self._discard_blank_entries()

    def _update_weights(self, sigma_ratios: Array) -> None:
        def update_batch(batch: slice) -> None:
            self.state.select_rows(batch).update_weights(self.backend, sigma_ratios)

        self.backend.for_each(update_batch, self._batches)

    def _update_growth(self, mean_magnitudes: Array) -> None:
        state, self._mean_magnitudes = self.state, mean_magnitudes + NEGLIGIBLE * self.sigma
        if self.is_exact:
            self.growth = 0.0
            return
        rows = slice(None, None, max(state.z_scores.size // BATCH_SIZE, 1))
        magnitudes = abs(self.scores[rows] @ self.loadings) / self._mean_magnitudes
        expected = get_mean_magnitude(state.residual.dtype)
        expected *= np.minimum(state.levels[rows], MAX_ORDINARY_LEVEL)
        z_scores = state.z_scores[rows] / expected
        self.growth = update_growth(self.growth, magnitudes, z_scores, state.evidence[rows])

    def _discard_blank_entries(self) -> None:
        """Fitted zeros, as in blank rows or dry days, say nothing about the noise of the rest."""
        if self._is_zero is not None:
            is_blank = self._is_zero & (abs(self.state.residual) < self.sample.scales + self.sigma)
            self.state.evidence[is_blank] = self.state.weighted_z_scores[is_blank] = 0
