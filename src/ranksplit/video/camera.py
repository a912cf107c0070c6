"""Whether a camera travels (pans, zooms or is carried), or keeps its view, possibly with shake."""

from collections.abc import Sequence

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.warping import (
    build_pyramid,
    compute_homography_flow,
    find_valid_pixels,
    warp_bilinear,
)
from ranksplit.video.filters import blur_image
from ranksplit.video.flow import estimate_motion, prepare_levels
from ranksplit.video.patches import track_patches
from ranksplit.video.planes import Downsampler
from ranksplit.video.registration import IDENTITY, compute_quadrant_displacements

BLOCK_LENGTH = 16  # frames per test
MIN_FIXED_LENGTH = 3 * BLOCK_LENGTH  # a shorter pause is part of the motion around it
_MIN_SIDE = 48
_SAMPLE_COUNT = 500
_MIN_TRAVEL = 0.01  # of the shorter side, per block
_MIN_STRAIGHTNESS = 0.3  # largest displacement over path length; shake is far lower
_MIN_SUPPORT = 0.33
_MAX_STATIC_FRACTION = 0.4  # a watermark or a dashboard is static in a moving view
_VOTE_INTERVAL, _MIN_VOTE_RATIO = 4, 3.5


def is_camera_traveling(frames: Sequence[Array]) -> bool:
    """True if the consecutive `frames` show steady camera motion.

    The dominant motion may be that of water or of a large object. It is attributed to the camera
    only if it explains many more pixels than no motion does.
    """
    downsampler = Downsampler.from_frames([frames[0], frames[-1]], _SAMPLE_COUNT)

    def shrink_frame(index: int) -> Array:
        return build_pyramid(downsampler.convert_frame(frames[index])[:1], _MIN_SIDE)[-1]

    first, last = shrink_frame(0), shrink_frame(-1)
    min_travel = _MIN_TRAVEL * min(first.shape[1:])
    levels = prepare_levels(first[0])
    image, corners = levels[0]
    matches = track_patches(image, prepare_levels(last[0])[0][0], corners.reshape(-1, 2))
    is_static = (np.hypot(*matches.displacements.T) < min_travel / 2) & (matches.mismatch < 0.5)
    is_textured = matches.texture > 1
    if is_static[is_textured].sum() >= _MAX_STATIC_FRACTION * is_textured.sum():
        return False
    homography, steps, supports, votes = IDENTITY, [], [], np.zeros(2)
    for index in range(1, len(frames)):
        current = shrink_frame(index)
        previous_levels, levels = levels, prepare_levels(current[0])
        motion = estimate_motion(previous_levels, levels)
        homography = motion.homography @ homography
        steps.append(compute_quadrant_displacements(motion.homography, first.shape[1:]))
        supports.append(motion.support)
        if index % _VOTE_INTERVAL == 0 or index == len(frames) - 1:
            votes += _count_votes(first, current, homography)
            travel = np.linalg.norm(np.cumsum(steps, axis=0), axis=-1).mean(axis=1).max()
            path_length = np.linalg.norm(steps, axis=-1).sum(axis=0).mean()
            is_steady = travel >= _MIN_STRAIGHTNESS * path_length or path_length < min_travel
            is_dominant = np.median(supports) > _MIN_SUPPORT
            if not (is_steady and is_dominant and votes[0] >= votes[1]):
                return False
    # Waves move together for a few frames, so a short test requires a larger majority.
    min_ratio = _MIN_VOTE_RATIO * max(BLOCK_LENGTH / len(frames), 1)
    return bool(steps and travel > min_travel and votes[0] > min_ratio * votes[1])


def _count_votes(first: Array, second: Array, homography: Array) -> tuple[int, int]:
    """The number of pixels that `homography` predicts much better, and worse, than no motion."""
    flow = compute_homography_flow(homography, *first.shape[1:])
    valid = find_valid_pixels(flow)

    def compute_error(image: Array) -> Array:
        # Automatic exposure reacts to a large object, and would hide that the rest is static.
        gain = np.median((np.abs(first) + 1) / (np.abs(image) + 1))
        return np.asarray(blur_image(np.abs(gain * image - first)[0])[valid] + 2)

    moving, static = compute_error(warp_bilinear(second, flow)), compute_error(second)
    return int(np.count_nonzero(static > 2 * moving)), int(np.count_nonzero(moving > 2 * static))
