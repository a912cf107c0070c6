"""Detection, at full resolution, of objects that are too small to survive downsampling."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.video.filters import compute_color_distance, dilate_image
from ranksplit.video.noise import LUMA_NOISE_FLOOR
from ranksplit.video.regions import find_regions
from ranksplit.video.subspace import FrameFit
from ranksplit.video.upsampling import Upsampler, convert_to_rgb

_CANDIDATE_SCORE = 1.5
_MAX_CANDIDATE_SIDE = 8  # cells; a larger change has already been classified
_MIN_CONTRAST = 5.0  # in units of the noise
_MIN_AREA = 4  # pixels
_MAX_CANDIDATE_COUNT = 1000


def add_small_objects(
    mask: Array,
    image: Array,
    fit: FrameFit,
    upsampler: Upsampler,
    sensitivity: float,
) -> None:
    """Update `mask` in place, in the small groups of cells of `fit` that have changed."""
    # An object at the corner of four cells changes each only slightly, so there is no noise floor.
    thresholds = (3 * fit.tolerance[0] - 2 * LUMA_NOISE_FLOOR) / sensitivity
    changed = compute_color_distance(fit.planes, fit.background) > _CANDIDATE_SCORE * thresholds
    regions = find_regions(dilate_image(changed, 1))
    boxes = regions.compute_boxes()
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).max(axis=1) <= _MAX_CANDIDATE_SIDE + 2]
    # Drift brings new scenery in at the border.
    boxes = boxes[(boxes[:, :2] > 0).all(axis=1) & (boxes[:, 2:] < changed.shape[::-1]).all(axis=1)]
    if not 0 < len(boxes) <= _MAX_CANDIDATE_COUNT:
        return
    rows, offset, gain = upsampler.downsampler.prepare_rows(image)
    illumination = convert_to_rgb(fit.background - upsampler.center)
    limits = fit.tolerance[0] * np.float32(_MIN_CONTRAST / sensitivity)
    factor = upsampler.downsampler.factor
    _outline_objects(mask, boxes, factor, rows, offset, gain, upsampler.still, illumination, limits)


@kernel
def _outline_objects(
    mask: Array,
    boxes: Array,
    factor: int,
    rows: Array,
    offset: np.float32,
    gain: np.float32,
    still: Array,
    illumination: Array,
    limits: Array,
) -> None:
    """Replace `mask` in each of `boxes` that contains an object.

    A pixel's contrast is its distance from the range of the background in the 7 x 7 pixels around
    it, which a displacement by a few pixels, as of a leaf, does not exceed.
    """
    channel_count = illumination.shape[2]
    height, width = mask.shape
    for box in boxes:
        left, top, right, bottom = (
            box[0] * factor,
            box[1] * factor,
            box[2] * factor,
            box[3] * factor,
        )
        contrast = np.zeros((bottom - top, right - left), np.float32)
        area, peak = 0, np.float32(0)
        for y in range(top, bottom):
            for x in range(left, right):
                excess = np.float32(0)
                limit = limits[y // factor, x // factor]
                for c in range(channel_count):
                    i = x * channel_count + c
                    value = (rows[y, i] - offset) * gain - illumination[y // factor, x // factor, c]
                    difference = abs(value - still[y, i])
                    contrast[y - top, x - left] = max(contrast[y - top, x - left], difference)
                    if difference > limit:
                        low = high = still[y, i]
                        for v in range(max(y - 3, 0), min(y + 4, height)):
                            for u in range(max(x - 3, 0), min(x + 4, width)):
                                neighbor = still[v, u * channel_count + c]
                                low, high = min(low, neighbor), max(high, neighbor)
                        outside = max(low - value, value - high)
                        excess = max(excess, outside - np.float32(0.25) * (high - low))
                if excess > limit:
                    area, peak = area + 1, peak + contrast[y - top, x - left]
        if area >= _MIN_AREA:
            for y in range(top, bottom):
                for x in range(left, right):
                    mask[y, x] = contrast[y - top, x - left] > 0.6 * peak / area
