"""Assignment of the regions of one frame to tracks. Distances are relative to an object's size,
the square root of its area, so that they do not depend on the resolution."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.video.objects import Objects

_MAX_PAIRS_PER_CHUNK = 2**20
_MAX_PREDICTION_GAP = 0.5
_MAX_INITIAL_GAP = 3.0  # for a track of one point, whose velocity is unknown
_MAX_INITIAL_SIZE_RATIO = 1.5
_MAX_EMPTY_FRACTION = 1 / 3  # of the larger box
_MAX_DETACHED_AREA_RATIO = 0.2
_MAX_DETACHED_GAP = 1.0
_MIN_COVERED_FRACTION = 0.5
_MIN_RELATIVE_OVERLAP = 0.25  # of a track's largest overlap; excludes fragments beside its object


class Assignment(NamedTuple):
    """The regions of a new object (no track), of one object, or of several objects that touch."""

    track_indices: list[int]
    region_indices: list[int]


class Predictions(NamedTuple):
    """One entry per track.

    Attributes
    ----------
    is_established
        The track is old enough to keep its region when that comes close to another object.
    has_priority
        The track is confirmed and predicted inside the frame. It takes over the region of a new
        track, which is how it continues on the other side of a pole.
    is_mergeable
        The track is confirmed, and was visible in the previous frame.
    """

    boxes: Array
    search_boxes: Array
    sizes: Array
    is_established: Array
    has_priority: Array
    has_velocity: Array
    is_mergeable: Array


def assign_regions(regions: Objects, predictions: Predictions) -> list[Assignment]:
    """Partition `regions` into objects, and find the tracks of each."""
    matches = _match_regions(regions, predictions)
    anchors = [region for region, track in matches.items() if predictions.is_established[track]]
    assignments = {
        root: Assignment([matches[root]] if root in matches else [], members)
        for root, members in _group_fragments(regions, anchors).items()
    }
    # A track that loses its region to another track has merged with that object.
    is_unmatched = predictions.is_mergeable.copy()
    is_unmatched[list(matches.values())] = False
    for track in np.flatnonzero(is_unmatched).tolist() if anchors else ():
        box = predictions.boxes[track]
        overlaps = _compute_overlaps(box, regions.boxes[anchors])
        if overlaps.max() > _MIN_COVERED_FRACTION * _compute_areas(box):
            assignments[anchors[overlaps.argmax()]].track_indices.append(track)
    return list(assignments.values())


def find_detached_parts(objects: Objects) -> Array:
    """Return which objects are near a much larger one, as its reflection or shadow would be."""
    margins = np.outer(_MAX_DETACHED_GAP * np.sqrt(objects.areas), [-1, -1, 1, 1])
    large, small = _find_intersections(objects.boxes + margins, objects.boxes)
    is_part = objects.areas[small] < _MAX_DETACHED_AREA_RATIO * objects.areas[large]
    return np.bincount(small[is_part], minlength=len(objects.areas)) > 0


def _match_regions(regions: Objects, predictions: Predictions) -> dict[int, int]:
    """Map regions to tracks one to one: by priority, by age, and then by the most similar boxes."""
    boxes, sizes = predictions.boxes, predictions.sizes
    radii = sizes * np.where(predictions.has_velocity, _MAX_PREDICTION_GAP, _MAX_INITIAL_GAP)
    search_boxes = predictions.search_boxes + np.outer(radii, [-1, -1, 1, 1])
    tracks, candidates = _find_intersections(search_boxes, regions.boxes)
    gaps = _compute_offsets(predictions.search_boxes[tracks], regions.boxes[candidates]).max(axis=1)
    ratios = np.sqrt(regions.areas[candidates]) / sizes[tracks]
    is_valid = np.maximum(ratios, 1 / ratios) < _MAX_INITIAL_SIZE_RATIO
    is_valid |= gaps <= _MAX_PREDICTION_GAP * sizes[tracks]
    overlaps = _compute_overlaps(boxes[tracks], regions.boxes[candidates])
    max_overlaps = np.zeros(len(boxes))
    np.maximum.at(max_overlaps, tracks, overlaps)
    is_valid &= overlaps >= _MIN_RELATIVE_OVERLAP * max_overlaps[tracks]
    tracks, candidates = tracks[is_valid], candidates[is_valid]
    costs = abs(boxes[tracks] - regions.boxes[candidates]).sum(axis=1) / sizes[tracks]
    order = np.lexsort(
        (costs, ~predictions.is_established[tracks], ~predictions.has_priority[tracks])
    )
    matches, matched_tracks = dict[int, int](), set[int]()
    for track, region in zip(tracks[order].tolist(), candidates[order].tolist(), strict=True):
        if region not in matches and track not in matched_tracks:
            matches[region] = track
            matched_tracks.add(track)
    return matches


def _find_intersections(a: Array, b: Array) -> Array:
    """Return the indices into `a` and into `b` of all pairs of boxes that touch."""
    chunk_length, pairs = max(_MAX_PAIRS_PER_CHUNK // len(b), 1), [np.empty((0, 2), int)]
    left, top, right, bottom = np.ascontiguousarray(b.T, float)
    for start in range(0, len(a), chunk_length):
        box = a[start : start + chunk_length].T[..., None]
        touches = (box[0] <= right) & (box[1] <= bottom) & (box[2] >= left) & (box[3] >= top)
        pairs.append(np.argwhere(touches) + np.array([start, 0]))
    return np.concatenate(pairs).T


def _group_fragments(regions: Objects, anchors: list[int]) -> dict[int, list[int]]:
    """Grow one group from each anchor, and new groups from the largest remaining regions.

    A region joins a group if the box around both adds little empty space. That holds for aligned
    parts, such as a torso and legs, but not for neighbors that are apart or offset diagonally.
    """
    keys = -regions.areas.astype(float)
    keys[anchors] = -np.inf
    order = np.argsort(keys, kind="stable")
    roots = order[_find_roots(regions.boxes[order], len(anchors))]
    groups = defaultdict(list)
    for root, region in zip(roots.tolist(), order.tolist(), strict=True):
        groups[root].append(region)
    return groups


@kernel
def _find_roots(boxes: Array, anchor_count: int) -> Array:
    """Return the first row of each row's group. The box of that row grows to enclose the group."""
    roots = np.arange(len(boxes))
    for row in range(anchor_count, len(boxes)):
        left, top, right, bottom = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        area, min_fraction = (right - left) * (bottom - top), _MAX_EMPTY_FRACTION
        for root in range(row):
            x0, y0, x1, y1 = boxes[root, 0], boxes[root, 1], boxes[root, 2], boxes[root, 3]
            root_area = (x1 - x0) * (y1 - y0)
            union = (max(right, x1) - min(left, x0)) * (max(bottom, y1) - min(top, y0))
            overlap_width = max(min(right, x1) - max(left, x0), 0)
            overlap = overlap_width * max(min(bottom, y1) - max(top, y0), 0)
            fraction = (union - area - root_area + overlap) / max(area, root_area)
            if fraction < min_fraction and roots[root] == root:
                roots[row], min_fraction = root, fraction
        box = boxes[roots[row]]
        box[0], box[1] = min(left, box[0]), min(top, box[1])
        box[2], box[3] = max(right, box[2]), max(bottom, box[3])
    return roots


def _compute_areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1))


def _compute_overlaps(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(-_compute_offsets(a, b), 0).prod(axis=-1))


def _compute_offsets(a: Array, b: Array) -> Array:
    """The space between boxes along x and y; where they overlap, minus the overlap."""
    return np.asarray(np.maximum(a[..., :2], b[..., :2]) - np.minimum(a[..., 2:], b[..., 2:]))
