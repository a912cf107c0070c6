"""Bicubic interpolation of an image and its gradient."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


@kernel
def _compute_cubic_weights(t: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the Catmull-Rom weights of samples -1 to 2 at position `t`, and their derivatives."""
    s = 1 - t
    return (
        (-t * s * s / 2, 1 + t * t * (1.5 * t - 2.5), 1 + s * s * (1.5 * s - 2.5), -s * t * t / 2),
        (s * (3 * t - 1) / 2, t * (4.5 * t - 5), s * (5 - 4.5 * s), t * (1 - 3 * s) / 2),
    )


@kernel
def sample_bicubic(plane: Array, transform: Array, points: Array, out: Array) -> None:
    """Write the value, d/dy and d/dx of `plane` at `transform` @ `points` to the rows of `out`."""
    height, width = plane.shape
    for n in range(len(points)):
        y = transform[0, 0] * points[n, 0] + transform[0, 1] * points[n, 1] + transform[0, 2]
        x = transform[1, 0] * points[n, 0] + transform[1, 1] * points[n, 1] + transform[1, 2]
        y, x = min(max(y, 0.0), height - 1.0), min(max(x, 0.0), width - 1.0)
        y_weights, y_slopes = _compute_cubic_weights(y - int(y))
        x_weights, x_slopes = _compute_cubic_weights(x - int(x))
        value = dy = dx = 0.0
        for i in range(4):
            row = np.uint64(min(max(int(y) + i - 1, 0), height - 1))
            row_value = row_dx = 0.0
            for j in range(4):
                pixel = plane[row, np.uint64(min(max(int(x) + j - 1, 0), width - 1))]
                row_value += x_weights[j] * pixel
                row_dx += x_slopes[j] * pixel
            value += y_weights[i] * row_value
            dy += y_slopes[i] * row_value
            dx += y_weights[i] * row_dx
        out[0, n], out[1, n], out[2, n] = value, dy, dx
