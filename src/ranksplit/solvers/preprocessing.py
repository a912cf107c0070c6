"""Maps any finite matrix into a range in which Gram matrices and residuals are accurate.

- The matrix is scaled by a power of two, which is exact.
- A dominant offset is reduced to `RETAINED_OFFSET` spreads; the rest is added back to L afterwards.
- Entries are clipped at `CLIP_FACTOR` times the typical magnitude. The minimizer of an l1 penalty
  does not depend on the size of an outlier, so it is unchanged if clipped entries remain outliers.
- Entries beyond `MAX_BOUND_FACTOR` times the clip bound are outliers and are excluded from the fit.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    get_namespace,
    make_scale_factor,
    move_like,
    select_broadcast_rows,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands
from ranksplit.linalg.statistics import compute_median, sample_indices
from ranksplit.prox import clip
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Block, Blocks

CLIP_FACTOR = 100.0
RETAINED_OFFSET = 1000.0
MAX_BOUND_FACTOR = 1e4
"""The largest factor by which a retry may increase the clip bound."""


@dataclass(frozen=True)
class Preprocessing:
    """The map to (values - offset) / scale, clipped to within `clip_bound` of `center`."""

    scale: float
    offset: Array | None
    """One row or one column."""
    clip_bound: float
    center: Array
    """One value, row or column; also the fill value for missing entries."""
    spread: float
    """The typical magnitude of the entries without a dominant offset; the unit of residuals."""
    offset_ratio: float
    """The magnitude of a dominant offset divided by `spread`; 1 if there is none."""

    def may_clip(self, matrix: ObservedMatrix) -> bool:
        """Return True if an entry of `matrix` may exceed the clip bound."""
        return self.offset_ratio > 1 or matrix.max_abs > self.clip_bound * self.scale / 2

    @np.errstate(over="ignore", invalid="ignore")
    def shift_and_scale(self, values: Entries, rows: Array | slice) -> Entries:
        """Transform `values`, which are the `rows` of the matrix, without clipping."""
        if self.offset is not None:
            values = values - move_like(values, select_broadcast_rows(self.offset, rows))
        return values if self.scale == 1 else values / make_scale_factor(values, self.scale)

    def take_rows(self, rows: Array) -> "Preprocessing":
        """Return the same map for a matrix of these rows."""
        offset = None if self.offset is None else select_broadcast_rows(self.offset, rows)
        return replace(self, offset=offset, center=select_broadcast_rows(self.center, rows))

    def get_center(self, template: Entries, rows: Array | slice) -> Entries:
        """Return the center of `rows`, on the device of `template`."""
        return move_like(template, select_broadcast_rows(self.center, rows))

    @np.errstate(over="ignore", invalid="ignore")
    def compute_distances(self, matrix: ObservedMatrix, rows: slice) -> Entries:
        """Return |entry - center| / clip_bound for `rows`, with NaN for missing entries."""
        values = self.shift_and_scale(matrix.read_rows(rows), rows)
        return abs(values - self.get_center(values, rows)) / self.clip_bound

    @np.errstate(invalid="ignore")
    def apply(self, values: Entries, rows: Array | slice) -> Entries:
        """Shift, scale and clip `values`, which are the `rows` of the matrix."""
        center = self.get_center(values, rows)
        return center + clip(self.shift_and_scale(values, rows) - center, self.clip_bound)


def mask_extreme_entries(
    matrix: ObservedMatrix, blocks: Blocks, preprocessing: Preprocessing
) -> ObservedMatrix:
    """Mark as missing the entries, such as fill values, that would swamp a Gram matrix."""
    max_bound = MAX_BOUND_FACTOR * preprocessing.clip_bound * preprocessing.scale
    if preprocessing.offset is None and matrix.max_abs < max_bound:
        return matrix
    dtype = np.dtype(bool) if matrix.weights is None else get_dtype(matrix.weights)

    def count_extreme(block: Block) -> Operands:
        is_extreme = preprocessing.compute_distances(matrix, block.rows) > MAX_BOUND_FACTOR
        return (get_namespace(is_extreme).count_nonzero(is_extreme),)

    def compute_weights(block: Block) -> Operands:
        is_valid = ~(preprocessing.compute_distances(matrix, block.rows) > MAX_BOUND_FACTOR)
        if matrix.weights is None:
            return (is_valid,)
        return (cast(is_valid, float) * cast(matrix.weights[block.rows, :], float),)

    if not blocks.map_reduce(count_extreme)[0]:
        return matrix
    return replace(matrix, weights=blocks.gather(compute_weights, (blocks.shape, dtype))[0])


@np.errstate(over="ignore")
def fit_preprocessing(
    matrix: ObservedMatrix, blocks: Blocks, rng: np.random.Generator, remove_offset: bool
) -> Preprocessing:
    """Estimate the scale, offset and clip bound from a random sample of the entries."""
    m, n = matrix.values.shape
    columns = sample_indices(rng, n, 128)
    sample = matrix.read_host_rows(sample_indices(rng, m, 2**13 // len(columns)))[:, columns]
    magnitude = _estimate_typical_magnitude(abs(sample)) or matrix.max_abs or 1.0
    deviations = [abs(sample - compute_median(sample, axis)) for axis in (0, 1)]
    spreads = [compute_median(deviation) for deviation in deviations]

    # A spread at the level of rounding error is not a signal beneath an offset.
    rounding_error = 4 * np.finfo(float).eps * magnitude
    axis = int(np.argmin(spreads))
    spread, offset, center = spreads[axis], None, np.array([[compute_median(sample)]])
    if rounding_error < spread < compute_median(abs(sample)) / CLIP_FACTOR:
        center = _estimate_center(matrix, blocks, axis, CLIP_FACTOR * MAX_BOUND_FACTOR * magnitude)
        if remove_offset and 3 * RETAINED_OFFSET * spread < magnitude:
            retained = center / magnitude * (RETAINED_OFFSET * spread)
            offset, center = center - retained, retained
    else:
        spread, axis = magnitude, 0

    scale = 1.0 if 1e-4 < spread < 1e6 else 2.0 ** min(max(math.frexp(spread)[1], -1000), 1000)
    max_spread = max(spread, compute_median(deviations[axis], axis).max()) / scale
    center = center / scale
    for array in (offset, center):
        if array is not None and len(array) > 1:
            blocks.distribute(array)
    clip_bound = float(CLIP_FACTOR * max_spread)
    return Preprocessing(scale, offset, clip_bound, center, spread / scale, magnitude / spread)


def _estimate_typical_magnitude(magnitudes: Array) -> float:
    """Return the median, raised to 1e-4 of the largest magnitude connected to it without a gap."""
    ordered = np.sort(magnitudes[magnitudes == magnitudes])
    if not ordered.any():
        return 0.0
    if not ordered[(len(ordered) - 1) // 2]:
        ordered = ordered[ordered > 0]
    upper = ordered[(len(ordered) - 1) // 2 :]
    gaps = np.flatnonzero(upper[1:] / 1e3 > upper[:-1])
    largest, tail = (upper[gaps[0]], upper[gaps[0] + 1 :]) if len(gaps) else (upper[-1], upper[:0])
    # Fill values repeat. Many distinct values in the tail mean that the rest are rounded zeros.
    if len(tail) and tail[0] / 1e12 > largest and len(set(tail)) > 0.05 * len(ordered) + 2:
        return _estimate_typical_magnitude(tail)
    return float(max(upper[0], largest / 1e4))


def _estimate_center(matrix: ObservedMatrix, blocks: Blocks, axis: int, max_abs: float) -> Array:
    """Return the approximate median of each column (axis 0) or row (axis 1)."""
    if axis == 0:
        m, n = matrix.values.shape
        step = max(m // min(max(2**21 // n, 256), 4096), 1)
        center = compute_median(matrix.read_host_rows(slice(None, None, step)), 0)
    else:
        (parts,) = blocks.map_reduce(
            lambda block: ([compute_median(matrix.read_rows(block.rows), 1)],)
        )
        center = np.concatenate(parts)
    # A median above `max_abs` belongs to a row or column of fill values.
    return np.asarray(np.where(abs(center) > max_abs, compute_median(center), center))
