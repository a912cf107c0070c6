"""Dense optical flow between consecutive frames, and the part of it that the camera causes."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.linalg.warping import build_pyramid, double_image
from ranksplit.video.homography import fit_homography
from ranksplit.video.patches import PATCH_SIZE, interleave_rows, make_patch_grid, track_patches

_STRIDE = 4
_MIN_LEVEL_SIDE = 12
_MIN_TEXTURE, _MAX_MISMATCH = 0.5, 0.5
_MIN_TEXTURED_FRACTION = 0.5
_TOLERANCE = 0.4  # pixels


type Levels = list[tuple[Array, Array]]


class Motion(NamedTuple):
    """The motion from one image to another, in pixels of the finest level.

    Attributes
    ----------
    field : (2, h / 4, w / 4)
        The displacement of each cell of 4 x 4 pixels.
    homography : (3, 3)
        The dominant motion, which is taken to be the camera's.
    support : float
        The fraction of the textured patches that follow `homography`.
    """

    field: Array
    homography: Array
    support: float


def prepare_levels(luma: Array) -> Levels:
    """For each level of a pyramid, the interleaved image and its grid of patches."""
    return [
        (interleave_rows(level[0]), make_patch_grid(level.shape[1:], _STRIDE))
        for level in build_pyramid(luma[None], _MIN_LEVEL_SIDE)
    ]


def estimate_motion(source: Levels, target: Levels) -> Motion:
    """Track patches from the coarsest level to the finest."""
    field = np.zeros((2, *source[-1][1].shape[:2]), np.float32)
    for (first, corners), (second, _) in zip(source[::-1], target[::-1], strict=True):
        rows, columns = corners.shape[:2]
        initial = 2 * double_image(field, rows, columns).transpose(1, 2, 0)
        matches = track_patches(first, second, corners, initial)
        field = _filter_median(np.ascontiguousarray(matches.displacements.T).reshape(2, rows, -1))
    is_textured = matches.texture > _MIN_TEXTURE
    is_matched = is_textured & (matches.mismatch < _MAX_MISMATCH)
    centers = corners.reshape(-1, 2) + (PATCH_SIZE - 1) / 2
    homography, support = fit_homography(centers, matches.displacements, is_matched, _TOLERANCE)
    # On a plain background, one object has all the texture, but it is not the view.
    voter_count = max(float(is_textured.sum()), _MIN_TEXTURED_FRACTION * len(centers))
    return Motion(field, homography, support * float(is_matched.sum()) / voter_count)


@kernel
def _filter_median(field: Array) -> Array:
    """The median of three along each axis, which removes isolated mismatches."""
    _, height, width = field.shape
    result, padded = np.empty_like(field), np.empty(width + 2, np.float32)
    for axis in range(2):
        for y in range(height):
            a, b, c = (
                field[axis, max(y - 1, 0)],
                field[axis, y],
                field[axis, min(y + 1, height - 1)],
            )
            for x in range(width):
                padded[x + 1] = max(min(a[x], b[x]), min(max(a[x], b[x]), c[x]))
            padded[0], padded[width + 1] = padded[1], padded[width]
            out = result[axis, y]
            for x in range(width):
                low, high = min(padded[x], padded[x + 1]), max(padded[x], padded[x + 1])
                out[x] = max(low, min(high, padded[x + 2]))
    return result
