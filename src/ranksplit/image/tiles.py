"""Tiled image processing, which bounds memory use and runs on all threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from ranksplit._utils.typing import Array, Progress
from ranksplit.backends.pool import open_thread_pool
from ranksplit.image.pixels import IntensityRange


@dataclass(frozen=True)
class Tile:
    """The slices of a tile in the image, without (`inner`) and with (`outer`) its margin."""

    inner: tuple[slice, ...]
    outer: tuple[slice, ...]

    @property
    def crop(self) -> tuple[slice, ...]:
        """The slices of `inner` relative to `outer`."""
        pairs = zip(self.inner, self.outer, strict=True)
        return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


type TileFunction = Callable[[Tile], Array]
"""Computes an array whose last two axes span `tile.outer`."""


def make_tiles(shape: tuple[int, ...], max_shape: tuple[int, ...], margin: int) -> list[Tile]:
    """Partition `shape` into nearly equal tiles, independently of the thread count."""
    spans = (
        pairwise(np.linspace(0, size, -(-size // max_size) + 1).astype(int).tolist())
        for size, max_size in zip(shape[:2], max_shape, strict=True)
    )
    return [
        Tile(
            tuple(slice(*span) for span in box),
            tuple(slice(max(start - margin, 0), stop + margin) for start, stop in box),
        )
        for box in product(*spans)
    ]


def map_tiles(
    function: TileFunction, tiles: list[Tile], progress: Progress | None = None
) -> Iterator[tuple[Tile, Array]]:
    """Yield each tile with `function(tile)`, cropped to `tile.inner`."""
    with open_thread_pool() as pool:
        for index, result in enumerate(pool.map(function, tiles)):
            rows, columns = tiles[index].crop
            yield tiles[index], result[..., rows, columns]
            if progress:
                progress(index + 1, len(tiles))


def update_tiles(
    colors: Array,
    intensity: IntensityRange,
    function: TileFunction,
    tiles: list[Tile],
    progress: Progress | None,
    out: Array,
) -> None:
    """Write to `out` only the pixels that `function` changed, so the others stay bit-identical."""
    for tile, planes in map_tiles(function, tiles, progress):
        changed = np.moveaxis(planes != intensity.to_planes(colors[tile.inner]), 0, -1)
        np.copyto(out[tile.inner], intensity.from_planes(planes, out.dtype), where=changed)


def assemble_tiles(
    function: TileFunction, tiles: list[Tile], progress: Progress | None = None
) -> Array:
    """Stitch the results of `function` into one array; `tiles` must cover the image."""
    shape = tuple(span.stop for span in tiles[-1].inner)
    result: Array = np.empty(0)
    for tile, block in map_tiles(function, tiles, progress):
        if not result.size:
            result = np.empty(block.shape[:-2] + shape, block.dtype)
        rows, columns = tile.inner
        result[..., rows, columns] = block
    return result
