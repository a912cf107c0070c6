"""A compiled first-order row fit for models of low leverage, many times faster than the full one.

The loadings are orthonormal in units of the noise, so a gradient step nearly solves a row's least
squares problem, and a residual nearly equals its leave-one-out value.
"""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit.compiler import kernel
from ranksplit.solvers.auto.model import HALF_WEIGHT_SIGMA, FactorModel, Rows

_STEPS_PER_RESIDUAL = 4
"""Steps in single precision, before the residual is recomputed in double precision."""
_MAX_SQUARED_RATIO = np.float32(1e4)
"""Beyond this, an entry has no weight; its odds would overflow single precision."""


def fit_by_descent(
    model: FactorModel, rows: Rows, level: float, tolerance: float, max_iterations: int
) -> tuple[Array, Array]:
    """Return the scores, and whether each row converged with noise of level 1.

    The level starts at `level`, and then follows each row's last update down.
    """
    (m, n), white = rows.values.shape, np.ascontiguousarray(model.loadings / model.sigma)
    observed = np.ones((1, n)) if isinstance(rows.observed, float) else rows.observed
    scores, is_done = np.tile(model.score_means, (m, 1)), np.zeros(m, bool)
    factors = white, white.astype(np.float32), np.mean(white**2, axis=0).astype(np.float32)
    prior = model.score_means, 1 / model.score_variances
    data = np.require(rows.values, requirements=["C", "W"]), observed, 1 / model.sigma
    _descend_rows(*data, *factors, *prior, level, tolerance, max_iterations, scores, is_done)
    return scores, is_done


@kernel
def _descend_rows(
    values: Array,
    observed: Array,
    inverse_sigma: Array,
    white: Array,
    single: Array,
    leverages: Array,
    prior_mean: Array,
    prior_precision: Array,
    initial_level: float,
    tolerance: float,
    max_iterations: int,
    scores: Array,
    is_done: Array,
) -> None:
    (rank, n), one = white.shape, np.float32(1)
    exact, update = np.empty(n), np.empty(rank, np.float32)
    residual, weighted, mask = (
        np.empty(n, np.float32),
        np.empty(n, np.float32),
        np.empty(n, np.float32),
    )
    for i in range(len(values)):
        level, count = initial_level, np.float32(0)
        for j in range(n):
            mask[j] = observed[i % len(observed), j]
            count += mask[j]
        for iteration in range(max_iterations):
            if iteration % _STEPS_PER_RESIDUAL == 0:
                for j in range(n):
                    exact[j] = values[i, j] * inverse_sigma[j]
                for k in range(rank):
                    score = scores[i, k]
                    for j in range(n):
                        exact[j] -= score * white[k, j]
                for j in range(n):
                    residual[j] = exact[j]

            factor, curvature = np.float32(1 / (HALF_WEIGHT_SIGMA * level)), np.float32(0)
            for j in range(n):
                ratio = abs(residual[j]) * factor
                odds = min(ratio * ratio, _MAX_SQUARED_RATIO)
                odds *= odds
                weight = (
                    mask[j] / (one + odds * odds)
                    if ratio * ratio < _MAX_SQUARED_RATIO
                    else np.float32(0)
                )
                weighted[j] = weight * residual[j]
                curvature += weight * leverages[j]
            squared_update = 0.0
            for k in range(rank):
                gradient = np.float32(0)
                for j in range(n):
                    gradient += weighted[j] * single[k, j]
                pull = (scores[i, k] - prior_mean[k]) * prior_precision[k]
                update[k] = (gradient - pull) / (curvature + prior_precision[k])
                scores[i, k] += update[k]
                squared_update += np.float64(update[k]) ** 2
            for k in range(rank):
                step = update[k]
                for j in range(n):
                    residual[j] -= step * single[k, j]

            if level == 1 and squared_update < rank * tolerance**2:
                core_count = np.float32(0)
                for j in range(n):
                    core_count += mask[j] * np.float32(abs(residual[j]) < one)
                # Two thirds of normal noise lie within one standard deviation.
                is_done[i] = 2 * core_count > count - np.sqrt(count)
                break
            level = max(np.sqrt(squared_update / n), 1.0)
