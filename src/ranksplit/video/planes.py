"""Conversion of frames to planes, the internal representation.

Planes are float32 (channels, h, w) of bounded size: luma and, for color, two chroma channels
(YCoCg, which is symmetric in red and blue, so RGB and BGR are equivalent). Values are normalized
to `DYNAMIC_RANGE`, which makes every downstream constant independent of the input's units.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.pool import ThreadPool

DYNAMIC_RANGE = 255.0
COMPILED_DTYPES = (np.uint8, np.uint16, np.float32)
_MAX_PLANE_PIXELS = 150_000


@dataclass(frozen=True)
class Downsampler:
    """Averages blocks of `factor` x `factor` pixels, as `(value - black_level) * gain`."""

    frame_shape: tuple[int, ...]
    factor: int
    black_level: float
    gain: float

    @classmethod
    def from_frames(cls, frames: Sequence[Array], sample_count: int = 20_000) -> Self:
        """Estimates the range of values from about `sample_count` pixels."""
        height, width = frames[0].shape[:2]
        factor = min(math.ceil(math.sqrt(height * width / _MAX_PLANE_PIXELS)), height, width)
        step = max(1, math.isqrt(height * width * len(frames) // sample_count))
        sample = np.stack([frame[::step, ::step] for frame in frames]).astype(float)
        low, high = np.quantile(sample, [0.001, 0.999])
        span = high - low or np.ptp(sample) or abs(high) or 1.0
        # Shadow detection uses ratios, which negative values or a sensor offset would bias.
        black_level = min(low, max(low - span / 2, 0))
        return cls(frames[0].shape, factor, float(black_level), float(DYNAMIC_RANGE / span))

    @property
    def planes_shape(self) -> tuple[int, int, int]:
        height, width = self.frame_shape[:2]
        return math.prod(self.frame_shape[2:]), height // self.factor, width // self.factor

    def prepare_rows(self, frame: Array) -> tuple[Array, np.float32, np.float32]:
        """`frame` as (H, W * channels) in a compiled dtype, and its offset and gain to planes."""
        offset, gain = self.black_level, self.gain
        if frame.dtype not in COMPILED_DTYPES:
            frame, offset, gain = ((frame - np.float64(offset)) * gain).astype(np.float32), 0.0, 1.0
        rows = np.ascontiguousarray(frame).reshape(len(frame), -1)
        rows.flags.writeable = False  # of this view only; avoids a second numba specialization
        return rows, np.float32(offset), np.float32(gain)

    def convert_frame(self, frame: Array) -> Array:
        rows, offset, gain = self.prepare_rows(frame)
        planes = np.empty(self.planes_shape, np.float32)
        _downsample_rows(rows, self.factor, offset, gain / self.factor**2, planes)
        return planes

    def convert_frames(self, frames: Sequence[Array], pool: ThreadPool) -> Array:
        planes = pool.map(self.convert_frame, frames)
        return np.fromiter(planes, (np.float32, self.planes_shape), len(frames))


def convert_values(values: Array, dtype: DTypeLike) -> Array:
    """A copy of `values` in `dtype`; rounded and clipped for integers."""
    target = np.dtype(dtype)
    if target.kind != "f" and target != values.dtype:
        values = np.rint(values).clip(np.iinfo(target.str).min, np.iinfo(target.str).max)
    return values.astype(target)


@kernel
def _downsample_rows(
    rows: Array, factor: int, offset: np.float32, gain: np.float32, planes: Array
) -> None:
    channel_count, height, width = planes.shape
    line = np.empty(width * factor * channel_count, np.float32)
    half = np.float32(0.5)
    for y in range(height):
        row = rows[y * factor]
        for i in range(line.size):
            line[i] = gain * (np.float32(row[i]) - offset)
        for dy in range(1, factor):
            row = rows[y * factor + dy]
            for i in range(line.size):
                line[i] += gain * (np.float32(row[i]) - offset)
        if factor > 1:
            for x in range(width):
                for channel in range(channel_count):
                    total = np.float32(0)
                    for i in range(factor):
                        total += line[np.uint64((x * factor + i) * channel_count + channel)]
                    line[x * channel_count + channel] = total
        luma = planes[0, y]
        if channel_count == 1:
            for x in range(width):
                luma[x] = line[x]
            continue
        co, cg = planes[1, y], planes[2, y]
        for x in range(width):
            r, g, b = line[3 * x], line[3 * x + 1], line[3 * x + 2]
            red_blue = half * (r + b)
            luma[x], co[x], cg[x] = half * (g + red_blue), half * (r - b), half * (g - red_blue)
