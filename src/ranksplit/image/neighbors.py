"""The 8-connected neighborhood of each pixel."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


def stack_neighbors(planes: Array) -> Array:
    """Return the 8 neighbors of each pixel along a new first axis, reflected at the borders."""
    height, width = planes.shape[-2:]
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(1, 1)] * 2, mode="reflect")
    shifts = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    return np.stack([padded[..., y : y + height, x : x + width] for y, x in shifts])


@kernel
def _sort_columns(rows: Array) -> None:
    """Sort each column in place with an odd-even network, which vectorizes along the rows."""
    for sweep in range(len(rows)):
        for i in range(sweep % 2, len(rows) - 1, 2):
            low, high = rows[i], rows[i + 1]
            for n in range(low.size):
                low[n], high[n] = min(low[n], high[n]), max(low[n], high[n])


def sort_first_axis(stack: Array) -> Array:
    """Return `np.sort(stack, axis=0)`, computed faster for a short first axis."""
    rows = stack.reshape(len(stack), -1).copy()
    _sort_columns(rows)
    return rows.reshape(stack.shape)
