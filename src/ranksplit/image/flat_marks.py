"""Detection of opaque marks of any shape in a lossless image, as regions of exactly one color."""

from functools import partial

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.neighbors import stack_neighbors
from ranksplit.image.pixels import IntensityRange
from ranksplit.image.tiles import Tile, assemble_tiles, make_tiles, map_tiles

_TOLERANCE = 0.5
_MAX_COLORS = 6


def _detect_seeds(planes: Array) -> Array:
    """Mask the pixels with two neighbors of the same color and one of a very different color."""
    distances = np.abs(stack_neighbors(planes) - planes).max(axis=1)
    is_uniform = (distances <= _TOLERANCE).sum(axis=0) >= 2
    return np.asarray(is_uniform & (distances.max(axis=0) > 40))


def _find_dominant_colors(seeds: Array) -> list[Array]:
    """Return the most frequent, well separated colors among `seeds` (n, channels)."""
    colors: list[Array] = []
    min_count = 16
    while len(seeds) >= min_count and len(colors) < _MAX_COLORS:
        codes = np.round(seeds).astype(int) @ 256 ** np.arange(seeds.shape[1])
        unique_codes, counts = np.unique(codes, return_counts=True)
        if counts.max() < min_count:
            break
        min_count = max(min_count, int(counts.max()) // 20)
        colors.append(np.median(seeds[codes == unique_codes[counts.argmax()]], axis=0))
        seeds = seeds[np.abs(seeds - colors[-1]).max(axis=1) > 24]
    return colors


def _segment_color(planes: Array, color: Array) -> Array:
    """Return the masks that `_is_overlay_color` counts; the first is that of the marks."""
    distance = np.abs(planes - color[:, None, None]).max(axis=0)
    region = distance <= _TOLERANCE
    boundary = ndimage.binary_dilation(region) & ~region
    # The 3 x 3 maximum lets an antialiased boundary count as sharp.
    max_distance = ndimage.maximum_filter(distance, 3)
    sharp = boundary & (max_distance > 48)
    labels, count = ndimage.label(region | boundary)
    lengths = np.bincount(labels[boundary], minlength=count + 1)
    is_mark = (np.bincount(labels[sharp], minlength=count + 1) > 0.7 * lengths) & (lengths >= 6)
    # A local test handles marks that touch a background region of the same color.
    local_score = ndimage.uniform_filter(np.float32(sharp) - 0.9 * np.float32(boundary), 9)
    accepted = is_mark[labels] | (local_score > 0.02)
    # Thin exact matches inpaint well, so false positives among them are harmless.
    accepted |= ~ndimage.maximum_filter(ndimage.minimum_filter(region, 5), 9)
    similar = ~region & (distance <= 5.5)
    is_flat = (max_distance == ndimage.minimum_filter(distance, 3)) & ~region
    flat_boundary = boundary & ndimage.maximum_filter(is_flat, 7)
    blended = boundary & (distance < 0.6 * max_distance)
    return np.stack(
        [accepted & region, accepted & sharp, boundary, similar, flat_boundary, blended]
    )


def _is_overlay_color(color: Array, masks: Array) -> bool:
    """Classify the masks of `_segment_color`.

    A natural color borders on similar shades or occurs in specks, the color of a drawing borders
    on other flat colors, and that of a background or a frame lines the edges of the image.
    Clipped highlights and shadows look like antialiased marks, so white or black must be aliased.
    """
    interior = masks[:, 3:-3, 3:-3]
    area, sharp, boundary, similar, flat_boundary, blended = map(np.count_nonzero, interior)
    gradual = np.count_nonzero(interior[2] & interior[3])
    edge_fraction = (masks[0, [0, -1]].mean() + masks[0, :, [0, -1]].mean()) / 2
    is_clipped = color.min() > 250 or color.max() < 5
    return bool(
        max(64, 0.7 * boundary) < sharp < 2.2 * area
        and similar <= 2 * area
        and gradual < 0.15 * boundary
        and flat_boundary < 0.35 * boundary
        and edge_fraction < 0.25
        and not (is_clipped and blended > 0.45 * boundary)
    )


def detect_flat_marks(colors: Array, intensity: IntensityRange) -> list[Array]:
    """Return one (H, W) mask for each overlay color in (H, W, channels)."""
    tiles = make_tiles(colors.shape, (512, 512), 16)

    def detect_tile_seeds(tile: Tile) -> Array:
        return _detect_seeds(intensity.to_planes(colors[tile.outer]))

    def segment_tile(color: Array, tile: Tile) -> Array:
        return _segment_color(intensity.to_planes(colors[tile.outer]), color)

    seed_masks = map_tiles(detect_tile_seeds, tiles)
    seeds = np.concatenate([colors[tile.inner][mask] for tile, mask in seed_masks])
    marks = []
    for color in _find_dominant_colors(intensity.to_planes(seeds[:: len(seeds) // 10**6 + 1]).T):
        masks = assemble_tiles(partial(segment_tile, color), tiles)
        if _is_overlay_color(color, masks):
            marks.append(masks[0].copy())
    return marks
