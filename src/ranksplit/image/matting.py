"""Segmentation of an overlay of known color, with its antialiasing, outline and chroma bleeding."""

import numpy as np
import skimage
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.pyramid import blur_planes
from ranksplit.image.text_lines import (
    FOOTPRINT,
    TextLine,
    compute_color_distance,
    measure_components,
)

_COLOR_TOLERANCE = 14  # allows for JPEG error, in YCbCr


def _estimate_background(distance: Array, window: int) -> Array:
    """Return a local percentile of `distance`, high enough to ignore the pixels of bold text."""
    levels, footprint = distance.clip(0, 255).astype(np.uint8), np.ones((window, window), bool)
    return np.asarray(skimage.filters.rank.percentile(levels, footprint, p0=0.6))


def segment_color(planes: Array, color: Array) -> Array:
    """Mask the pixels of `color`, and the connected ones that are nearer to it than to the rest."""
    distance = compute_color_distance(np.ascontiguousarray(planes), color)
    limit = np.clip(0.4 * _estimate_background(distance, 15), _COLOR_TOLERANCE, 60)
    seeds = distance < np.maximum(0.7 * limit, _COLOR_TOLERANCE)
    return np.asarray(ndimage.binary_propagation(seeds, FOOTPRINT, distance < limit))


def _select_glyphs(mask: Array, line: TextLine) -> tuple[Array, Array]:
    """Return the components of `mask` within the height of `line`, and those aligned with it."""
    labels, count = ndimage.label(mask, FOOTPRINT)
    top, left, bottom, right, area = measure_components(labels, count).T[:5]
    height, reach = line.glyph_height, 0.45 * line.glyph_height + 1  # of ascenders and descenders
    fits = (top >= line.box[0] - reach) & (bottom <= line.box[2] + reach) & (area > 0)
    fits &= (bottom > line.box[0]) & (top < line.box[2])
    is_aligned = fits & (np.abs(bottom - line.baseline) <= 1 + 0.04 * height)
    is_aligned &= (bottom - top > 0.65 * height) & (right - left < 3 * height)
    return fits[labels], is_aligned[labels]


def segment_line(planes: Array, line: TextLine) -> Array:
    """Mask the glyphs of `line` in `planes`, and those that continue it to either side."""
    top, left, bottom, right = line.box
    height = line.glyph_height
    distance = compute_color_distance(np.ascontiguousarray(planes), line.color)
    background = _estimate_background(distance, 2 * int(0.7 * height) + 1)
    limit = np.minimum(0.55 * background, 0.6 * line.contrast)
    opaque = distance < _COLOR_TOLERANCE
    # A glyph that merges with the background at one threshold is separate at a lower one.
    masks = [opaque | (distance < fraction * limit) for fraction in (1, 0.7, 0.4)]
    fitting, aligned = np.any([_select_glyphs(mask, line) for mask in masks], axis=0)
    has_glyph = (aligned & masks[1]).any(axis=0)
    has_glyph[left:right] = True
    runs, _ = ndimage.label(ndimage.maximum_filter1d(has_glyph, 2 * int(1.5 * height) + 1))
    first, last = np.flatnonzero(has_glyph & (runs == runs[left]))[[0, -1]]
    columns = np.arange(len(runs))
    overhang = np.maximum(first - columns, columns - last)
    # A region thicker than any stroke is background of the same color, which hides the text.
    is_thick = ndimage.grey_opening(masks[2], 2 * int(0.25 * height) + 3)
    text = ((fitting & (overhang < height)) | (masks[2] & (overhang <= 0))) & ~is_thick
    text[: max(top - 1, 0)] &= fitting[: max(top - 1, 0)]
    text[bottom + 1 :] &= fitting[bottom + 1 :]
    seeds = text & np.where(overhang <= 0, masks[1], masks[2])
    return np.asarray(ndimage.binary_propagation(seeds, FOOTPRINT, text))


def add_fringe(
    planes: Array, mask: Array, min_width: int, max_width: int, min_step: float
) -> Array:
    """Dilate `mask` to the last ring whose color differs systematically from the pixels beyond."""
    distance = np.ceil(ndimage.distance_transform_edt(~mask) - 0.25)
    for width in range(max_width, min_width, -1):
        outside = (distance > width).astype(np.float32)
        weights = blur_planes(outside, 0.8)
        ring = (distance == width) & (weights > 0.1)
        if ring.any():
            steps = planes[:, ring] - blur_planes(planes * outside, 0.8)[:, ring] / weights[ring]
            standard_error = np.sqrt(steps.var(axis=1).sum() / ring.sum())
            if np.linalg.norm(steps.mean(axis=1)) > min_step + 4 * standard_error:
                return np.asarray(distance <= width)
    return np.asarray(distance <= min_width)
