"""Gaussian pyramid operations, and push-pull interpolation of missing pixels."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


@kernel
def _convolve_separable(planes: Array, weights: Array, rows: Array, columns: Array) -> Array:
    """Filter both axes of each plane; `rows` and `columns` are the indices of the padded axes."""
    out, (_, height, width), radius = np.zeros_like(planes), planes.shape, len(weights) // 2
    line, padded = np.empty(width, planes.dtype), np.empty(len(columns), planes.dtype)
    for n in range(len(planes)):
        for y in range(height):
            line[:] = 0
            for k, weight in enumerate(weights):
                source = planes[n, rows[y + k]]
                for x in range(width):
                    line[x] += weight * source[x]
            for x in range(width):
                padded[radius + x] = line[x]
            for x in range(radius):
                padded[x], padded[-1 - x] = line[columns[x]], line[columns[-1 - x]]
            target = out[n, y]
            for k, weight in enumerate(weights):
                source = padded[k:]
                for x in range(width):
                    target[x] += weight * source[x]
    return out


def blur_planes(planes: Array, sigma: float) -> Array:
    """Apply a Gaussian filter over the last two axes, in float32; it is faster than SciPy's."""
    radius = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1, dtype=np.float32) / sigma))
    rows, columns = (np.pad(np.arange(size), radius, "symmetric") for size in planes.shape[-2:])
    stack = np.ascontiguousarray(planes, np.float32).reshape(-1, *planes.shape[-2:])
    return _convolve_separable(stack, weights / weights.sum(), rows, columns).reshape(planes.shape)


def downsample_planes(planes: Array) -> Array:
    """Average 2 x 2 blocks over the last two axes; an odd side is padded with its last line."""
    padding = [(0, 0)] * (planes.ndim - 2) + [(0, size % 2) for size in planes.shape[-2:]]
    padded = np.pad(planes, padding, mode="edge")
    rows = padded[..., ::2, :] + padded[..., 1::2, :]
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 4)


def reduce_image(colors: Array, factor: int) -> Array:
    """Average `factor` x `factor` blocks of (H, W, channels), omitting the incomplete ones."""
    if factor == 1:
        return colors
    height, width = colors.shape[0] // factor, colors.shape[1] // factor
    blocks = colors[: height * factor, : width * factor]
    rows = blocks.reshape(height, factor, *blocks.shape[1:]).mean(axis=1, dtype=float)
    return np.asarray(sum(rows[:, start::factor] for start in range(factor)) / factor)


def upsample_planes(planes: Array, shape: tuple[int, ...]) -> Array:
    """Upsample the last two axes by 2, crop to `shape`, and smooth."""
    return blur_planes(planes.repeat(2, -2).repeat(2, -1)[..., : shape[-2], : shape[-1]], 0.8)


def interpolate_missing(planes: Array, missing: Array) -> Array:
    """Fill `missing` from the nearest known pixels, at a scale that grows with their distance."""
    known = (~missing).astype(np.float32)
    return np.where(missing, _interpolate_push_pull(planes * known, known), planes)


def _interpolate_push_pull(weighted: Array, weights: Array) -> Array:
    total, weight = blur_planes(weighted, 0.6), blur_planes(weights, 0.6)
    if weight.min() > 0.01 or max(weights.shape[-2:]) == 1:
        return np.asarray(total / np.maximum(weight, 1e-20))
    coarse = _interpolate_push_pull(downsample_planes(weighted), downsample_planes(weights))
    return np.asarray((total + 0.01 * upsample_planes(coarse, weights.shape)) / (weight + 0.01))
