"""The interface between solvers and backends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Entries

type Operands = tuple[Entries, ...]


class Step(Protocol):
    """A named tuple of constants, with an entrywise update written in terms of `prox.ops`."""

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        """Return the new state, and the real terms to sum over all entries."""


class Backend(ABC):
    """Computes on blocks. `upload`, `upload_contiguous` and `zeros` return arrays on its device."""

    xp: Any = np
    thread_count: int = 1
    accepts_integers = False
    """Whether `apply` accepts integer data without conversion."""

    @abstractmethod
    def get_block_height(self, column_count: int) -> int:
        """Return the preferred number of rows per block."""

    @abstractmethod
    def map_reduce[T](
        self, function: Callable[[T], Operands], items: Sequence[T]
    ) -> tuple[Any, ...]:
        """Sum the tuples `function(item)` term by term. List terms are concatenated in order."""

    @abstractmethod
    def apply(self, step: Step, state: Operands, data: Operands) -> Entries:
        """Run `step` on every entry, overwriting `state`, and return an array of its summed terms.

        `data` may contain scalars and arrays that broadcast.
        """

    def matmul(self, a: Entries, b: Entries, symmetric: bool = False) -> Entries:
        """Return `a @ b`, where one operand has the height of a block."""
        return a * b if a.shape[-1] == 1 else a @ b  # NumPy's matmul is slow for outer products

    def for_each[T](self, function: Callable[[T], object], items: Sequence[T]) -> None:
        """Call `function` on every item, discarding its result."""
        self.map_reduce(discard_result(function), items)

    def partition(self, shape: tuple[int, ...], max_rows: int | None = None) -> list[slice]:
        """Split the rows into slices of nearly equal height, equally many per thread."""
        height = min(self.get_block_height(shape[1]), max_rows or shape[0])
        block_count = -(-shape[0] // (height * self.thread_count)) * self.thread_count
        edges = np.linspace(0, shape[0], min(block_count, shape[0]) + 1).astype(int).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def get_host_backend(self) -> "Backend":
        """Return a backend for NumPy arrays."""
        return self

    def upload(self, array: Entries) -> Entries:
        """Move `array` to the device, in any memory order."""
        return to_host(array)

    def upload_contiguous(self, array: Entries, dtype: np.dtype[Any] | None = None) -> Entries:
        """Move `array` to the device in row-major order, copying only if necessary."""
        return np.ascontiguousarray(to_host(array), dtype)

    def download_sums(self, terms: Operands) -> tuple[Any, ...]:
        """Move the result of `map_reduce` to the host."""
        return terms

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Entries:
        """Allocate zeros on the device."""
        return np.zeros(shape, dtype)


def discard_result[T](function: Callable[[T], object]) -> Callable[[T], Operands]:
    """Wrap `function` so that it returns no terms to `map_reduce`."""

    def call_function(item: T) -> Operands:
        function(item)
        return ()

    return call_function
