"""Many small weighted ridge regressions at once, on any backend.

Row i minimizes sum_j weights[i, j] |x[i, j] - (u @ design)[j]|^2 plus a diagonal normal prior on
its coefficients u. The same code updates the scores and, on the transpose, the loadings.
"""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.arrays import cast, get_dtype, get_namespace
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Backend
from ranksplit.prox.ops import inner, maximum, minimum
from ranksplit.solvers.auto.model import EPSILON, TINY

MAX_DIRECT_RANK = 16
"""Above this rank, conjugate gradients are faster than forming the normal equations."""
GRADIENT_STEP_COUNT = 4
SIGNIFICANT_SIGMA = 3.0
"""A coefficient this many standard deviations from its mean is not a chance value."""


class Design(NamedTuple):
    """A design matrix and the prior of its coefficients, on the device of a backend."""

    matrix: Entries
    adjoint: Entries
    products: Entries
    """The outer product of each column, flattened to a row; above MAX_DIRECT_RANK, its diagonal."""
    products_adjoint: Entries
    prior_mean: Entries
    prior_precision: Entries

    @classmethod
    def from_host(
        cls, backend: Backend, matrix: Array, prior_mean: Array, prior_variances: Array
    ) -> "Design":
        if len(matrix) <= MAX_DIRECT_RANK:
            products = (matrix[:, None] * matrix.conj()).reshape(-1, matrix.shape[1])
        else:
            products = inner(matrix, matrix)
        arrays = matrix, matrix.conj().T, products.T, products.conj(), prior_mean
        return cls(*map(backend.upload_contiguous, (*arrays, 1 / prior_variances)))

    @property
    def is_direct(self) -> bool:
        return bool(self.matrix.shape[0] <= MAX_DIRECT_RANK)


class Prior(NamedTuple):
    """A factorization, rotated so that `loadings` is white and the scores are uncorrelated."""

    scores: Array
    loadings: Array
    mean: Array
    variances: Array
    gradient: Array
    """The weighted residual times the adjoint of `loadings`."""


def estimate_prior(
    scores: Array,
    loadings: Array,
    weighted_residual: Array | None,
    row_weights: Array,
    column_weights: Array,
) -> Prior:
    """Estimate the mean and covariance of the scores by empirical Bayes.

    The outer product of `row_weights` and `column_weights` approximates the weights.
    """
    row_count, roots = len(scores), np.sqrt(column_weights)
    basis, triangle = np.linalg.qr((loadings * roots).T)
    loadings, scores = basis.T / roots, scores @ triangle.T
    gradient = 0 * scores if weighted_residual is None else weighted_residual @ loadings.conj().T
    unshrunk = scores + gradient / row_weights[:, None]
    mean = row_weights @ unshrunk / row_weights.sum()
    centered = (unshrunk - mean) * np.sqrt(row_weights)[:, None]
    _, values, axes = np.linalg.svd(np.linalg.qr(centered, mode="r"))
    # Noise adds a chi-squared variable; a variance under its standard deviation is not resolved.
    variances = np.maximum(values**2 - (row_count - 1), np.sqrt(2 * row_count)) / row_weights.sum()
    rotation = axes.conj().T
    return Prior(
        scores @ rotation, axes @ loadings, mean @ rotation, variances, gradient @ rotation
    )


def solve_ridge(
    backend: Backend,
    design: Design,
    weights: Entries,
    coefficients: Entries,
    gradient: Entries,
    max_prior_scale: Entries,
    extra_grams: Entries = 0.0,
) -> tuple[Entries, Entries]:
    """Return the update of `coefficients`, and their covariances in the form of `design.products`.

    `gradient` is the weighted residual times `design.adjoint`. The prior is heavy-tailed: its
    variance grows, by up to `max_prior_scale`, to hold a coefficient beyond SIGNIFICANT_SIGMA.
    """
    deviations = coefficients - design.prior_mean
    scales = inner(deviations, deviations) * design.prior_precision / SIGNIFICANT_SIGMA**2
    precision = design.prior_precision / minimum(maximum(scales, 1.0), max_prior_scale)
    gradient = gradient - deviations * precision
    grams = backend.matmul(cast(weights, get_dtype(design.products)), design.products)
    if design.is_direct:
        return _solve_directly(backend, grams + extra_grams, precision, gradient)
    return _solve_iteratively(backend, design, weights, grams, precision + extra_grams, gradient)


def compute_fitted_variances(backend: Backend, design: Design, covariances: Entries) -> Entries:
    """Return the variance of each fitted value that the `covariances` of its row imply."""
    variances = backend.matmul(covariances, design.products_adjoint)
    if get_dtype(variances).kind == "c":
        return backend.upload_contiguous(backend.xp.real(variances))
    return variances


def sum_rows(matrix: Entries) -> Entries:
    """Return the row sums as a column. A product is several times faster than NumPy's `sum`."""
    xp = get_namespace(matrix)
    return matrix @ xp.ones((matrix.shape[1], 1), dtype=matrix.dtype, device=matrix.device)


def _solve_directly(
    backend: Backend, grams: Entries, precision: Entries, gradient: Entries
) -> tuple[Entries, Entries]:
    """Gauss-Jordan elimination across all rows; LAPACK's overhead dominates on tiny matrices."""
    xp, (row_count, rank) = backend.xp, gradient.shape
    matrices = xp.reshape(backend.upload_contiguous(grams.T), (rank, rank, row_count))
    for k in range(rank):
        # The relative term keeps the prior from being rounded away beside exact observations.
        diagonal = matrices[k, k, :] * (1 + MAX_DIRECT_RANK**2 * EPSILON)
        matrices[k, k, :] = diagonal + precision[:, k]
    for k in range(rank):
        column = matrices[:, k, :] * 1
        matrices[:, k, :] = 0
        matrices[k, k, :] = 1
        row = matrices[k, :, :] / column[k, :]
        matrices -= column[:, None, :] * row
        matrices[k, :, :] = row
    update = xp.sum(gradient.T[:, None, :] * matrices, axis=0)
    return update.T, xp.reshape(matrices, (rank * rank, row_count)).T


def _solve_iteratively(
    backend: Backend,
    design: Design,
    weights: Entries,
    diagonals: Entries,
    precision: Entries,
    gradient: Entries,
) -> tuple[Entries, Entries]:
    """Conjugate gradients. The diagonal preconditioner also approximates the covariances."""
    inverse = 1 / (diagonals + precision)
    update, direction = 0.0, inverse * gradient
    size = sum_rows(inner(gradient, direction))
    for _ in range(GRADIENT_STEP_COUNT):
        image = backend.matmul(weights * backend.matmul(direction, design.matrix), design.adjoint)
        image = image + direction * precision
        length = size / (sum_rows(inner(direction, image)) + TINY)
        update, gradient = update + length * direction, gradient - length * image
        size, previous_size = sum_rows(inner(gradient, inverse * gradient)), size
        direction = inverse * gradient + size / (previous_size + TINY) * direction
    return update, inverse
