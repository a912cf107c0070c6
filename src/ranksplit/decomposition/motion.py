"""Weights of MAMR and RMAMR, which are low where a frame differs from the nearest anchor frame."""

import numpy as np

from ranksplit._utils.arrays import get_float_dtype
from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import compute_median

_ANCHOR_SPACING = 30  # frames


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def compute_motion_weights(frames: Array, observed: Array | None) -> Array:
    """Return 1 / (1 + (v / (3 median v))^4), where v is the 3x3 mean of the absolute difference."""
    from scipy.ndimage import correlate1d

    frame_count, dtype = len(frames), get_float_dtype(frames.dtype)
    anchors = np.arange(_ANCHOR_SPACING // 2, frame_count, _ANCHOR_SPACING)
    if len(anchors) < 2:
        anchors = np.array([0, frame_count - 1])
    distances = abs(np.arange(frame_count)[:, None] - anchors)
    nearest_anchors = anchors[np.where(distances == 0, frame_count, distances).argmin(axis=1)]

    motion = np.empty(frames.shape, np.finfo(dtype).dtype)
    for index, anchor in enumerate(nearest_anchors):
        difference = abs(np.subtract(frames[index], frames[anchor], dtype=dtype))
        if observed is not None:
            difference[~(observed[index] & observed[anchor])] = 0
        for axis in range(min(difference.ndim, 2)):
            # The running sum of uniform_filter would overflow, and leave zeros inexact.
            difference = correlate1d(difference / 3, np.ones(3), axis, mode="nearest")
        motion[index] = difference

    median_motion = compute_median(motion.reshape(-1)[:: motion.size // 2**16 * 2 + 1])
    if median_motion == 0:
        weights = (motion == 0).astype(motion.dtype)
    else:
        motion /= 3 * median_motion
        for _ in range(2):
            motion *= motion
        weights = np.maximum(1 / (1 + motion), 1e-30, out=motion)
    return np.asarray(weights if observed is None else weights * observed)
