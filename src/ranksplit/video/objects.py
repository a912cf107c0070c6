"""Measurements of the connected regions of a mask."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.video.regions import find_regions


class Objects(NamedTuple):
    """One row per object: (left, top, right, bottom) with exclusive ends, pixels, and (x, y)."""

    boxes: Array
    areas: Array
    centroids: Array

    def merge_groups(self, groups: Sequence[Sequence[int]]) -> "Objects":
        """Return one object for each nonempty list of row indices."""
        rows = list(chain.from_iterable(groups))
        starts = np.cumsum([0, *map(len, groups[:-1])])
        boxes, areas, centroids = (values[rows] for values in self)
        low = np.minimum.reduceat(boxes[:, :2], starts)
        high = np.maximum.reduceat(boxes[:, 2:], starts)
        totals = np.add.reduceat(areas, starts)
        moments = np.add.reduceat(areas[:, None] * centroids, starts)
        return Objects(np.hstack([low, high]), totals, moments / totals[:, None])

    def to_table(self) -> Array:
        """Return one row (x, y, width, height, area) per object."""
        boxes = self.boxes
        return np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], self.areas])


def measure_objects(mask: Array, min_area: int) -> Objects:
    """Measure each region of `mask` that has at least `min_area` pixels."""
    regions = find_regions(mask)
    y, start, stop, label = regions.runs.T
    areas = regions.compute_areas()
    sums = [np.bincount(label, (stop - start) * x, len(areas)) for x in ((start + stop - 1) / 2, y)]
    objects = regions.compute_boxes(), areas, np.column_stack(sums) / areas[:, None]
    return Objects(*(values[areas >= min_area] for values in objects))
