"""Coarse-to-fine inpainting from similar patches."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array, Progress
from ranksplit.image.patch_matching import pad_to_search_window, select_patch_corners
from ranksplit.image.patch_prediction import MISSING_VARIANCE, predict_pixels
from ranksplit.image.pixels import IntensityRange
from ranksplit.image.pyramid import downsample_planes, interpolate_missing, upsample_planes
from ranksplit.image.tiles import Tile, assemble_tiles, make_tiles, update_tiles

# (patch side, stride, group size, step size) of each iteration. Large steps on sparse grids
# converge cheaply, and small steps average the last fits.
_STROKE_SCHEDULE = (
    (6, 4, 32, 1.5), (6, 4, 32, 1.5), (8, 5, 64, 1.5),
    (8, 5, 64, 1.0), (8, 4, 64, 0.6), (6, 3, 64, 0.5), (6, 3, 64, 0.3),
)  # fmt: skip
_HOLE_SCHEDULE = (
    (10, 6, 32, 1.5), (12, 7, 48, 1.5), (12, 7, 64, 1.0),
    (10, 5, 64, 1.0), (8, 5, 64, 0.6), (6, 3, 64, 0.5), (6, 3, 64, 0.3),
)  # fmt: skip
_MAX_PATCH_SIDE = 12


def _has_large_hole(mask: Array) -> bool:
    """Return whether `mask` can contain an entire patch."""
    return bool(ndimage.minimum_filter(mask, 7).any())


def _refine_estimate(planes: Array, mask: Array) -> Array:
    """Refine the initial values under `mask`, with one covariance for all channels."""
    estimate = pad_to_search_window(planes, _MAX_PATCH_SIDE)
    mask = pad_to_search_window(mask[None], _MAX_PATCH_SIDE)
    variances = mask * np.float32(MISSING_VARIANCE)
    schedule = _HOLE_SCHEDULE if _has_large_hole(mask[0]) else _STROKE_SCHEDULE
    for iteration, (side, stride, group_size, step_size) in enumerate(schedule):
        corners = select_patch_corners(mask[0], side, stride, iteration)
        prediction, _ = predict_pixels(
            estimate, estimate, variances, corners, side, group_size, prior_weight=1.8
        )
        estimate += step_size * mask * (prediction - estimate)
    return estimate


def _inpaint_half_resolution(colors: Array, intensity: IntensityRange, mask: Array) -> Array:
    """Return the inpainted image at half resolution, as planes."""
    known_fraction = downsample_planes((~mask).astype(np.float32))

    def downsample_tile(tile: Tile) -> Array:
        box = tuple(slice(2 * span.start, 2 * span.stop) for span in tile.outer)
        weighted = downsample_planes(intensity.to_planes(colors[box]) * ~mask[box])
        return np.asarray(weighted / np.maximum(known_fraction[tile.outer], 0.25))

    tiles = make_tiles(known_fraction.shape, (512, 512), 0)
    coarse = np.moveaxis(assemble_tiles(downsample_tile, tiles), 0, -1)
    result = coarse.copy()
    inpaint_image(coarse, IntensityRange(0, 255), known_fraction == 0, result)
    return np.moveaxis(result, -1, 0)


def inpaint_image(
    colors: Array,
    intensity: IntensityRange,
    mask: Array,
    out: Array,
    progress: Progress | None = None,
) -> None:
    """Inpaint the pixels of `colors` (H, W, channels) where `mask` is true, writing to `out`."""
    can_downsample, coarse = min(mask.shape) >= 40, None
    if can_downsample and _has_large_hole(mask):
        coarse = _inpaint_half_resolution(colors, intensity, mask)

    def inpaint_tile(tile: Tile) -> Array:
        planes, tile_mask = intensity.to_planes(colors[tile.outer]), mask[tile.outer]
        if coarse is None:
            return _refine_estimate(interpolate_missing(planes, tile_mask), tile_mask)
        top, left = (span.start for span in tile.outer)
        height, width = tile_mask.shape[0] + top % 2, tile_mask.shape[1] + left % 2
        coarse_tile = coarse[:, top // 2 :, left // 2 :][:, : height // 2 + 1, : width // 2 + 1]
        initial = upsample_planes(coarse_tile, (height, width))[:, top % 2 :, left % 2 :]
        return _refine_estimate(np.where(tile_mask, initial, planes), tile_mask)

    # Without a coarse level a tile could have no known pixel, so a narrow image is not tiled.
    tiles = make_tiles(mask.shape, (320, 320) if can_downsample else mask.shape, 24)
    tiles = [tile for tile in tiles if mask[tile.inner].any()]
    update_tiles(colors, intensity, inpaint_tile, tiles, progress, out)
