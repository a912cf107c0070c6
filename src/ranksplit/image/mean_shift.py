"""Mean-shift filtering with a spatially adaptive radius."""

import numpy as np
import scipy

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel

_MIN_RADIUS, _MAX_RADIUS = 2, 8


def compute_adaptive_radii(plane: Array, inverse: bool) -> Array:
    """Return each pixel's smallest radius with mean / std above the image's (below if inverse)."""
    plane = plane.astype(float) - min(plane.min(), 0)
    radii = np.full(plane.shape, _MAX_RADIUS, np.uint8)
    for radius in range(_MAX_RADIUS - 1, _MIN_RADIUS - 1, -1):
        disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
        padded = np.pad(plane, radius, mode="symmetric")
        mean, mean_square = (
            scipy.signal.fftconvolve(padded**k, disk / disk.sum(), "valid") for k in (1, 2)
        )
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        is_smooth = (mean * plane.std() > plane.mean() * std) | (std < 1e-3)
        radii[is_smooth != inverse] = radius
    return radii


@kernel
def apply_mean_shift(plane: Array, radii: Array, bandwidth: float) -> Array:
    """Return each pixel's value after five mean-shift steps in (position, value) space."""
    height, width = plane.shape
    modes = np.empty_like(plane)
    for row in range(height):
        for column in range(width):
            y, x, value = float(row), float(column), float(plane[row, column])
            radius = round(float(radii[row, column]))
            for _ in range(5):
                top, left = round(y), round(x)
                total = sum_y = sum_x = sum_value = 0.0
                for i in range(max(top - radius, 0), min(top + radius + 1, height)):
                    for j in range(max(left - radius, 0), min(left + radius + 1, width)):
                        if (i - top) ** 2 + (j - left) ** 2 <= radius**2:
                            spatial = ((i - y) ** 2 + (j - x) ** 2) / radius**2
                            tonal = ((plane[i, j] - value) / bandwidth) ** 2
                            weight = np.exp(-(spatial + tonal) / 2)
                            total += weight
                            sum_y, sum_x = sum_y + weight * i, sum_x + weight * j
                            sum_value += weight * plane[i, j]
                if total > 0:
                    y, x, value = sum_y / total, sum_x / total, sum_value / total
            modes[row, column] = value
    return modes
