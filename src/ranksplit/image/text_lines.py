"""Detection of horizontal lines of uniformly colored text.

The image is thresholded at several distances from each color of a lattice. Connected components of
similar height are chained into lines, and each line is scored on its geometry and its colors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.pool import open_thread_pool
from ranksplit.image.pixels import convert_to_rgb, convert_to_ycbcr

FOOTPRINT = np.ones((3, 3), bool)
"""The 8-connected neighborhood."""

_COLOR_DISTANCES = (10, 22, 40, 62, 90)
_MIN_GLYPH_HEIGHT = 6
_MIN_GLYPH_COUNT = 3


@dataclass(frozen=True)
class TextLine:
    """A candidate line; `box` is (top, left, bottom, right), and `score` the log-odds of text."""

    box: Array
    baseline: float
    glyph_height: float
    color: Array
    contrast: float
    score: float

    def transform(self, factor: int, top: int = 0, left: int = 0) -> Self:
        """Return the line in an image enlarged by `factor`, then cropped at `top` and `left`."""
        return replace(
            self,
            box=self.box * factor - [top, left, top, left],
            baseline=self.baseline * factor - top,
            glyph_height=self.glyph_height * factor,
        )


def expand_box(box: Array, margin: int, horizontal_margin: int = 0) -> tuple[slice, slice]:
    """Return the slices of `box` with `margin` all round, and `horizontal_margin` more sideways."""
    top, left, bottom, right = box
    side_margin = margin + horizontal_margin
    rows = slice(max(top - margin, 0), bottom + margin)
    return rows, slice(max(left - side_margin, 0), right + side_margin)


@kernel
def compute_color_distance(planes: Array, color: Array) -> Array:
    """Return the Euclidean distance (H, W) of each pixel of `planes` from `color`."""
    squares = np.zeros(planes.shape[1:], np.float32)
    for channel in range(len(planes)):
        for y in range(len(squares)):
            for x in range(squares.shape[1]):
                squares[y, x] += (planes[channel, y, x] - np.float32(color[channel])) ** 2
    return np.sqrt(squares)


@kernel
def measure_components(labels: Array, count: int) -> Array:
    """Return each label's top, left, bottom, right, area, and vertical and horizontal runs."""
    table = np.zeros((count + 1, 7), np.int64)
    table[:, :2] = labels.size
    for y in range(len(labels)):
        for x in range(labels.shape[1]):
            n = labels[y, x]
            if n:
                table[n, 0], table[n, 1] = min(table[n, 0], y), min(table[n, 1], x)
                table[n, 2], table[n, 3] = y + 1, max(table[n, 3], x + 1)
                table[n, 4] += 1
                table[n, 5] += (y == 0) | (labels[y - 1, x] == 0)
                table[n, 6] += (x == 0) | (labels[y, x - 1] == 0)
    return table


@kernel
def _chain_glyphs(boxes: Array) -> Array:
    """Return a line index for each of `boxes`, which are sorted by their left edge."""
    lines = np.arange(len(boxes))
    for i in range(len(boxes)):
        top, _, bottom, right = boxes[i]
        for j in range(i + 1, len(boxes)):
            if boxes[j, 1] > right + 2 * (bottom - top):
                break
            heights = bottom - top, boxes[j, 2] - boxes[j, 0]
            offset = min(abs(boxes[j, 0] - top), abs(boxes[j, 2] - bottom))
            is_similar = max(heights) < 1.6 * min(heights) and offset <= 1 + 0.08 * max(heights)
            if is_similar and boxes[j, 1] >= right - 0.3 * heights[0]:
                lines[j] = min(lines[i], lines[j])
    return lines


def _count_aligned(edges: Array, tolerance: float) -> float:
    """Return the largest soft count of `edges` that agree to within `tolerance`."""
    return float(np.exp(-np.square((edges[:, None] - edges) / tolerance)).sum(axis=1).max())


def _compute_shape_variety(labels: Array, indices: Array, boxes: Array) -> float:
    """Return the mean difference of consecutive glyphs on an 8 x 8 grid; 0 for a repeated shape."""
    fractions = (np.arange(8) + 0.5) / 8
    grid = boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * fractions
    rows, columns = grid.astype(int).swapaxes(0, 1)
    shapes = labels[rows[:, :, None], columns[:, None]] == indices[:, None, None]
    return float(np.mean(shapes[1:] != shapes[:-1]))


def _score_colors(planes: Array, glyphs: Array) -> tuple[Array, float, float]:
    """Return the color of `glyphs`, its contrast, and the evidence that it is an overlay's."""
    near = ndimage.binary_dilation(glyphs, FOOTPRINT)
    ring = ndimage.binary_dilation(near, FOOTPRINT) & ~near
    pixels = planes[:, glyphs]
    if not ring.any():
        return pixels[:, 0], 0.0, -np.inf
    # The pixels farthest from the background are the least blended with it.
    depth = np.linalg.norm(pixels - np.median(planes[:, ring], axis=1, keepdims=True), axis=0)
    color = np.median(pixels[:, depth >= np.median(depth)], axis=1)
    distance = compute_color_distance(np.ascontiguousarray(planes), color)
    low_contrast, contrast = np.quantile(distance[ring], [0.1, 0.5])
    rgb = convert_to_rgb(color)
    score = (
        (5.3 * low_contrast - 7.6 * np.median(distance[glyphs])) / (contrast + 1)
        + 2.1 * np.ptp(rgb) / 255  # saturation
        + 2.4 * np.abs(rgb / 127.5 - 1).max()  # proximity to the surface of the RGB cube
    )
    return color, float(contrast), float(score)


def _score_line(planes: Array, labels: Array, indices: Array, table: Array) -> TextLine | None:
    """Score the components `indices`, whose rows of `measure_components` are `table`.

    The weights are those of a logistic regression on synthetic stamps and clean photographs.
    """
    top, left, bottom, right, area, vertical_runs, horizontal_runs = table.T
    heights, widths = bottom - top, right - left
    height = float(np.median(heights))
    tolerance = 0.7 + 0.02 * height
    baseline_count = _count_aligned(bottom, tolerance)
    runs_per_column = vertical_runs.sum() / widths.sum()  # 1 for bars and blobs, 3 for an E
    if baseline_count < max(2.3, 0.45 * len(table)) or not 1.2 < runs_per_column < 2.8:
        return None
    box = np.array([top.min(), left.min(), bottom.max(), right.max()])
    rows, columns = expand_box(box, 3 + int(height / 4))
    glyphs = np.isin(labels[rows, columns], indices)
    color, contrast, color_score = _score_colors(planes[:, rows, columns], glyphs)
    stroke_widths = 2 * area / (vertical_runs + horizontal_runs)
    clutter = np.count_nonzero(labels[rows, columns]) / area.sum() - 1
    shape_score = (
        2.6 * np.log(baseline_count)
        + 4.4 * _count_aligned(top, tolerance) / len(table)
        + 2.6 * np.mean(vertical_runs > 1.3 * widths)
        + 16.6 * min(_compute_shape_variety(labels, indices, table[:, :4]), 0.3)
        - 1.6 * np.log(0.1 + clutter)
        - 3.5 * stroke_widths.std() / stroke_widths.mean()
        - 3.6 * abs(np.log(np.median(stroke_widths) / height / 0.22))
        - 2.5 * abs(np.log(np.median(widths / heights) / 0.68))
    )
    score = float(shape_score + color_score - 18.5)
    return TextLine(box, float(np.median(bottom)), height, color, contrast, score)


def _find_lines_in_mask(planes: Array, mask: Array) -> Iterator[TextLine]:
    labels, count = ndimage.label(mask, FOOTPRINT)
    table = measure_components(labels, count)
    heights, widths = (table[:, 2:4] - table[:, :2]).T
    is_whole = (table[:, 0] > 0) & (table[:, 2] < len(mask))  # the border aligns what it cuts
    indices = np.flatnonzero(is_whole & (heights >= _MIN_GLYPH_HEIGHT) & (widths < 6 * heights))
    indices = indices[np.argsort(table[indices, 1], kind="stable")]
    lines = _chain_glyphs(table[indices, :4])
    for line_index in np.flatnonzero(np.bincount(lines) >= _MIN_GLYPH_COUNT):
        members = indices[lines == line_index]
        if line := _score_line(planes, labels, members, table[members]):
            yield line


def find_text_lines(planes: Array, color: Array | None = None) -> list[TextLine]:
    """Return the candidate lines in YCbCr `planes`, of `color` if given, by decreasing score."""
    lattice = np.array(list(product((0, 128, 255), repeat=len(planes))), np.float32)

    def find_lines_of_color(center: Array) -> list[TextLine]:
        distance = compute_color_distance(planes, center)
        masks = (distance < limit for limit in _COLOR_DISTANCES)
        return [line for mask in masks if mask.any() for line in _find_lines_in_mask(planes, mask)]

    centers = list(convert_to_ycbcr(lattice.T).T.copy()) if color is None else [color]
    with open_thread_pool() as pool:
        lines = [line for group in pool.map(find_lines_of_color, centers) for line in group]
    return sorted(lines, key=lambda line: -line.score)
