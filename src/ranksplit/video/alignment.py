"""Alignment of the key frames of a scene to one reference view."""

from collections.abc import Sequence

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.linalg.warping import compute_homography_flow, find_valid_pixels, warp_bilinear
from ranksplit.video.registration import IDENTITY, ReferenceView


def register_key_frames(planes: Array, pool: ThreadPool) -> list[Array]:
    """The homography from the most typical of `planes` to each; the identity if none is found."""
    sample = planes[:, 0, ::4, ::4]
    errors = np.abs(sample - np.median(sample, axis=0)).mean(axis=(1, 2))
    reference = ReferenceView(planes[np.argmin(errors), 0].copy())
    reference.register_frame(reference.luma)  # selects its patches once, not in every thread
    homographies = pool.map(reference.register_frame, planes[:, 0])
    return [IDENTITY if homography is None else homography for homography in homographies]


def align_planes(planes: Array, homographies: Sequence[Array], pool: ThreadPool) -> Array:
    """Resample `planes` in place; return the mask (frames, h, w) of the pixels that each shows."""
    valid = np.ones(planes[:, 0].shape, bool)

    def align_frame(index: int) -> None:
        if homographies[index] is not IDENTITY:
            flow = compute_homography_flow(homographies[index], *planes.shape[2:])
            planes[index], valid[index] = (
                warp_bilinear(planes[index], flow),
                find_valid_pixels(flow),
            )

    list(pool.map(align_frame, range(len(planes))))
    return valid
