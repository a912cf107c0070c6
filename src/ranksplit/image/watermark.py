"""Detection of a watermark shared by different images, and inversion of its alpha blending."""

import numpy as np
from scipy import fft, ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.pixels import IntensityRange
from ranksplit.image.tiles import Tile, assemble_tiles, make_tiles

MIN_WATERMARK_IMAGES = 5
"""The number of images needed to distinguish a watermark from coincidental agreement."""


def _compute_median_gradient(planes: Array) -> Array:
    """Return the median gradient (2, H, W) of `planes` (n, H, W); 0 where it is insignificant."""
    gradient = []
    for axis in (1, 2):
        differences = np.diff(planes, axis=axis, append=planes.take([-1], axis))
        q1, median, q3 = np.quantile(differences, np.array([0.25, 0.5, 0.75], np.float32), axis=0)
        is_significant = np.abs(median) > 4 + 2 * (q3 - q1) / len(planes) ** 0.5
        gradient.append(np.where(is_significant, median, 0))
    return np.stack(gradient)


def _integrate_gradient(gradient: Array) -> Array:
    """Solve the Poisson equation for the least-squares surface, by cosine transform."""
    dy, dx = gradient
    divergence = np.diff(dy, axis=0, prepend=np.float32(0))
    divergence += np.diff(dx, axis=1, prepend=np.float32(0))
    y, x = (2 * np.sin(np.arange(n, dtype=np.float32) * (np.pi / 2 / n)) for n in dy.shape)
    eigenvalues = y[:, None] ** 2 + x**2
    eigenvalues[0, 0] = np.inf
    return np.asarray(fft.idctn(fft.dctn(divergence) / -eigenvalues))


def detect_watermark(stack: Array, intensity: IntensityRange) -> Array:
    """Return the (H, W) mask of the watermark in `stack` (n, H, W, channels).

    The median gradient of the images estimates the watermark's (Dekel et al., CVPR 2017).
    """
    stride = max(stack.shape[1:3]) // 256 + 1
    thumbnails = intensity.to_planes(stack[:, ::stride, ::stride])
    if np.median(thumbnails.std(axis=1)) < 8:
        raise ValueError("the images are too similar to detect a shared watermark; pass a mask")
    tiles = make_tiles(stack.shape[1:], (128, 512), 1)
    amplitude, outline = np.zeros(stack.shape[1:3], np.float32), np.zeros(stack.shape[1:3], bool)
    for channel in range(stack.shape[3]):

        def compute_tile_gradient(tile: Tile, images: Array = stack[..., channel]) -> Array:
            planes = intensity.to_planes(np.moveaxis(images, 0, -1)[tile.outer])
            return _compute_median_gradient(planes)

        gradient = assemble_tiles(compute_tile_gradient, tiles)
        surface = _integrate_gradient(gradient)
        np.maximum(amplitude, np.abs(surface - np.median(surface)), out=amplitude)
        outline |= np.abs(gradient).max(axis=0) > 8
    labels = ndimage.label(outline, np.ones((3, 3), bool))[0][outline]
    outline[outline] = np.bincount(labels)[labels] >= 16  # small components are coincidental
    if not outline.any():
        return outline
    peak = np.quantile(ndimage.maximum_filter(amplitude, 3)[outline], 0.75)
    strong = ndimage.binary_propagation(outline & (amplitude > peak / 2), mask=amplitude > peak / 3)
    return np.asarray(ndimage.binary_dilation(strong, np.ones((3, 3), bool)))  # for antialiasing


def _fit_each_pixel(observed: Array, inpainted: Array) -> tuple[Array, Array]:
    """Regress `observed` on `inpainted` across the images; return each pixel's gain and offset."""
    y, x = observed - observed.mean(axis=0), inpainted - inpainted.mean(axis=0)
    x_variance = np.square(x).mean(axis=(0, 2)) + 25
    gain = (y * x).mean(axis=(0, 2)) / x_variance
    # Opacity is mostly uniform, so shrink uncertain gains toward the median.
    gain_variance = np.square(y - gain[:, None] * x).mean(axis=(0, 2)) / (x_variance * len(y))
    gain += (np.median(gain) - gain) * gain_variance / (gain_variance + 0.03**2)
    gain = gain.clip(0, 1)[:, None]
    return gain, observed.mean(axis=0) - gain * inpainted.mean(axis=0)


def _fit_dominant_blend(
    observed: Array, inpainted: Array, gain: float, offset: Array
) -> tuple[float, Array]:
    """Refine one gain and offset for all pixels, by regression with a narrowing Cauchy loss."""
    stride = observed.size // 2**18 + 1
    y, x = (values.reshape(-1, len(offset))[::stride] for values in (observed, inpainted))
    for scale in np.geomspace(16, 1, 20):
        weights = 1 / (scale**2 + np.square(y - gain * x - offset).mean(axis=1))
        y_mean, x_mean = (np.average(values, 0, weights) for values in (y, x))
        covariance = weights @ ((y - y_mean) * (x - x_mean)).sum(axis=1)
        gain = covariance / (weights @ (np.square(x - x_mean).sum(axis=1) + 1))
        offset = y_mean - gain * x_mean
    return float(gain), offset


def _compute_median_and_error(values: Array, min_error: float) -> tuple[Array, Array]:
    """Return the median over the first axis, and its standard error."""
    median = np.median(values, axis=0)
    return median, 1.6 * np.abs(values - median).mean(axis=0) / len(values) ** 0.5 + min_error


def invert_blending(observed: Array, inpainted: Array) -> Array:
    """Solve observed = gain * image + offset for the images; arrays are (n, pixels, channels).

    A fit of each pixel to `inpainted` inherits the mean inpainting error, as a ghost. So a pixel
    gets the dominant color and opacity, or a fraction of that opacity, unless the images
    contradict it. Where the gain is at most 0.25, the result is `inpainted`.
    """
    free_gain, free_offset = _fit_each_pixel(observed, inpainted)
    initial = float(np.median(free_gain)), np.median(free_offset, axis=0)
    gain, offset = _fit_dominant_blend(observed, inpainted, *initial)
    change = (gain - 1) * inpainted + offset
    fractions = ((observed - inpainted) * change).sum(axis=2) / (np.square(change).sum(axis=2) + 1)
    coverage, error = _compute_median_and_error(fractions, 0.01)
    coverage = np.where(np.abs(coverage - 1) > 2.5 * error, coverage.clip(0), 1)[:, None]
    bias, error = _compute_median_and_error(observed - inpainted - coverage * change, 1)
    is_free = np.square(bias / error).mean(axis=1, keepdims=True) > 9
    gains = np.where(is_free, free_gain, 1 + coverage * (gain - 1))
    offsets = np.where(is_free, free_offset, coverage * offset)
    return np.where(gains > 0.25, (observed - offsets) / gains.clip(0.25), inpainted)
