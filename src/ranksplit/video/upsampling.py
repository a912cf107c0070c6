"""Conversion of planes back to the size, color space and units of the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.linalg.warping import rescale_homography
from ranksplit.video.planes import COMPILED_DTYPES, Downsampler, convert_values
from ranksplit.video.registration import IDENTITY
from ranksplit.video.stacking import stack_images

_YCOCG_TO_RGB = np.array([[1, 1, 1], [1, 0, -1], [-1, 1, -1]], np.float32)
_NO_DETAIL = np.empty((0, 0), np.float32)
_IDENTITY_TONE_MAP = np.array([1, 0, -np.inf, np.inf], np.float32)


@dataclass(frozen=True)
class Upsampler:
    """Renders backgrounds at full resolution.

    `center` is the median background, as planes. High-frequency detail comes from the
    full-resolution `key_frames`, at the pixels where `visible` (frames, h, w) marks background.
    `homographies` map the planes of `center` to those of each key frame.
    """

    downsampler: Downsampler
    center: Array
    key_frames: Sequence[Array]
    visible: Array
    homographies: Sequence[Array]

    @classmethod
    def from_key_frames(
        cls,
        downsampler: Downsampler,
        center: Array,
        key_frames: Sequence[Array],
        visible: Array,
        homographies: Sequence[Array],
    ) -> Self:
        """Retains `key_frames` only if downsampling discards detail."""
        count = len(key_frames) if downsampler.factor > 1 else 0
        visible = visible[:count].copy()
        return cls(downsampler, center, key_frames[:count], visible, homographies[:count])

    @classmethod
    def from_detail(cls, downsampler: Downsampler, center: Array, detail: Array) -> Self:
        """From a precomputed `detail`, without key frames."""
        upsampler = cls(downsampler, center, (), np.empty(0, bool), ())
        vars(upsampler)["detail"] = detail
        return upsampler

    def render_background(self, planes: Array, dtype: DTypeLike) -> Array:
        """`planes` in the units of the frames; rounded and clipped for an integer `dtype`."""
        gain, black_level = self.downsampler.gain, self.downsampler.black_level
        dtype = np.dtype(dtype)
        if dtype not in COMPILED_DTYPES:
            values = self._render_planes(planes, _IDENTITY_TONE_MAP, np.float32)
            return convert_values(values.astype(float) / gain + black_level, dtype)
        tone_map = [1 / gain, black_level, -np.inf, np.inf]
        if dtype.kind != "f":
            tone_map[1:] = black_level + 0.5, 0, np.iinfo(dtype.str).max
        return self._render_planes(planes, np.array(tone_map, np.float32), dtype)

    def _render_planes(self, planes: Array, tone_map: Array, dtype: DTypeLike) -> Array:
        center_contrast = self.center[0, ::4, ::4].std()
        detail_gain = planes[0, ::4, ::4].std() / center_contrast if center_contrast > 1 else 1
        rows = self._upsample_image(
            convert_to_rgb(planes), self.detail, detail_gain, tone_map, dtype
        )
        return rows.reshape(self.downsampler.frame_shape)

    def _upsample_image(
        self, image: Array, detail: Array, detail_gain: float, tone_map: Array, dtype: DTypeLike
    ) -> Array:
        height, width = self.downsampler.frame_shape[:2]
        rows = np.empty((height, width * image.shape[2]), dtype)
        image, factor = np.ascontiguousarray(image), self.downsampler.factor
        _interpolate_bilinear(image, factor, detail, np.float32(detail_gain), tone_map, rows)
        return rows

    @cached_property
    def still(self) -> Array:
        """`center` at full resolution, as (H, W * channels) in the units of planes."""
        colors = convert_to_rgb(self.center)
        return self._upsample_image(colors, self.detail, 1, _IDENTITY_TONE_MAP, np.float32)

    @cached_property
    def detail(self) -> Array:
        """The full-resolution background minus the upsampled `center`."""
        if not self.key_frames:
            return _NO_DETAIL
        factor, colors = self.downsampler.factor, convert_to_rgb(self.center)
        height, width, channel_count = colors.shape
        homographies = [
            IDENTITY if homography is IDENTITY else rescale_homography(homography, factor)
            for homography in self.homographies
        ]
        detail = stack_images(self.key_frames, homographies, self.visible, self.downsampler)
        smooth = self._upsample_image(colors, _NO_DETAIL, 0, _IDENTITY_TONE_MAP, np.float32)
        cells = detail[: height * factor, : width * factor].reshape(
            height, factor, width, factor, -1
        )
        # Each cell's mean is replaced, so that illumination changes leave no seams.
        cells += (colors - cells.sum(axis=1).sum(axis=2) / factor**2)[:, None, :, None]
        detail = detail.reshape(smooth.shape)
        detail -= smooth
        detail[height * factor :] = detail[:, width * factor * channel_count :] = 0
        return np.nan_to_num(detail, copy=False)


def upsample_mask(soft_mask: Array, downsampler: Downsampler, threshold: float) -> Array:
    """Where `soft_mask` exceeds `threshold`, at the size of the frames."""
    if downsampler.factor == 1:
        return soft_mask > threshold
    tone_map = np.array([1, 1 - threshold, 0, 1], np.float32)
    mask = np.empty(downsampler.frame_shape[:2], np.uint8)
    image = np.ascontiguousarray(soft_mask[:, :, None])
    _interpolate_bilinear(image, downsampler.factor, _NO_DETAIL, np.float32(0), tone_map, mask)
    return mask.view(bool)


def convert_to_rgb(planes: Array) -> Array:
    """`planes` as (h, w, channels), in the channel order of the frames."""
    if len(planes) == 1:
        return planes[0, :, :, None]
    return (planes.reshape(3, -1).T @ _YCOCG_TO_RGB).reshape(*planes.shape[1:], 3)


@kernel
def _interpolate_bilinear(
    image: Array, factor: int, detail: Array, detail_gain: np.float32, tone_map: Array, rows: Array
) -> None:
    """rows = clip((upsampled image + detail_gain * detail) * gain + offset, low, high)."""
    height, width, channel_count = image.shape
    gain, offset, low, high = tone_map[0], tone_map[1], tone_map[2], tone_map[3]
    length = rows.shape[1]
    left, right = np.empty(length, np.uint32), np.empty(length, np.uint32)
    fraction = np.empty(length, np.float32)
    for i in range(length):
        x = min(max((i // channel_count + 0.5) / factor - 0.5, 0.0), width - 1.0)
        left[i] = int(x) * channel_count + i % channel_count
        right[i] = min(int(x) + 1, width - 1) * channel_count + i % channel_count
        fraction[i] = x - int(x)
    buffer = np.zeros((3, length), np.float32)  # a ring of two upsampled rows, and a row of zeros
    next_row = 0
    for row in range(len(rows)):
        y = min(max((row + 0.5) / factor - 0.5, 0.0), height - 1.0)
        last_row = min(int(y) + 1, height - 1)
        while next_row <= last_row:
            source, target = image[next_row].ravel(), buffer[next_row % 2]
            for i in range(length):
                target[i] = source[left[i]] + fraction[i] * (source[right[i]] - source[left[i]])
            next_row += 1
        upper, lower, out = buffer[int(y) % 2], buffer[last_row % 2], rows[row]
        detail_row = detail[row] if detail.size else buffer[2]
        weight = np.float32(y - int(y))
        for i in range(length):
            value = upper[i] + weight * (lower[i] - upper[i]) + detail_gain * detail_row[i]
            value = value * gain + offset
            value = value if value > low else low
            out[i] = value if value < high else high
