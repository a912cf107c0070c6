"""Arrays whose rows are read or computed on demand."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array

BLOCK_SIZE = 2**18  # entries


def iter_row_slices(shape: tuple[int, ...], block_size: int = BLOCK_SIZE) -> Iterator[slice]:
    """Partition the rows into slices of at most `block_size` entries, but at least one row."""
    step = max(block_size // max(math.prod(shape[1:]), 1), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array whose `read` returns a slice of rows. `chunks` is the stored chunk shape, if any."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice], Array]
    chunks: tuple[int, ...] | None = None

    def __getitem__(self, index: Any) -> Array:
        """Index with integers, and with slices whose step is positive."""
        row_index, *rest = index if isinstance(index, tuple) else (index,)
        rows = range(self.shape[0])[row_index]
        if isinstance(rows, int):
            return np.asarray(self.read(slice(rows, rows + 1))[0, *rest])
        if rows.step == 1 and rest in ([], [...]):
            return self.read(slice(rows.start, rows.stop))
        groups = (rows[s] for s in iter_row_slices((len(rows), rows.step, *self.shape[1:])))
        return np.concatenate(
            [self.read(slice(g[0], g[-1] + 1))[:: rows.step, *rest].copy() for g in groups]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.empty(self.shape, dtype or self.dtype)
        chunk_height = self.chunks[0] if self.chunks else 1
        chunk_count = -(-self.shape[0] // chunk_height)
        for chunk_slice in iter_row_slices((chunk_count, chunk_height, *self.shape[1:])):
            rows = slice(chunk_slice.start * chunk_height, chunk_slice.stop * chunk_height)
            array[rows] = self[rows]
        return array
