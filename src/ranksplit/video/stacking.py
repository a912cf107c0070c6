"""The mean of registered images at full resolution, with their objects left out."""

from collections.abc import Sequence

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.linalg.warping import compute_homography_flow, warp_lanczos
from ranksplit.video.planes import Downsampler
from ranksplit.video.registration import IDENTITY

_SUFFICIENT_SAMPLE_COUNT = 8


def stack_images(
    images: Sequence[Array], homographies: Sequence[Array], visible: Array, downsampler: Downsampler
) -> Array:
    """The mean (H, W, channels) of `images` where they are `visible`, in the units of planes.

    `homographies` map the result to each image. `visible` (images, h, w) is in the result's view,
    at the resolution of planes. Pixels that are never visible are NaN.
    """
    height, width = downsampler.frame_shape[:2]
    counts, selected = np.zeros(visible.shape[1:], np.float32), []
    for index, mask in enumerate(visible):
        # Resampling is slow, so it is done only while some pixels have few samples.
        needed = counts < (_SUFFICIENT_SAMPLE_COUNT if index < _SUFFICIENT_SAMPLE_COUNT else 1)
        if homographies[index] is IDENTITY or (needed & mask).any():
            counts += mask
            selected.append(index)
    total = np.zeros((height, width * downsampler.planes_shape[0]), np.float32)
    divisor = np.where(counts > 0, counts, np.float32(np.nan))
    for index in selected:
        rows, offset, gain = downsampler.prepare_rows(images[index])
        if homographies[index] is not IDENTITY:
            rows = warp_rows(rows, width, homographies[index])
        weights = visible[index] * gain / divisor
        _accumulate_rows(rows, offset, weights, downsampler.factor, width, total)
    return total.reshape(height, width, -1)


def warp_rows(rows: Array, width: int, homography: Array) -> Array:
    """Resample an image (H, `width` * channels) at the positions that `homography` gives."""
    image = rows.reshape(len(rows), width, -1).transpose(2, 0, 1).astype(np.float32, "C")
    warped = warp_lanczos(image, compute_homography_flow(homography, len(rows), width))
    rows = np.ascontiguousarray(warped.transpose(1, 2, 0)).reshape(rows.shape)
    rows.flags.writeable = False
    return rows


@kernel
def _accumulate_rows(
    rows: Array, offset: np.float32, weights: Array, factor: int, width: int, total: Array
) -> None:
    """total += (rows - offset) * weights, where each weight applies to a cell of pixels."""
    length = rows.shape[1]
    columns, line = np.empty(length, np.uint32), np.empty(length, np.float32)
    for i in range(length):
        columns[i] = min(i // (length // width * factor), weights.shape[1] - 1)
    for y in range(len(rows)):
        if y % factor == 0 and y // factor < len(weights):
            cell_weights = weights[y // factor]
            for i in range(length):
                line[i] = cell_weights[columns[i]]
        row, out = rows[y], total[y]
        for i in range(length):
            out[i] += line[i] * (np.float32(row[i]) - offset)
