"""Classification of changed regions by the gradients along their boundaries.

An object is in the image that has an edge along the boundary. An object that is static for most of
a clip enters the median; frames without it then differ over a stale region (a "ghost" in the
literature), whose boundary is an edge in the median only. An illumination change adds no edge.
"""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.video.regions import Regions, find_regions

_MAJORITY = 0.6
_MIN_PERIMETER = 16
_MIN_EDGE_CONTRAST, _MIN_SHARP_FRACTION = 10.0, 0.35
_MAX_HIGH_CONTRAST_FRACTION = 0.15
_MIN_ILLUMINATION_AREA = 0.02  # of the frame; a smaller soft region is more likely a blurred object


class Boundaries(NamedTuple):
    """For each region, its `perimeter`, and the fractions of it that have some property.

    Attributes
    ----------
    steeper
        The frame's gradient exceeds the background's.
    sharp
        The two gradients differ significantly.
    appeared
        Both `steeper` and `sharp`.
    vanished
        Only the background has an edge.
    """

    perimeter: Array
    steeper: Array
    sharp: Array
    appeared: Array
    vanished: Array


def measure_boundaries(
    regions: Regions, mask: Array, planes: Array, background: Array, sensitivity: float = 1.0
) -> Boundaries:
    """Compare the gradients of `planes` and `background` around the `regions` of `mask`."""
    contrast = _MIN_EDGE_CONTRAST / sensitivity
    counts = _count_votes(regions.runs, regions.region_count, mask, planes, background, contrast)
    return Boundaries(counts[0], *(counts[1:] / np.maximum(counts[0], 1)))


def classify_regions(mask: Array, planes: Array, background: Array) -> tuple[Array, Array, Array]:
    """Three masks: the objects in `planes`, the likely stale regions, and the certain ones."""
    regions = find_regions(mask)
    boundaries = measure_boundaries(regions, mask, planes, background)
    is_reliable = boundaries.perimeter >= _MIN_PERIMETER
    return (
        regions.to_mask(is_reliable & (boundaries.steeper > _MAJORITY)),
        regions.to_mask(is_reliable & (boundaries.steeper < 1 - _MAJORITY)),
        regions.to_mask(is_reliable & (boundaries.vanished > _MAJORITY + 0.1)),
    )


def remove_illumination_changes(
    mask: Array, high_contrast: Array, planes: Array, background: Array
) -> Array:
    """Remove large regions with a soft boundary, unless `high_contrast` shows an object inside."""
    regions = find_regions(mask)
    areas = regions.compute_areas()
    high_contrast_areas = regions.sum_excess(high_contrast.astype(np.float32))
    is_illumination = areas >= _MIN_ILLUMINATION_AREA * mask.size
    is_illumination &= (
        measure_boundaries(regions, mask, planes, background).sharp < _MIN_SHARP_FRACTION
    )
    is_illumination &= high_contrast_areas < _MAX_HIGH_CONTRAST_FRACTION * areas
    return regions.to_mask(~is_illumination)


@kernel
def _count_votes(
    runs: Array, region_count: int, mask: Array, planes: Array, background: Array, contrast: float
) -> Array:
    """The fields of `Boundaries`, as counts of pixels."""
    channel_count, height, width = planes.shape
    votes = np.zeros((5, region_count))
    for run in range(len(runs)):
        y, label = runs[run, 0], runs[run, 3]
        if not 2 <= y < height - 2:
            continue
        for x in range(max(runs[run, 1], 2), min(runs[run, 2], width - 2)):
            dy = 2 * (int(mask[y + 1, x]) - int(mask[y - 1, x]))
            dx = 2 * (int(mask[y, x + 1]) - int(mask[y, x - 1]))
            if dy or dx:
                frame_edge = background_edge = difference = 0.0
                for c in range(channel_count):
                    actual = planes[c, y + dy, x + dx] - planes[c, y - dy, x - dx]
                    expected = background[c, y + dy, x + dx] - background[c, y - dy, x - dx]
                    frame_edge += abs(actual)
                    background_edge += abs(expected)
                    difference += abs(actual - expected)
                is_steeper = frame_edge > background_edge
                is_sharp = difference > contrast + max(frame_edge, background_edge) / 2
                votes[0, label] += 1
                votes[1, label] += is_steeper
                votes[2, label] += is_sharp
                votes[3, label] += is_steeper and is_sharp
                votes[4, label] += background_edge > 2 * frame_edge + contrast
    return votes
