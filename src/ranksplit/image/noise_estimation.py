"""Estimation of the type and density of impulse noise."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.defects import DEFECT_SUPPORT_RADIUS, detect_certain, detect_defects
from ranksplit.image.graphics import is_noiseless
from ranksplit.image.impulses import Noise, detect_impulses
from ranksplit.image.jpeg_impulses import estimate_compressed_impulses
from ranksplit.image.neighbors import sort_first_axis, stack_neighbors
from ranksplit.image.pixels import IntensityRange, convert_to_ycbcr, merge_frames, view_as_stack
from ranksplit.image.specks import detect_specks, is_bilevel, is_halftone
from ranksplit.image.tiles import Tile, assemble_tiles, make_tiles

_SAMPLE_SIZE = 2**17
_MAX_SPARSE_DENSITY = 0.01
_MAX_SPECK_DENSITY = 0.02
_MIN_CONTRAST = 8  # of a detectable impulse, for intensities in [0, 255]


def _sample_bands(stack: Array) -> Array:
    """Concatenate evenly spaced bands of 16 rows, with about `_SAMPLE_SIZE` values in total.

    The bands are aligned with JPEG's blocks.
    """
    frame_count, height, width, channel_count = stack.shape
    band_count = max(_SAMPLE_SIZE // (16 * width * channel_count), 8)
    if height < 16 or (frame_count == 1 and height <= 16 * band_count):
        return stack.reshape(-1, width, channel_count)
    indices = np.unique(np.linspace(0, frame_count * (height // 16) - 1, band_count).astype(int))
    frames, bands = np.divmod(indices[:, None], height // 16)
    return np.asarray(stack[frames, 16 * bands + np.arange(16)].reshape(-1, width, channel_count))


class _SmoothPixels:
    """The quartile of pixels with the most uniform neighbors, where impulses are detectable.

    The selection ignores the pixel's own value, so it does not bias the impulse density.
    """

    def __init__(self, values: Array, neighbors: Array, step: float) -> None:
        spread = (neighbors[4:] - neighbors[:4]).min(axis=0)  # of the closest 5 of the sorted 8
        max_spread = float(np.quantile(spread, 0.25))
        is_smooth = spread <= max_spread
        self.values, neighbors = values[is_smooth], neighbors[:, is_smooth]
        self.median = (neighbors[3] + neighbors[4]) / 2
        # Dithering moves a pixel by one quantization step.
        self.threshold = min(max(48, 1.5 * step) + 4 * max_spread, 120)
        self.is_outlier = np.abs(self.values - self.median) > self.threshold
        self.is_isolated = np.abs(neighbors - self.values).min(axis=0) > 24
        self.is_on_background = np.abs(neighbors[[0, -1]] - self.median).max(axis=0) <= 24

    def estimate_fixed_density(self, value: float) -> float:
        """Estimate the density of impulses equal to `value`."""
        detectability = np.abs(self.median - value) > self.threshold
        return self._estimate_density(self.values == value, detectability, 1, 5e-4)

    def estimate_low_contrast_density(self, value: float, opposite_density: float) -> float:
        """Estimate the density of impulses within `threshold` of the image, like pepper at night.

        Returns 0 unless the estimate is comparable to `opposite_density`, of the other extreme.
        """
        detectable = np.abs(self.median - value) > _MIN_CONTRAST
        count = int(np.count_nonzero(self.values[detectable] == value))
        density = count / max(int(np.count_nonzero(detectable)), 1)
        # The upper bound rejects a background equal to `value`, where every clean pixel counts.
        max_density = min(3 * opposite_density, 0.8 - opposite_density)
        return density if opposite_density / 3 < density < max_density and count >= 4 else 0.0

    def estimate_random_density(self, darkest: float, brightest: float) -> float:
        """Estimate the density of uniformly distributed impulses."""
        margins = [self.median - self.threshold, 255 - self.median - self.threshold]
        detectability = np.maximum(margins, 0).sum(axis=0) / 255
        is_midtone = (self.values > darkest) & (self.values < brightest)
        return self._estimate_density(is_midtone, detectability, 0.2, 2e-3)

    def _estimate_density(
        self, candidates: Array, detectability: Array, match_rate: float, min_density: float
    ) -> float:
        """Return 0 below `min_density`, and for lines and small text, which are not isolated.

        `detectability` is the probability that an impulse at each pixel is an outlier, and
        `match_rate` the probability that two impulses have similar values.
        """
        outliers = candidates & self.is_outlier
        count, detectable_count = int(np.count_nonzero(outliers)), float(detectability.sum())
        density = min(count / max(detectable_count, 1), 0.9)
        expected_isolated = count * (1 - density * match_rate) ** 8
        too_dense_to_test = expected_isolated < 20 and count > 0.1 * self.values.size
        isolated_count = np.count_nonzero(outliers & self.is_isolated)
        is_noise = too_dense_to_test or isolated_count >= 0.3 * expected_isolated
        # Impulses are independent of the image, whereas the tips of strokes adjoin other detail.
        background_count = int(np.count_nonzero(outliers & self.is_on_background))
        background_detectable_count = float(detectability[self.is_on_background].sum())
        if max(20, 2 * background_count) < density * background_detectable_count:
            count, detectable_count = background_count, background_detectable_count
            density = count / detectable_count
        return density if is_noise and count >= max(4, min_density * detectable_count) else 0.0


def _estimate_impulses(planes: Array, step: float) -> Noise:
    darkest, brightest = float(planes.min()), float(planes.max())
    values, neighbors = planes.ravel(), sort_first_axis(stack_neighbors(planes)).reshape(8, -1)
    smooth = _SmoothPixels(values, neighbors, step)
    pepper, salt = smooth.estimate_fixed_density(darkest), smooth.estimate_fixed_density(brightest)
    pepper = pepper or smooth.estimate_low_contrast_density(darkest, salt)
    salt = salt or smooth.estimate_low_contrast_density(brightest, pepper)
    random = smooth.estimate_random_density(darkest, brightest)
    if pepper + salt > 0.05:  # a clean pixel surrounded by impulses is an outlier too
        usable, random = (neighbors[1] > darkest) & (neighbors[-2] < brightest), 0.0
        if usable.mean() > 0.02:
            smooth = _SmoothPixels(values[usable], neighbors[:, usable], step)
            random = smooth.estimate_random_density(darkest, brightest)
    pepper, salt = (density if density > random / 64 else 0.0 for density in (pepper, salt))
    scale = 0.99 / max(pepper + salt + random, 0.99)
    return Noise(scale * pepper, scale * salt, scale * random, 0.0, darkest, brightest)


def _estimate_gaussian_sigma(planes: Array, clean: Array) -> float:
    """Extrapolate the mean absolute difference of `clean` pixels in smooth blocks to lag 0."""
    rows, columns = planes.shape[1] // 16, (planes.shape[2] - 3) // 16
    if rows * columns < 4:
        return 0.0

    def sum_blocks(values: Array) -> Array:
        blocks = values[:, : 16 * rows, : 16 * columns].reshape(-1, rows, 16, columns, 16)
        return np.asarray(blocks.sum(axis=(2, 4)).ravel())

    sums, counts = [], []
    for lag in (1, 2, 3):
        both_clean = clean[..., lag:] & clean[..., :-lag]
        sums.append(sum_blocks(np.abs(planes[..., lag:] - planes[..., :-lag]) * both_clean))
        counts.append(sum_blocks(both_clean))
    usable = np.flatnonzero(np.min(counts, axis=0) >= 16)
    if not usable.size:
        return 0.0
    smoothest = usable[np.argsort(sums[2][usable] / counts[2][usable])[: usable.size // 4 + 1]]
    lag1, lag2 = (sums[i][smoothest].sum() / counts[i][smoothest].sum() for i in (0, 1))
    sigma = float((2 * lag1 - lag2) * np.sqrt(np.pi) / 2)
    return sigma if sigma > 4 and lag2 < 1.1 * lag1 else 0.0  # otherwise it is grain or texture


def estimate_quantization_step(stack: Array, intensity: IntensityRange) -> float:
    """Return the smallest difference between two sampled values, for intensities in [0, 255]."""
    return float(np.diff(np.unique(intensity.to_planes(_sample_bands(stack)))).min(initial=255))


def _estimate_defects(stack: Array, intensity: IntensityRange) -> float:
    """Return the fraction of pixels in evident defects; 0 for up to two, which occur naturally."""
    colors, step = merge_frames(stack), estimate_quantization_step(stack, intensity)

    def detect_tile_defects(tile: Tile) -> Array:
        planes = intensity.to_planes(colors[tile.outer])
        frames = planes.reshape(len(stack), -1, *planes.shape[1:])
        _, persistent, transient = detect_defects(frames, step, detect_certain)
        return np.asarray((persistent | transient).any(axis=1))

    tiles = make_tiles(colors.shape, (256, 256), DEFECT_SUPPORT_RADIUS)
    mask = assemble_tiles(detect_tile_defects, tiles)
    defect_count = ndimage.label(mask.any(axis=0), np.ones((3, 3), bool))[1]
    return float(mask.mean()) if defect_count > 2 else 0.0


def estimate_dense_noise(stack: Array, intensity: IntensityRange) -> Noise:
    """Estimate every type of noise but defects, from a sample of (n, H, W, channels) `stack`."""
    if min(stack.shape[1:3]) < 3:
        return Noise()
    planes = intensity.to_planes(_sample_bands(stack))
    if compressed := estimate_compressed_impulses(convert_to_ycbcr(planes)[0]):
        return compressed
    noise = _estimate_impulses(planes, estimate_quantization_step(stack, intensity))
    if noise.density < _MAX_SPARSE_DENSITY:
        return noise if noise.density else Noise()
    clean = ~detect_impulses(planes, noise, np.zeros(planes.shape, bool))
    return replace(noise, sigma=_estimate_gaussian_sigma(planes, clean))


def estimate_noise(image: ArrayLike) -> Noise:
    """Estimate the type and density of impulse noise, as `denoise` does by default.

    Parameters
    ----------
    image : array_like
        (H, W) or (H, W, channels): grayscale or RGB, with or without alpha; or a stack of frames
        with the same noise, (n, H, W[, channels]).

    Returns
    -------
    Noise
        ``Noise()``, regardless of Gaussian noise, if the image has no impulses. `sigma` is 0 too
        if under 1% of the pixels are impulses, unless they are `compressed`.
    """
    stack = view_as_stack(np.asarray(image))
    intensity = IntensityRange.from_pixels(stack)
    noise = estimate_dense_noise(stack, intensity)
    if min(stack.shape[1:3]) < 3 or noise.compressed:
        return noise
    if is_bilevel(stack):
        if is_halftone(stack):
            return Noise()
        density = float(np.mean([detect_specks(page).mean() for page in stack]))
        return Noise(defects=density) if density < _MAX_SPECK_DENSITY else noise
    if noise.density >= _MAX_SPARSE_DENSITY:
        return noise
    if is_noiseless(intensity.to_planes(_sample_bands(stack))):  # its dots are drawn
        return noise
    # The model of random values has no test for wings, so it would also remove stars.
    defects = _estimate_defects(stack, intensity)
    return replace(noise, random=0.0, defects=defects) if defects else noise
