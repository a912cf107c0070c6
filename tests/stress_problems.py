"""Small random problems with the defects of real data, and independent checks of the results."""

from typing import NamedTuple

import numpy as np
from references import bound_pcp_optimum, compute_pcp_objective

TRAITS = (
    "baseline",
    "ill-conditioned",
    "offset of 1e6",
    "outliers of 1e9",
    "constant columns",
    "duplicates",
    "missing entries",
    "float32",
    "noise",
    "tall or wide",
)


class StressProblem(NamedTuple):
    X: np.ndarray
    low_rank: np.ndarray
    outliers: np.ndarray
    rank: int
    traits: tuple[str, ...]
    """The first is the primary trait."""


def make_problem(seed):
    """Return a problem with one primary trait and each other trait with probability 1/7.

    One seed in 41 gives a problem large enough for the compiled backend.
    """
    rng = np.random.default_rng(seed)
    traits = TRAITS[seed % len(TRAITS)], *(trait for trait in TRAITS[1:] if rng.random() < 1 / 7)
    m, n = rng.integers(10, 70, 2)
    if "tall or wide" in traits:
        m, n = rng.permutation([rng.integers(100, 400), rng.integers(4, 30)])
    if seed % 41 == 40:
        traits = "compiled", *traits
        m, n = rng.permutation([1500, 45] if "tall or wide" in traits else [600, 110])
    rank = int(rng.integers(1, min(min(m, n) // 8, 6) + 2))

    singular_values = np.geomspace(1, 10 ** -rng.uniform(2, 6), rank)
    left = rng.normal(size=(m, rank)) * (singular_values if "ill-conditioned" in traits else 1)
    low_rank = left @ rng.normal(size=(rank, n))
    low_rank /= low_rank.std()
    if "constant columns" in traits:
        columns = rng.choice(n, max(n // 10, 1), replace=False)
        low_rank[:, columns], rank = rng.integers(0, 4, len(columns)), rank + 1
    if "offset of 1e6" in traits:
        low_rank += 1e6 * rng.uniform(1, 2, [(1, 1), (1, n), (m, 1)][rng.integers(3)])
        rank += 1

    outliers = rng.random((m, n)) < rng.choice([0, 0.01, 0.03, 0.1])
    X = low_rank + outliers * rng.uniform(-1, 1, (m, n)) * (1e9 if TRAITS[3] in traits else 10)
    if "noise" in traits:
        X += 10 ** rng.uniform(-4, -0.5) * rng.normal(size=(m, n))
    if "constant columns" in traits:
        X[:, columns], outliers[:, columns] = low_rank[:, columns], False
    if "missing entries" in traits:
        missing = rng.random((m, n)) < rng.uniform(0.02, 0.3)
        X[missing & ~missing.all(axis=0) & ~missing.all(axis=1, keepdims=True)] = np.nan
    if "duplicates" in traits:
        indices = np.ix_(*(np.r_[:k, rng.choice(k, max(k // 10, 1))] for k in (m, n)))
        X, low_rank, outliers = X[indices], low_rank[indices], outliers[indices]
    return StressProblem(
        X.astype("f4" if "float32" in traits else "f8"), low_rank, outliers, rank, traits
    )


def bound_true_gap(problem, result):
    """Return (lower, upper) bounds on the relative suboptimality of a `pcp` result.

    Large outliers would mask errors in the objective, so they are clipped to 1e4 unless L absorbs
    them. Clipping does not change the minimizer.
    """
    X, actual, lam = problem.X.astype(float), result.low_rank.astype(float), result.settings["lam"]
    if abs(actual - problem.low_rank).max() < 1e3:
        X = problem.low_rank + np.clip(X - problem.low_rank, -1e4, 1e4)
    lower, upper = bound_pcp_optimum(X, lam, problem.low_rank)
    objective = compute_pcp_objective(X, actual, lam)
    return 1 - upper / objective, 1 - lower / objective


def is_recoverable(problem):
    """Return True if every row and column has many more inlier entries than unknowns and outliers,
    and no component has over 1/3 of its energy on its missing or outlying entries."""
    corrupted = np.isnan(problem.X) | problem.outliers
    u, _, vt = np.linalg.svd(problem.low_rank, full_matrices=False)
    for axis, basis in enumerate([u[:, : problem.rank], vt[: problem.rank].T]):
        min_inlier_count = 3 * (problem.rank + problem.outliers.sum(axis)) + 4
        corrupted_gram = np.einsum("ij,ia,ib->jab", np.moveaxis(corrupted, axis, 0), basis, basis)
        if (
            np.any((~corrupted).sum(axis) < min_inlier_count)
            or np.linalg.eigvalsh(corrupted_gram).max() > 1 / 3
        ):
            return False
    return True


def compute_excess_error(problem, result):
    """Return the RMS error of L divided by max(noise floor, rounding error, 1e-3)."""
    inliers = ~np.isnan(problem.X) & ~problem.outliers
    noise = np.sqrt(np.mean((problem.X - problem.low_rank)[inliers] ** 2))
    noise_floor = noise * np.sqrt(problem.rank * sum(inliers.shape) / inliers.sum())
    rounding = np.spacing(abs(result.low_rank).max()) / np.sqrt(12)
    error = np.sqrt(np.mean((result.low_rank - problem.low_rank) ** 2))
    return error / max(noise_floor, rounding, 1e-3)


def classify_result(problem, result):
    """Check a converged result of `pcp` or `auto` against the ground truth."""
    if result.method == "pcp":
        min_gap, max_gap = bound_true_gap(problem, result)
        # `result.gap` is relative to the unclipped objective, which is much larger.
        is_clipped = np.nanmax(abs(problem.X - problem.low_rank)) > 1e4
        is_incorrect, is_correct = (
            min_gap > (1e-4 if is_clipped else result.gap + 1e-6),
            max_gap < 2e-4,
        )
    else:
        is_correct = compute_excess_error(problem, result) < 3
        is_incorrect = not is_correct and is_recoverable(problem)
    return "false convergence" if is_incorrect else "confirmed" if is_correct else "undecided"
