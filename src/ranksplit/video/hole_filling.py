"""The background of a frame from a moving camera: the frame, with its objects painted over.

Any resampled image is blurrier than the frame, and misaligned where there is parallax, so other
images are used only behind the objects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.linalg.warping import interpolate_weighted
from ranksplit.video.filters import blur_image, dilate_image
from ranksplit.video.planes import COMPILED_DTYPES, convert_values

_SAMPLES_PER_PIXEL = 3  # the fewest for a median that rejects an object missed in one image


class RegisteredImage(NamedTuple):
    """An image, the homography from a frame to it, and a coarse mask of its visible background."""

    image: Array
    homography: Array
    visible: Array


def fill_from_images(
    frame: Array, hole: Array, factor: int, sources: Sequence[RegisteredImage], dtype: DTypeLike
) -> Array:
    """Replace the pixels of `frame` under `hole` from `sources`, in order of preference.

    `hole` and each `visible` have one entry for `factor` x `factor` pixels. Pixels that no source
    shows are interpolated.
    """
    result = convert_values(frame, dtype)
    if not hole.any():
        return result
    coarse_opacity = np.minimum(2 * blur_image(dilate_image(hole, 1).astype(np.float32)), 1)
    top, left = np.maximum(np.argwhere(coarse_opacity).min(axis=0) - 1, 0)
    bottom, right = np.argwhere(coarse_opacity).max(axis=0) + 2
    box = np.s_[top * factor : bottom * factor, left * factor : right * factor]
    height, width = frame[box].shape[:2]
    opacity = np.pad(coarse_opacity, (0, 2), mode="edge")[top:bottom, left:right]
    opacity = opacity.repeat(factor, 0).repeat(factor, 1)[:height, :width]
    # Values are relative to `offset` and `scale`, so that single precision suffices for any dtype.
    offset = float(frame[box].min())
    scale = float(frame[box].max()) - offset or abs(offset) or 1.0
    original = (
        ((frame[box] - np.float64(offset)) / scale).astype(np.float32).reshape(height, width, -1)
    )
    samples = np.zeros((_SAMPLES_PER_PIXEL, *original.shape), np.float32)
    counts = np.where(opacity > 0, 0, _SAMPLES_PER_PIXEL).astype(np.uint8)
    translation = np.array([[1, 0, left * factor], [0, 1, top * factor], [0, 0, 1]])
    for image, homography, visible in sources:
        pixels = image if image.dtype in COMPILED_DTYPES else image.astype(float)
        pixels = np.ascontiguousarray(pixels).reshape(*frame.shape[:2], -1)
        pixels.flags.writeable = False  # of this view only; avoids a second numba specialization
        _collect_samples(
            pixels, homography @ translation, visible, factor, offset, scale, samples, counts
        )
    first, second, third = samples
    median = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    fill = np.where((opacity > 0)[..., None], median, original)
    if not counts.all():
        interpolated = interpolate_weighted(
            fill.transpose(2, 0, 1), (counts > 0).astype(np.float32)
        )
        fill = np.where((counts > 0)[..., None], fill, interpolated.transpose(1, 2, 0))
    blended = (original + opacity[..., None] * (fill - original)) * np.float64(scale) + offset
    result[box] = convert_values(blended, dtype).reshape(frame[box].shape)
    return result


@kernel
def _collect_samples(
    image: Array,
    homography: Array,
    visible: Array,
    factor: int,
    offset: float,
    scale: float,
    samples: Array,
    counts: Array,
) -> None:
    """Append a sample of `image` to each pixel that needs one. It also fills the later slots."""
    height, width, channel_count = image.shape
    a, b, c, d, e, f, g, h, i = homography.ravel()
    for row in range(counts.shape[0]):
        for column in range(counts.shape[1]):
            count = counts[row, column]
            if count == _SAMPLES_PER_PIXEL:
                continue
            depth = g * column + h * row + i
            x, y = (a * column + b * row + c) / depth, (d * column + e * row + f) / depth
            if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
                continue
            left, top = int(x), int(y)
            if not visible[
                min(top // factor, len(visible) - 1), min(left // factor, visible.shape[1] - 1)
            ]:
                continue
            right, bottom, u, v = (
                min(left + 1, width - 1),
                min(top + 1, height - 1),
                x - left,
                y - top,
            )
            for k in range(channel_count):
                upper = (1 - u) * image[top, left, k] + u * image[top, right, k]
                lower = (1 - u) * image[bottom, left, k] + u * image[bottom, right, k]
                for slot in range(count, _SAMPLES_PER_PIXEL):
                    samples[slot, row, column, k] = (upper + v * (lower - upper) - offset) / scale
            counts[row, column] = count + 1
