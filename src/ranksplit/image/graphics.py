"""Recognition of pages, diagrams, screenshots and palette images, as opposed to photographs."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array

_BLOCK_SIDE = 16
_MAX_FILL_COUNT = 4
_MIN_FILL_AREA = 0.6
_FILL_TOLERANCE = 2


def has_palette(colors: Array) -> bool:
    """Return whether (H, W, channels) `colors` has too few distinct values for continuous tone."""
    stride = int(np.sqrt(colors[..., 0].size / 2**14)) + 1
    sample = colors[::stride, ::stride].reshape(-1, colors.shape[2])
    is_gray = (sample == sample[:, :1]).all()
    return len(np.unique(sample, axis=0)) <= (16 if is_gray else 256)


def is_noiseless(planes: Array) -> bool:
    """Return whether most of `planes` is exactly uniform, which only black is on a sensor."""
    center = planes[:, 1:, 1:]
    is_uniform = ((center == planes[:, :-1, 1:]) & (center == planes[:, 1:, :-1])).all(axis=0)
    return bool(np.mean(is_uniform & center.any(axis=0)) > _MIN_FILL_AREA)


def _estimate_modes(samples: Array) -> tuple[Array, Array]:
    """Return the center and the range of the densest quarter of each row, which ignores strokes."""
    ranks, count = np.sort(samples), samples.shape[-1] // 4
    ranges = ranks[:, count:] - ranks[:, :-count]
    modes = ranks[np.arange(len(ranks)), ranges.argmin(axis=1) + count // 2]
    return modes.round(), ranges.min(axis=1)


def _find_fill_levels(luma: Array) -> list[float]:
    """Return the few uniform levels that cover `_MIN_FILL_AREA` of `luma`, if there are any."""
    rows, columns = (size // _BLOCK_SIDE for size in luma.shape)
    blocks = luma[: rows * _BLOCK_SIDE, : columns * _BLOCK_SIDE]
    blocks = blocks.reshape(rows, _BLOCK_SIDE, columns, _BLOCK_SIDE).swapaxes(1, 2)
    remaining, ranges = _estimate_modes(blocks.reshape(-1, _BLOCK_SIDE**2))
    if np.count_nonzero(ranges < 0.5) < 0.1 * len(ranges):  # uniform but noisy, like a night sky
        return []
    levels: list[float] = []
    while len(remaining) and len(levels) < _MAX_FILL_COUNT:
        values, counts = np.unique(remaining, return_counts=True)
        level = float(values[counts.argmax()])
        # A level close to an earlier one is a step of a gradient, such as the sky's.
        if any(abs(level - other) < 6 * _FILL_TOLERANCE for other in levels):
            break
        levels.append(level)
        remaining = remaining[np.abs(remaining - level) > _FILL_TOLERANCE]
    return levels if len(remaining) < (1 - _MIN_FILL_AREA) * rows * columns else []


def is_graphic_content(luma: Array, mask: Array) -> bool:
    """Return whether `luma` is mostly uniform fills, and `mask` lies on those fills.

    Chroma is ignored, because compression bleeds that of text into the fill.
    """
    surround = luma[ndimage.maximum_filter(mask, 7) & ~mask]
    is_fill = np.abs(surround[:, None] - _find_fill_levels(luma)) <= 3 * _FILL_TOLERANCE
    return bool(2 * np.count_nonzero(is_fill.any(axis=1)) > len(surround))
