"""Peak memory bandwidth and GEMM throughput, and the resulting lower bound on a pass's time."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from harness import time_call

from ranksplit.backends.pool import get_thread_count


@cache
def measure_bandwidth():
    """Return bytes per second for `a += b` (two reads, one write) on all cores, out of cache."""
    a, b = np.ones((2, get_thread_count(), 2**26 // get_thread_count()))
    with ThreadPoolExecutor(len(a)) as pool:
        seconds, _ = time_call(lambda: list(pool.map(np.add, a, b, a)), 10)
    return 3 * a.nbytes / seconds


@cache
def measure_gemm_flops(dtype):
    """Return floating-point operations per second in a large matrix product."""
    a = np.ones((2000, 2000), dtype)
    return 2 * len(a) ** 3 / time_call(partial(np.matmul, a, a, out=a.copy()), 5)[0]


def estimate_min_pass_seconds(X, rank):
    """Return the larger of a pass's memory time and compute time, assuming full overlap.

    A pass reads `X`, reads and writes one state array, and computes three products of `rank`.
    """
    dtype = np.dtype(np.float32 if X.dtype == np.float32 else float)
    byte_count = X.nbytes + 2 * X.size * dtype.itemsize
    return max(byte_count / measure_bandwidth(), 6 * X.size * rank / measure_gemm_flops(dtype))
