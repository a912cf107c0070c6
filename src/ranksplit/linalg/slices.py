"""Selects the matrices whose singular values are shrunk: the full matrix or a batch of slices.

A batch is one block-diagonal problem. The slices share the entrywise step and the penalty
schedule; only the small matrices gain a leading axis.
"""

from dataclasses import dataclass

import numpy as np

from ranksplit._utils.arrays import get_namespace
from ranksplit._utils.typing import Array, Entries


@dataclass(frozen=True)
class Slicing:
    """The identity: the matrix is a single slice."""

    def split(self, block: Entries) -> Entries:
        """Reshape (rows, columns) to (..., rows, columns per slice)."""
        return block

    def join(self, slices: Entries) -> Entries:
        """Invert `split`."""
        return slices

    def compute_nuclear_norm(self, values: Array) -> float:
        """Return the nuclear norm from the singular values of all slices."""
        return float(values.sum())

    def get_long_side(self, shape: tuple[int, int]) -> int:
        """Return the dimension that determines the default `lam`."""
        return max(shape)


@dataclass(frozen=True)
class BatchSlicing(Slicing):
    """`count` horizontally concatenated matrices."""

    count: int

    def split(self, block: Entries) -> Entries:
        xp = get_namespace(block)
        return xp.moveaxis(xp.reshape(block, (block.shape[0], self.count, -1)), 1, 0)

    def join(self, slices: Entries) -> Entries:
        xp = get_namespace(slices)
        return xp.reshape(xp.moveaxis(slices, 0, 1), (slices.shape[1], -1))

    def get_long_side(self, shape: tuple[int, int]) -> int:
        return shape[0]


@dataclass(frozen=True)
class FourierSlicing(BatchSlicing):
    """The unnormalized Fourier transform across `count` horizontally concatenated real matrices."""

    def split(self, block: Entries) -> Entries:
        return get_namespace(block).fft.rfft(super().split(block), axis=0)

    def join(self, slices: Entries) -> Entries:
        return super().join(get_namespace(slices).fft.irfft(slices, n=self.count, axis=0))

    def compute_nuclear_norm(self, values: Array) -> float:
        frequencies = np.arange(len(values))
        multiplicities = np.where(2 * frequencies % self.count == 0, 1, 2)  # conjugate symmetry
        return float(multiplicities @ values.sum(axis=-1)) / self.count

    def get_long_side(self, shape: tuple[int, int]) -> int:
        return shape[0] * self.count


NO_SLICING = Slicing()
