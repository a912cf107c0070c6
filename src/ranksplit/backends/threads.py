"""Passes on a thread pool, over cache-sized blocks."""

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Any

from ranksplit._utils.typing import Entries
from ranksplit.backends.base import Backend, Operands, Step
from ranksplit.backends.jit.fusion import run_fused
from ranksplit.backends.jit.gemm import is_faster_than_blas, multiply_matrices
from ranksplit.backends.pool import ThreadPool
from ranksplit.backends.reduction import sum_tuples

BLOCK_SIZE = 2**18  # entries; smaller blocks fit a faster cache, but contend for the GIL
MIN_ROWS = 256  # with fewer rows, packing the other operand dominates the BLAS time


class ThreadBackend(Backend):
    """Assigns each thread a fixed range of blocks, so the summation order is deterministic."""

    accepts_integers = True

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self.thread_count = pool.thread_count

    def get_block_height(self, column_count: int) -> int:
        return max(BLOCK_SIZE // column_count, MIN_ROWS)

    def map_reduce[T](
        self, function: Callable[[T], Operands], items: Sequence[T]
    ) -> tuple[Any, ...]:
        is_active = True

        def reduce_batch(batch: Sequence[T]) -> tuple[Any, ...]:
            return sum_tuples(map(function, takewhile(lambda _: is_active, batch)))

        batch_count = min(self.thread_count, len(items))
        edges = [len(items) * k // batch_count for k in range(batch_count + 1)]
        batches = [items[start:stop] for start, stop in pairwise(edges)]
        futures = [self._pool.submit(reduce_batch, batch) for batch in batches[1:]]
        try:
            return sum_tuples([reduce_batch(batches[0]), *(future.result() for future in futures)])
        finally:
            is_active = False  # after Ctrl-C or an error, other threads stop at their next block

    def matmul(self, a: Entries, b: Entries, symmetric: bool = False) -> Entries:
        if is_faster_than_blas(a, b):
            return multiply_matrices(a, b, symmetric)
        return super().matmul(a, b)

    def apply(self, step: Step, state: Operands, data: Operands) -> Entries:
        return run_fused(step, state, data)
