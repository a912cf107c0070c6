"""Removal of hard cast shadows from a mask.

Per pixel, such a shadow is indistinguishable from a dark object. As a region, it protrudes from
the object that casts it, is wider than it is tall, and attenuates the background uniformly.
"""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.video.filters import blur_image, dilate_image, erode_mask
from ranksplit.video.regions import find_regions

MIN_SHADOW_RATIO = 0.35  # ambient light leaves at least this fraction of the luma
_MIN_AREA = 100
_MIN_ASPECT_RATIO = 1.5  # width over height
_MAX_ROUGHNESS = 0.04  # mean local variation of the luma ratio


def remove_cast_shadows(mask: Array, ratio: Array, nonshadow: Array) -> Array:
    """`ratio` is the frame's luma over the background's; `nonshadow` is 1 where no shadow fits."""
    seeds = blur_image(nonshadow) > 0.5
    body = dilate_image(_fill_between_seeds(mask, seeds, find_regions(mask).runs), 1)
    candidates = find_regions(mask & ~body)
    left, top, right, bottom = candidates.compute_boxes().T
    is_shadow = candidates.compute_areas() > _MIN_AREA
    is_shadow &= right - left > _MIN_ASPECT_RATIO * (bottom - top)
    if not is_shadow.any():
        return mask
    ratio = np.ascontiguousarray(ratio)
    near_body = dilate_image(body, 1)
    interior = (erode_mask(mask, 2) & ~near_body).astype(np.float32)
    roughness = candidates.sum_excess(interior * np.abs(ratio - blur_image(ratio)))
    is_shadow &= candidates.sum_excess(near_body.astype(np.float32)) > 0
    is_shadow &= roughness <= _MAX_ROUGHNESS * candidates.sum_excess(interior)
    return np.asarray(mask & ~candidates.to_mask(is_shadow))


@kernel
def _fill_between_seeds(mask: Array, seeds: Array, runs: Array) -> Array:
    """The pixels of `mask` that lie between two `seeds`, along a column or a row."""
    height, width = mask.shape
    filled = np.empty_like(mask)
    reached = np.zeros(width, np.bool_)
    for y in range(height):
        mask_row, seed_row, out = mask[y], seeds[y], filled[y]
        for x in range(width):
            out[x] = reached[x] = mask_row[x] & (seed_row[x] | reached[x])
    reached = np.zeros(width, np.bool_)
    for y in range(height - 1, -1, -1):
        mask_row, seed_row, out = mask[y], seeds[y], filled[y]
        for x in range(width):
            reached[x] = mask_row[x] & (seed_row[x] | reached[x])
            out[x] &= reached[x]
    for run in range(len(runs)):
        y, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        while start < stop and not seeds[y, start]:
            start += 1
        while start < stop and not seeds[y, stop - 1]:
            stop -= 1
        for x in range(start, stop):
            filled[y, x] = True
    return filled
