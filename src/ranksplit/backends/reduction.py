"""Reduction of the per-block results of a pass."""

from collections.abc import Iterable
from functools import reduce
from operator import iadd
from typing import Any, Self

from ranksplit._utils.arrays import get_namespace
from ranksplit._utils.typing import Entries
from ranksplit.backends.base import Backend


def sum_tuples(tuples: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Sum `tuples` term by term, in place in the first, and finalize any accumulators."""
    total = reduce(lambda total, terms: tuple(map(iadd, total, terms)), tuples)
    accumulator_types = Gram, TriangularFactor
    return tuple(x.compute_result() if isinstance(x, accumulator_types) else x for x in total)


def adjoint(x: Entries) -> Entries:
    """Return the conjugate transpose of the last two axes."""
    xp = get_namespace(x)
    return xp.conj(x).mT if x.dtype in (xp.complex64, xp.complex128) else x.mT


class TriangularFactor:
    """Accumulates the R of a QR factorization, keeping the precision that a Gram matrix loses."""

    def __init__(self, rows: Entries) -> None:
        self._upper = get_namespace(rows).linalg.qr(rows)[1]

    def __iadd__(self, other: "TriangularFactor") -> "TriangularFactor":
        return TriangularFactor(get_namespace(self._upper).concat([self._upper, other._upper]))

    def compute_result(self) -> list[Entries]:
        """Return R in a list, so that the factors of several threads are concatenated."""
        return [self._upper]


class Gram:
    """Accumulates the sum of products Z'Z.

    Blocks are buffered until they have as many rows as columns: for fewer rows, storing the product
    costs more than computing it.
    """

    def __init__(self, rows: Entries, backend: Backend) -> None:
        self._pending, self._matmul = [rows], backend.matmul
        self._total: Entries = None
        self._flush_pending(force=False)

    def __iadd__(self, other: Self) -> Self:
        self._pending += other._pending
        self._add_product(other._total)
        self._flush_pending(force=False)
        return self

    def compute_result(self) -> Entries:
        """Return the sum."""
        self._flush_pending(force=True)
        return self._total

    def _flush_pending(self, force: bool) -> None:
        blocks = self._pending
        if blocks and (force or sum(z.shape[-2] for z in blocks) >= blocks[0].shape[-1]):
            z = blocks[0] if len(blocks) == 1 else get_namespace(blocks[0]).concat(blocks, axis=-2)
            self._pending = []
            self._add_product(self._matmul(adjoint(z), z, symmetric=True))

    def _add_product(self, product: Entries) -> None:
        if self._total is None:
            self._total = product
        elif product is not None:
            self._total += product
