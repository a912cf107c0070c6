"""Detection of specks and pinholes in a bilevel scan, as opposed to punctuation."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.text_lines import FOOTPRINT, measure_components

_MIN_GLYPH_AREA = 12
_MIN_SPECK_COUNT = 5


def is_bilevel(pixels: Array) -> bool:
    """Return whether `pixels` (..., channels) is gray and has exactly two values."""
    first = pixels[..., :1]
    low, high = first.min(), first.max()
    return bool(low < high and ((first == low) | (first == high)).all() and (pixels == first).all())


def is_halftone(stack: Array) -> bool:
    """Return whether bilevel (n, H, W, channels) pixels alternate as only dithering makes them."""
    return bool(np.mean(stack[:, :, 1:] != stack[:, :, :-1]) > 0.3)


def _label_components(mask: Array, connectivity: Array | None) -> tuple[Array, Array]:
    """Return the labels of `mask`, and the table of `measure_components`."""
    labels, count = ndimage.label(mask, connectivity)
    return labels, measure_components(labels, count)


def _measure_text(labels: Array, table: Array) -> tuple[float, float]:
    """Return the median stem width and glyph height, or typical ones for a blank page."""
    is_glyph = table[:, 4] >= _MIN_GLYPH_AREA
    if not is_glyph.any():
        return 3.0, 20.0
    transitions = np.flatnonzero(np.diff(is_glyph[labels], axis=1, prepend=False, append=False))
    run_lengths, heights = transitions[1::2] - transitions[::2], table[:, 2] - table[:, 0]
    return float(np.median(run_lengths)), float(np.quantile(heights[is_glyph], 0.7))


def detect_specks(page: Array) -> Array:
    """Return the (H, W) mask of the pixels to invert in a bilevel `page` (H, W, channels).

    A dot is at least as wide as a stroke, and lies next to a glyph or in a row of dots.
    """
    ink = page[..., 0] == page.min()
    ink ^= ink.mean() > 0.5
    labels, table = _label_components(ink, FOOTPRINT)
    area = table[:, 4]
    stroke_width, height = _measure_text(labels, table)
    min_dot_area = min(int(0.7 * stroke_width**2), 2 * _MIN_GLYPH_AREA)
    is_small = (area > 0) & (area < np.clip(3 * stroke_width**2, _MIN_GLYPH_AREA, 50))
    dots, glyphs = (is_small & (area >= min_dot_area))[labels], ink & ~is_small[labels]
    near_text = ndimage.maximum_filter(glyphs, (2 * int(0.4 * height) + 1, 2 * int(height) + 1))
    dot_rows = ndimage.maximum_filter1d(dots, 2 * int(0.6 * height) + 1)
    supported = ndimage.binary_propagation(dots & near_text, mask=dot_rows)
    is_speck = is_small & (np.bincount(labels[supported & dots], minlength=len(area)) == 0)
    is_speck &= ((table[:, :2] > 0) & (table[:, 2:4] < ink.shape)).all(axis=1)  # not cropped
    hole_labels, hole_table = _label_components(~ink, None)
    is_hole = (hole_table[:, 4] > 0) & (hole_table[:, 4] < 0.5 * min_dot_area)
    is_speckled = np.count_nonzero(is_speck) >= _MIN_SPECK_COUNT
    return np.asarray((is_speck[labels] | is_hole[hole_labels]) & is_speckled)
