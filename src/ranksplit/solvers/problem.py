"""A preprocessed matrix, partitioned into blocks on a backend."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_float_dtype,
    get_namespace,
    is_on_host,
    take_rows,
    to_host,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands, Step
from ranksplit.linalg.sketched_svd import BlockUpdate
from ranksplit.linalg.slices import NO_SLICING, Slicing
from ranksplit.linalg.statistics import sample_indices
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.preprocessing import Preprocessing
from ranksplit.storage import Block, Blocks, Storage


class Problem:
    """The matrix D that solvers decompose, with weight 0 for missing entries.

    A censored entry has weight -1 and half its detection limit as its value. The blocks hold the
    state of one solver at a time; `SketchedSVD` checks this through `generation`.
    """

    def __init__(
        self,
        matrix: ObservedMatrix,
        preprocessing: Preprocessing,
        blocks: Blocks,
        rng: np.random.Generator,
        slicing: Slicing = NO_SLICING,
    ) -> None:
        self.matrix, self.preprocessing = matrix, preprocessing
        self.blocks, self.backend, self.rng, self.slicing = blocks, blocks.backend, rng, slicing
        self.shape = m, n = blocks.shape
        self.dtype = get_float_dtype(matrix.dtype)
        if preprocessing.offset_ratio > 1:  # single precision would leave too few digits
            self.dtype = np.result_type(self.dtype, float)
        self.epsilon, self.generation = float(np.finfo(self.dtype).eps), 0

        self.sample_rows = sample_indices(rng, m, max(2**15 // n, 128))
        self._needs_preprocessing = preprocessing.scale != 1 or preprocessing.may_clip(matrix)
        is_unmodified = matrix.weights is None and not self._needs_preprocessing
        is_cpu, values = self.backend.xp is np, matrix.values
        is_narrow = matrix.dtype.itemsize < self.dtype.itemsize
        self._stores_floats = not (is_narrow and (is_unmodified or is_cpu))
        self._passes_integers = (
            is_unmodified and self.backend.accepts_integers and matrix.dtype.kind in "iu"
        )
        get_buffer, is_rewritten = None, self._stores_floats and not is_unmodified
        if is_cpu and is_on_host(values) and (is_rewritten or not values.flags.c_contiguous):
            get_buffer = blocks.make_zeros_factory(
                self.dtype if self._stores_floats else matrix.dtype
            )
        sums = blocks.map_reduce_uncached(partial(self._load_block, get_buffer))
        squared_norm, self.observed_count = map(float, sums)
        self.observed_fraction = self.observed_count / (m * n)
        self.frobenius_norm = math.sqrt(squared_norm)
        self.robust_norm = min(
            self.frobenius_norm, 4 * preprocessing.spread * math.sqrt(self.observed_count)
        )
        """The reference for relative residuals, so that outliers and offsets do not loosen tol."""

    @property
    def default_lam(self) -> float:
        """1 / sqrt(mean number of observed entries along the long side)."""
        return 1 / math.sqrt(self.observed_fraction * self.slicing.get_long_side(self.shape))

    @property
    def max_mu(self) -> float:
        """The penalty parameter at which the residual is below rounding error for any data."""
        return math.sqrt(self.shape[1]) / (self.epsilon * self.robust_norm)

    @cached_property
    def sample(self) -> Array:
        """The `sample_rows` of D, on the host, with NaN for missing entries."""
        rows = self.sample_rows
        return np.asarray(self.preprocessing.apply(self.matrix.read_host_rows(rows), rows))

    def get_data(self, block: Block) -> Entries:
        """Return a block's rows of D. Narrow dtypes are converted here, one block at a time."""
        if self._stores_floats:
            return block.values
        return self.backend.upload_contiguous(
            self._convert_values(block.values, block.rows), self.dtype
        )

    def get_operands(self, block: Block) -> Operands:
        """Return a block's data and weights for an entrywise step."""
        return block.values if self._passes_integers else self.get_data(block), block.weights

    def get_initial_low_rank(self, rows: Array | slice) -> Entries:
        """Return preprocessed `rows` of the user's initial L; on the host for an index array."""
        initial: Entries = self.matrix.initial_low_rank
        values = initial[rows, :] if isinstance(rows, slice) else take_rows(initial, rows)
        values = self.preprocessing.apply(cast(values, np.result_type(self.dtype, float)), rows)
        return get_namespace(values).where(values == values, values, 0.0)

    def get_offset_factors(self) -> tuple[Array, Array]:
        """Return the removed offset as a column and a row, with 0 for empty rows and columns."""
        offset, weights, (m, n) = self.preprocessing.offset, self.matrix.weights, self.shape
        assert offset is not None
        offset = offset / self.preprocessing.scale
        column, row = (np.ones((m, 1)), offset) if len(offset) == 1 else (offset, np.ones((1, n)))
        if weights is None:
            return column, row
        xp = get_namespace(weights)
        row_mask, column_mask = (
            to_host(xp.any(weights, axis=axis, keepdims=True)) for axis in (1, 0)
        )
        return column * row_mask, row * column_mask

    def make_block_update(self, step: Step) -> BlockUpdate:
        """Wrap a `step` whose state is (*block.state, L) and that overwrites L with Z."""
        return lambda block, low_rank: (
            low_rank,
            self.backend.apply(step, (*block.state, low_rank), self.get_operands(block)),
        )

    def allocate_state(self, array_count: int) -> None:
        """Replace the state of every block with `array_count` zeroed arrays."""
        factories = [self.blocks.make_lazy_zeros_factory(self.dtype) for _ in range(array_count)]
        self.blocks.for_each(
            lambda block: setattr(block, "state", tuple(make(block) for make in factories))
        )

    def take_rows(self, rows: Array) -> "Problem":
        """Return an in-memory problem of these rows."""
        blocks = Blocks(Storage(), self.backend.get_host_backend(), (len(rows), self.shape[1]))
        return Problem(
            self.matrix.take_rows(rows), self.preprocessing.take_rows(rows), blocks, self.rng
        )

    def release_blocks(self) -> None:
        """Free all data-sized arrays except the left factor."""

        def clear_block(block: Block) -> None:
            block.values, block.weights, block.state, block.svd_input = None, 1.0, (), None

        self.blocks.for_each(clear_block)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the attributes that remote workers do not use."""
        return {name: x for name, x in vars(self).items() if name not in ("sample", "rng")}

    def _upload_rows(self, array: Entries, rows: slice) -> Entries:
        return self.backend.upload(array[rows, :])

    def _convert_values(self, values: Entries, rows: slice) -> Entries:
        xp, preprocessing, matrix = self.backend.xp, self.preprocessing, self.matrix
        values = cast(values, self.dtype)
        if self._needs_preprocessing:
            values = preprocessing.apply(values, rows)
        if matrix.weights is not None:
            fill_value = cast(preprocessing.get_center(values, rows), self.dtype)
            values = xp.where(
                cast(self._upload_rows(matrix.weights, rows), bool), values, fill_value
            )
        if matrix.detection_limits is not None:
            limits = self._upload_rows(matrix.detection_limits, rows)
            values = xp.where(limits > 0, limits / (2 * preprocessing.scale), values)
        return values

    def _load_block(self, get_buffer: Callable[[Block], Entries] | None, block: Block) -> Operands:
        """Store a block's values and weights; return its squared norm and observed count."""
        backend, xp, matrix, rows = self.backend, self.backend.xp, self.matrix, block.rows
        values = self._upload_rows(matrix.values, rows)
        if self._stores_floats:
            values = self._convert_values(values, rows)
        if get_buffer:
            buffer = get_buffer(block)
            buffer[...], values = values, buffer
        block.values = backend.upload_contiguous(
            values, self.dtype if self._stores_floats else None
        )
        observed, count = self.get_data(block), block.height * self.shape[1]
        if matrix.weights is not None:
            weights = cast(self._upload_rows(matrix.weights, rows), np.float32)
            if matrix.detection_limits is not None:
                weights = xp.where(
                    self._upload_rows(matrix.detection_limits, rows) > 0, -1.0, weights
                )
            block.weights = weights = backend.upload_contiguous(weights)
            observed, count = xp.where(weights == 0, 0.0, observed), xp.count_nonzero(weights)
        flat = xp.reshape(observed, (-1,))
        return cast(xp.real(xp.vecdot(flat, flat)), float), count
