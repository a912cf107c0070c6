"""Per-pixel statistics over time, in bands of rows that fit in cache."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.video.filters import (
    compute_temporal_quantile,
)

_BAND_PIXELS = 2048


def map_row_bands(function: Callable[..., Array], pool: ThreadPool, *images: Array) -> Array:
    """Apply a per-pixel `function` to bands of rows, and concatenate the results."""
    height, width = images[0].shape[-2:]
    row_count = max(1, _BAND_PIXELS // width)

    def process_band(top: int) -> Array:
        return function(*(np.ascontiguousarray(x[..., top : top + row_count, :]) for x in images))

    return np.concatenate(list(pool.map(process_band, range(0, height, row_count))), axis=-2)


def compute_temporal_median(frames: Array, weights: Array, pool: ThreadPool) -> Array:
    return map_row_bands(partial(compute_temporal_quantile, level=0.5), pool, frames, weights)
