"""Connected components of a mask, run-length encoded so that cost scales with their perimeter."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


class Regions(NamedTuple):
    """The 4-connected regions of a mask. Each row of `runs` is (y, start, stop, label)."""

    runs: Array
    region_count: int
    shape: tuple[int, int]

    def sum_excess(self, values: Array, threshold: float = 0.0) -> Array:
        """The sum of `max(values - threshold, 0)` over each region."""
        return _sum_excess(self.runs, self.region_count, values, np.float32(threshold))

    def compute_areas(self) -> Array:
        _, start, stop, label = self.runs.T
        return np.bincount(label, stop - start, self.region_count).astype(int)

    def compute_boxes(self) -> Array:
        """One row (left, top, right, bottom) per region; right and bottom are exclusive."""
        return _compute_boxes(self.runs, self.region_count)

    def to_mask(self, selected: Array) -> Array:
        """The mask of the regions for which `selected` is True."""
        return _fill_runs(self.runs, selected, np.zeros(self.shape, bool))


def find_regions(mask: Array) -> Regions:
    height, width = mask.shape
    runs, region_count = _label_runs(_find_transitions(np.ascontiguousarray(mask)), width + 1)
    return Regions(runs, region_count, (height, width))


@kernel
def _find_transitions(mask: Array) -> Array:
    """The start and stop of each run, as flat indices with one extra column to end each row."""
    height, width = mask.shape
    counts = np.zeros(height, np.int64)
    for y in range(height):  # vectorized, so that the scalar loop below skips empty rows
        row, following = mask[y].view(np.uint8), mask[y].view(np.uint8)[1:]
        count = np.int32(row[0]) + np.int32(row[width - 1])
        for x in range(width - 1):
            count = np.int32(count + (row[x] ^ following[x]))
        counts[y] = count
    edges, index = np.empty(counts.sum(), np.int64), 0
    for y in range(height):
        row, stop, x, state = mask[y].view(np.uint8), index + counts[y], 0, 0
        while index < stop:
            while x < width and row[np.uint64(x)] == state:
                x += 1
            edges[index], index, state = y * (width + 1) + x, index + 1, 1 - state
    return edges


@kernel
def _label_runs(edges: Array, stride: int) -> tuple[Array, int]:
    """Merge the runs that overlap on adjacent rows (union-find), and label the regions."""
    run_count = edges.size // 2
    runs = np.empty((run_count, 4), np.int64)
    parent = np.empty(run_count, np.int64)
    above = 0
    for run in range(run_count):
        start, stop = edges[2 * run], edges[2 * run + 1]
        y = start // stride
        runs[run, 0], runs[run, 1], runs[run, 2] = y, start - y * stride, stop - y * stride
        parent[run] = root = run
        while edges[2 * above + 1] <= start - stride:
            above += 1
        other = above
        while edges[2 * other] < stop - stride:
            other_root = other
            while parent[other_root] != other_root:
                parent[other_root] = parent[parent[other_root]]
                other_root = parent[other_root]
            parent[max(other_root, root)] = min(other_root, root)
            root = min(other_root, root)
            other += 1
    region_count = 0
    for run in range(run_count):
        if parent[run] == run:
            runs[run, 3] = region_count
            region_count += 1
        else:
            runs[run, 3] = runs[parent[run], 3]
    return runs, region_count


@kernel
def _sum_excess(runs: Array, region_count: int, values: Array, threshold: np.float32) -> Array:
    totals = np.zeros(region_count)
    for run in range(len(runs)):
        span = values[runs[run, 0]][runs[run, 1] : runs[run, 2]]
        total = np.float32(0)
        for x in range(span.size):
            total += span[x] - threshold if span[x] > threshold else np.float32(0)
        totals[runs[run, 3]] += total
    return totals


@kernel
def _fill_runs(runs: Array, selected: Array, mask: Array) -> Array:
    for run in range(len(runs)):
        if selected[runs[run, 3]]:
            span = mask[runs[run, 0]][runs[run, 1] : runs[run, 2]]
            for x in range(span.size):
                span[x] = True
    return mask


@kernel
def _compute_boxes(runs: Array, region_count: int) -> Array:
    boxes = np.zeros((region_count, 4), np.int64)
    for run in range(len(runs)):
        y, start, stop, box = runs[run, 0], runs[run, 1], runs[run, 2], boxes[runs[run, 3]]
        if not box[3]:
            box[0], box[1] = start, y
        box[0], box[2], box[3] = min(box[0], start), max(box[2], stop), y + 1
    return boxes
