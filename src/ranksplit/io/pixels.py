"""Convert stored samples to the image that a file declares: orientation, depth and color model."""

from typing import NamedTuple, Self

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from ranksplit._utils.typing import Array

_COLOR_SAMPLE_COUNTS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
_SUPPORTED_PHOTOMETRICS = {
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.CFA,
    PHOTOMETRIC.LINEAR_RAW,
}


class Orientation(NamedTuple):
    """One of the eight symmetries of a rectangle: an optional transpose, then flips."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def from_exif(cls, code: int) -> Self:
        return cls(code in (5, 6, 7, 8), code in (3, 4, 7, 8), code in (2, 3, 6, 7))

    def apply(self, pixels: Array, axis: int = 0) -> Array:
        """Return an oriented view of `pixels`, whose rows and columns start at `axis`."""
        pixels = pixels.swapaxes(axis, axis + 1) if self.transposes else pixels
        return np.flip(pixels, (axis,) * self.flips_rows + (axis + 1,) * self.flips_columns)


def expand_bit_depth(pixels: Array, bit_count: int) -> Array:
    """Scale unsigned samples of `bit_count` bits to the full range of their dtype."""
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    if pixels.dtype.kind != "u" or bit_count == 8 * pixels.itemsize:
        return pixels
    gain = np.iinfo(pixels.dtype).max / (2**bit_count - 1)
    return np.asarray(np.rint(pixels * gain), pixels.dtype)


class TiffSamples:
    """The meaning of a TIFF page's samples: `color_count` of color, then any extra samples."""

    def __init__(self, page: TiffPage) -> None:
        self.photometric = page.photometric
        if self.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
            self.photometric = PHOTOMETRIC.RGB  # converted by the decoder
        if self.photometric == PHOTOMETRIC.PALETTE and page.is_imagej:
            self.photometric = PHOTOMETRIC.MINISBLACK  # a lookup table over measured intensities
        self.is_supported = self.photometric in _SUPPORTED_PHOTOMETRICS
        self.color_count = _COLOR_SAMPLE_COUNTS.get(PHOTOMETRIC(self.photometric), 1)
        extra_types = dict(enumerate(page.extrasamples, self.color_count))
        extra_indices = range(self.color_count, page.samplesperpixel)
        self.alpha_indices = [i for i in extra_indices if extra_types.get(i)]
        self.band_indices = [i for i in extra_indices if not extra_types.get(i)]
        self.is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        self.orientation = Orientation.from_exif(page.tags.valueof("Orientation", 1))
        self._bit_count, self._colormap = page.bitspersample, page.colormap

    def convert_colors(self, samples: Array) -> Array:
        """Convert color samples, along the last axis, to gray or RGB with 0 for black."""
        if self.photometric == PHOTOMETRIC.PALETTE:
            return self._get_palette()[samples[..., 0].astype(np.intp)]
        if self.photometric == PHOTOMETRIC.MINISWHITE:
            return self._invert_samples(samples)
        if self.photometric == PHOTOMETRIC.SEPARATED:
            inverse = self._invert_samples(samples)
            rgb = inverse[..., :3] * (inverse[..., 3:] / self._get_white(samples))
            return _round_to_dtype(rgb, inverse)
        return samples

    def divide_by_alpha(self, colors: Array, alpha: Array) -> Array:
        opacity = np.where(alpha > 0, alpha / self._get_white(alpha), 1)
        return _round_to_dtype(np.minimum(colors / opacity, self._get_white(alpha)), colors)

    def _get_white(self, samples: Array) -> int:
        return 1 if samples.dtype.kind == "f" else int(2**self._bit_count - 1)

    def _invert_samples(self, samples: Array) -> Array:
        return ~samples if samples.dtype.kind in "bi" else self._get_white(samples) - samples

    def _get_palette(self) -> Array:
        """Return 8-bit colors, unless the palette has more precision."""
        if self._colormap is None:
            raise ValueError("it is a palette image without a ColorMap tag")
        high, low = np.divmod(self._colormap.T, 256)
        if not high.any():  # 8-bit values, which libtiff also accepts
            return np.asarray(low, np.uint8)
        is_8_bit = np.all((low == 0) | (low == high))
        return np.asarray(high.astype(np.uint8) if is_8_bit else self._colormap.T)


def _round_to_dtype(values: Array, template: Array) -> Array:
    return (values if template.dtype.kind == "f" else np.rint(values)).astype(template.dtype)
