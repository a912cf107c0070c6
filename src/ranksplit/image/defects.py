"""Detection of rare sensor defects: hot and dead pixels, and cosmic rays.

Light passes through optics, so a real point source also raises its neighbors. A defect exceeds
its neighbors by far more than the local noise, and has no such wings. Every threshold is a ratio,
so the bit depth and the exposure do not matter.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.neighbors import sort_first_axis, stack_neighbors
from ranksplit.image.patch_matching import select_patch_corners
from ranksplit.image.patch_prediction import MISSING_VARIANCE, predict_pixels
from ranksplit.image.pyramid import interpolate_missing

DEFECT_SUPPORT_RADIUS = 16
"""The margin in pixels that a tile needs for `detect_defects`."""

MIN_STACK_FRAMES = 3
"""The number of frames whose median excludes an outlier."""

_WINDOW = (1, 7, 7)
_CONNECTIVITY = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])
_MAX_TRACK_AREA = 30
_PATCH_SIDE = 6
_MIN_POPULATION_DENSITY = 2e-5  # above which a probable defect is rarely natural detail
_MAX_PROBABLE_RATIO = 40  # per certain defect; more are natural points, such as undersampled stars


def _average_window(values: Array) -> Array:
    """Return the mean over `_WINDOW`, without the center pixel."""
    area = _WINDOW[1] * _WINDOW[2]
    return np.asarray((ndimage.uniform_filter(values, _WINDOW) * area - values) / (area - 1))


class _LocalStatistics:
    """The neighborhoods in (channels, H, W) `planes`, whose quantization step is `step`."""

    def __init__(self, planes: Array, step: float) -> None:
        self.planes, self.ranks, self._step = planes, sort_first_axis(stack_neighbors(planes)), step
        self.deviation = planes - (self.ranks[3] + self.ranks[4]) / 2
        self.excess = np.maximum(planes - self.ranks[-1], self.ranks[0] - planes)

    @cached_property
    def noise(self) -> Array:
        """The mean absolute deviation without the defects, which a median of neighbors ignores."""
        magnitude = np.abs(self.deviation)
        typical = _average_window(sort_first_axis(stack_neighbors(magnitude))[3])
        return _average_window(np.minimum(magnitude, 4 * typical)) + self._step / 2

    @cached_property
    def background(self) -> Array:
        return np.asarray(ndimage.grey_opening(self.planes, (1, 5, 5)))

    @cached_property
    def wings(self) -> Array:
        """How far the most extreme neighbor follows each pixel away from the background."""
        dark_wings = ndimage.grey_closing(self.planes, (1, 5, 5)) - self.ranks[0]
        bright_wings = self.ranks[-1] - self.background
        return np.asarray(np.where(self.deviation > 0, bright_wings, dark_wings))

    def detect_tracks(self, min_excess: Array, min_sharpness: float) -> Array:
        """Mask the small bright regions, one pixel wide, in which a pixel passes both tests."""
        # At most two neighbors are on a track, but three share a star that is centered on a corner.
        excess, wings = self.planes - self.ranks[-3], self.ranks[-3] - self.background
        seeds = (excess > min_excess) & (excess > min_sharpness * wings)
        if not seeds.any():
            return np.asarray(seeds)
        pedestal = ndimage.grey_opening(self.planes, (1, 3, 3))
        min_height = np.maximum(5 * self.noise, 8 * (pedestal - self.background))
        labels, count = ndimage.label(seeds | (self.planes - pedestal > min_height), _CONNECTIVITY)
        is_track = np.bincount(labels[seeds], minlength=count + 1) > 0
        return np.asarray((is_track & (np.bincount(labels.ravel()) <= _MAX_TRACK_AREA))[labels])


def _predict_missing(planes: Array, mask: Array) -> tuple[Array, Array]:
    """Return `planes` with `mask` predicted from similar patches, and the prediction variance."""
    filled, variance = planes.copy(), np.ones_like(planes)
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        missing = mask[index, None]
        estimate = interpolate_missing(planes[index, None], missing)
        corners = select_patch_corners(missing[0], _PATCH_SIDE, 3)
        prediction, variance[index, None] = predict_pixels(
            estimate, estimate, missing * np.float32(MISSING_VARIANCE), corners, _PATCH_SIDE
        )
        filled[index, missing[0]] = prediction[missing]
    return filled, variance


def detect_certain(planes: Array, step: float) -> Array:
    """Mask the defects that photographs, text and drawings almost never resemble."""
    local = _LocalStatistics(planes, step)
    mask = local.excess > 10 * (_average_window(np.abs(local.deviation)) + step)
    if mask.any():
        mask &= local.excess > 5 * (local.wings - local.noise)
    # Only in monochrome frames of over 8 bits is a thin line more likely a cosmic ray than a wire.
    if len(planes) == 1 and step < 0.5:
        mask |= local.detect_tracks(25 * local.noise, 12) & (local.noise > 2 * step)
    return np.asarray(mask)


def _detect_probable(planes: Array, step: float) -> Array:
    """Mask the defects of an image that is known to have some."""
    local = _LocalStatistics(planes, step)
    wings = local.wings - 3 * local.noise
    mask = local.excess > np.maximum(4.5 * local.noise, 2.5 * wings)
    mask |= local.detect_tracks(9 * local.noise, 9)
    # In texture and at edges, similar patches predict a pixel far better than its neighbors do.
    labels, _ = ndimage.label(np.abs(local.deviation) > 3 * local.noise, _CONNECTIVITY)
    candidates = (labels > 0) & (np.bincount(labels.ravel()) <= 3)[labels]  # not on a line
    prediction, variance = _predict_missing(planes, mask | candidates)
    errors = np.abs(planes - prediction)
    is_star = (local.excess > 0) & (errors < 1.5 * wings)
    return np.asarray(mask | ((errors > 7 * np.sqrt(variance)) & ~is_star))


def detect_defects(
    frames: Array, step: float, detect: Callable[[Array, float], Array]
) -> tuple[Array, Array, Array]:
    """Return the temporal median of (n, channels, H, W) `frames`, its defects, and each frame's.

    Hot pixels persist, so they stand out in the median, where the noise is lower. Cosmic rays are
    transient, so they stand out in a frame's difference from it, where the scene cancels.
    """
    if len(frames) < MIN_STACK_FRAMES:
        median = np.zeros_like(frames[0])
        return median, median != 0, np.stack([detect(frame, step) for frame in frames])
    median = np.median(frames, axis=0)
    differences = np.abs(frames - median)
    is_rare = differences > 6 * np.median(differences, axis=0)  # unlike a scintillating star
    transient = np.stack([detect(frame - median, step) for frame in frames])
    return median, detect(median, step), transient & is_rare


def repair_defects(frames: Array, step: float, density: float) -> Array:
    """Fill transient defects with the help of the other frames, and persistent ones without."""

    def detect(planes: Array, step: float) -> Array:
        if density >= _MIN_POPULATION_DENSITY:
            mask = _detect_probable(planes, step)
            if mask.any(axis=0).mean() <= _MAX_PROBABLE_RATIO * density:
                return mask
        return detect_certain(planes, step)

    median, persistent, transient = detect_defects(frames, step, detect)
    repaired = [
        np.where(mask, median + _predict_missing(frame - median, mask)[0], frame)
        for frame, mask in zip(frames, transient, strict=True)
    ]
    return np.stack([_predict_missing(frame, persistent)[0] for frame in repaired])
