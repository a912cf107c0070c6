"""Initial factorizations. Each suits data on which the others reach a wrong local optimum."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from ranksplit._utils.arrays import take_rows
from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import MAD_TO_SIGMA, compute_median
from ranksplit.prox import PENALTIES
from ranksplit.prox.ops import clip, inner
from ranksplit.solvers.admm import ADMMState
from ranksplit.solvers.auto.model import EPSILON, HALF_WEIGHT_SIGMA, MAX_ORDINARY_LEVEL, TINY
from ranksplit.solvers.auto.rank import INNER_ITERATIONS, compute_leading_axes
from ranksplit.solvers.auto.regression import SIGNIFICANT_SIGMA
from ranksplit.solvers.auto.rows import TOLERANCE
from ranksplit.solvers.auto.sample import Sample
from ranksplit.solvers.driver import Solver, make_constrained_iterate
from ranksplit.solvers.nonconvex import make_symmetric_pair, solve_nonconvex
from ranksplit.solvers.preprocessing import CLIP_FACTOR

MAX_ITERATIONS = 150
"""Of one start, and of one round of its refinement."""
PENALTY_GROWTH = 1.5
"""The standard rate of the inexact ALM. It is squared once the rank is found."""


class Start(NamedTuple):
    scores: Array
    loadings: Array
    sigma: Array
    """The standard deviation of each column's noise."""


def iterate_pcp(state: ADMMState, tol: float) -> Solver:
    """Run the inexact ALM until it converges or the sparse part starts to absorb dense noise."""
    for _ in range(MAX_ITERATIONS):
        growth = PENALTY_GROWTH**2 if is_rough_fit(state) else PENALTY_GROWTH
        state.run_iteration(1.0 if state.is_basis_saturated else growth)
        yield (iterate := make_constrained_iterate(state.svd, state.squared_primal, tol))
        if iterate.converged or state.is_at_noise_floor:
            return


def iterate_gnrpca(state: ADMMState, tol: float) -> Solver:
    """Run `gnrpca`, which tolerates a higher rank and more outliers than PCP."""
    penalties = make_symmetric_pair(PENALTIES["log"])
    solver = solve_nonconvex(state, penalties, state.problem.default_lam, tol)
    for iterate in islice(solver, MAX_ITERATIONS):
        yield iterate
        if iterate.converged:
            return


def is_rough_fit(state: ADMMState) -> bool:
    """Return True once the rank is stable and the parts roughly add up."""
    norm = min(state.svd.norm, state.problem.robust_norm)
    return math.sqrt(state.squared_primal) <= TOLERANCE * norm and state.svd.is_rank_stable


def extract_factors(state: ADMMState, rows: Array | slice) -> tuple[Array, Array]:
    """Return the scores of `rows` and the loadings, without the components at the threshold."""
    factors = state.svd.get_factors()
    rank = np.count_nonzero(SIGNIFICANT_SIGMA * factors.values > 1 / state.last_mu)
    return take_rows(factors.left, rows)[:, :rank] * factors.values[:rank], factors.right[:rank]


def make_start(sample: Sample, scores: Array, loadings: Array) -> Start:
    """Estimate one noise level for all columns from the residual of these factors."""
    values, step = sample.rows.values, max(len(scores) // sample.shape[1], 1)
    scores, loadings = scores.astype(values.dtype), loadings.astype(values.dtype)
    residual = abs(values[::step] - scores[::step] @ loadings)[sample.is_observed[::step]]
    sigma = MAD_TO_SIGMA * compute_median(residual) if residual.size else 0.0
    return Start(scores, loadings, np.full(sample.shape[1], sigma))


def estimate_pca_rank(sample: Sample) -> tuple[int, float]:
    """Assume no outliers. Return the rank of the truncated SVD with the shortest description, and
    the ratio of its last singular value to the next."""
    values, (m, n) = _fill_and_scale(sample), sample.shape
    values = values if m >= n else values.T
    energies = np.linalg.eigvalsh(values.conj().T @ values)[::-1]
    energies = np.maximum(energies, len(energies) * EPSILON * energies[0] + TINY)
    ranks = np.arange(len(energies))
    noise_counts, component_counts = (m - ranks) * (n - ranks), m + n - 2 * ranks - 1
    noise = np.cumsum(energies[::-1])[::-1] / noise_counts
    component_costs = component_counts * (np.log(energies / component_counts) + 1 / 2)
    costs = noise_counts * np.log(noise) + np.cumsum(component_costs) - component_costs
    rank = int(np.argmin(costs))
    return rank, math.sqrt(energies[max(rank - 1, 0)] / energies[rank])


def compute_pca_start(sample: Sample, rank: int) -> Start:
    (m, n), scales = sample.shape, sample.scales
    u, values, vt = np.linalg.svd(_fill_and_scale(sample), full_matrices=False)
    sigma = np.linalg.norm(values[rank:]) / math.sqrt((m - rank) * (n - rank))
    return Start(u[:, :rank] * values[:rank], vt[:rank] * scales, sigma * scales)


def _fill_and_scale(sample: Sample) -> Array:
    return np.where(sample.is_observed, sample.rows.values, sample.center) / sample.scales


def compute_median_start(sample: Sample, rng: np.random.Generator) -> tuple[Start, Array]:
    """Fit rank 1 by least absolute deviations, which for frames is close to the temporal median.

    Also return the mask of its outliers.
    """
    scales, observed = sample.scales, sample.is_observed
    values, center = sample.rows.values / scales, sample.center / scales
    clipped = (center + clip(values - center, CLIP_FACTOR)) * observed
    right, weights = compute_leading_axes(clipped, 1, rng)[1][0], observed * 1.0
    for _ in range(INNER_ITERATIONS):
        weighted = weights * clipped
        left = weighted @ right.conj() / (weights @ inner(right, right) + TINY)
        right = left.conj() @ weighted / (inner(left, left) @ weights + TINY)
        weights = observed / np.maximum(abs(clipped - np.outer(left, right)), TOLERANCE**2)

    errors = np.where(observed, abs(values - np.outer(left, right)), np.nan)
    sigma = np.maximum(MAD_TO_SIGMA * compute_median(errors, 0)[0], sample.min_sigma / scales)
    levels = np.clip(MAD_TO_SIGMA * compute_median(errors / sigma, 1), 1, MAX_ORDINARY_LEVEL)
    start = Start(left[:, None], (right * scales)[None], sigma * scales)
    return start, errors > HALF_WEIGHT_SIGMA * sigma * levels
