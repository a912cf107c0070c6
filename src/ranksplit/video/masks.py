"""Foreground segmentation from a frame and its background."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.video.boundaries import measure_boundaries, remove_illumination_changes
from ranksplit.video.filters import blur_image, dilate_image, erode_mask
from ranksplit.video.markov_field import compute_couplings, propagate_beliefs
from ranksplit.video.planes import DYNAMIC_RANGE
from ranksplit.video.regions import Regions, find_regions
from ranksplit.video.shadows import MIN_SHADOW_RATIO, remove_cast_shadows

MASK_THRESHOLD = 0.4

# Scores are in units of the noise. A pixel is evidence for an object above _LOW_SCORE, and an
# object's summed excess over _HIGH_SCORE exceeds _MIN_EXCESS. _MAX_SCORE limits single pixels.
_LOW_SCORE, _HIGH_SCORE, _MAX_SCORE, _MIN_EXCESS = 2.1, 3.2, 4.6, 6.0
_MIN_EVIDENCE = -1.5
_COUPLING, _COUPLING_CONTRAST = 6.0, 10.0
_MIN_NEW_EDGE_FRACTION = 0.15  # of the boundary; clouds, light and stale regions have fewer
_SOFT_SHADOW_RATIO, _SOFT_SHADOW_WEIGHT = 0.75, 0.15
_MAX_ILLUMINATION_CHANGE = DYNAMIC_RANGE / 5
_MAX_DISPLACED_AREA, _MAX_UNEXPLAINED_FRACTION = 400, 0.25
_MIN_CHROMA = 2.0
_BOX_MARGIN = 4


def detect_changes(planes: Array, background: Array, noise: Array) -> Array:
    """The mask of significant differences between `planes` and `background`, shadows included."""
    score = blur_image(_compute_distance(planes, background, noise))
    regions = find_regions(score > _LOW_SCORE)
    return regions.to_mask(_is_significant(regions, score))


def find_visible_background(planes: Array, background: Array, noise: Array) -> Array:
    """A conservative mask of the pixels that show the background, under any illumination."""
    high_contrast = np.abs(planes[0] - background[0]) > _MAX_ILLUMINATION_CHANGE + 2 * noise[0]
    changes = detect_changes(planes, background, noise)
    objects = remove_illumination_changes(changes, high_contrast, planes, background)
    return ~dilate_image(objects | high_contrast, 2)


def segment_foreground(
    planes: Array, background: Array, noise: Array, sensitivity: float, lowpass_noise: Array | None
) -> Array:
    """A soft mask that exceeds `MASK_THRESHOLD` on the moving objects.

    `lowpass_noise` is the noise of `compute_lowpass_residual`, and enables that additional test.
    """
    # Without color, a shadow cannot be told from a dark object, and neither is suppressed.
    has_color = len(planes) > 1 and np.abs(planes[1:, ::8, ::8]).max() > _MIN_CHROMA
    shadow_weight = np.float32(_SOFT_SHADOW_WEIGHT if has_color else 1)
    score, ratio, nonshadow = _compute_features(
        planes, background, noise, np.float32(sensitivity), shadow_weight
    )
    if lowpass_noise is not None:
        lowpass_score = sensitivity * compute_lowpass_residual(planes, background) / lowpass_noise
        np.maximum(score, np.minimum(lowpass_score, _MAX_SCORE), out=score)
    soft_mask = np.zeros(score.shape, np.float32)
    candidates = find_regions(blur_image(score) > 0.75 * _LOW_SCORE)
    boxes = candidates.compute_boxes()[_is_significant(candidates, score)]
    if not len(boxes):
        return soft_mask
    mask = _label_boxes(boxes, score, planes, background, _COUPLING_CONTRAST / sensitivity)
    regions = find_regions(mask)
    boundaries = measure_boundaries(regions, mask, planes, background, sensitivity)
    is_small = regions.compute_areas() < min(_MAX_DISPLACED_AREA, mask.size / 16)
    has_outline = np.where(
        boundaries.perimeter, boundaries.appeared >= _MIN_NEW_EDGE_FRACTION, ~is_small
    )
    is_object = _is_significant(regions, score) & has_outline
    is_object &= ~_find_displaced_regions(
        regions.runs, is_object & is_small, planes, background, noise
    )
    mask = regions.to_mask(is_object)
    left, top = np.maximum(boxes[:, :2].min(axis=0) - 2 * _BOX_MARGIN, 0)
    right, bottom = boxes[:, 2:].max(axis=0) + 2 * _BOX_MARGIN
    box = np.s_[top:bottom, left:right]
    mask = erode_mask(dilate_image(mask[box].copy(), 2), 2)
    if has_color:
        mask = remove_cast_shadows(mask, ratio[box], nonshadow[box].copy())
    soft_mask[box] = blur_image(mask.astype(np.float32), 2)
    return soft_mask


@kernel
def _label_boxes(
    boxes: Array, score: Array, planes: Array, background: Array, contrast: float
) -> Array:
    """Solve a Markov random field, whose labels change at edges of the residual, in each box."""
    channel_count, height, width = planes.shape
    mask = np.zeros((height, width), np.bool_)
    for box in boxes:
        left, top = max(box[0] - _BOX_MARGIN, 0), max(box[1] - _BOX_MARGIN, 0)
        right, bottom = min(box[2] + _BOX_MARGIN, width), min(box[3] + _BOX_MARGIN, height)
        residual = np.empty((channel_count, bottom - top, right - left), np.float32)
        evidence = np.empty((bottom - top, right - left), np.float32)
        for y in range(top, bottom):
            for c in range(channel_count):
                actual, expected = planes[c, y][left:right], background[c, y][left:right]
                out = residual[c, y - top]
                for x in range(out.size):
                    out[x] = actual[x] - expected[x]
            scores, out = score[y][left:right], evidence[y - top]
            for x in range(out.size):
                excess, floor = scores[x] - np.float32(_LOW_SCORE), np.float32(_MIN_EVIDENCE)
                out[x] = excess if excess > floor else floor
        beliefs = propagate_beliefs(evidence, compute_couplings(residual, _COUPLING, contrast), 2)
        for y in range(top, bottom):
            labels, row = mask[y][left:right], beliefs[y - top]
            for x in range(row.size):
                labels[x] |= row[x] > 0
    return mask


@kernel
def _find_displaced_regions(
    runs: Array, selected: Array, planes: Array, background: Array, noise: Array
) -> Array:
    """The `selected` regions whose colors occur in the background within one pixel.

    Wind, or drift of the camera, displaces an edge; an object brings new colors.
    """
    channel_count, height, width = planes.shape
    balance = np.zeros(len(selected))
    for y, start, stop, label in runs:
        for x in range(start, stop if selected[label] else start):
            is_new = False
            for c in range(channel_count):
                low = high = background[c, y, x]
                for v in range(max(y - 1, 0), min(y + 2, height)):
                    for u in range(max(x - 1, 0), min(x + 2, width)):
                        low, high = min(low, background[c, v, u]), max(high, background[c, v, u])
                margin = noise[c, y, x] * (2 if c else 1) + (high - low) / 4
                is_new |= not low - margin <= planes[c, y, x] <= high + margin
            balance[label] += is_new - _MAX_UNEXPLAINED_FRACTION
    return balance < 0


def compute_lowpass_residual(planes: Array, background: Array) -> Array:
    """The absolute local mean of the luma residual, in which ripples cancel and objects do not."""
    return np.asarray(np.abs(blur_image(planes[0] - background[0], 3)))


def _is_significant(regions: Regions, score: Array) -> Array:
    return regions.sum_excess(score, _HIGH_SCORE) > _MIN_EXCESS


@kernel
def _compute_distance(planes: Array, background: Array, noise: Array) -> Array:
    channel_count, height, width = planes.shape
    distance = np.zeros(height * width, np.float32)
    for c in range(channel_count):
        value, expected, scale = planes[c].ravel(), background[c].ravel(), noise[c].ravel()
        for i in range(distance.size):
            distance[i] += ((value[i] - expected[i]) / scale[i]) ** 2
    limit = np.float32(_MAX_SCORE)
    for i in range(distance.size):
        root = np.sqrt(distance[i])
        distance[i] = root if root < limit else limit
    return distance.reshape(height, width)


@kernel
def _compute_features(
    planes: Array,
    background: Array,
    noise: Array,
    sensitivity: np.float32,
    shadow_weight: np.float32,
) -> Array:
    """Three images: the score, the luma ratio, and 1 where no shadow fits."""
    channel_count, height, width = planes.shape
    result = np.empty((3, height, width), np.float32)
    f32 = np.float32
    zero, one, bias = f32(0), f32(1), f32(8)  # `bias` stabilizes the ratio of near-black values
    for y in range(height):
        score, ratio, nonshadow = result[0, y], result[1, y], result[2, y]
        luma, fitted, luma_noise = planes[0, y], background[0, y], noise[0, y]
        for x in range(width):
            score[x] = zero
            ratio[x] = (luma[x] + bias) / ((fitted[x] if fitted[x] > zero else zero) + bias)
        for c in range(1, channel_count):
            chroma, fitted_chroma, chroma_noise = planes[c, y], background[c, y], noise[c, y]
            for x in range(width):  # a shadow attenuates chroma by the same ratio as luma
                residual = chroma[x] - (ratio[x] if ratio[x] < one else one) * fitted_chroma[x]
                scale = f32(2) * chroma_noise[x] + f32(0.03) * abs(luma[x] - fitted[x])
                score[x] += (residual / scale) ** 2
        for x in range(width):
            change = (luma[x] - fitted[x]) / (
                f32(0.8) * luma_noise[x] + f32(0.015) * abs(fitted[x])
            )
            gain, chroma_score = ratio[x], score[x]
            is_dark, is_bright = gain < f32(MIN_SHADOW_RATIO), change > f32(_LOW_SCORE)
            is_colored = chroma_score > f32(_LOW_SCORE**2)
            nonshadow[x] = one if is_dark | is_bright | is_colored else zero
            is_soft_shadow = (gain > f32(_SOFT_SHADOW_RATIO)) & (gain < one)
            change *= shadow_weight if is_soft_shadow else one
            total = sensitivity * np.sqrt(change * change + chroma_score)
            score[x] = total if total < f32(_MAX_SCORE) else f32(_MAX_SCORE)
    return result
