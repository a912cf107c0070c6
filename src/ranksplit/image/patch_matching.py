"""Block matching: the nearest patches to a reference patch within a search window."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.jit.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector

_WINDOW_SIDE = 2 * LANE_COUNT
_WINDOW_AREA = _WINDOW_SIDE**2


def pad_to_search_window(planes: Array, side: int) -> Array:
    """Pad the bottom and right symmetrically until a search window of patches of `side` fits."""
    padding = [(0, max(_WINDOW_SIDE + side - size, 0)) for size in planes.shape[1:]]
    return np.pad(planes, [(0, 0), *padding], mode="symmetric")


def select_patch_corners(mask: Array, side: int, stride: int, shift: int = 0) -> Array:
    """Return the flat indices of the top-left corners of a patch grid that covers `mask`."""
    rows, columns = (
        np.unique(np.arange(shift % stride - stride, size, stride).clip(0, size - side))
        for size in mask.shape
    )
    bands = np.any([mask[rows + step] for step in range(side)], axis=0)
    overlaps_mask = np.any([bands[:, columns + step] for step in range(side)], axis=0)
    return np.asarray((rows[:, None] * mask.shape[1] + columns)[overlaps_mask])


def compute_patch_offsets(shape: tuple[int, ...], side: int) -> Array:
    """Return the flat offsets of a patch's entries from its corner, in (channels, H, W) planes."""
    return np.ravel(np.ravel_multi_index(tuple(np.indices((shape[0], side, side))), shape))


@kernel
def _compute_window_distances(
    planes: Array, offsets: Array, corner: int, start: int, width: int, out: Array
) -> None:
    """Compute squared distances to the patches of the window at `start`, two rows at a time."""
    for row in range(0, _WINDOW_SIDE, 2):
        a = b = c = d = broadcast_scalar(0)
        for offset in offsets:
            value = broadcast_scalar(planes[np.uint64(corner + offset)])
            index = start + row * width + offset
            delta = load_vector(planes, (index,)) - value
            a = a + delta * delta
            delta = load_vector(planes, (index + LANE_COUNT,)) - value
            b = b + delta * delta
            delta = load_vector(planes, (index + width,)) - value
            c = c + delta * delta
            delta = load_vector(planes, (index + width + LANE_COUNT,)) - value
            d = d + delta * delta
        for k, total in enumerate((a, b, c, d)):
            store_vector(out, (row * _WINDOW_SIDE + k * LANE_COUNT,), total)


@kernel
def _find_cutoff(keys: Array, count: int) -> int:
    """Bisect for a bound that exactly `count` of the distinct `keys` are below."""
    bound = 0
    for bit in range(30, -1, -1):
        candidate = np.int32(bound | 1 << bit)
        below_count = np.int32(0)
        for i in range(keys.size):
            below_count = np.int32(below_count + (keys[i] < candidate))
        if below_count <= count:
            bound = int(candidate)
        if below_count == count:
            break
    return bound


@kernel
def find_similar_patches(
    planes: Array, offsets: Array, side: int, corners: Array, count: int
) -> tuple[Array, Array]:
    """Return the corners and squared distances of each patch's `count` nearest others, unsorted."""
    _, height, width = planes.shape
    if min(height, width) < _WINDOW_SIDE + side:
        raise ValueError("planes is smaller than the search window; call pad_to_search_window")
    flat_planes = planes.ravel()
    matches = np.empty((corners.size, count), np.int32)
    distances = np.empty((corners.size, count), np.float32)
    window = np.empty(_WINDOW_AREA, np.float32)
    keys = window.view(np.int32)  # positive floats have the order of their bit patterns
    selected = np.empty(count + 1, np.uint32)
    for n, corner in enumerate(corners):
        y, x = corner // width, corner % width
        top = min(max(y - _WINDOW_SIDE // 2, 0), height - side - _WINDOW_SIDE + 1)
        left = min(max(x - _WINDOW_SIDE // 2, 0), width - side - _WINDOW_SIDE + 1)
        start = top * width + left
        _compute_window_distances(flat_planes, offsets, corner, start, width, window)
        window[(y - top) * _WINDOW_SIDE + x - left] = np.inf
        for index in range(_WINDOW_AREA):  # the index in the low bits breaks ties
            keys[index] = keys[index] & -_WINDOW_AREA | index
        bound, selected_count = _find_cutoff(keys, count), 0
        for index in range(_WINDOW_AREA):
            selected[np.uint64(selected_count)] = index
            selected_count += keys[index] < bound
        for k in range(count):
            matches[n, k] = start + selected[k] // _WINDOW_SIDE * width + selected[k] % _WINDOW_SIDE
            distances[n, k] = window[selected[k]]
    return matches, distances
