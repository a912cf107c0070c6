"""Strided subsamples of arrays of any size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array


def compute_stride(length: int, max_count: int) -> int:
    """Return the smallest stride that selects at most `max_count` of `length` items."""
    return max(math.ceil(length / max_count), 1)


def compute_strides(shape: Sequence[int], max_count: int) -> list[int]:
    """Return one stride per axis; together they select at most `max_count` entries."""
    strides = [1] * len(shape)
    for position, axis in enumerate(np.argsort(shape)):
        strides[axis] = compute_stride(shape[axis], int(max_count ** (1 / (len(shape) - position))))
        max_count //= math.ceil(shape[axis] / strides[axis])
    return strides


def slice_strided(data: Any, *strides: int) -> Any:
    """Slice the leading axes of any container by position, without loading it."""
    return getattr(data, "iloc", data)[tuple(slice(None, None, stride) for stride in strides)]


def load_subsample(data: Any, *strides: int) -> Array:
    """Return a strided slice as a NumPy array, reading only that slice from storage."""
    return to_host(slice_strided(data, *strides))


def sample_finite(values: Array, max_count: int = 200_000) -> Array:
    """Return the finite values of a strided sample of roughly `max_count` entries or fewer."""
    sample: Array = values.flat[:: values.size // max_count | 1].astype(float)
    return sample[np.isfinite(sample)]
