"""The refinement of a start: rounds of iterations, between which the rank is adapted."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.prox.ops import inner
from ranksplit.solvers.auto.alternation import AlternatingFit
from ranksplit.solvers.auto.model import MAX_ORDINARY_LEVEL, TINY, FactorModel, Noise, Rows
from ranksplit.solvers.auto.rank import (
    MIN_STRENGTH,
    compute_leading_axes,
    compute_noise_edge,
    extract_column_copies,
    remove_concentrated,
)
from ranksplit.solvers.auto.regression import estimate_prior
from ranksplit.solvers.auto.rows import TOLERANCE, RowFitter
from ranksplit.solvers.auto.starts import MAX_ITERATIONS

PRUNING_INTERVAL = 4
"""In iterations; also the span over which constant noise ends a round."""
MIN_NEW_COMPONENTS = 8
"""One round may add this many components, or else double the rank."""


class Refinement:
    """`max_rank` is the user's bound; a fit that would grow past it is reported as capped."""

    def __init__(
        self, fit: AlternatingFit, max_rank: int, min_strength: float, rng: np.random.Generator
    ) -> None:
        self.fit, self._max_rank, self._min_strength, self._rng = fit, max_rank, min_strength, rng
        self.max_added_rank = min(fit.sample.shape) - 1
        """The rank beyond which no components are added."""
        self.converged = self.is_capped = False
        self.singular_values = np.zeros(0)
        """Of the fit in units of the noise, at the last pruning."""
        self.residual_norm = math.inf
        """The largest singular value of the residual, in the same units."""

    def run(self, may_grow: Callable[[], bool]) -> Iterator[None]:
        """Yield after each iteration, until the rank stops rising or `may_grow` declines."""
        fit, previous_rank = self.fit, -1
        while True:
            yield from self._run_round()
            if self._refit_noisy_columns():
                yield from self._run_round()
            scores, loadings = self._find_components()
            if not (fit.rank > previous_rank and len(loadings) and may_grow()):
                return
            previous_rank = fit.rank
            fit.append_factors(scores, loadings)

    def _run_round(self) -> Iterator[None]:
        fit, logs = self.fit, [math.inf] * PRUNING_INTERVAL
        for iteration in range(MAX_ITERATIONS):
            fit.run_iteration()
            logs.append(float(np.log(fit.sigma).mean()))
            last, overall = (abs(logs[-1] - logs[-1 - k]) for k in (1, PRUNING_INTERVAL))
            self.converged = min(max(fit.change, 2 * last), overall) < TOLERANCE / 2
            if (self.converged or iteration % PRUNING_INTERVAL == 2) and fit.rank:
                self.converged &= not (self._remove_copies() or self._prune_components())
            yield
            if self.converged:
                return

    def _is_above_noise(self, singular_values: Array) -> Array:
        ranks = np.arange(len(singular_values))
        edges = compute_noise_edge(self.fit.sample.shape, ranks, self._min_strength)
        return np.asarray(singular_values > edges)

    def _remove_copies(self) -> bool:
        """Turn components that only copy a column into its noise; return True if there were any."""
        fit, (row_weights, column_weights) = self.fit, self.fit.factorize_weights()
        prior, roots = (
            fit.estimate_prior(row_weights, column_weights),
            np.sqrt(row_weights)[:, None],
        )
        # The mean of a feature is never a copy, even if no other feature has one.
        centered = (prior.scores - prior.mean * (not fit.sample.has_feature_rows)) * roots
        copies = extract_column_copies(centered, prior.loadings * np.sqrt(column_weights))
        if copies is None:
            return False
        removed = copies @ prior.loadings
        fit.sigma = np.sqrt(fit.sigma**2 + inner(removed, removed).sum(0) / row_weights.sum())
        basis, triangle = np.linalg.qr((prior.loadings / fit.sigma).T)
        remaining = (prior.scores * roots - copies) @ triangle.T
        u, values, vt = np.linalg.svd(remaining, full_matrices=False)
        is_kept = self._is_above_noise(values)
        fit.replace_factors((u * values)[:, is_kept] / roots, vt[is_kept] @ basis.T * fit.sigma)
        self.singular_values = values[is_kept]
        return True

    def _prune_components(self) -> bool:
        """Remove components that are within the noise or concentrated; return True if any were."""
        fit, (row_weights, column_weights) = self.fit, self.fit.factorize_weights()
        prior = fit.estimate_prior(row_weights, column_weights)
        row_roots, column_roots = np.sqrt(row_weights)[:, None], np.sqrt(column_weights)
        unshrunk = prior.scores * row_roots + prior.gradient / row_roots
        _, values, axes = np.linalg.svd(unshrunk, full_matrices=False)
        is_strong = self._is_above_noise(values)
        scores, loadings = remove_concentrated(
            prior.scores @ axes[is_strong].conj().T * row_roots,
            axes[is_strong] @ prior.loadings * column_roots,
            fit.state.evidence,
            column_roots if fit.sample.has_feature_rows else None,  # the means of the features
        )
        self.singular_values = values[: len(loadings)]
        if len(loadings) == fit.rank:
            return False
        fit.replace_factors(scores / row_roots, loadings / column_roots)
        return True

    def _find_components(self) -> tuple[Array, Array]:
        """Return the scores and loadings of the residual's directions above the noise edge."""
        fit, state, shape = self.fit, self.fit.state, self.fit.sample.shape
        white = np.sqrt(state.weights) / state.levels * state.residual
        # Give each column the variance of pure noise, less what the fit has absorbed. Rounding
        # errors below the noise floor are not scaled up.
        evidence = state.evidence.sum(axis=0)
        inlier_counts = np.sum(fit.get_inlier_probabilities() * state.rows.observed, axis=0)
        energies = np.maximum(inner(white, white).sum(axis=0), evidence / MAX_ORDINARY_LEVEL**2)
        white *= np.sqrt(shape[0] * evidence / (inlier_counts * energies + TINY))
        values, axes = compute_leading_axes(white, max(fit.rank, MIN_NEW_COMPONENTS), self._rng)
        self.residual_norm = float(values[0])
        # The noise estimate still includes a new component, which makes it look weaker.
        edge = compute_noise_edge(shape, fit.rank, self._min_strength - MIN_STRENGTH / 2)
        count = int(np.count_nonzero(values > edge))
        self.is_capped = bool(count) and fit.rank == self._max_rank
        count = max(min(count, min(self._max_rank, self.max_added_rank) - fit.rank), 0)
        row_weights, column_weights = fit.factorize_weights()
        scores = white @ axes[:count].conj().T * (1 - shape[0] / values[:count] ** 2)
        return scores / np.sqrt(row_weights)[:, None], axes[:count] / np.sqrt(column_weights)

    def _refit_noisy_columns(self) -> bool:
        """Fit unusually noisy columns as rows are fitted; return True if any became quieter.

        Outliers can bend the loadings of a column until they pass for its noise.
        """
        fit, sample, rows = self.fit, self.fit.sample, self.fit.state.rows
        typical = np.maximum(np.median(fit.sigma / sample.scales) * sample.scales, sample.min_sigma)
        indices = np.flatnonzero(fit.sigma > MAX_ORDINARY_LEVEL * typical)
        if not (len(indices) and fit.rank):
            return False
        row_weights, _ = fit.factorize_weights()
        loadings, sigma = (fit.loadings / typical).T, 1 / np.sqrt(row_weights)
        prior = estimate_prior(loadings, fit.scores.T, None, np.ones(len(loadings)), row_weights)
        noise = Noise(sigma[None], 0 * sigma[None], sigma[None])
        model = FactorModel(prior.loadings, prior.mean, prior.variances, sigma, noise)
        observed = np.broadcast_to(rows.observed, sample.shape).T[indices]
        units = typical[indices, None]
        refit = RowFitter(fit.backend, model).fit(Rows(rows.values.T[indices] / units, observed))
        sigmas = (refit.levels * units)[:, 0]
        is_quieter = MAX_ORDINARY_LEVEL * sigmas < fit.sigma[indices]
        if not is_quieter.any():
            return False
        indices, fitted = indices[is_quieter], (refit.scores * units)[is_quieter] @ prior.loadings
        loadings, fit.sigma = fit.loadings.copy(), fit.sigma.copy()
        loadings[:, indices] = np.linalg.lstsq(fit.scores, fitted.T)[0]
        fit.sigma[indices], fit.state.z_scores[:, indices] = sigmas[is_quieter], 0
        fit.replace_factors(fit.scores, loadings)
        return True
