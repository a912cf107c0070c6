"""Thin SVD of the low-rank part. The tall factor stays in the storage of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    is_on_host,
    move_like,
    multiply_at_full_precision,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends.reduction import TriangularFactor
from ranksplit.storage import Block, Blocks


@dataclass(frozen=True)
class Factors:
    """Thin SVD of the matrix `(left * values) @ right`."""

    left: Entries
    values: Entries
    right: Entries

    def transpose(self) -> "Factors":
        """Return the factors of the transposed matrix."""
        return Factors(_swap_last_axes(self.right), self.values, _swap_last_axes(self.left))

    def reconstruct(self, rows: slice = slice(None), out: Array | None = None) -> Entries:
        """Return `rows` of the matrix; uses `out` if it is a NumPy array of the same dtype."""
        left, right = self.left[..., rows, :], self.right
        if is_on_host(left) and not is_on_host(right):
            left = move_like(right, left)
        values = self.values[..., None, :].astype(np.finfo(get_dtype(left)).dtype)
        left = left * move_like(left, values)
        if is_on_host(left) and isinstance(out, np.ndarray) and out.dtype == left.dtype:
            return np.matmul(left, right, out=out)
        return multiply_at_full_precision(left, move_like(left, right))


def compute_thin_svd(
    blocks: Blocks,
    get_left: Callable[[Block], Entries],
    right: Array,
    select_rank: Callable[[Array], int],
    dtype: np.dtype[Any],
) -> Factors:
    """Compute the SVD of `left @ right` by a tall-skinny QR factorization of `left`.

    `get_left` returns a block's rows of `left`; `select_rank` maps singular values to a rank.
    """
    backend, double = blocks.backend, np.result_type(dtype, float)

    def load_left(block: Block) -> Entries:
        return backend.upload_contiguous(get_left(block), double)

    (triangles,) = blocks.map_reduce(lambda block: (TriangularFactor(load_left(block)),))
    triangle = np.linalg.qr(np.concatenate(triangles), mode="r")
    u, values, vt = np.linalg.svd(triangle @ right, full_matrices=False)
    rank = select_rank(values)
    values, vt = values[:rank], vt[:rank]
    transform = backend.upload_contiguous(np.linalg.pinv(triangle) @ u[:, :rank], double)
    spec = (blocks.shape[0], len(values)), dtype
    (left,) = blocks.gather(lambda block: (load_left(block) @ transform,), spec)
    return Factors(left, values, cast(vt, dtype))


def _swap_last_axes(x: Entries) -> Entries:
    return x.T if x.ndim == 2 else x.mT
