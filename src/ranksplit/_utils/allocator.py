"""Allocator tuning for processes that ranksplit owns: the command line and Dask workers."""

import ctypes
import sys
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def tune_allocator() -> None:
    """Make glibc reuse freed memory, for the lifetime of the process.

    Otherwise it maps new pages for the temporaries of every block, which can triple the time of a
    pass. glibc reaches these thresholds by itself after freeing a large array, but not under Dask.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
