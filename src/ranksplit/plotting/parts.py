"""Subsample the parts of a decomposition, as heat maps or as image panels."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.plotting.heatmap import Heatmap, estimate_center, estimate_half_range
from ranksplit.plotting.images import DisplayRange
from ranksplit.plotting.sampling import compute_stride, compute_strides, slice_strided

STACK_PANEL_TITLES = ("Input", "Low rank", "Sparse", "Mask")
_MAX_HEATMAP_SIDE = 300
_MIN_IMAGE_SIDE = 16
_RANGE_SAMPLE_PIXELS = 2**18  # over all frames, to estimate the display range


class Parts(NamedTuple):
    """The parts of a decomposition, as sliceable array-likes. Only subsamples are read.

    Attributes
    ----------
    low_rank, sparse, noise
        The parts, with samples along the first axis.
    get_scores
        Returns the outlier score of each sample. Called only for image stacks.
    estimate_scales
        Returns a positive scale per column of a centered 2-D array. If not None, heat maps show
        standardized columns.
    data
        The input. If None, it is computed as the sum of the parts.
    column_labels
        The labels of a table's columns, as a sliceable sequence.
    """

    low_rank: Any
    sparse: Any
    noise: Any
    get_scores: Callable[[], Any]
    estimate_scales: Callable[[Array], Array] | None = None
    data: Any = None
    column_labels: Any = ()


def is_image_stack(shape: tuple[int, ...]) -> bool:
    """Return whether the samples of an array with this `shape` are displayed as images."""
    return len(shape) > 2 and shape[3:] in ((), (1,), (3,)) and min(shape[1:3]) >= _MIN_IMAGE_SIDE


def compute_heatmap_strides(shape: tuple[int, ...]) -> list[int]:
    """Return the stride along each axis that reduces `shape` to the size of a heat map."""
    row_stride = compute_stride(shape[0], _MAX_HEATMAP_SIDE)
    return [row_stride, *compute_strides(shape[1:], _MAX_HEATMAP_SIDE)]


def compute_pixel_strides(shape: tuple[int, ...], max_side: int) -> list[int]:
    """Return the y and x strides that reduce the frames of a stack to `max_side` pixels."""
    return [compute_stride(max(shape[1:3]), max_side)] * 2


def make_heatmaps(parts: Parts) -> list[Heatmap]:
    """Return heat maps of the data and each part, with trailing axes flattened."""
    strides = compute_heatmap_strides(parts.sparse.shape)
    data, low_rank, sparse, noise = (
        part.reshape(len(part), -1).astype(float)
        for part in _load_slices(parts, lambda part: slice_strided(part, *strides))
    )
    if parts.estimate_scales:
        centers = np.array([estimate_center(column) for column in data.T])
        scales = parts.estimate_scales(data - centers)
        data, low_rank = (data - centers) / scales, (low_rank - centers) / scales
        sparse, noise = sparse / scales, noise / scales
    center = estimate_center(data)
    half_range = estimate_half_range(low_rank - center, default=estimate_half_range(data - center))
    # A separate range keeps outliers visible when they are small relative to the data.
    outlier_range = estimate_half_range(sparse, 0.75, half_range)
    return [
        Heatmap("Data", data, center, half_range),
        Heatmap("Low rank", low_rank, center, half_range),
        Heatmap("Sparse", sparse, 0, outlier_range),
        Heatmap("Noise", noise, 0, min(half_range, outlier_range)),
    ]


def iterate_stack_panels(
    parts: Parts, indices: Sequence[int], max_side: int
) -> Iterator[dict[str, Array]]:
    """For each frame in `indices`, yield 8-bit images and the mask, by title."""

    def load_frame(index: int, side: int) -> list[Array]:
        strides = compute_pixel_strides(parts.sparse.shape, side)
        return _load_slices(parts, lambda part: slice_strided(part[index, ...], *strides))

    coarse_side = min(max_side, math.isqrt(_RANGE_SAMPLE_PIXELS // len(indices)))
    coarse_frames = (load_frame(index, coarse_side) for index in indices)
    data, _, sparse, _ = map(np.stack, zip(*coarse_frames, strict=True))
    data_range = DisplayRange.from_images([data])
    max_magnitude = estimate_half_range(sparse, 0.99, math.inf)
    sparse_range = DisplayRange(0, min(max_magnitude, data_range.white - data_range.black))
    for index in indices:
        data, low_rank, sparse, _ = load_frame(index, max_side)
        yield {
            "Input": data_range.to_uint8(data),
            "Low rank": data_range.to_uint8(low_rank),
            "Sparse": sparse_range.to_uint8(abs(sparse)),
            "Mask": np.atleast_3d(sparse != 0).max(axis=2),
        }


def make_peak_panels(parts: Parts, max_side: int) -> tuple[int, dict[str, Array]]:
    """Return the index and the panels of the frame with the highest score."""
    index = int(to_host(parts.get_scores()).argmax())
    return index, next(iterate_stack_panels(parts, [index], max_side))


def _load_slices(parts: Parts, select: Callable[[Any], Any]) -> list[Array]:
    """Load the same slice of the data and of each part; complex values become magnitudes.

    The slices are copies, since a view would keep its whole base array alive.
    """
    slices = [select(part) for part in (parts.low_rank, parts.sparse, parts.noise)]
    if not all(hasattr(part, "__array_function__") for part in slices):
        slices = [to_host(part) for part in slices]
    # Lazy arrays are stacked before they are loaded, so shared chunks are computed once.
    low_rank, sparse, noise = to_host(np.stack(slices))
    data = low_rank + sparse + noise if parts.data is None else to_host(select(parts.data)).copy()
    return [abs(x) if np.iscomplexobj(x) else x for x in (data, low_rank, sparse, noise)]
