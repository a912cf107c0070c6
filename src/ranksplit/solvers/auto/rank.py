"""Tests of whether a component belongs in the low-rank part. Matrices are in units of the noise."""

import math

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.prox.ops import inner
from ranksplit.solvers.auto.model import EPSILON, TINY
from ranksplit.solvers.auto.regression import SIGNIFICANT_SIGMA

MIN_STRENGTH = 0.5
"""A component's variance per row over that of the noise; the scores of a weaker one are noise."""
MAX_SPARSE_HEIGHT = 1 / 8
"""A component on a larger fraction of the rows is never sparse."""
BULK_FRACTION = 0.9
"""The fraction that counts as nearly all of a total."""
TRACY_WIDOM_EXPONENT = -1 / 6
INNER_ITERATIONS = 15
"""Of the fixed-point iterations that need only a rough answer."""
POWER_ITERATIONS = 4


def compute_noise_edge(shape: tuple[int, ...], rank: Array | int, min_strength: float) -> Array:
    """Return the singular value that component `rank` + 1 must exceed.

    That is the Marchenko-Pastur edge of the dimensions left after `rank` components, plus one unit
    of its Tracy-Widom fluctuation, and no less than `min_strength` implies.
    """
    roots = sum(np.sqrt(np.maximum(length - rank, 1)) for length in shape)
    edge = roots + min(shape) ** TRACY_WIDOM_EXPONENT
    return np.asarray(np.maximum(edge, math.sqrt(shape[0] * (1 + min_strength))))


def compute_leading_axes(
    matrix: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return `count` singular values and right vectors (as rows), by subspace iteration."""
    axes = rng.standard_normal((min(2 * count, *matrix.shape), matrix.shape[1]))
    for _ in range(POWER_ITERATIONS):
        axes = np.linalg.qr(matrix @ axes.conj().T)[0].conj().T @ matrix
    _, values, axes = np.linalg.svd(axes, full_matrices=False)
    return values[:count], axes[:count]


def extract_column_copies(scores: Array, axes: Array) -> Array | None:
    """Return the part of `scores` that only copies single columns, or None if there is none.

    The rows of `axes` are orthonormal. A copy has no significant energy in the other columns.
    """
    u, values, vt = np.linalg.svd(scores, full_matrices=False)
    axes, energies = vt @ axes, values**2
    threshold = max(MIN_STRENGTH / 2 * len(scores), 2 * axes.shape[1])
    factors = np.where(energies > 2 * threshold, energies / (energies - threshold + TINY), 0)
    # Without column j, the least energy falls below the threshold exactly if this sum reaches 1.
    is_copied = factors @ inner(axes, axes) > 1 - EPSILON * axes.size
    if not is_copied.any():
        return None
    basis = np.linalg.qr((factors / (values + TINY))[:, None] * axes[:, is_copied])[0]
    return np.asarray(u @ basis @ (basis.conj().T * values) @ vt)


def remove_concentrated(
    scores: Array, loadings: Array, evidence: Array, exempt_axis: Array | None
) -> tuple[Array, Array]:
    """Remove the components that PCP would call sparse, unless they lie along `exempt_axis`.

    A block of a x b entries costs less in the nuclear norm than in the l1 norm only if
    a b > max(m, n). The factors are first rotated to concentrate each component on few rows, and
    entries count towards its area by their `evidence`.
    """
    basis, triangle = np.linalg.qr(scores)
    rotation = _compute_quartimax_rotation(basis)
    scores, loadings = basis @ rotation, rotation.conj().T @ triangle @ loadings
    sizes = abs(loadings.T)
    norms = np.linalg.norm(sizes, axis=0) + TINY
    support = evidence @ ((sizes / norms) ** 2 / (evidence.mean(axis=0)[:, None] + TINY))
    heights = _count_entries(abs(scores) * norms, SIGNIFICANT_SIGMA, 1 / 2)
    heights *= np.minimum(np.sum(inner(scores, scores) * support, axis=0), 1)
    # The rotation mixes a little of the other components into the loadings; measure above that.
    background = SIGNIFICANT_SIGMA**2 * np.median(sizes, axis=0)
    widths = np.minimum(
        _count_entries(sizes, SIGNIFICANT_SIGMA, 1 / 2),
        _count_entries(sizes, background, BULK_FRACTION),
    )
    # Noise inflates the counts, so a component on few columns must pass by a factor of 2.
    areas = heights * widths / np.where(widths < len(sizes) / 2, 2, 1)
    is_kept = (areas > max(evidence.shape)) | (heights > MAX_SPARSE_HEIGHT * len(scores))
    if exempt_axis is not None:
        is_kept |= is_aligned(loadings, exempt_axis)
    removed = np.linalg.lstsq(loadings[is_kept].T, loadings[~is_kept].T)[0].T
    return scores[:, is_kept] + scores[:, ~is_kept] @ removed, loadings[is_kept]


def is_aligned(vectors: Array, axis: Array) -> Array:
    """Return whether each row of `vectors` is nearly parallel to `axis`."""
    norms = np.linalg.norm(vectors, axis=-1) * np.linalg.norm(axis)
    return np.asarray(abs(vectors @ axis.conj()) > math.sqrt(BULK_FRACTION) * norms)


def _compute_quartimax_rotation(basis: Array) -> Array:
    rotation = np.eye(basis.shape[1])
    for _ in range(INNER_ITERATIONS if basis.shape[1] > 1 else 0):
        rotated = basis @ rotation
        u, _, vt = np.linalg.svd(basis.conj().T @ (rotated * inner(rotated, rotated)))
        rotation = u @ vt
    return rotation


def _count_entries(sizes: Array, threshold: Array | float, min_fraction: float) -> Array:
    """Return each column's effective number of entries, (l1 norm / l2 norm)^2.

    If those above `threshold` hold `min_fraction` of its energy, the others do not count.
    """
    peaks = sizes * (sizes > threshold)
    is_peaked = np.sum(peaks**2, axis=0) > min_fraction * np.sum(sizes**2, axis=0)
    sizes = np.where(is_peaked, peaks, sizes)
    return np.asarray(sizes.sum(axis=0) ** 2 / (np.sum(sizes**2, axis=0) + TINY))
