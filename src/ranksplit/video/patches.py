"""Tracking of 8 x 8 patches between two images, the basis of registration and optical flow.

The method is the inverse search of Kroeger et al., "Fast Optical Flow using Dense Inverse Search"
(2016), with each patch normalized for offset and gain.
"""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.jit.simd import broadcast_scalar, load_vector, store_vector

PATCH_SIZE = 8
_PADDING = 8
_GAIN_PRIOR = 64 * 8.0**2  # patches of lower contrast than this are compared at a gain near 1
_DAMPING = 16.0  # keeps a flat patch, or an edge along its direction, at its initial displacement


class Matches(NamedTuple):
    """The result for each of n patches.

    Attributes
    ----------
    displacements : (n, 2)
    mismatch : (n,)
        The squared error over the patch's variance: 0 for a perfect match, 2 for an unrelated one.
    texture : (n,)
        The mean squared gradient in the direction in which it is lowest.
    distance : (n,)
        The length of the displacement, in which sliding along an edge counts little.
    """

    displacements: Array
    mismatch: Array
    texture: Array
    distance: Array


@kernel
def interleave_rows(luma: Array) -> Array:
    """Pad `luma`, and pair each pixel with the one below, so that a vector loads two patch rows."""
    height, width = luma.shape
    result = np.empty((height + 2 * _PADDING, 2 * (width + 2 * _PADDING)), np.float32)
    for y in range(len(result)):
        upper = luma[min(max(y - _PADDING, 0), height - 1)]
        lower = luma[min(max(y - _PADDING + 1, 0), height - 1)]
        out = result[y]
        inner = out[2 * _PADDING :]
        for x in range(width):
            inner[2 * x], inner[2 * x + 1] = upper[x], lower[x]
        for x in range(_PADDING):
            out[2 * x], out[2 * x + 1] = upper[0], lower[0]
            inner[2 * (width + x)], inner[2 * (width + x) + 1] = upper[-1], lower[-1]
    return result


def make_patch_grid(shape: tuple[int, ...], stride: int) -> Array:
    """The top left corners (rows, columns, 2) of patches centered on cells of `stride` pixels."""
    height, width = shape
    start = (stride - PATCH_SIZE) // 2
    corners = np.empty((-(-height // stride), -(-width // stride), 2), np.int64)
    corners[..., 0] = np.minimum(np.arange(0, width, stride) + start, width - 2)
    corners[..., 1] = np.minimum(np.arange(0, height, stride) + start, height - 2)[:, None]
    return corners


def track_patches(
    source: Array, target: Array, corners: Array, initial: Array | None = None
) -> Matches:
    """Locate the patches of `source` in `target`; both come from `interleave_rows`.

    If `corners` is a grid (rows, columns, 2), each patch also tries its neighbors' displacements.
    """
    column_count = corners.shape[1] if corners.ndim == 3 else 0
    corners = corners.reshape(-1, 2)
    displacements = np.zeros(corners.shape, np.float32)
    if initial is not None:
        displacements[:] = initial.reshape(-1, 2)
    statistics = _search_patches(source, target, corners, displacements, column_count)
    return Matches(displacements, *statistics)


@kernel
def _search_patches(
    source: Array, target: Array, corners: Array, displacements: Array, column_count: int
) -> Array:
    count, f32 = len(corners), np.float32
    result = np.empty((3, count), np.float32)
    template, lanes = np.empty((3, 64), np.float32), np.empty((7, 16), np.float32)
    max_x, max_y = f32(target.shape[1] // 2 - 10), f32(len(target) - 10)
    zero, one, damping = f32(0), f32(1), f32(_DAMPING)
    for direction in range(1, -2 if column_count else 0, -2):
        for step in range(count):
            i = step if direction > 0 else count - 1 - step
            left, top = corners[i, 0] + _PADDING, corners[i, 1] + _PADDING
            moments = _load_template(source, left, top, template, lanes)
            mean, variance, x_product, y_product, xx, xy, yy = moments
            result[1, i] = ((xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy * xy)) / 64
            xx, yy = xx + damping, yy + damping
            inverse = one / (xx * yy - xy * xy)
            best_cost, best_u, best_v, next_u, next_v = f32(np.inf), zero, zero, zero, zero
            # Trial 0 is the current displacement, 1 and 2 are neighbors', and the rest are
            # Gauss-Newton steps from the best so far.
            for trial in range(5 if column_count else 9):
                if trial >= 3:
                    u, v = next_u, next_v
                else:
                    j = i - direction * (column_count if trial == 2 else trial)
                    if trial and not (column_count and 0 <= j < count):
                        continue
                    u, v = displacements[j, 0], displacements[j, 1]
                if trial and abs(u - best_u) + abs(v - best_v) < (0.3 if trial < 3 else 0.01):
                    continue
                x, y = f32(left) + u, f32(top) + v
                x, y = min(x, max_x) if x > zero else zero, min(y, max_y) if y > zero else zero
                cost, dx, dy = _compare_patch(target, x, y, template, mean, variance, lanes)
                if cost < best_cost:
                    best_cost, best_u, best_v = cost, u, v
                    dx, dy = dx - x_product, dy - y_product
                    next_u = u - (yy * dx - xy * dy) * inverse
                    next_v = v - (xx * dy - xy * dx) * inverse
                elif trial >= 3:
                    break
            displacements[i, 0], displacements[i, 1] = best_u, best_v
            u, v = best_u, best_v
            result[2, i] = np.sqrt((xx * u * u + (xy + xy) * u * v + yy * v * v) / (xx + yy))
            result[0, i] = best_cost / (variance + f32(64))
    return result


@kernel
def _sum_lanes(lanes: Array, row: int) -> np.float32:
    total = np.float32(0)
    for i in range(16):
        total += lanes[row, i]
    return total


@kernel
def _load_template(
    source: Array, left: int, top: int, template: Array, lanes: Array
) -> tuple[np.float32, ...]:
    """Store the centered patch and its two gradients; return its mean and their six products."""
    half, x = broadcast_scalar(0.5), 2 * left
    total = x_total = y_total = broadcast_scalar(0)
    for i in range(4):
        y = top + 2 * i
        value = load_vector(source, (y, x))
        dx = half * (load_vector(source, (y, x + 2)) - load_vector(source, (y, x - 2)))
        dy = half * (load_vector(source, (y + 1, x)) - load_vector(source, (y - 1, x)))
        total, x_total, y_total = total + value, x_total + dx, y_total + dy
        store_vector(template, (0, 16 * i), value)
        store_vector(template, (1, 16 * i), dx)
        store_vector(template, (2, 16 * i), dy)
    store_vector(lanes, (0, 0), total)
    store_vector(lanes, (1, 0), x_total)
    store_vector(lanes, (2, 0), y_total)
    scale = np.float32(1 / 64)
    mean = scale * _sum_lanes(lanes, 0)
    x_mean, y_mean = scale * _sum_lanes(lanes, 1), scale * _sum_lanes(lanes, 2)
    variance = x_product = y_product = xx = xy = yy = broadcast_scalar(0)
    for i in range(4):
        value = load_vector(template, (0, 16 * i)) - broadcast_scalar(mean)
        dx = load_vector(template, (1, 16 * i)) - broadcast_scalar(x_mean)
        dy = load_vector(template, (2, 16 * i)) - broadcast_scalar(y_mean)
        variance, xx, xy, yy = variance + value * value, xx + dx * dx, xy + dx * dy, yy + dy * dy
        x_product, y_product = x_product + value * dx, y_product + value * dy
        store_vector(template, (0, 16 * i), value)
        store_vector(template, (1, 16 * i), dx)
        store_vector(template, (2, 16 * i), dy)
    store_vector(lanes, (0, 0), variance)
    store_vector(lanes, (1, 0), x_product)
    store_vector(lanes, (2, 0), y_product)
    store_vector(lanes, (3, 0), xx)
    store_vector(lanes, (4, 0), xy)
    store_vector(lanes, (5, 0), yy)
    products = _sum_lanes(lanes, 0), _sum_lanes(lanes, 1), _sum_lanes(lanes, 2)
    return (mean, *products, _sum_lanes(lanes, 3), _sum_lanes(lanes, 4), _sum_lanes(lanes, 5))


@kernel
def _compare_patch(
    target: Array,
    x: np.float32,
    y: np.float32,
    template: Array,
    mean: np.float32,
    variance: np.float32,
    lanes: Array,
) -> tuple[np.float32, ...]:
    """The squared error of the patch of `target` at (x, y), and its products with the gradients."""
    left, top = 2 * int(x), int(y)
    x_weight = broadcast_scalar(x - np.float32(int(x)))
    y_weight, offset = broadcast_scalar(y - np.float32(top)), broadcast_scalar(mean)
    total = squares = product = dx = dy = broadcast_scalar(0)
    for i in range(4):
        row = top + 2 * i
        upper, lower = load_vector(target, (row, left)), load_vector(target, (row + 1, left))
        upper = upper + x_weight * (load_vector(target, (row, left + 2)) - upper)
        lower = lower + x_weight * (load_vector(target, (row + 1, left + 2)) - lower)
        value = upper + y_weight * (lower - upper) - offset
        total, squares = total + value, squares + value * value
        product = product + value * load_vector(template, (0, 16 * i))
        dx = dx + value * load_vector(template, (1, 16 * i))
        dy = dy + value * load_vector(template, (2, 16 * i))
    store_vector(lanes, (0, 0), total)
    store_vector(lanes, (1, 0), squares)
    store_vector(lanes, (2, 0), product)
    store_vector(lanes, (3, 0), dx)
    store_vector(lanes, (4, 0), dy)
    prior = np.float32(_GAIN_PRIOR)
    target_variance = _sum_lanes(lanes, 1) - _sum_lanes(lanes, 0) ** 2 / np.float32(64)
    gain = np.sqrt((variance + prior) / (abs(target_variance) + prior))
    cost = variance + gain * (gain * target_variance - np.float32(2) * _sum_lanes(lanes, 2))
    return cost, gain * _sum_lanes(lanes, 3), gain * _sum_lanes(lanes, 4)
