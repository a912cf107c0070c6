"""Detection of the overlays of one image: lines of text, flat marks, or a hinted color."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.flat_marks import detect_flat_marks
from ranksplit.image.graphics import has_palette, is_graphic_content
from ranksplit.image.matting import add_fringe, segment_color, segment_line
from ranksplit.image.pixels import IntensityRange, convert_to_ycbcr
from ranksplit.image.pyramid import reduce_image
from ranksplit.image.text_lines import TextLine, expand_box, find_text_lines

_MAX_SEARCH_PIXELS = 2_200_000
_MIN_SCORE = 0.5
_MIN_SUPPORTED_SCORE = -4.0  # for a line that a hint or a confident line of its style supports


def _make_search_planes(colors: Array, intensity: IntensityRange) -> tuple[Array, int]:
    """Return YCbCr planes of at most `_MAX_SEARCH_PIXELS`, and their downsampling factor."""
    factor = int(np.ceil(np.sqrt(colors[..., 0].size / _MAX_SEARCH_PIXELS)))
    return convert_to_ycbcr(intensity.to_planes(reduce_image(colors, factor))), factor


def _is_document(luma: Array, line: TextLine) -> bool:
    """Return whether `luma` is light, and has no edges but those of dark strokes like `line`."""
    if np.median(luma) < max(line.color[0], 140):
        return False
    paper = ndimage.grey_closing(luma, int(line.glyph_height))
    return bool(np.mean(ndimage.morphological_gradient(paper, 3) > 24) < 0.005)


def _select_lines(lines: list[TextLine], min_score: float) -> list[TextLine]:
    """Return the lines above `min_score`, and weaker ones of the same color and size."""
    confident = [line for line in lines if line.score > min_score]

    def is_supported(line: TextLine) -> bool:
        return line.score > _MIN_SUPPORTED_SCORE and any(
            np.linalg.norm(line.color - other.color) < 15
            and 0.7 < line.glyph_height / other.glyph_height < 1.4
            for other in confident
        )

    return [line for line in lines if line.score > min_score or is_supported(line)]


def _add_line(colors: Array, intensity: IntensityRange, line: TextLine, overlay: Array) -> None:
    """Add `line` and its fringe to the mask `overlay`, unless that already has text there."""
    if overlay[expand_box(line.box, 0)].any(axis=0).mean() > 0.5:
        return
    height = int(line.glyph_height)
    rows, columns = box = expand_box(line.box, 4 + height, 12 * height)
    planes = convert_to_ycbcr(intensity.to_planes(colors[box]))
    text = segment_line(planes, line.transform(1, rows.start, columns.start))
    if text.any():
        overlay[box] |= add_fringe(planes, text, 1, 3 + height // 8, min_step=4)


def _expand_mark(colors: Array, intensity: IntensityRange, mark: Array, min_width: int) -> Array:
    """Return the mask `mark` with its fringe, of at least `min_width` pixels."""
    expanded = mark.copy()
    for rows, columns in ndimage.find_objects(mark.astype(np.uint8)):
        box = expand_box(np.array([rows.start, columns.start, rows.stop, columns.stop]), 8)
        planes = convert_to_ycbcr(intensity.to_planes(colors[box]))
        expanded[box] = add_fringe(planes, mark[box], min_width, 3, min_step=10)
    return expanded


def _find_distinct_color(planes: Array) -> Array | None:
    """Return the most frequent color that is absent from the border of `planes`, if any."""
    bins = (planes // 24).astype(int) + 16
    codes = np.ravel_multi_index(tuple(bins), (32,) * len(planes), mode="clip")
    is_border = np.ones(codes.shape, bool)
    is_border[2:-2, 2:-2] = False
    is_distinct = ~np.isin(codes, codes[is_border])
    if not is_distinct.any():
        return None
    return np.asarray(np.median(planes[:, codes == np.bincount(codes[is_distinct]).argmax()], 1))


def detect_overlay(
    colors: Array, intensity: IntensityRange, color: Array | None = None, is_cropped: bool = False
) -> Array:
    """Return the (H, W) mask of the opaque overlays in `colors` (H, W, channels).

    `color`, in the units of `colors`, and `is_cropped`, true if the image is cropped to an
    overlay, are hints: either one asserts that an overlay exists, which need not be text.
    """
    has_hint = is_cropped or color is not None
    # In a palette image every color is exact, so an exact color is no evidence of a mark.
    can_have_marks = color is None and (is_cropped or not has_palette(colors))
    marks = detect_flat_marks(colors, intensity) if can_have_marks else []
    color = None if color is None else convert_to_ycbcr(intensity.to_planes(color))
    planes, factor = _make_search_planes(colors, intensity)
    lines = find_text_lines(planes, color)
    lines = _select_lines(lines, _MIN_SUPPORTED_SCORE if has_hint else _MIN_SCORE)
    overlay: Array = np.zeros(colors.shape[:2], bool)
    antialiased = overlay.copy()
    if lines and not has_hint and _is_document(planes[0], lines[0]):
        return overlay
    for mark in marks:
        # An aliased mark is complete, but thin antialiased strokes never reach their exact color.
        expanded = _expand_mark(colors, intensity, mark, 0)
        (overlay if np.array_equal(expanded, mark) else antialiased)[expanded] = True
    for line in lines:
        _add_line(colors, intensity, line.transform(factor), overlay)
    overlay |= antialiased
    if not has_hint and overlay.any():
        luma = convert_to_ycbcr(intensity.to_planes(colors[::factor, ::factor]))[0]
        overlay &= not is_graphic_content(luma, overlay[::factor, ::factor])
    if has_hint and not overlay.any():
        color = _find_distinct_color(planes) if color is None else color
        if color is not None:
            mark = segment_color(convert_to_ycbcr(intensity.to_planes(colors)), color)
            return _expand_mark(colors, intensity, mark, 1)
    return overlay
