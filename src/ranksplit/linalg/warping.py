"""Resampling of float32 images (channels, h, w). Points and displacements are (x, y)."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel

_PHASE_COUNT = 128
_TAP_OFFSETS = np.arange(-2, 4) - np.linspace(0, 1, _PHASE_COUNT + 1)[:, None]
_LANCZOS = np.sinc(_TAP_OFFSETS) * np.sinc(_TAP_OFFSETS / 3)
_LANCZOS = (_LANCZOS / _LANCZOS.sum(axis=1, keepdims=True)).astype(np.float32)


def rescale_homography(homography: Array, factor: float) -> Array:
    """The same mapping, for images that are `factor` times larger."""
    offset = (factor - 1) / 2
    scaling = np.array([[factor, 0, offset], [0, factor, offset], [0, 0, 1]])
    inverse = np.array([[1, 0, -offset], [0, 1, -offset], [0, 0, factor]]) / factor
    return np.asarray(scaling @ homography @ inverse)


@kernel
def compute_homography_flow(homography: Array, height: int, width: int) -> Array:
    """The displacement (2, height, width) that `homography` applies to each pixel."""
    flow = np.empty((2, height, width), np.float32)
    a, b, c, d, e, f, g, h, i = homography.astype(np.float32).ravel()
    for row in range(height):
        y, dx, dy = np.float32(row), flow[0, row], flow[1, row]
        for column in range(width):
            x = np.float32(np.int32(column))
            scale = np.float32(1) / max(g * x + h * y + i, np.float32(1e-6))
            dx[column] = (a * x + b * y + c) * scale - x
            dy[column] = (d * x + e * y + f) * scale - y
    return flow


@kernel
def find_valid_pixels(flow: Array) -> Array:
    """True where `flow` points to a position inside the image."""
    _, height, width = flow.shape
    valid = np.empty((height, width), np.bool_)
    margin = np.float32(0.25)
    right, bottom = np.float32(width - 1) + margin, np.float32(height - 1) + margin
    for row in range(height):
        dx, dy, out = flow[0, row], flow[1, row], valid[row]
        for column in range(width):
            x, y = np.float32(np.int32(column)) + dx[column], np.float32(row) + dy[column]
            out[column] = (x > -margin) & (x < right) & (y > -margin) & (y < bottom)
    return valid


@kernel
def warp_bilinear(image: Array, flow: Array) -> Array:
    """result[:, y, x] = image[:, y + flow[1, y, x], x + flow[0, y, x]], with edges repeated."""
    channel_count, height, width = image.shape
    result = np.empty_like(image)
    indices = np.empty(width, np.uint32)
    x_weights, y_weights = np.empty(width, np.float32), np.empty(width, np.float32)
    zero, right, bottom = np.float32(0), np.float32(width - 1), np.float32(height - 1)
    last_column, last_row = np.int32(max(width - 2, 0)), np.int32(max(height - 2, 0))
    east, south = np.uint32(width > 1), np.uint32(width * (height > 1))
    for row in range(height):
        dx, dy = flow[0, row], flow[1, row]
        for i in range(width):
            x, y = np.float32(np.int32(i)) + dx[i], np.float32(row) + dy[i]
            x, y = x if x > zero else zero, y if y > zero else zero
            x, y = x if x < right else right, y if y < bottom else bottom
            left, top = min(np.int32(x), last_column), min(np.int32(y), last_row)
            indices[i] = top * width + left
            x_weights[i], y_weights[i] = x - np.float32(left), y - np.float32(top)
        for channel in range(channel_count):
            values, out = image[channel].ravel(), result[channel, row]
            for i in range(width):
                j, k = indices[i], indices[i] + south
                upper = values[j] + x_weights[i] * (values[j + east] - values[j])
                lower = values[k] + x_weights[i] * (values[k + east] - values[k])
                out[i] = upper + y_weights[i] * (lower - upper)
    return result


def warp_lanczos(image: Array, flow: Array) -> Array:
    """As `warp_bilinear`, with a 6 x 6 Lanczos filter, which preserves fine texture."""
    return _filter_taps(np.pad(image, ((0, 0), (2, 3), (2, 3)), mode="edge"), flow, _LANCZOS)


@kernel
def _filter_taps(padded: Array, flow: Array, taps: Array) -> Array:
    _, height, width = flow.shape
    result = np.empty((len(padded), height, width), np.float32)
    stride, index = padded.shape[2], np.uint64
    for channel in range(len(padded)):
        values = padded[channel].ravel()
        for row in range(height):
            for column in range(width):
                x = min(max(0.0, column + flow[0, row, column]), width - 1.0)
                y = min(max(0.0, row + flow[1, row, column]), height - 1.0)
                x_phase = index((x - int(x)) * _PHASE_COUNT + 0.5)
                y_phase = index((y - int(y)) * _PHASE_COUNT + 0.5)
                start, total = int(y) * stride + int(x), np.float32(0)
                for i in range(6):
                    line = np.float32(0)
                    for j in range(6):
                        line += taps[x_phase, j] * values[index(start + i * stride + j)]
                    total += taps[y_phase, i] * line
                result[channel, row, column] = total
    return result


@kernel
def halve_image(image: Array) -> Array:
    """Filter with [1, 3, 3, 1] / 8 and decimate by 2. An odd side is rounded up."""
    channel_count, height, width = image.shape
    result = np.empty((channel_count, (height + 1) // 2, (width + 1) // 2), np.float32)
    padded = np.empty(width + 3, np.float32)
    inner, three, scale = padded[1:], np.float32(3), np.float32(1 / 64)
    for channel in range(channel_count):
        plane = image[channel]
        for y in range(result.shape[1]):
            a, b = plane[max(2 * y - 1, 0)], plane[2 * y]
            c, d = plane[min(2 * y + 1, height - 1)], plane[min(2 * y + 2, height - 1)]
            for x in range(width):
                inner[x] = a[x] + d[x] + three * (b[x] + c[x])
            padded[0] = inner[0]
            inner[width] = inner[width + 1] = inner[width - 1]
            out = result[channel, y]
            for x in range(out.size):
                outer = padded[2 * x] + padded[2 * x + 3]
                out[x] = scale * (outer + three * (padded[2 * x + 1] + padded[2 * x + 2]))
    return result


@kernel
def double_image(image: Array, height: int, width: int) -> Array:
    """Upsample bilinearly to the size that `halve_image` reduced."""
    channel_count, row_count, column_count = image.shape
    result = np.empty((channel_count, height, width), np.float32)
    padded, line = np.empty(column_count + 2, np.float32), np.empty(2 * column_count, np.float32)
    inner, three, scale = padded[1:], np.float32(3), np.float32(1 / 16)
    for channel in range(channel_count):
        for y in range(height):
            near = image[channel, y // 2]
            far = image[channel, min(max(y // 2 + 2 * (y % 2) - 1, 0), row_count - 1)]
            for x in range(column_count):
                inner[x] = scale * (three * near[x] + far[x])
            padded[0], inner[column_count] = inner[0], inner[column_count - 1]
            for x in range(column_count):
                line[2 * x] = three * inner[x] + padded[x]
                line[2 * x + 1] = three * inner[x] + inner[x + 1]
            out = result[channel, y]
            for x in range(width):
                out[x] = line[x]
    return result


def build_pyramid(image: Array, min_side: int) -> list[Array]:
    """`image` and its successive halves, down to the last whose shorter side is >= `min_side`."""
    levels = [image]
    while min(levels[-1].shape[1:]) >= 2 * min_side:
        levels.append(halve_image(levels[-1]))
    return levels


def transform_points(homography: Array, points: Array) -> Array:
    """Apply `homography` to `points` (n, 2)."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(mapped[:, :2] / np.maximum(mapped[:, 2:], 1e-6))


def interpolate_weighted(image: Array, weights: Array) -> Array:
    """Fill `image` where `weights` (h, w) is 0 from the nearest pixels where it is 1."""
    stack = np.concatenate([image * weights, weights[None]], dtype=np.float32)
    *finer, result = build_pyramid(stack, 1)
    result = result.mean(axis=(1, 2), keepdims=True) + 0 * result
    for level in reversed(finer):
        coarse = double_image(result / np.maximum(result[-1], 1e-20), *level.shape[1:])
        result = level + coarse * np.maximum(np.float32(0.1) - level[-1], 0)
    return np.asarray(result[:-1] / np.maximum(result[-1], 1e-20))
