"""The structured norm of LSD: the sum of the maximum magnitudes of all 3x3 windows of all frames.

Its proximal operator is computed by block coordinate ascent on the dual. Each window has nine
multipliers of l1 norm at most 1, warm-started from the previous iteration. Windows whose corners
are congruent modulo 3 are disjoint, so each of these nine classes is one entrywise step.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Entries
from ranksplit.backends import Backend, Operands
from ranksplit.prox.ops import entrywise, maximum, minimum
from ranksplit.prox.rules import soft_threshold
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block

type _PixelIndices = list[tuple[slice, slice, slice]]
"""For each position in a window, the index of that pixel in all windows of a class."""
type _WindowClass = tuple[_PixelIndices, Operands]

_BAND_HEIGHT = 24  # pixel rows processed together, to stay in cache; must be a multiple of 3


@entrywise
def _sort_pair(a: Entries, b: Entries) -> tuple[Entries, Entries]:
    return maximum(a, b), minimum(a, b)


@entrywise
def _sort_triple(a: Entries, b: Entries, c: Entries) -> tuple[Entries, Entries, Entries]:
    a, b = _sort_pair(a, b)
    b, c = _sort_pair(b, c)
    a, b = _sort_pair(a, b)
    return a, b, c


@entrywise
def compute_l1_threshold(v: Operands) -> Entries:
    """Return the soft threshold that projects nine values onto the unit l1 ball."""
    a, b, c = _sort_triple(abs(v[0]), abs(v[1]), abs(v[2]))  # a descending sorting network
    d, e, f = _sort_triple(abs(v[3]), abs(v[4]), abs(v[5]))
    g, h, i = _sort_triple(abs(v[6]), abs(v[7]), abs(v[8]))
    a, d, g = _sort_triple(a, d, g)
    b, e, h = _sort_triple(b, e, h)
    c, f, i = _sort_triple(c, f, i)
    (b, d), (f, h), (c, g) = _sort_pair(b, d), _sort_pair(f, h), _sort_pair(c, g)
    c, e, g = _sort_triple(c, e, g)
    (c, d), (f, g) = _sort_pair(c, d), _sort_pair(f, g)
    excess, threshold, remaining = a - 1, maximum(a - 1, 0.0), (b, c, d, e, f, g, h, i)
    for k in range(8):
        excess = excess + remaining[k]
        threshold = maximum(threshold, excess * (1 / (k + 2)))
    return threshold


@entrywise
def _combine_pixels(gain: float, x: Operands, y: Operands, z: Operands) -> Operands:
    """Return gain * x + y - z for each of nine pixels."""
    return (
        gain * x[0] + y[0] - z[0], gain * x[1] + y[1] - z[1], gain * x[2] + y[2] - z[2],
        gain * x[3] + y[3] - z[3], gain * x[4] + y[4] - z[4], gain * x[5] + y[5] - z[5],
        gain * x[6] + y[6] - z[6], gain * x[7] + y[7] - z[7], gain * x[8] + y[8] - z[8],
    )  # fmt: skip


class _WindowAscentStep(NamedTuple):
    """Optimizes the multipliers of one window and updates their per-pixel sums."""

    gain: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        old, sums = state[:9], state[9:]
        v = _combine_pixels(self.gain, data, old, sums)
        c = compute_l1_threshold(v)
        new = (
            soft_threshold(v[0], c), soft_threshold(v[1], c), soft_threshold(v[2], c),
            soft_threshold(v[3], c), soft_threshold(v[4], c), soft_threshold(v[5], c),
            soft_threshold(v[6], c), soft_threshold(v[7], c), soft_threshold(v[8], c),
        )  # fmt: skip
        return new + _combine_pixels(1.0, new, sums, old), ()


class WindowNorm:
    """The `GroupNorm` of LSD, for a matrix whose rows are the pixels and channels of frames."""

    def __init__(self, problem: Problem, height: int, width: int) -> None:
        self._backend = backend = problem.backend
        depth = math.prod(problem.shape) // (height * width)
        self._shape = height, width, depth
        self._multiplier_sums, self._bound = backend.zeros(problem.shape, problem.dtype), 0.0
        # Frames are independent, so each thread gets a range of frames and visits bands in order.
        edges = np.linspace(0, depth, min(backend.thread_count, depth) + 1).astype(int).tolist()
        self._partitions = [
            list(map(self._allocate_class, _iterate_classes(height, width, slice(*frame_range))))
            for frame_range in pairwise(edges)
        ]

    def update_prox(self, t: Entries, bound: float) -> None:
        self._bound, step, backend = bound, _WindowAscentStep(1 / bound), self._backend
        frames = backend.xp.reshape(t, self._shape)

        def update_partition(partition: list[_WindowClass]) -> None:
            for indices, state in partition:
                backend.apply(step, state, _select_pixels(backend, frames, indices))

        backend.for_each(update_partition, self._partitions)

    def compute_residual(self, block: Block, t: Entries) -> Entries:
        return self._multiplier_sums[block.rows, :] * self._bound

    def compute_norm(self, r: Entries) -> float:
        xp = self._backend.xp
        frames = xp.reshape(r, self._shape)

        def sum_maxima(partition: list[_WindowClass]) -> Operands:
            maxima = (
                reduce(maximum, (abs(frames[i]) for i in indices)) for indices, _ in partition
            )
            return (sum(float(xp.sum(values)) for values in maxima),)

        return float(self._backend.map_reduce(sum_maxima, self._partitions)[0])

    def _allocate_class(self, indices: _PixelIndices) -> _WindowClass:
        xp = self._backend.xp
        sums = _select_pixels(
            self._backend, xp.reshape(self._multiplier_sums, self._shape), indices
        )
        return indices, tuple(xp.zeros_like(view) for view in sums) + sums


def _iterate_classes(height: int, width: int, frames: slice) -> Iterator[_PixelIndices]:
    """Yield the pixel indices of each class of disjoint windows in each band."""
    window_height, window_width = min(height, 3), min(width, 3)
    row_count, column_count = height - window_height + 1, width - window_width + 1
    for top, i, j in product(range(0, row_count, _BAND_HEIGHT), range(3), range(3)):
        if top + i < row_count and j < column_count:
            bottom = min(top + _BAND_HEIGHT, row_count)
            yield [
                (slice(top + i + a, bottom + a, 3), slice(j + b, column_count + b, 3), frames)
                for a, b in product(range(window_height), range(window_width))
            ]


def _select_pixels(backend: Backend, frames: Entries, indices: _PixelIndices) -> Operands:
    """Return nine views of `frames`, padded with zeros if a frame side is shorter than 3."""
    views = [frames[index] for index in indices]
    return (*views, *(backend.xp.zeros_like(views[0]) for _ in range(9 - len(views))))
