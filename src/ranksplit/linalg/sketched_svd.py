"""Singular value shrinkage of a matrix Z without a full SVD.

One pass builds the low-rank part L block by block, lets the solver map it to the next Z, and
accumulates a sketch of that Z: the Gram matrix Z'Z, or Z'ZQ for a basis Q from the previous pass,
whichever is cheaper. The sketch gives the next singular values and right singular vectors.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ranksplit._utils.arrays import cast, get_single_precision_dtype
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Backend, Gram, Operands
from ranksplit.backends.reduction import adjoint
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.slices import Slicing
from ranksplit.prox.ops import inner
from ranksplit.storage import Block, Blocks

type BlockUpdate = Callable[[Block, Entries], tuple[Entries, Entries]]
"""Maps a block and its rows of L, which it may overwrite, to its rows of Z and partial sums."""
type BlockSource = Callable[[Block], tuple[Entries, Entries]]
"""Maps a block to its rows of a matrix and partial sums."""


class BlockMatrix(Protocol):
    """The attributes of a problem that `SketchedSVD` uses."""

    blocks: Blocks
    backend: Backend
    slicing: Slicing
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    frobenius_norm: float
    rng: np.random.Generator
    sample_rows: Array
    generation: int
    """Incremented by each `SketchedSVD` that takes ownership of the blocks."""


class SketchedSVD[P: BlockMatrix]:
    """The current L, and the spectrum of the Z from which the next L is computed.

    The left factor is stored in the blocks, so only the latest instance for a problem is usable;
    an older one raises `RuntimeError`. `basis_width` fixes the number of basis columns, which
    otherwise adapts to the rank.
    """

    def __init__(self, problem: P, basis_width: int | None = None) -> None:
        self.problem, self._backend, self._fixed_width = problem, problem.backend, basis_width
        self._generation = problem.generation = problem.generation + 1
        slices = problem.slicing.split(np.zeros((1, problem.shape[1]), problem.dtype))
        self._batch_shape, self._column_count = slices.shape[:-2], slices.shape[-1]
        self._double = np.result_type(slices.dtype, float)
        self.compute_dtype = problem.dtype
        """The dtype of matrix products; see `select_precision`."""
        self._input_dtype = self._get_slice_dtype()
        self.values = np.zeros((*self._batch_shape, 0))
        """The leading singular values of Z, in descending order."""
        self._vectors = np.zeros((*self._batch_shape, self._column_count, 0), self._double)
        self._left_transform = self._vectors  # maps block.svd_input to left singular vectors of Z
        self.shrunk_values, self.right = self.values, adjoint(self._vectors)
        self.tracks_change = False
        self._squared_row_change = 0.0
        self.column_change = np.zeros(self._column_count)
        """Squared norm of each column of the previous L outside the current row space."""
        self.is_rank_stable = False
        """True if the last pass left a nonzero rank unchanged."""
        self.widens_at_small_gap = False
        """Triple the basis width if the spectral gap at the rank is small."""
        self.always_oversamples = False
        """Keep the full oversampling even if the rank is stable."""

    @property
    def rank(self) -> int:
        """The rank of L, excluding values below the resolution of a Gram matrix."""
        return _count_max_per_slice(self.shrunk_values > 1e-7 * self.shrunk_values.max(initial=0))

    @property
    def norm(self) -> float:
        """The Frobenius norm of L."""
        return float(np.linalg.norm(self.shrunk_values))

    @property
    def change(self) -> float:
        """The Frobenius norm of the last change of L; requires `tracks_change`."""
        return math.sqrt(float(self.column_change.sum()) + self._squared_row_change)

    def select_precision(self, error_norm: float) -> None:
        """Use single-precision products while the error, of Frobenius norm `error_norm`, masks
        their rounding."""
        problem = self.problem
        use_single = (
            error_norm > 1e-5 * problem.frobenius_norm and math.prod(problem.shape) >= 2**18
        )
        self.compute_dtype = (
            get_single_precision_dtype(problem.dtype) if use_single else problem.dtype
        )

    def initialize(self, get_z: Callable[[Block], Entries], power_steps: int = 1) -> None:
        """Set L = 0 and sketch the first Z, with `power_steps` extra passes for a partial basis."""

        def reset_block(block: Block) -> tuple[Entries, Entries]:
            shape = (*self._batch_shape, block.height, 0)
            block.left = self._backend.zeros(shape, self._get_slice_dtype())
            return get_z(block), 0.0

        self.update_sketch(reset_block)
        for _ in range(power_steps if self.values.shape[-1] < self._column_count else 0):
            self.update_sketch(reset_block)

    def run_pass(self, shrunk_values: Array, update: BlockUpdate) -> Array:
        """Build L from Z with `shrunk_values`, sketch the next Z, and return the sums."""
        build = self.begin_pass(shrunk_values)
        return self.update_sketch(lambda block: update(block, build(block)))

    def begin_pass(self, shrunk_values: Array) -> Callable[[Block], Entries]:
        """Set the singular values of the new L and return a function that builds a block's rows.

        Call that function exactly once per block, before or within the next `update_sketch`.
        """
        rank = _count_max_per_slice(shrunk_values > 0)
        previous = self.shrunk_values[..., None] * self.right
        self.is_rank_stable = rank == self.shrunk_values.shape[-1] > 0
        self.shrunk_values = shrunk_values[..., :rank]
        self.right = adjoint(self._vectors[..., :rank])
        backend = self._backend
        dtype = self._get_slice_dtype()
        reconstruct = self.make_reconstructor()
        transform = backend.upload_contiguous(self._left_transform[..., :rank], self._input_dtype)

        if self.tracks_change:  # split the change into the new row space and its complement
            projected = previous @ adjoint(self.right)
            complement = previous - projected @ self.right
            self.column_change = inner(complement, complement).sum(axis=0)
            projection = backend.upload_contiguous(projected, dtype)
            scales = backend.upload_contiguous(self.shrunk_values[..., None, :], dtype)

        def build_block(block: Block) -> Entries:
            if rank:
                left = cast(backend.matmul(block.svd_input, transform), dtype)
            else:
                left = backend.zeros((*self._batch_shape, block.height, 0), dtype)
            if self.tracks_change:
                delta = left * scales - backend.matmul(cast(block.left, dtype), projection)
                block.row_change = backend.xp.real(backend.xp.vecdot(delta, delta))
            block.left, block.svd_input = left, None
            return reconstruct(block)

        return build_block

    def make_reconstructor(self) -> Callable[[Block], Entries]:
        """Return a function that computes a block's rows of the current L from its factors."""
        self._check_ownership()
        dtype, join = self._get_slice_dtype(), self.problem.slicing.join
        right = self._backend.upload_contiguous(self.shrunk_values[..., None] * self.right, dtype)
        return lambda block: join(self._backend.matmul(cast(block.left, dtype), right))

    def update_sketch(self, source: BlockSource) -> Array:
        """Sketch the Z that `source` returns, update `values`, and return the sums of `source`."""
        self._check_ownership()
        backend, split = self._backend, self.problem.slicing.split
        self._input_dtype = dtype = self._get_slice_dtype()
        host_basis = self._select_basis()
        basis = None if host_basis is None else backend.upload_contiguous(host_basis, dtype)

        def sketch_block(block: Block) -> Operands:
            z, sums = source(block)
            z = split(cast(z, self.compute_dtype))
            block.svd_input = z if basis is None else backend.matmul(z, basis)
            gram = Gram(cast(block.svd_input, self._double), backend)
            return sums, gram, 0.0 if basis is None else backend.matmul(adjoint(block.svd_input), z)

        sums, gram, cross_product = self._reduce_with_change(sketch_block)
        if host_basis is None:
            self.values, self._vectors = compute_gram_spectrum(gram)
            self._left_transform = self._vectors * _invert_nonzero(self.values)[..., None, :]
        else:
            if dtype != self._double:
                # Whitening amplifies the rounding of (ZQ)'Z if the columns of ZQ are nearly
                # dependent. Within the span of Q, `gram` has the same product in double precision.
                error = gram - cross_product @ host_basis
                cross_product = cross_product + error @ adjoint(host_basis)
            whitening = compute_whitening(gram, dtype)
            self._set_spectrum(whitening, adjoint(whitening) @ cross_product)
        return np.asarray(sums)

    def preview_sample(self, shrunk_values: Array) -> Array:
        """Return, on the host, the sampled rows of the L that `shrunk_values` would produce."""
        self._check_ownership()
        backend, sample_rows = self._backend, self.problem.sample_rows
        rank = _count_max_per_slice(shrunk_values > 0)

        def take_sample(block: Block) -> Operands:
            rows = sample_rows[(block.rows.start <= sample_rows) & (sample_rows < block.rows.stop)]
            if not len(rows):
                return ([],)
            indices = backend.upload_contiguous(rows - block.rows.start)
            return ([backend.xp.take(block.svd_input, indices, axis=-2)],)

        (parts,) = self.problem.blocks.map_reduce(take_sample)
        left = np.concatenate(parts, axis=-2) @ self._left_transform[..., :rank]
        slices = (left * shrunk_values[..., None, :rank]) @ adjoint(self._vectors[..., :rank])
        return np.asarray(self.problem.slicing.join(slices))

    def get_factors(self) -> Factors:
        """Return the factors of the current L; the left factor is in the problem's storage."""
        self._check_ownership()
        problem, rank = self.problem, self.rank
        dtype = self._get_slice_dtype(problem.dtype)
        spec = (*self._batch_shape, problem.shape[0], rank), dtype
        (left,) = problem.blocks.gather(lambda block: (block.left[..., :rank],), spec)
        return Factors(
            left, self.shrunk_values[..., :rank], self.right[..., :rank, :].astype(dtype)
        )

    def _check_ownership(self) -> None:
        if self._generation != self.problem.generation:
            raise RuntimeError("a newer solver has overwritten the blocks of this problem")

    def _reduce_with_change(self, function: Callable[[Block], Operands]) -> tuple[Any, ...]:
        """Run `map_reduce`, and also sum `block.row_change` if `tracks_change` is set."""
        blocks, xp = self.problem.blocks, self._backend.xp
        if not self.tracks_change:
            return blocks.map_reduce(function)
        *sums, squared_change = blocks.map_reduce(
            lambda block: (*function(block), xp.sum(block.row_change, dtype=xp.float64))
        )
        self._squared_row_change = float(squared_change)
        return tuple(sums)

    def _set_spectrum(self, whitening: Array, projected: Array) -> None:
        """Store the SVD of Q @ projected, where Q = svd_input @ whitening is orthonormal."""
        self.values, rotation = compute_gram_spectrum(projected @ adjoint(projected))
        self._left_transform = whitening @ rotation
        self._vectors = adjoint(projected) @ (rotation * _invert_nonzero(self.values)[..., None, :])

    def _get_slice_dtype(self, dtype: np.dtype[Any] | None = None) -> np.dtype[Any]:
        dtype = self.compute_dtype if dtype is None else dtype
        return np.result_type(dtype, np.complex64) if self._double.kind == "c" else dtype

    def _select_basis(self) -> Array | None:
        """Return the basis for the next sketch, or None if the Gram matrix is cheaper."""
        (m, _), n = self.problem.shape, self._column_count
        rank, value_count = self.shrunk_values.shape[-1], self.values.shape[-1]
        if not rank:
            width = 16
        elif rank == value_count:
            width = 2 * rank
        else:
            is_minimal = self.is_rank_stable and not self.always_oversamples
            width = -(-(rank + (2 if is_minimal else max(8, rank // 4))) // 4) * 4
        if self.widens_at_small_gap and rank:
            next_values = self.values[..., min(rank, value_count - 1)]
            width *= 3 if np.any(2 * next_values > self.values[..., rank - 1]) else 1
        width = min(self._fixed_width or width, n)
        if not self._fixed_width and _is_gram_cheaper(m, n, width, self._backend.thread_count):
            return None
        basis = self._vectors[..., :width].copy()
        padding = np.zeros((*self._batch_shape, max(width - value_count, 0)), bool)
        is_valid = self.values[..., :width] > 1e-12 * self.values[..., :1]
        is_valid = np.concatenate([is_valid, padding], -1)
        if is_valid.all():
            return basis
        # Replace missing and null columns with random ones, orthogonal to the valid columns.
        basis *= is_valid[..., None, : basis.shape[-1]]
        filled = self.problem.rng.standard_normal((*self._batch_shape, n, width)) / math.sqrt(n)
        filled = (filled - basis @ (adjoint(basis) @ filled)) * ~is_valid[..., None, :]
        filled[..., : basis.shape[-1]] += basis
        return np.asarray(filled)


def compute_whitening(gram: Array, dtype: np.dtype[Any]) -> Array:
    """Return the matrix that orthonormalizes columns with this Gram matrix.

    Directions that are linearly dependent at the precision of `dtype` map to 0.
    """
    # Equilibrate first: the columns are nearly orthogonal, but their norms span many magnitudes.
    scales = _invert_nonzero(np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1).real))[..., None]
    values, vectors = compute_gram_spectrum(gram * scales * scales.mT)
    is_independent = values > np.finfo(dtype).eps ** (1 / 3)
    return np.asarray(scales * vectors * (_invert_nonzero(values) * is_independent)[..., None, :])


def compute_gram_spectrum(gram: Array) -> tuple[Array, Array]:
    """Return the singular values of Z, descending, and its right singular vectors, from Z'Z."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    return np.sqrt(np.maximum(eigenvalues[..., ::-1], 0)), np.ascontiguousarray(vectors[..., ::-1])


def _is_gram_cheaper(m: int, n: int, width: int, thread_count: int) -> bool:
    """Compare multiplication counts, weighting the serial eigendecomposition by its throughput."""
    gram_cost = m * n * (n / 2 + 0.8 * width) + 6 * thread_count * n**3
    subspace_cost = 2 * m * width * (n + width) + thread_count * width**2 * (3 * n + 20 * width)
    return gram_cost < subspace_cost + 3e6


def _invert_nonzero(x: Array) -> Array:
    return np.divide(1, x, out=np.zeros_like(x), where=x > 1e-150)


def _count_max_per_slice(mask: Array) -> int:
    return int(mask.sum(axis=-1).max())
