"""A matrix partitioned into blocks of rows that stay in the memory of one backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.backends.base import Backend, Operands, discard_result


@dataclass(eq=False)
class Block:
    """Consecutive rows of the matrix, with the solver's state for them."""

    rows: slice
    values: Entries = None
    weights: Entries = 1.0
    state: Operands = ()
    """The only arrays that a pass may modify in place."""
    svd_input: Entries = None
    """The matrix whose singular values are thresholded next, or its product with a basis."""
    left: Entries = None
    """The left factor of the low-rank part."""
    row_change: Entries = None
    """The squared norm of the last update of each low-rank row, if the solver tracks it."""

    @property
    def height(self) -> int:
        return int(self.rows.stop - self.rows.start)


type BlockFunction = Callable[[Block], Operands]
type ArraySpec = tuple[tuple[int, ...], np.dtype[Any]]
"""A shape and a dtype."""


class ArrayStorage(Protocol):
    """The part of `Storage` that blocks depend on."""

    max_training_size: int

    def allocate_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...
    def write_rows(self, target: Any, rows: slice, values: Entries) -> None: ...
    def finalize_array(self, target: Any) -> Entries: ...
    def map_concat(self, function: Callable[..., Entries], *arrays: Entries) -> Entries: ...


class Blocks:
    """Runs passes over resident blocks. Subclasses page or distribute them."""

    def __init__(
        self,
        storage: ArrayStorage,
        backend: Backend,
        shape: tuple[int, int],
        max_rows: int | None = None,
    ) -> None:
        self.storage, self.backend, self.shape = storage, backend, shape
        self._blocks = [Block(rows) for rows in backend.partition(shape, max_rows)]

    def map_reduce(self, function: BlockFunction) -> tuple[Any, ...]:
        """Run one pass, and return its sums on the host."""
        return self.map_reduce_uncached(function)

    def map_reduce_uncached(self, function: BlockFunction) -> tuple[Any, ...]:
        """Run a pass that checkpoints do not record, so that a resumed run executes it again."""
        return self.backend.download_sums(self.backend.map_reduce(function, self._blocks))

    def for_each(self, function: Callable[[Block], object]) -> None:
        """Run a pass that returns nothing."""
        self.map_reduce(discard_result(function))

    def gather(self, function: BlockFunction, *specs: ArraySpec) -> Sequence[Entries]:
        """Run a pass whose results are the rows of new arrays, one array per spec."""
        targets = [self.storage.allocate_array(*spec) for spec in specs]

        def write_block(block: Block) -> Operands:
            for target, values in zip(targets, function(block), strict=True):
                self.storage.write_rows(target, block.rows, values)
            return ()

        self.map_reduce_uncached(write_block)
        return [self.storage.finalize_array(target) for target in targets]

    def make_zeros_factory(self, dtype: np.dtype[Any]) -> Callable[[Block], Entries]:
        """Return a function that provides a zeroed state array for a block."""
        matrix = self.backend.zeros(self.shape, dtype)  # one allocation can use huge pages
        return lambda block: matrix[block.rows, :]

    def make_lazy_zeros_factory(self, dtype: np.dtype[Any]) -> Callable[[Block], Entries]:
        """Like `make_zeros_factory`, for arrays that are first read in a later pass."""
        return self.make_zeros_factory(dtype)

    def distribute(self, array: Array) -> None:
        """Declare that many passes will read the host `array`, whose rows match the matrix."""
