"""Projection onto the l-infinity,1 ball: min |X - B|F subject to sum_i max_j |X_ij| <= radius.

Row i of X is row i of B clipped at a cap c_i. Clipping removes the same l1 mass gamma from every
row that stays nonzero, so the projection is a root search for the gamma with sum_i c_i = radius.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends import Backend
from ranksplit.backends.jit import kernel
from ranksplit.prox import clip

_MAX_ITERATIONS = 100


class RowCaps(NamedTuple):
    """The cap of each row, and the iteration count of the root search."""

    values: Array
    n_iter: int


@kernel
def _sum_above_cap(row: Array, cap: float) -> tuple[float, float]:
    count, total = 0.0, 0.0
    for j in range(len(row)):
        magnitude = np.float64(abs(row[j]))
        count += 1.0 if magnitude > cap else 0.0
        total += magnitude if magnitude > cap else 0.0
    return count, total


@kernel
def _compute_row_norms(matrix: Array, rows: Array, _: Array, out: Array) -> None:
    """Write the l1 and l-infinity norms of each row."""
    for k, i in enumerate(rows):
        row, total, max_bits = matrix[i], 0.0, np.int64(0)
        for j in range(len(row)):
            magnitude = np.float64(abs(row[j]))
            total += magnitude
            # Nonnegative floats order like their bit patterns, and an integer max vectorizes.
            max_bits = max(max_bits, magnitude.view(np.int64))
        out[k, 0], out[k, 1] = total, np.int64(max_bits).view(np.float64)


@kernel
def _sum_above_caps(matrix: Array, rows: Array, caps: Array, out: Array) -> None:
    """Write the count and the sum of the magnitudes above the cap of each row."""
    for k, i in enumerate(rows):
        out[k, 0], out[k, 1] = _sum_above_cap(matrix[i], caps[k])


@kernel
def _compute_exact_caps(matrix: Array, rows: Array, gammas: Array, out: Array) -> None:
    """Write the cap that removes the l1 mass `gammas[k]` from each row (Michelot's algorithm)."""
    for k, i in enumerate(rows):
        cap, previous_count = 0.0, np.inf
        count, total = _sum_above_cap(matrix[i], cap)
        while 0 < count < previous_count and total > gammas[k]:
            cap, previous_count = (total - gammas[k]) / count, count
            count, total = _sum_above_cap(matrix[i], cap)
        out[k, 0] = cap


@kernel
def _clip_rows(matrix: Array, rows: Array, caps: Array, out: Array) -> None:
    for k, i in enumerate(rows):
        row, clipped, cap = matrix[i], out[i], caps[k]
        for j in range(len(row)):
            clipped[j] = clip(row[j], cap)


class RowGroups:
    """A C-contiguous matrix whose rows are the groups, with their l1 and l-infinity norms."""

    def __init__(self, matrix: Array, backend: Backend) -> None:
        self.matrix, self._backend = matrix.view(), backend
        self.matrix.flags.writeable = False
        self.indices, unused = np.arange(len(matrix)), np.zeros(len(matrix))
        self.l1_norms, self.max_norms = self.reduce_rows(_compute_row_norms, self.indices, unused)

    def reduce_rows(self, row_kernel: Callable[..., None], rows: Array, arguments: Array) -> Array:
        """Run `row_kernel` on `rows`, with one argument per row; return shape (2, len(rows))."""
        out = np.empty((len(rows), 2))
        self._run_partitioned(
            lambda part: row_kernel(self.matrix, rows[part], arguments[part], out[part]), len(rows)
        )
        return out.T

    def clip_rows(self, caps: Array) -> Array:
        """Return a copy of the matrix with each row clipped at its cap."""
        out, rows = np.zeros(self.matrix.shape, self.matrix.dtype), np.flatnonzero(caps)
        self._run_partitioned(
            lambda part: _clip_rows(self.matrix, rows[part], caps[rows[part]], out), len(rows)
        )
        return out

    def compute_caps(self, gamma: float, rows: Array) -> Array:
        """Return the caps that remove the l1 mass `gamma` from `rows`; 0 for the other rows."""
        caps = np.zeros(len(self.indices))
        caps[rows] = self.reduce_rows(_compute_exact_caps, rows, np.full(len(rows), gamma))[0]
        return caps

    def _run_partitioned(self, function: Callable[[slice], None], row_count: int) -> None:
        width = self.matrix.shape[1]
        if row_count * width < 2**18:
            function(slice(None))
        else:  # these kernels are cheap per entry, so use taller blocks than a solver pass
            self._backend.for_each(function, self._backend.partition((row_count, width // 16 + 1)))


def _find_simplex_threshold(values: Array, radius: float) -> float:
    """Return the t with sum(max(values - t, 0)) = radius."""
    excesses = np.cumsum(np.sort(values)[::-1]) - radius
    return float(np.max(excesses / np.arange(1, len(values) + 1)))


def search_newton(groups: RowGroups, radius: float) -> RowCaps:
    """Semismooth Newton on the caps and gamma; gamma increases, so termination is finite."""
    n, l1_norms, max_norms = groups.matrix.shape[1], groups.l1_norms, groups.max_norms
    # cap >= max_norm - gamma and cap >= (l1_norm - gamma) / n; each gives a lower bound on gamma.
    gamma = max(
        _find_simplex_threshold(max_norms, radius), _find_simplex_threshold(l1_norms, n * radius)
    )
    active = np.flatnonzero(l1_norms >= min(gamma, l1_norms.max()))
    caps = np.maximum(max_norms[active] - gamma, (l1_norms[active] - gamma) / n)
    previous_counts = None
    for n_iter in range(1, _MAX_ITERATIONS + 1):  # noqa: B007
        counts, totals = groups.reduce_rows(_sum_above_caps, active, caps)
        counts, totals = np.maximum(counts, 1), np.maximum(totals, max_norms[active])
        if previous_counts is not None and np.array_equal(counts, previous_counts):
            break
        gamma = (np.sum(totals / counts) - radius) / np.sum(1 / counts)
        is_active = l1_norms[active] >= min(gamma, l1_norms[active].max())
        active, caps = active[is_active], np.maximum((totals - gamma) / counts, 0)[is_active]
        previous_counts = counts if is_active.all() else None
    values = np.zeros(len(groups.indices))
    values[active] = caps
    return RowCaps(values, n_iter)


def search_steffensen(
    groups: RowGroups, radius: float, initial_point: bool = True, pruning: bool = True
) -> RowCaps:
    """Steffensen's method on gamma, with exact caps in every iteration."""

    def compute_caps(gamma: float) -> Array:
        rows = np.flatnonzero(groups.l1_norms > gamma) if pruning else groups.indices
        return groups.compute_caps(gamma, rows)

    gamma = 0.0
    if initial_point:
        radii = np.full(len(groups.indices), radius)
        counts, totals = groups.reduce_rows(_sum_above_caps, groups.indices, radii)
        gamma = float(np.max(totals - counts * radius))
    for n_iter in range(1, _MAX_ITERATIONS + 1):  # noqa: B007
        caps = compute_caps(gamma)
        excess = caps.sum() - radius
        if abs(excess) <= 1e-12 * radius:
            break
        delta = max(1e-3 * excess, 1e-8 * gamma) * (1 if excess > 0 else -1)
        decrease = caps.sum() - compute_caps(gamma + delta).sum()
        if decrease == 0 or abs(step := excess * (delta / decrease)) < 1e-15 * gamma:
            break
        gamma += step
    return RowCaps(caps, n_iter)


def search_brent(groups: RowGroups, radius: float) -> RowCaps:
    """Brent's method on gamma, projecting every row in every iteration (the `sra` baseline)."""
    from scipy.optimize import brentq

    gamma, result = brentq(
        lambda gamma: groups.compute_caps(gamma, groups.indices).sum() - radius,
        0,
        groups.l1_norms.max(),
        xtol=1e-300,
        maxiter=10 * _MAX_ITERATIONS,
        full_output=True,
    )
    return RowCaps(groups.compute_caps(gamma, groups.indices), result.iterations)


def find_caps(
    groups: RowGroups, radius: float, search: Callable[[RowGroups, float], RowCaps] = search_newton
) -> RowCaps:
    """Return the row caps of the projection onto the ball of `radius`."""
    if groups.max_norms.sum() <= radius:
        return RowCaps(groups.max_norms, 0)
    if radius == 0:
        return RowCaps(0 * groups.max_norms, 0)
    caps, n_iter = search(groups, radius)
    if not caps.any():  # `radius` is below the rounding error of the largest rows
        caps = 1.0 * (groups.l1_norms == groups.l1_norms.max())
    return RowCaps(caps * (radius / caps.sum()), n_iter)
