"""Backends: how a block of rows is computed.

`ArrayBackend` uses whole-array NumPy operations. `ThreadBackend` uses a thread pool and compiles
each entrywise step into one loop. `DeviceBackend` uses any array API library, and its subclasses in
`gpu` can fuse a step into one kernel.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ranksplit._utils.typing import Entries
from ranksplit.backends.arrays import ArrayBackend
from ranksplit.backends.base import Backend, Operands, Step
from ranksplit.backends.pool import open_thread_pool, serial_blas
from ranksplit.backends.reduction import Gram

__all__ = ["ArrayBackend", "Backend", "Gram", "Operands", "Step", "evaluate_step", "open_backend"]

# Up to this many entries, NumPy finishes in less time than importing numba takes.
MAX_UNCOMPILED_SIZE = 2**16


@contextmanager
def open_backend(size: int, thread_count: int | None = None) -> Iterator[Backend]:
    """Yield the host backend for a matrix of `size` entries."""
    if size <= MAX_UNCOMPILED_SIZE or _is_jit_disabled():
        with serial_blas:  # BLAS threads gain nothing at this size, and stall on busy cores
            yield ArrayBackend()
        return
    from ranksplit.backends.threads import ThreadBackend

    with open_thread_pool(thread_count) as pool:
        yield ThreadBackend(pool)


def evaluate_step(step: Step, output_count: int, *data: Entries) -> Operands:
    """Evaluate a stateless `step` on host arrays. Each output has the shape of `data[0]`."""
    if data[0].size <= MAX_UNCOMPILED_SIZE // 2 or _is_jit_disabled():
        return step.update_entry((), data)[0]
    from ranksplit.backends.jit.fusion import run_fused

    state = tuple(np.empty((output_count, *data[0].shape)))
    run_fused(step, state, tuple(map(np.ascontiguousarray, data)))
    return state


def _is_jit_disabled() -> bool:
    from ranksplit.backends.jit import IS_JIT_DISABLED

    return IS_JIT_DISABLED
