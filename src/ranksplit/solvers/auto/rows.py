"""The robust fit of rows to a model, on any backend. Each row is independent of the others."""

import math
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Entries
from ranksplit.backends import Backend
from ranksplit.prox.ops import inner, maximum, minimum, where
from ranksplit.solvers.auto.model import (
    MAX_ORDINARY_LEVEL,
    OUTLIER_SIGMA,
    TINY,
    FactorModel,
    Noise,
    Rows,
    select_rows,
)
from ranksplit.solvers.auto.regression import (
    SIGNIFICANT_SIGMA,
    Design,
    compute_fitted_variances,
    solve_ridge,
    sum_rows,
)
from ranksplit.solvers.auto.weights import MIN_INLIER_FRACTION, EntryState

BATCH_SIZE = 2**16
"""In entries: on the host, the state of a batch stays in cache."""
TOLERANCE = 0.1
"""In standard errors: an update that is smaller than this counts as converged."""
MAX_ROW_ITERATIONS = 30
ANNEALING_RATE = 0.6
MAX_DESCENT_LEVERAGE = 1 / 8
"""Up to this ratio of rank to columns, a gradient step gains a factor of about 4 or more."""


def split_rows(backend: Backend, shape: tuple[int, ...]) -> list[slice]:
    """Return the batches of rows that are fitted together."""
    max_rows = max(BATCH_SIZE // shape[1], math.isqrt(BATCH_SIZE) // 2)
    return backend.partition(shape, max_rows if backend.xp is np else None)


class RowFit(NamedTuple):
    scores: Entries
    levels: Entries
    """The noise level of each row, as a column."""
    thresholds: Entries
    """For each entry, the residual above which it is an outlier in a row of level 1."""


class RowFitter:
    """Holds a model on the device of `backend`."""

    def __init__(self, backend: Backend, model: FactorModel, may_compile: bool = False) -> None:
        self._backend, self._max_level = backend, model.max_level
        prior = model.loadings, model.score_means, model.score_variances
        self._design = Design.from_host(backend, *prior)
        self._noise = Noise(*map(backend.upload_contiguous, model.noise))
        signal = model.score_variances @ inner(model.loadings, model.loadings)
        self._signal_variances = backend.upload_contiguous(signal[None])
        terms = model.score_variances[:, None] * inner(model.loadings, model.loadings)
        shares = np.max(terms / (signal + model.sigma**2), axis=1)
        self._variance_shares = backend.upload_contiguous(shares + TINY)
        self._unfitted_level = math.sqrt(1 + model.score_variances.sum() / len(model.sigma))
        leverages = np.sum(inner(model.loadings, model.loadings), axis=0) / model.sigma**2
        is_plain = model.max_level == math.inf and not model.noise.slope.any()
        is_supported = may_compile and backend.xp is np and model.loadings.dtype.kind == "f"
        has_low_leverage = 0 < leverages.mean() < MAX_DESCENT_LEVERAGE and leverages.max() < 1 / 2
        self._model, self._may_descend = model, is_supported and is_plain and has_low_leverage

    def fit(self, rows: Rows) -> RowFit:
        """Fit by descent where the model allows it, and the remaining rows in full."""
        if not (self._may_descend and isinstance(rows.interval_variance, float)):
            return self._fit_in_full(rows)
        from ranksplit.solvers.auto.descent import fit_by_descent  # imports numba

        schedule = self._unfitted_level, TOLERANCE, MAX_ROW_ITERATIONS
        scores, is_done = fit_by_descent(self._model, rows, *schedule)
        thresholds = np.broadcast_to(OUTLIER_SIGMA * self._model.sigma, rows.values.shape)
        fit = RowFit(scores, np.ones((len(scores), 1)), thresholds)
        if len(remaining := np.flatnonzero(~is_done)):
            fit = fit._replace(thresholds=thresholds.copy())
            for array, part in zip(
                fit, self._fit_in_full(rows.select_rows(remaining)), strict=True
            ):
                array[remaining] = part
        return fit

    def _fit_in_full(self, rows: Rows) -> RowFit:
        """Alternate least squares and reweighting until each row converges.

        A row's level is first forced down, so that a majority of consistent entries wins over a
        compromise with the others. It then rises to what the inliers show.
        """
        backend, xp, design = self._backend, self._backend.xp, self._design
        indices = xp.arange(rows.values.shape[0], device=rows.values.device)
        scores = xp.zeros_like(rows.values[:, :1]) + design.prior_mean
        state, index_pieces, pieces = self._initialize_state(rows, scores), [], []
        ceilings, is_annealing = state.levels * math.inf, state.levels > 0
        levels = state.levels * self._unfitted_level
        peaks = xp.max(state.z_scores, axis=1, keepdims=True) / SIGNIFICANT_SIGMA
        for iteration in range(1, MAX_ROW_ITERATIONS + 1):
            gradient = backend.matmul(state.residual * state.weights, design.adjoint)
            max_prior_scale = self._get_max_prior_scale(levels, peaks)
            update, covariances = solve_ridge(
                backend, design, state.weights, scores, gradient, max_prior_scale
            )
            if iteration > MAX_ROW_ITERATIONS / 2:  # damp oscillation between two sets of inliers
                update = update / 2
            scores = scores + update
            tolerance = scores.shape[1] * (TOLERANCE * state.levels) ** 2
            is_active = (is_annealing | (sum_rows(inner(update, update)) > tolerance))[:, 0]
            is_active = is_active & (iteration < MAX_ROW_ITERATIONS)
            if not xp.all(is_active):
                done, active = xp.nonzero(~is_active)[0], xp.nonzero(is_active)[0]
                thresholds = OUTLIER_SIGMA * xp.sqrt(select_rows(state.variances, done))
                pieces.append([*(select_rows(x, done) for x in (scores, state.levels)), thresholds])
                index_pieces.append(select_rows(indices, done))
                if not active.shape[0]:
                    break
                state = state.select_rows(active)
                indices, scores, covariances, ceilings, is_annealing, peaks = (
                    select_rows(x, active)
                    for x in (indices, scores, covariances, ceilings, is_annealing, peaks)
                )
            variances = compute_fitted_variances(backend, design, covariances)
            fitted = backend.matmul(scores, design.matrix)
            state.update_z_scores(
                backend, self._noise, fitted, variances, 0.0, not design.is_direct
            )
            ceilings, is_annealing = self._update_levels(state, ceilings, is_annealing)
            levels = state.levels
        order = xp.argsort(xp.concat(index_pieces))
        return RowFit(*(select_rows(xp.concat(x), order) for x in zip(*pieces, strict=True)))

    def _get_max_prior_scale(self, levels: Entries, peaks: Entries) -> Entries:
        """A level beyond its bound narrows the prior, so that weak components are fitted last.

        Without a bound, the prior widens only until one component alone would explain the row's
        largest deviation, `peaks`. Larger scores would cancel each other to interpolate outliers.
        """
        if self._max_level == math.inf:
            return maximum(peaks * peaks / self._variance_shares, 1.0)
        return minimum(self._max_level / levels, 1.0) ** 2

    def _initialize_state(self, rows: Rows, scores: Entries) -> EntryState:
        """Before the first fit, an entry can only be compared with the prior of its column."""
        backend = self._backend
        state = EntryState.from_rows(backend, rows)
        fitted = backend.matmul(scores, self._design.matrix)
        state.update_z_scores(backend, self._noise, fitted, self._signal_variances)
        state.variances *= state.noise_fractions
        state.noise_fractions[...] = 1.0
        state.update_weights(backend)
        state.levels = state.estimate_levels()
        state.update_weights(backend)
        return state

    def _update_levels(
        self, state: EntryState, ceilings: Entries, is_annealing: Entries
    ) -> tuple[Entries, Entries]:
        """Update the levels and weights; return the next ceilings and which rows still anneal."""
        backend = self._backend
        state.weighted_z_scores = state.evidence * state.z_scores
        state.levels = minimum(state.estimate_levels(), ceilings)
        state.update_weights(backend)
        if not backend.xp.any(state.levels > 1):
            return state.levels * self._max_level, state.levels > 1
        state.levels = where(state.levels > 1, minimum(state.estimate_levels(), ceilings), 1.0)
        state.update_weights(backend)
        is_annealing = is_annealing & (state.levels > MAX_ORDINARY_LEVEL)
        if self._max_level == math.inf:
            total = sum_rows(state.noise_fractions * state.rows.observed)
            is_annealing = is_annealing & (sum_rows(state.evidence) > MIN_INLIER_FRACTION * total)
        lowered = maximum(ANNEALING_RATE * state.levels, 1.0)
        return where(is_annealing, lowered, self._max_level), is_annealing
