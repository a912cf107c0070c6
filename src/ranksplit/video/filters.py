"""Small image filters, written as loops along rows so that the compiler vectorizes them."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


def blur_image(image: Array, pass_count: int = 1) -> Array:
    """Approximate a Gaussian filter of variance `pass_count`, with edge pixels repeated."""
    for _ in range(pass_count):
        image = apply_binomial_filter(image)
    return image


@kernel
def apply_binomial_filter(image: Array) -> Array:
    """Convolve with [1, 4, 6, 4, 1] / 16 along both axes."""
    height, width = image.shape
    result = np.empty((height, width), np.float32)
    padded = np.empty(width + 4, np.float32)
    inner = padded[2:]
    four, six, scale = np.float32(4), np.float32(6), np.float32(1 / 256)
    for y in range(height):
        a, b, c = image[max(y - 2, 0)], image[max(y - 1, 0)], image[y]
        d, e = image[min(y + 1, height - 1)], image[min(y + 2, height - 1)]
        for x in range(width):
            inner[x] = a[x] + e[x] + four * (b[x] + d[x]) + six * c[x]
        padded[0] = padded[1] = inner[0]
        inner[width] = inner[width + 1] = inner[width - 1]
        out = result[y]
        for x in range(width):
            outer, adjacent = padded[x] + padded[x + 4], padded[x + 1] + padded[x + 3]
            out[x] = scale * (outer + four * adjacent + six * padded[x + 2])
    return result


@kernel
def compute_color_distance(first: Array, second: Array) -> Array:
    """The Euclidean distance between planes, with chroma counted double."""
    channel_count, height, width = first.shape
    distance = np.zeros(height * width, np.float32)
    for channel in range(channel_count):
        a, b, weight = (
            first[channel].ravel(),
            second[channel].ravel(),
            np.float32(4 if channel else 1),
        )
        for i in range(distance.size):
            distance[i] += weight * (a[i] - b[i]) ** 2
    for i in range(distance.size):
        distance[i] = np.sqrt(distance[i])
    return distance.reshape(height, width)


def compute_gradient_magnitude(image: Array) -> Array:
    """By central differences, with edge pixels repeated; smoothed by `blur_image`."""
    return blur_image(_differentiate_image(image))


@kernel
def _differentiate_image(image: Array) -> Array:
    height, width = image.shape
    result, padded = np.empty((height, width), np.float32), np.empty(width + 2, np.float32)
    for y in range(height):
        above, row, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
        for x in range(width):
            padded[x + 1] = row[x]
        padded[0], padded[width + 1], out = row[0], row[width - 1], result[y]
        for x in range(width):
            dx, dy = padded[x + 2] - padded[x], below[x] - above[x]
            out[x] = np.float32(0.5) * np.sqrt(dx * dx + dy * dy)
    return result


@kernel
def dilate_image(image: Array, radius: int) -> Array:
    """The maximum over a square window; `image` must be nonnegative."""
    height, width = image.shape
    result = np.zeros_like(image)
    vertical = np.zeros_like(image)
    # Flattened, because rows of bytes are too short to amortize the setup of a SIMD loop.
    source, target = image.ravel(), vertical.ravel()
    for step in range(-min(radius, height - 1), min(radius, height - 1) + 1):
        _update_maximum(target[max(step, 0) * width :], source[max(-step, 0) * width :])
    source, target = vertical.ravel(), result.ravel()
    for step in range(-min(radius, width - 1), min(radius, width - 1) + 1):
        _update_maximum(target[max(step, 0) :], source[max(-step, 0) :])
    for y in range(height):  # at the border columns, the flat pass wrapped into adjacent rows
        for i in range(min(radius, width)):
            for x in (i, width - 1 - i):
                maximum = vertical[y, x]
                for neighbor in range(max(x - radius, 0), min(x + radius + 1, width)):
                    maximum = max(maximum, vertical[y, neighbor])
                result[y, x] = maximum
    return result


@kernel
def _update_maximum(target: Array, source: Array) -> None:
    for i in range(min(target.size, source.size)):
        target[i] = source[i] if source[i] > target[i] else target[i]


def erode_mask(mask: Array, radius: int) -> Array:
    """Binary erosion by a square; pixels outside the border count as True."""
    return ~dilate_image(~mask, radius)


def compute_temporal_quantile(stack: Array, weights: Array, level: float) -> Array:
    """The weighted quantile along axis 0 of `stack` (frames, channels, h, w).

    `weights` (frames, h, w) apply to every channel.
    """
    frame_count, channel_count = stack.shape[:2]
    values = stack.reshape(frame_count, channel_count, -1)
    flat = _bisect_quantile(values, weights.reshape(frame_count, -1), level)
    return flat.reshape(stack.shape[1:])


@kernel
def _bisect_quantile(stack: Array, weights: Array, level: float) -> Array:
    """Bisection, unlike sorting, has the same control flow for every pixel, so it vectorizes."""
    frame_count, channel_count, pixel_count = stack.shape
    result = np.empty((channel_count, pixel_count), np.float32)
    block_size = 512
    target, step = np.empty(block_size, np.float32), np.empty(block_size, np.float32)
    below, estimate = np.empty(block_size, np.float32), np.empty(block_size, np.float32)
    zero, half = np.float32(0), np.float32(0.5)
    for start in range(0, pixel_count, block_size):
        size = min(block_size, pixel_count - start)
        for channel in range(channel_count):
            for i in range(size):
                estimate[i], step[i], target[i] = np.inf, -np.inf, zero
            for frame in range(frame_count):
                values, frame_weights = stack[frame, channel][start:], weights[frame][start:]
                for i in range(size):
                    estimate[i] = values[i] if values[i] < estimate[i] else estimate[i]
                    step[i] = values[i] if values[i] > step[i] else step[i]
                    target[i] += np.float32(level) * frame_weights[i]
            for i in range(size):
                step[i] = half * (step[i] - estimate[i])
                estimate[i] += step[i]
            for _ in range(9):
                for i in range(size):
                    below[i] = zero
                for frame in range(frame_count):
                    values, frame_weights = stack[frame, channel][start:], weights[frame][start:]
                    for i in range(size):
                        weight = frame_weights[i]
                        below[i] += weight if values[i] <= estimate[i] else zero
                for i in range(size):
                    step[i] *= half
                    estimate[i] += step[i] if below[i] < target[i] else -step[i]
            out = result[channel][start:]
            for i in range(size):
                out[i] = estimate[i]
    return result
